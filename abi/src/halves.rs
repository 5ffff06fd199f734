//! Conversions to and from the 16-bit floats.
//!
//! The `half` crate has them too, but it takes seconds to build, and the macro would wait for it.

/// A 16-bit float, by how many of its bits are the fraction.
#[derive(Clone, Copy)]
pub(crate) struct Half {
    fraction_bits: u32,
}

const SIGN: u64 = 1 << 15;
const DOUBLE_FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;

impl Half {
    pub const F16: Half = Half { fraction_bits: 10 };
    pub const BF16: Half = Half { fraction_bits: 7 };

    fn infinity(self) -> u64 {
        SIGN - (1 << self.fraction_bits)
    }

    /// The value of the last bit at a biased exponent of 1 or more.
    fn unit(self, exponent: i64) -> f64 {
        let power = exponent - self.bias() - i64::from(self.fraction_bits);
        f64::from_bits(((power + 1023) as u64) << DOUBLE_FRACTION_BITS)
    }

    fn bias(self) -> i64 {
        (self.infinity() >> (self.fraction_bits + 1)) as i64
    }

    /// The bits of the nearest value, with ties to even. A NaN becomes a quiet one.
    pub fn round(self, value: f64) -> u64 {
        let (sign, magnitude) = (if value.is_sign_negative() { SIGN } else { 0 }, value.abs());
        if value.is_nan() {
            let payload = value.to_bits() >> (DOUBLE_FRACTION_BITS - self.fraction_bits);
            return sign | self.infinity() | (payload | 1 << (self.fraction_bits - 1)) & (SIGN - 1);
        }
        let power = (magnitude.to_bits() >> DOUBLE_FRACTION_BITS) as i64 - 1023;
        let exponent = (power.min(self.bias() + 1) + self.bias()).max(1);
        // The leading one of a normal number, and any carry, add to the exponent.
        let units = (magnitude / self.unit(exponent)).round_ties_even() as u64;
        sign | units
            .saturating_add((exponent as u64 - 1) << self.fraction_bits)
            .min(self.infinity())
    }

    /// The value with these bits. A NaN becomes a quiet one.
    pub fn widen(self, bits: u64) -> f64 {
        let unsigned = bits & (SIGN - 1);
        let magnitude = if unsigned > self.infinity() {
            let payload = unsigned << (DOUBLE_FRACTION_BITS - self.fraction_bits);
            f64::from_bits(0x7ff8 << 48 | payload & (u64::MAX >> 12))
        } else if unsigned == self.infinity() {
            f64::INFINITY
        } else {
            let exponent = (unsigned >> self.fraction_bits).max(1);
            let units = unsigned - ((exponent - 1) << self.fraction_bits);
            units as f64 * self.unit(exponent as i64)
        };
        if bits & SIGN == 0 { magnitude } else { -magnitude }
    }
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::Half;

    #[test]
    fn every_half_widens_as_the_half_crate_has_it() {
        for bits in 0..=u16::MAX {
            let ours = [Half::F16, Half::BF16].map(|half| half.widen(bits.into()));
            let theirs = [f16::from_bits(bits).to_f64(), bf16::from_bits(bits).to_f64()];
            assert_eq!(ours.map(f64::to_bits), theirs.map(f64::to_bits), "{bits:#x}");
        }
    }

    #[test]
    fn every_tie_and_its_neighbours_round_as_the_half_crate_has_it() {
        for tie in (0..=u32::MAX).step_by(1 << 12) {
            for value in [tie.wrapping_sub(1), tie, tie + 1].map(f32::from_bits) {
                let ours = [Half::F16, Half::BF16].map(|half| half.round(value.into()));
                let theirs = [f16::from_f32(value).to_bits(), bf16::from_f32(value).to_bits()];
                assert_eq!(ours, theirs.map(u64::from), "{value:e}");
            }
        }
    }

    #[test]
    fn a_double_is_rounded_once() {
        let above_a_tie = 1.0 + 2_f64.powi(-11) + f64::EPSILON;
        assert_eq!([above_a_tie, 1e300, 1e-300].map(|x| Half::F16.round(x)), [0x3c01, 0x7c00, 0]);
    }
}
