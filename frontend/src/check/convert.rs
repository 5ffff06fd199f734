//! Makes operands into tensors that agree in type.

use tensor_kernel_kir::{self as kir, DType, Index};

use super::infer::Ty;
use super::value::{Amount, Operand, Size, Tensor, Value};
use super::{Checked, Checker, Reported};
use crate::diagnostic::Diagnostic;
use crate::element::{Element, Kinds};
use crate::source::Span;

impl<'a> Checker<'a> {
    pub fn shape(&self, tensor: Tensor) -> &[Index] {
        &self.builder.ty(tensor.id).shape
    }

    pub fn rank(&self, tensor: Tensor) -> usize {
        self.shape(tensor).len()
    }

    pub fn dtype(&mut self, ty: Ty) -> DType {
        self.infer.element(ty).dtype()
    }

    pub fn boolean(&mut self, truth: bool) -> Tensor {
        Tensor::of(self.builder.constant(truth.into()), Element::BOOL)
    }

    pub fn integer(&mut self, index: &Index) -> Tensor {
        Tensor::of(self.builder.index(index), Element::I64)
    }

    /// `tensor as ty`. It also repairs a tensor that was emitted for a wrong guess.
    pub fn cast(&mut self, tensor: Tensor, ty: Ty) -> Tensor {
        let dtype = self.dtype(ty);
        if self.builder.dtype(tensor.id) == dtype {
            return Tensor { id: tensor.id, ty };
        }
        let shape = self.shape(tensor).to_vec();
        let id = self.builder.build_with(&shape, |builder, point| {
            let element = builder.read(tensor.id, point.to_vec());
            builder.cast(element, dtype)
        });
        Tensor { id, ty }
    }

    /// The type that `ty` is computed with: `f32` for a half.
    pub fn wide_type(&mut self, ty: Ty) -> Ty {
        if self.dtype(ty).is_half() { Ty::Known(Element::F32) } else { ty }
    }

