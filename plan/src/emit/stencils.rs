//! Covers a nest whose borders are run apart from its interior, and whose rows may share loads.

use tensor_kernel_kir::{Index, Nest, Value};

use super::buffers::Buffer;
use super::split::Pass;
use super::stage::Stage;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::interior::{Bound, Interior, LARGEST_MAGNITUDE};
use crate::loops::{Compare, Var};
use crate::schedule::{Stencil, Tile};

/// How many rows are computed before their ends are, while those are still in cache.
const ROWS_AT_A_TIME: i64 = 48;

type Loop = (Value, Span, Tile);

/// A stage, and the row of its interior that the loop with lanes runs through.
#[derive(Clone, Copy)]
struct Row<'a> {
    stage: &'a Stage<'a>,
    stencil: &'a Stencil,
    pass: Option<Pass<'a>>,
    counter: Value,
    inside: Span,
    tile: Tile,
    /// The loop over pixels, if their channels have the lanes.
    pixels: &'a [Loop],
    /// All the loops along a row, and the parts of the first that lie outside the interior.
    along: &'a [Loop],
    ends: [Span; 2],
}

impl Emitter<'_> {
    /// [`Emitter::nested_tiles`] for a stencil.
    pub fn stencil_tiles(
        &mut self,
        stage: &Stage,
        stencil: &Stencil,
        pass: Option<Pass>,
        loops: &[Loop],
    ) {
        let (outer, along) =
            loops.split_at(loops.len() - 1 - usize::from(stencil.channels.is_some()));
        let ((columns, whole, _), (counter, _, tile)) = (along[0], along[along.len() - 1]);
        let inside = self.inside(&stencil.middle, columns, whole);
        let ends = [Span { end: inside.start, ..whole }, Span { start: inside.end, ..whole }];
        let (inside, pixels) = match &stencil.channels {
            Some(join) => {
                let spans = self.joined_by(join, &[inside, along[1].1], stage.written());
                (spans[1], vec![(columns, spans[0], Tile::SINGLE)])
            }
            None => (inside, Vec::new()),
        };
        let row = Row { stage, stencil, pass, counter, inside, tile, pixels: &pixels, along, ends };
        let Some(&(rows, span, _)) = outer.last().filter(|_| stencil.rows.is_some()) else {
            return self.nested_tiles(outer, &mut |emitter| emitter.lone_rows(row, None, true));
        };
        let inside = self.inside(&stencil.middle, rows, span);
        self.nested_tiles(&outer[..outer.len() - 1], &mut |emitter| {
            if stencil.copies > 1 && emitter.ends.overlap {
                return emitter.tall_tiles(row, rows, span, inside);
            }
            let most = emitter.code.int(ROWS_AT_A_TIME);
            emitter.pieces(span, most, |emitter, piece| {
                emitter.lone_rows(row, Some((rows, piece, Tile::SINGLE)), true)
            });
        });
    }

    /// The part of `span` that the bounds on `counter` leave.
    pub fn inside(&mut self, interior: &Interior, counter: Value, span: Span) -> Span {
        let Span { mut start, mut end } = span;
        for Bound { slope, rest, .. } in interior.bounds.iter().filter(|own| own.counter == counter)
        {
            let steps = self.uniform(&if *slope > 0 { -rest + (slope - 1) } else { rest - *slope });
            let steps = self.code.max(steps, 0);
            let limit = self.code.div(steps, slope.abs());
            match *slope > 0 {
                true => start = self.code.max(start, limit),
                false => end = self.code.min(end, limit),
            }
        }
        let is_bounded = interior.bounds.iter().any(|bound| bound.counter == counter);
        if is_bounded {
            let is_exact = self.is_exact(interior);
            end = self.code.select(is_exact, end, span.start);
        }
        let start = self.code.min(start, span.end);
        Span { start, end: self.code.max(end, start) }
    }

    /// Whether sizes are small enough for the bounds to mean what they say.
    fn is_exact(&mut self, interior: &Interior) -> Var {
        interior.magnitudes.iter().fold(self.code.constant(true.into()), |all, magnitude| {
            let magnitude = self.uniform(magnitude);
            let held = self.code.clamp(magnitude, -LARGEST_MAGNITUDE, LARGEST_MAGNITUDE);
            let is_exact = self.code.compare(Compare::Eq, held, magnitude);
            self.code.and(all, is_exact)
        })
    }

    /// Whether the tile lies in the interior along every loop but `others`.
    fn is_inside(&mut self, interior: &Interior, others: &[Value]) -> Var {
        let mut is_inside = self.code.constant(true.into());
        for bound in interior.bounds.iter().filter(|bound| !others.contains(&bound.counter)) {
            let is_exact = self.is_exact(interior);
            is_inside = self.code.and(is_inside, is_exact);
            let spare = self.index(&(Index::from(bound.counter) * bound.slope + &bound.rest));
            for part in spare.parts {
                let holds = self.code.compare(Compare::Ge, part, 0);
                is_inside = self.code.and(is_inside, holds);
            }
        }
        is_inside
    }

    /// Computes the current tile by `nest`, which stands for that of the stage.
    fn tile_by(&mut self, row: Row, nest: &Nest) {
        let stage = &Stage { nest, ..row.stage.clone() };
        match row.pass {
            Some(pass) => self.tile_of_pass(stage, pass.of(&pass.split.within(nest))),
            None => self.whole_tile(stage, stage.spans),
        }
    }

    /// The current row, or each of `rows`. Only if many `are_inside` does the interior get its own code.
    fn lone_rows(&mut self, row: Row, rows: Option<Loop>, are_inside: bool) {
        let stencil = row.stencil;
        self.nested_tiles(&[rows.as_slice(), row.pixels].concat(), &mut |emitter| {
            let is_inside = match are_inside {
                true => emitter.is_inside(&stencil.middle, &[row.counter, row.along[0].0]),
                false => emitter.code.constant(false.into()),
            };
            emitter.either(is_inside, |emitter, is_inside| {
                let aligns = emitter.ends.aligns.take_if(|_| !is_inside);
                let (nest, copies) = if is_inside {
                    (&stencil.middle.nest, row.tile.copies)
                } else {
                    (&stencil.columns, 1)
                };
                let along = (row.counter, row.inside, Tile { copies, ..row.tile });
                emitter.nested_tiles(&[along], &mut |emitter| emitter.tile_by(row, nest));
                emitter.ends.aligns = emitter.ends.aligns.take().or(aligns);
                Vec::new()
            });
        });
        self.row_ends(row, rows, &mut |emitter| emitter.tile_by(row, row.stage.nest));
    }

    /// Runs `body` on the points at the ends of the current row, or of each of `rows`.
    fn row_ends(&mut self, row: Row, rows: Option<Loop>, body: &mut dyn FnMut(&mut Self)) {
        if !row.stencil.middle.bounds.iter().any(|bound| bound.counter == row.along[0].0) {
            return;
        }
        let (outer, mut loops) = (std::mem::take(&mut self.ends), row.along.to_vec());
        let lookahead = self.lookahead.take();
        loops[row.along.len() - 1].2 = Tile { copies: 1, lanes: row.stencil.edge_lanes };
        loops.splice(1..1, rows);
        self.both(row.ends[0], row.ends[1], |emitter, part| {
            loops[0].1 = part;
            emitter.nested_tiles(&loops, body);
        });
        (self.ends, self.lookahead) = (outer, lookahead);
    }

    /// Runs one copy of `body` on each of two spans.
    pub fn both(&mut self, first: Span, second: Span, mut body: impl FnMut(&mut Self, Span)) {
        let [has_first, has_second] = [first, second].map(|span| self.are_occupied(&[span]));
        let turns = Span {
            start: self.code.select(has_first, 0, 1),
            end: self.code.select(has_second, 2, 1),
        };
        self.step_through(turns, 1, |emitter, turn| {
            let is_first = emitter.code.compare(Compare::Eq, turn, 0);
            let [start, end] = [(first.start, second.start), (first.end, second.end)]
                .map(|(a, b)| emitter.code.select(is_first, a, b));
            body(emitter, Span { start, end });
        });
    }

    /// Covers `piece` with tiles of several whole rows and vectors. Those at the ends overlap the
    /// others, so that none needs a mask.
    fn tall_tiles(&mut self, row: Row, rows: Value, piece: Span, inside: Span) {
        let stencil = row.stencil;
        let tall = Tile { copies: stencil.copies, lanes: 1 };
        let wide = Tile { copies: 1, ..row.tile };
        let is_inside = self.is_inside(&stencil.middle, &[row.counter, row.along[0].0, rows]);
        let code = &mut self.code;
        let start = code.clamp(inside.start, piece.start, piece.end);
        let end = code.min(inside.end, piece.end);
        let (last_row, last_column) =
            (code.add(end, -tall.size()), code.add(row.inside.end, -wide.size()));
        let fits = [(start, last_row), (row.inside.start, last_column)].into_iter().fold(
            is_inside,
            |fits, (first, last)| {
                let has_room = code.compare(Compare::Le, first, last);
                code.and(fits, has_room)
            },
        );
        let end = code.select(fits, end, start);
        let (fetches, lookahead) =
            (self.fetches(row.stage, stencil, rows, row.counter), self.lookahead.take());
        self.step_through(Span { start, end }, tall.size(), |emitter, top| {
            let top = emitter.code.min(top, last_row);
            emitter.adjacent_rows = Some((rows, emitter.name(top)));
            emitter.nested_tiles(row.pixels, &mut |emitter| {
                emitter.bind(&[rows], vec![top.into()]);
                let mut columns = row.inside;
                if let Some(head) = emitter.head_before_alignment(row.counter, row.inside, wide) {
                    let early = emitter.code.sub(0, head);
                    let early = emitter.code.and(early, wide.size() - 1);
                    columns.start = emitter.code.sub(columns.start, early);
                }
                emitter.step_through(columns, wide.size(), |emitter, at| {
                    let at = emitter.code.clamp(at, row.inside.start, last_column);
                    emitter.bind(&[rows, row.counter], vec![top.into(), at.into()]);
                    if emitter.axes.is_empty() {
                        emitter.fetch_rows(&fetches);
                    }
                    emitter.in_tile(rows, tall, top, None, |emitter| {
                        emitter.in_tile(row.counter, wide, at, None, |emitter| {
                            emitter.tile_by(row, &stencil.middle.nest)
                        })
                    });
                });
            });
            // Half as many rows hide most latency, and there is less to compile.
            let half = Tile {
                copies: if tall.copies > 4 && tall.copies.is_multiple_of(2) {
                    tall.copies / 2
                } else {
                    tall.copies
                },
                lanes: 1,
            };
            let own = Span { start: top, end: emitter.code.add(top, tall.size()) };
            emitter.step_through(own, half.size(), |emitter, top| {
                emitter.adjacent_rows = Some((rows, emitter.name(top)));
                emitter.in_tile(rows, half, top, None, |emitter| {
                    emitter.row_ends(row, None, &mut |emitter| emitter.tile_by(row, &stencil.sides))
                });
            });
            emitter.adjacent_rows = None;
        });
        self.both(Span { end: start, ..piece }, Span { start: end, ..piece }, |emitter, others| {
            emitter.lone_rows(row, Some((rows, others, Tile::SINGLE)), false)
        });
        self.lookahead = lookahead;
    }

    /// Loads for adjacent rows of a tile, in such a way that equal elements have equal addresses.
    pub fn load_by_rows(&mut self, buffer: &Buffer, indices: &[Index]) -> Option<Wide> {
        let (rows, top) = self.adjacent_rows.clone()?;
        let number = self.axes.iter().position(|axis| axis.counter == rows)?;
        let (bit, copies) = (1 << number, self.axes[number].firsts.len() as i64);
        // Parts can be laid end to end only if nothing else varies along this axis or an outer one.
        let varies = |value: Value| value != rows && self.scalars[&value].axes & (2 * bit - 1) != 0;
        if !indices.iter().any(|index| index.mentions(rows))
            || self.mask.as_ref().is_some_and(|mask| mask.active.axes & (2 * bit - 1) != 0)
            || indices.iter().any(|index| index.any_value(&mut |value| varies(value)))
        {
            return None;
        }
        let mut loaded = Wide { axes: bit, parts: Vec::new() };
        for copy in 0..copies {
            let own: Vec<Index> =
                indices.iter().map(|index| index.with(rows, &(&top + copy))).collect();
            let row = self.load_row(buffer, &own);
            loaded.axes |= row.axes;
            loaded.parts.extend(row.parts);
        }
        Some(loaded)
    }
}
