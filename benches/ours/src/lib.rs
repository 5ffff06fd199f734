//! The Python module through which the driver calls our kernels and the Rust peers.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

mod kernels {
    include!(concat!(env!("OUT_DIR"), "/ours.rs"));
}

#[pyo3::pymodule]
mod rust_contestants {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use bench_harness::{Answer, Request};
    use bench_peers::{faer, fused, limits, plain};
    use numpy::PyReadwriteArray1;
    use pyo3::exceptions::{PyKeyError, PyRuntimeError};
    use pyo3::prelude::*;
    use pyo3::types::PyTuple;

    use super::{ALLOCATOR, kernels};

    type Run = for<'py> fn(&str, &Request<'py>) -> Option<Answer<'py>>;

    /// A contestant's functions, and whether they are best called from inside the pool.
    fn contestant(name: &str) -> PyResult<(&'static [&'static str], Run, bool)> {
        match name {
            "ours" => Ok((kernels::NAMES, kernels::run, false)),
            "ndarray" => Ok((plain::NAMES, plain::run, false)),
            "fused" => Ok((fused::NAMES, fused::run, true)),
            "faer" => Ok((faer::NAMES, faer::run, true)),
            _ => Err(PyKeyError::new_err(name.to_owned())),
        }
    }

    #[pyfunction]
    fn functions(name: &str) -> PyResult<Vec<&'static str>> {
        Ok(contestant(name)?.0.to_vec())
    }

    /// The function's result or, given `calls`, the seconds that so many take.
    #[pyfunction]
    #[pyo3(signature = (name, function, arguments, calls = None))]
    fn run<'py>(
        name: &str,
        function: &str,
        arguments: Bound<'py, PyTuple>,
        calls: Option<u64>,
    ) -> Answer<'py> {
        let (_, run, in_pool) = contestant(name)?;
        let request = Request { arguments, calls, in_pool };
        catch_unwind(AssertUnwindSafe(|| run(function, &request)))
            .map_err(|_| PyRuntimeError::new_err("a panic"))?
            .unwrap_or_else(|| Err(PyKeyError::new_err(function.to_owned())))
    }

    /// All the bytes that Rust has asked for so far, freed or not.
    #[pyfunction]
    fn allocated_bytes() -> usize {
        ALLOCATOR.stats().bytes_allocated
    }

    #[pyfunction]
    fn release_scratch() {
        tensor_kernel::release_scratch();
    }

    #[pyfunction]
    fn copy_bandwidth(mut memory: PyReadwriteArray1<'_, u8>) -> PyResult<f64> {
        Ok(limits::copy_bandwidth(memory.as_slice_mut()?))
    }

    #[pyfunction]
    fn peak_multiply_adds() -> f64 {
        limits::peak_multiply_adds()
    }
}
