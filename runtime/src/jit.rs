//! Compiles kernels while the program runs, to the code that the macro would embed. The manual is
//! `docs/builder.md`.
//!
//! ```
//! use tensor_kernel::builder::{Program, call};
//! use tensor_kernel::jit::Kernel;
//! use tensor_kernel::ndarray::array;
//!
//! let mut program = Program::new();
//! program.function("energy", |f| {
//!     let x = f.param("x", "f64[N]");
//!     f.returns("f64");
//!     call("sum", &x * &x)
//! });
//! let energy = Kernel::compile(&program.check()?, "energy")?;
//! assert_eq!(energy.call::<f64>(&array![3.0, 4.0])?, 25.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod argument;
mod call;
pub(crate) mod results;

use std::fmt;

use tensor_kernel_abi::{Architecture, parameter_words};
use tensor_kernel_host::Arguments;
use tensor_kernel_host::gpu::Identity;
use tensor_kernel_jit::{Bare, Options, Target, chosen_target};

pub use self::argument::Argument;
use self::argument::{Kind, Slot};
use self::call::Call;
pub use self::results::Results;
use self::results::{Expected, Returned};
use crate::builder::{Checked, CompileError, Items};
use crate::{Error, ErrorKind};

/// Only calls that are far from tiny have more words than this, and put them on the heap.
const WORDS_IN_PLACE: usize = 32;

/// A kernel that was compiled at run time. Any thread may call it, and dropping it frees its code.
pub struct Kernel {
    /// One for each choice of type parameters.
    instances: Vec<Instance>,
    is_for_gpu: bool,
}

struct Instance {
    jit: Bare,
    identity: Identity,
    /// The parameters, then the results.
    slots: Vec<Slot>,
    param_count: usize,
}

impl Kernel {
    /// Compiles the kernel `name` for this processor.
    ///
    /// # Errors
    ///
    /// If there is no such kernel, or it takes a list of structs or calls an `extern` function.
    pub fn compile(program: &Checked, name: &str) -> Result<Kernel, CompileError> {
        Kernel::new(program, name, false)
    }

    pub(crate) fn new(
        program: &Checked,
        name: &str,
        is_for_gpu: bool,
    ) -> Result<Kernel, CompileError> {
        let instances = program.kernel(name)?.instances.iter().map(|instance| {
            let kir = &instance.kir;
            let obstacle = if !kir.externs.is_empty() {
                Some("it calls an `extern` function, which only the macro can link")
            } else if kir.params.iter().any(|param| param.lists > 0) {
                Some("it takes a list of structs, which only the macro can pass")
            } else {
                kir.why_cpu_only().filter(|_| is_for_gpu)
            };
            if let Some(reason) = obstacle {
                return Err(CompileError::new(format_args!("cannot compile `{name}`: {reason}")));
            }
            let target = match is_for_gpu {
                true => Target::gpu(Architecture::HOST),
                false => chosen_target(kir.may_sum_narrow_products()),
            };
            let jit = Bare::compile(kir, target, &Options::default()).map_err(CompileError::new)?;
            let params = kir.params.iter().map(|p| (p.name.clone(), p.dtype, p.rank, p.mutable));
            let results = jit.description().results.iter().enumerate();
            let results =
                results.map(|(n, out)| (format!("result {n}"), out.dtype, out.rank, true));
            let slots = Slot::lay_out(params.chain(results));
            Ok(Instance { jit, identity: Identity::new(), slots, param_count: kir.params.len() })
        });
        Ok(Kernel { instances: instances.collect::<Result<_, _>>()?, is_for_gpu })
    }

