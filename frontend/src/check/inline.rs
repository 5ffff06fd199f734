//! Inlining: binding parameters, and checking the body of a function or a closure.

use super::arguments::Passed;
use super::infer::Ty;
use super::layout::Layout;
use super::scope::{Binding, Context, Role};
use super::solve::Unknowns;
use super::value::{Closure, Operand, Tensor, Value};
use super::{Checked, Checker, Reported};
use crate::diagnostic::{Diagnostic, count};
use crate::element::{Element, Kinds};
use crate::source::Span;
use crate::syntax::ast::*;

/// Whether `block` has a `return`, and whether it has one inside a loop.
fn returns(block: &Block) -> (bool, bool) {
    let is_return = |expr: &Expr| matches!(expr.kind, ExprKind::Jump { kind: Jump::Return, .. });
    let (mut any, mut looped) = (false, false);
    block.walk(&mut |expr| any |= is_return(expr));
    if any {
        block.walk(&mut |expr| {
            if matches!(expr.kind, ExprKind::Loop(_)) {
                expr.walk(&mut |inner| looped |= is_return(inner));
            }
        });
    }
    (any, looped)
}

impl<'a> Checker<'a> {
    pub fn inline(
        &mut self,
        function: &'a Function,
        passed: Vec<Option<Passed<'a>>>,
        span: Span,
    ) -> Checked<Value<'a>> {
        let generics = function.generics.iter().map(|generic| {
            let choices = generic.choices.iter().filter_map(|choice| Element::named(&choice.text));
            let kinds = choices.map(Kinds::only).reduce(Kinds::or).unwrap_or(Kinds::ANY);
            (&*generic.name.text, self.open_type(span, kinds, false))
        });
        let context = Context {
            function: Some(function),
            library: function.name.span.is_library(),
            generics: generics.collect(),
        };
        self.in_frame(context, span, |checker| {
            checker.bind_arguments(function, passed)?;
            checker.run_body(function)
        })
    }

    /// Scalars come first, as they may be sizes of the tensors; last come the defaults that have no type.
    fn bind_arguments(
        &mut self,
        function: &'a Function,
        passed: Vec<Option<Passed<'a>>>,
    ) -> Checked<()> {
        let mut unknowns = Unknowns::of_signature(&function.params);
        let (mut sized, mut defaults) = (Vec::new(), Vec::new());
        let name = |param: &Param| format!("the argument `{}` of `{}`", param.name, function.name);
        self.all(function.params.iter().zip(passed), |checker, (param, passed)| {
            let layout = param
                .ty
                .as_ref()
                .map(|ty| checker.formula_layout(ty, &mut unknowns))
                .transpose()?;
            let mut passed = match (passed, &param.default) {
                (Some(passed), _) => passed,
                (None, Some(default)) if layout.is_some() => {
                    Passed { operand: checker.operand(default)?, place: None }
                }
                (None, default) => {
                    defaults.extend(default.as_ref().map(|default| (param, default)));
                    return Ok(());
                }
            };
            match layout {
                Some(layout) if !layout.sizes().is_empty() => {
                    passed.operand =
                        checker.measure(&passed.operand, &layout, &name(param), &mut unknowns)?;
                    sized.push((param, passed, layout));
                    Ok(())
                }
                layout => checker.bind_argument(param, passed, layout.as_ref(), &name),
            }
        })?;
        self.take_scalar_sizes(&mut unknowns)?;
        self.solve(&mut unknowns)?;
        self.declare_sizes(&unknowns);
        self.all(sized, |checker, (param, passed, mut layout)| {
            checker.realise_layout(&mut layout, &unknowns)?;
            checker.bind_argument(param, passed, Some(&layout), &name)
        })?;
        defaults.into_iter().try_for_each(|(param, default)| {
            let operand = self.operand(default)?;
            self.declare_param(param, &operand, None)
        })
    }

    fn bind_argument(
        &mut self,
        param: &'a Param,
        passed: Passed<'a>,
        layout: Option<&Layout<'a>>,
        name: &dyn Fn(&Param) -> String,
    ) -> Checked<()> {
        let Passed { mut operand, place } = passed;
        if let Some(layout) = layout.filter(|layout| !layout.is_size() || place.is_some()) {
            let what = if self.in_library() { String::new() } else { name(param) };
            operand.value = self.ascribe(&operand, layout, &what)?;
        }
        match place {
            Some(place) => self
                .bind(&param.name.text, Binding { place, role: Role::Lent, span: param.name.span }),
            None => self.declare_param(param, &operand, layout)?,
        }
        Ok(())
    }

    /// Declares a parameter that is passed by value.
    pub fn declare_param(
        &mut self,
        param: &'a Param,
        operand: &Operand<'a>,
        layout: Option<&Layout<'a>>,
    ) -> Checked<()> {
        let name = &param.name;
        let mut value = operand.value.clone();
        if layout.is_some_and(Layout::is_size) {
            let size = self.size_parameter(operand, &name.text)?;
            if let Some(value) = size.as_value() {
                self.size_names.values.entry(value).or_insert(&name.text);
            }
            value = size.into();
        }
        let (value, role) = match (param.passing, &value) {
            (Passing::Value, Value::Tensor(_)) => {
                (self.keep(name, value, operand.span)?, Role::Parameter)
            }
            (Passing::Value, _) => (value, Role::Parameter),
            _ => (self.settle(value, operand.span)?, Role::Mutable),
        };
        self.declare(&name.text, name.span, value, role);
        Ok(())
    }

    /// Checks the body of `function`, whose parameters are declared, and gives its result.
    pub fn run_body(&mut self, function: &'a Function) -> Checked<Value<'a>> {
        let Some(body) = &function.body else {
            return self.fail_silently();
        };
        let declared = match &function.result {
            Some(ty) => self.layout(ty),
            None if function.is_kernel() => Ok(Layout::Tuple(Vec::new())),
            None => Ok(Layout::Any),
        };
        let layout = declared.clone().unwrap_or(Layout::Any);
        self.frame_mut().result = Some(layout.clone());
        let slot = self.frame().targets[0].value;
        let (has_return, in_loop) = if self.in_library() { (false, false) } else { returns(body) };
        if let Some(placeholder) = in_loop.then(|| self.zeros_for(&layout)).flatten() {
            self.set_slot(slot, placeholder);
        }
        let result = if has_return {
            self.join_paths(body.span, |checker, paths| {
                checker.frame_mut().returns = paths.clone();
                checker.block(body, true)?;
                Ok(checker.slots[slot].clone())
            })?
        } else {
            let value = self.block(body, false)?;
            self.ascribe_result(&value.at(body.tail.as_ref().map_or(body.span, |tail| tail.span)))?
        };
        declared?;
        match result {
            Value::Never if self.failed => Err(Reported),
            Value::Never => match self.zeros_for(&layout) {
                Some(placeholder) => Ok(placeholder),
                None => {
                    self.error(function.name.span, format!("`{}` never returns", function.name))
                }
            },
            result => Ok(result),
        }
    }

    pub fn ascribe_result(&mut self, operand: &Operand<'a>) -> Checked<Value<'a>> {
        let (Some(layout), Some(function)) =
            (self.frame().result.clone(), self.frame().context.function)
        else {
            return Ok(operand.value.clone());
        };
        let gives_nothing = operand.value.is_unit();
        match (&function.result, &layout) {
            (None, Layout::Tuple(_))
                if !gives_nothing && !matches!(operand.value, Value::Never) =>
            {
                let message = format!(
                    "`{}` declares no result, but gives {}",
                    function.name,
                    self.describe(&operand.value)
                );
                let ty = self
                    .type_text(&operand.value)
                    .replace("{integer}", "i64")
                    .replace("{float}", "f64");
                self.fail(
                    Diagnostic::error(operand.span, message).help(format!("declare it: `-> {ty}`")),
                )
            }
            (Some(ty), Layout::Tensor { .. }) if gives_nothing => {
                let error = Diagnostic::error(
                    ty.span,
                    format!("`{}` should give `{ty}`, but can end with no value", function.name),
                );
                self.fail(error.help("end the body with an expression that has no `;` after it"))
            }
            _ => self.ascribe(operand, &layout, "the result"),
        }
    }

    pub fn call_closure(
        &mut self,
        closure: &Closure<'a>,
        operands: &[Operand<'a>],
        span: Span,
    ) -> Checked<Value<'a>> {
        if closure.params.len() != operands.len() {
            let takes = count(closure.params.len(), "argument", "arguments");
            return self.error(
                span,
                format!("the closure takes {takes}, but is given {}", operands.len()),
            );
        }
        self.in_frame(closure.context.clone(), span, |checker| {
            checker.frame_mut().is_closure = true;
            for (name, span, value) in &closure.captured {
                checker.declare(name, *span, value.clone(), Role::Captured);
            }
            let pairs = closure.params.iter().zip(operands);
            checker.all(pairs, |checker, (param, operand)| {
                checker.bind_pattern(param, operand.value.clone(), operand.span)
            })?;
            checker.expr(closure.body)
        })
    }

    pub fn call_extern(
        &mut self,
        function: &'a Function,
        operands: &[Operand<'a>],
    ) -> Checked<Value<'a>> {
        let Some((params, result)) = function.scalar_signature() else {
            return self.fail_silently();
        };
        let arguments =
            self.all(operands.iter().zip(params), |checker, (operand, element)| {
                let argument = checker.tensor_as(operand, Ty::Known(element))?;
                if checker.rank(argument) > 0 {
                    let error = Diagnostic::error(
                        operand.span,
                        format!(
                            "an `extern` takes scalars, but this is {}",
                            checker.describe(&operand.value)
                        ),
                    );
                    return checker.fail(error.help(format!(
                        "call it for each element: `[i] => {}(x[i])`",
                        function.name
                    )));
                }
                Ok(argument.id)
            })?;
        let number = self.builder.add_extern(&function.name.text);
        let id = self.builder.call_extern(number, arguments, result.map(Element::dtype));
        Ok(id.zip(result).map_or_else(Value::unit, |(id, element)| Tensor::of(id, element).into()))
    }
}
