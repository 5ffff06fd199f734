//! KIR: one kernel, fully inlined, as SSA over tensor values.

mod builder;
pub mod dependence;
mod facts;
mod index;
pub mod interpret;
mod op;
pub mod scalar;
mod text;
mod verify;
mod visit;

pub use builder::Builder;
pub use facts::Facts;
pub use index::{Atom, Index, IndexOp};
pub use op::*;
pub use scalar::{Binary, Compare, Unary};
pub use tensor_kernel_abi::{DType, FailureKind, MAX_SIZE, Piece, Scalar};
pub use text::Unreadable;
pub use verify::{Malformed, verify};
