//! What can be copied to a GPU.

use ndarray::{ArrayBase, ArrayRef, Data, Dimension};

use super::{CudaArray, Device};
use crate::{Element, Error};

/// Something that [`Device::upload`] takes: an array, a kernel's struct, or a list of those.
pub trait Upload {
    /// Its form on a device, which `cuda` and `cuda_into` take.
    type Uploaded;

    /// Copies it to `device`.
    ///
    /// # Errors
    ///
    /// If the device has no room.
    fn upload(&self, device: &Device) -> Result<Self::Uploaded, Error>;
}

impl<T: Element, D: Dimension> Upload for ArrayRef<T, D> {
    type Uploaded = CudaArray<T, D>;

    fn upload(&self, device: &Device) -> Result<Self::Uploaded, Error> {
        CudaArray::from_host(device, self)
    }
}

impl<S: Data<Elem: Element>, D: Dimension> Upload for ArrayBase<S, D> {
    type Uploaded = CudaArray<S::Elem, D>;

    fn upload(&self, device: &Device) -> Result<Self::Uploaded, Error> {
        CudaArray::from_host(device, self)
    }
}

impl<T: Upload> Upload for [T] {
    type Uploaded = Vec<T::Uploaded>;

    fn upload(&self, device: &Device) -> Result<Self::Uploaded, Error> {
        self.iter().map(|item| item.upload(device)).collect()
    }
}

impl<T: Upload, const N: usize> Upload for [T; N] {
    type Uploaded = Vec<T::Uploaded>;

    fn upload(&self, device: &Device) -> Result<Self::Uploaded, Error> {
        self.as_slice().upload(device)
    }
}

impl<T: Upload> Upload for Vec<T> {
    type Uploaded = Vec<T::Uploaded>;

    fn upload(&self, device: &Device) -> Result<Self::Uploaded, Error> {
        self.as_slice().upload(device)
    }
}

impl<T: Upload + ?Sized> Upload for &T {
    type Uploaded = T::Uploaded;

    fn upload(&self, device: &Device) -> Result<Self::Uploaded, Error> {
        T::upload(self, device)
    }
}
