//! Rewrites `for` loops so that they run as the same mathematics in index notation would.

use rustc_hash::FxHashSet;
use tensor_kernel_kir::dependence::Sharing;
use tensor_kernel_kir::{
    Binary, Combiner, Condition, Index, Inst, Loop, Nest, Op, Region, Update, Value,
};

use super::rewrite::{Goal, Rewriter};
use super::{checks, independence};
use crate::cost;

/// How much of each axis an update may leave alone and still be worth a second buffer.
const WIDEST_BORDER: i64 = 16;

impl<'k> Rewriter<'k> {
    pub fn repeat(&mut self, repeat: &'k Loop) -> Vec<Value> {
        let extent = repeat.extent.as_ref().map(|extent| self.index(extent));
        let initial = self.values(&repeat.initial);
        if let Some(results) =
            extent.as_ref().and_then(|extent| self.as_nest(repeat, extent, &initial))
        {
            self.has_restructured = true;
            return results;
        }
        self.find_alternating(repeat);
        let first_inside = Value(self.new.value_count() as u32);
        let (counter, mut params) = self.new.open_loop(extent.as_ref(), &initial);
        params.insert(0, self.new.index(&counter));
        let mut region = self.fill(|rewriter| rewriter.iteration(repeat, params));
        if let (Some(extent), false) = (&extent, repeat.exits) {
            checks::hoist(&mut self.new, &mut region, std::slice::from_ref(extent), first_inside);
        }
        let repeat = Loop { extent, initial, region, ..*repeat };
        if let Some(sharing) = independence::sharing(&mut self.new, &repeat) {
            self.new_loops.independent.insert(repeat.region.params[0], sharing);
        }
        self.new.repeat(repeat)
    }

    /// A tensor of which an iteration uses one element is read once, kept as a scalar, and written once.
    fn iteration(&mut self, repeat: &'k Loop, mut params: Vec<Value>) -> Vec<Value> {
        self.bind(&repeat.region.params, &params);
        let mut cells = Vec::new();
        for which in 0..repeat.initial.len() {
            let tensor = params[which + 1];
            let Some(indices) =
                sole_element(repeat, which).filter(|_| !self.new.ty(tensor).is_scalar())
            else {
                continue;
            };
            let indices = self.indices(&indices);
            let in_range = |(index, length): (&Index, &Index)| {
                self.new
                    .proves(&Condition::InRange { index: index.clone(), length: length.clone() })
            };
            if matches!(self.goal, Goal::Inline(_))
                && indices.iter().zip(&self.new.ty(tensor).shape).all(in_range)
            {
                params[which + 1] = self.new.read(tensor, indices.clone());
                cells.push((which, tensor, indices));
                self.has_restructured = true;
            }
        }
        let mut results = self.splice(&repeat.region, &params);
        for (which, target, indices) in cells {
            let element = results[which];
            let nest = self.nest(Vec::new(), |rewriter, _| {
                indices.iter().map(|index| rewriter.new.index(index)).chain([element]).collect()
            });
            results[which] =
                self.new.update(Update { target, nest, combine: None, distinct: true });
        }
        results
    }

