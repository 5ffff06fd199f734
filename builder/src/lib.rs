//! Builds kernels from Rust values, for programs that generate them. The manual is `docs/builder.md`.
//!
//! The builder writes the language's source, and the macro's own parser and checker read it. So both
//! give the same code and the same errors, and an error can show the line that it is about. Names
//! are validated and text is quoted, so no string can become code unless it is given to be parsed.
//!
//! Nothing fails while a program is being built. The first mistake is kept for [`Program::check`].

#![warn(missing_docs)]

mod block;
mod control;
mod error;
mod expr;
mod function;
mod items;
mod literal;
mod operators;
mod program;
mod text;
mod types;

pub use block::{Block, Variable};
pub use control::Label;
pub use error::CompileError;
pub use expr::{Argument, Expr, Subscript, call, named, range, step};
pub use function::Function;
pub use items::Items;
pub use program::{Checked, Program};
pub use tensor_kernel_frontend::ast::BinaryOp as Operator;
pub use types::Type;
