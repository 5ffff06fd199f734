//! From text or macro input to tokens, and from tokens to a syntax tree.

pub mod ast;
pub(crate) mod import;
pub(crate) mod lex;
pub(crate) mod parse;
pub(crate) mod print;
pub(crate) mod scoped;
pub(crate) mod token;
mod visit;
