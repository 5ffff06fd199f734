//! Runs a group some of whose members fold its rows, as `x.t() @ f(x @ w)` does. Its tiles are the
//! passes of those reductions, so a matrix is read from memory once.

use super::split::{MOST_PASSES, Split};
use super::{Emitter, Span};
use crate::group::Group;
use crate::loops::{Compare, Var};

/// The most parts into which the rows are cut for the sake of threads, and the fewest rows in each.
const MOST_SHARED_PARTS: i64 = 64;
const FEWEST_ROWS: i64 = 128;
/// With fewer parts than this, threads share each member of each tile instead.
const FEWEST_SHARED_PARTS: i64 = 4;

impl Emitter<'_> {
    /// `rows` are cut into so many `tiles` of this `length`.
    pub fn folding_tiles(
        &mut self,
        group: &Group,
        rows: Span,
        [length, tiles]: [Var; 2],
        work: Var,
    ) {
        let code = &mut self.code;
        let length = code.max(length, 1);
        let (for_threads, for_rows) =
            (code.div_ceil(tiles, MOST_SHARED_PARTS), code.div_ceil(FEWEST_ROWS, length));
        let passes = code.max(for_threads, for_rows);
        let passes = code.min(passes, MOST_PASSES);
        let (parts, part_length) = (code.div_ceil(tiles, passes), code.mul(passes, length));
        let has_states = code.compare(Compare::Gt, tiles, 1);

        let folders = group.dimensions[0].iter().filter_map(|own| Some((own, own.folded()?)));
        let folders: Vec<_> = folders.map(|(own, at)| (own, at, self.spans_of(own.nest))).collect();
        let mut splits: Vec<Split> = Vec::new();
        for (member, position, spans) in &folders {
            let (stage, lengths) = (self.stage_of(member.inst, spans), [part_length, length]);
            splits.push(self.split_into(&stage, *position, rows, parts, lengths, has_states));
        }
        let threads = self.threads_for(work);
        let (several, plenty) = (
            self.code.compare(Compare::Gt, threads, 1),
            self.code.compare(Compare::Ge, parts, FEWEST_SHARED_PARTS),
        );
        let shared = self.code.and(several, plenty);
        self.share(parts, shared, &mut |emitter, part| {
            emitter.turns(&splits[0], part, |emitter, turn| {
                let splits: Vec<_> = splits.iter().map(|split| split.at(turn)).collect();
                let (tile, narrowed) =
                    ([turn.rows], splits.iter().map(|split| (split.counter(), turn.rows)));
                let spans = emitter.spans_in(group, &tile);
                emitter.narrowed_to(narrowed.collect(), |emitter| {
                    emitter
                        .with_converted(group, &spans, |own| own.group_tile(group, &tile, &splits))
                });
            })
        });
        for ((member, _, spans), split) in folders.iter().zip(splits) {
            let stage = self.stage_of(member.inst, spans);
            let (version, several) =
                (self.versions(&stage).remove(0), self.code.compare(Compare::Gt, parts, 1));
            self.with(
                |own| &mut own.version,
                version,
                |emitter| emitter.when(several, |emitter| emitter.join_parts(&stage, &split)),
            );
            split.states.into_iter().for_each(|states| self.release(states));
        }
    }
}
