//! The Rust types that tensors hold.

use std::fmt::{Debug, Display};
use std::iter::Sum;

use half::{bf16, f16};
use ndarray::NdFloat;
use tensor_kernel_abi::DType;

/// A type that a kernel's tensors and scalars may have.
pub trait Element:
    Bits + Copy + Debug + Default + Display + PartialOrd + Send + Sync + 'static
{
}

/// `f32` or `f64`: the bound of a kernel's `T: f32 | f64`.
pub trait Float: Element + NdFloat + Sum {}

impl Float for f32 {}
impl Float for f64 {}

/// How compiled code sees an element. No other crate can name this, which seals [`Element`].
pub trait Bits {
    const DTYPE: DType;
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident, $bits:ty, $to_bits:expr, $from_bits:expr;)*) => {$(
        impl Element for $type {}

        impl Bits for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn to_word(self) -> u64 {
                $to_bits(self) as u64
            }

            #[inline]
            fn from_word(word: u64) -> Self {
                $from_bits(word as $bits)
            }
        }
    )*};
}

elements! {
    bool: Bool, u8, u8::from, |byte| byte != 0;
    i8: I8, u8, i8::cast_unsigned, u8::cast_signed;
    i16: I16, u16, i16::cast_unsigned, u16::cast_signed;
    i32: I32, u32, i32::cast_unsigned, u32::cast_signed;
    i64: I64, u64, i64::cast_unsigned, u64::cast_signed;
    u8: U8, u8, u8::from, u8::from;
    u16: U16, u16, u16::from, u16::from;
    u32: U32, u32, u32::from, u32::from;
    u64: U64, u64, u64::from, u64::from;
    usize: U64, usize, usize::from, usize::from;
    f16: F16, u16, f16::to_bits, f16::from_bits;
    bf16: BF16, u16, bf16::to_bits, bf16::from_bits;
    f32: F32, u32, f32::to_bits, f32::from_bits;
    f64: F64, u64, f64::to_bits, f64::from_bits;
}
