//! The planner: from KIR to loops that are fused, tiled, vectorised and threaded.

mod cost;
mod emit;
mod fuse;
mod group;
mod interior;
mod layout;
pub mod loops;
mod query;
mod report;
mod schedule;
mod shuffle;
mod sweep;
mod symmetry;
mod target;
mod wavefront;

pub use report::Report;
pub use shuffle::{Alternatives, Choices};
pub use target::Target;
use tensor_kernel_kir::Kernel;

/// What can be asked of the planner.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// A seed for random legal schedules, in place of the best ones.
    pub shuffle: Option<u64>,
    /// What tuning found.
    pub choices: Choices,
}

/// The loops that compute `kernel` on `target`.
pub fn lower(kernel: &Kernel, target: Target, options: &Options) -> loops::Program {
    emit::emit(&fuse::fuse(kernel, target), target, options).0
}

/// What [`lower`] decides.
pub fn describe(kernel: &Kernel, target: Target, options: &Options) -> Report {
    emit::emit(&fuse::fuse(kernel, target), target, options).1
}

/// `kernel` after fusion, with only the tensors that are stored.
pub fn fused(kernel: &Kernel, target: Target) -> Kernel {
    fuse::fuse(kernel, target).kernel
}
