//! Unary and binary operators.

use tensor_kernel_kir::{self as kir, Binary, Compare, Condition, FailureKind, Scalar, Unary};

use super::infer::Ty;
use super::value::{Amount, Operand, Tensor, Value};
use super::{Checked, Checker};
use crate::element::{Element, Kinds};
use crate::syntax::ast::*;
use crate::syntax::print;

/// The KIR operation that an operator is, if it is just one, and the types that it takes.
pub(super) fn arithmetic(op: BinaryOp) -> Option<(Binary, Kinds)> {
    Some(match op {
        BinaryOp::Add => (Binary::Add, Kinds::NUMBER),
        BinaryOp::Subtract => (Binary::Sub, Kinds::NUMBER),
        BinaryOp::Multiply => (Binary::Mul, Kinds::NUMBER),
        BinaryOp::Divide => (Binary::Div, Kinds::NUMBER),
        BinaryOp::Remainder => (Binary::Rem, Kinds::NUMBER),
        BinaryOp::And => (Binary::And, Kinds::BITS),
        BinaryOp::Or => (Binary::Or, Kinds::BITS),
        BinaryOp::Xor => (Binary::Xor, Kinds::BITS),
        BinaryOp::LogicalAnd => (Binary::And, Kinds::BOOL),
        BinaryOp::LogicalOr => (Binary::Or, Kinds::BOOL),
        BinaryOp::ShiftLeft => (Binary::Shl, Kinds::INTEGER),
        BinaryOp::ShiftRight => (Binary::Shr, Kinds::INTEGER),
        _ => return None,
    })
}

fn comparison(op: BinaryOp) -> Compare {
    match op {
        BinaryOp::Equal => Compare::Eq,
        BinaryOp::NotEqual => Compare::Ne,
        BinaryOp::Less => Compare::Lt,
        BinaryOp::LessOrEqual => Compare::Le,
        BinaryOp::Greater => Compare::Gt,
        _ => Compare::Ge,
    }
}

/// Whether `expr` is cheap and cannot fail, so that computing it beats branching around it.
fn is_harmless(expr: &Expr) -> bool {
    let mut harmless = true;
    expr.walk(&mut |expr| {
        harmless &= match &expr.kind {
            ExprKind::Binary(_, rest) => rest.iter().all(|operation| match operation.op {
                BinaryOp::Divide | BinaryOp::Remainder | BinaryOp::Power => {
                    matches!(operation.right.kind, ExprKind::Integer { value: 1.., .. })
                }
                op => op != BinaryOp::MatrixProduct,
            }),
            ExprKind::Integer { .. }
            | ExprKind::Float { .. }
            | ExprKind::Bool(_)
            | ExprKind::Name(_)
            | ExprKind::Unary(..)
            | ExprKind::Cast(..)
            | ExprKind::Field(..) => true,
            _ => false,
        };
    });
    harmless
}

