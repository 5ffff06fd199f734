//! Writes large results past the caches, which saves reading what they replace.

use tensor_kernel_kir::{Inst, Op};

use super::{Emitter, Span};
use crate::loops::{Compare, Var};
use crate::schedule::Tile;

/// A smaller result may still be in cache when its caller reads it.
const FEWEST_BYTES: i64 = 8 << 20;
/// The ends of a row are stored as usual, which holds up the stream.
const SHORTEST_ROW_BYTES: i64 = 64 << 10;
/// The narrowest vector that can be streamed.
const NARROWEST_BYTES: usize = 16;

/// Whether stores go past the caches.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Streams {
    #[default]
    Never,
    /// Those of long rows do, if this is true.
    If(Var),
    /// Those of the tile that is being built do.
    Now,
}

impl Emitter<'_> {
    /// Whether the stores of a nest should be streamed: it makes a large result that nothing reads.
    pub fn streams_of(&mut self, inst: &Inst, spans: &[Span]) -> Streams {
        let (Op::Build(_), &[result]) = (&inst.op, inst.results.as_slice()) else {
            return Streams::Never;
        };
        if !self.target.has_streaming_stores() || !self.kernel.results().contains(&result) {
            return Streams::Never;
        }
        let mut uses = 0;
        self.kernel.body.for_each_use(&mut |value| uses += usize::from(value == result));
        if uses > 1 {
            return Streams::Never;
        }
        let bytes = self.work_over(spans, self.kernel.ty(result).dtype.bytes() as f64);
        let fewest = self.scheduler.shuffle.tunable_bytes("streamed_bytes", FEWEST_BYTES);
        let fewest = self.scheduler.shuffle.pick(fewest, &[0]);
        Streams::If(self.code.compare(Compare::Ge, bytes, fewest as f64))
    }

    /// Runs `body`, whose whole tiles cover `span` and store aligned vectors.
    pub fn streaming(&mut self, span: Span, tile: Tile, mut body: impl FnMut(&mut Self)) {
        let bytes = self.ends.aligns.as_ref().map_or(0, |(buffer, _)| buffer.dtype.bytes());
        let (Streams::If(is_large), true) =
            (self.ends.streams, tile.lanes * bytes >= NARROWEST_BYTES)
        else {
            return body(self);
        };
        // A row of fewer vectors is not aligned.
        let aligned = super::rows::SHORTEST_ALIGNED * tile.lanes as i64;
        let shortest = self.scheduler.shuffle.pick(SHORTEST_ROW_BYTES / bytes as i64, &[aligned]);
        let length = self.length(span);
        let is_long = self.code.compare(Compare::Ge, length, shortest);
        let streams = self.code.and(is_large, is_long);
        self.either(streams, |emitter, streams| {
            let now = if streams { Streams::Now } else { Streams::Never };
            emitter.with(|own| &mut own.ends.streams, now, &mut body);
            if streams {
                emitter.code.push(crate::loops::Op::Fence, &[]);
            }
            Vec::new()
        });
    }
}
