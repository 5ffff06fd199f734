//! What a caller passes, and what a kernel takes.

use std::fmt;

use ndarray::{ArrayBase, ArrayRef, Data, DataMut, Dimension};
use tensor_kernel_abi::{DType, parameter_words};
use tensor_kernel_host::View;
use tensor_kernel_host::gpu::Device;

use crate::builder::Items;
use crate::{Element, glue};

/// A parameter or a result.
pub struct Slot {
    pub(super) name: String,
    pub(crate) dtype: DType,
    pub(crate) rank: usize,
    pub(super) is_written: bool,
    pub(crate) first_word: usize,
}

/// An argument's type.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    dtype: DType,
    pub rank: usize,
    is_mutable: bool,
    is_on_gpu: bool,
}

impl Kind {
    #[inline]
    pub fn fits(self, slot: &Slot, is_for_gpu: bool) -> bool {
        let wanted = slot.kind(is_for_gpu);
        (self.dtype, self.rank, self.is_on_gpu) == (wanted.dtype, wanted.rank, wanted.is_on_gpu)
            && (self.is_mutable || !wanted.is_mutable)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_mutable { "&mut " } else { "" }, self.dtype)?;
        if self.rank > 0 {
            write!(f, "[{}]", vec!["_"; self.rank].join(", "))?;
        }
        f.write_str(if self.is_on_gpu { " on a GPU" } else { "" })
    }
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

    #[inline]
    pub(super) fn kind(&self, is_for_gpu: bool) -> Kind {
        let Slot { dtype, rank, is_written, .. } = *self;
        Kind { dtype, rank, is_mutable: is_written, is_on_gpu: is_for_gpu && rank > 0 }
    }
}

/// An argument of any type: a scalar, or a reference to an array, or a `&mut` to either.
///
/// Tuples convert their items themselves. `Argument::from` is for lists that are put together at run time.
pub struct Argument<'a> {
    dtype: DType,
    /// If its address is null, the argument is the scalar `bits`.
    pub(super) view: View<'a>,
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

    #[inline]
    pub(super) fn kind(&self) -> Kind {
        let (rank, is_on_gpu) = (self.view.shape.len(), self.device.is_some());
        Kind { dtype: self.dtype, rank, is_mutable: self.is_mutable, is_on_gpu }
    }

    /// Its bits, if it is a scalar on the host.
    #[inline]
    pub(super) fn scalar(&self) -> Option<u64> {
        (self.view.shape.is_empty() && self.device.is_none()).then(|| {
            let mut bytes = self.bits.to_le_bytes();
            if !self.view.data.is_null() {
                // SAFETY: a view with no axes, on the host, holds one element.
                unsafe { self.view.data.copy_to(bytes.as_mut_ptr(), self.dtype.bytes()) };
            }
            u64::from_le_bytes(bytes)
        })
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
