//! Blocks, `let` and `if`.

use tensor_kernel_kir as kir;

use super::items::Namespace;
use super::scope::Role;
use super::value::{Operand, Value};
use super::{Checked, Checker, Reported, lint};
use crate::diagnostic::Diagnostic;
use crate::element::Kinds;
use crate::source::Span;
use crate::syntax::ast::*;

/// The tokens that give a block its value.
fn value_span(block: &Block) -> Span {
    block.tail.as_ref().map_or(block.span, |tail| tail.span)
}

impl<'a> Checker<'a> {
    /// The value of an expression that control may jump out of. If `returns`, the value is the
    /// function's result, and each path returns its own, which spares the others a placeholder.
    pub fn flow(&mut self, expr: &'a Expr, returns: bool) -> Checked<Value<'a>> {
        let value = match &expr.kind {
            ExprKind::Block(block) => {
                return self.deeper(expr.span, |checker| checker.block(block, returns));
            }
            ExprKind::If { condition, then, otherwise } => {
                return self.conditional(condition, then, otherwise.as_deref(), returns);
            }
            ExprKind::Loop(looped) => {
                self.deeper(expr.span, |checker| checker.looped(looped, expr))?
            }
            ExprKind::Jump { kind, label, value } => {
                self.jump(*kind, label.as_ref(), value.as_deref(), expr.span)?
            }
            ExprKind::Assign { place, op, value } => {
                self.assignment(place, *op, value, expr.span)?
            }
            _ => match self.jumping_operand(expr) {
                Some(operand) => return self.with_computed(operand, expr, returns),
                None => self.expr(expr)?,
            },
        };
        self.conclude(value.at(expr.span), returns)
    }

    fn conclude(&mut self, operand: Operand<'a>, returns: bool) -> Checked<Value<'a>> {
        if returns { self.leave(0, Jump::Return, Some(operand)) } else { Ok(operand.value) }
    }

    pub fn block(&mut self, block: &'a Block, returns: bool) -> Checked<Value<'a>> {
        self.scoped(|checker| checker.statements(block, 0, returns))
    }

    /// Checks `block` from statement number `from` on.
    fn statements(&mut self, block: &'a Block, from: usize, returns: bool) -> Checked<Value<'a>> {
        let mut outcome = Ok(());
        for (number, statement) in block.statements.iter().enumerate().skip(from) {
            let rest = |checker: &mut Self| checker.statements(block, number + 1, returns);
            // After `if c { ..; return }` the rest is the other side, and knows that `c` is false.
            if let Statement::Expr(Expr {
                kind: ExprKind::If { condition, then, otherwise: None },
                ..
            }) = statement
                && then.always_jumps()
            {
                let Ok(condition) = self.test(condition, "`if`") else {
                    self.failed |= !self.surroundings.dead;
                    continue;
                };
                let side = |checker: &mut Self, taken| {
                    if taken { checker.block(then, false) } else { rest(checker) }
                };
                return self.branch(condition, [then.span, value_span(block)], side);
            }
            match self.statement(statement) {
                Ok(true) => return Ok(Value::Never),
                Ok(false) => {}
                Err(reported) if self.in_library() || self.is_exhausted() => return Err(reported),
                Err(reported) => {
                    self.failed |= !self.surroundings.dead;
                    outcome = Err(reported);
                }
            }
            let is_last = number + 1 == block.statements.len() && block.tail.is_none() && !returns;
            if self.skipping().is_some() && !is_last {
                return self.unless_skipped(value_span(block), rest);
            }
        }
        match &block.tail {
            Some(tail) => self.flow(tail, returns),
            None => outcome.and_then(|()| self.conclude(Value::unit().at(block.span), returns)),
        }
    }

    /// Checks a statement, and says whether control never gets past it.
    fn statement(&mut self, statement: &'a Statement) -> Checked<bool> {
        match statement {
            Statement::Let { pattern, ty, value } => {
                self.binding_statement(pattern, ty.as_ref(), value)
            }
            Statement::Expr(expr) => match self.flow(expr, false)? {
                Value::Never => Ok(true),
                value if value.is_unit() || self.may_have_effects(expr) => Ok(false),
                value => self.dropped(expr, &value).map(|()| false),
            },
        }
    }

    /// Reports a statement that does nothing but compute `value`.
    fn dropped(&mut self, expr: &Expr, value: &Value<'a>) -> Checked<()> {
        // In `if c { a } else { b } - x`, the `-` starts a new statement. That must not pass quietly.
        if matches!(expr.kind, ExprKind::If { .. } | ExprKind::Block(_)) {
            let error = Diagnostic::error(
                expr.span,
                format!("this statement gives {}, which is lost", self.describe(value)),
            );
            return self.fail(error.help("to go on computing with it, put it in parentheses"));
        }
        if !self
            .frame()
            .context
            .function
            .is_some_and(|function| lint::is_allowed(function, "unused_must_use"))
        {
            let help =
                "nothing works in place; assign the value, or drop the `;` to make it the result";
            self.diagnostics.push(
                Diagnostic::warning(expr.span, "this value is computed, but never used").help(help),
            );
        }
        Ok(())
    }

    pub fn may_have_effects(&self, expr: &Expr) -> bool {
        let mut effects = false;
        expr.walk(&mut |expr| {
            effects |= match &expr.kind {
                ExprKind::Call(path, _) => self
                    .items
                    .find(Namespace::Function, &path.name.text)
                    .is_some_and(|item| match &self.items.all[item] {
                        Item::Function(function) => {
                            function.params.iter().any(|param| param.passing == Passing::Lent)
                        }
                        _ => true,
                    }),
                kind => matches!(kind, ExprKind::Lend(_) | ExprKind::Assign { .. }),
            };
        });
        effects
    }

    fn binding_statement(
        &mut self,
        pattern: &'a Pattern,
        ty: Option<&'a Type>,
        value: &'a Expr,
    ) -> Checked<bool> {
        let (operand, layout) = (self.flow(value, false), ty.map(|ty| self.layout(ty)).transpose());
        let checked = match (operand, layout) {
            (Ok(Value::Never), _) => return Ok(true),
            (Ok(operand), Ok(Some(layout))) => {
                self.ascribe(&operand.at(value.span), &layout, "the value")
            }
            (operand, layout) => layout.and(operand),
        };
        let bound = self.bind_pattern(pattern, checked.clone().unwrap_or(Value::Error), value.span);
        checked.and(bound).map(|()| false)
    }

    /// Declares the variables of `pattern`, even if `value` does not fit it.
    pub fn bind_pattern(
        &mut self,
        pattern: &'a Pattern,
        value: Value<'a>,
        span: Span,
    ) -> Checked<()> {
        match (pattern, &value) {
            (Pattern::Name { name, mutable }, _) => {
                let kept = match value {
                    Value::Error => Ok(value),
                    _ if *mutable => self.settle(value, span),
                    _ => self.keep(name, value, span),
                };
                let role = if *mutable { Role::Mutable } else { Role::Immutable };
                self.declare(&name.text, name.span, kept.clone().unwrap_or(Value::Error), role);
                kept.map(drop)
            }
            (Pattern::Tuple { items, .. }, Value::Tuple(group))
                if items.len() == group.items.len() =>
            {
                let pairs = items.iter().zip(&group.items);
                self.all(pairs, |checker, (item, value)| {
                    checker.bind_pattern(item, value.clone(), span)
                })
                .map(drop)
            }
            (Pattern::List { items, .. }, _) => {
                let rows = self.rows(value.at(span), items.len(), pattern.span());
                let row =
                    |number: usize| rows.as_ref().map_or(Value::Error, |rows| rows[number].clone());
                let bound = self.all(items.iter().enumerate(), |checker, (number, item)| {
                    checker.bind_pattern(item, row(number), span)
                });
                rows.and(bound).map(drop)
            }
            (Pattern::Tuple { items, .. }, _) => {
                self.all(items, |checker, item| checker.bind_pattern(item, Value::Error, span))?;
                match value {
                    Value::Error => Err(Reported),
                    _ => self.expected(
                        pattern.span(),
                        &format!("a tuple of {}", items.len()),
                        &value,
                    ),
                }
            }
        }
    }

    /// `value` as an immutable variable holds it. Float literals get one type, as in Rust; sizes,
    /// shapes and lists of tensors stay as they are.
    pub fn keep(&mut self, name: &'a Name, value: Value<'a>, span: Span) -> Checked<Value<'a>> {
        match &value {
            &Value::Tensor(tensor)
                if !self.in_library()
                    && self.rank(tensor) == 0
                    && self.builder.dtype(tensor.id).is_integer() =>
            {
                // Widened here, it can be a size in any region below, and messages can name it.
                let wide = self.builder.cast(tensor.id, kir::DType::I64);
                self.size_names.values.entry(wide).or_insert(&name.text);
                Ok(value)
            }
            Value::List(group)
                if group.items.iter().any(|item| match item {
                    &Value::Tensor(tensor) => self.rank(tensor) > 0,
                    item => matches!(item, Value::Struct(..) | Value::Tuple(_)),
                }) =>
            {
                Ok(value)
            }
            Value::List(_) | Value::Float { .. }
                if value.has_float_literal() || self.has_non_integers(&value) =>
            {
                self.settle(value, span)
            }
            _ => Ok(value),
        }
    }

    fn has_non_integers(&self, list: &Value<'a>) -> bool {
        list.tensors().iter().any(|tensor| !self.infer.kinds(tensor.ty).is_within(Kinds::INTEGER))
    }

    /// The scalar `bool` that `what` tests.
    pub fn test(&mut self, condition: &'a Expr, what: &str) -> Checked<kir::Value> {
        if let ExprKind::Assign { op: None, .. } = condition.kind {
            return self.fail(
                Diagnostic::error(condition.span, "a condition cannot be an assignment")
                    .help("to compare, write `==`"),
            );
        }
        let operand = self.operand(condition)?;
        self.at(condition.span);
        self.condition(&operand, what)
    }

    fn conditional(
        &mut self,
        condition: &'a Expr,
        then: &'a Block,
        otherwise: Option<&'a Expr>,
        returns: bool,
    ) -> Checked<Value<'a>> {
        let side = |checker: &mut Self, taken| match (taken, otherwise) {
            (true, Some(_)) => checker.block(then, returns),
            (false, Some(otherwise)) => checker.flow(otherwise, returns),
            (true, None) => {
                let value = checker.block(then, false)?;
                if !value.is_unit() && !matches!(value, Value::Never) {
                    let error = Diagnostic::error(
                        value_span(then),
                        format!("an `if` with no `else` cannot give {}", checker.describe(&value)),
                    );
                    return checker.fail(
                        error.help("add an `else`, or write `return ..;` to leave the function"),
                    );
                }
                checker.conclude(value.at(then.span), returns)
            }
            (false, None) => {
                checker.conclude(Value::unit().at(condition.span.to(then.span)), returns)
            }
        };
        let other_span = match otherwise {
            Some(Expr { kind: ExprKind::Block(block), .. }) => value_span(block),
            _ => otherwise.map_or(then.span, |otherwise| otherwise.span),
        };
        match self.test(condition, "`if`") {
            Ok(condition) => self.join_paths(then.span, |checker, paths| {
                let spans = [value_span(then), other_span];
                checker.branch(condition, spans, |checker, taken| {
                    let value = side(checker, taken)?;
                    checker.end_path(paths, value.at(spans[usize::from(!taken)]))
                })
            }),
            Err(reported) => {
                let _independent_errors =
                    [true, false].map(|taken| self.dead_branch(|checker| side(checker, taken)));
                Err(reported)
            }
        }
    }
}
