//! Tensor kernels, written inline in Rust and compiled with the crate into fused, vectorised,
//! threaded machine code. They take and give [`ndarray`] arrays.
//!
//! ```
//! use tensor_kernel::ndarray::array;
//! use tensor_kernel::tensor_kernel;
//!
//! tensor_kernel! {
//!     /// The number of the centre that is nearest to each point.
//!     pub fn nearest(points: f32[N, D], centres: f32[K, D]) -> i64[N] {
//!         let d[n, k] = sum[j]((points[n, j] - centres[k, j]) ** 2);
//!         argmin(d, axis = 1)
//!     }
//! }
//!
//! let centres = array![[0.0, 0.0], [5.0, 5.0]];
//! assert_eq!(nearest(&array![[4.0, 6.0], [1.0, -1.0]], &centres), array![1, 0]);
//! assert!(nearest::checked(&array![[4.0, 6.0, 1.0]], &centres).is_err());
//! ```
//!
//! # Features
//!
//! | Feature | Adds | Needs |
//! |---|---|---|
//! | `llvm` (default) | Kernels are compiled with the crate. Without it they come from `tkc prebuild`. | MLIR 22, to build |
//! | `cuda` | The same kernels on NVIDIA GPUs, and the `cuda` module | The driver, to run |
//! | `builder` | The `builder` module, which makes and checks kernels at run time | |
//! | `jit` | The `jit` module, which compiles and calls them | MLIR 22, linked into the program |
//!
//! The manual is in the package's `docs` folder: start with `language.md`, `library.md` and `rust.md`.

#![warn(missing_docs)]

#[cfg(feature = "cuda")]
pub mod cuda;
mod element;
#[doc(hidden)]
pub mod glue;
#[cfg(feature = "jit")]
pub mod jit;

pub use element::{Element, Float};
pub use tensor_kernel_abi::FailureKind as ErrorKind;
#[cfg(feature = "builder")]
#[doc(inline)]
pub use tensor_kernel_builder as builder;
pub use tensor_kernel_host::{Error, release_scratch};
pub use {half, ndarray};

/// Defines kernels, and the helpers, constants and structs that they use.
///
/// For a kernel `f` it makes a function and a module of that name:
///
/// | Call | Does |
/// |---|---|
/// | `f(&x, 2.0)` | Returns the result, or panics at the caller's line |
/// | `f::checked(&x, 2.0)` | Returns a `Result` with an [`Error`] |
/// | `f::into(&x, 2.0, &mut y)` | Writes each result through a `&mut`, and returns a `Result` |
/// | `f::cuda(&dx, 2.0)`, `f::cuda_into(..)` | With the `cuda` feature: the same on a GPU's arrays |
#[macro_export]
macro_rules! tensor_kernel {
    ($($item:tt)*) => {
        $crate::expand_for_target! { $($item)* }
    };
}

// Cargo tells a procedural macro nothing of the target, but this crate is compiled for it.
#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! expand_for_target {
    ($($item:tt)*) => { $crate::glue::expand! { $crate x86_64 $($item)* } };
}

#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! expand_for_target {
    ($($item:tt)*) => { $crate::glue::expand! { $crate aarch64 $($item)* } };
}

#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/language.md")]
    struct Language;
    #[doc = include_str!("../docs/library.md")]
    struct Library;
    #[doc = include_str!("../docs/rust.md")]
    struct Rust;
    #[doc = include_str!("../docs/from-numpy.md")]
    struct FromNumpy;
    #[cfg(feature = "cuda")]
    #[doc = include_str!("../docs/gpu.md")]
    struct Gpu;
    #[cfg(feature = "jit")]
    #[doc = include_str!("../docs/builder.md")]
    struct Builder;
}
