//! Rebuilds loops, and finds out what the emitter may do with them.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::dependence::Sharing;
use tensor_kernel_kir::{Index, IndexOp, Loop, Op, Type, Update, Value};

use super::rewrite::{Goal, Rewriter};
use super::{checks, independence};
use crate::Target;
use crate::cost;
use crate::query;

const FEWEST_FOR_BLOCKS: i64 = 64;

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
        if let Some(count) = extent.as_ref().and_then(|extent| self.few_iterations(repeat, extent))
        {
            // The loop around this one may be next.
            self.has_restructured = true;
            return (0..count).fold(initial, |carried, counter| {
                self.iteration_from(repeat, &counter.into(), &carried)
            });
        }
        if let Some(results) = extent.as_ref().and_then(|extent| {
            (self.sunk(repeat, extent, &initial))
                .or_else(|| self.interchanged(repeat, extent, &initial))
                .or_else(|| self.by_columns(repeat, extent, &initial))
                .or_else(|| self.peeled(repeat, extent, &initial))
        }) {
            self.has_restructured = true;
            return results;
        }
        if let Some(results) = self.reshaped_while(repeat, &initial) {
            self.has_restructured = true;
            return results;
        }
        self.read_ahead(repeat);
        let has_lanes_to_spare = self.target.vector_bytes() > 0
            && !self.is_in_nest()
            && self.independent_loops_open == 0;
        let extent_to_split =
            extent.as_ref().filter(|_| has_lanes_to_spare && matches!(self.goal, Goal::Settle));
        if let Some(results) = extent_to_split.and_then(|extent| {
            (self.by_extremes(repeat, extent, &initial))
                .or_else(|| self.in_two_parts(repeat, extent, &initial))
                .or_else(|| self.with_history(repeat, extent, &initial))
                .or_else(|| self.with_pivots(repeat, extent, &initial))
                .or_else(|| self.with_products_ahead(repeat, extent, &initial))
        }) {
            return results;
        }
        let sharing = self.old_loops.independent.get(&repeat.region.params[0]);
        let is_independent =
            sharing.is_some_and(|sharing| sharing.iter().all(|&own| own == Sharing::Disjoint));
        self.independent_loops_open += usize::from(is_independent);
        // Values that start alike and are replaced alike are carried as one.
        let (mut numbers, mut kept) = (FxHashMap::default(), Vec::new());
        let number = |(which, fate)| {
            *numbers.entry(fate).or_insert_with(|| {
                kept.push(which);
                kept.len() - 1
            })
        };
        let twins: Vec<usize> =
            repeat.initial.iter().zip(&repeat.region.results).enumerate().map(number).collect();
        let initial: Vec<Value> = kept.iter().map(|&which| initial[which]).collect();
        kept.extend(repeat.exits.then_some(twins.len()));
        self.has_restructured |= initial.len() < twins.len();
        let types: Vec<Type> = initial.iter().map(|&value| self.new.ty(value).clone()).collect();
        let initial = self.spread(&initial, &types);
        let spread = self.new_loop(
            extent,
            initial,
            repeat.exits,
            repeat.parallel,
            |rewriter, counter, carried| {
                let carried = rewriter.gather(&carried, &types);
                let merged = twins.iter().map(|&twin| carried[twin]);
                let params = [rewriter.new.index(&counter)].into_iter().chain(merged).collect();
                let next = rewriter.iteration(repeat, params);
                let next: Vec<Value> = kept.iter().map(|&which| next[which]).collect();
                rewriter.spread(&next, &types)
            },
        );
        self.independent_loops_open -= usize::from(is_independent);
        let last = self.gather(&spread, &types);
        twins.iter().map(|&twin| last[twin]).collect()
    }

    /// Adds one iteration to the open region, and gives what it yields.
    pub fn iteration_from(
        &mut self,
        repeat: &'k Loop,
        counter: &Index,
        carried: &[Value],
    ) -> Vec<Value> {
        let counter = self.new.index(counter);
        self.splice(&repeat.region, &[&[counter], carried].concat())
    }

    /// How many times a loop runs, if it is so short and small that each iteration can have its own copy.
    fn few_iterations(&self, repeat: &Loop, extent: &Index) -> Option<i64> {
        let (region, size) = (&repeat.region, cost::code_size(&repeat.region));
        let is_window = cost::slides(region, region.params[0])
            && repeat.initial.iter().all(|&value| self.old.ty(value).is_scalar());
        let most =
            if is_window { cost::WIDEST_WINDOW.min(512 / size.max(1) as i64).max(4) } else { 4 };
        let count = extent.as_constant().filter(|count| (0..=most).contains(count))?;
        let is_flat = !repeat.region.any(&mut |op| {
            matches!(op, Op::Loop(_))
                || op
                    .nest()
                    .is_some_and(|nest| count > 2 && query::literal_count(&nest.extents).is_none())
        });
        (!repeat.exits && !repeat.parallel && is_flat && size <= 64).then_some(count)
    }

    /// Does before a loop the reads that are the same in each iteration, and safe wherever they stand.
    fn read_ahead(&mut self, repeat: &'k Loop) {
        let counter = repeat.region.params[0];
        repeat.region.walk(&mut |inst| {
            let Op::Read { tensor, indices } = &inst.op else { return };
            let changes = |index: &Index| index.any_value(&mut |value| value >= counter);
            if *tensor < counter && !self.is_inlined(*tensor) && !indices.iter().any(changes) {
                let (tensor, indices) = (self.value(*tensor), self.indices(indices));
                if self.is_in_range(tensor, &indices) {
                    self.read_stored(tensor, indices);
                }
            }
        });
    }

    /// A loop over blocks of `length` iterations. `body` takes a block's first iteration, how many it has,
    /// and the carried values.
    pub fn over_blocks(
        &mut self,
        repeat: &Loop,
        extent: &Index,
        initial: &[Value],
        length: i64,
        body: impl FnOnce(&mut Self, &Index, &Index, Vec<Value>) -> Vec<Value>,
    ) -> Option<Vec<Value>> {
        let facts = self.new.facts();
        let extent = facts.operation(IndexOp::Max, extent.clone(), Index::ZERO);
        if repeat.exits
            || !facts.is_small(&extent)
            || extent.as_constant().is_some_and(|extent| extent < FEWEST_FOR_BLOCKS)
        {
            return None;
        }
        Some(self.each_block(&extent, length, initial.to_vec(), body))
    }

    /// [`Rewriter::over_blocks`] for any size.
    pub fn each_block(
        &mut self,
        extent: &Index,
        length: i64,
        initial: Vec<Value>,
        body: impl FnOnce(&mut Self, &Index, &Index, Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        let blocks = self.new.facts().operation(IndexOp::Div, extent + (length - 1), length.into());
        self.counted_loop(blocks, initial, |rewriter, block, carried| {
            let first = block * length;
            let count = Index::operation(IndexOp::Min, extent - &first, length.into());
            body(rewriter, &first, &count, carried)
        })
    }

    /// A loop that is cut into blocks, with work done `ahead` of each. That gives what to do at the start of
    /// an iteration, given how many of the block's came before.
    pub fn in_blocks<Start: FnOnce(&mut Self, &Index)>(
        &mut self,
        repeat: &'k Loop,
        extent: &Index,
        initial: &[Value],
        length: i64,
        ahead: impl FnOnce(&mut Self, &Index, &Index, &[Value]) -> Start,
    ) -> Option<Vec<Value>> {
        self.over_blocks(repeat, extent, initial, length, |rewriter, first, count, carried| {
            let start = ahead(rewriter, first, count, &carried);
            rewriter.counted_loop(count.clone(), carried, |rewriter, step, carried| {
                start(rewriter, &step);
                let next = rewriter.iteration_from(repeat, &(first + &step), &carried);
                (rewriter.given, rewriter.heads, rewriter.slices) = Default::default();
                next
            })
        })
    }

    /// An update whose points may collide, as a loop over its first axis. Each iteration may then write a
    /// row in lanes, and threads may accumulate into copies of their own. A GPU has atomics instead.
    pub fn scatter_as_loop(&mut self, target: Value, update: &'k Update) -> Option<Value> {
        let (nest, written) = (&update.nest, query::written_indices(update));
        let (&first, rest) = nest
            .region
            .params
            .split_first()
            .filter(|_| !update.distinct && matches!(self.goal, Goal::Inline(_)))?;
        let mut uses_target = false;
        nest.region.for_each_use(&mut |value| {
            uses_target |= value == update.target || self.is_inlined(value)
        });
        let steps_alone = |&counter: &Value| {
            let is_own = |(slope, offset): (Index, Index)| {
                slope.as_constant() == Some(1) && !offset.any_value(&mut |value| value > first)
            };
            written.iter().any(|index| index.linear_in(counter).is_some_and(is_own))
        };
        let (distinct, extents) = (rest.iter().all(steps_alone), self.indices(&nest.extents));
        if uses_target || self.target == Target::Cuda {
            return None;
        }
        self.has_restructured = true;
        Some(
            self.counted_loop(extents[0].clone(), vec![target], |rewriter, counter, carried| {
                let nest = rewriter.nest(extents[1..].to_vec(), |rewriter, point| {
                    rewriter.splice_at(nest, &[std::slice::from_ref(&counter), point].concat())
                });
                vec![rewriter.new.update(Update { target: carried[0], nest, distinct, ..*update })]
            })[0],
        )
    }

    /// [`Rewriter::new_loop`] for one that runs `count` times, in order.
    pub fn counted_loop(
        &mut self,
        count: Index,
        initial: Vec<Value>,
        body: impl FnOnce(&mut Self, Index, Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        self.new_loop(Some(count), initial, false, false, body)
    }

    /// A loop whose region `body` fills, given the counter and the carried values.
    pub fn new_loop(
        &mut self,
        extent: Option<Index>,
        initial: Vec<Value>,
        exits: bool,
        parallel: bool,
        body: impl FnOnce(&mut Self, Index, Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        let first_inside = Value(self.new.value_count() as u32);
        let (counter, carried) = self.new.open_loop(extent.as_ref(), &initial);
        let mut region = self.fill(|rewriter| body(rewriter, counter, carried));
        if let (Some(extent), false) = (&extent, exits) {
            checks::hoist(&mut self.new, &mut region, std::slice::from_ref(extent), first_inside);
        }
        let repeat = Loop { extent, initial, region, exits, parallel };
        if let Some(sharing) = independence::sharing(&mut self.new, &repeat) {
            self.new_loops.independent.insert(repeat.region.params[0], sharing);
        }
        self.new.repeat(repeat)
    }
}
