//! The calling convention between compiled kernels and the runtime, and the element types and
//! messages that both sides name.

mod architecture;
mod call;
mod element;
mod gpu;
mod halves;
mod message;

pub use architecture::Architecture;
pub use call::*;
pub use element::{DType, Scalar};
pub use gpu::*;
pub use message::{FailureKind, Piece, render};
