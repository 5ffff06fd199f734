//! Turns `for` loops into nests, so that they run as the same mathematics in index notation would.

use tensor_kernel_kir::dependence::Sharing;
use tensor_kernel_kir::{Binary, Combiner, Index, IndexOp, Inst, Loop, Nest, Op, Update, Value};

use super::hazards;
use super::rewrite::{Goal, Rewriter};
use crate::{Target, cost, query};

/// Each total takes a copy of the loop's body.
const MOST_TOTALS: usize = 4;

impl<'k> Rewriter<'k> {
    /// The results of a loop whose iterations are independent, computed by nests.
    pub fn as_nest(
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
        let extent = &facts.operation(IndexOp::Max, extent.clone(), Index::ZERO);
        if !facts.is_small(extent) || repeat.initial.iter().zip(initial).any(is_kept_as_scalar) {
            return None;
        }
        let changed: Vec<usize> = (0..initial.len())
            .filter(|&which| region.results[which] != region.params[which + 1])
            .collect();
        if let Some(results) = self.as_reductions(repeat, extent, initial, sharing) {
            return Some(results);
        }
        let last_steps: Vec<&Inst> = changed
            .iter()
            .map(|&which| query::definition(region, region.results[which]))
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
            || others.iter().any(|inst| query::makes_tensors(kernel, inst))
            || region.any(&mut |op| matches!(op, Op::Print { .. }))
            || changed.iter().any(|&which| use_count(region.results[which]) > 1)
        {
            return None;
        }
        let enter = |rewriter: &mut Self, point: &[Index]| {
            let counter = rewriter.new.index(&point[0]);
            rewriter.bind(&region.params, &[&[counter], initial].concat());
        };
        let mut results = initial.to_vec();
        // A GPU accumulates into places that the data choose by atomics.
        let is_scatter = |which: usize, update: &Update| {
            let is_data = &mut |value: Value| {
                let regions = [region, &update.nest.region];
                let source = regions.into_iter().find_map(|own| query::definition(own, value));
                source.is_some_and(|inst| !matches!(inst.op, Op::Index(_) | Op::Const(_)))
            };
            self.target == Target::Cuda
                && matches!(sharing[which], Sharing::Accumulated(_))
                && changed.len() == 1
                && update.combine.is_some()
                && use_count(update.target) == 1
                && query::written_indices(update).iter().any(|index| index.any_value(is_data))
        };
        let update = |(&which, last): (&usize, &&'k Inst)| match &last.op {
            Op::Update(update)
                if update.target == region.params[which + 1]
                    && (sharing[which] == Sharing::Disjoint || is_scatter(which, update)) =>
            {
                Some(update)
            }
            _ => None,
        };
        let updates: Vec<&Update> =
            changed.iter().zip(&last_steps).map(update).collect::<Option<_>>()?;
        let inner = &updates[0].nest.extents;
        let is_fixed =
            !inner.iter().any(|extent| extent.any_value(&mut |value| value >= region.params[0]));
        if !(updates.iter().all(|update| update.distinct && update.nest.extents == *inner)
            && is_fixed)
        {
            return None;
        }
        let is_cheap = inner.is_empty() || others.iter().all(|inst| cost::of_op(&inst.op) == 0.0);
        let early = if is_cheap {
            Vec::new()
        } else {
            self.reductions_before(&others, region.params[0], inner)?
        };
        let stored = self.store_apart(std::slice::from_ref(extent), &others, &early, enter);
        let extents = [vec![extent.clone()], self.indices(inner)].concat();
        let nest = self.nest(extents.clone(), |rewriter, point| {
            enter(rewriter, point);
            rewriter.insts_given(&others, &stored, &point[..1]);
            updates
                .iter()
                .flat_map(|update| rewriter.splice_at(&update.nest, &point[1..]))
                .collect()
        });
        if let (&[which], &[update]) = (changed.as_slice(), updates.as_slice()) {
            let (target, distinct) = (initial[which], sharing[which] == Sharing::Disjoint);
            results[which] = self.new.update(Update { target, nest, distinct, ..*update });
            return Some(results);
        }
        // Several tensors may each depend on the others' old elements, so all are computed first.
        let targets =
            changed.iter().zip(updates).map(|(&which, update)| (initial[which], update.combine));
        let updates =
            hazards::through_temporaries(&mut self.new, nest, &targets.collect::<Vec<_>>(), true);
        changed
            .iter()
            .zip(updates)
            .for_each(|(&which, update)| results[which] = self.new.update(update));
        Some(results)
    }

    /// The results of a loop that only accumulates into scalars. Each term is what one iteration makes of
    /// the identity.
    fn as_reductions(
        &mut self,
        repeat: &'k Loop,
        extent: &Index,
        initial: &[Value],
        sharing: &[Sharing],
    ) -> Option<Vec<Value>> {
        let (kernel, region) = (self.old, &repeat.region);
        let mut folds = Vec::new();
        for (which, sharing) in sharing.iter().enumerate() {
            match *sharing {
                _ if region.results[which] == region.params[which + 1] => {}
                Sharing::Accumulated(op) if kernel.ty(repeat.initial[which]).is_scalar() => {
                    folds.push((which, op))
                }
                _ => return None,
            }
        }
        let is_heard = region.any(&mut |op| {
            matches!(op, Op::Print { .. }) || (folds.len() > 1 && matches!(op, Op::Extern { .. }))
        });
        if folds.is_empty()
            || folds.len() > MOST_TOTALS
            || is_heard
            || region.body.iter().any(|inst| query::makes_tensors(kernel, inst))
        {
            return None;
        }
        let (mut identities, mut results) = (initial.to_vec(), initial.to_vec());
        for &(which, op) in &folds {
            identities[which] = self.new.constant(op.identity(self.new.dtype(initial[which]))?);
        }
        for (which, fold) in folds {
            let Nest { extents, region } = self.nest(vec![extent.clone()], |rewriter, point| {
                let counter = rewriter.new.index(&point[0]);
                let term =
                    rewriter.splice(region, &[&[counter], identities.as_slice()].concat())[which];
                vec![match rewriter.new.definition(term) {
                    Some(&Op::Binary(op, a, b))
                        if a == identities[which]
                            && (op == fold
                                || (op, fold) == (Binary::ContractedAdd, Binary::Add)) =>
                    {
                        b
                    }
                    _ => term,
                }]
            });
            let folded = self.new.reduce(extents, region, Combiner::Operator(fold))[0];
            results[which] = self.new.binary(fold, initial[which], folded);
        }
        Some(results)
    }

    /// An update of every element of a tensor that was only just built, as a `Build`, so that the two fuse.
    pub fn as_build(&mut self, target: Value, update: &'k Update) -> Option<Value> {
        let (nest, extents) = (&update.nest, self.indices(&update.nest.extents));
        let is_point = query::written_indices(update).iter().map(Index::as_value).eq(nest
            .region
            .params
            .iter()
            .copied()
            .map(Some));
        if !(is_point
            && self.built.contains(&target)
            && extents == self.new.ty(target).shape
            && matches!(self.goal, Goal::Inline(_)))
        {
            return None;
        }
        let Nest { extents, region } = self.nest(extents, |rewriter, point| {
            let element = rewriter.splice_at(nest, point).pop().expect("it yields one");
            vec![update.combine.map_or(element, |op| {
                let old = rewriter.new.read(target, point.to_vec());
                rewriter.new.binary(op, old, element)
            })]
        });
        let result = self.new.build(extents, region)[0];
        self.built.insert(result);
        Some(result)
    }
}
