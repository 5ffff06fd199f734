//! Intrinsics that work on each element by itself.

use tensor_kernel_kir::{Binary, DType, Unary};

use crate::check::infer::Ty;
use crate::check::value::{Operand, Value};
use crate::check::{Checked, Checker};
use crate::element::{Element, Kinds};
use crate::syntax::ast::{BinaryOp, UnaryOp};

impl<'a> Checker<'a> {
    /// Gives nothing if `name` is another kind of intrinsic.
    pub(super) fn scalar_intrinsic(
        &mut self,
        name: &str,
        operands: &[Operand<'a>],
    ) -> Option<Checked<Value<'a>>> {
        let what = &["`", name, "`"].concat();
        Some(match (name, operands) {
            ("add", [a, b]) => self.binary(BinaryOp::Add, a, b),
            ("sub", [a, b]) => self.binary(BinaryOp::Subtract, a, b),
            ("mul", [a, b]) => self.binary(BinaryOp::Multiply, a, b),
            ("div", [a, b]) => self.binary(BinaryOp::Divide, a, b).map(|mut quotient| {
                quotient.note_quotient(self.span, BinaryOp::Divide, || ["a".into(), "b".into()]);
                quotient
            }),
            ("pow", [a, b]) => self.power(a, b),
            ("minimum", [a, b]) => self.combine(Binary::Min, Kinds::NUMBER, what, a, b),
            ("maximum", [a, b]) => self.combine(Binary::Max, Kinds::NUMBER, what, a, b),
            ("copysign", [a, b]) => self.combine(Binary::CopySign, Kinds::FLOAT, what, a, b),
            ("scale", [a, b]) => self.combine(Binary::Scale, Kinds::FLOAT, what, a, b),
            ("neg", [x]) => self.unary(UnaryOp::Negate, x),
            ("abs", [x]) => self.magnitude(x),
            ("sqrt", [x]) => self.per_element(Unary::Sqrt, Kinds::FLOAT, what, x),
            ("floor", [x]) => self.per_element(Unary::Floor, Kinds::FLOAT, what, x),
            ("ceil", [x]) => self.per_element(Unary::Ceil, Kinds::FLOAT, what, x),
            ("trunc", [x]) => self.per_element(Unary::Trunc, Kinds::FLOAT, what, x),
            ("round", [x]) => self.per_element(Unary::Round, Kinds::FLOAT, what, x),
            ("round_even", [x]) => self.per_element(Unary::RoundEven, Kinds::FLOAT, what, x),
            ("count_ones", [x]) => self.count_bits(Unary::CountOnes, what, x),
            ("leading_zeros", [x]) => self.count_bits(Unary::LeadingZeros, what, x),
            ("fma", _) => self.multiply_add(operands),
            ("select", [mask, choices @ ..]) => self.select_elements(mask, choices),
            ("to_bits", [x]) => self.bits_of_float(x),
            ("from_bits", [x]) => self.float_of_bits(x),
            ("float", [x]) => self.widened(x, Kinds::FLOAT),
            ("integer" | "widen", [Operand { value: value @ Value::Size(_), .. }])
            | ("widen", [Operand { value: value @ Value::Float { .. }, .. }]) => Ok(value.clone()),
            ("integer", [x]) => self.widened(x, Kinds::INTEGER),
            ("widen", [x]) => self.widened(x, Kinds::NUMBER),
            ("cast_like", [x, like]) => self.cast_like(x, like),
            ("cast_as_used", [x]) => {
                let ty = self.open_type(x.span, Kinds::NUMBER, false);
                self.convert(x, ty).map(Value::from)
            }
            ("is_half", [x]) => {
                let is_half = x.value.ty().is_some_and(|ty| self.dtype(ty).is_half());
                Ok(self.boolean(is_half).into())
            }
            _ => return None,
        })
    }

