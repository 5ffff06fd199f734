//! The innermost loop of a reduction whose terms lie in lanes.

use tensor_kernel_kir::Value;

use super::reduce::Reduction;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::loops::Var;
use crate::schedule::{LastTerms, Tile};

/// How many terms ahead of a ragged row to fetch. The processor does not follow masked loads.
const TERMS_AHEAD: i64 = 512;

impl Reduction<'_> {
    fn last_counter(&self) -> Value {
        self.nest.region.params[self.spans.len() - 1]
    }
}

impl Emitter<'_> {
    /// The state of the innermost loop alone, gathered in the lanes of several vectors.
    pub fn fold_in_lanes(&mut self, reduction: &Reduction, tile: Tile, span: Span) -> Vec<Wide> {
        let (fold, counter) = (reduction.fold, reduction.last_counter());
        let (whole, rest) = self.whole_tiles(span, tile);
        let spread = |wide| self.zip([wide], |code, [empty]| code.splat(empty, tile.lanes));
        let empty: Vec<Wide> = reduction.empty.iter().map(spread).collect();
        let whole_tiles = |emitter: &mut Self| {
            let states = vec![empty.clone(); tile.copies].concat();
            emitter.fold_loop(reduction, whole, tile.size(), states, true, |own, at, states| {
                own.add_tile(reduction, tile, at, None, states)
            })
        };
        let last_terms = self.version.last_terms.get(&counter).copied();
        if last_terms == Some(LastTerms::InOneTile) {
            let states = whole_tiles(self);
            let states = self.looking_ahead(Some((counter, TERMS_AHEAD.into())), |emitter| {
                emitter.add_tile(reduction, tile, rest.start, Some(rest.end), states)
            });
            let state = self.merge_all(fold, &states, empty.len());
            return self.merge_lanes(fold, state);
        }
        let has_whole = self.are_occupied(&[whole]);
        let state = self.unless_skipped(has_whole, &empty, |emitter| {
            let states = whole_tiles(emitter);
            emitter.merge_all(fold, &states, empty.len())
        });
        if last_terms == Some(LastTerms::OneByOne) {
            let state = self.merge_lanes(fold, state);
            return self.carry(rest, 1, &state, |own, at, state| {
                own.add_term(reduction, counter, at, &state)
            });
        }
        let single = Tile { copies: 1, ..tile };
        let limit = self.limit_of(rest, single);
        let state = self.carry(rest, single.size(), &state, |emitter, at, state| {
            emitter.add_tile(reduction, single, at, limit, state)
        });
        self.merge_lanes(fold, state)
    }

    /// Between iterations the axis is not there, so `states` has one for each copy of the tile.
    fn add_tile(
        &mut self,
        reduction: &Reduction,
        tile: Tile,
        at: Var,
        limit: Option<Var>,
        states: Vec<Wide>,
    ) -> Vec<Wide> {
        self.in_tile(reduction.last_counter(), tile, at, limit, |emitter| {
            let (term, inside) = (emitter.term(reduction), emitter.tail(emitter.vector_bit()));
            let copies = states.chunks(reduction.empty.len()).zip(emitter.copies_of(&term));
            let mut next = Vec::new();
            for (copy, (state, term)) in copies.enumerate() {
                let added = emitter.append(reduction.fold, state, &term);
                next.extend(match &inside {
                    Some(inside) => emitter.choose(&inside.parts[copy].into(), &added, state),
                    None => added,
                });
            }
            next
        })
    }
}
