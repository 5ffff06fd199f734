//! `**`. Small literal exponents become multiplications wherever that is accurate.

use tensor_kernel_kir::{self as kir, Binary, Compare, Condition, DType, FailureKind, Scalar};

use super::value::{Amount, Operand, Size, Tensor, Value};
use super::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::element::Kinds;

/// The exponents for which repeated multiplication in one float type stays within 4 ULP.
const ACCURATE: std::ops::RangeInclusive<i128> = -2..=4;

/// The greatest exponent that is worth multiplying out.
const LARGEST: i128 = 64;

const NEGATIVE: &str = "an integer is raised to the negative power {}";

/// The library's function for an exponent that a square root serves.
fn by_root(exponent: &Value) -> Option<&'static str> {
    match exponent {
        Value::Float { double: 0.5, .. } => Some("half_power"),
        Value::Float { double: -0.5, .. } => Some("inverse_half_power"),
        Value::Float { double: 1.5, .. } => Some("three_halves_power"),
        Value::Float { double: -1.5, .. } => Some("inverse_three_halves_power"),
        _ => None,
    }
}

impl<'a> Checker<'a> {
    /// `x ** k as f32` casts the power, not `k`, so the usual advice to cast would puzzle.
    fn refuse_integer_exponent(
        &mut self,
        base: &Operand<'a>,
        exponent: &Operand<'a>,
    ) -> Checked<()> {
        let is = |operand: &Operand<'a>, kinds| {
            operand.value.ty().is_some_and(|ty| self.infer.kinds(ty).is_within(kinds))
        };
        if !is(exponent, Kinds::INTEGER)
            || !(is(base, Kinds::FLOAT) || base.value.has_float_literal())
        {
            return Ok(());
        }
        let message = format!(
            "the exponent of a float must be a float, but this is {}",
            self.describe(&exponent.value)
        );
        let float = base.value.ty().map_or(Kinds::FLOAT, |ty| self.infer.kinds(ty)).typical();
        let help = format!("cast it, in parentheses: `** (.. as {float})`");
        self.fail(Diagnostic::error(exponent.span, message).help(help))
    }

    pub fn power(&mut self, base: &Operand<'a>, exponent: &Operand<'a>) -> Checked<Value<'a>> {
        self.spend(1)?;
        let literal = match exponent.value {
            Value::Size(Size { amount: Amount::Literal(literal), quotient: None, .. }) => {
                Some(literal)
            }
            _ => None,
        };
        if let (Value::Size(size), Some(count @ 0..=128)) = (&base.value, literal)
            && (count <= 4 || matches!(size.amount, Amount::Literal(_)))
        {
            let one = Value::from(Amount::Literal(1));
            return (0..count).try_fold(one, |product, _| {
                self.combine(Binary::Mul, Kinds::NUMBER, "`**`", &product.at(base.span), base)
            });
        }
        self.refuse_integer_exponent(base, exponent)?;
        let operands = [base.clone(), exponent.clone()];
        let ty = self.common_type(&operands, Kinds::NUMBER, "`**`")?;
        if exponent.value.has_float_literal() || literal.is_some_and(|count| count < 0) {
            self.infer.restrict(ty, Kinds::FLOAT);
        }
        let x = self.tensor_as(base, ty)?;
        let dtype = self.dtype(ty);
        let whole = match exponent.value {
            Value::Float { double, .. } if dtype.is_float() && double.fract() == 0.0 => {
                Some(double as i128)
            }
            _ => literal,
        };
        match whole {
            Some(count @ ..0) if dtype.is_integer() => {
                let error =
                    Diagnostic::error(exponent.span, NEGATIVE.replace("{}", &count.to_string()));
                return self.fail_if_live(error.help("make the base a float"));
            }
            Some(count)
                if ACCURATE.contains(&count)
                    || (-LARGEST..=LARGEST).contains(&count) && dtype != DType::F64 =>
            {
                return Ok(self
                    .map(&[x], ty, |checker, x| checker.multiply_out(x[0], count))?
                    .into());
            }
            _ => {}
        }
        if let Some(function) = by_root(&exponent.value).filter(|_| dtype.is_float()) {
            return self.call_library(function, vec![Value::from(x).at(base.span)]);
        }
        let y = self.tensor_as(exponent, ty)?;
        let y = if dtype.is_signed() {
            self.map(&[y], ty, |checker, y| checker.natural(y[0]))?
        } else {
            y
        };
        // The type may be a guess, which the function that suits it must not fix.
        let guess = self.infer.element(ty);
        let operands = [(x, base.span), (y, exponent.span)]
            .map(|(tensor, span)| Value::from(Tensor::of(tensor.id, guess)).at(span));
        let function = if dtype.is_float() { "pow" } else { "integer_power" };
        let id = self.call_library(function, operands.into())?.ids()[0];
        Ok(Tensor { id, ty }.into())
    }

    /// `exponent`, checked not to be negative.
    fn natural(&mut self, exponent: kir::Value) -> kir::Value {
        let zero = self.builder.constant(Scalar::from_int(self.builder.dtype(exponent), 0));
        let valid = self.builder.compare(Compare::Ge, exponent, zero);
        let shown = self.builder.shown(exponent);
        self.require(Condition::True(valid), FailureKind::Arithmetic, NEGATIVE, &[&shown]);
        exponent
    }

    fn multiply_out(&mut self, x: kir::Value, count: i128) -> kir::Value {
        let dtype = self.builder.dtype(x);
        let working =
            if dtype.is_float() && !ACCURATE.contains(&count) { DType::F64 } else { dtype };
        let mut square = self.builder.cast(x, working);
        let one = self.builder.constant(Scalar::from_int(working, 1));
        if count < 0 {
            // Inverting first keeps results that are subnormal.
            square = self.builder.binary(Binary::Div, one, square);
        }
        let (mut product, mut bits) = (one, count.unsigned_abs());
        while bits > 0 {
            if bits & 1 == 1 {
                product = self.builder.binary(Binary::Mul, product, square);
            }
            bits >>= 1;
            if bits > 0 {
                square = self.builder.binary(Binary::Mul, square, square);
            }
        }
        self.builder.cast(product, dtype)
    }
}