    fn magnitude(&mut self, x: &Operand<'a>) -> Checked<Value<'a>> {
        if matches!(x.value, Value::Size(_)) {
            let negated = self.unary(UnaryOp::Negate, x)?.at(x.span);
            return self.combine(Binary::Max, Kinds::NUMBER, "`abs`", x, &negated);
        }
        let tensor = self.tensor(x, Kinds::NUMBER, "`abs`")?;
        let dtype = self.dtype(tensor.ty);
        if dtype.is_integer() && !dtype.is_signed() {
            return Ok(tensor.into());
        }
        Ok(self
            .map(&[tensor], tensor.ty, |checker, x| checker.builder.unary(Unary::Abs, x[0]))?
            .into())
    }

    /// The count takes the integer type that its use asks for: Rust's `u32`, or that of `x`.
    fn count_bits(&mut self, op: Unary, what: &str, x: &Operand<'a>) -> Checked<Value<'a>> {
        let counts = self.per_element(op, Kinds::INTEGER, what, x)?;
        let ty = self.open_type(self.span, Kinds::INTEGER, false);
        Ok(self.convert(&counts.at(x.span), ty)?.into())
    }

    fn multiply_add(&mut self, operands: &[Operand<'a>]) -> Checked<Value<'a>> {
        let tensors = self.alike(operands, Kinds::FLOAT, "`fma`")?;
        Ok(self
            .map(&tensors, tensors[0].ty, |checker, x| checker.builder.fma(x[0], x[1], x[2]))?
            .into())
    }

    fn select_elements(
        &mut self,
        mask: &Operand<'a>,
        choices: &[Operand<'a>],
    ) -> Checked<Value<'a>> {
        let (mask, choices) = (
            self.tensor(mask, Kinds::BOOL, "the mask of `select`"),
            self.alike(choices, Kinds::ANY, "`select`"),
        );
        let tensors = [vec![mask?], choices?].concat();
        Ok(self
            .map(&tensors, tensors[1].ty, |checker, x| checker.builder.select(x[0], x[1], x[2]))?
            .into())
    }

    fn bits_of_float(&mut self, x: &Operand<'a>) -> Checked<Value<'a>> {
        let x = self.tensor(x, Kinds::FLOAT, "`to_bits`")?;
        let bits = self.dtype(x.ty).unsigned();
        Ok(self
            .map(&[x], Ty::Known(Element::Plain(bits)), |checker, x| {
                checker.builder.bitcast(x[0], bits)
            })?
            .into())
    }

    fn float_of_bits(&mut self, x: &Operand<'a>) -> Checked<Value<'a>> {
        if x.value.ty().is_none() {
            // A literal has the width of the float that is wanted.
            let ty = self.open_type(self.span, Kinds::FLOAT, false);
            let dtype = self.dtype(ty);
            let bits = self.tensor_as(x, Ty::Known(Element::Plain(dtype.unsigned())))?;
            return Ok(self
                .map(&[bits], ty, |checker, x| checker.builder.bitcast(x[0], dtype))?
                .into());
        }
        let bits = self.tensor(x, Kinds::FLOAT_BITS, "`from_bits`")?;
        let ty = match self.dtype(bits.ty) {
            DType::U16 => self.open_type(self.span, Kinds::HALF, false),
            DType::U32 => Ty::Known(Element::F32),
            _ => Ty::Known(Element::F64),
        };
        let dtype = self.dtype(ty);
        Ok(self.map(&[bits], ty, |checker, x| checker.builder.bitcast(x[0], dtype))?.into())
    }

    fn widened(&mut self, x: &Operand<'a>, kinds: Kinds) -> Checked<Value<'a>> {
        let outermost = self
            .frames
            .iter()
            .find(|frame| frame.context.library)
            .and_then(|frame| frame.context.function);
        let tensor = self.tensor(
            x,
            kinds,
            &outermost.map_or(String::new(), |function| format!("`{}`", function.name)),
        )?;
        let wide = self.wide_type(tensor.ty);
        Ok(self.cast(tensor, wide).into())
    }

    fn cast_like(&mut self, x: &Operand<'a>, like: &Operand<'a>) -> Checked<Value<'a>> {
        let ty = match (like.value.ty(), x.value.ty()) {
            (Some(ty), _) => ty,
            // `x` was computed from the literal, and so carries the type that the literal took.
            (None, Some(ty)) if self.infer.kinds(ty) != Kinds::BOOL => ty,
            _ => self.any_tensor(like)?.ty,
        };
        Ok(self.convert(x, ty)?.into())
    }
}
