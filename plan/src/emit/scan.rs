//! The loop of a scan inside a tile.

use tensor_kernel_kir::{Combiner, Index, Nest};

use super::buffers::Buffer;
use super::fold::Fold;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::loops::{Binary, Pure, Scalar, Var};

/// How many rows ahead a scan down columns prefetches.
const ROWS_AHEAD: i64 = 16;

impl Emitter<'_> {
    /// Scans `span` of `axis` for the current tile of the other axes.
    pub fn scan(
        &mut self,
        nest: &Nest,
        axis: usize,
        span: Span,
        combiner: &Combiner,
        buffers: &[Buffer],
    ) {
        let (fold, counter) = (self.fold(nest, combiner), nest.region.params[axis]);
        let point: Vec<Index> = nest.region.params.iter().map(|&counter| counter.into()).collect();
        let (tile, every_axis) = (self.version.tile(counter), self.every_axis());
        let (whole, rest) = self.whole_tiles(span, tile);
        let empty = self.empty_state(fold);
        let mut empty = self.expand_all(&empty, every_axis);
        if tile.lanes > 1 {
            let spread = |empty| self.zip([empty], |code, [empty]| code.splat(empty, tile.lanes));
            empty = empty.iter().map(spread).collect();
        }
        let step = |emitter: &mut Self, at: Var, limit, before: Vec<Wide>, set_aside: &[Wide]| {
            emitter.in_tile(counter, tile, at, limit, |emitter| {
                let ahead = match tile.lanes {
                    1 => Some((counter, ROWS_AHEAD.into())),
                    _ => emitter.lookahead.clone(),
                };
                let mut terms = emitter.looking_ahead(ahead.clone(), |emitter| {
                    buffers.iter().for_each(|buffer| emitter.prefetch_ahead(buffer, &point));
                    emitter.scalar_region(&nest.region)
                });
                if tile.lanes > 1 {
                    terms = emitter.scan_lanes(fold, &terms, tile.lanes);
                }
                let running = emitter.append(fold, &before, &terms);
                for (buffer, running) in buffers.iter().zip(&running) {
                    let element = set_aside.first().map_or(running.clone(), |total| {
                        emitter.binary(Binary::Add, total, running)
                    });
                    emitter.looking_ahead(ahead.clone(), |own| own.store(buffer, &point, &element));
                }
                if tile.lanes == 1 {
                    return running;
                }
                // The next vector waits for one operation, not for the whole of this one's scan.
                let all = emitter.shuffled(&terms, &terms, |_| tile.lanes - 1);
                let all: Vec<Wide> =
                    all.iter().flat_map(|all| emitter.innermost_copies(all)).collect();
                emitter.append(fold, &before, &all)
            })
        };
        let total = if fold.is_float_sum() {
            self.long_sums(whole, tile.size(), &empty, |emitter, at, before, set_aside| {
                step(emitter, at, None, before, set_aside)
            })
        } else {
            self.carry(whole, tile.size(), &empty, |emitter, at, before| {
                step(emitter, at, None, before, &[])
            })
        };
        if tile.lanes > 1 {
            self.step_through(rest, tile.size(), |emitter, at| {
                drop(step(emitter, at, Some(span.end), total.clone(), &[]))
            });
        }
    }

    /// Folds into each lane those before it, doubling the reach each time.
    fn scan_lanes(&mut self, fold: Fold, terms: &[Wide], lanes: usize) -> Vec<Wide> {
        // A negative zero adds nothing either, and is shifted in by a quicker instruction.
        let negative_zero = vec![self.code.constant(Scalar::from_float(fold.dtype, -0.0)).into()];
        let empty = if fold.is_float_sum() { negative_zero } else { self.empty_state(fold) };
        let (empty, bit) = (self.expand_all(&empty, self.vector_bit()), self.vector_bit());
        (0..lanes.ilog2()).map(|step| 1 << step).fold(
            self.expand_all(terms, bit),
            |scanned, reach| {
                let shifted = self.shuffled(&empty, &scanned, |lane| lanes + lane - reach);
                self.append(fold, &shifted, &scanned)
            },
        )
    }

    /// For each pair of vectors, the lanes that `source` numbers through both.
    fn shuffled(&mut self, a: &[Wide], b: &[Wide], source: impl Fn(usize) -> usize) -> Vec<Wide> {
        let shuffle = |(a, b)| {
            self.zip([a, b], |code, [a, b]| {
                code.pure(Pure::Shuffle(a, b, (0..code.lanes(a)).map(&source).collect()))
            })
        };
        a.iter().zip(b).map(shuffle).collect()
    }
}
