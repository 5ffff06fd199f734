//! What a caller passes, and what a kernel takes.

use ndarray::{ArrayBase, ArrayRef, Data, DataMut, Dimension};
use tensor_kernel_abi::{DType, parameter_words};
use tensor_kernel_host::gpu::Device;
use tensor_kernel_host::{Arguments, View};

use crate::builder::Items;
use crate::{Element, Error, glue};

/// A parameter or a result.
pub struct Slot {
    name: String,
    pub(crate) dtype: DType,
    pub(crate) rank: usize,
    is_written: bool,
    pub(crate) first_word: usize,
}

fn type_text(dtype: DType, rank: usize, is_mutable: bool, is_on_gpu: bool) -> String {
    let axes = if rank == 0 { String::new() } else { format!("[{}]", vec!["_"; rank].join(", ")) };
    let (lent, place) =
        (if is_mutable { "&mut " } else { "" }, if is_on_gpu { " on a GPU" } else { "" });
    format!("{lent}{dtype}{axes}{place}")
}

impl Slot {
    /// The slots of one call, from the name, element and rank of each and whether it is written.
    pub(super) fn lay_out(all: impl Iterator<Item = (String, DType, usize, bool)>) -> Vec<Slot> {
        let mut end = 0;
        let slots = all.map(|(name, dtype, rank, is_written)| {
            let first_word = end;
            end += parameter_words(rank, 0);
            Slot { name, dtype, rank, is_written, first_word }
        });
        slots.collect()
    }

    pub(super) fn ty(&self, is_for_gpu: bool) -> String {
        type_text(self.dtype, self.rank, self.is_written, is_for_gpu && self.rank > 0)
    }
}

/// An argument of any type: a scalar, or a reference to an array, or a `&mut` to either.
///
/// Tuples convert their items themselves. `Argument::from` is for lists that are put together at run time.
pub struct Argument<'a> {
    dtype: DType,
    /// If its address is null, the argument is the scalar `bits`.
    view: View<'a>,
    bits: u64,
    is_mutable: bool,
    pub(super) device: Option<&'a Device>,
}

impl<'a> Argument<'a> {
    /// `view` must be borrowed for `'a`, uniquely if it `is_mutable`, and hold `T`s.
    #[inline]
    pub(crate) fn new<T: Element>(
        view: View<'a>,
        is_mutable: bool,
        device: Option<&'a Device>,
    ) -> Self {
        Argument { dtype: T::DTYPE, view, bits: 0, is_mutable, device }
    }

    pub(super) fn ty(&self) -> String {
        type_text(self.dtype, self.view.shape.len(), self.is_mutable, self.device.is_some())
    }

    #[inline]
    pub(super) fn fits(&self, slot: &Slot, is_for_gpu: bool) -> bool {
        (self.dtype, self.view.shape.len()) == (slot.dtype, slot.rank)
            && (self.is_mutable || !slot.is_written)
            && self.device.is_some() == (is_for_gpu && slot.rank > 0)
    }

    #[inline]
    pub(super) fn add_to(&self, arguments: &mut Arguments, slot: &Slot) -> Result<(), Error> {
        if !self.view.shape.is_empty() || self.device.is_some() {
            return arguments.tensor(&slot.name, slot.rank, self.view);
        }
        let mut bytes = self.bits.to_le_bytes();
        if !self.view.data.is_null() {
            // SAFETY: a view with no axes, on the host, holds one element.
            unsafe { self.view.data.copy_to(bytes.as_mut_ptr(), self.dtype.bytes()) };
        }
        arguments.scalar(u64::from_le_bytes(bytes));
        Ok(())
    }

    /// Stores a scalar that the kernel has written.
    ///
    /// # Safety
    /// It fits `slot`, and `words` are those of a call that has succeeded.
    #[inline]
    pub(super) unsafe fn write_back(&self, slot: &Slot, words: &[u64]) {
        if slot.is_written && slot.rank == 0 {
            let bytes = words[slot.first_word].to_le_bytes();
            // SAFETY: as it fits, it is a unique borrow of one such element, on the host.
            unsafe { self.view.data.copy_from(bytes.as_ptr(), self.dtype.bytes()) };
        }
    }
}

#[inline]
fn scalar_at(data: *mut u8) -> View<'static> {
    View { data, shape: &[], strides: &[] }
}

macro_rules! scalars {
    ($($type:ty)*) => {$(
        impl From<$type> for Argument<'_> {
            #[inline]
            fn from(value: $type) -> Self {
                let nowhere = scalar_at(std::ptr::null_mut());
                Argument { bits: glue::to_word(value), ..Argument::new::<$type>(nowhere, false, None) }
            }
        }

        impl<'a> From<&'a mut $type> for Argument<'a> {
            #[inline]
            fn from(place: &'a mut $type) -> Self {
                Argument::new::<$type>(scalar_at(std::ptr::from_mut(place).cast()), true, None)
            }
        }

        alone!([] $type);
        alone!([] &'a mut $type);
    )*};
}

/// Lets one argument stand without a tuple around it.
macro_rules! alone {
    ([$($generics:tt)*] $type:ty) => {
        impl<'a, $($generics)*> Items<Argument<'a>> for $type {
            #[inline]
            fn each(self, mut take: impl FnMut(Argument<'a>)) {
                take(self.into());
            }
        }
    };
}
#[cfg(feature = "cuda")]
pub(crate) use alone;

scalars!(bool i8 i16 i32 i64 u8 u16 u32 u64 usize half::f16 half::bf16 f32 f64);

impl<'a, T: Element, D: Dimension> From<&'a ArrayRef<T, D>> for Argument<'a> {
    #[inline]
    fn from(array: &'a ArrayRef<T, D>) -> Self {
        Argument::new::<T>(glue::view(array), false, None)
    }
}

impl<'a, T: Element, D: Dimension> From<&'a mut ArrayRef<T, D>> for Argument<'a> {
    #[inline]
    fn from(array: &'a mut ArrayRef<T, D>) -> Self {
        Argument::new::<T>(glue::view_mut(array), true, None)
    }
}

impl<'a, S: Data<Elem: Element>, D: Dimension> From<&'a ArrayBase<S, D>> for Argument<'a> {
    #[inline]
    fn from(array: &'a ArrayBase<S, D>) -> Self {
        Argument::from(&**array)
    }
}

impl<'a, S: DataMut<Elem: Element>, D: Dimension> From<&'a mut ArrayBase<S, D>> for Argument<'a> {
    #[inline]
    fn from(array: &'a mut ArrayBase<S, D>) -> Self {
        Argument::from(&mut **array)
    }
}

alone!([T: Element, D: Dimension] &'a ArrayRef<T, D>);
alone!([T: Element, D: Dimension] &'a mut ArrayRef<T, D>);
alone!([S: Data<Elem: Element>, D: Dimension] &'a ArrayBase<S, D>);
alone!([S: DataMut<Elem: Element>, D: Dimension] &'a mut ArrayBase<S, D>);
