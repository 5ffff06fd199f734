//! Kernels that are compiled at run time, on a GPU.

use ndarray::Dimension;

use super::CudaArray;
use crate::Element;
use crate::builder::{Checked, CompileError, Items};
use crate::jit::argument::alone;
use crate::jit::results::{Expected, Returned, Taken};
use crate::jit::{Argument, Kernel};

impl Kernel {
    /// Compiles the kernel `name` for NVIDIA GPUs, which needs no driver. Its calls then take and give
    /// [`CudaArray`]s, and are asynchronous, as the macro's `cuda` and `cuda_into` are.
    ///
    /// # Errors
    ///
    /// As [`Kernel::compile`], and if the kernel prints.
    pub fn compile_for_cuda(program: &Checked, name: &str) -> Result<Kernel, CompileError> {
        Kernel::new(program, name, true)
    }
}

impl<T: Element, D: Dimension> CudaArray<T, D> {
    fn argument(&self, is_mutable: bool) -> Argument<'_> {
        Argument::new::<T>(self.memory.view(self.shape()), is_mutable, Some(self.memory.device()))
    }
}

impl<'a, T: Element, D: Dimension> From<&'a CudaArray<T, D>> for Argument<'a> {
    fn from(array: &'a CudaArray<T, D>) -> Self {
        array.argument(false)
    }
}

impl<'a, T: Element, D: Dimension> From<&'a mut CudaArray<T, D>> for Argument<'a> {
    fn from(array: &'a mut CudaArray<T, D>) -> Self {
        array.argument(true)
    }
}

alone!([T: Element, D: Dimension] &'a CudaArray<T, D>);
alone!([T: Element, D: Dimension] &'a mut CudaArray<T, D>);

impl<T: Element, D: Dimension> Taken for CudaArray<T, D> {
    fn claim(expected: &mut Expected) -> bool {
        expected.next::<T>(D::NDIM, true)
    }

    unsafe fn take(returned: &mut Returned) -> Self {
        let words = returned.next();
        // SAFETY: the call allocated this result, of `T`s on that device.
        unsafe { CudaArray::of_result(returned.device.as_ref().expect("it ran on a GPU"), words) }
    }
}
