//! Calls: finding the function, and choosing among the library's overloads.

use std::rc::Rc;

use super::arguments::Passed;
use super::infer::Ty;
use super::items::Namespace;
use super::value::{Closure, Operand, Tensor, Value, WORDS};
use super::{Checked, Checker, Reported, habits};
use crate::diagnostic::{Diagnostic, count};
use crate::element::{Element, Kinds};
use crate::library;
use crate::source::Span;
use crate::syntax::ast::*;

pub(super) enum Callee<'a> {
    User(&'a Function),
    Extern(&'a Function),
    Intrinsic(&'a Function),
    Library(Vec<&'a Function>),
    Closure(Closure<'a>),
}

impl<'a> Callee<'a> {
    /// What gives its signature, unless it is a closure.
    pub fn function(&self) -> Option<&'a Function> {
        match *self {
            Callee::User(function) | Callee::Extern(function) | Callee::Intrinsic(function) => {
                Some(function)
            }
            Callee::Library(ref overloads) => Some(overloads[0]),
            Callee::Closure(_) => None,
        }
    }
}

fn definitions(name: &str, from_inside: bool) -> Vec<&'static Function> {
    let function = |entry: &'static library::Entry| match entry.item() {
        Item::Function(function) => Some(function),
        _ => None,
    };
    library::lookup(name, from_inside).iter().filter_map(function).collect()
}

impl<'a> Checker<'a> {
    pub fn call(
        &mut self,
        path: &'a Path,
        arguments: &'a [Argument],
        span: Span,
    ) -> Checked<Value<'a>> {
        self.spend(1)?;
        // `np.exp(x)` reads as `exp(np, x)`, and all else that is wrong with it follows from that.
        if let Some(module) = arguments.first().and_then(|argument| argument.value.as_name())
            && habits::MODULES.contains(&&*module.text)
            && self.binding(&module.text).is_none()
            && self.find_constant(&module.text)?.is_none()
            && self.items.find(Namespace::Function, &module.text).is_none()
        {
            return self.unknown_name(module);
        }
        let callee = match self.callee(path) {
            Ok(Some(callee)) => callee,
            Ok(None) if path.name.text == "print" => return self.print(arguments, span),
            Ok(None) => return self.assert(arguments, span),
            Err(reported) => {
                // Another library's function may take types or `Axis(0)`, which are no further mistake.
                let is_foreign = habits::instead_of_function(&path.name.text).is_some();
                let values = arguments.iter().filter(|argument| match &argument.value.kind {
                    ExprKind::Lend(_) | ExprKind::Range(_) => false,
                    ExprKind::Name(path) => Element::named(&path.name.text).is_none(),
                    _ => !is_foreign,
                });
                return self
                    .all(values, |checker, argument| checker.expr(&argument.value))
                    .and(Err(reported));
            }
        };
        let Some(function) = callee.function() else {
            let operands =
                self.all(arguments, |checker, argument| checker.operand(&argument.value))?;
            self.at(span);
            return self.apply(&callee, &operands, span);
        };
        let (passed, order) =
            (self.arguments(function, arguments), self.match_arguments(function, arguments, span));
        let (passed, order) = (passed?, order?);
        let passed: Vec<_> = order
            .into_iter()
            .map(|position| position.map(|position| passed[position].clone()))
            .collect();
        self.at(span);
        self.call_matched(&callee, function, passed, span)
    }

    /// Calls a function that was passed as a value.
    pub fn apply(
        &mut self,
        callee: &Callee<'a>,
        operands: &[Operand<'a>],
        span: Span,
    ) -> Checked<Value<'a>> {
        if let Callee::Closure(closure) = callee {
            return self.call_closure(closure, operands, span);
        }
        let function = callee.function().ok_or(Reported)?;
        let required = function.params.iter().map(|param| param.default.is_none());
        if !required
            .eq((0..function.params.len().max(operands.len())).map(|at| at < operands.len()))
            || function.params.iter().any(|param| param.passing == Passing::Lent)
        {
            let given = count(operands.len(), "value", "values");
            let error = Diagnostic::error(
                span,
                format!("`{}` cannot be applied to {given}", function.name),
            );
            return self.fail(error.note(format!("it is `{}`", function.signature())));
        }
        let passed = (0..function.params.len())
            .map(|at| Some(Passed { operand: operands.get(at)?.clone(), place: None }));
        self.call_matched(callee, function, passed.collect(), span)
    }

    /// The function that `expr` names, if it is a name that means nothing else.
    pub fn named_function(&mut self, expr: &'a Expr) -> Checked<Option<Value<'a>>> {
        let ExprKind::Name(path @ Path { qualifier, name }) = &expr.kind else { return Ok(None) };
        let is_in_library = !library::lookup(&name.text, false).is_empty();
        let is_function = match qualifier {
            Some(qualifier) => qualifier.text == "std" && is_in_library,
            None => {
                (is_in_library || self.items.find(Namespace::Function, &name.text).is_some())
                    && self.binding(&name.text).is_none()
                    && self.find_constant(&name.text)?.is_none()
                    && !WORDS.contains(&&*name.text)
            }
        };
        Ok(if is_function { self.callee(path)?.map(Value::Function) } else { None })
    }

    /// `passed` has an entry for each parameter of `function`, which is the callee's.
    fn call_matched(
        &mut self,
        callee: &Callee<'a>,
        function: &'a Function,
        passed: Vec<Option<Passed<'a>>>,
        span: Span,
    ) -> Checked<Value<'a>> {
        match callee {
            Callee::Library(overloads) => self.call_overloaded(overloads, passed, span),
            Callee::Intrinsic(_) | Callee::Extern(_) => {
                let operands = self
                    .all(function.params.iter().zip(passed), |checker, (param, passed)| {
                        checker.or_default(param, passed)
                    })?;
                match callee {
                    Callee::Extern(_) => self.call_extern(function, &operands),
                    _ => self.intrinsic(&function.name.text, &operands),
                }
            }
            _ => self.inline(function, passed, span),
        }
    }

    /// What `path` calls; nothing for `print` and `assert`, which take any number of arguments.
    fn callee(&mut self, path: &'a Path) -> Checked<Option<Rc<Callee<'a>>>> {
        let (name, inside) = (&path.name, self.in_library());
        match &path.qualifier {
            Some(qualifier) if qualifier.text != "std" => {
                let error =
                    Diagnostic::error(qualifier.span, format!("`{qualifier}` has no functions"));
                return self.fail(
                    error.help(format!(
                        "write `{name}(..)`, or `std::{name}(..)` for the library's"
                    )),
                );
            }
            None if !inside => match self.usable_item(Namespace::Function, &name.text)? {
                Some(Item::Function(function)) => return Ok(Some(Callee::User(function).into())),
                Some(Item::Extern(function)) => return Ok(Some(Callee::Extern(function).into())),
                _ => {}
            },
            _ => {}
        }
        match library::lookup(&name.text, inside).first().map(library::Entry::item) {
            Some(Item::Extern(function)) => return Ok(Some(Callee::Intrinsic(function).into())),
            Some(Item::Function(_)) => {
                return Ok(Some(Callee::Library(definitions(&name.text, inside)).into()));
            }
            _ if matches!(&*name.text, "print" | "assert") => return Ok(None),
            _ => {}
        }
        match self.binding(&name.text).map(|binding| self.holder(&binding.place)) {
            Some(Value::Function(callee)) => Ok(Some(callee.clone())),
            Some(Value::Error) => Err(Reported),
            _ if self.items.incomplete => self.fail_silently(),
            variable => {
                let error =
                    Diagnostic::error(path.span(), format!("cannot find the function `{path}`"));
                let error = match habits::instead_of_function(&name.text) {
                    Some(advice) => error.help(advice),
                    None if variable.is_some() => {
                        error.help(format!("`{name}` is a variable; index it with `{name}[..]`"))
                    }
                    None if Element::named(&name.text).is_some() => {
                        error.help(format!("a cast is written `.. as {name}`"))
                    }
                    None => error.suggest(
                        &name.text,
                        self.items.names(Namespace::Function).chain(library::public_names()),
                    ),
                };
                self.fail(error)
            }
        }
    }

    /// Calls a function that is written in the library.
    pub fn call_library(&mut self, name: &str, operands: Vec<Operand<'a>>) -> Checked<Value<'a>> {
        let passed = operands.into_iter().map(|operand| Some(Passed { operand, place: None }));
        self.call_overloaded(&definitions(name, true), passed.collect(), self.span)
    }

    fn call_overloaded(
        &mut self,
        overloads: &[&'a Function],
        mut passed: Vec<Option<Passed<'a>>>,
        span: Span,
    ) -> Checked<Value<'a>> {
        if overloads[0].elementwise {
            let operands: Vec<_> =
                passed.into_iter().flatten().map(|passed| passed.operand).collect();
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
        let is_typed = overloads[0].is_kernel();
        let kinds = if is_typed { Kinds::FLOAT } else { Kinds::NUMBER };
        let tensors = self.alike(operands, kinds, &format!("`{}`", overloads[0].name))?;
        let (shape, ty) = (self.joint_shape_of(&tensors)?, tensors[0].ty);
        let wide = self.wide_type(ty);
        let wide = if is_typed { Ty::Known(self.infer.element(wide)) } else { wide };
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
        Some((Some(Type { kind: TypeKind::Named { name, .. }, .. }), Ty::Known(element))) => {
            name.text == element.name()
        }
        _ => false,
    };
    overloads.iter().find(takes).unwrap_or(&overloads[0])
}
