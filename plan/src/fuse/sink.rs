//! Moves a loop inside the nests that it repeats, where each element, or each short row, depends on its
//! own past alone. The elements then stay in registers from the first iteration to the last.

use tensor_kernel_kir::{Index, Inst, Kernel, Loop, Nest, Op, Update, Value};

use super::rewrite::{Goal, Rewriter};
use crate::{cost, query};

/// The most scalar work that each tile of elements may repeat in each iteration.
const MOST_REPEATED: f64 = 24.0;
/// The longest row that is kept in registers.
const LONGEST_ROW: i64 = 8;

/// How a loop's tensors are made, each element or row from the same one of others.
struct Elementwise<'k> {
    extents: &'k [Index],
    /// The one update, if the elements are only part of the loop's one tensor.
    part: Option<&'k Update>,
}

fn point_of(nest: &Nest) -> Vec<Index> {
    nest.region.params.iter().map(|&counter| counter.into()).collect()
}

/// Whether a tensor may change from one iteration of a loop to the next.
pub fn is_local(repeat: &Loop, tensor: Value) -> bool {
    let definition = query::definition(&repeat.region, tensor);
    tensor >= repeat.region.params[0] && !matches!(definition, Some(Inst { op: Op::Table(_), .. }))
}

/// Whether an update writes each element of a loop's own tensor from the point that is its place.
pub fn replaces_all(kernel: &Kernel, repeat: &Loop, update: &Update) -> bool {
    is_local(repeat, update.target)
        && kernel.ty(update.target).shape == update.nest.extents
        && query::written_indices(update) == point_of(&update.nest)
}

/// What makes a loop's tensors, if it has any, and each element could repeat all the rest.
pub fn nests_of<'k>(kernel: &Kernel, repeat: &'k Loop) -> Option<Vec<&'k Inst>> {
    let (nests, scalars): (Vec<&Inst>, Vec<&Inst>) =
        repeat.region.body.iter().partition(|inst| query::makes_tensors(kernel, inst));
    let is_plain = |op: &Op| match *op {
        Op::Read { tensor, .. } => !is_local(repeat, tensor),
        _ => !matches!(op, Op::Check { .. } | Op::Argument { .. } | Op::ArgumentSize { .. }),
    };
    (!nests.is_empty()
        && !repeat.exits
        && !repeat.parallel
        && scalars.iter().all(|inst| !inst.op.any(&mut |op| !is_plain(op)))
        && scalars.iter().map(|inst| cost::of_op(&inst.op)).sum::<f64>() <= MOST_REPEATED
        && !query::region_has_effects(kernel, &repeat.region))
    .then_some(nests)
}

/// With `by_rows`, a tensor may have one more axis than the others, if that is short.
fn elementwise<'k>(kernel: &Kernel, repeat: &'k Loop, by_rows: bool) -> Option<Elementwise<'k>> {
    let (region, counter) = (&repeat.region, repeat.region.params[0]);
    let is_tensor = |value: Value| !kernel.ty(value).is_scalar();
    let nests = nests_of(kernel, repeat)?;
    let is_short = |row: &Index| by_rows && matches!(row.as_constant(), Some(1..=LONGEST_ROW));
    let without_row =
        |extents: &[Index]| extents.len() - usize::from(extents.last().is_some_and(is_short));
    let extents = &nests[0].op.nest()?.extents;
    let extents = &extents[..without_row(extents)];
    let has_extents = |shape: &[Index]| shape[..without_row(shape)] == *extents;
    let changes = |index: &Index, own: &[Value]| {
        index.any_value(&mut |value| value >= counter && !own.contains(&value))
    };
    let is_local = |&tensor: &Value| is_local(repeat, tensor);
    let mut part = None;
    for inst in &nests {
        let nest = inst.op.nest().filter(|nest| has_extents(&nest.extents))?;
        let place = match &inst.op {
            Op::Build(_) => point_of(nest),
            Op::Update(update) if replaces_all(kernel, repeat, update) => point_of(nest),
            Op::Update(update)
                if update.distinct
                    && !by_rows
                    && nests.len() == 1
                    && region.results == inst.results =>
            {
                part = Some(update).filter(|update| update.target == region.params[1]);
                query::written_indices(part?)
            }
            _ => return None,
        };
        let own = &place[..if by_rows { extents.len() } else { place.len() }];
        if query::reads(&nest.region, |tensor, at| is_local(&tensor) && !at.starts_with(own))
            || place.iter().any(|index| changes(index, &nest.region.params))
            || nest.region.results.iter().any(|&value| is_tensor(value))
            || nest.region.body.iter().any(|inst| query::makes_tensors(kernel, inst))
        {
            return None;
        }
    }
    let fits = |&value: &Value| {
        is_tensor(value) && (part.is_some() || has_extents(&kernel.ty(value).shape))
    };
    (!extents.is_empty()
        && !extents.iter().any(|extent| changes(extent, &[]))
        && repeat.initial.iter().all(fits)
        && region.results.iter().all(is_local))
    .then_some(Elementwise { extents, part })
}

