//! `assert` and `print`.

use tensor_kernel_kir::{self as kir, Condition, FailureKind, Piece};

use crate::check::value::{Operand, Value};
use crate::check::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::source::Span;
use crate::syntax::ast::*;

/// The parts of `a && b && ..`.
fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    match &condition.kind {
        ExprKind::Binary(first, rest)
            if rest.iter().all(|operation| operation.op == BinaryOp::LogicalAnd) =>
        {
            std::iter::once(&**first).chain(rest.iter().map(|operation| &operation.right)).collect()
        }
        _ => vec![condition],
    }
}

impl<'a> Checker<'a> {
    pub(in crate::check) fn assert(
        &mut self,
        arguments: &'a [Argument],
        span: Span,
    ) -> Checked<Value<'a>> {
        let (condition, text, values) = match arguments {
            [condition] => (&condition.value, None, &[][..]),
            [condition, text, values @ ..] if values.is_empty() || self.in_library() => {
                (&condition.value, Some(self.operand(&text.value)?), values)
            }
            _ => {
                return self.fail(
                    Diagnostic::error(span, "`assert` takes a condition, and perhaps a text")
                        .help("write `assert(n > 0, \"why\")`"),
                );
            }
        };
        let text = match text {
            None => condition.to_string(),
            Some(Operand { value: Value::Text(text), .. }) => text.into(),
            Some(other) => return self.expected(other.span, "a text in quotes", &other.value),
        };
        if self.in_library() {
            let holds = self.test(condition, "`assert`")?;
            if self.builder.truth(holds) != Some(true) {
                let values = self.all(values, |checker, value| {
                    checker
                        .operand(&value.value)
                        .and_then(|value| checker.index(&value, "a message"))
                })?;
                self.demand(
                    Condition::True(holds),
                    FailureKind::Shape,
                    &text,
                    &values.iter().collect::<Vec<_>>(),
                )?;
            }
            return Ok(Value::unit());
        }
        // Checked one by one, each part teaches the compiler something.
        for part in conjuncts(condition) {
            let holds = self.test(part, "`assert`")?;
            let (mut message, mut shown) =
                (vec![Piece::Text(format!("assertion failed: {text}"))], Vec::new());
            if let Some(&kir::Op::Compare(_, a, b)) = self.builder.definition(holds) {
                let value = Piece::Value { dtype: self.builder.dtype(a), rank: 0 };
                message.extend([
                    Piece::Text(" (comparing ".into()),
                    value.clone(),
                    Piece::Text(" with ".into()),
                    value,
                    Piece::Text(")".into()),
                ]);
                shown = vec![self.builder.shown(a), self.builder.shown(b)];
            }
            self.at(span);
            let site = self.site(Some(FailureKind::Assertion), message);
            self.builder.check(Condition::True(holds), site, shown);
        }
        Ok(Value::unit())
    }

    /// Values fill the `{}` of a text before them, and are otherwise set apart by spaces.
    pub(in crate::check) fn print(
        &mut self,
        arguments: &'a [Argument],
        span: Span,
    ) -> Checked<Value<'a>> {
        let mut operands =
            self.all(arguments, |checker, argument| checker.operand(&argument.value))?.into_iter();
        self.at(span);
        let (mut message, mut values) = (Vec::new(), Vec::new());
        while let Some(operand) = operands.next() {
            message.extend((!message.is_empty()).then(|| Piece::Text(" ".into())));
            let Value::Text(mut text) = operand.value else {
                self.show(&operand, &mut message, &mut values)?;
                continue;
            };
            while let Some((before, after)) = text.split_once("{}")
                && let Some(operand) = operands.next()
            {
                message.push(Piece::Text(before.into()));
                self.show(&operand, &mut message, &mut values)?;
                text = after;
            }
            message.push(Piece::Text(text.into()));
        }
        if !self.surroundings.is_rehearsal {
            let site = self.site(None, message);
            self.builder.print(site, values);
        }
        Ok(Value::unit())
    }

    fn show(
        &mut self,
        operand: &Operand<'a>,
        message: &mut Vec<Piece<String>>,
        values: &mut Vec<kir::Value>,
    ) -> Checked<()> {
        match &operand.value {
            Value::Text(text) => message.push(Piece::Text((*text).into())),
            Value::Tuple(group) | Value::Struct(_, group) => {
                message.push(Piece::Text("(".into()));
                for (position, item) in group.items.iter().enumerate() {
                    message.extend((position > 0).then(|| Piece::Text(", ".into())));
                    self.show(&item.clone().at(operand.span), message, values)?;
                }
                message.push(Piece::Text(")".into()));
            }
            _ => {
                let tensor = self.any_tensor(operand)?;
                message.push(Piece::Value {
                    dtype: self.builder.dtype(tensor.id),
                    rank: self.rank(tensor),
                });
                values.push(tensor.id);
            }
        }
        Ok(())
    }
}
