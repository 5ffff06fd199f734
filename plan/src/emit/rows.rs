//! Covers a loop with tiles: whole ones, and what is left at either end.

use tensor_kernel_kir::{Index, Nest, Value};

use super::buffers::Buffer;
use super::stage::Stage;
use super::streams::Streams;
use super::{Emitter, Span};
use crate::loops::{Binary, Compare, DType, Pure, Var};
use crate::schedule::{Join, Piece, RowJoin, Tile};

/// The fewest vectors in a row for which aligning them is worth one more.
pub const SHORTEST_ALIGNED: i64 = 8;

/// What the vector loop that is about to be built may do about its ends.
#[derive(Clone, Default)]
pub struct Ends {
    /// Where it stores, if it should align that.
    pub aligns: Option<(Buffer, Vec<Index>)>,
    /// Whether it may compute a point twice rather than mask, which stalls loads of what lies beside.
    pub overlap: bool,
    /// Whether it takes ever narrower vectors rather than mask, where it cannot compute a point twice.
    pub narrows: bool,
    pub streams: Streams,
}

impl Emitter<'_> {
    /// Builds `body` so that it covers `span`, which is not negative, a tile at a time.
    fn tiles(&mut self, counter: Value, span: Span, tile: Tile, body: &mut dyn FnMut(&mut Self)) {
        let limit = self.limit_of(span, tile);
        let length = self.length(span);
        let is_lone = self.code.as_int(length).is_some_and(|length| length <= tile.lanes as i64);
        if tile.lanes == 1
            || limit.is_none()
            || (is_lone && !self.ends.narrows)
            || (self.version.masks_throughout && tile.copies == 1)
        {
            return self.run_tiles(counter, span, tile, limit, body);
        }
        let Some(head) = self.head_before_alignment(counter, span, tile) else {
            let (whole, rest) = self.whole_tiles(span, tile);
            self.run_tiles(counter, whole, tile, None, body);
            return self.leftover(counter, rest, span, tile, body);
        };
        let start = self.code.add(span.start, head);
        let (whole, rest) = self.whole_tiles(Span { start, ..span }, tile);
        // The head and the rest share one copy of the narrow loop.
        let (is_aligned, both) = (self.code.compare(Compare::Eq, head, 0), self.code.int(2));
        let phases = Span { start: self.code.cast(is_aligned, DType::I64), end: both };
        self.step_through(phases, 1, |emitter, phase| {
            let is_rest = emitter.code.compare(Compare::Eq, phase, 1);
            emitter.when(is_rest, |emitter| {
                emitter
                    .streaming(whole, tile, |own| own.run_tiles(counter, whole, tile, None, body))
            });
            let part = Span {
                start: emitter.code.select(is_rest, rest.start, span.start),
                end: emitter.code.select(is_rest, rest.end, start),
            };
            emitter.leftover(counter, part, span, tile, body);
        });
    }

    fn run_tiles(
        &mut self,
        counter: Value,
        span: Span,
        tile: Tile,
        limit: Option<Var>,
        body: &mut dyn FnMut(&mut Self),
    ) {
        self.step_through(span, tile.size(), |emitter, at| {
            emitter.in_tile(counter, tile, at, limit, &mut *body)
        });
    }

    /// Covers `part` of `span` a vector at a time.
    fn leftover(
        &mut self,
        counter: Value,
        part: Span,
        span: Span,
        tile: Tile,
        body: &mut dyn FnMut(&mut Self),
    ) {
        let (single, length) = (Tile { copies: 1, ..tile }, self.length(span));
        if self.ends.narrows {
            return self.in_narrowing_vectors(counter, part, single, body);
        }
        let (limit, last) = (self.limit_of(part, single), self.code.add(span.end, -single.size()));
        let overlaps = match self.ends.overlap && limit.is_some() {
            true => self.code.compare(Compare::Ge, length, single.size()),
            false => self.code.constant(false.into()),
        };
        self.either(overlaps, |emitter, overlaps| {
            emitter.step_through(part, single.size(), |emitter, at| {
                let (at, limit) =
                    if overlaps { (emitter.code.min(at, last), None) } else { (at, limit) };
                emitter.in_tile(counter, single, at, limit, &mut *body);
            });
            Vec::new()
        });
    }

    /// Covers `span` with whole vectors, and then with one for each bit of what is left.
    fn in_narrowing_vectors(
        &mut self,
        counter: Value,
        span: Span,
        tile: Tile,
        body: &mut dyn FnMut(&mut Self),
    ) {
        let (whole, rest) = self.whole_tiles(span, tile);
        self.run_tiles(counter, whole, tile, None, body);
        let left = self.length(rest);
        for lanes in (0..tile.lanes.ilog2()).rev().map(|bit| 1_usize << bit) {
            let (own, wider) =
                (self.code.and(left, lanes as i64), self.code.and(left, -2 * lanes as i64));
            let (is_wanted, at) =
                (self.code.compare(Compare::Ne, own, 0), self.code.add(rest.start, wider));
            self.when(is_wanted, |emitter| {
                emitter.in_tile(counter, Tile { copies: 1, lanes }, at, None, &mut *body)
            });
        }
    }

    /// How many iterations to take apart so that the stores of the others do not straddle cache lines.
    pub fn head_before_alignment(&mut self, counter: Value, span: Span, tile: Tile) -> Option<Var> {
        let (buffer, indices) = self.ends.aligns.clone().filter(|_| self.axes.is_empty())?;
        let offset = buffer.at(&indices).offset;
        let (length, bytes) = (self.length(span), buffer.dtype.bytes());
        let vectors = if self.aligned_bases.contains(&buffer.base) { 2 } else { SHORTEST_ALIGNED };
        if offset.linear_in(counter)?.0 != 1.into()
            || self.code.as_int(length).is_some_and(|length| length < vectors * tile.lanes as i64)
        {
            return None;
        }
        self.bind(&[counter], vec![span.start.into()]);
        let offset = self.uniform(&offset);
        let code = &mut self.code;
        let address = code.offset(buffer.base, offset, bytes);
        let address = code.pure(Pure::AddressBits(address));
        let address = code.cast(address, DType::I64);
        let element = code.binary(Binary::Shr, address, i64::from(bytes.ilog2()));
        let ahead = code.sub(0, element);
        let (head, is_long) = (
            code.and(ahead, tile.lanes as i64 - 1),
            code.compare(Compare::Ge, length, vectors * tile.lanes as i64),
        );
        Some(code.select(is_long, head, 0))
    }

    /// [`Emitter::tiles`] for nested loops, outermost first.
    pub fn nested_tiles(&mut self, loops: &[(Value, Span, Tile)], body: &mut dyn FnMut(&mut Self)) {
        match loops.split_first() {
            Some((&(counter, span, tile), inner)) => {
                self.tiles(counter, span, tile, &mut |emitter| emitter.nested_tiles(inner, body));
            }
            None => body(self),
        }
    }

    /// Computes a stage over `loops`, the last of which runs through each of `pieces` in turn.
    pub fn rows_in_pieces(
        &mut self,
        stage: &Stage,
        spans: &[Span],
        loops: &[(Value, Span, Tile)],
        pieces: &[Piece],
    ) {
        let (&(counter, row, tile), outer) = loops.split_last().expect("one loop has lanes");
        self.nested_tiles(outer, &mut |emitter| {
            let mut start = row.start;
            for Piece { nest, end } in pieces {
                let end = end.as_ref().map_or(row.end, |end| emitter.uniform(end));
                let (end, stage) =
                    (emitter.code.clamp(end, start, row.end), Stage { nest, ..stage.clone() });
                emitter.tiles(counter, Span { start, end }, tile, &mut |own| {
                    own.whole_tile(&stage, spans)
                });
                start = end;
            }
        });
    }

    /// The spans of a nest, with the last running on through each that lies end to end with it, in
    /// what the nest reads and in `written`.
    pub fn joined(&mut self, nest: &Nest, spans: &[Span], written: &[Buffer]) -> Vec<Span> {
        match nest.region.params.last().and_then(|last| self.version.joins.get(last)).cloned() {
            Some(join) => self.joined_by(&join, spans, written),
            None => spans.to_vec(),
        }
    }

    pub fn joined_by(&mut self, join: &Join, spans: &[Span], written: &[Buffer]) -> Vec<Span> {
        let mut spans = spans.to_vec();
        let buffers: Vec<Buffer> = join
            .tensors
            .iter()
            .map(|tensor| &self.buffers[tensor])
            .chain(written)
            .cloned()
            .collect();
        let (last, mut joins, mut step) =
            (spans.len() - 1, self.are_occupied(&spans), self.code.int(1));
        for back in 0..join.loops {
            for buffer in &buffers {
                let stride = self.uniform(&buffer.strides[buffer.strides.len() - 1 - back]);
                let fits = self.code.compare(Compare::Eq, stride, step);
                joins = self.code.and(joins, fits);
            }
            let (own, length) = (spans[last - back], self.length(spans[last - back]));
            step = self.code.mul(step, length);
            if back > 0 {
                let (one_row, whole) =
                    (self.code.add(own.start, 1), self.code.add(spans[last].start, step));
                spans[last - back].end = self.code.select(joins, one_row, own.end);
                spans[last].end = self.code.select(joins, whole, spans[last].end);
            }
        }
        spans
    }

    /// Applies the version's [`RowJoin`], if it has one.
    pub fn join_batch(&mut self, spans: &mut [Span], written: &[Buffer]) {
        let Some(RowJoin { axis, tensors }) = self.version.row_join.clone() else { return };
        let read = tensors.iter().map(|(tensor, axis)| (self.buffers[tensor].clone(), *axis));
        let buffers: Vec<_> =
            read.chain(written.iter().map(|buffer| (buffer.clone(), axis))).collect();
        let (batch, rows) = (spans[axis - 1], spans[axis]);
        let (count, length, mut joins) =
            (self.length(batch), self.length(rows), self.are_occupied(spans));
        for (buffer, axis) in buffers {
            let [outer, inner] = [axis - 1, axis].map(|axis| self.uniform(&buffer.strides[axis]));
            let whole = self.code.mul(inner, length);
            let fits = self.code.compare(Compare::Eq, outer, whole);
            joins = self.code.and(joins, fits);
        }
        let (all, one) = (self.code.mul(count, length), self.code.add(batch.start, 1));
        let all = self.code.add(rows.start, all);
        spans[axis - 1].end = self.code.select(joins, one, batch.end);
        spans[axis].end = self.code.select(joins, all, rows.end);
    }
}
