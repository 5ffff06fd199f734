//! The loops of a reduction inside a tile.

use tensor_kernel_kir::{Combiner, Inst, Nest, Op};

use super::fold::{Fold, PLAIN_STEPS};
use super::wide::Wide;
use super::{Emitter, Span};
use crate::loops::{Binary, Compare, DType, Var};
use crate::schedule::Tile;

/// A reduction, with the values that its counters take.
pub struct Reduction<'a> {
    pub nest: &'a Nest,
    pub fold: Fold<'a>,
    pub spans: Vec<Span>,
    /// The state of no terms, laid out for the tile.
    pub empty: Vec<Wide>,
    is_compensated: bool,
}

impl Emitter<'_> {
    pub fn reduction<'a>(&mut self, inst: &'a Inst) -> Reduction<'a> {
        let Op::Reduce { nest, combiner } = &inst.op else { unreachable!("it is a reduction") };
        let fold = self.fold(nest, combiner);
        let empty = self.empty_state(fold);
        let empty = self.expand_all(&empty, self.axes_used_by(inst));
        let is_compensated =
            fold.is_float_sum() && !self.version.plain_sums.contains(&inst.results[0]);
        Reduction { nest, fold, spans: self.wholes(&nest.extents), empty, is_compensated }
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
        reduction.spans[0].end = self.code.select(has_terms, outer.end, outer.start);
        self.fold_from(reduction, 0, reduction.empty.clone())
    }

    /// Adds to `state` the terms of the loops from number `level` inwards.
    fn fold_from(&mut self, reduction: &Reduction, level: usize, state: Vec<Wide>) -> Vec<Wide> {
        let Some(&counter) = reduction.nest.region.params.get(level) else {
            let term = self.term(reduction);
            return self.append(reduction.fold, &state, &term);
        };
        let (tile, span) = (self.version.tile(counter), reduction.spans[level]);
        if tile.lanes > 1 {
            let row = self.fold_in_lanes(reduction, tile, span);
            return if level == 0 { row } else { self.append(reduction.fold, &state, &row) };
        }
        let (length, is_innermost) = (self.length(span), level + 1 == reduction.spans.len());
        if let Some(length @ 1..=3) =
            self.code.as_int(length).filter(|_| is_innermost && level > 0 && tile == Tile::SINGLE)
        {
            return (0..length).fold(state, |state, at| {
                let at = self.code.add(span.start, at);
                self.in_tile(counter, tile, at, None, |emitter| {
                    emitter.fold_from(reduction, level + 1, state)
                })
            });
        }
        let limit = self.limit_of(span, tile);
        self.fold_loop(reduction, span, tile.size(), state, level == 0, |emitter, at, state| {
            emitter.in_tile(counter, tile, at, limit, |emitter| match tile.copies {
                1 => emitter.fold_from(reduction, level + 1, state),
                _ => emitter.fold_copies(reduction, at, limit, state),
            })
        })
    }

    pub fn term(&mut self, reduction: &Reduction) -> Vec<Wide> {
        let region = &reduction.nest.region;
        let terms = self.scalar_region(region);
        self.state_of(reduction.fold, terms, &self.scalar(region.params[0]))
    }

    /// Carries a state through `span`; a long sum starts afresh, and is added to `state` afterwards.
    fn fold_loop(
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
        let repeats_count = matches!(
            reduction.fold.combiner,
            Combiner::Operator(Binary::Add | Binary::Mul | Binary::Xor)
        );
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

    /// The state of the innermost loop alone, gathered in the lanes of several vectors.
    fn fold_in_lanes(&mut self, reduction: &Reduction, tile: Tile, span: Span) -> Vec<Wide> {
        let (fold, counter) =
            (reduction.fold, reduction.nest.region.params[reduction.spans.len() - 1]);
        let (whole, rest) = self.whole_tiles(span, tile);
        let (single, bit) = (Tile { copies: 1, ..tile }, 1 << self.axes.len());
        // Between iterations the axis is not there, so each copy's state is carried on its own.
        let add_tile =
            |emitter: &mut Self, tile: Tile, at: Var, limit: Option<Var>, states: Vec<Wide>| {
                emitter.in_tile(counter, tile, at, limit, |emitter| {
                    let (term, inside) = (emitter.term(reduction), emitter.tail(bit));
                    let inside = inside.map(|inside| Wide { axes: 0, ..inside });
                    let mut next = Vec::new();
                    for (state, term) in
                        states.chunks(reduction.empty.len()).zip(emitter.copies_of(&term))
                    {
                        let added = emitter.append(fold, state, &term);
                        next.extend(
                            inside.as_ref().map_or(added.clone(), |inside| {
                                emitter.choose(inside, &added, state)
                            }),
                        );
                    }
                    next
                })
            };
        let spread = |emitter: &mut Self, wide: &Wide| {
            emitter.zip([wide], |code, [empty]| code.splat(empty, tile.lanes))
        };
        let empty: Vec<Wide> = reduction.empty.iter().map(|wide| spread(self, wide)).collect();
        let has_whole = self.code.compare(Compare::Lt, whole.start, whole.end);
        let state = self.unless_skipped(has_whole, &empty, |emitter| {
            let states = vec![empty.clone(); tile.copies].concat();
            let body = |emitter: &mut Self, at, states| add_tile(emitter, tile, at, None, states);
            let states = emitter.fold_loop(reduction, whole, tile.size(), states, true, body);
            let mut copies: Vec<Vec<Wide>> =
                states.chunks(empty.len()).map(<[Wide]>::to_vec).collect();
            while copies.len() > 1 {
                let pairs = copies.chunks(2).map(|pair| match pair {
                    [a, b] => emitter.merge(fold, a, b),
                    odd => odd[0].clone(),
                });
                copies = pairs.collect();
            }
            copies.remove(0)
        });
        let limit = self.limit_of(rest, single);
        let state = self.carry(rest, single.size(), &state, |emitter, at, state| {
            add_tile(emitter, single, at, limit, state)
        });
        self.merge_lanes(fold, state)
    }
}
