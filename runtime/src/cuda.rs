//! Runs kernels on NVIDIA GPUs. The manual is `docs/gpu.md`.
//!
//! ```no_run
//! use tensor_kernel::cuda::Device;
//! use tensor_kernel::ndarray::array;
//!
//! tensor_kernel::tensor_kernel! {
//!     pub fn scale(x: f32[N], by: f32) -> f32[N] { x * by }
//! }
//!
//! let gpu = Device::new(0)?;
//! let doubled = scale::cuda(&gpu.upload(&array![1.0, 2.0])?, 2.0)?;
//! assert_eq!(doubled.download()?, array![2.0, 4.0]);
//! # Ok::<(), tensor_kernel::Error>(())
//! ```

mod array;
#[doc(hidden)]
pub mod glue;
#[cfg(feature = "jit")]
mod jit;
mod upload;

use std::cell::RefCell;
use std::fmt;
use std::sync::OnceLock;

use ndarray::IntoDimension;
use tensor_kernel_host::gpu;

pub use self::array::CudaArray;
pub use self::upload::Upload;
use crate::{Element, Error};

type Opened = Box<dyn Fn() -> Option<gpu::Device>>;

thread_local! {
    static LAST_OPENED: RefCell<Option<Opened>> = const { RefCell::new(None) };
}

/// A GPU, with a queue of work, a pool of memory and a record of errors of its own.
///
/// Clones share all of these, and any thread may use them. Arrays belong to the device that made them,
/// and keep it open.
#[derive(Clone)]
pub struct Device(gpu::Device);

impl Device {
    /// Opens the GPU with this number.
    ///
    /// # Errors
    ///
    /// If there is no NVIDIA driver or no such GPU, or either is too old.
    pub fn new(ordinal: usize) -> Result<Device, Error> {
        let device = gpu::Device::cuda(ordinal)?;
        // A thread that is ending has no more calls to make.
        let _ = LAST_OPENED.try_with(|last| last.replace(Some(Box::new(device.downgrade()))));
        Ok(Device(device))
    }

    /// The device for a call that has no array to say which.
    pub(crate) fn implied() -> Result<gpu::Device, Error> {
        static FIRST: OnceLock<Result<gpu::Device, Error>> = OnceLock::new();
        let last = LAST_OPENED.try_with(|last| last.borrow().as_ref().and_then(|last| last()));
        last.ok().flatten().map_or_else(|| FIRST.get_or_init(|| gpu::Device::cuda(0)).clone(), Ok)
    }

    /// Copies an array of any layout, or a kernel's struct, to the device.
    ///
    /// # Errors
    ///
    /// If the device has no room.
    pub fn upload<T: Upload + ?Sized>(&self, value: &T) -> Result<T::Uploaded, Error> {
        value.upload(self)
    }

    /// An array of zeros, such as `cuda_into` can write to.
    ///
    /// # Errors
    ///
    /// If the device has no room.
    pub fn zeros<T: Element, S: IntoDimension>(
        &self,
        shape: S,
    ) -> Result<CudaArray<T, S::Dim>, Error> {
        let mut array = CudaArray::allocate(self, shape.into_dimension())?;
        array.memory.clear()?;
        Ok(array)
    }

    /// Waits for every kernel that has been launched.
    ///
    /// # Errors
    ///
    /// The first check that a kernel has failed since the last report. The device stays usable.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.0.synchronize()
    }

    /// Returns to the device's pool the memory that kernels keep for their intermediate tensors.
    pub fn release_scratch(&self) {
        self.0.release_scratch();
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").finish_non_exhaustive()
    }
}