impl<'k> Rewriter<'k> {
    /// The results of a loop, from one nest that has the loop inside it.
    pub fn sunk(
        &mut self,
        repeat: &'k Loop,
        extent: &Index,
        initial: &[Value],
    ) -> Option<Vec<Value>> {
        let Elementwise { extents, part } = elementwise(self.old, repeat, false).or_else(|| {
            elementwise(self.old, repeat, true).filter(|_| self.target.vector_bytes() > 0)
        })?;
        let extents = self.indices(extents);
        // A loop that never runs does not vouch for the part that it would have written.
        if !self.may_sink(repeat, initial)
            || part.is_some_and(|update| !self.is_part_inside(update, &extents, initial[0]))
        {
            return None;
        }
        let nest = self.nest(extents, |rewriter, point| {
            let place = match part {
                Some(update) => {
                    rewriter.bind_point(&update.nest.region.params, point);
                    rewriter.indices(&query::written_indices(update))
                }
                None => point.to_vec(),
            };
            let first = initial.iter().map(|&tensor| rewriter.part_at(tensor, &place)).collect();
            let last =
                rewriter.counted_loop(extent.clone(), first, |rewriter, counter, carried| {
                    rewriter.iteration_at(repeat, &counter, &carried, point)
                });
            let place =
                place.iter().filter(|_| part.is_some()).map(|index| rewriter.new.index(index));
            place.chain(last).collect()
        });
        Some(match part {
            Some(_) => vec![self.new.update(Update {
                target: initial[0],
                nest,
                combine: None,
                distinct: true,
            })],
            None => self.new.build(nest.extents, nest.region),
        })
    }

    /// Whether this round leaves the tensors of a loop as they are.
    pub fn may_sink(&self, repeat: &Loop, initial: &[Value]) -> bool {
        let mut made = repeat.region.body.iter().flat_map(|inst| &inst.results);
        matches!(self.goal, Goal::Inline(inlined) if !made.any(|result| inlined.contains(result)))
            && !initial.iter().any(|&tensor| self.new.ty(tensor).is_scalar())
    }

    /// Whether every place that `update` writes is known to lie in `target`.
    fn is_part_inside(&mut self, update: &Update, extents: &[Index], target: Value) -> bool {
        let point = self.new.open_nest(extents);
        let mut is_inside = false;
        self.fill(|rewriter| {
            rewriter.bind_point(&update.nest.region.params, &point);
            let place = rewriter.indices(&query::written_indices(update));
            is_inside = rewriter.is_in_range(target, &place);
            Vec::new()
        });
        is_inside
    }

    /// The element or row of a new tensor at these first indices.
    pub fn part_at(&mut self, tensor: Value, place: &[Index]) -> Value {
        let row = self.new.ty(tensor).shape[place.len()..].to_vec();
        self.row(row, |own, at| vec![own.read_stored(tensor, [place, at].concat())])[0]
    }

    /// The scalars that `elements` gives if there is no extent, and otherwise rows of them.
    fn row(
        &mut self,
        extents: Vec<Index>,
        elements: impl FnOnce(&mut Self, &[Index]) -> Vec<Value>,
    ) -> Vec<Value> {
        if extents.is_empty() {
            return elements(self, &[]);
        }
        let Nest { extents, region } = self.nest(extents, elements);
        self.new.build(extents, region)
    }

    /// One iteration for one point, with a scalar or a row standing for each of the loop's tensors,
    /// except those that are carried whole.
    pub fn iteration_at(
        &mut self,
        repeat: &'k Loop,
        counter: &Index,
        carried: &[Value],
        point: &[Index],
    ) -> Vec<Value> {
        let counter = self.new.index(counter);
        self.bind(&repeat.region.params, &[&[counter], carried].concat());
        for inst in &repeat.region.body {
            let (Op::Build(nest) | Op::Update(Update { nest, .. })) = &inst.op else {
                self.inst(inst);
                continue;
            };
            let row = self.indices(&nest.extents[point.len()..]);
            if let Op::Update(update) = &inst.op
                && let target = self.value(update.target)
                && self.new.ty(target).rank() == self.old.ty(update.target).rank()
            {
                let distinct = update.distinct || row.is_empty();
                let nest = self.nest(row, |own, at| own.splice_at(nest, &[point, at].concat()));
                let changed = self.new.update(Update { target, nest, distinct, ..*update });
                self.bind(&inst.results, &[changed]);
                continue;
            }
            let elements = self.row(row, |rewriter, at| {
                let point = [point, at].concat();
                let mut yielded = rewriter.splice_at(nest, &point);
                let Op::Update(update) = &inst.op else { return yielded };
                let element = yielded.pop().expect("it yields one");
                vec![update.combine.map_or(element, |op| {
                    let old = rewriter.read_stored(rewriter.value(update.target), point);
                    rewriter.new.binary(op, old, element)
                })]
            });
            self.bind(&inst.results, &elements);
        }
        self.values(&repeat.region.results)
    }
}
