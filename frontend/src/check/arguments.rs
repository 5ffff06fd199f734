//! Checks the arguments of a call, and matches them to parameters.

use super::scope::{Context, Place, Role};
use super::value::{Operand, Value, WORDS};
use super::view::Selection;
use super::{Checked, Checker, Reported, habits};
use crate::diagnostic::{Diagnostic, count};
use crate::source::Span;
use crate::syntax::ast::*;

/// An argument. A lent one also has the place that the callee works on.
#[derive(Clone)]
pub(super) struct Passed<'a> {
    pub operand: Operand<'a>,
    pub place: Option<Place>,
}

fn signature(function: &Function) -> String {
    format!("it is `{}`", function.signature())
}

fn too_many(function: &Function, given: usize, span: Span) -> Diagnostic {
    let (name, takes) = (&function.name, count(function.params.len(), "argument", "arguments"));
    let advice = habits::instead_of_more_arguments(&name.text);
    Diagnostic::error(span, format!("`{name}` takes {takes}, but is given {given}"))
        .note(signature(function))
        .maybe_help(advice.filter(|_| name.span.is_library()))
}

fn no_such_parameter(function: &Function, given: &Name) -> Diagnostic {
    let known = || function.params.iter().map(|param| &*param.name.text);
    let advice = match &*given.text {
        "dtype" => Some("the type follows from use, or from `let x: f32[N] = ..`"),
        "dim" if known().any(|name| name == "axis") => Some("here it is called `axis`"),
        _ => None,
    };
    Diagnostic::error(given.span, format!("`{}` has no parameter `{given}`", function.name))
        .note(signature(function))
        .suggest(&given.text, known())
        .maybe_help(advice)
}

fn by_name_only(
    function: &Function,
    param: &Param,
    arguments: &[Argument],
    position: usize,
) -> Diagnostic {
    let (name, given) = (&function.name, &arguments[position].value);
    let mut error =
        Diagnostic::error(given.span, format!("`{name}` takes `{}` by name only", param.name));
    if matches!(&*name.text, "max" | "min") {
        error = error.help(format!(
            "to compare element by element, write `{name}imum({}, {given})`",
            arguments[0]
        ));
        let is_number =
            |expr: &Expr| matches!(expr.kind, ExprKind::Integer { .. } | ExprKind::Float { .. });
        // Neither `max(0, x)` nor `max(x, 0.0)` can have meant an axis.
        if is_number(&arguments[0].value) || matches!(given.kind, ExprKind::Float { .. }) {
            return error;
        }
    }
    let before: String =
        arguments[..position].iter().map(|argument| format!("{argument}, ")).collect();
    error.help(format!("to give `{0}`, write `{name}({before}{0} = {given})`", param.name))
}

