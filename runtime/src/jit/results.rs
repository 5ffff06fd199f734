//! The Rust types that a result can be taken as.

use ndarray::{Array, Dimension, arr0};
use tensor_kernel_abi::parameter_words;
use tensor_kernel_host::gpu::Device;

use super::argument::Slot;
use crate::{Element, glue};

/// What [`Kernel::call`](super::Kernel::call) can return: a scalar, an `Array`, a `CudaArray`, a tuple
/// of these, or a `Vec` of however many are left. An `ArrayD` stands for any rank, zero included.
pub trait Results: Taken {}

impl<R: Taken> Results for R {}

/// No other crate can name this, which seals [`Results`].
pub trait Taken: Sized {
    /// Passes over the results that this type holds, if they come next.
    fn claim(expected: &mut Expected) -> bool;

    /// # Safety
    /// The next results are those that it claimed, of a call that has succeeded. Nothing else takes them.
    unsafe fn take(returned: &mut Returned) -> Self;
}

/// The results that have not been claimed.
pub struct Expected<'a> {
    pub(super) results: &'a [Slot],
    pub(super) is_on_gpu: bool,
}

impl Expected<'_> {
    /// Claims a tensor of `T`s, of this rank if there is one. A scalar is always on the host.
    #[inline]
    pub(crate) fn next<T: Element>(&mut self, rank: Option<usize>, is_on_gpu: bool) -> bool {
        self.results.split_off_first().is_some_and(|slot| {
            slot.dtype == T::DTYPE
                && rank.is_none_or(|rank| rank == slot.rank)
                && is_on_gpu == (self.is_on_gpu && slot.rank > 0)
        })
    }
}

/// The results that have not been taken.
pub struct Returned<'a> {
    pub(super) results: &'a [Slot],
    pub(super) words: &'a [u64],
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub(crate) device: Option<Device>,
}

impl<'a> Returned<'a> {
    /// The words of the next one.
    #[inline]
    pub(crate) fn next(&mut self) -> &'a [u64] {
        let slot = self.results.split_off_first().expect("it was claimed");
        &self.words[slot.first_word..][..parameter_words(slot.rank, 0)]
    }
}

impl<T: Element> Taken for T {
    #[inline]
    fn claim(expected: &mut Expected) -> bool {
        expected.next::<T>(Some(0), false)
    }

    #[inline]
    unsafe fn take(returned: &mut Returned) -> T {
        T::from_word(returned.next()[0])
    }
}

impl<T: Element, D: Dimension> Taken for Array<T, D> {
    #[inline]
    fn claim(expected: &mut Expected) -> bool {
        expected.next::<T>(D::NDIM, false)
    }

    #[inline]
    unsafe fn take(returned: &mut Returned) -> Self {
        match returned.next() {
            &[scalar] => arr0(T::from_word(scalar)).into_dimensionality().expect("it was claimed"),
            // SAFETY: the call allocated this result, of `T`s on the host.
            words => unsafe { glue::new_array(words) },
        }
    }
}

impl<R: Taken> Taken for Vec<R> {
    fn claim(expected: &mut Expected) -> bool {
        while let count @ 1.. = expected.results.len() {
            // An item that holds nothing would never use the results up.
            if !R::claim(expected) || expected.results.len() == count {
                return false;
            }
        }
        true
    }

    unsafe fn take(returned: &mut Returned) -> Self {
        // SAFETY: the items claimed the results in this order.
        let next = || (!returned.results.is_empty()).then(|| unsafe { R::take(returned) });
        std::iter::from_fn(next).collect()
    }
}

impl Taken for () {
    fn claim(_: &mut Expected) -> bool {
        true
    }

    unsafe fn take(_: &mut Returned) {}
}

macro_rules! tuples {
    () => {};
    ($First:ident $($Item:ident)*) => {
        impl<$First: Taken, $($Item: Taken),*> Taken for ($First, $($Item),*) {
            #[inline]
            fn claim(expected: &mut Expected) -> bool {
                $First::claim(expected) $(&& $Item::claim(expected))*
            }

            #[inline]
            unsafe fn take(returned: &mut Returned) -> Self {
                // SAFETY: the items claimed the results in this order.
                unsafe { ($First::take(returned), $($Item::take(returned)),*) }
            }
        }

        tuples!($($Item)*);
    };
}
tuples!(A B C D E F G H I J K L);
