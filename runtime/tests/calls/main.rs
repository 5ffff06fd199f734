//! Kernels called through the macro, as users call them.

#![deny(warnings)]
#![warn(clippy::pedantic)]

mod errors;
mod items;
mod layouts;
mod threads;
