//! Where a kernel's results go.

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use tensor_kernel_abi::{DType, FailureKind};

use crate::{View, pages};

/// Uninitialised memory from the global allocator.
pub struct Storage {
    data: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its memory, as a `Vec<u8>` does.
unsafe impl Send for Storage {}

impl Storage {
    pub(crate) fn allocate(bytes: usize, alignment: usize) -> Option<Self> {
        let layout = Layout::from_size_align(bytes, alignment).ok()?;
        let data = match bytes {
            0 => std::ptr::without_provenance_mut(alignment),
            // SAFETY: the size is not zero.
            _ => unsafe { alloc::alloc(layout) },
        };
        let data = NonNull::new(data)?;
        pages::prefer_huge(data.as_ptr(), bytes);
        Some(Self { data, layout })
    }

    pub(crate) fn data(&self) -> *mut u8 {
        self.data.as_ptr()
    }

    /// # Safety
    /// Every byte has been written.
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the memory is this long, and the caller says that it is initialised.
        unsafe { std::slice::from_raw_parts(self.data(), self.layout.size()) }
    }

    /// # Safety
    /// It is a result whose elements are `T`s, and they have all been written.
    #[inline]
    pub unsafe fn into_vec<T>(self) -> Vec<T> {
        const { assert!(align_of::<T>() == size_of::<T>()) };
        let storage = ManuallyDrop::new(self);
        let length = storage.layout.size() / size_of::<T>();
        // SAFETY: a result is aligned to the size of its elements, so its layout is a `Vec`'s.
        unsafe { Vec::from_raw_parts(storage.data.as_ptr().cast(), length, length) }
    }
}

impl Drop for Storage {
    #[inline]
    fn drop(&mut self) {
        if self.layout.size() > 0 {
            // SAFETY: `allocate` got this memory with this layout.
            unsafe { alloc::dealloc(self.data.as_ptr(), self.layout) };
        }
    }
}

/// Where one result goes.
pub enum Output<'a> {
    /// Into a word after the arguments.
    Scalar,
    /// Into new memory, in row-major order.
    New {
        /// The type of its elements.
        dtype: DType,
        /// Receives its shape.
        shape: &'a mut [usize],
        /// Receives its elements.
        storage: &'a mut Option<Storage>,
    },
    /// Into the caller's tensor, which must have the result's shape.
    Given {
        /// What to call it in an error.
        name: &'a str,
        /// How many axes the result has.
        rank: usize,
        /// The tensor.
        view: View<'a>,
    },
}

impl Output<'_> {
    pub(crate) fn rank(&self) -> usize {
        match self {
            Output::Scalar => 0,
            Output::New { shape, .. } => shape.len(),
            Output::Given { rank, .. } => *rank,
        }
    }

    /// Gives the address of a result of these `sizes`, and fills in its `strides`.
    #[inline]
    pub(crate) fn place(
        &mut self,
        sizes: &[usize],
        strides: &mut [isize],
    ) -> Result<*mut u8, (FailureKind, String)> {
        match self {
            Output::Scalar => unreachable!("a scalar result needs no storage"),
            Output::New { dtype, shape, storage } => {
                let new = row_major(sizes, dtype.bytes(), strides).ok_or_else(|| {
                    let message = format!("cannot allocate a result of type {dtype}{sizes:?}");
                    (FailureKind::Allocation, message)
                })?;
                shape.iter_mut().zip(sizes).for_each(|(to, from)| *to = *from);
                Ok(storage.insert(new).data())
            }
            Output::Given { name, view, .. } => {
                if !view.shape.iter().eq(sizes) {
                    let given = view.shape;
                    let message =
                        format!("`{name}` has shape {given:?}, but the result has shape {sizes:?}");
                    return Err((FailureKind::Shape, message));
                }
                strides.iter_mut().zip(view.strides).for_each(|(to, from)| *to = *from);
                Ok(view.data)
            }
        }
    }
}

/// Allocates a tensor. As in ndarray, the sizes other than zero must multiply to an `isize`.
fn row_major(sizes: &[usize], element_bytes: usize, strides: &mut [isize]) -> Option<Storage> {
    let mut count = 1_isize;
    for (stride, &size) in strides.iter_mut().zip(sizes).rev() {
        *stride = count;
        count = count.checked_mul(size.max(1).try_into().ok()?)?;
    }
    let count = if sizes.contains(&0) { 0 } else { count as usize };
    Storage::allocate(count.checked_mul(element_bytes)?, element_bytes)
}