    /// The results of a loop whose iterations are independent, computed by nests.
    fn as_nest(
        &mut self,
        repeat: &'k Loop,
        extent: &Index,
        initial: &[Value],
    ) -> Option<Vec<Value>> {
        let (kernel, region) = (self.old, &repeat.region);
        let sharing = self
            .old_loops
            .independent
            .get(&region.params[0])
            .filter(|_| matches!(self.goal, Goal::Inline(_)))?;
        let facts = self.new.facts();
        let is_kept_as_scalar = |(&old, &new): (&Value, &Value)| {
            kernel.ty(old).is_scalar() != self.new.ty(new).is_scalar()
        };
        if !facts.is_non_negative(extent)
            || !facts.is_small(extent)
            || repeat.initial.iter().zip(initial).any(is_kept_as_scalar)
        {
            return None;
        }
        let changed: Vec<usize> = (0..initial.len())
            .filter(|&which| region.results[which] != region.params[which + 1])
            .collect();
        let last_steps: Vec<&Inst> = changed
            .iter()
            .map(|&which| cost::definition(region, region.results[which]))
            .collect::<Option<_>>()?;
        let others: Vec<&Inst> = region
            .body
            .iter()
            .filter(|inst| !last_steps.iter().any(|last| std::ptr::eq(*last, *inst)))
            .collect();
        let mut uses = Vec::new();
        region.for_each_use(&mut |value| uses.push(value));
        let use_count = |value: Value| uses.iter().filter(|&&used| used == value).count();
        if changed.is_empty()
            || others.iter().any(|inst| cost::makes_tensors(kernel, inst))
            || region.any(&mut |op| matches!(op, Op::Print { .. }))
            || changed.iter().any(|&which| use_count(region.results[which]) > 1)
        {
            return None;
        }
        let prefix = |rewriter: &mut Self, counter: &Index| {
            let counter = rewriter.new.index(counter);
            rewriter.bind(&region.params, &[&[counter], initial].concat());
            others.iter().for_each(|inst| rewriter.inst(inst));
        };
        let mut results = initial.to_vec();
        if let (&[which], &[&Inst { op: Op::Binary(op, a, b), .. }]) =
            (changed.as_slice(), last_steps.as_slice())
        {
            let total = region.params[which + 1];
            let (Sharing::Accumulated(fold), true) = (sharing[which], use_count(total) == 1) else {
                return None;
            };
            let term = if a == total { b } else { Some(a).filter(|_| b == total)? };
            if op != fold && op != Binary::ContractedAdd {
                return None;
            }
            let Nest { extents, region } = self.nest(vec![extent.clone()], |rewriter, point| {
                prefix(rewriter, &point[0]);
                vec![rewriter.value(term)]
            });
            let folded = self.new.reduce(extents, region, Combiner::Operator(fold))[0];
            results[which] = self.new.binary(fold, initial[which], folded);
            return Some(results);
        }
        let update = |(&which, last): (&usize, &&'k Inst)| match &last.op {
            Op::Update(update)
                if update.target == region.params[which + 1]
                    && sharing[which] == Sharing::Disjoint =>
            {
                Some(update)
            }
            _ => None,
        };
        let updates: Vec<&Update> =
            changed.iter().zip(&last_steps).map(update).collect::<Option<_>>()?;
        let inner = &updates[0].nest.extents;
        let is_cheap = || others.iter().all(|inst| cost::of_op(&inst.op) == 0.0);
        let is_fixed =
            !inner.iter().any(|extent| extent.any_value(&mut |value| value >= region.params[0]));
        if !(updates.iter().all(|update| update.distinct && update.nest.extents == *inner)
            && is_fixed
            && (inner.is_empty() || is_cheap()))
        {
            return None;
        }
        let extents = [vec![extent.clone()], self.indices(inner)].concat();
        let nest = self.nest(extents.clone(), |rewriter, point| {
            prefix(rewriter, &point[0]);
            updates
                .iter()
                .flat_map(|update| rewriter.splice_at(&update.nest, &point[1..]))
                .collect()
        });
        if let (&[which], &[update]) = (changed.as_slice(), updates.as_slice()) {
            results[which] = self.new.update(Update { target: initial[which], nest, ..*update });
            return Some(results);
        }
        // Several tensors may each depend on the others' old elements, so all are computed first.
        let targets =
            changed.iter().zip(updates).map(|(&which, update)| (initial[which], update.combine));
        let updates = super::hazards::through_temporaries(
            &mut self.new,
            nest,
            &targets.collect::<Vec<_>>(),
            true,
        );
        changed
            .iter()
            .zip(updates)
            .for_each(|(&which, update)| results[which] = self.new.update(update));
        Some(results)
    }

    /// Notes the updates that are a loop's only writes to a tensor, and cover the same part of it,
    /// nearly all, each time. Two buffers then agree outside that part for good.
    fn find_alternating(&mut self, repeat: &Loop) {
        let region = &repeat.region;
        let is_invariant = |index: &Index, own: &[Value]| {
            !index.any_value(&mut |value| value >= region.params[0] && !own.contains(&value))
        };
        for (&param, &result) in region.params[1..]
            .iter()
            .zip(&region.results)
            .filter(|_| repeat.extent.is_some() && !repeat.exits)
        {
            let Some(Op::Update(update)) = cost::definition(region, result).map(|inst| &inst.op)
            else {
                continue;
            };
            let (Nest { extents, region: writes }, shape) =
                (&update.nest, &self.old.ty(param).shape);
            let covers = |(extent, size): (&Index, &Index)| {
                is_invariant(extent, &[])
                    && self
                        .new
                        .facts()
                        .is_at_most(&self.index(size), &(self.index(extent) + WIDEST_BORDER))
            };
            if (update.target, update.combine, update.distinct, extents.len())
                == (param, None, true, shape.len())
                && region.results.iter().filter(|&&other| other == result).count() == 1
                && cost::written_indices(update)
                    .iter()
                    .all(|index| is_invariant(index, &writes.params))
                && extents.iter().zip(shape).all(covers)
            {
                self.may_alternate.insert(result);
            }
        }
    }
}

