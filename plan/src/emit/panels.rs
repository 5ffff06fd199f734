//! Packing: a block of an operand is copied into the order in which tiles will read it.

use tensor_kernel_kir::{Index, Value};

use super::buffers::Buffer;
use super::transpose::WIDEST_TRANSPOSE;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::cost::LONGEST_SHUFFLED_STRIDE;
use crate::loops::{Binary, Compare, Var};
use crate::schedule::{Pack, Tile};

/// How many rows ahead of those being packed to prefetch.
const ROWS_AHEAD: i64 = 8;

/// A packed operand. Its axes are the tile along the vector axis, the pack's loops, and the lane.
#[derive(Clone)]
pub struct Panel {
    buffer: Buffer,
    /// The indices of the middle axes.
    loops: Vec<Index>,
    /// Where the block starts along the vector axis, and how much of that axis a tile covers.
    start: Var,
    width: i64,
}

impl Emitter<'_> {
    /// Packs the elements that lie in `columns` of the vector axis; `span_of` gives the other loops.
    pub fn pack(&mut self, pack: &Pack, columns: Span, span_of: &dyn Fn(Value) -> Option<Span>) {
        let vector = self.version.vector.expect("only a vector axis is packed");
        let tile = self.version.tile(vector);
        let mut spans = |loops: &[(Value, Index)]| -> Vec<(Value, Span, Tile)> {
            let span = |(counter, extent): &(Value, Index)| {
                (*counter, span_of(*counter).unwrap_or_else(|| self.whole(extent)), Tile::SINGLE)
            };
            loops.iter().map(span).collect()
        };
        let (mut loops, around) = (spans(&pack.loops), spans(&pack.other_loops));
        let length = self.length(columns);
        let (zero, tiles, width) =
            (self.code.int(0), self.code.div_ceil(length, tile.size()), self.code.int(tile.size()));
        let middle = loops.iter().map(|&(_, span, _)| span);
        let shape: Vec<Span> = [Span { start: zero, end: tiles }]
            .into_iter()
            .chain(middle)
            .chain([Span { start: zero, end: width }])
            .collect();
        let source = self.buffers[&pack.tensor].clone();
        // The read is known to be in range only where it would have run.
        let is_read = self.are_occupied(
            &loops.iter().chain(&around).map(|&(_, span, _)| span).collect::<Vec<_>>(),
        );
        let buffer = self.allocate_spans_if(is_read, source.dtype, &shape);
        let indices = pack.loops.iter().map(|&(counter, _)| counter.into()).collect();
        let panel = Panel { buffer, loops: indices, start: columns.start, width: tile.size() };
        let turned =
            pack.along.and_then(|along| loops.iter().position(|&(counter, ..)| counter == along));
        let turned = turned
            .filter(|_| tile.lanes <= WIDEST_TRANSPOSE)
            .map(|position| loops.remove(position));
        if turned.is_none() {
            let is_adjacent = pack.indices.last().is_some_and(|index| index.mentions(vector));
            loops.push((
                vector,
                columns,
                if is_adjacent { tile } else { Tile { copies: 1, ..tile } },
            ));
        }
        self.when(is_read, |emitter| {
            let read = &mut |emitter: &mut Self| emitter.load(&source, &pack.indices);
            let write = &mut |emitter: &mut Self, elements: &Wide| {
                emitter.in_panel(&panel, |emitter, indices| {
                    emitter.store(&panel.buffer, indices, elements)
                });
            };
            emitter.nested_tiles(&loops, &mut |emitter| match turned {
                Some((along, rows, _)) => {
                    let length = emitter.length(rows);
                    let is_short =
                        emitter.code.compare(Compare::Le, length, LONGEST_SHUFFLED_STRIDE);
                    emitter.either(is_short, |emitter, is_short| {
                        if !is_short {
                            emitter.transposing(
                                (vector, columns),
                                (along, rows),
                                tile.lanes,
                                read,
                                write,
                            );
                            return Vec::new();
                        }
                        // A square tile would be mostly empty, and such short rows usually lie end to end.
                        emitter.expects_records = true;
                        let loops = [
                            (along, rows, Tile::SINGLE),
                            (vector, columns, Tile { copies: 1, ..tile }),
                        ];
                        emitter.nested_tiles(&loops, &mut |emitter| {
                            let elements = read(emitter);
                            write(emitter, &elements);
                        });
                        emitter.expects_records = false;
                        Vec::new()
                    });
                }
                None => {
                    emitter.lookahead =
                        pack.loops.first().map(|&(counter, _)| (counter, ROWS_AHEAD.into()));
                    let elements = read(emitter);
                    emitter.lookahead = None;
                    write(emitter, &elements);
                }
            });
        });
        self.panels.insert(pack.read, panel);
    }

    pub fn release_panels(&mut self, packs: &[Pack]) {
        for pack in packs {
            if let Some(panel) = self.panels.remove(&pack.read) {
                self.release(panel.buffer);
            }
        }
    }

    /// The elements of a read, if it has been packed.
    pub fn load_packed(&mut self, read: Value) -> Option<Wide> {
        let panel = self.panels.get(&read)?.clone();
        Some(self.in_panel(&panel, |emitter, indices| emitter.load(&panel.buffer, indices)))
    }

    /// Gives `access` the current tile's indices in a panel. Panels hold whole vectors, so it
    /// runs without masks.
    fn in_panel<T>(&mut self, panel: &Panel, access: impl FnOnce(&mut Self, &[Index]) -> T) -> T {
        let number = self.vector_bit().ilog2() as usize;
        let (counter, first) = (self.axes[number].counter, self.axes[number].firsts[0]);
        let along = self.code.sub(first, panel.start);
        let tile = self.code.binary(Binary::Shr, along, i64::from(panel.width.ilog2()));
        let tile = self.name(tile);
        let lane = Index::from(counter) - self.name(panel.start) - &tile * panel.width;
        let (tail, mask) = (self.axes[number].tail.take(), self.mask.take());
        let result = access(self, &[&[tile], panel.loops.as_slice(), &[lane]].concat());
        (self.axes[number].tail, self.mask) = (tail, mask);
        result
    }
}
