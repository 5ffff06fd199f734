//! The meaning of KIR: runs a verified kernel one element at a time.
//!
//! It is the reference for compiled code, so it is plain rather than fast. It still updates a tensor
//! in place when nothing else needs the old value, and keeps the rounding errors of its sums.

mod fold;
mod lifetimes;
mod machine;
mod nests;
mod tensor;

pub use tensor::{Number, Tensor};

use crate::{Kernel, Scalar, Site, SiteId};

/// What is passed for one parameter.
#[derive(Clone, Debug)]
pub enum Argument {
    /// A tensor, or at rank 0 a scalar.
    Tensor(Tensor),
    /// This parameter's field of each item of a list of structs.
    List(Vec<Argument>),
}

impl From<Tensor> for Argument {
    fn from(tensor: Tensor) -> Argument {
        Argument::Tensor(tensor)
    }
}

/// Why a kernel gave no results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// A check or an allocation failed, as it does in compiled code.
    Failure {
        site: SiteId,
        /// The values of the site's message.
        values: Vec<Scalar>,
    },
    /// The KIR broke one of its own rules, or the caller passed what the kernel does not take.
    Fault(String),
}

impl Stop {
    /// What went wrong, without the place.
    pub fn message(&self, kernel: &Kernel) -> String {
        match self {
            Stop::Failure { site: SiteId(0), .. } => "out of memory".to_owned(),
            Stop::Failure { site, values } => {
                let mut values = values.iter().map(Scalar::to_string);
                let pieces = &kernel.sites[site.0 as usize].message;
                tensor_kernel_abi::render(pieces, |_, _| values.next().unwrap_or_default())
            }
            Stop::Fault(reason) => format!("compiler fault: {reason}"),
        }
    }
}

/// The world outside a kernel. `()` has no externs, and drops what is printed.
pub trait Host {
    /// Shows the message of `site` with these values.
    fn print(&mut self, _site: &Site, _values: &[Tensor]) {}

    /// Calls the Rust function of this name.
    fn call_extern(&mut self, name: &str, _arguments: &[Scalar]) -> Result<Option<Scalar>, Stop> {
        Err(Stop::Fault(format!("there is no extern function `{name}`")))
    }
}

impl Host for () {}

/// Gives the kernel's results, then the final value of each mutable parameter.
pub fn run(
    kernel: &Kernel,
    arguments: &[Argument],
    host: &mut dyn Host,
) -> Result<Vec<Tensor>, Stop> {
    if arguments.len() != kernel.params.len() {
        let (wanted, given) = (kernel.params.len(), arguments.len());
        return Err(Stop::Fault(format!("{given} arguments for {wanted} parameters")));
    }
    machine::Machine::new(kernel, arguments, host).run()
}
