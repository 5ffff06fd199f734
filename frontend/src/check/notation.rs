//! Index notation: `[i, j] => e` and `sum[k](e)`.

use tensor_kernel_kir::{Binary, Index, IndexOp, Region};

use super::intrinsics::Reducer;
use super::scope::Role;
use super::value::{Operand, Value};
use super::{Checked, Checker, Reported};
use crate::diagnostic::Diagnostic;
use crate::source::Span;
use crate::syntax::ast::*;

/// The right side, checked at one point.
pub(super) struct Body<'a> {
    pub value: Value<'a>,
    pub region: Region,
    starts: Vec<Index>,
    pub extents: Vec<Index>,
    pub first: usize,
}

/// What to write instead of `written`, which stands where a range should.
fn range_help(written: &Expr) -> &'static str {
    match &written.kind {
        ExprKind::Range(_) => "write `a..b` or `a..=b`",
        ExprKind::Call(path, _) if matches!(&*path.name.text, "rev" | "step_by") => {
            "only `for` takes `.rev()` and `.step_by(n)`; here, compute the index, as in `x[2 * i]`"
        }
        _ => "write `a..b` or `a..=b`; a variable with no range runs over the axes that it indexes",
    }
}

impl<'a> Checker<'a> {
    pub fn index_build(
        &mut self,
        variables: &'a [IndexVariable],
        body: &'a Expr,
        span: Span,
    ) -> Checked<Value<'a>> {
        let Body { value, region, extents, first, .. } =
            self.index_body(variables, body, span, |checker| checker.expr(body))?;
        self.at(body.span);
        self.finish_build(extents, &value, region, first)
    }

    pub fn index_reduce(
        &mut self,
        name: &'a Name,
        variables: &'a [IndexVariable],
        body: &'a Expr,
        span: Span,
    ) -> Checked<Value<'a>> {
        let Some(reducer) = Reducer::named(&name.text) else {
            let error = Diagnostic::error(name.span, format!("`{name}` is not a reducer"));
            let error = error.note(format!("the reducers are {}", Reducer::NAMES.join(", ")));
            self.excuse_free_variables(body);
            return self.fail(error.suggest(&name.text, Reducer::NAMES.into_iter()));
        };
        if reducer.gives_position() && variables.len() > 1 {
            self.excuse_free_variables(body);
            return self.error(span, format!("`{name}` runs over one variable"));
        }
        if super::ragged::first_dependent(variables).is_some() {
            return self.ragged_reduce(reducer, name, variables, body, span);
        }
        let mut ty = None;
        let Body { value, region, starts, extents, first } =
            self.index_body(variables, body, span, |checker| {
                let term = checker.operand(body)?;
                let term = checker.tensor(&term, reducer.kinds(), &format!("`{name}`"))?;
                ty = Some(term.ty);
                let wide =
                    if checker.rank(term) == 0 { checker.wide_type(term.ty) } else { term.ty };
                Ok(checker.cast(term, wide).into())
            })?;
        let (term, ty) = (value.tensors()[0], ty.ok_or(Reported)?);
        let result = if self.rank(term) == 0 {
            self.require_terms(reducer, &extents)?;
            self.fold(reducer, extents, region, ty)
        } else {
            let axes: Vec<_> = (0..extents.len()).collect();
            let stacked = self.finish_build(extents, &value, region, first)?.tensors()[0];
            self.reduce_axes(reducer, stacked, &axes, false)?
        };
        if !reducer.gives_position() || starts[0] == Index::ZERO {
            return Ok(result.into());
        }
        let shift = |checker: &mut Self, position: &[_]| {
            checker.builder.index(&(checker.builder.index_of(position[0]) + &starts[0]))
        };
        Ok(self.map(&[result], result.ty, shift)?.into())
    }

    /// Declares `variables`, which `body` may index with, and runs `check` at one point.
    pub fn index_body(
        &mut self,
        variables: &'a [IndexVariable],
        body: &'a Expr,
        span: Span,
        check: impl FnOnce(&mut Self) -> Checked<Value<'a>>,
    ) -> Checked<Body<'a>> {
        self.at(span);
        self.limit_rank(variables.len())?;
        let ranges = self
            .all(0..variables.len(), |checker, position| checker.index_range(variables, position));
        let ranges = ranges.inspect_err(|_| self.excuse_free_variables(body))?;
        let (first, first_free, outside) =
            (self.builder.value_count(), self.free_variables.len(), self.slots.len());
        let failed_before = std::mem::take(&mut self.failed);
        self.builder.open();
        let value = self.scoped(|checker| {
            for (variable, range) in variables.iter().zip(&ranges) {
                checker.declare_index_variable(
                    &variable.name,
                    range.as_ref(),
                    body,
                    variables,
                    first,
                );
            }
            let value = checker.surrounded(
                |surroundings| {
                    (surroundings.frozen, surroundings.notation_from) = (outside, Some(first))
                },
                check,
            )?;
            checker.settle(value, body.span)
        });
        let region = self.builder.close(value.as_ref().map_or(Vec::new(), Value::ids));
        let body_is_sound = value.is_ok() && !self.failed;
        self.failed |= failed_before;
        let mut free = self.free_variables.split_off(first_free).into_iter();
        let ranges =
            self.all(variables.iter().zip(ranges), |checker, (variable, range)| match range {
                Some(range) => Ok(range),
                None => Ok((
                    Index::ZERO,
                    checker.found_extent(
                        &variable.name,
                        free.next().ok_or(Reported)?,
                        body_is_sound,
                    )?,
                )),
            });
        self.at(span);
        let (starts, extents) = ranges?.into_iter().unzip();
        Ok(Body { value: value?, region, starts, extents, first })
    }

    /// The start and extent of a variable that has a range.
    fn index_range(
        &mut self,
        variables: &'a [IndexVariable],
        position: usize,
    ) -> Checked<Option<(Index, Index)>> {
        let IndexVariable { name, range } = &variables[position];
        let is_earlier =
            |name: &Name| variables[..position].iter().any(|other| other.name.text == name.text);
        if name.text != "_" && is_earlier(name) {
            let error = Diagnostic::error(
                name.span,
                format!("the index variable `{name}` is declared twice"),
            );
            return self.fail(error.help("name each axis once; `diag` makes a diagonal matrix"));
        }
        let Some(range) = range else { return Ok(None) };
        if let Some(sibling) = variables[position].depends_on(&variables[..position]) {
            let error = Diagnostic::error(
                sibling.span,
                format!("the range of `{name}` cannot depend on `{sibling}` in the same brackets"),
            );
            return self.fail(error.help(
                "a tensor cannot be ragged; give it the widest range, and choose with `if`",
            ));
        }
        let (start, end) = self.range_bounds(range, Self::notation_bound)?;
        let width = self.width_between(&start, &end).unwrap_or_else(|| &end - &start);
        let facts = self.builder.facts();
        let extent = if facts.is_small(&width)
            && (width.as_constant().is_some() || facts.is_exact(&start) && facts.is_exact(&end))
        {
            facts.operation(IndexOp::Max, width, Index::ZERO)
        } else if facts.is_exact(&start) && facts.is_exact(&end) {
            facts.operation(IndexOp::Max, end, start.clone()) - &start
        } else {
            self.builder.range_length(&start, &end)
        };
        self.require_size(&extent)?;
        Ok(Some((start, extent)))
    }

    /// A bound of a range. Limiting the `usize` parameters in it keeps the variable's indices affine.
    fn notation_bound(&mut self, operand: &Operand<'a>, what: &str) -> Checked<Index> {
        let bound = self.extent_bound(operand, what)?;
        if matches!(operand.value, Value::Size(_)) {
            for value in
                bound.atoms().filter(|atom| atom.as_value().is_some()).cloned().map(Index::from)
            {
                if self.builder.facts().is_non_negative(&value) {
                    self.require_size(&value)?;
                }
            }
        }
        Ok(bound)
    }

    fn declare_index_variable(
        &mut self,
        name: &'a Name,
        range: Option<&(Index, Index)>,
        body: &'a Expr,
        siblings: &[IndexVariable],
        first: usize,
    ) {
        let (index, role) = match range {
            Some((start, extent)) => (self.builder.add_counter(extent) + start, Role::Counter),
            None => {
                let counter = self.add_free_variable(name, body, siblings, first);
                (counter, Role::Free(self.free_variables.len() - 1))
            }
        };
        let value = self.counter_value(name, &index);
        self.declare(&name.text, name.span, value, role);
    }

    /// The first value of a range, and the one after its last.
    pub fn range_bounds(
        &mut self,
        range: &'a Expr,
        read: fn(&mut Self, &Operand<'a>, &str) -> Checked<Index>,
    ) -> Checked<(Index, Index)> {
        let ExprKind::Range(Range { start: Some(start), end: Some(end), inclusive }) = &range.kind
        else {
            let error = Diagnostic::error(range.span, "expected a range with both ends");
            return self.fail(error.help(range_help(range)));
        };
        let bounds = self.all([start, end], |checker, bound| {
            let operand = checker.operand(bound)?;
            checker.at(bound.span);
            read(checker, &operand, "a bound")
        })?;
        self.at(range.span);
        let mut end = bounds[1].clone();
        if *inclusive && !self.builder.facts().is_small(&end) {
            end = self.index_operation(Binary::Min, &end, &(i64::MAX - 1).into())?;
        }
        Ok((bounds[0].clone(), end + i64::from(*inclusive)))
    }
}
