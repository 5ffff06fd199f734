//! What the macro's `cuda` and `cuda_into` are made of. It is not a public interface.

use ndarray::Dimension;
use tensor_kernel_abi::Entry;
use tensor_kernel_host::gpu;
pub use tensor_kernel_host::gpu::Identity;
use tensor_kernel_host::{Arguments, Description, View};

use super::{CudaArray, Device};
use crate::{Element, Error, ErrorKind};

/// A kernel at one choice of its type parameters.
pub struct Kernel {
    pub description: &'static Description<'static>,
    /// Its host code, or why a GPU cannot run it.
    pub entry: Result<Entry, &'static str>,
    pub identity: Identity,
}

/// One call, and the device on which its arrays have been found so far.
pub struct Call {
    kernel: &'static Kernel,
    device: Option<gpu::Device>,
}

impl Call {
    #[inline]
    pub fn new(kernel: &'static Kernel) -> Call {
        Call { kernel, device: None }
    }

    #[cold]
    fn refusal(&self, message: String) -> Error {
        self.kernel.description.error(ErrorKind::Device, message)
    }

    #[inline]
    pub fn view<'a, T: Element, D: Dimension>(
        &mut self,
        name: &str,
        array: &'a CudaArray<T, D>,
    ) -> Result<View<'a>, Error> {
        let own = array.memory.device();
        if !self.device.get_or_insert_with(|| own.clone()).is(own) {
            return Err(self.refusal(format!(
                "`{name}` belongs to another `Device` than the arrays before it"
            )));
        }
        Ok(array.memory.view(array.shape()))
    }

    /// # Safety
    /// The arguments are what the kernel takes, and each array came through [`Call::view`], from a
    /// reference that is still live and is unique if the kernel writes through it.
    pub unsafe fn launch(&mut self, arguments: &mut Arguments<'_>) -> Result<(), Error> {
        let entry = self.kernel.entry.map_err(|reason| self.refusal(reason.to_owned()))?;
        let device = match &mut self.device {
            Some(device) => device,
            none => none.insert(Device::implied()?),
        };
        // SAFETY: the code is the kernel's own, and the caller vouches for the arguments.
        unsafe { device.call(entry, &self.kernel.identity, arguments) }
    }

    /// # Safety
    /// `words` are those of a result of `T`s that this call has allocated. Nothing else takes it.
    pub unsafe fn new_array<T: Element, D: Dimension>(&self, words: &[u64]) -> CudaArray<T, D> {
        // SAFETY: the caller vouches for the words.
        unsafe { CudaArray::of_result(self.device.as_ref().expect("the call was made"), words) }
    }
}
