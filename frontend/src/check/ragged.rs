//! Reducers in which a range depends on an earlier variable: `min[i in 0..N, j in 0..i](e)`.
//!
//! Each row is reduced, and then the rows. A row may be empty, so the terms are counted, and only
//! their total decides whether `max` has a value and what `mean` divides by.

use tensor_kernel_kir::{Binary, Index};

use super::infer::Ty;
use super::intrinsics::Reducer;
use super::notation::Body;
use super::value::{Tensor, Value};
use super::{Checked, Checker, Reported};
use crate::source::Span;
use crate::syntax::ast::*;

/// The position of the first variable whose range mentions one before it.
pub(super) fn first_dependent(variables: &[IndexVariable]) -> Option<usize> {
    (1..variables.len()).find(|&at| variables[at].depends_on(&variables[..at]).is_some())
}

/// Some of the terms, combined.
struct Partial {
    /// Widened, if the terms are halves.
    total: Tensor,
    count: Tensor,
    term_type: Ty,
}

impl<'a> Checker<'a> {
    pub fn ragged_reduce(
        &mut self,
        reducer: Reducer,
        name: &'a Name,
        variables: &'a [IndexVariable],
        body: &'a Expr,
        span: Span,
    ) -> Checked<Value<'a>> {
        self.at(span);
        self.limit_rank(variables.len())?;
        let Partial { mut total, count, term_type } =
            self.partial(reducer, name, variables, body, span)?;
        let terms = self.builder.index_of(count.id);
        self.require_terms(reducer, &[terms])?;
        if reducer == Reducer::Mean {
            let count = self.cast(count, total.ty);
            total = self.map(&[total, count], total.ty, |checker, pair| {
                checker.builder.binary(Binary::Div, pair[0], pair[1])
            })?;
        }
        Ok(self.cast(total, term_type).into())
    }

    fn partial(
        &mut self,
        reducer: Reducer,
        name: &'a Name,
        variables: &'a [IndexVariable],
        body: &'a Expr,
        span: Span,
    ) -> Checked<Partial> {
        let (outer, inner) =
            variables.split_at(first_dependent(variables).unwrap_or(variables.len()));
        let mut term_type = None;
        let Body { value, region, extents, first, .. } =
            self.index_body(outer, body, span, |checker| {
                if !inner.is_empty() {
                    let row = checker.partial(reducer, name, inner, body, span)?;
                    term_type = Some(row.term_type);
                    return Ok(Value::tuple(vec![row.total.into(), row.count.into()]));
                }
                let term = checker.operand(body)?;
                let term = checker.tensor(&term, reducer.kinds(), &format!("`{name}`"))?;
                term_type = Some(term.ty);
                let wide = checker.wide_type(term.ty);
                Ok(checker.cast(term, wide).into())
            })?;
        let points = Index::product(&extents);
        let stacked = self.finish_build(extents, &value, region, first)?.tensors();
        let count = match stacked.get(1) {
            Some(&counts) => self.fold_leading(Reducer::Sum, counts, outer.len())?,
            None => self.integer(&points),
        };
        let combiner = if reducer == Reducer::Mean { Reducer::Sum } else { reducer };
        Ok(Partial {
            total: self.fold_leading(combiner, stacked[0], outer.len())?,
            count,
            term_type: term_type.ok_or(Reported)?,
        })
    }
}
