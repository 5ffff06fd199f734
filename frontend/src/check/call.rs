//! Calls: finding the function, and matching arguments to its parameters.

use std::rc::Rc;

use super::infer::Ty;
use super::items::Namespace;
use super::scope::{Context, Place, Role};
use super::value::{Closure, Operand, Tensor, Value, WORDS};
use super::view::Selection;
use super::{Checked, Checker, Reported};
use crate::diagnostic::{Diagnostic, count};
use crate::element::{Element, Kinds};
use crate::library;
use crate::source::Span;
use crate::syntax::ast::*;

/// An argument. A lent one also has the place that the callee works on.
#[derive(Clone)]
pub(super) struct Passed<'a> {
    pub operand: Operand<'a>,
    pub place: Option<Place>,
}

enum Callee<'a> {
    User(&'a Function),
    Extern(&'a Function),
    Intrinsic(&'a Function),
    Library(Vec<&'a Function>),
    Closure(Rc<Closure<'a>>),
}

/// Names from NumPy, PyTorch and Rust, and what they are called here.
const OTHER_NAMES: [(&str, &str); 16] = [
    ("where", "select"),
    ("clip", "clamp"),
    ("ln", "log"),
    ("len", "dim"),
    ("shape", "dim"),
    ("power", "pow"),
    ("powf", "pow"),
    ("powi", "pow"),
    ("mul_add", "fma"),
    ("concatenate", "concat"),
    ("cat", "concat"),
    ("permute", "transpose"),
    ("take", "gather"),
    ("ravel", "flatten"),
    ("broadcast_to", "broadcast"),
    ("arctan2", "atan2"),
];

fn definitions(name: &str, from_inside: bool) -> Vec<&'static Function> {
    let function = |entry: &'static library::Entry| match entry.item() {
        Item::Function(function) => Some(function),
        _ => None,
    };
    library::lookup(name, from_inside)
        .iter()
        .filter_map(function)
        .collect()
}

impl<'a> Checker<'a> {
    pub fn call(
        &mut self,
        path: &'a Path,
        arguments: &'a [Argument],
        span: Span,
    ) -> Checked<Value<'a>> {
        self.spend(1)?;
        let callee = match self.callee(path) {
            Ok(Some(callee)) => callee,
            Ok(None) if path.name.text == "print" => return self.print(arguments, span),
            Ok(None) => return self.assert(arguments, span),
            Err(reported) => {
                let values = arguments.iter().filter(|argument| {
                    !matches!(argument.value.kind, ExprKind::Lend(_) | ExprKind::Range(_))
                });
                return self
                    .all(values, |checker, argument| checker.expr(&argument.value))
                    .and(Err(reported));
            }
        };
        let function = match &callee {
            Callee::User(function) | Callee::Extern(function) | Callee::Intrinsic(function) => {
                function
            }
            Callee::Library(overloads) => overloads[0],
            Callee::Closure(closure) => {
                let operands = self.all(arguments, |checker, argument| {
                    checker.operand(&argument.value)
                })?;
                self.at(span);
                return self.apply(closure, &operands, span);
            }
        };
        let (passed, order) = (
            self.arguments(function, arguments),
            self.match_arguments(function, arguments, span),
        );
        let (passed, order) = (passed?, order?);
        let passed: Vec<_> = order
            .into_iter()
            .map(|position| position.map(|position| passed[position].clone()))
            .collect();
        self.at(span);
        match &callee {
            Callee::Library(overloads) => self.call_overloaded(overloads, passed, span),
            Callee::Intrinsic(_) | Callee::Extern(_) => {
                let operands = self.all(
                    function.params.iter().zip(passed),
                    |checker, (param, passed)| checker.or_default(param, passed),
                )?;
                match callee {
                    Callee::Extern(_) => self.call_extern(function, &operands),
                    _ => self.intrinsic(&function.name.text, &operands),
                }
            }
            _ => self.inline(function, passed, span),
        }
    }

    /// What `path` calls; nothing for `print` and `assert`, which take any number of arguments.
    fn callee(&mut self, path: &'a Path) -> Checked<Option<Callee<'a>>> {
        let (name, inside) = (&path.name, self.in_library());
        match &path.qualifier {
            Some(qualifier) if qualifier.text != "std" => {
                let error =
                    Diagnostic::error(qualifier.span, format!("`{qualifier}` has no functions"));
                return self.fail(error.help(format!(
                    "write `{name}(..)`, or `std::{name}(..)` for the library's"
                )));
            }
            None if !inside => match self.usable_item(Namespace::Function, &name.text)? {
                Some(Item::Function(function)) => return Ok(Some(Callee::User(function))),
                Some(Item::Extern(function)) => return Ok(Some(Callee::Extern(function))),
                _ => {}
            },
            _ => {}
        }
        match library::lookup(&name.text, inside)
            .first()
            .map(library::Entry::item)
        {
            Some(Item::Extern(function)) => return Ok(Some(Callee::Intrinsic(function))),
            Some(Item::Function(_)) => {
                return Ok(Some(Callee::Library(definitions(&name.text, inside))));
            }
            _ if matches!(&*name.text, "print" | "assert") => return Ok(None),
            _ => {}
        }
        match self
            .binding(&name.text)
            .map(|binding| self.holder(&binding.place))
        {
            Some(Value::Closure(closure)) => Ok(Some(Callee::Closure(closure.clone()))),
            Some(Value::Error) => Err(Reported),
            _ if self.items.incomplete => self.fail_silently(),
            variable => {
                let error =
                    Diagnostic::error(path.span(), format!("cannot find the function `{path}`"));
                let error = match OTHER_NAMES.iter().find(|(other, _)| *other == name.text) {
                    Some((_, ours)) => error.help(format!("here it is called `{ours}`")),
                    None if variable.is_some() => error.help(format!(
                        "`{name}` is a variable; index it with `{name}[..]`"
                    )),
                    None if Element::named(&name.text).is_some() => {
                        error.help(format!("a cast is written `.. as {name}`"))
                    }
                    None => error.suggest(
                        &name.text,
                        self.items
                            .names(Namespace::Function)
                            .chain(library::public_names()),
                    ),
                };
                self.fail(error)
            }
        }
    }

    /// Checks the arguments as written. Lent ones come last, so that the others are read first.
    fn arguments(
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
                operand: checker.argument(&arguments[position])?,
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
            passed[position] = Some(Passed {
                operand: checker.read_place(&place)?.at(span),
                place: Some(place),
            });
            Ok(())
        })?;
        read.map(|_| passed.into_iter().flatten().collect())
    }

    fn argument(&mut self, Argument { name, value }: &'a Argument) -> Checked<Operand<'a>> {
        let operand = self.operand(value);
        // `mode = edge` means the setting even where a variable is called `edge`.
        match (
            name.as_ref().map(|name| &*name.text),
            value.as_name(),
            &operand,
        ) {
            (
                Some("mode" | "axis"),
                Some(word),
                Ok(Operand {
                    value: Value::Tensor(tensor),
                    ..
                }),
            ) if WORDS.contains(&&*word.text) && self.rank(*tensor) > 0 => {
                Ok(Value::Word(&word.text).at(value.span))
            }
            _ => operand,
        }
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
            return self.error(
                value.span,
                "elements picked by a tensor index cannot be lent",
            );
        }
        Ok(place)
    }

    /// The position of the argument for each parameter.
    fn match_arguments(
        &mut self,
        function: &'a Function,
        arguments: &'a [Argument],
        span: Span,
    ) -> Checked<Vec<Option<usize>>> {
        let (name, params) = (&function.name, &function.params);
        let signature = || format!("it is `{}`", function.signature());
        let mut order = vec![None; params.len()];
        for (position, argument) in arguments.iter().enumerate() {
            let at = argument
                .name
                .as_ref()
                .map_or(argument.value.span, |name| name.span);
            let number = function
                .param_for(position, argument)
                .and_then(|found| params.iter().position(|param| std::ptr::eq(param, found)));
            let error = match (number, &argument.name) {
                (_, None) if position > 0 && arguments[position - 1].name.is_some() => {
                    Diagnostic::error(at, "an argument with no name cannot follow a named one")
                }
                (None, None) => {
                    let message = format!(
                        "`{name}` takes {}, but is given {}",
                        count(params.len(), "argument", "arguments"),
                        arguments.len()
                    );
                    Diagnostic::error(at, message).note(signature())
                }
                (None, Some(given)) => {
                    let known = || params.iter().map(|param| &*param.name.text);
                    let means_axis = given.text == "dim" && known().any(|name| name == "axis");
                    Diagnostic::error(at, format!("`{name}` has no parameter `{given}`"))
                        .note(signature())
                        .suggest(&given.text, known())
                        .maybe_help(means_axis.then_some("here it is called `axis`"))
                }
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
                Diagnostic::error(
                    span,
                    format!("`{name}` needs the argument `{}`", param.name),
                )
                .note(signature()),
            ),
            None => Ok(order),
        }
    }

    fn or_default(&mut self, param: &'a Param, passed: Option<Passed<'a>>) -> Checked<Operand<'a>> {
        let Some(default) = param.default.as_ref().filter(|_| passed.is_none()) else {
            return passed.map(|passed| passed.operand).ok_or(Reported);
        };
        let context = Context {
            library: default.span.is_library(),
            ..Default::default()
        };
        self.in_frame(context, self.span, |checker| checker.operand(default))
    }

    /// Calls a function that is written in the library.
    pub fn call_library(&mut self, name: &str, operands: Vec<Operand<'a>>) -> Checked<Value<'a>> {
        let passed = operands.into_iter().map(|operand| {
            Some(Passed {
                operand,
                place: None,
            })
        });
        self.call_overloaded(&definitions(name, true), passed.collect(), self.span)
    }

    fn call_overloaded(
        &mut self,
        overloads: &[&'a Function],
        mut passed: Vec<Option<Passed<'a>>>,
        span: Span,
    ) -> Checked<Value<'a>> {
        if overloads[0].elementwise {
            let operands: Vec<_> = passed
                .into_iter()
                .flatten()
                .map(|passed| passed.operand)
                .collect();
            return self.call_per_element(overloads, &operands, span);
        }
        if overloads.len() > 1 {
            // Choosing by a guessed type must not fix that type.
            for passed in passed.iter_mut().flatten() {
                if let Value::Tensor(tensor) = &mut passed.operand.value {
                    tensor.ty = Ty::Known(self.infer.element(tensor.ty));
                }
            }
        }
        self.inline(choose_overload(overloads, &passed), passed, span)
    }

    /// Broadcasts a scalar function. Halves go through it as `f32`.
    fn call_per_element(
        &mut self,
        overloads: &[&'a Function],
        operands: &[Operand<'a>],
        span: Span,
    ) -> Checked<Value<'a>> {
        let kinds = if overloads[0].is_kernel() {
            Kinds::FLOAT
        } else {
            Kinds::NUMBER
        };
        let tensors = self.alike(operands, kinds, &format!("`{}`", overloads[0].name))?;
        let (shape, ty) = (self.joint_shape_of(&tensors)?, tensors[0].ty);
        let wide = self.wide_type(ty);
        let wide = Ty::Known(self.infer.element(wide));
        self.build(&shape, |checker, point| {
            let passed = tensors.iter().map(|&tensor| {
                let id = checker.read_broadcast(tensor, point);
                Some(Passed {
                    operand: Value::from(checker.cast(Tensor { id, ty }, wide)).at(span),
                    place: None,
                })
            });
            let passed: Vec<_> = passed.collect();
            let result = checker.inline(choose_overload(overloads, &passed), passed, span)?;
            let result = checker.any_tensor(&result.at(span))?;
            Ok(if checker.infer.kinds(result.ty) == Kinds::BOOL {
                result
            } else {
                checker.cast(result, ty)
            }
            .into())
        })
    }
}

/// The overload that takes the type of the first typed argument.
fn choose_overload<'a>(overloads: &[&'a Function], passed: &[Option<Passed<'a>>]) -> &'a Function {
    let typed = passed
        .iter()
        .enumerate()
        .find_map(|(position, passed)| Some((position, passed.as_ref()?.operand.value.ty()?)));
    let takes = |function: &&&'a Function| match typed
        .map(|(position, ty)| (&function.params[position].ty, ty))
    {
        Some((
            Some(Type {
                kind: TypeKind::Named { name, .. },
                ..
            }),
            Ty::Known(element),
        )) => name.text == element.name(),
        _ => false,
    };
    overloads.iter().find(takes).unwrap_or(&overloads[0])
}

fn by_name_only(
    function: &Function,
    param: &Param,
    arguments: &[Argument],
    position: usize,
) -> Diagnostic {
    let (name, given) = (&function.name, &arguments[position].value);
    let mut error = Diagnostic::error(
        given.span,
        format!("`{name}` takes `{}` by name only", param.name),
    );
    if matches!(&*name.text, "max" | "min") {
        error = error.help(format!(
            "to compare element by element, write `{name}imum({}, {given})`",
            arguments[0]
        ));
    }
    let before: String = arguments[..position]
        .iter()
        .map(|argument| format!("{argument}, "))
        .collect();
    error.help(format!(
        "to give `{0}`, write `{name}({before}{0} = {given})`",
        param.name
    ))
}
