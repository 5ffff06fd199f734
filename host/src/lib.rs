//! Calls compiled kernels, and serves them with memory, threads and error reports.
//!
//! Nothing here knows an element's Rust type, so code from the macro and from the JIT takes the
//! same path.

mod arguments;
mod call;
mod cpu;
mod description;
mod error;
pub mod gpu;
mod output;
mod pages;
mod parallel;
mod print;
mod scratch;
mod services;
mod storage;
mod team;

pub use arguments::{Arguments, Lists, View};
pub use call::call;
pub use cpu::InstructionSet;
pub use description::{Description, Extern, Output, Site};
pub use error::Error;
pub use print::{print_line, tensor_text};
pub use scratch::release_scratch;
pub use storage::Storage;

#[cfg(not(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    any(target_os = "linux", target_os = "macos", target_os = "windows"),
    target_pointer_width = "64",
    target_endian = "little",
)))]
compile_error!(
    "tensor-kernel cannot generate code for this target. It supports x86-64 and AArch64 \
     (64-bit, little-endian) under Linux, macOS and Windows."
);