    /// The type that `operands` are to share, which `what` needs to be one of `kinds`.
    pub fn common_type(
        &mut self,
        operands: &[Operand<'a>],
        kinds: Kinds,
        what: &str,
    ) -> Checked<Ty> {
        let typed = operands.iter().find_map(|operand| Some((operand.value.ty()?, operand)));
        let Some((ty, operand)) = typed else {
            let span = operands.first().map_or(self.span, |operand| operand.span);
            return Ok(self.open_type(span, kinds, false));
        };
        if self.infer.restrict(ty, kinds) {
            return Ok(ty);
        }
        let message =
            format!("{what} takes {kinds}, but this is {}", self.describe(&operand.value));
        let help = match kinds {
            Kinds::BOOL => "compare it, as in `.. != 0`".into(),
            _ if what == "`^`" => "a power is written `**`".into(),
            _ => format!("cast it: `.. as {}`", kinds.typical()),
        };
        self.fail(Diagnostic::error(operand.span, message).help(help))
    }

    /// `operands` as tensors of one type, which `what` needs to be one of `kinds`.
    pub fn alike(
        &mut self,
        operands: &[Operand<'a>],
        kinds: Kinds,
        what: &str,
    ) -> Checked<Vec<Tensor>> {
        let ty = self.common_type(operands, kinds, what)?;
        // Narrowing first spares a wrong guess at an integer literal that comes before.
        if operands.iter().any(|operand| operand.value.has_float_literal()) {
            self.infer.restrict(ty, Kinds::FLOAT);
        }
        self.all(operands, |checker, operand| checker.tensor_as(operand, ty))
    }

    pub fn tensor(&mut self, operand: &Operand<'a>, kinds: Kinds, what: &str) -> Checked<Tensor> {
        Ok(self.alike(std::slice::from_ref(operand), kinds, what)?[0])
    }

    pub fn any_tensor(&mut self, operand: &Operand<'a>) -> Checked<Tensor> {
        self.tensor(operand, Kinds::ANY, "")
    }

    /// A scalar `bool`, for `what`.
    pub fn condition(&mut self, operand: &Operand<'a>, what: &str) -> Checked<kir::Value> {
        let condition = self.tensor(operand, Kinds::BOOL, what)?;
        if self.rank(condition) == 0 {
            return Ok(condition.id);
        }
        let message = format!(
            "{what} takes a scalar condition, but this is {}",
            self.describe(&condition.into())
        );
        let help = "reduce it with `all(..)` or `any(..)`, or choose per element with `select(mask, a, b)`";
        self.fail(Diagnostic::error(operand.span, message).help(help))
    }

    pub fn tensor_as(&mut self, operand: &Operand<'a>, ty: Ty) -> Checked<Tensor> {
        let id = match &operand.value {
            Value::Tensor(tensor) if self.infer.unify(tensor.ty, ty) => {
                return Ok(self.cast(*tensor, ty));
            }
            Value::List(group) => return self.list_as(group, ty, operand.span),
            Value::Size(size @ Size { amount: Amount::Symbolic(_), .. })
                if self.infer.restrict(ty, Kinds::NUMBER) =>
            {
                self.size_as(size, ty, operand.span)?
            }
            Value::Never | Value::Error => return Err(Reported),
            value => {
                let constant = self.literal_as(value, ty, operand.span)?;
                self.builder.constant(constant)
            }
        };
        Ok(Tensor { id, ty })
    }

    pub fn wrong_type<T>(&mut self, value: &Value<'a>, ty: Ty, span: Span) -> Checked<T> {
        let wanted = self.infer.describe(ty);
        let found = match value {
            Value::Tensor(tensor) => format!("`{}`", self.infer.describe(tensor.ty)),
            Value::Size(_) | Value::Float { .. } => self.describe(value),
            _ => return self.expected(span, "a tensor or a scalar", value),
        };
        let target = if wanted.starts_with('{') {
            self.infer.kinds(ty).typical().to_string()
        } else {
            wanted.clone()
        };
        let help = match value {
            Value::Tensor(_) => format!("nothing converts implicitly; cast it: `.. as {target}`"),
            _ if target == "bool" => "write `true` or `false`".into(),
            _ => "nothing converts implicitly; cast the integer to a float".into(),
        };
        self.fail(
            Diagnostic::error(
                span,
                format!("mismatched types: expected `{wanted}`, found {found}"),
            )
            .help(help),
        )
    }

    /// `value` as KIR can carry it: a tensor, or tuples and structs of them.
    pub fn settle(&mut self, value: Value<'a>, span: Span) -> Checked<Value<'a>> {
        match &value {
            Value::Never => Ok(value),
            Value::Tuple(group) | Value::Struct(_, group) => {
                let items = group
                    .items
                    .iter()
                    .map(|item| self.settle(item.clone(), span))
                    .collect::<Checked<_>>()?;
                Ok(value.with_items(items))
            }
            _ => Ok(self.any_tensor(&value.at(span))?.into()),
        }
    }

    /// `value` with the structure, types and shapes of `like`, which is settled. `what` names the two.
    pub fn settle_like(
        &mut self,
        operand: &Operand<'a>,
        like: &Value<'a>,
        what: &str,
    ) -> Checked<Value<'a>> {
        match (&operand.value, like) {
            (Value::Never, _) | (_, Value::Never) => {
                return self.settle(operand.value.clone(), operand.span);
            }
            (
                Value::Tensor(_) | Value::Size(_) | Value::Float { .. } | Value::List(_),
                &Value::Tensor(like),
            ) => {
                let tensor = self.tensor_as(operand, like.ty)?;
                if self.rank(tensor) == self.rank(like) {
                    self.at(operand.span);
                    let shape = self.shape(like).to_vec();
                    return Ok(self.conform(tensor, &shape, what)?.into());
                }
            }
            (value, like) if self.same_grouping(value, like) => {
                let pairs = value
                    .group()
                    .zip(like.group())
                    .into_iter()
                    .flat_map(|(a, b)| a.items.iter().zip(&b.items));
                let items = self.all(pairs, |checker, (item, like)| {
                    checker.settle_like(&item.clone().at(operand.span), like, what)
                })?;
                return Ok(like.with_items(items));
            }
            _ => {}
        }
        self.error(
            operand.span,
            format!("{what} differ: {} and {}", self.describe(like), self.describe(&operand.value)),
        )
    }

    /// Whether both are tuples of one length, or the same struct.
    pub fn same_grouping(&self, a: &Value<'a>, b: &Value<'a>) -> bool {
        match (a, b) {
            (Value::Tuple(a), Value::Tuple(b)) => a.items.len() == b.items.len(),
            (Value::Struct(a, _), Value::Struct(b, _)) => std::ptr::eq(*a, *b),
            _ => false,
        }
    }
}
