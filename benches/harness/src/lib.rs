//! Calls a Rust function on a tuple of Python values, converting each by its parameter's type.
//! Arrays are shared with NumPy, not copied, and the clock runs in Rust.

use std::hint::black_box;
use std::time::Instant;

use ndarray::{Array, ArrayRef, ArrayView, Dimension};
use numpy::{Element, IntoPyArray, PyArray, PyArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// What Python asks of a function.
pub struct Request<'py> {
    pub arguments: Bound<'py, PyTuple>,
    /// Answer with the seconds that this many calls take, or without it with the result.
    pub calls: Option<u64>,
    /// Call from a rayon worker, which spares `par_iter` the hand-over to the pool.
    pub in_pool: bool,
}

pub type Answer<'py> = PyResult<Bound<'py, PyAny>>;

impl<'py> Request<'py> {
    fn answer<R: Output>(&self, call: impl Fn() -> R + Sync) -> Answer<'py> {
        let py = self.arguments.py();
        let Some(calls) = self.calls else {
            return call().into_python(py);
        };
        let time = || {
            let start = Instant::now();
            for _ in 0..calls {
                black_box(call());
            }
            start.elapsed().as_secs_f64()
        };
        let seconds = if self.in_pool { rayon::scope(|_| time()) } else { time() };
        seconds.into_bound_py_any(py)
    }
}

/// Defines `run`, which answers a request to the listed function of a given name, and `NAMES`.
#[macro_export]
macro_rules! export {
    ($($name:ident),* $(,)?) => {
        pub const NAMES: &[&str] = &[$(stringify!($name)),*];

        pub fn run<'py>(name: &str, request: &$crate::Request<'py>) -> Option<$crate::Answer<'py>> {
            match name {
                $(stringify!($name) => Some($crate::Function::serve(&$name, request)),)*
                _ => None,
            }
        }
    };
}

pub trait Parameter {
    /// What is kept for as long as the calls last.
    type Held<'a>: Sync;
    /// `Self`, at any lifetime.
    type Passed<'a>;

    fn hold<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Self::Held<'a>>;
    fn pass<'a>(held: &'a Self::Held<'_>) -> Self::Passed<'a>;
}

impl<T: Element + 'static, D: Dimension + 'static> Parameter for &ArrayRef<T, D> {
    type Held<'a> = ArrayView<'a, T, D>;
    type Passed<'a> = &'a ArrayRef<T, D>;

    fn hold<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Self::Held<'a>> {
        let array = object.cast::<PyArray<T, D>>()?;
        // SAFETY: no contestant writes to its inputs, and no Python code runs while the view lives.
        Ok(unsafe { array.as_array() })
    }

    fn pass<'a>(held: &'a Self::Held<'_>) -> Self::Passed<'a> {
        held
    }
}

pub trait Output {
    fn into_python(self, py: Python<'_>) -> Answer<'_>;
}

impl<T: Element, D: Dimension> Output for Array<T, D> {
    fn into_python(self, py: Python<'_>) -> Answer<'_> {
        Ok(self.into_pyarray(py).into_any())
    }
}

macro_rules! scalars {
    ($($scalar:ty),*) => {$(
        impl Parameter for $scalar {
            type Held<'a> = Self;
            type Passed<'a> = Self;

            fn hold(object: &Bound<'_, PyAny>) -> PyResult<Self> {
                object.extract()
            }

            fn pass(held: &Self) -> Self {
                *held
            }
        }

        impl Output for $scalar {
            fn into_python(self, py: Python<'_>) -> Answer<'_> {
                self.into_bound_py_any(py)
            }
        }
    )*};
}

scalars!(f32, f64, i32, u64, usize);

pub trait Function<Parameters> {
    fn serve<'py>(&self, request: &Request<'py>) -> Answer<'py>;
}

macro_rules! function {
    ($($index:tt $parameter:ident),*) => {
        // The first bound infers the parameters' types, and the second frees their lifetimes.
        impl<F, R: Output, $($parameter: Parameter),*> Function<($($parameter,)*)> for F
        where
            F: Fn($($parameter),*) -> R + for<'a> Fn($($parameter::Passed<'a>),*) -> R + Sync,
        {
            fn serve<'py>(&self, request: &Request<'py>) -> Answer<'py> {
                fn call<R, $($parameter),*>(
                    function: impl Fn($($parameter),*) -> R,
                    arguments: ($($parameter,)*),
                ) -> R {
                    function($(arguments.$index),*)
                }
                let objects = ($(request.arguments.get_item($index)?,)*);
                let held = ($($parameter::hold(&objects.$index)?,)*);
                request.answer(|| call(self, black_box(($($parameter::pass(&held.$index),)*))))
            }
        }
    };
}

function!(0 P0);
function!(0 P0, 1 P1);
function!(0 P0, 1 P1, 2 P2);
function!(0 P0, 1 P1, 2 P2, 3 P3);
function!(0 P0, 1 P1, 2 P2, 3 P3, 4 P4);