    /// Runs the kernel, and returns its result.
    ///
    /// # Errors
    ///
    /// As the macro's `checked`. If the arguments or `R` do not fit the kernel's signature, the error
    /// is of the kind [`ErrorKind::Shape`], and nothing has run.
    #[inline]
    pub fn call<'a, R: Results>(&self, arguments: impl Items<Argument<'a>>) -> Result<R, Error> {
        self.with_call(|call| {
            arguments.each(|argument| call.add(&argument));
            let fits = |instance: &&Instance| {
                let mut expected =
                    Expected { results: instance.results(), is_on_gpu: self.is_for_gpu };
                self.takes(instance.params(), &call.kinds)
                    && R::claim(&mut expected)
                    && expected.results.is_empty()
            };
            let Some(instance) = self.instances.iter().find(fits) else {
                return Err(self.mismatch(
                    &call.kinds,
                    call.kinds.len(),
                    std::any::type_name::<R>(),
                ));
            };
            // SAFETY: the arguments fit the parameters.
            let device = unsafe { call.run(instance, self.is_for_gpu) }?;
            let mut returned =
                Returned { results: instance.results(), words: call.words(), device };
            // SAFETY: the call has succeeded, and `R` has claimed these results.
            Ok(unsafe { R::take(&mut returned) })
        })
    }

    /// Runs the kernel, and writes each tensor or scalar of its result through one of `outputs`.
    ///
    /// # Errors
    ///
    /// As [`Kernel::call`], and if an output does not have the shape of its result.
    #[inline]
    pub fn call_into<'a>(
        &self,
        arguments: impl Items<Argument<'a>>,
        outputs: impl Items<Argument<'a>>,
    ) -> Result<(), Error> {
        self.with_call(|call| {
            arguments.each(|argument| call.add(&argument));
            let count = call.kinds.len();
            outputs.each(|output| call.add(&output));
            let takes = |i: &&Instance| i.param_count == count && self.takes(&i.slots, &call.kinds);
            let Some(instance) = self.instances.iter().find(takes) else {
                return Err(self.mismatch(&call.kinds, count, ""));
            };
            // SAFETY: the arguments fit the parameters, and the outputs the results.
            unsafe { call.run(instance, self.is_for_gpu) }.map(drop)
        })
    }

    /// Starts a call. Instances differ only in their elements, so the first says how words are laid out.
    #[inline(always)]
    fn with_call<'a, T>(&self, make: impl FnOnce(&mut Call<'a, '_>) -> T) -> T {
        let (first, mut in_place, mut on_heap) =
            (&self.instances[0], [0; WORDS_IN_PLACE], Vec::new());
        let words = in_place.get_mut(..first.words()).unwrap_or_else(|| {
            on_heap = vec![0; first.words()];
            &mut on_heap
        });
        make(&mut Call::new(&first.slots, Arguments::new(&first.jit.description(), words)))
    }

    #[inline(always)]
    fn takes(&self, slots: &[Slot], given: &[Kind]) -> bool {
        slots.len() == given.len()
            && slots.iter().zip(given).all(|(slot, kind)| kind.fits(slot, self.is_for_gpu))
    }

    /// Says why no instance takes `count` arguments, and then outputs or else the type `result`.
    #[cold]
    fn mismatch(&self, given: &[Kind], count: usize, result: &str) -> Error {
        let list = |items: Vec<String>| format!("({})", items.join(", "));
        let wanted = |slots: &[Slot]| {
            list(slots.iter().map(|s| s.kind(self.is_for_gpu).to_string()).collect())
        };
        let found = |given: &[Kind]| list(given.iter().map(Kind::to_string).collect());
        let (arguments, outputs) = given.split_at(count);
        let message = match self.instances.iter().find(|i| self.takes(i.params(), arguments)) {
            None => {
                let choices = Vec::from_iter(self.instances.iter().map(|i| wanted(i.params())));
                format!("it takes {}, but was given {}", choices.join(" or "), found(arguments))
            }
            Some(instance) if result.is_empty() => {
                format!(
                    "it writes {}, but was given {}",
                    wanted(instance.results()),
                    found(outputs)
                )
            }
            Some(instance) => {
                let results = wanted(instance.results()).replace("&mut ", "");
                format!("it returns {results}, which cannot be taken as `{result}`")
            }
        };
        self.instances[0].jit.description().error(ErrorKind::Shape, message)
    }
}

impl Instance {
    #[inline]
    fn params(&self) -> &[Slot] {
        &self.slots[..self.param_count]
    }

    #[inline]
    fn results(&self) -> &[Slot] {
        &self.slots[self.param_count..]
    }

    #[inline]
    fn words(&self) -> usize {
        self.slots.last().map_or(0, |last| last.first_word + parameter_words(last.rank, 0))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.instances[0].jit.description().name).finish()
    }
}
