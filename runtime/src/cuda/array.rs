//! Arrays on a GPU.

use std::fmt;
use std::marker::PhantomData;

use ndarray::{Array, ArrayRef, Dimension};
use tensor_kernel_abi::DType;
use tensor_kernel_host::gpu::{self, Memory};

use super::Device;
use crate::glue::shape_of;
use crate::{Element, Error, ErrorKind};

/// An array in a GPU's memory, in standard layout. It may be dropped while kernels still use it.
pub struct CudaArray<T, D> {
    pub(super) memory: Memory,
    pub(super) shape: D,
    pub(super) element: PhantomData<T>,
}

fn no_room(place: &str, dtype: DType, shape: &[usize]) -> Error {
    let message = format!("cannot allocate an array of type {dtype}{shape:?} on the {place}");
    Error::of_device(ErrorKind::Allocation, message)
}

impl<T: Element, D: Dimension> CudaArray<T, D> {
    /// An array whose elements are unspecified.
    pub(super) fn allocate(device: &Device, shape: D) -> Result<Self, Error> {
        // As in ndarray, the sizes other than zero must multiply to an `isize`.
        let mut sizes = shape.as_array_view().into_iter();
        let span = sizes.try_fold(size_of::<T>(), |span, &size| span.checked_mul(size.max(1)));
        if span.is_none_or(|span| isize::try_from(span).is_err()) {
            return Err(no_room("GPU", T::DTYPE, shape.slice()));
        }
        let memory = device.0.allocate(shape.size() * size_of::<T>())?;
        Ok(CudaArray { memory, shape, element: PhantomData })
    }

    /// # Safety
    /// `words` are those of a result of `T`s that a call has allocated on `device`. Nothing else takes it.
    pub(super) unsafe fn of_result(device: &gpu::Device, words: &[u64]) -> Self {
        let shape: D = shape_of(words);
        // SAFETY: the call allocated this many bytes.
        let memory = unsafe { Memory::of_result(device, words[0], shape.size() * size_of::<T>()) };
        CudaArray { memory, shape, element: PhantomData }
    }

    pub(super) fn from_host(device: &Device, array: &ArrayRef<T, D>) -> Result<Self, Error> {
        let mut uploaded = Self::allocate(device, array.raw_dim())?;
        let mut copy;
        let elements = match array.as_slice() {
            Some(elements) => elements,
            None => {
                copy = uploaded.room_on_host()?;
                copy.extend(array.iter().copied());
                &copy
            }
        };
        // SAFETY: no element type has padding.
        let bytes =
            unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) };
        uploaded.memory.write(bytes)?;
        Ok(uploaded)
    }

    fn room_on_host(&self) -> Result<Vec<T>, Error> {
        let mut elements = Vec::new();
        elements
            .try_reserve_exact(self.len())
            .map_err(|_| no_room("host", T::DTYPE, self.shape()))?;
        Ok(elements)
    }

    /// Waits for the device, and copies the array to the host.
    ///
    /// # Errors
    ///
    /// As [`Device::synchronize`], and if the host has no room.
    pub fn download(&self) -> Result<Array<T, D>, Error> {
        let mut elements = self.room_on_host()?;
        let bytes = elements.as_mut_ptr().cast::<u8>();
        // SAFETY: there is room for every element, and all are then written. Any bits make an element,
        // but for a `bool`, which a kernel that failed may have left as any byte.
        unsafe {
            self.memory.read(bytes)?;
            if T::DTYPE == DType::Bool {
                let bytes = std::slice::from_raw_parts_mut(bytes, self.len());
                bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
            elements.set_len(self.len());
        }
        Ok(Array::from_shape_vec(self.shape.clone(), elements)
            .expect("the shape is within ndarray's limits"))
    }

    /// The device that holds it.
    pub fn device(&self) -> Device {
        Device(self.memory.device().clone())
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.shape.slice()
    }

    /// The shape, as ndarray's `dim` gives it.
    pub fn dim(&self) -> D::Pattern {
        self.shape.clone().into_pattern()
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.shape.size()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T: Element, D: Dimension> fmt::Debug for CudaArray<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaArray({}{:?})", T::DTYPE, self.shape())
    }
}
