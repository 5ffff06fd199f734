//! KIR: one kernel, fully inlined, as SSA over tensor values.

mod builder;
pub mod dependence;
mod facts;
mod index;
#[cfg(feature = "tools")]
pub mod interpret;
mod op;
pub mod scalar;
#[cfg(feature = "tools")]
mod text;
#[cfg(feature = "tools")]
mod verify;
mod visit;

pub use builder::Builder;
pub use facts::Facts;
pub use index::{Atom, Index, IndexOp};
pub use op::*;
pub use scalar::{Binary, Compare, Unary};
pub use tensor_kernel_abi::{DType, FailureKind, MAX_SIZE, Piece, Scalar};
#[cfg(feature = "tools")]
pub use text::Unreadable;
#[cfg(feature = "tools")]
pub use verify::{Malformed, verify};
