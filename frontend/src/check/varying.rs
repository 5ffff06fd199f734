//! Shapes that depend on the path taken, as in `if c { x[..k] } else { y }` or between `return`s.
//!
//! KIR must know a shape before the branch that gives the tensor. Such code is therefore emitted
//! twice: once to give only the sizes, and once to give tensors of those sizes. Which code needs
//! that is found out in one pass over the kernel, and acted on in the next.

use std::cell::RefCell;
use std::rc::Rc;

use tensor_kernel_kir::Index;

use super::value::{Operand, Value};
use super::{Checked, Checker};
use crate::source::Span;

/// The shape of each tensor in a value.
type Shapes = Vec<Vec<Index>>;

/// What happens to the value that each path gives.
#[derive(Clone, Default)]
pub(super) struct Paths {
    /// The shapes so far.
    seen: Rc<RefCell<Vec<Shapes>>>,
    treatment: Treatment,
}

#[derive(Clone, Default)]
enum Treatment {
    #[default]
    Keep,
    /// It is replaced by its sizes.
    Measure,
    Fit(Rc<Shapes>),
}

impl<'a> Checker<'a> {
    /// What a path that ends in `operand` gives.
    pub fn end_path(&mut self, paths: &Paths, operand: Operand<'a>) -> Checked<Value<'a>> {
        let value = match paths.treatment {
            _ if matches!(operand.value, Value::Never) => return Ok(operand.value),
            Treatment::Keep => operand.value,
            _ => self.settle(operand.value, operand.span)?,
        };
        let tensors = value.tensors();
        let shapes: Shapes = tensors.iter().map(|&tensor| self.shape(tensor).to_vec()).collect();
        let sizes = shapes.concat();
        if !self.surroundings.dead {
            paths.seen.borrow_mut().push(shapes);
        }
        match &paths.treatment {
            Treatment::Keep => Ok(value),
            Treatment::Measure => {
                Ok(Value::tuple(sizes.iter().map(|size| self.integer(size).into()).collect()))
            }
            Treatment::Fit(shapes) => {
                let fitted = self.all(
                    tensors.into_iter().zip(shapes.iter()),
                    |checker, (tensor, shape)| {
                        Ok(checker.conform(tensor, shape, "two runs of this path")?.id)
                    },
                )?;
                Ok(value.with_ids(&mut fitted.into_iter()))
            }
        }
    }

    /// The value of the code at `span`, which `check` emits, ending each path by [`Self::end_path`].
    pub fn join_paths(
        &mut self,
        span: Span,
        mut check: impl FnMut(&mut Self, &Paths) -> Checked<Value<'a>>,
    ) -> Checked<Value<'a>> {
        let (mut paths, first) = (Paths::default(), self.builder.value_count());
        if self.in_library() {
            return check(self, &paths);
        }
        let notation = self.surroundings.notation_from;
        let place = (span, notation.is_some());
        if !self.infer.varies(place) {
            let (value, seen) = (check(self, &paths), paths.seen.take());
            // The elements of index notation share one shape, which a measured size could not be.
            let is_fixed =
                |from| seen.iter().flatten().flatten().all(|size| Self::predates(size, from));
            if !notation.is_some_and(is_fixed) && self.differ(&seen, first, value.is_err()) {
                self.infer.note_varying(place);
            }
            return value;
        }
        let (mark, outside) = (self.journal.len(), self.slots.len());
        paths.treatment = Treatment::Measure;
        let measured = self.surrounded(
            |surroundings| surroundings.is_rehearsal = true,
            |checker| check(checker, &paths),
        );
        self.undo(mark, outside);
        let (mut measured, seen) = (measured?.ids().into_iter(), paths.seen.take());
        let mut shapes = seen.first().cloned().unwrap_or_default();
        let sizes: Vec<_> = seen.iter().map(|shapes| shapes.concat()).collect();
        for (axis, (size, found)) in shapes.iter_mut().flatten().zip(&mut measured).enumerate() {
            let is_same = |other: &Vec<Index>| other.get(axis) == Some(size);
            if !(Self::predates(size, first) && sizes.iter().all(is_same)) {
                *size = self.builder.index_of(found);
            }
            self.require_size(size)?;
        }
        check(self, &Paths { treatment: Treatment::Fit(shapes.into()), ..paths })
    }

    /// Whether the sizes must be measured. Those that plainly differ are a mistake instead.
    fn differ(&self, seen: &[Shapes], first: usize, has_failed: bool) -> bool {
        let Some(one) = seen.first() else { return false };
        let ranks = |shapes: &Shapes| shapes.iter().map(Vec::len).collect::<Vec<_>>();
        let pairs =
            || seen.iter().flat_map(|other| one.iter().flatten().zip(other.iter().flatten()));
        let is_empty = |size: &Index| *size == Index::ZERO;
        seen.iter().all(|other| ranks(other) == ranks(one))
            && !pairs().any(|(a, b)| self.plainly_differ(a, b) && !is_empty(a) && !is_empty(b))
            && pairs().any(|(a, b)| {
                !self.builder.facts().are_equal(a, b) || has_failed && !Self::predates(a, first)
            })
    }
}
