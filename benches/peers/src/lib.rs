//! The Rust peers. Each function has the name and parameters of the kernel that it competes with.

pub mod faer;
pub mod fused;
pub mod limits;
pub mod plain;
mod scalar;
