//! Covers the rows and columns of a product with register tiles, and smaller ones at its edges.

use std::rc::Rc;

use tensor_kernel_kir::{Index, Value};

use super::buffers::Buffer;
use super::product_fetch::Fetch;
use super::split::Pass;
use super::stage::{Sink, Stage};
use super::wide::Wide;
use super::words::Words;
use super::{Emitter, Span};
use crate::cost::line_of;
use crate::loops::{Binary, Compare, DType, Pure, Scalar, Type, Var};
use crate::schedule::{Crossing, Product, Tile, Turned};

/// How many tiles of rows are turned over at a time.
const TILES_PER_BAND: i64 = 16;

/// Fewer divisions than this overlap with other work.
const FEWEST_DIVIDED: usize = 12;

type Loop = (Value, Span, Tile);

/// What the current tile of a product does besides taking its terms one by one.
#[derive(Clone, Default)]
pub struct Duties {
    pub fetches: Rc<[Fetch]>,
    pub words: Rc<[Words]>,
    /// Whether it copies to their panels the operands that are packed in passing.
    pub packs: Option<Var>,
    /// The counter of the loop over its terms, while the body of that is being built.
    pub term: Option<Value>,
}

impl Emitter<'_> {
    /// [`Emitter::nested_tiles`] for a product whose panels have been packed.
    pub fn product_tiles(
        &mut self,
        stage: &Stage,
        product: &Product,
        pass: Option<Pass>,
        loops: &[Loop],
        body: &mut dyn FnMut(&mut Self),
    ) {
        let &[ref outer @ .., rows, (vector, columns, tile)] = loops else {
            unreachable!("a product has rows and columns")
        };
        let words = self.words_in(stage, product, pass);
        let idle = self.idle_lanes(product, &words, tile.lanes);
        let [wide, halves, narrow] = self.by_width(columns, tile, idle);
        self.pack_words(product, &words, narrow);
        let limit = self.limit_of(columns, tile);
        let [wide_limit, half_limit] = self.may_mask().map(|may| limit.filter(|_| may));
        let widths = [(wide, tile.copies, wide_limit), (halves, 2, half_limit), (narrow, 1, limit)];
        let (whole, _) = self.whole_tiles(columns, tile);
        let may_repeat = self.limit_of(rows.1, rows.2).is_some();
        let fetches = self.fetches_of(stage, product, rows, columns);
        self.nested_tiles(outer, &mut |emitter| {
            emitter.turned_rows(product, rows, pass, &mut |emitter, number, own| {
                for (width, (span, copies, limit)) in widths.into_iter().enumerate() {
                    let low = product.low_rows.filter(|_| width < product.low_widths);
                    let (tile, length) = (Tile { copies, ..tile }, emitter.length(own));
                    let is_low = match low {
                        Some(low) => emitter.code.compare(Compare::Le, length, low as i64),
                        None => emitter.code.constant(false.into()),
                    };
                    let words = if copies == 1 { words.clone() } else { Rc::default() };
                    let mut row = |emitter: &mut Self| {
                        emitter.step_through(span, tile.size(), |emitter, at| {
                            let code = &mut emitter.code;
                            let is_first = code.compare(Compare::Eq, number, 0);
                            let is_whole = code.compare(Compare::Lt, at, whole.end);
                            let packs = code.and(is_first, is_whole);
                            let duties = Duties {
                                fetches: emitter.fetches_for(&fetches, number, at, tile),
                                words: words.clone(),
                                packs: (width == 0 && !product.packed_in_passing.is_empty())
                                    .then_some(packs),
                                term: None,
                            };
                            let run =
                                |own: &mut Self| own.in_tile(vector, tile, at, limit, &mut *body);
                            emitter.with(|own| &mut own.tile, duties, run)
                        })
                    };
                    let is_needed = emitter.are_occupied(&[span]);
                    emitter.when(is_needed, |emitter| {
                        emitter.either(is_low, |emitter, is_low| {
                            let copies = low.filter(|_| is_low).unwrap_or(rows.2.copies);
                            let end = may_repeat.then_some(own.end);
                            let high = Tile { copies, lanes: 1 };
                            emitter.in_tile(rows.0, high, own.start, end, &mut row);
                            Vec::new()
                        });
                    });
                }
            })
        });
    }

    /// Whether whole tiles, and tiles of two vectors, may have idle lanes. Masks are rare beside the work
    /// if the operand is packed, but processors do not fetch ahead of masked loads.
    fn may_mask(&self) -> [bool; 2] {
        let are_free = self.target.masks_are_free();
        [are_free && !self.version.packs.is_empty(), are_free]
    }

    /// The columns that whole tiles, tiles of two vectors and tiles of one take. The first two may end
    /// with up to `idle` lanes to spare.
    fn by_width(&mut self, columns: Span, tile: Tile, idle: Var) -> [Span; 3] {
        let (mut start, [wide, half]) = (columns.start, self.may_mask());
        let shapes = [(tile.copies, tile.copies > 1, wide), (2, tile.copies > 2, half)];
        let [wide, halves] = shapes.map(|(copies, is_used, may_mask)| {
            let end = if may_mask { self.code.add(columns.end, idle) } else { columns.end };
            let rest = Span { start, end: if is_used { end } else { start } };
            let (whole, _) = self.whole_tiles(rest, Tile { copies, ..tile });
            start = whole.end;
            whole
        });
        [wide, halves, Span { start, ..columns }]
    }

    /// [`Emitter::row_tiles`], in bands for which the product's crossings have been turned over.
    fn turned_rows(
        &mut self,
        product: &Product,
        (counter, rows, tile): Loop,
        pass: Option<Pass>,
        body: &mut dyn FnMut(&mut Self, Var, Span),
    ) {
        let crossings = product.crossings.iter();
        let has_rows =
            |own: &&Crossing| self.buffers[&own.tensor].strides.last() == Some(&1.into());
        let crossings: Vec<&Crossing> = crossings.filter(has_rows).collect();
        if crossings.is_empty() {
            return self.row_tiles(product, rows, tile, body);
        }
        let height = self.code.int(TILES_PER_BAND * tile.size());
        self.pieces(rows, height, |emitter, band| {
            let turned: Vec<Buffer> =
                crossings.iter().map(|own| emitter.turn_band(own, counter, band, pass)).collect();
            let before = emitter.code.sub(band.start, rows.start);
            let before = emitter.code.div(before, tile.size());
            emitter.row_tiles(product, band, tile, &mut |emitter, number, own| {
                let number = emitter.code.add(before, number);
                body(emitter, number, own)
            });
            crossings.iter().for_each(|own| drop(emitter.windows.remove(&own.read)));
            turned.into_iter().for_each(|buffer| emitter.release(buffer));
        });
    }

    /// Sends a read to a copy of a `band` of its rows, in which the terms are adjacent.
    fn turn_band(
        &mut self,
        crossing: &Crossing,
        rows: Value,
        band: Span,
        pass: Option<Pass>,
    ) -> Buffer {
        let Crossing { read, tensor, ref indices, terms: (term, ref extent), axis } = *crossing;
        let terms = match pass {
            Some(pass) if pass.split.counter() == term => pass.turn.rows,
            _ => self.span_of(term, extent),
        };
        let (source, [height, length]) =
            (self.buffers[&tensor].clone(), [band, terms].map(|span| self.length(span)));
        // An odd number of lines in a row spreads the rows over the cache.
        let line = line_of(source.dtype);
        let pitch = self.code.round_up(length, line);
        let pitch = self.code.or(pitch, line);
        let shape = [height, pitch].map(|size| self.name(size));
        let copy = self.allocate(source.dtype, &shape);
        let (first_row, first_term) = (self.name(band.start), self.name(terms.start));
        let corner: Vec<Index> =
            indices.iter().map(|own| own.with(rows, &first_row).with(term, &first_term)).collect();
        let is_read = self.are_occupied(&[terms]);
        self.when(is_read, |emitter| {
            let from = emitter.rows_at(&source, &corner, &source.strides[axis]);
            let to = emitter.rows_at(&copy, &[], &shape[1]);
            emitter.transpose(to, from, [length, height], source.dtype);
        });
        let mut strides = vec![Index::ZERO; indices.len()];
        (strides[axis], strides[indices.len() - 1]) = (1.into(), shape[1].clone());
        let window = Buffer { strides, ..copy.borrowed() };
        self.windows.insert(read, Buffer { offset: -&window.at(&corner).offset, ..window });
        copy
    }

    /// Gives `body` the number and the rows of each tile. The last are low, as far as that saves rows.
    fn row_tiles(
        &mut self,
        product: &Product,
        rows: Span,
        tile: Tile,
        body: &mut dyn FnMut(&mut Self, Var, Span),
    ) {
        let (height, length) = (tile.size(), self.length(rows));
        let code = &mut self.code;
        let (zero, count) = (code.int(0), code.div_ceil(length, height));
        let saved = product.low_rows.map_or(0, |low| height - low as i64);
        let (covered, mut high) = (code.mul(count, height), count);
        if saved > 0 {
            let spare = code.sub(covered, length);
            let low = code.div(spare, saved);
            let others = code.sub(count, low);
            high = code.max(others, 0);
        }
        self.step_through(Span { start: zero, end: count }, 1, |emitter, number| {
            let code = &mut emitter.code;
            let next = code.add(number, 1);
            let [start, end] = [number, next].map(|before| {
                let (low, whole) = (code.sub(before, high), code.mul(before, height));
                let low = code.max(low, 0);
                let less = code.mul(low, saved);
                let skipped = code.sub(whole, less);
                code.add(rows.start, skipped)
            });
            let end = code.min(end, rows.end);
            body(emitter, number, Span { start, end });
        });
    }

    /// Builds the loop over a tile's terms with and without what only some tiles do in it.
    pub fn for_each_duty(&mut self, fold: &dyn Fn(&mut Self) -> Vec<Wide>) -> Vec<Wide> {
        if let Some(packs) = self.tile.packs {
            return self.either(packs, |emitter, packs| {
                let packs = Some(emitter.code.constant(packs.into()));
                emitter.with(|own| &mut own.tile.packs, packs, fold)
            });
        }
        let is_streamed = self.version.product.is_some() && self.version.packs.is_empty();
        let Some((counter, distance)) = self.lookahead.clone().filter(|_| is_streamed) else {
            return fold(self);
        };
        let steps = self.uniform(&distance);
        let looks = self.code.compare(Compare::Gt, steps, 0);
        self.either(looks, |emitter, looks| {
            emitter.looking_ahead(looks.then(|| (counter, distance.clone())), fold)
        })
    }

    /// The floats of a whole register tile over one `divisor`. Nothing hides the time of so many
    /// divisions, and if the divisor is a power of two its reciprocal gives the same bits.
    pub fn quotient_of_tile(&mut self, tile: &Wide, divisor: &Wide) -> Option<Wide> {
        let dtype = self.code.dtype(tile.parts[0]);
        let is_tile = self.version.product.is_some() && tile.parts.len() >= FEWEST_DIVIDED;
        if !is_tile || !dtype.is_float() || divisor.axes != 0 || self.tile.term.is_some() {
            return None;
        }
        let (code, divisor) = (&mut self.code, divisor.only());
        let [one, infinity] = [1.0, f64::INFINITY].map(|own| Scalar::from_float(dtype, own));
        let [one, infinity] = [one, infinity].map(|own| code.constant(own));
        // The bits of infinity are those of the exponent.
        let [bits, exponent] = [divisor, infinity]
            .map(|own| code.pure(Pure::Bitcast(Type::scalar(dtype.unsigned()), own)));
        let (kept, reciprocal) = (code.and(bits, exponent), code.div(one, divisor));
        let is_power = code.compare(Compare::Eq, kept, bits);
        let quotient = |emitter: &mut Self, is_power| {
            let (op, by) =
                if is_power { (Binary::Mul, reciprocal) } else { (Binary::Div, divisor) };
            vec![emitter.binary(op, tile, &by.into())]
        };
        self.either(is_power, quotient).pop()
    }

    /// Computes the reductions of a stage into buffers that the stage then packs.
    pub fn turned_sums(&mut self, stage: &Stage, turned: &Turned) -> Vec<Buffer> {
        self.version = turned.version.clone();
        let (always, mut buffers) = (self.code.constant(true.into()), Vec::new());
        for &sum in &turned.sums.region.results {
            let buffer = self.allocate_points(always, self.kernel.ty(sum).dtype, &[], stage.spans);
            self.buffers.insert(sum, buffer.borrowed());
            buffers.push(buffer);
        }
        let sink = Sink::Store(buffers.iter().map(Buffer::borrowed).collect());
        let sums = Stage { nest: &turned.sums, spans: stage.spans, sink };
        self.run_version(&sums, &turned.version, None);
        buffers
    }

    /// Memory for the `points` of a stage at each of `outer`, in the order in which its version stores.
    pub fn allocate_points(
        &mut self,
        needed: Var,
        dtype: DType,
        outer: &[Span],
        points: &[Span],
    ) -> Buffer {
        let order =
            self.version.stored_order.clone().unwrap_or_else(|| (0..points.len()).collect());
        let stored: Vec<Span> = order.iter().map(|&axis| points[axis]).collect();
        let mut buffer = self.allocate_spans_if(needed, dtype, &[outer, &stored].concat());
        for (axis, stride) in order.into_iter().zip(buffer.strides[outer.len()..].to_vec()) {
            buffer.strides[outer.len() + axis] = stride;
        }
        buffer
    }
}
