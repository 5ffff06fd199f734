//! Expressions: the dispatch, and those kinds that need little.

use std::rc::Rc;

use tensor_kernel_kir::Scalar;

use super::call::Callee;
use super::infer::Ty;
use super::value::{Amount, Closure, Group, Operand, Tensor, Value};
use super::{Checked, Checker, Reported};
use crate::diagnostic::Diagnostic;
use crate::element::Element;
use crate::source::Span;
use crate::syntax::ast::*;
use crate::syntax::scoped::Scope;
use crate::{library, limits};

/// Nesting adds up across inlined calls. This bounds the stack, here and in later stages.
const DEEPEST_INLINED: usize = 2048;

impl<'a> Checker<'a> {
    pub fn operand(&mut self, expr: &'a Expr) -> Checked<Operand<'a>> {
        Ok(self.expr(expr)?.at(expr.span))
    }

    /// Runs `check` one level further down.
    pub fn deeper<T>(
        &mut self,
        span: Span,
        check: impl FnOnce(&mut Self) -> Checked<T>,
    ) -> Checked<T> {
        if self.depth >= DEEPEST_INLINED || self.builder.depth() > 4 * limits::NESTING {
            return self.abort(
                span,
                "nesting is too deep once calls are inlined and early exits become branches",
            );
        }
        self.depth += 1;
        let result = check(self);
        self.depth -= 1;
        result
    }

    /// The value of an expression that control cannot jump out of.
    pub fn expr(&mut self, expr: &'a Expr) -> Checked<Value<'a>> {
        match &expr.kind {
            ExprKind::Integer { value, suffix } => {
                self.suffixed(Amount::Literal((*value).into()).into(), suffix, expr.span)
            }
            ExprKind::Float { digits, suffix } => {
                match digits.parse().ok().zip(digits.parse().ok()) {
                    Some((double, single)) if f64::is_finite(double) => {
                        self.suffixed(Value::Float { double, single }, suffix, expr.span)
                    }
                    _ => self.fail(
                        Diagnostic::error(
                            expr.span,
                            format!("`{digits}` is too large for any float type"),
                        )
                        .help("infinity is `INF`"),
                    ),
                }
            }
            ExprKind::Bool(truth) => Ok(self.boolean(*truth).into()),
            ExprKind::Text(text) => Ok(Value::Text(text)),
            ExprKind::Name(Path { qualifier: None, name }) => self.name(name),
            ExprKind::Name(Path { qualifier: Some(ty), name }) => {
                self.associated_constant(ty, name)
            }
            _ => self.deeper(expr.span, |checker| checker.compound(expr)),
        }
    }

    fn compound(&mut self, expr: &'a Expr) -> Checked<Value<'a>> {
        let span = expr.span;
        match &expr.kind {
            ExprKind::Unary(op, inner) => self.prefixed(*op, inner, span),
            ExprKind::Binary(first, rest) => self.chain(first, rest),
            ExprKind::Cast(inner, ty) => {
                let (operand, ty) = (self.operand(inner), self.element_type(ty));
                self.at(span);
                Ok(self.convert(&operand?, ty?)?.into())
            }
            ExprKind::Call(path, arguments) => self.call(path, arguments, span),
            ExprKind::Index(..) => self.indexed(expr),
            ExprKind::Field(base, name) => self.field(base, name),
            ExprKind::Tuple(items) => Ok(Value::Tuple(self.group(items, span)?)),
            ExprKind::List(items) => Ok(Value::List(self.group(items, span)?)),
            ExprKind::Repeat { item, count } => self.repeated(item, count, span),
            ExprKind::Struct(name, fields) => self.struct_literal(name, fields, span),
            ExprKind::Build(variables, body) => self.index_build(variables, body, span),
            ExprKind::Reduce(name, variables, body) => {
                self.index_reduce(name, variables, body, span)
            }
            ExprKind::Closure(params, body) => self.closure(expr, params, body),
            ExprKind::Inferred => self.error(
                span,
                "`_` can only stand for a whole size in the type of a result or a `let`",
            ),
            ExprKind::Range(_) => self.fail(
                Diagnostic::error(
                    span,
                    "a range can only index, or give the values of a loop or an index variable",
                )
                .help("`arange(n)` is the tensor of `0..n`"),
            ),
            ExprKind::Lend(_) => {
                self.error(span, "`&mut` can only stand before an argument of a call")
            }
            _ => {
                if let Some((_, value)) =
                    self.computed.iter().find(|(done, _)| std::ptr::eq(*done, expr))
                {
                    return Ok(value.clone());
                }
                let open = self.frame().targets.len();
                let outer = std::mem::replace(&mut self.frame_mut().reachable, open);
                let value = self.flow(expr, false);
                self.frame_mut().reachable = outer;
                match value? {
                    Value::Never => self.error(span, "this never gives a value"),
                    value => Ok(value),
                }
            }
        }
    }

    fn suffixed(
        &mut self,
        literal: Value<'a>,
        suffix: &Option<String>,
        span: Span,
    ) -> Checked<Value<'a>> {
        let Some(suffix) = suffix else {
            return Ok(literal);
        };
        match Element::named(suffix) {
            Some(element) => Ok(self.tensor_as(&literal.at(span), Ty::Known(element))?.into()),
            None => self.error(span, format!("`{suffix}` is not a number type")),
        }
    }

    fn prefixed(&mut self, op: UnaryOp, inner: &'a Expr, span: Span) -> Checked<Value<'a>> {
        // `-128i8` fits, though `128i8` does not.
        if let (UnaryOp::Negate, ExprKind::Integer { value: value @ 1.., suffix }) =
            (op, &inner.kind)
        {
            return self.suffixed(Amount::Literal(-i128::from(*value)).into(), suffix, span);
        }
        let operand = self.operand(inner)?;
        self.at(span);
        self.unary(op, &operand)
    }

    /// `operand as ty`.
    pub fn convert(&mut self, operand: &Operand<'a>, ty: Ty) -> Checked<Tensor> {
        self.spend(1)?;
        let tensor = match &operand.value {
            Value::Size(size) => match &size.amount {
                Amount::Literal(literal) => {
                    let constant = Scalar::from_int(self.dtype(ty), *literal);
                    return Ok(Tensor { id: self.builder.constant(constant), ty });
                }
                Amount::Symbolic(_) => {
                    let index = self.size_value(size, operand.span)?;
                    self.integer(&index)
                }
            },
            // Literals go straight to the type where they can, and so are rounded once.
            value @ (Value::Float { .. } | Value::List(_))
                if value.ty().is_none()
                    && value.has_float_literal()
                    && self.dtype(ty).is_float() =>
            {
                let element = self.infer.element(ty);
                self.tensor_as(operand, Ty::Known(element))?
            }
            _ => self.any_tensor(operand)?,
        };
        Ok(self.cast(tensor, ty))
    }

    fn field(&mut self, base: &'a Expr, name: &Name) -> Checked<Value<'a>> {
        let base = self.expr(base)?;
        let position = self.field_position(&base, name)?;
        let field = base.group().ok_or(Reported)?.items[position].clone();
        match (&base, &field) {
            // A `usize` field is a size, like a `usize` parameter.
            (Value::Struct(..), &Value::Tensor(tensor))
                if tensor.ty == Ty::Known(Element::Usize) && self.rank(tensor) == 0 =>
            {
                Ok(self.index(&field.at(name.span), "a size")?.into())
            }
            _ => Ok(field),
        }
    }

    pub fn field_position(&mut self, base: &Value<'a>, name: &Name) -> Checked<usize> {
        let mut error =
            Diagnostic::error(name.span, format!("{} has no field `{name}`", self.describe(base)));
        let position = match base {
            Value::Tuple(group) => {
                name.text.parse().ok().filter(|&position: &usize| position < group.items.len())
            }
            Value::Struct(definition, _) => {
                error = error
                    .suggest(&name.text, definition.fields.iter().map(|field| &*field.name.text));
                definition.fields.iter().position(|field| field.name.text == name.text)
            }
            Value::Error => return Err(Reported),
            _ => {
                error = error.maybe_help(match &*name.text {
                    "T" => Some("the transpose is `.t()`".into()),
                    "shape" => Some("the size of an axis is `dim(x, axis)`".into()),
                    text => library::lookup(text, false)
                        .first()
                        .map(|_| format!("call the function: `.{text}()`")),
                });
                None
            }
        };
        position.ok_or_else(|| self.report(error))
    }

    fn group(&mut self, items: &'a [Expr], span: Span) -> Checked<Rc<Group<'a>>> {
        self.spend(items.len() / 16)?;
        let group = Group::new(self.all(items, Self::expr)?);
        self.limit_group(&group, span)?;
        Ok(group)
    }

    pub fn limit_group(&mut self, group: &Group<'a>, span: Span) -> Checked<()> {
        if group.leaves > limits::LITERAL_ELEMENTS {
            let message = format!(
                "a literal of {} elements is over the limit of {}",
                group.leaves,
                limits::LITERAL_ELEMENTS
            );
            return self
                .fail(Diagnostic::error(span, message).help("pass the data as an argument"));
        }
        if group.depth > limits::NESTING {
            return self
                .error(span, format!("nesting is deeper than the limit of {}", limits::NESTING));
        }
        Ok(())
    }

    fn repeated(&mut self, item: &'a Expr, count: &'a Expr, span: Span) -> Checked<Value<'a>> {
        let (item, count) = (self.operand(item), self.operand(count));
        let (item, count) = (self.any_tensor(&item?)?, self.size(&count?)?);
        self.at(span);
        let shape = [&[count], self.shape(item)].concat();
        Ok(self.broadcast_to(item, &shape)?.into())
    }

    fn closure(
        &mut self,
        whole: &'a Expr,
        params: &'a [Pattern],
        body: &'a Expr,
    ) -> Checked<Value<'a>> {
        let mut free: Vec<&'a Name> = Vec::new();
        Scope::default().expr(whole, &mut |expr, scope| {
            if let ExprKind::Name(Path { name, .. }) | ExprKind::Call(Path { name, .. }, _) =
                &expr.kind
            {
                free.extend(scope.find(name).is_none().then_some(name));
            }
        });
        free.sort_by_key(|name| &name.text);
        free.dedup_by_key(|name| &name.text);
        let mut captured = Vec::new();
        for name in free {
            if let Some(binding) = self.binding(&name.text).cloned() {
                captured.push((
                    &*name.text,
                    binding.span,
                    self.read_place(&binding.place).unwrap_or(Value::Error),
                ));
            }
        }
        Ok(Value::Function(Rc::new(Callee::Closure(Closure {
            params,
            body,
            context: self.frame().context.clone(),
            captured,
        }))))
    }
}
