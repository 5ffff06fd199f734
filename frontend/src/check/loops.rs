//! `for`, `while` and `loop`.

use std::collections::BTreeSet;

use tensor_kernel_kir::dependence;
use tensor_kernel_kir::{self as kir, Binary, Compare, Condition, FailureKind, Index, IndexOp};

use super::items::Namespace;
use super::scope::Role;
use super::value::Value;
use super::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::*;
use crate::syntax::scoped::Scope;

/// `first`, `first + step` and so on. The count may be negative, which means none.
struct Progression<'a> {
    /// What the values are positions in, unless they stand for themselves.
    sequence: Option<Value<'a>>,
    first: Index,
    step: Index,
    count: Index,
}

impl<'a> Checker<'a> {
    pub fn looped(&mut self, looped: &'a Loop, whole: &'a Expr) -> Checked<Value<'a>> {
        let (mark, outside) = (self.journal.len(), self.slots.len());
        let mut outcome = self.attempt_loop(looped, whole)?;
        if outcome.is_err() && self.surroundings.exacting_from.is_none() {
            // The proof may need the arithmetic on indices not to wrap, which can be checked.
            self.undo(mark, outside);
            let first = self.builder.value_count();
            outcome = self.surrounded(
                |surroundings| surroundings.exacting_from = Some(first),
                |checker| checker.attempt_loop(looped, whole),
            )?;
        }
        outcome.or_else(|collision| self.fail(*collision))
    }

    /// The value of a loop, or why its iterations may collide though it is `#[parallel]`.
    fn attempt_loop(
        &mut self,
        looped: &'a Loop,
        whole: &'a Expr,
    ) -> Checked<Result<Value<'a>, Box<Diagnostic>>> {
        let (values, parallel) = match &looped.kind {
            LoopKind::For { range, parallel, .. } => (self.progression(range).map(Some), *parallel),
            _ => (Ok(None), false),
        };
        self.at(whole.span);
        let extent = values.as_ref().ok().and_then(|values| Some(values.as_ref()?.count.clone()));
        let mut carried = self.assigned_slots(whole);
        let before = |checker: &Self, slots: &[usize]| -> Vec<_> {
            slots.iter().flat_map(|&slot| checker.slots[slot].ids()).collect()
        };
        let mut initial = before(self, &carried);
        let target =
            self.push_target(looped.label.as_ref(), matches!(looped.kind, LoopKind::Forever));
        let (mark, outside, first) =
            (self.journal.len(), self.slots.len(), self.builder.value_count());

        let (counter, params) = self.builder.open_loop(extent.as_ref(), &initial);
        let mut params = params.into_iter();
        for &slot in &carried {
            self.set_slot(slot, self.slots[slot].with_ids(&mut params));
        }
        let position = (values.as_ref().ok().and_then(Option::as_ref))
            .map(|values| (&values.first + counter * &values.step, values.sequence.as_ref()));
        let never_runs =
            extent.as_ref().and_then(Index::as_constant).is_some_and(|count| count <= 0);
        let body = self.surrounded(
            |surroundings| {
                surroundings.in_loop = true;
                surroundings.parallel_from =
                    surroundings.parallel_from.or(parallel.then_some(first));
            },
            |checker| checker.scoped(|checker| checker.iteration(looped, position)),
        );
        self.frame_mut().targets.pop();
        let stop = self.flag(target.stop);
        let exits = self.builder.truth(stop) != Some(false);
        let mut changes = self.undo(mark, outside);
        changes.retain(|&slot, _| slot != target.skip && slot != target.stop);
        // Only jumps set the other slots. They end the loop, so no iteration needs the last one's values.
        let late: Vec<_> =
            changes.keys().copied().filter(|slot| carried.binary_search(slot).is_err()).collect();
        for id in late.iter().flat_map(|slot| changes[slot].ids()) {
            self.builder.add_region_param(self.builder.ty(id).clone());
        }
        carried.extend(&late);
        let results =
            carried.iter().flat_map(|slot| changes[slot].ids()).chain(exits.then_some(stop));
        let region = self.builder.close(results.collect());
        body.and(values)?;

        self.at(whole.span);
        for slot in &late {
            if matches!(self.slots[*slot], Value::Never) {
                let placeholder = self.placeholder(&changes[slot], first)?;
                self.set_slot(*slot, placeholder);
            }
        }
        initial.extend(before(self, &late));
        let repeat = kir::Loop { extent, initial, region, exits, parallel };
        if parallel {
            let owners: Vec<_> =
                carried.iter().flat_map(|&slot| vec![slot; changes[&slot].ids().len()]).collect();
            self.refuse_exits(&repeat, whole)?;
            if let Err(conflict) = dependence::test(&mut self.builder, &repeat) {
                return Ok(Err(self.collision(conflict, &owners, whole).into()));
            }
        }
        if !never_runs {
            let mut results = self.builder.repeat(repeat).into_iter();
            for &slot in &carried {
                self.set_slot(slot, self.slots[slot].with_ids(&mut results));
            }
        }
        Ok(Ok(if target.takes_value { self.slots[target.value].clone() } else { Value::unit() }))
    }

    fn iteration(
        &mut self,
        looped: &'a Loop,
        position: Option<(Index, Option<&Value<'a>>)>,
    ) -> Checked<Value<'a>> {
        let body = |checker: &mut Self| match checker.block(&looped.body, false)? {
            value if value.is_unit() || matches!(value, Value::Never) => Ok(value),
            value => {
                let span = looped.body.tail.as_ref().map_or(looped.body.span, |tail| tail.span);
                let error = Diagnostic::error(
                    span,
                    format!("the body of a loop cannot give {}", checker.describe(&value)),
                );
                checker.fail(error.help(
                    "to collect a value from each iteration, \
                     use index notation: `[i in a..b] => ..`",
                ))
            }
        };
        match &looped.kind {
            LoopKind::For { variable, .. } => {
                let value = match position {
                    Some((position, None)) => self.counter_value(variable, &position),
                    Some((position, Some(sequence))) => self.item(sequence, position)?,
                    None => Value::Error,
                };
                self.declare(&variable.text, variable.span, value, Role::Counter);
                body(self)
            }
            LoopKind::While(condition) => {
                let own = self.frame().targets.len() - 1;
                let goes_on = self
                    .test(condition, "`while`")
                    .or_else(|reported| body(self).and(Err(reported)))?;
                let side = |checker: &mut Self, goes_on| {
                    if goes_on { body(checker) } else { checker.leave(own, Jump::Break, None) }
                };
                self.branch(goes_on, [looped.body.span; 2], side)
            }
            LoopKind::Forever => body(self),
        }
    }

    /// The slots that the loop may change and a later iteration may read, in ascending order.
    fn assigned_slots(&self, whole: &'a Expr) -> Vec<usize> {
        let (mut slots, mut jumps_out) = (BTreeSet::new(), false);
        Scope::default().expr(whole, &mut |expr, scope| {
            let mut note = |place: &Expr, only_lent: bool| {
                let binding = place
                    .root()
                    .filter(|name| scope.find(name).is_none())
                    .and_then(|name| self.binding(&name.text));
                let writable = binding.filter(|binding| {
                    binding.role == Role::Lent || binding.role == Role::Mutable && !only_lent
                });
                slots.extend(writable.map(|binding| binding.place.slot));
            };
            match &expr.kind {
                ExprKind::Assign { place, .. } => {
                    each_place(place, &mut |place| note(place, false))
                }
                ExprKind::Lend(place) => note(place, false),
                ExprKind::Call(path, arguments) => {
                    let callee = self
                        .items
                        .find(Namespace::Function, &path.name.text)
                        .map(|item| &self.items.all[item]);
                    let Some(Item::Function(callee)) = callee else {
                        return;
                    };
                    let passed_on = arguments
                        .iter()
                        .enumerate()
                        .filter(|(at, argument)| callee.lends(*at, argument));
                    passed_on.for_each(|(_, argument)| note(&argument.value, true));
                }
                ExprKind::Jump { value: Some(_), kind, label } => {
                    jumps_out |= *kind == Jump::Return || label.is_some()
                }
                _ => {}
            }
        });
        // A result is passed along like a variable, so that no iteration has to copy it.
        slots.extend(self.frame().targets.iter().map(|target| target.value).filter(|_| jumps_out));
        slots
            .into_iter()
            .filter(|&slot| !matches!(self.slots[slot], Value::Never | Value::Error))
            .collect()
    }

    fn progression(&mut self, range: &'a Expr) -> Checked<Progression<'a>> {
        let adapter = match &range.kind {
            ExprKind::Call(path, arguments) => Some((&*path.name.text, arguments.as_slice())),
            _ => None,
        };
        match adapter {
            Some(("rev", [inner])) => {
                let Progression { sequence, first, step, count } =
                    self.progression(&inner.value)?;
                Ok(Progression {
                    sequence,
                    first: first + (&count - 1) * &step,
                    step: -&step,
                    count,
                })
            }
            Some(("step_by", [inner, stride])) => {
                let (values, stride) =
                    (self.progression(&inner.value), self.operand(&stride.value));
                let (Progression { sequence, first, step, count }, stride) = (values?, stride?);
                self.at(stride.span);
                let stride = self.index(&stride, "a step")?;
                Ok(Progression {
                    count: self.steps_within(&count, &stride)?,
                    step: step * stride,
                    first,
                    sequence,
                })
            }
            Some(("iter", [inner])) => self.progression(&inner.value),
            _ if !matches!(range.kind, ExprKind::Range(_)) => {
                let operand = self.operand(range)?;
                let (sequence, count) = self.sequence(operand, "a range, a tensor or a list")?;
                Ok(Progression {
                    sequence: Some(sequence),
                    first: Index::ZERO,
                    step: 1.into(),
                    count,
                })
            }
            _ => {
                let (first, end) = self.range_bounds(range, Self::index)?;
                [&first, &end].into_iter().for_each(|bound| self.keep_exact(bound));
                let facts = self.builder.facts();
                let cannot_wrap = first == Index::ZERO && facts.is_exact(&end)
                    || facts.is_small(&first) && facts.is_small(&end);
                let count = if cannot_wrap {
                    end - &first
                } else {
                    self.builder.range_length(&first, &end)
                };
                Ok(Progression { sequence: None, first, step: 1.into(), count })
            }
        }
    }

    /// How many of `count` values are left if only every `stride`th is taken.
    fn steps_within(&mut self, count: &Index, stride: &Index) -> Checked<Index> {
        let positive = self.compare_indices(Compare::Gt, stride, &Index::ZERO);
        self.demand(
            Condition::True(positive),
            FailureKind::Index,
            "the step is {}, but must be positive",
            &[stride],
        )?;
        if self.surroundings.exacting_from.is_some() {
            self.require_exact(&(stride - 1));
        }
        let count = self.index_operation(Binary::Max, count, &Index::ZERO)?;
        let facts = self.builder.facts();
        if facts.is_small(&count) && facts.is_small(stride) {
            return Ok(facts.operation(IndexOp::Div, count + stride - 1, stride.clone()));
        }
        let whole = self.index_operation(Binary::Div, &count, stride)?;
        let left_over = self.index_operation(Binary::Rem, &count, stride)?;
        Ok(whole + self.index_operation(Binary::Min, &left_over, &1.into())?)
    }
}

/// Visits each place of an assignment, which may be a tuple of them.
fn each_place(place: &Expr, visit: &mut dyn FnMut(&Expr)) {
    match &place.kind {
        ExprKind::Tuple(places) => places.iter().for_each(|place| each_place(place, visit)),
        _ => visit(place),
    }
}
