//! Covers a nest whose borders are run apart from its interior, and whose rows may share loads.

use tensor_kernel_kir::{Index, Nest, Value};

use super::buffers::Buffer;
use super::stage::Stage;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::interior::{Bound, Interior, LARGEST_MAGNITUDE};
use crate::loops::{Compare, Var};
use crate::schedule::{Stencil, Tile};

/// How many rows are computed before their ends are, while those are still in cache.
const ROWS_AT_A_TIME: i64 = 48;

/// The loop that has lanes, and the part of it that lies in the interior.
#[derive(Clone, Copy)]
struct Row {
    counter: Value,
    whole: Span,
    inside: Span,
    tile: Tile,
}

impl Emitter<'_> {
    /// [`Emitter::nested_tiles`] for a stencil.
    pub fn stencil_tiles(
        &mut self,
        stage: &Stage,
        stencil: &Stencil,
        loops: &[(Value, Span, Tile)],
    ) {
        let (&(counter, whole, tile), outer) = loops.split_last().expect("a stencil has lanes");
        let row =
            Row { counter, whole, inside: self.inside(&stencil.middle, counter, whole), tile };
        let Some(&(rows, span, _)) = outer.last().filter(|_| stencil.rows.is_some()) else {
            return self.nested_tiles(outer, &mut |emitter| {
                emitter.lone_row(stage, stencil, row);
                emitter.row_ends(stage, stencil, row, None);
            });
        };
        let (inside, most) =
            (self.inside(&stencil.middle, rows, span), self.code.int(ROWS_AT_A_TIME));
        self.nested_tiles(&outer[..outer.len() - 1], &mut |emitter| {
            emitter.pieces(span, most, |emitter, piece| {
                if stencil.copies > 1 && emitter.ends.overlap {
                    emitter.sharing_rows(stage, stencil, row, rows, piece, inside);
                } else {
                    emitter.nested_tiles(&[(rows, piece, Tile::SINGLE)], &mut |emitter| {
                        emitter.lone_row(stage, stencil, row)
                    });
                }
                emitter.row_ends(stage, stencil, row, Some((rows, piece, Tile::SINGLE)));
            });
        });
    }

    /// The part of `span` that the bounds on `counter` leave.
    fn inside(&mut self, interior: &Interior, counter: Value, span: Span) -> Span {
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
        for magnitude in &interior.magnitudes {
            let magnitude = self.uniform(magnitude);
            let held = self.code.clamp(magnitude, -LARGEST_MAGNITUDE, LARGEST_MAGNITUDE);
            let is_exact = self.code.compare(Compare::Eq, held, magnitude);
            end = self.code.select(is_exact, end, span.start);
        }
        let start = self.code.min(start, span.end);
        Span { start, end: self.code.max(end, start) }
    }

    /// Whether the tile lies in the interior along every loop but `others`.
    fn is_inside(&mut self, interior: &Interior, others: &[Value]) -> Var {
        let mut is_inside = self.code.constant(true.into());
        for bound in interior.bounds.iter().filter(|bound| !others.contains(&bound.counter)) {
            let spare = self.index(&(Index::from(bound.counter) * bound.slope + &bound.rest));
            for part in spare.parts {
                let holds = self.code.compare(Compare::Ge, part, 0);
                is_inside = self.code.and(is_inside, holds);
            }
        }
        is_inside
    }

    /// Computes the current tile by `nest`, which stands for that of the stage.
    fn tile_by(&mut self, stage: &Stage, nest: &Nest) {
        self.whole_tile(&Stage { nest, ..stage.clone() }, stage.spans);
    }

    fn lone_row(&mut self, stage: &Stage, stencil: &Stencil, row: Row) {
        let is_inside = self.is_inside(&stencil.middle, &[row.counter]);
        self.either(is_inside, |emitter, is_inside| {
            match is_inside {
                true => emitter
                    .nested_tiles(&[(row.counter, row.inside, row.tile)], &mut |emitter| {
                        emitter.tile_by(stage, &stencil.middle.nest)
                    }),
                false => emitter.outer_row(stage, stencil, row),
            }
            Vec::new()
        });
    }

    /// A row that may lie in the border, but for its ends.
    fn outer_row(&mut self, stage: &Stage, stencil: &Stencil, row: Row) {
        let aligns = self.ends.aligns.take();
        let along = (row.counter, row.inside, Tile { copies: 1, ..row.tile });
        self.nested_tiles(&[along], &mut |emitter| emitter.tile_by(stage, &stencil.columns));
        self.ends.aligns = aligns;
    }

    /// The points at either end of the current row, or of each of `rows`.
    fn row_ends(
        &mut self,
        stage: &Stage,
        stencil: &Stencil,
        row: Row,
        rows: Option<(Value, Span, Tile)>,
    ) {
        let ends = std::mem::take(&mut self.ends);
        let before = Span { end: row.inside.start, ..row.whole };
        let after = Span { start: row.inside.end, ..row.whole };
        if !stencil.middle.bounds.is_empty() {
            self.both(before, after, |emitter, part| {
                let across = (row.counter, part, Tile { copies: 1, lanes: stencil.edge_lanes });
                let loops: Vec<_> = [across].into_iter().chain(rows).collect();
                emitter.nested_tiles(&loops, &mut |emitter| emitter.tile_by(stage, stage.nest));
            });
        }
        self.ends = ends;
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
    fn sharing_rows(
        &mut self,
        stage: &Stage,
        stencil: &Stencil,
        row: Row,
        rows: Value,
        piece: Span,
        inside: Span,
    ) {
        let tall = Tile { copies: stencil.copies, lanes: 1 };
        let wide = Tile { copies: 1, ..row.tile };
        let is_inside = self.is_inside(&stencil.middle, &[row.counter, rows]);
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
        self.step_through(Span { start, end }, tall.size(), |emitter, top| {
            let top = emitter.code.min(top, last_row);
            emitter.bind(&[rows], vec![top.into()]);
            let mut columns = row.inside;
            if let Some(head) = emitter.head_before_alignment(row.counter, row.inside, wide) {
                let early = emitter.code.sub(0, head);
                let early = emitter.code.and(early, wide.size() - 1);
                columns.start = emitter.code.sub(columns.start, early);
            }
            emitter.adjacent_rows = Some((rows, emitter.name(top)));
            emitter.step_through(columns, wide.size(), |emitter, at| {
                let at = emitter.code.clamp(at, row.inside.start, last_column);
                emitter.in_tile(rows, tall, top, None, |emitter| {
                    emitter.in_tile(row.counter, wide, at, None, |emitter| {
                        emitter.tile_by(stage, &stencil.middle.nest)
                    })
                });
            });
            emitter.adjacent_rows = None;
        });
        self.both(Span { end: start, ..piece }, Span { start: end, ..piece }, |emitter, others| {
            emitter.nested_tiles(&[(rows, others, Tile::SINGLE)], &mut |emitter| {
                emitter.outer_row(stage, stencil, row)
            });
        });
    }

    /// Loads for adjacent rows of a tile, in such a way that equal elements have equal addresses.
    pub fn load_by_rows(&mut self, buffer: &Buffer, indices: &[Index]) -> Option<Wide> {
        let (rows, top) = self.adjacent_rows.clone()?;
        let number = self.axes.iter().position(|axis| axis.counter == rows)?;
        let (bit, copies) = (1 << number, self.axes[number].firsts.len() as i64);
        // Parts can be laid end to end only if nothing else varies along this axis or an outer one.
        let varies = |value: Value| value != rows && self.scalars[&value].axes & (2 * bit - 1) != 0;
        if !indices.iter().any(|index| index.mentions(rows))
            || indices.iter().any(|index| index.any_value(&mut |value| varies(value)))
        {
            return None;
        }
        let mut loaded = Wide { axes: bit, parts: Vec::new() };
        for copy in 0..copies {
            let own: Vec<Index> =
                indices.iter().map(|index| index.with(rows, &(&top + copy))).collect();
            let row = self.load_plainly(buffer, &own);
            loaded.axes |= row.axes;
            loaded.parts.extend(row.parts);
        }
        Some(loaded)
    }
}
