//! What `#[parallel]` demands of a loop.

use tensor_kernel_kir::dependence::{Conflict, Use};
use tensor_kernel_kir::{self as kir, Binary, Compare, Condition, DType, FailureKind, Index, Op};

use super::value::Tensor;
use super::view::{AxisMap, Selection};
use super::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::*;

const INEXACT: &str = "index arithmetic in a `#[parallel]` loop is negative or has overflowed";

impl<'a> Checker<'a> {
    pub fn require_exact(&mut self, index: &Index) {
        self.require(Condition::Size(index.clone()), FailureKind::Index, INEXACT, &[]);
    }

    /// In a second attempt, sees through `i as i32` and the like, which are checked not to wrap.
    fn widen_starts(&mut self, selection: &mut Selection) {
        for map in &mut selection.axes {
            if let AxisMap::Fixed(start) | AxisMap::Strided { start, .. } = map {
                let wide = self.through_casts(start, 32);
                let is_same = self.compare_indices(Compare::Eq, start, &wide);
                self.require(Condition::True(is_same), FailureKind::Index, INEXACT, &[]);
                *start = wide;
            }
        }
    }

    /// Sees to it that no index of `selection` has wrapped into range, if a proof may depend on that.
    pub fn forbid_wrapping(&mut self, tensor: Tensor, selection: &mut Selection) {
        // What a loop carries, and any view of that, is defined inside it.
        let is_inside =
            self.surroundings.parallel_from.is_some_and(|first| tensor.id.0 as usize >= first);
        if !is_inside || self.is_unchecked() {
            return;
        }
        if self.surroundings.exacting_from.is_some() {
            self.widen_starts(selection);
        }
        for map in &selection.axes {
            let (start, length) = match map {
                AxisMap::Fixed(index) => (index, Index::ZERO),
                AxisMap::Strided { start, step: 1.., axis } => {
                    (start, selection.shape[*axis].clone())
                }
                // An empty range that is walked backwards starts at -1.
                AxisMap::Strided { start, axis, .. } => {
                    (&(start + 1), selection.shape[*axis].clone())
                }
                AxisMap::Gathered { .. } => continue,
            };
            for index in [start, &length] {
                if self.builder.facts().may_wrap_into_range(index) {
                    self.require_exact(index);
                }
            }
        }
    }

    /// In a second attempt, checks that an integer which can only overflow upwards does not.
    pub fn keep_exact(&mut self, index: &Index) {
        let facts = self.builder.facts();
        if self.surroundings.exacting_from.is_some()
            && facts.is_non_negative(index)
            && !facts.is_small(index)
        {
            self.require_exact(index);
        }
    }

    /// In a second attempt, checks what lets the prover see into `a op b`.
    pub fn keep_operation_exact(&mut self, op: Binary, a: kir::Value, b: kir::Value) {
        let Some(first) = self.surroundings.exacting_from else { return };
        let divides = matches!(op, Binary::Div | Binary::Rem);
        if self.builder.dtype(a) != DType::I64
            || !(divides || matches!(op, Binary::Min | Binary::Max))
        {
            return;
        }
        let (a, b) = (self.builder.index_of(a), self.builder.index_of(b));
        if divides && b.as_constant().is_none() && Self::predates(&b, first) {
            self.require_exact(&b);
        }
        [a, b].iter().for_each(|operand| self.keep_exact(operand));
    }

    /// In a second attempt, `if end < N { end } else { N }` and its kin as what the prover can see into.
    pub fn as_extreme(
        &mut self,
        condition: kir::Value,
        sides: [kir::Value; 2],
    ) -> Option<kir::Value> {
        let first = self.surroundings.exacting_from?;
        // `if x > best { best = x; }` reads `best`, and is not to pass for an accumulation.
        let is_limit = |&side: &kir::Value| Self::predates(&self.builder.index_of(side), first);
        if self.builder.dtype(sides[0]) != DType::I64 || !sides.iter().any(is_limit) {
            return None;
        }
        let (low, high) = match *self.builder.definition(condition)? {
            Op::Compare(Compare::Lt | Compare::Le, low, high)
            | Op::Compare(Compare::Gt | Compare::Ge, high, low) => (low, high),
            _ => return None,
        };
        let extremes = [([low, high], Binary::Min), ([high, low], Binary::Max)];
        let (_, op) = extremes.into_iter().find(|(order, _)| *order == sides)?;
        Some(self.scalar_operation(op, low, high))
    }

    pub fn refuse_exits(&mut self, repeat: &kir::Loop, whole: &'a Expr) -> Checked<()> {
        if !repeat.exits {
            return Ok(());
        }
        let mut jump = None;
        whole.walk(&mut |expr| {
            if let ExprKind::Jump { kind, label, .. } = &expr.kind
                && (*kind != Jump::Continue || label.is_some())
            {
                jump = Some(expr.span);
            }
        });
        let error = Diagnostic::error(
            jump.unwrap_or(whole.span),
            "a `#[parallel]` loop cannot be left early",
        );
        self.fail(error.note("the iterations after this one may already have run"))
    }

    /// `owners` has the slot of each carried value.
    pub fn collision(&self, conflict: Conflict, owners: &[usize], whole: &'a Expr) -> Diagnostic {
        let name = self.variable_names().find(|name| {
            self.binding(name).is_some_and(|binding| binding.place.slot == owners[conflict.carried])
        });
        let name = name.map_or("a variable".into(), |name| format!("`{name}`"));
        let [(first, here), (second, there)] = conflict.accesses.map(|(access, value)| {
            let verb = match access {
                Use::Read => "reads",
                Use::Write => "writes",
                Use::Accumulate(_) => "accumulates into",
            };
            (verb, value.map_or(whole.span, |value| self.origin(value)))
        });
        let message = format!("the iterations of this `#[parallel]` loop may collide on {name}");
        let help = "let each iteration keep to its own elements, or only accumulate, \
            or drop `#[parallel]`";
        Diagnostic::error(here, message)
            .label(here, format!("one iteration {first} it"))
            .label(there, format!("another {second} the same place"))
            .help(help)
    }
}
