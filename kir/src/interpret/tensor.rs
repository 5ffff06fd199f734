//! Tensors in the host's memory.

use std::fmt;

use half::{bf16, f16};

use crate::{DType, Scalar};

/// A Rust type that is an element type.
pub trait Number: Copy {
    /// The element type.
    const DTYPE: DType;
    /// Its bits, zero-extended.
    fn to_word(self) -> u64;
    /// The value with these low bits.
    fn from_word(bits: u64) -> Self;
}

macro_rules! numbers {
    ($($type:ty: $dtype:ident, $to:expr, $from:expr;)*) => {$(
        impl Number for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn to_word(self) -> u64 {
                $to(self).into()
            }

            #[inline]
            fn from_word(bits: u64) -> Self {
                $from(bits as _)
            }
        }
    )*};
}

numbers! {
    bool: Bool, u8::from, |byte: u8| byte != 0;
    i8: I8, i8::cast_unsigned, u8::cast_signed;
    i16: I16, i16::cast_unsigned, u16::cast_signed;
    i32: I32, i32::cast_unsigned, u32::cast_signed;
    i64: I64, i64::cast_unsigned, u64::cast_signed;
    u8: U8, u8::from, |bits: u8| bits;
    u16: U16, u16::from, |bits: u16| bits;
    u32: U32, u32::from, |bits: u32| bits;
    u64: U64, u64::from, |bits: u64| bits;
    f16: F16, f16::to_bits, f16::from_bits;
    bf16: BF16, bf16::to_bits, bf16::from_bits;
    f32: F32, f32::to_bits, f32::from_bits;
    f64: F64, f64::to_bits, f64::from_bits;
}

/// Elements in row-major order; a scalar has an empty shape. Equality compares bits.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

/// How many elements a shape has, unless that overflows.
pub(super) fn element_count(shape: &[usize]) -> Option<usize> {
    match shape.contains(&0) {
        true => Some(0),
        false => shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size)),
    }
}

#[inline]
fn word(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

impl Tensor {
    /// From little-endian elements. Panics unless they fill the shape.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Tensor {
        let wanted = element_count(shape).and_then(|count| count.checked_mul(dtype.bytes()));
        assert_eq!(wanted, Some(bytes.len()), "the elements do not fill {dtype}{shape:?}");
        Tensor { dtype, shape: shape.to_vec(), bytes }
    }

    /// Panics unless the values fill the shape.
    pub fn from_values<T: Number>(shape: &[usize], values: impl IntoIterator<Item = T>) -> Tensor {
        let mut bytes = Vec::new();
        for value in values {
            bytes.extend_from_slice(&value.to_word().to_le_bytes()[..T::DTYPE.bytes()]);
        }
        Tensor::from_bytes(T::DTYPE, shape, bytes)
    }

    /// Panics unless the scalars fill the shape.
    pub fn from_scalars(
        dtype: DType,
        shape: &[usize],
        scalars: impl IntoIterator<Item = Scalar>,
    ) -> Tensor {
        let bytes = |scalar: Scalar| scalar.bits().to_le_bytes().into_iter().take(dtype.bytes());
        Tensor::from_bytes(dtype, shape, scalars.into_iter().flat_map(bytes).collect())
    }

    /// Zeros, unless there is no memory for them.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Option<Tensor> {
        let length = element_count(shape)?.checked_mul(dtype.bytes())?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length).ok()?;
        bytes.resize(length, 0);
        Some(Tensor::from_bytes(dtype, shape, bytes))
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, little-endian.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The elements, in row-major order.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> {
        let elements = self.bytes.chunks_exact(self.dtype.bytes());
        elements.map(|bytes| Scalar::from_bits(self.dtype, word(bytes)))
    }

    /// Panics unless `T` is the element type.
    pub fn values<T: Number>(&self) -> impl ExactSizeIterator<Item = T> {
        assert_eq!(self.dtype, T::DTYPE);
        self.bytes.chunks_exact(T::DTYPE.bytes()).map(|bytes| T::from_word(word(bytes)))
    }

    /// The element at a row-major position.
    pub fn get(&self, position: usize) -> Scalar {
        let width = self.dtype.bytes();
        Scalar::from_bits(self.dtype, word(&self.bytes[position * width..][..width]))
    }

    pub(super) fn set(&mut self, position: usize, value: Scalar) {
        self.set_block(position, &value.bits().to_le_bytes()[..self.dtype.bytes()]);
    }

    /// Overwrites one of the equal blocks that make up the tensor.
    pub(super) fn set_block(&mut self, number: usize, block: &[u8]) {
        self.bytes[number * block.len()..][..block.len()].copy_from_slice(block);
    }
}

impl From<Scalar> for Tensor {
    fn from(scalar: Scalar) -> Tensor {
        Tensor::from_scalars(scalar.dtype(), &[], [scalar])
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 24;
        write!(f, "{}{:?}", self.dtype, self.shape)?;
        self.scalars().take(SHOWN).try_for_each(|scalar| write!(f, " {scalar}"))?;
        f.write_str(if self.scalars().len() > SHOWN { " .." } else { "" })
    }
}
