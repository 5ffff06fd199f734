//! The loops of a reduction inside a tile.

use tensor_kernel_kir::{Combiner, Inst, Nest, Op, Value};

use super::fold::{Fold, PLAIN_STEPS};
use super::wide::Wide;
use super::{Emitter, Span};
use crate::cost;
use crate::layout::LARGEST_RECORD;
use crate::loops::{Binary, Compare, DType, Var};
use crate::schedule::Tile;

/// How many states hide the latency of one addition.
const TURNS: usize = 4;

/// A reduction, with the values that its counters take.
pub struct Reduction<'a> {
    pub inst: &'a Inst,
    pub nest: &'a Nest,
    pub fold: Fold<'a>,
    pub spans: Vec<Span>,
    /// The state of no terms, laid out for the tile.
    pub empty: Vec<Wide>,
    is_compensated: bool,
    /// Whether its terms may be reordered, and take less time than folding them in order would.
    is_light: bool,
}

impl Emitter<'_> {
    pub fn reduction<'a>(&mut self, inst: &'a Inst) -> Reduction<'a> {
        let Op::Reduce { nest, combiner } = &inst.op else { unreachable!("it is a reduction") };
        let fold = self.fold(nest, combiner);
        let empty = self.empty_state(fold);
        let empty = self.expand_all(&empty, self.axes_used_by(inst));
        let is_compensated =
            fold.is_float_sum() && !self.version.plain_sums.contains(&inst.results[0]);
        let is_light = combiner.operators().is_some_and(|ops| ops.len() <= 2)
            && cost::code_size(&nest.region) <= 6
            && !nest.region.any(&mut |op| !op.regions().is_empty());
        Reduction { inst, nest, fold, spans: self.spans_of(nest), empty, is_compensated, is_light }
    }

    /// The type of each part of a reduction's state.
    pub fn reduction_dtypes(&self, inst: &Inst) -> Vec<DType> {
        let Op::Reduce { nest, combiner } = &inst.op else { unreachable!("it is a reduction") };
        let position = matches!(combiner, Combiner::Position(_))
            .then_some(self.fold(nest, combiner).position_dtype);
        nest.region.results.iter().map(|&term| self.kernel.ty(term).dtype).chain(position).collect()
    }

    pub fn reduce(&mut self, inst: &Inst) -> Vec<Wide> {
        let mut reduction = self.reduction(inst);
        let state = self.fold_all(&mut reduction);
        self.results_of(reduction.fold, state)
    }

    /// The state of the terms in a reduction's spans.
    pub fn fold_all(&mut self, reduction: &mut Reduction) -> Vec<Wide> {
        reduction.spans = self.joined(reduction.nest, &reduction.spans, &[]);
        let (has_terms, outer) = (self.are_occupied(&reduction.spans[1..]), reduction.spans[0]);
        let is_wanted = self.is_wanted(reduction.inst);
        let is_wanted = self.tile.packs.map_or(is_wanted, |packs| self.code.or(is_wanted, packs));
        let has_terms = self.code.and(has_terms, is_wanted);
        reduction.spans[0].end = self.code.select(has_terms, outer.end, outer.start);
        let state = self.fold_words(reduction).unwrap_or_else(|| reduction.empty.clone());
        self.for_each_duty(&|emitter| emitter.fold_from(reduction, 0, state.clone()))
    }

    /// Adds to `state` the terms of the loops from number `level` inwards.
    fn fold_from(&mut self, reduction: &Reduction, level: usize, state: Vec<Wide>) -> Vec<Wide> {
        let Some(&counter) = reduction.nest.region.params.get(level) else {
            let term = self.term(reduction);
            return self.append(reduction.fold, &state, &term);
        };
        let (tile, span) = (self.version.tile(counter), reduction.spans[level]);
        if tile.lanes > 1 && matches!(reduction.fold.combiner, Combiner::Custom { .. }) {
            return self.fold_in_order(reduction, Tile { copies: 1, ..tile }, span, state);
        }
        if tile.lanes > 1 {
            let row = self.fold_in_lanes(reduction, tile, span);
            return if level == 0 { row } else { self.append(reduction.fold, &state, &row) };
        }
        let (length, is_innermost) = (self.length(span), level + 1 == reduction.spans.len());
        let most_unrolled = if self.record.is_some() {
            LARGEST_RECORD
        } else if level > 0 {
            3
        } else {
            0
        };
        if let Some(length) = self.code.as_int(length).filter(|length| {
            (1..=most_unrolled).contains(length) && is_innermost && tile == Tile::SINGLE
        }) {
            return (0..length).fold(state, |state, at| {
                let at = self.code.add(span.start, at);
                self.in_tile(counter, tile, at, None, |emitter| {
                    emitter.fold_from(reduction, level + 1, state)
                })
            });
        }
        let is_long = self.code.as_int(length).is_none_or(|length| length > PLAIN_STEPS);
        // Narrow tiles round differently, so which points they take must not depend on the threads.
        let is_placed =
            self.version.stencil.is_none() && !self.has_uneven_cuts && self.abreast.is_none();
        let is_lone = is_placed && state.iter().all(|wide| wide.parts.len() == 1);
        if is_long
            && is_lone
            && reduction.is_light
            && reduction.spans.len() == 1
            && tile == Tile::SINGLE
        {
            return self.fold_interleaved(reduction, span);
        }
        let limit = self.limit_of(span, tile);
        let body = |emitter: &mut Self, at, state| {
            emitter.in_tile(counter, tile, at, limit, |emitter| match tile.copies {
                1 => emitter.fold_from(reduction, level + 1, state),
                _ => emitter.fold_copies(reduction, at, limit, state),
            })
        };
        match reduction.is_compensated {
            true => self.fold_loop(reduction, span, tile.size(), state, level == 0, body),
            false => self.carry_fetching(counter, span, tile.size(), &state, body),
        }
    }

    pub fn term(&mut self, reduction: &Reduction) -> Vec<Wide> {
        let region = &reduction.nest.region;
        let terms = self.scalar_region(region);
        self.state_of(reduction.fold, terms, &self.scalar(region.params[0]))
    }

    /// Adds to `state` the terms of the innermost loop, each vector of which is first folded on its own.
    fn fold_in_order(
        &mut self,
        reduction: &Reduction,
        tile: Tile,
        span: Span,
        state: Vec<Wide>,
    ) -> Vec<Wide> {
        let (fold, counter) =
            (reduction.fold, reduction.nest.region.params[reduction.spans.len() - 1]);
        let (whole, rest) = self.whole_tiles(span, tile);
        [(whole, tile), (rest, Tile::SINGLE)].into_iter().fold(state, |state, (span, tile)| {
            self.carry(span, tile.size(), &state, |emitter, at, state| {
                let terms = emitter.in_tile(counter, tile, at, None, |emitter| {
                    let terms = emitter.term(reduction);
                    if tile.lanes == 1 {
                        return terms;
                    }
                    let terms = emitter.expand_all(&terms, emitter.vector_bit());
                    emitter.copies_of(&terms).remove(0)
                });
                let folded = emitter.merge_lanes(fold, terms);
                emitter.append(fold, &state, &folded)
            })
        })
    }

    /// Adds to `state` the one term at which the innermost loop's `counter` is `at`.
    pub fn add_term(
        &mut self,
        reduction: &Reduction,
        counter: Value,
        at: Var,
        state: &[Wide],
    ) -> Vec<Wide> {
        self.bind(&[counter], vec![at.into()]);
        let term = self.term(reduction);
        self.append(reduction.fold, state, &term)
    }

    /// The state of one loop whose terms take turns at several states, so that none waits for the last.
    fn fold_interleaved(&mut self, reduction: &Reduction, span: Span) -> Vec<Wide> {
        let (counter, empty) = (reduction.nest.region.params[0], &reduction.empty);
        let take_turns = |emitter: &mut Self, at: Var, states: Vec<Wide>| {
            let take_turn = |(state, turn): (&[Wide], i64)| {
                let at = emitter.code.add(at, turn);
                emitter.add_term(reduction, counter, at, state)
            };
            states.chunks(empty.len()).zip(0..).flat_map(take_turn).collect()
        };
        let turns = Tile { copies: TURNS, lanes: 1 };
        let (whole, rest) = self.whole_tiles(span, turns);
        let states = vec![empty.clone(); TURNS].concat();
        let states = self.fold_loop(reduction, whole, turns.size(), states, true, take_turns);
        let state = self.merge_all(reduction.fold, &states, empty.len());
        self.carry(rest, 1, &state, |own, at, state| own.add_term(reduction, counter, at, &state))
    }

    /// Merges states of `size` values each, in pairs.
    pub fn merge_all(&mut self, fold: Fold, states: &[Wide], size: usize) -> Vec<Wide> {
        if states.len() == size {
            return states.to_vec();
        }
        let (first, second) = states.split_at(states.len() / size / 2 * size);
        let [first, second] = [first, second].map(|half| self.merge_all(fold, half, size));
        self.merge(fold, &first, &second)
    }

    /// Carries a state through `span`; a long sum starts afresh, and is added to `state` afterwards.
    pub fn fold_loop(
        &mut self,
        reduction: &Reduction,
        span: Span,
        step: i64,
        state: Vec<Wide>,
        is_empty: bool,
        mut body: impl FnMut(&mut Self, Var, Vec<Wide>) -> Vec<Wide>,
    ) -> Vec<Wide> {
        let length = self.length(span);
        let is_short = self.code.as_int(length).is_some_and(|length| length <= step * PLAIN_STEPS);
        if !reduction.is_compensated || (is_short && is_empty) {
            return self.carry(span, step, &state, body);
        }
        let empty = if is_empty { &state } else { &reduction.empty };
        let sums =
            self.long_sums(span, step, empty, |emitter, at, running, _| body(emitter, at, running));
        if is_empty { sums } else { self.append(reduction.fold, &state, &sums) }
    }

    /// Adds the terms of each copy of the innermost loop, in order.
    fn fold_copies(
        &mut self,
        reduction: &Reduction,
        at: Var,
        limit: Option<Var>,
        mut state: Vec<Wide>,
    ) -> Vec<Wide> {
        let term = self.term(reduction);
        let ops = reduction.fold.combiner.operators().unwrap_or_default();
        let repeats_count =
            ops.iter().any(|op| matches!(op, Binary::Add | Binary::Mul | Binary::Xor));
        for (copy, mut term) in self.copies_of(&term).into_iter().enumerate() {
            if let Some(limit) = limit.filter(|_| repeats_count && copy > 0) {
                let position = self.code.add(at, copy as i64);
                let is_inside = self.code.compare(Compare::Lt, position, limit);
                term = self.choose(&is_inside.into(), &term, &reduction.empty);
            }
            state = self.append(reduction.fold, &state, &term);
        }
        state
    }

    /// A state for each copy of the innermost axis.
    pub fn copies_of(&self, state: &[Wide]) -> Vec<Vec<Wide>> {
        let copies: Vec<Vec<Wide>> = state.iter().map(|wide| self.innermost_copies(wide)).collect();
        (0..copies[0].len())
            .map(|copy| copies.iter().map(|wides| wides[copy].clone()).collect())
            .collect()
    }
}
