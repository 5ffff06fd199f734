//! Memory for results and scratch.

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use crate::pages;

/// Uninitialised memory from the global allocator.
pub struct Storage {
    data: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its memory, as a `Vec<u8>` does.
unsafe impl Send for Storage {}

impl Storage {
    #[inline]
    pub(crate) fn allocate(bytes: usize, alignment: usize) -> Option<Self> {
        let layout = Layout::from_size_align(bytes, alignment).ok()?;
        let data = match bytes {
            0 => std::ptr::without_provenance_mut(alignment),
            // SAFETY: the size is not zero.
            _ => unsafe { alloc::alloc(layout) },
        };
        let data = NonNull::new(data)?;
        if bytes >= pages::HUGE_PAGE {
            pages::prefer_huge(data.as_ptr(), bytes);
        }
        Some(Self { data, layout })
    }

    /// Memory for a result, which [`Storage::into_vec`] can make a vector of.
    #[inline]
    pub(crate) fn for_result(count: usize, element_bytes: usize) -> Option<Self> {
        Self::allocate(pages::capacity(count.checked_mul(element_bytes)?), element_bytes)
    }

    /// Takes over the result that a call allocated, from its address and its number of elements.
    ///
    /// # Safety
    /// These describe a new result whose elements have `element_bytes`. Nothing else takes it.
    #[inline]
    pub unsafe fn of_result(address: u64, count: usize, element_bytes: usize) -> Self {
        let bytes = pages::capacity(count * element_bytes);
        let data = std::ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: the result was allocated with this layout, so that is valid and the address is not null.
        unsafe {
            let layout = Layout::from_size_align_unchecked(bytes, element_bytes);
            Self { data: NonNull::new_unchecked(data), layout }
        }
    }

    /// Gives the memory up, for [`Storage::of_result`] to take.
    pub(crate) fn into_address(self) -> u64 {
        ManuallyDrop::new(self).data().expose_provenance() as u64
    }

    /// The first byte.
    pub fn data(&self) -> *mut u8 {
        self.data.as_ptr()
    }

    /// # Safety
    /// It is a result of `length` `T`s, and they have all been written.
    #[inline]
    pub unsafe fn into_vec<T>(self, length: usize) -> Vec<T> {
        const { assert!(align_of::<T>() == size_of::<T>()) };
        let storage = ManuallyDrop::new(self);
        let capacity = storage.layout.size() / size_of::<T>();
        // SAFETY: a result is aligned to the size of its elements, so its layout is a `Vec`'s.
        unsafe { Vec::from_raw_parts(storage.data.as_ptr().cast(), length, capacity) }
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
