//! The builder, and kernels that are compiled at run time.

mod calls;
#[cfg(feature = "cuda")]
mod gpu;
mod mistakes;
mod twins;

use tensor_kernel::builder::Program;
use tensor_kernel::jit::Kernel;

/// The kernel `main` of some source.
fn compile(source: &str) -> Kernel {
    Kernel::compile(&Program::new().source(source).check().unwrap(), "main").unwrap()
}
