//! The planner: from KIR to loops that are fused, tiled, vectorised and threaded.

pub mod loops;
mod target;

pub use target::Target;
