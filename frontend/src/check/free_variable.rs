//! Index variables with no range, which run over the axes that they index.

use super::scope::Role;
use super::subscript::is_new_axis;
use super::value::Value;
use super::{Checked, Checker, Reported};
use crate::diagnostic::Diagnostic;
use crate::source::Span;
use crate::syntax::ast::*;
use crate::syntax::scoped::Scope;
use tensor_kernel_kir::{Index, MAX_SIZE};

pub(super) struct FreeVariable {
    counter: Index,
    /// KIR values from this one on belong to the notation, and cannot be in its extent.
    first: usize,
    lengths: Vec<(Index, Span)>,
    /// An error kept one of its uses from being seen.
    excused: bool,
}

impl<'a> Checker<'a> {
    /// Gives the open region a counter whose extent `body` will tell.
    pub fn add_free_variable(
        &mut self,
        name: &Name,
        body: &'a Expr,
        siblings: &[IndexVariable],
        first: usize,
    ) -> Index {
        let lengths = Vec::from_iter(self.foreseen_use(name, body, siblings));
        let counter = self
            .builder
            .add_counter(lengths.first().map_or(&MAX_SIZE.into(), |(length, _)| length));
        self.free_variables.push(FreeVariable {
            counter: counter.clone(),
            first,
            lengths,
            excused: false,
        });
        counter
    }

    /// The first axis of an outer variable that `name` indexes, and where. Knowing its length
    /// from the start proves the bounds of uses that come earlier, as in `x[i / 2] + x[i]`.
    fn foreseen_use(
        &self,
        name: &Name,
        body: &'a Expr,
        siblings: &[IndexVariable],
    ) -> Option<(Index, Span)> {
        let mut extent = None;
        Scope::default().expr(body, &mut |expr, scope| {
            let ExprKind::Index(base, subscripts) = &expr.kind else {
                return;
            };
            let is_outer = |base: &&Name| {
                scope.find(base).is_none()
                    && siblings.iter().all(|other| other.name.text != base.text)
            };
            let Some(binding) =
                base.as_name().filter(is_outer).and_then(|base| self.binding(&base.text))
            else {
                return;
            };
            let mut indices =
                subscripts.iter().filter(|subscript| !is_new_axis(subscript)).enumerate();
            let found = indices.find(|(_, index)| {
                index.value.as_name().is_some_and(|index| index.text == name.text)
            });
            if let (None, Some((axis, index)), &Value::Tensor(tensor), None) =
                (&extent, found, self.holder(&binding.place), scope.find(name))
            {
                let shape = self.view_shape(tensor, &binding.place.selections);
                extent = shape.get(axis).map(|length| (length.clone(), index.value.span));
            }
        });
        extent
    }

    fn free_variable(&self, expr: &Expr) -> Option<usize> {
        match self.binding(&expr.as_name()?.text)?.role {
            Role::Free(number) => Some(number),
            _ => None,
        }
    }

    /// If `index` is a variable with no range, notes that it indexes an axis of `length` and says so.
    pub fn note_free_variable(&mut self, index: &Expr, length: &Index) -> Checked<bool> {
        let Some(number) = self.free_variable(index) else {
            return Ok(false);
        };
        let variable = &mut self.free_variables[number];
        if !Self::predates(length, variable.first) {
            // This axis differs from point to point, so it can only be checked there.
            let Some((extent, _)) = variable.lengths.first().cloned() else {
                return Ok(false);
            };
            self.agree(&extent, length, |_| {
                format!("`{index}` indexes axes of different lengths: {{}} and {{}}")
            })?;
            return Ok(false);
        }
        variable.lengths.push((length.clone(), index.span));
        let counter = variable.counter.clone();
        self.builder.facts_mut().assume_at_most(&counter, &(length - 1));
        Ok(true)
    }

    /// Spares the variables in `expr` a complaint that they index nothing.
    pub fn excuse_free_variables(&mut self, expr: &Expr) {
        expr.walk(&mut |expr| {
            if let Some(number) = self.free_variable(expr) {
                self.free_variables[number].excused = true;
            }
        });
    }

    pub fn found_extent(
        &mut self,
        name: &Name,
        variable: FreeVariable,
        body_is_sound: bool,
    ) -> Checked<Index> {
        let Some(((extent, first_use), others)) = variable.lengths.split_first() else {
            if variable.excused || !body_is_sound {
                return Err(Reported);
            }
            let error = Diagnostic::error(
                name.span,
                format!("cannot tell the range of `{name}`, which indexes no axis on its own"),
            );
            return self.fail(error.help(format!("give it one: `{name} in 0..N`")));
        };
        self.at(*first_use);
        self.require_size(extent)?;
        for (length, span) in others {
            self.at(*span);
            let reported = self.diagnostics.len();
            self.agree(extent, length, |_| {
                format!("`{name}` indexes axes of different lengths: {{}} and {{}}")
            })
            .inspect_err(|_| {
                let error = self.diagnostics.drain(reported..).next();
                self.diagnostics.extend(error.map(|error| {
                    error.label(*first_use, format!("`{name}` first indexes an axis"))
                }));
            })?;
        }
        Ok(extent.clone())
    }
}
