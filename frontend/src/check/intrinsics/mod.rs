//! The functions of `library/intrinsics.tk`, and `print` and `assert`.

mod effects;
mod join;
mod product;
mod reduce;
mod scalar;
mod scan;
mod shape;

use tensor_kernel_kir::{Binary, Index};

pub(super) use self::reduce::Reducer;
use super::call::Callee;
use super::value::{Group, Operand, Value};
use super::{Checked, Checker};
use crate::diagnostic::{Diagnostic, count};
use crate::element::Kinds;

impl<'a> Checker<'a> {
    /// `operands` has one for each declared parameter.
    pub(super) fn intrinsic(&mut self, name: &str, operands: &[Operand<'a>]) -> Checked<Value<'a>> {
        if let (Some(reducer), [x, axis, keepdims]) =
            (Reducer::named(name).or((name == "peak").then_some(Reducer::Peak)), operands)
        {
            return self.reduction(reducer, name, x, axis, keepdims);
        }
        match (name, operands) {
            ("cumsum", [x, axis]) => {
                self.cumulative(Binary::Add, Kinds::SUMMABLE, "`cumsum`", x, axis)
            }
            ("cumprod", [x, axis]) => {
                self.cumulative(Binary::Mul, Kinds::SUMMABLE, "`cumprod`", x, axis)
            }
            ("cummax", [x, axis]) => {
                self.cumulative(Binary::Max, Kinds::NUMBER, "`cummax`", x, axis)
            }
            ("reduce", [xs, identity, combine, axis, keepdims]) => {
                self.general_reduce([xs, identity, combine], axis, keepdims)
            }
            ("scan", [xs, identity, combine, axis, exclusive, reverse]) => {
                self.general_scan([xs, identity, combine], axis, exclusive, reverse)
            }
            ("matmul", [a, b]) => self.matmul(a, b),
            ("concat", [parts, axis]) => self.join(parts, axis, false),
            ("stack", [parts, axis]) => self.join(parts, axis, true),
            ("pad", [x, widths, value, mode]) => self.pad(x, widths, value, mode),
            ("roll", [x, shift, axis]) => self.roll(x, shift, axis),
            ("each", [xs, kept, apply]) => self.each(xs, kept, apply),
            ("pair", [setting]) => self.pair(setting),
            ("as_size", [n]) => Ok(self.size(n)?.into()),
            ("same_size", [a, b, Operand { value: Value::Text(message), .. }]) => {
                let (a, b) = (self.index(a, "a size")?, self.index(b, "a size")?);
                self.agree(&a, &b, |_| (*message).into()).map(|()| Value::unit())
            }
            ("known", [condition]) => {
                let truth =
                    condition.value.ids().first().and_then(|&id| self.builder.as_constant(id));
                Ok(self.boolean(truth == Some(true.into())).into())
            }
            _ => match self.scalar_intrinsic(name, operands) {
                Some(result) => result,
                None => self.shape_intrinsic(name, operands),
            },
        }
    }

    /// One of `rank` axes, where negative ones count from the end.
    pub(super) fn axis(&mut self, operand: &Operand<'a>, rank: usize) -> Checked<usize> {
        let axis = self.constant(operand, "an axis")?;
        let from_start = if axis < 0 { axis + rank as i64 } else { axis };
        match usize::try_from(from_start) {
            Ok(axis) if axis < rank => Ok(axis),
            _ => self.error(
                operand.span,
                format!("there is no axis {axis}: the tensor has {}", count(rank, "axis", "axes")),
            ),
        }
    }

    /// `all`, one axis or a list of them, in the order given.
    fn axes(&mut self, operand: &Operand<'a>, rank: usize) -> Checked<Vec<usize>> {
        if matches!(operand.value, Value::Word("all")) {
            return Ok((0..rank).collect());
        }
        let mut axes = Vec::new();
        for item in self.integer_list(operand) {
            let axis = self.axis(&item, rank)?;
            if axes.contains(&axis) {
                return self.error(operand.span, format!("axis {axis} is listed twice"));
            }
            axes.push(axis);
        }
        Ok(axes)
    }

    /// A `bool` that is known while compiling.
    fn switch(&mut self, operand: &Operand<'a>, name: &str) -> Checked<bool> {
        let condition = self.condition(operand, name)?;
        match self.builder.as_constant(condition) {
            Some(constant) => Ok(constant == true.into()),
            None => self.error(operand.span, format!("{name} must be known at compile time")),
        }
    }

    fn closure_of<'o>(&mut self, operand: &'o Operand<'a>) -> Checked<&'o Callee<'a>> {
        match &operand.value {
            Value::Function(closure) => Ok(closure),
            other => self.expected(operand.span, "a closure such as `|a, b| a + b`", other),
        }
    }

    fn each(
        &mut self,
        xs: &Operand<'a>,
        kept: &Operand<'a>,
        apply: &Operand<'a>,
    ) -> Checked<Value<'a>> {
        let (closure, kept) = (self.closure_of(apply)?, self.constant(kept, "a rank")? as usize);
        let settled = self.settle(xs.value.clone(), xs.span)?;
        let tensors = settled.tensors();
        let shape = self.joint_shape_of(&tensors)?;
        let (leading, trailing) = shape.split_at(shape.len().saturating_sub(kept));
        self.build(leading, |checker, outer| {
            let parts = checker.all(&tensors, |checker, &tensor| match outer {
                [] => Ok(tensor.id),
                _ => Ok(checker
                    .tabulate(trailing, tensor.ty, |checker, inner| {
                        Ok(checker.read_broadcast(tensor, &[outer, inner].concat()))
                    })?
                    .id),
            })?;
            checker.apply(
                closure,
                &[settled.with_ids(&mut parts.into_iter()).at(xs.span)],
                apply.span,
            )
        })
    }

    fn pair(&mut self, setting: &Operand<'a>) -> Checked<Value<'a>> {
        let items = self.integer_list(setting);
        let ([first @ second] | [first, second]) = items.as_slice() else {
            return self.fail(Diagnostic::error(
                setting.span,
                "a setting is one number, or two as `[h, w]`",
            ));
        };
        Ok(Value::tuple(vec![self.size(first)?.into(), self.size(second)?.into()]))
    }
}

fn size_list<'a>(shape: &[Index]) -> Value<'a> {
    Value::List(Group::new(shape.iter().cloned().map(Value::from).collect()))
}