impl<'a> Checker<'a> {
    /// Checks the arguments as written. Lent ones come last, so that the others are read first.
    pub fn arguments(
        &mut self,
        function: &'a Function,
        arguments: &'a [Argument],
    ) -> Checked<Vec<Passed<'a>>> {
        let is_lent = |position: &usize| {
            let argument = &arguments[*position];
            matches!(argument.value.kind, ExprKind::Lend(_)) || function.lends(*position, argument)
        };
        let (lent, values): (Vec<_>, Vec<_>) = (0..arguments.len()).partition(is_lent);
        let mut passed = vec![None; arguments.len()];
        let read = self.all(values, |checker, position| {
            passed[position] = Some(Passed {
                operand: checker.argument(function, &arguments[position])?,
                place: None,
            });
            Ok(())
        });
        let mut taken: Vec<(usize, Span)> = Vec::new();
        self.all(lent, |checker, position| {
            let (argument, span) = (&arguments[position], arguments[position].value.span);
            let place = checker.lent_place(function, position, argument)?;
            if let Some(&(_, earlier)) = taken.iter().find(|(slot, _)| *slot == place.slot) {
                let error = Diagnostic::error(span, "one variable cannot be lent twice in a call");
                return checker.fail(error.label(earlier, "it is first lent"));
            }
            taken.push((place.slot, span));
            passed[position] =
                Some(Passed { operand: checker.read_place(&place)?.at(span), place: Some(place) });
            Ok(())
        })?;
        read.map(|_| passed.into_iter().flatten().collect())
    }

    fn argument(
        &mut self,
        function: &Function,
        Argument { name, value }: &'a Argument,
    ) -> Checked<Operand<'a>> {
        let takes_functions =
            !function.name.span.is_library() || matches!(&*function.name.text, "reduce" | "scan");
        if takes_functions && let Some(named) = self.named_function(value)? {
            return Ok(named.at(value.span));
        }
        let operand = self.operand(value)?;
        // `mode = edge` means the setting even where a variable is called `edge`.
        let is_setting = match (name.as_ref().map(|name| &*name.text), &operand.value) {
            (_, Value::Word(_)) => false,
            (Some("mode"), _) if function.name.span.is_library() => true,
            (Some("mode" | "axis"), &Value::Tensor(tensor)) => self.rank(tensor) > 0,
            _ => false,
        };
        Ok(match value.as_name() {
            Some(word) if is_setting && WORDS.contains(&&*word.text) => {
                Value::Word(&word.text).at(value.span)
            }
            _ => operand,
        })
    }

    fn lent_place(
        &mut self,
        function: &'a Function,
        position: usize,
        argument: &'a Argument,
    ) -> Checked<Place> {
        let value = &argument.value;
        let param = function.param_for(position, argument);
        let place = match &value.kind {
            ExprKind::Lend(_)
                if param
                    .is_some_and(|param| param.passing != Passing::Lent && param.ty.is_some())
                    || function.body.is_none()
                    || function.name.span.is_library() =>
            {
                let error = Diagnostic::error(
                    value.span,
                    format!("`{}` does not take this argument as `&mut`", function.name),
                );
                return self.fail(error.help("leave out the `&mut`"));
            }
            ExprKind::Lend(place) => self.place(place)?,
            // As in Rust, a `&mut` parameter can be handed on as it is.
            _ if value
                .as_name()
                .and_then(|name| self.binding(&name.text))
                .is_some_and(|binding| binding.role == Role::Lent) =>
            {
                self.place(value)?
            }
            _ => {
                let error = Diagnostic::error(
                    value.span,
                    format!("`{}` takes this argument as `&mut`", function.name),
                );
                return self.fail(error.help(format!("write `&mut {value}`")));
            }
        };
        if place.selections.iter().any(Selection::gathers) {
            return self.error(value.span, "elements picked by a tensor index cannot be lent");
        }
        Ok(place)
    }

    /// The position of the argument for each parameter.
    pub fn match_arguments(
        &mut self,
        function: &'a Function,
        arguments: &'a [Argument],
        span: Span,
    ) -> Checked<Vec<Option<usize>>> {
        let (name, params) = (&function.name, &function.params);

        let mut order = vec![None; params.len()];
        for (position, argument) in arguments.iter().enumerate() {
            let at = argument.name.as_ref().map_or(argument.value.span, |name| name.span);
            let number = function
                .param_for(position, argument)
                .and_then(|found| params.iter().position(|param| std::ptr::eq(param, found)));
            let error = match (number, &argument.name) {
                (_, None) if position > 0 && arguments[position - 1].name.is_some() => {
                    Diagnostic::error(at, "an argument with no name cannot follow a named one")
                }
                (None, None) => too_many(function, arguments.len(), at),
                (None, Some(given)) => no_such_parameter(function, given),
                (Some(number), _) if order[number].is_some() => {
                    Diagnostic::error(at, format!("`{}` is given twice", params[number].name))
                }
                (Some(number), None)
                    if name.span.is_library()
                        && params[number].default.is_some()
                        && name.text != "transpose" =>
                {
                    by_name_only(function, &params[number], arguments, position)
                }
                (Some(number), _) => {
                    order[number] = Some(position);
                    continue;
                }
            };
            return self.fail(error);
        }
        match params
            .iter()
            .zip(&order)
            .find(|(param, position)| position.is_none() && param.default.is_none())
        {
            Some((param, _)) => self.fail(
                Diagnostic::error(span, format!("`{name}` needs the argument `{}`", param.name))
                    .note(signature(function)),
            ),
            None => Ok(order),
        }
    }

    pub fn or_default(
        &mut self,
        param: &'a Param,
        passed: Option<Passed<'a>>,
    ) -> Checked<Operand<'a>> {
        let Some(default) = param.default.as_ref().filter(|_| passed.is_none()) else {
            return passed.map(|passed| passed.operand).ok_or(Reported);
        };
        let context = Context { library: default.span.is_library(), ..Default::default() };
        self.in_frame(context, self.span, |checker| checker.operand(default))
    }
}
