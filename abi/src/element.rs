//! Element types and single values of them.

use std::fmt;

use crate::halves::Half;

/// The type of a scalar, or of a tensor's elements. `usize` is `U64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
}

impl DType {
    /// Every type.
    pub const ALL: [DType; 13] = {
        use DType::*;
        [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64]
    };

    /// The name in Rust.
    pub const fn name(self) -> &'static str {
        ["bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64"]
            [self as usize]
    }

    /// The size in memory.
    pub const fn bytes(self) -> usize {
        use DType::*;
        match self {
            Bool | I8 | U8 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
        }
    }

    /// How many bits a value has.
    pub const fn bits(self) -> u32 {
        match self {
            DType::Bool => 1,
            _ => self.bytes() as u32 * 8,
        }
    }

    /// Whether this is a float of any width.
    pub const fn is_float(self) -> bool {
        self.is_half() || matches!(self, DType::F32 | DType::F64)
    }

    /// Whether this is one of the 16-bit floats, which are computed with as `f32`.
    pub const fn is_half(self) -> bool {
        matches!(self, DType::F16 | DType::BF16)
    }

    /// Whether this is an integer, which `bool` is not.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, DType::Bool)
    }

    /// Whether this is a signed integer.
    pub const fn is_signed(self) -> bool {
        matches!(self, DType::I8 | DType::I16 | DType::I32 | DType::I64)
    }

    /// The unsigned integer of the same size.
    pub const fn unsigned(self) -> DType {
        match self.bytes() {
            1 => DType::U8,
            2 => DType::U16,
            4 => DType::U32,
            _ => DType::U64,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One value. Equality compares bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// The value with these bits; those past the type's width are dropped.
    pub const fn from_bits(dtype: DType, bits: u64) -> Scalar {
        Scalar { dtype, bits: bits & (u64::MAX >> (64 - dtype.bits())) }
    }

    /// `value as dtype`.
    pub fn from_int(dtype: DType, value: i128) -> Scalar {
        match dtype {
            DType::Bool => Scalar::from(value != 0),
            DType::F32 => Scalar::from_bits(dtype, (value as f32).to_bits().into()),
            _ if dtype.is_float() => Scalar::from_float(dtype, value as f64),
            _ => Scalar::from_bits(dtype, value as u64),
        }
    }

    /// `value as dtype`: rounded once for a float, saturated for an integer.
    pub fn from_float(dtype: DType, value: f64) -> Scalar {
        let bits = match dtype {
            DType::Bool => u64::from(value != 0.0),
            DType::F16 => Half::F16.round(value),
            DType::BF16 => Half::BF16.round(value),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            _ => {
                let (lowest, highest) = (Scalar::lowest(dtype), Scalar::highest(dtype));
                (value as i128).clamp(lowest.to_int(), highest.to_int()) as u64
            }
        };
        Scalar::from_bits(dtype, bits)
    }

    /// The value that none is below: minus infinity for a float.
    pub fn lowest(dtype: DType) -> Scalar {
        if dtype.is_float() {
            return Scalar::from_float(dtype, f64::NEG_INFINITY);
        }
        Scalar::from_bits(dtype, u64::from(dtype.is_signed()) << (dtype.bits() - 1))
    }

    /// The value that none is above: infinity for a float.
    pub fn highest(dtype: DType) -> Scalar {
        if dtype.is_float() {
            return Scalar::from_float(dtype, f64::INFINITY);
        }
        Scalar::from_bits(dtype, !Scalar::lowest(dtype).bits)
    }

    /// Its type.
    pub const fn dtype(self) -> DType {
        self.dtype
    }

    /// The bits, zero-extended.
    pub const fn bits(self) -> u64 {
        self.bits
    }

    /// `self as i128`.
    pub fn to_int(self) -> i128 {
        if self.dtype.is_float() {
            self.to_float() as i128
        } else if self.dtype.is_signed() {
            let unused = 64 - self.dtype.bits();
            (((self.bits << unused) as i64) >> unused).into()
        } else {
            self.bits.into()
        }
    }

    /// `self as f64`.
    pub fn to_float(self) -> f64 {
        match self.dtype {
            DType::F16 => Half::F16.widen(self.bits),
            DType::BF16 => Half::BF16.widen(self.bits),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            _ => self.to_int() as f64,
        }
    }
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Scalar {
        Scalar::from_bits(DType::Bool, value.into())
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Scalar {
        Scalar::from_bits(DType::I64, value as u64)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::Bool => write!(f, "{}", self.bits != 0),
            DType::F64 => write!(f, "{:?}", self.to_float()),
            dtype if dtype.is_float() => write!(f, "{:?}", self.to_float() as f32),
            _ => write!(f, "{}", self.to_int()),
        }
    }
}