impl<'a> Checker<'a> {
    pub fn chain(&mut self, first: &'a Expr, rest: &'a [Operation]) -> Checked<Value<'a>> {
        let mut left = self.operand(first);
        for (done, operation) in rest.iter().enumerate() {
            let span = first.span.to(operation.right.span);
            let result = match (left, operation.op) {
                (Ok(left), BinaryOp::LogicalAnd | BinaryOp::LogicalOr) => {
                    self.short_circuit(&left, operation)
                }
                (left, op) => match (left, self.operand(&operation.right)) {
                    (Ok(left), Ok(right)) => {
                        self.at(operation.span);
                        self.binary(op, &left, &right)
                    }
                    (Err(reported), _) | (_, Err(reported)) => Err(reported),
                },
            };
            left = result.map(|value| value.at(span));
            if let (Ok(left), BinaryOp::Divide | BinaryOp::Remainder) = (&mut left, operation.op) {
                left.value.note_quotient(span, operation.op, || {
                    let dividend = match done {
                        0 => first.inside(Precedence::Product),
                        _ => format!("({})", print::chain(first, &rest[..done])),
                    };
                    [dividend, operation.right.inside(Precedence::Product)]
                });
            }
        }
        left.map(|operand| operand.value)
    }

    fn short_circuit(
        &mut self,
        left: &Operand<'a>,
        operation: &'a Operation,
    ) -> Checked<Value<'a>> {
        let what = format!("`{}`", operation.op.symbol());
        let first = self.tensor(left, Kinds::BOOL, &what)?;
        if self.rank(first) > 0 || is_harmless(&operation.right) {
            let right = self.operand(&operation.right)?;
            self.at(operation.span);
            return self.binary(operation.op, &Value::from(first).at(left.span), &right);
        }
        let decisive = operation.op == BinaryOp::LogicalOr;
        // A scalar beside a mask applies to each element, so the first side takes the second's shape.
        let mut shape = Vec::new();
        let undecided = if decisive { self.builder.unary(Unary::Not, first.id) } else { first.id };
        let outside = self.builder.value_count();
        self.branch(undecided, [operation.right.span; 2], |checker, evaluates| {
            if !evaluates {
                shape.iter().try_for_each(|size| checker.require_size(size))?;
                let decided = checker.boolean(decisive);
                return Ok(checker.broadcast_to(decided, &shape)?.into());
            }
            let right = checker.operand(&operation.right)?;
            let right = checker.tensor(&right, Kinds::BOOL, &what)?;
            if checker.shape(right).iter().all(|size| Self::predates(size, outside)) {
                shape = checker.shape(right).to_vec();
            }
            Ok(right.into())
        })
    }

    pub fn unary(&mut self, op: UnaryOp, operand: &Operand<'a>) -> Checked<Value<'a>> {
        match (op, &operand.value) {
            (UnaryOp::Negate, &Value::Float { double, single }) => {
                Ok(Value::Float { double: -double, single: -single })
            }
            (UnaryOp::Negate, Value::Size(_)) => {
                let zero = Value::from(Amount::Literal(0)).at(operand.span);
                self.binary(BinaryOp::Subtract, &zero, operand)
            }
            (UnaryOp::Negate, _) => self.per_element(Unary::Neg, Kinds::SIGNED, "`-`", operand),
            (UnaryOp::Not, _) => self.per_element(Unary::Not, Kinds::BITS, "`!`", operand),
        }
    }

    pub fn per_element(
        &mut self,
        op: Unary,
        kinds: Kinds,
        what: &str,
        operand: &Operand<'a>,
    ) -> Checked<Value<'a>> {
        self.spend(1)?;
        let x = self.tensor(operand, kinds, what)?;
        Ok(self.map(&[x], x.ty, |checker, x| checker.builder.unary(op, x[0]))?.into())
    }

    pub fn binary(
        &mut self,
        op: BinaryOp,
        left: &Operand<'a>,
        right: &Operand<'a>,
    ) -> Checked<Value<'a>> {
        let what = ["`", op.symbol(), "`"].concat();
        match (op, arithmetic(op)) {
            (_, Some((op, kinds))) => self.combine(op, kinds, &what, left, right),
            (BinaryOp::Power, _) => self.power(left, right),
            (BinaryOp::MatrixProduct, _) => self.matmul(left, right),
            _ => self.compare(comparison(op), &what, left, right),
        }
    }

    /// `op` on each pair of elements.
    pub fn combine(
        &mut self,
        op: Binary,
        kinds: Kinds,
        what: &str,
        left: &Operand<'a>,
        right: &Operand<'a>,
    ) -> Checked<Value<'a>> {
        self.spend(1)?;
        if let (Value::Size(a), Value::Size(b), true) =
            (&left.value, &right.value, Kinds::INTEGER.is_within(kinds))
            && let Some(size) = self.size_operation(op, a, b)?
        {
            return Ok(Value::Size(size));
        }
        let operands = if matches!(op, Binary::Shl | Binary::Shr) {
            let shifted = self.tensor(left, kinds, what)?;
            vec![shifted, self.shift_count(right, shifted.ty, what)?]
        } else {
            self.alike(&[left.clone(), right.clone()], kinds, what)?
        };
        Ok(self
            .map(&operands, operands[0].ty, |checker, x| checker.scalar_operation(op, x[0], x[1]))?
            .into())
    }

    /// A count may have any integer type: masking keeps only bits that every type has.
    pub fn shift_count(&mut self, count: &Operand<'a>, ty: Ty, what: &str) -> Checked<Tensor> {
        if matches!(count.value, Value::Size(_)) {
            return self.convert(count, ty);
        }
        let count = self.tensor(count, Kinds::INTEGER, what)?;
        Ok(self.cast(count, ty))
    }

    pub fn scalar_operation(&mut self, op: Binary, a: kir::Value, b: kir::Value) -> kir::Value {
        self.keep_operation_exact(op, a, b);
        let op = self.prepare_operation(op, b);
        self.builder.binary(op, a, b)
    }

    /// Checks the right operand of `op` if need be, and gives the variant of `op` to emit.
    pub fn prepare_operation(&mut self, op: Binary, right: kir::Value) -> Binary {
        let dtype = self.builder.dtype(right);
        // A parallel accumulation must stay recognisable, and may be fused anyway.
        let contracts = self.frame().context.function.is_some_and(|function| function.contract)
            && dtype.is_float()
            && self.surroundings.parallel_from.is_none();
        match op {
            Binary::Add if contracts => Binary::ContractedAdd,
            Binary::Sub if contracts => Binary::ContractedSub,
            Binary::Div | Binary::Rem if dtype.is_integer() && !self.is_unchecked() => {
                let zero = self.builder.constant(Scalar::from_int(dtype, 0));
                let nonzero = self.builder.compare(Compare::Ne, right, zero);
                self.require(
                    Condition::True(nonzero),
                    FailureKind::Arithmetic,
                    "division by zero",
                    &[],
                );
                op
            }
            _ => op,
        }
    }

    fn compare(
        &mut self,
        op: Compare,
        what: &str,
        left: &Operand<'a>,
        right: &Operand<'a>,
    ) -> Checked<Value<'a>> {
        self.spend(1)?;
        let operands = match (&left.value, &right.value) {
            (Value::Size(_), Value::Size(_)) => self.all([left, right], |checker, size| {
                checker.tensor_as(size, Ty::Known(Element::I64))
            })?,
            _ => self.alike(&[left.clone(), right.clone()], Kinds::ANY, what)?,
        };
        let ty = Ty::Known(Element::BOOL);
        Ok(self.map(&operands, ty, |checker, x| checker.builder.compare(op, x[0], x[1]))?.into())
    }
}
