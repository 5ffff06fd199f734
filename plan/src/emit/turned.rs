//! What a product turns over besides the operand that it packs: its rows, or its results.

use tensor_kernel_kir::{Index, Value};

use super::buffers::Buffer;
use super::products::Loop;
use super::split::Pass;
use super::stage::{Sink, Stage};
use super::{Emitter, Span};
use crate::cost::line_of;
use crate::loops::{Compare, DType, Var};
use crate::schedule::{Crossing, Product, Turned};

/// How many tiles of rows are turned over at a time.
const TILES_PER_BAND: i64 = 16;

/// A narrower strip uses each row too seldom to pay for that.
const FEWEST_COLUMNS: i64 = 224;

impl Emitter<'_> {
    /// [`Emitter::row_tiles`], in bands for which the product's crossings have been turned over.
    pub fn turned_rows(
        &mut self,
        product: &Product,
        (counter, rows, tile): Loop,
        columns: Span,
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
        let (columns, fewest) =
            (self.length(columns), self.scheduler.shuffle.pick(FEWEST_COLUMNS, &[0]));
        let pays = self.code.compare(Compare::Ge, columns, fewest);
        let height = self.code.int(TILES_PER_BAND * tile.size());
        self.pieces(rows, height, |emitter, band| {
            let turned: Vec<Buffer> = crossings
                .iter()
                .map(|own| emitter.turn_band(own, (counter, band), pass, pays))
                .collect();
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

    /// Sends a read to a copy of a `band` of its rows, in which the terms are adjacent, if that `pays`.
    fn turn_band(
        &mut self,
        crossing: &Crossing,
        (rows, band): (Value, Span),
        pass: Option<Pass>,
        pays: Var,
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
        let copy = self.allocate_if(pays, source.dtype, &shape);
        let (first_row, first_term) = (self.name(band.start), self.name(terms.start));
        let corner: Vec<Index> =
            indices.iter().map(|own| own.with(rows, &first_row).with(term, &first_term)).collect();
        let is_read = self.are_occupied(&[terms]);
        let is_read = self.code.and(is_read, pays);
        self.when(is_read, |emitter| {
            let from = emitter.rows_at(&source, &corner, &source.strides[axis]);
            let to = emitter.rows_at(&copy, &[], &shape[1]);
            emitter.transpose(to, from, [length, height], source.dtype);
        });
        let mut strides = vec![Index::ZERO; indices.len()];
        (strides[axis], strides[indices.len() - 1]) = (1.into(), shape[1].clone());
        let window = Buffer { strides, ..copy.borrowed() };
        let window = Buffer { offset: -&window.at(&corner).offset, ..window };
        let either = self.one_of(pays, &window, &source);
        self.windows.insert(read, either);
        copy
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
