//! Computes a band in square tiles, whose operands are turned over in registers and used at once. All
//! its streams of memory then overlap, which they do not if a panel comes between.

use tensor_kernel_kir::Index;

use super::panels::column_stride;
use super::stage::Stage;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::loops::{Compare, Var};
use crate::schedule::{Pack, Tile};

impl Emitter<'_> {
    /// Computes `spans` in squares if they fit, and otherwise by `usual`.
    pub fn in_squares_or(
        &mut self,
        stage: &Stage,
        spans: &[Span],
        mut usual: impl FnMut(&mut Self),
    ) {
        let (version, counters) = (self.version.clone(), &stage.nest.region.params);
        let stride =
            |pack: &Pack| column_stride(&self.buffers[&pack.tensor], pack, version.vector?);
        let (&[ref others @ .., rows, columns], true, Some(strides)) = (
            version.inner.as_slice(),
            version.in_squares && !self.reads_what_it_writes(stage),
            version.packs.iter().map(stride).collect::<Option<Vec<_>>>(),
        ) else {
            return usual(self);
        };
        let lanes = version.tile(counters[columns]).lanes;
        let [height, width] = [rows, columns].map(|axis| self.length(spans[axis]));
        let shorter = self.code.min(height, width);
        let fit = self.code.compare(Compare::Ge, shorter, lanes as i64);
        self.either(fit, |emitter, fit| {
            if !fit {
                usual(emitter);
                return Vec::new();
            }
            emitter.nested_tiles(&emitter.loops(stage, others, spans), &mut |emitter| {
                emitter.overlapping_steps(spans[rows], lanes, |emitter, row| {
                    emitter.overlapping_steps(spans[columns], lanes, |emitter, column| {
                        emitter.square(stage, spans, [(rows, row), (columns, column)], &strides)
                    })
                })
            });
            Vec::new()
        });
    }

    /// Covers `span` with whole steps, of which the last may overlap the one before.
    fn overlapping_steps(&mut self, span: Span, step: usize, mut body: impl FnMut(&mut Self, Var)) {
        let last = self.code.sub(span.end, step as i64);
        self.step_through(span, step as i64, |emitter, at| {
            let at = emitter.code.min(at, last);
            body(emitter, at)
        });
    }

    /// The square at a `corner` of two axes. `strides` has that between the rows of each packed read.
    fn square(
        &mut self,
        stage: &Stage,
        spans: &[Span],
        corner: [(usize, Var); 2],
        strides: &[Index],
    ) {
        let [(rows, row), (columns, column)] =
            corner.map(|(axis, at)| (stage.nest.region.params[axis], at));
        let version = self.version.clone();
        let lanes = version.tile(columns).lanes;
        self.bind(&[rows, columns], vec![row.into(), column.into()]);
        for (pack, stride) in version.packs.iter().zip(strides) {
            let source = self.buffers[&pack.tensor].clone();
            let square = self.rows_at(&source, &pack.indices, stride);
            let parts = self.load_square(square, lanes, source.dtype);
            self.turned.insert(pack.read, Wide { axes: 0b11, parts });
        }
        let (tall, wide) = (Tile { copies: lanes, lanes: 1 }, Tile { copies: 1, lanes });
        self.in_tile(rows, tall, row, None, |emitter| {
            emitter.in_tile(columns, wide, column, None, |emitter| emitter.whole_tile(stage, spans))
        });
        self.turned.clear();
    }
}
