//! The scalar operations, and their exact results.

use crate::{DType, Scalar};

/// An operation on one scalar, giving the same type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Neg,
    /// Of a `bool` or an integer.
    Not,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    /// Halves go away from zero.
    Round,
    /// Halves go to the even neighbour.
    RoundEven,
    CountOnes,
    LeadingZeros,
}

/// An operation on two scalars of one type, giving that type. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// An integer divided by zero gives zero; a check of the divisor goes before it.
    Div,
    /// As `Div`.
    Rem,
    /// `b` if it is below `a` or is NaN, and otherwise `a`.
    Min,
    /// `b` if it is above `a` or is NaN, and otherwise `a`.
    Max,
    And,
    Or,
    Xor,
    /// The count is masked to the width.
    Shl,
    /// The count is masked to the width; a signed value keeps its sign.
    Shr,
    CopySign,
    /// `a * 2^b`, rounded once. `b` holds an integer within ±240 for `f32` and ±2000 for `f64`, and
    /// `a * 2^(b / 2)` loses no digits. Anything else gives an unspecified value.
    Scale,
    /// Of `i32`s: the sum of the products of the unsigned bytes of `a` with the signed bytes of `b`.
    DotBytes,
    /// Of `i32`s: the sum of the products of their signed halves.
    DotHalves,
    /// A float `Add` that may fuse with a `Mul` that it takes.
    ContractedAdd,
    /// A float `Sub` that may fuse with a `Mul` that it takes.
    ContractedSub,
}

/// A comparison of two scalars of one type. With a NaN, only `Ne` is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Unary {
    /// The exact result, which every target must match.
    pub fn apply(self, x: Scalar) -> Scalar {
        let dtype = x.dtype();
        if dtype.is_float() {
            // Narrower floats round correctly by way of `f64`, square roots included.
            let x = x.to_float();
            let result = match self {
                Unary::Neg => -x,
                Unary::Abs => x.abs(),
                Unary::Sqrt => x.sqrt(),
                Unary::Floor => x.floor(),
                Unary::Ceil => x.ceil(),
                Unary::Trunc => x.trunc(),
                Unary::Round => x.round(),
                Unary::RoundEven => x.round_ties_even(),
                _ => unreachable!("{self:?} of a float"),
            };
            return Scalar::from_float(dtype, result);
        }
        let bits = match self {
            Unary::Neg => x.bits().wrapping_neg(),
            Unary::Not => !x.bits(),
            Unary::Abs => x.to_int().unsigned_abs() as u64,
            Unary::CountOnes => x.bits().count_ones().into(),
            Unary::LeadingZeros => (x.bits().leading_zeros() + dtype.bits() - 64).into(),
            _ => unreachable!("{self:?} of an integer"),
        };
        Scalar::from_bits(dtype, bits)
    }
}

impl Binary {
    /// The exact result, which every target must match.
    pub fn apply(self, a: Scalar, b: Scalar) -> Scalar {
        let dtype = a.dtype();
        if let Binary::Min | Binary::Max = self {
            let beats = self.strict_order().apply(b, a) || Compare::Ne.apply(b, b);
            return if beats { b } else { a };
        }
        if dtype.is_float() {
            // `f64` has over twice the digits of the narrower floats, so rounding twice is harmless.
            let (a, b) = (a.to_float(), b.to_float());
            let result = match self {
                Binary::Add | Binary::ContractedAdd => a + b,
                Binary::Sub | Binary::ContractedSub => a - b,
                Binary::Mul => a * b,
                Binary::Div => a / b,
                Binary::Rem => a % b,
                Binary::CopySign => a.copysign(b),
                Binary::Scale => {
                    let exponent = b.clamp(-2000.0, 2000.0) as i64;
                    let power = |exponent: i64| f64::from_bits(((exponent + 1023) as u64) << 52);
                    a * power(exponent / 2) * power(exponent - exponent / 2)
                }
                _ => unreachable!("{self:?} of floats"),
            };
            return Scalar::from_float(dtype, result);
        }
        let count = b.bits() as u32 & (dtype.bits() - 1);
        let (a, b) = (a.to_int(), b.to_int());
        let result = match self {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a.wrapping_mul(b),
            Binary::Div => a.checked_div(b).unwrap_or(0),
            Binary::Rem => a.checked_rem(b).unwrap_or(0),
            Binary::And => a & b,
            Binary::Or => a | b,
            Binary::Xor => a ^ b,
            Binary::Shl => a << count,
            Binary::Shr => a >> count,
            Binary::DotBytes => [0, 8, 16, 24]
                .map(|at| i128::from((a >> at) as u8) * i128::from((b >> at) as i8))
                .iter()
                .sum(),
            Binary::DotHalves => [0, 16]
                .map(|at| i128::from((a >> at) as i16) * i128::from((b >> at) as i16))
                .iter()
                .sum(),
            _ => unreachable!("{self:?} of integers"),
        };
        Scalar::from_bits(dtype, result as u64)
    }

    /// What a fold by this operator starts from, if its terms may be reordered.
    pub fn identity(self, dtype: DType) -> Option<Scalar> {
        Some(match self {
            Binary::Add | Binary::ContractedAdd | Binary::Or | Binary::Xor => {
                Scalar::from_int(dtype, 0)
            }
            Binary::Mul => Scalar::from_int(dtype, 1),
            Binary::And => Scalar::from_bits(dtype, u64::MAX),
            Binary::Min => Scalar::highest(dtype),
            Binary::Max => Scalar::lowest(dtype),
            _ => return None,
        })
    }

    /// The comparison by which `Min` or `Max` prefers its left side.
    pub fn strict_order(self) -> Compare {
        if self == Binary::Min { Compare::Lt } else { Compare::Gt }
    }
}

impl Compare {
    /// Whether `a op b` holds, as in Rust.
    pub fn apply(self, a: Scalar, b: Scalar) -> bool {
        let order = if a.dtype().is_float() {
            a.to_float().partial_cmp(&b.to_float())
        } else {
            Some(a.to_int().cmp(&b.to_int()))
        };
        order.map_or(self == Compare::Ne, |order| match self {
            Compare::Eq => order.is_eq(),
            Compare::Ne => order.is_ne(),
            Compare::Lt => order.is_lt(),
            Compare::Le => order.is_le(),
            Compare::Gt => order.is_gt(),
            Compare::Ge => order.is_ge(),
        })
    }

    /// The comparison of integers that is true when this one is false.
    pub fn opposite(self) -> Compare {
        match self {
            Compare::Eq => Compare::Ne,
            Compare::Ne => Compare::Eq,
            Compare::Lt => Compare::Ge,
            Compare::Le => Compare::Gt,
            Compare::Gt => Compare::Le,
            Compare::Ge => Compare::Lt,
        }
    }
}

/// `a * b + c` of `f32` or `f64`, rounded once.
pub fn fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar {
    let dtype = a.dtype();
    let (a, b, c) = (a.to_float(), b.to_float(), c.to_float());
    let result = match dtype {
        DType::F32 => (a as f32).mul_add(b as f32, c as f32).into(),
        _ => a.mul_add(b, c),
    };
    Scalar::from_float(dtype, result)
}

/// `x as dtype`; a number becomes a `bool` by differing from zero.
pub fn cast(x: Scalar, dtype: DType) -> Scalar {
    if x.dtype().is_float() {
        Scalar::from_float(dtype, x.to_float())
    } else {
        Scalar::from_int(dtype, x.to_int())
    }
}