/// The one element of carried tensor number `which` that an iteration uses, if it is another in each
/// iteration and is not already read and written just once.
fn sole_element(repeat: &Loop, which: usize) -> Option<Vec<Index>> {
    let (region, counter) = (&repeat.region, repeat.region.params[0]);
    let mut uses = ElementUses {
        versions: FxHashSet::from_iter([region.params[which + 1]]),
        places: Vec::new(),
        writes: 0,
        is_nested: false,
    };
    uses.region(region, false)?;
    let yielded: Vec<usize> = (0..region.results.len())
        .filter(|&other| uses.versions.contains(&region.results[other]))
        .collect();
    let place = uses.places.pop().filter(|place| uses.places.iter().all(|other| other == place))?;
    let moves = |index: &Index| {
        index
            .linear_in(counter)
            .is_some_and(|(slope, _)| matches!(slope.as_constant(), Some(1 | -1)))
    };
    let is_known = !place.iter().any(|index| index.any_value(&mut |value| value > counter));
    let mut reads_result = false;
    region.body.iter().for_each(|inst| {
        inst.op.for_each_use(&mut |value| reads_result |= value == region.results[which])
    });
    let is_worthwhile = uses.is_nested || uses.writes > 1 || (uses.writes == 1 && reads_result);
    (yielded == [which] && is_known && place.iter().any(moves) && is_worthwhile).then_some(place)
}

/// The elements that are used of one tensor and of what is made from it.
struct ElementUses {
    versions: FxHashSet<Value>,
    places: Vec<Vec<Index>>,
    writes: usize,
    is_nested: bool,
}

impl ElementUses {
    /// Fails if a version is used whole, or is mixed with another tensor.
    fn region(&mut self, region: &Region, is_inner: bool) -> Option<()> {
        for inst in &region.body {
            match &inst.op {
                Op::Read { tensor, indices } => {
                    self.places.extend(self.versions.contains(tensor).then(|| indices.clone()))
                }
                Op::Update(update)
                    if self.versions.contains(&update.target) && update.nest.extents.is_empty() =>
                {
                    self.region(&update.nest.region, true)?;
                    self.places.push(cost::written_indices(update));
                    self.versions.insert(inst.results[0]);
                    (self.writes, self.is_nested) = (self.writes + 1, self.is_nested || is_inner);
                }
                Op::Loop(inner) => {
                    let carried: Vec<bool> = inner
                        .initial
                        .iter()
                        .map(|initial| self.versions.contains(initial))
                        .collect();
                    self.versions.extend(
                        inner.region.params[1..]
                            .iter()
                            .zip(&carried)
                            .filter_map(|(param, is)| is.then_some(param)),
                    );
                    self.region(&inner.region, true)?;
                    self.pass_on(&carried, &inner.region, inst)?;
                }
                Op::If { then, otherwise, .. } => {
                    self.region(then, true).and(self.region(otherwise, true))?;
                    let carried: Vec<bool> =
                        then.results.iter().map(|result| self.versions.contains(result)).collect();
                    self.pass_on(&carried, otherwise, inst)?;
                }
                op => {
                    let mut is_used_whole = false;
                    op.for_each_operand(&mut |value| {
                        is_used_whole |= self.versions.contains(&value)
                    });
                    for inner in op.regions() {
                        self.region(inner, true)?;
                        is_used_whole |=
                            inner.results.iter().any(|result| self.versions.contains(result));
                    }
                    (!is_used_whole).then_some(())?;
                }
            }
        }
        Some(())
    }

    /// Makes versions of the results of `inst` that `carried` marks, if `region` yields versions for just those.
    fn pass_on(&mut self, carried: &[bool], region: &Region, inst: &Inst) -> Option<()> {
        carried
            .iter()
            .zip(&region.results)
            .all(|(&is, result)| is == self.versions.contains(result))
            .then_some(())?;
        self.versions.extend(
            inst.results.iter().zip(carried).filter_map(|(result, is)| is.then_some(result)),
        );
        Some(())
    }
}
