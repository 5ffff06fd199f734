//! Packing: a block of an operand is copied into the order in which tiles will read it.

use std::rc::Rc;

use tensor_kernel_kir::{Index, Nest, Value};

use super::buffers::Buffer;
use super::product_fetch::NextBlock;
use super::stage::{Sink, Stage};
use super::wide::Wide;
use super::{Emitter, Span};

use crate::loops::{Binary, Compare, Var};
use crate::schedule::{Pack, Tile};

/// How many rows ahead of those being packed to prefetch.
const ROWS_AHEAD: i64 = 8;

/// How many channels of windows are packed at a time, so that what they write stays in cache.
const WINDOWS_PER_BLOCK: i64 = 12;

/// A packed operand. Its axes are the tile along the vector axis, the pack's loops, and the lane.
#[derive(Clone)]
pub struct Panel {
    buffer: Buffer,
    /// The indices of the middle axes.
    loops: Vec<Index>,
    /// Where the block starts along the vector axis.
    start: Var,
    /// How much of that axis a tile covers, unless the panel is one tile with whole rows.
    width: Option<i64>,
    pub next: Option<Rc<NextBlock>>,
    /// Where its whole tiles come from, if the first tiles to use them are to copy them.
    source: Option<(Buffer, Vec<Index>)>,
}

/// How far a packed read moves with `vector`, if it reads a matrix whose rows run along another loop.
pub fn column_stride(source: &Buffer, pack: &Pack, vector: Value) -> Option<Index> {
    let (along, (stride, rest)) = (pack.along?, source.at(&pack.indices).offset.linear_in(vector)?);
    (rest.linear_in(along)?.0 == 1.into() && !stride.mentions(along)).then_some(stride)
}

impl Emitter<'_> {
    /// Packs the elements that lie in `columns` of the vector axis; `span_of` gives the other loops.
    pub fn pack(
        &mut self,
        nest: &Nest,
        pack: &Pack,
        columns: Span,
        span_of: &dyn Fn(Value) -> Option<Span>,
    ) {
        let vector = self.version.vector.expect("only a vector axis is packed");
        let tile = self.version.tile(vector);
        let mut spans = |loops: &[(Value, Index)]| -> Vec<(Value, Span, Tile)> {
            let span = |(counter, extent): &(Value, Index)| {
                (
                    *counter,
                    span_of(*counter).unwrap_or_else(|| self.span_of(*counter, extent)),
                    Tile::SINGLE,
                )
            };
            loops.iter().map(span).collect()
        };
        let (mut loops, around) = (spans(&pack.loops), spans(&pack.other_loops));
        let length = self.length(columns);
        let tile_width = self.version.band.is_none().then_some(tile.size());
        let (zero, width) = (
            self.code.int(0),
            match tile_width {
                Some(width) => self.code.int(width),
                None => self.code.round_up(length, tile.size()),
            },
        );
        let tiles = tile_width.map_or(self.code.int(1), |width| self.code.div_ceil(length, width));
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
        let next = self.next_block(pack, &loops, length).map(Rc::new);
        let product = self.version.product.as_ref();
        let in_passing = product.is_some_and(|own| own.packed_in_passing.contains(&pack.read));
        let panel = Panel {
            buffer,
            loops: indices,
            start: columns.start,
            width: tile_width,
            next,
            source: in_passing.then(|| (source.clone(), pack.indices.clone())),
        };
        let columns = if in_passing { self.whole_tiles(columns, tile).1 } else { columns };
        let along = loops.iter().position(|&(counter, ..)| Some(counter) == pack.along);
        let turned = along.zip(column_stride(&source, pack, vector));
        let has_columns = self.are_occupied(&[columns]);
        let is_read = self.code.and(is_read, has_columns);
        self.when(is_read, |emitter| {
            if emitter
                .version
                .joins
                .get(&vector)
                .is_some_and(|join| join.packed.contains(&pack.read))
            {
                let block = emitter.code.int(WINDOWS_PER_BLOCK);
                return emitter.pieces(loops[0].1, block, |emitter, block| {
                    loops[0].1 = block;
                    emitter.pieces(columns, width, |emitter, columns| {
                        emitter.pack_rows(nest, pack, &panel, columns, &loops)
                    })
                });
            }
            if let Some((along, stride)) = &turned {
                let strides = loops
                    .iter()
                    .map(|&(counter, ..)| source.at(&pack.indices).offset.linear_in(counter));
                let strides: Vec<_> =
                    strides.map(|linear| linear.map(|(stride, _)| stride)).collect();
                let (counter, rows, _) = loops[*along];
                let length = match along + 1 == loops.len() {
                    true => emitter.join_rows(&mut loops, &strides),
                    false => emitter.length(loops.remove(*along).1),
                };
                return emitter.nested_tiles(&loops, &mut |emitter| {
                    emitter.pieces(columns, width, |emitter, columns| {
                        emitter.bind(
                            &[counter, vector],
                            vec![rows.start.into(), columns.start.into()],
                        );
                        let corner =
                            [vec![emitter.tile_number(&panel, columns.start)], panel.loops.clone()]
                                .concat();
                        let to = emitter.rows_at(
                            &panel.buffer,
                            &corner,
                            &panel.buffer.strides[along + 1],
                        );
                        let (from, count) = (
                            emitter.rows_at(&source, &pack.indices, stride),
                            emitter.length(columns),
                        );
                        emitter.transpose(to, from, [count, length], source.dtype);
                    })
                });
            }
            let is_adjacent = pack.indices.last().is_some_and(|index| index.mentions(vector));
            loops.push((
                vector,
                columns,
                if is_adjacent { tile } else { Tile { copies: 1, ..tile } },
            ));
            emitter.nested_tiles(&loops, &mut |emitter| {
                let ahead = pack.loops.first().map(|&(counter, _)| (counter, ROWS_AHEAD.into()));
                let elements =
                    emitter.looking_ahead(ahead, |emitter| emitter.load(&source, &pack.indices));
                emitter.in_panel(&panel, |emitter, indices| {
                    emitter.store(&panel.buffer, indices, &elements)
                });
            });
        });
        self.panels.insert(pack.read, panel);
    }

    /// Packs one tile of an axis that runs through the nest's last two, a piece of a row at a time.
    fn pack_rows(
        &mut self,
        nest: &Nest,
        pack: &Pack,
        panel: &Panel,
        columns: Span,
        loops: &[(Value, Span, Tile)],
    ) {
        let (&[.., row_counter, vector], [.., row]) =
            (nest.region.params.as_slice(), nest.extents.as_slice())
        else {
            unreachable!("two loops are joined")
        };
        let (source, tile) =
            (self.buffers[&pack.tensor].clone(), Tile { copies: 1, ..self.version.tile(vector) });
        let (row, first_row, mut loops) =
            (self.whole(row), self.scalar(row_counter), loops.to_vec());
        if let Some((_, span, tile)) = loops.last_mut() {
            let length = self.length(*span);
            tile.copies =
                self.code.as_int(length).filter(|length| (1..8).contains(length)).unwrap_or(1)
                    as usize;
        }
        let rows = Span {
            start: self.code.div(columns.start, row.end),
            end: self.code.div_ceil(columns.end, row.end),
        };
        let corner = [vec![self.tile_number(panel, columns.start)], panel.loops.clone()].concat();
        self.step_through(rows, 1, |emitter, number| {
            let code = &mut emitter.code;
            let (before, own_row) = (code.mul(number, row.end), code.add(first_row.only(), number));
            let [start, end] = [columns.start, columns.end].map(|column| code.sub(column, before));
            // Vectors are aligned in the panel, so the first of a row may start before it.
            let skipped = code.sub(0, start);
            let skipped = code.max(skipped, 0);
            let skipped = code.and(skipped, -tile.size());
            let piece = Span { start: code.add(start, skipped), end: code.min(end, row.end) };
            emitter.bind(&[row_counter], vec![own_row.into()]);
            let place = [corner.clone(), vec![Index::from(vector) - emitter.name(start)]].concat();
            emitter.step_through(piece, tile.size(), |emitter, at| {
                emitter.in_tile(vector, tile, at, Some(piece.end), |emitter| {
                    let zero = emitter.code.int(0).into();
                    let has_begun = emitter.compare(Compare::Ge, &emitter.scalar(vector), &zero);
                    let active = emitter.where_active(&has_begun);
                    emitter.masked(active, false, |emitter| {
                        emitter.nested_tiles(&loops, &mut |emitter| {
                            let elements = emitter.load(&source, &pack.indices);
                            emitter.store(&panel.buffer, &place, &elements);
                        })
                    })
                })
            });
        });
        self.bind(&[row_counter], vec![first_row]);
    }

    pub fn release_panels(&mut self, packs: &[Pack]) {
        for pack in packs {
            if let Some(panel) = self.panels.remove(&pack.read) {
                self.release(panel.buffer);
            }
        }
    }

    /// Does a stage that only moves elements, and turns a band of them over, with no panel between.
    pub fn moves_band(&mut self, stage: &Stage, spans: &[Span]) -> Option<()> {
        let (version, region) = (self.version.clone(), &stage.nest.region);
        let (Sink::Store(buffers), [pack], Some((band, _))) =
            (&stage.sink, version.packs.as_slice(), version.band)
        else {
            return None;
        };
        let (vector, along, source) =
            (version.vector?, region.params[band], self.buffers[&pack.tensor].clone());
        let axis = region.params.iter().position(|&counter| counter == vector)?;
        if region.results != [pack.read]
            || region.body.len() > 1
            || buffers[0].strides[axis] != 1.into()
        {
            return None;
        }
        let stride = column_stride(&source, pack, vector)?;
        let others: Vec<usize> =
            version.inner.iter().copied().filter(|&other| other != band && other != axis).collect();
        self.bind(&[along, vector], vec![spans[band].start.into(), spans[axis].start.into()]);
        let sizes = [axis, band].map(|axis| self.length(spans[axis]));
        self.nested_tiles(&self.loops(stage, &others, spans), &mut |emitter| {
            let to = emitter.rows_at(&buffers[0], &stage.point(), &buffers[0].strides[band]);
            let from = emitter.rows_at(&source, &pack.indices, &stride);
            emitter.transpose(to, from, sizes, source.dtype);
        });
        Some(())
    }

    /// The elements of a read, if it has been packed.
    pub fn load_packed(&mut self, read: Value) -> Option<Wide> {
        let panel = self.panels.get(&read)?.clone();
        let is_first = self.tile.packs.is_some_and(|packs| self.code.as_int(packs) == Some(1));
        if let Some((source, indices)) = panel.source.as_ref().filter(|_| is_first) {
            let elements = self.unmasked(|emitter| emitter.load(source, indices));
            self.store_packed(read, &elements);
            return Some(elements);
        }
        Some(self.in_panel(&panel, |emitter, indices| emitter.load(&panel.buffer, indices)))
    }

    pub fn store_packed(&mut self, read: Value, elements: &Wide) {
        let panel = self.panels[&read].clone();
        self.in_panel(&panel, |emitter, indices| emitter.store(&panel.buffer, indices, elements));
    }

    /// Which of a panel's tiles holds this place on the vector axis.
    fn tile_number(&mut self, panel: &Panel, place: Var) -> Index {
        let Some(width) = panel.width else { return Index::ZERO };
        let along = self.code.sub(place, panel.start);
        let tile = self.code.binary(Binary::Shr, along, i64::from(width.ilog2()));
        self.name(tile)
    }

    /// Gives `access` the current tile's indices in a panel. Panels hold whole vectors, so it
    /// runs without masks.
    fn in_panel<T>(&mut self, panel: &Panel, access: impl FnOnce(&mut Self, &[Index]) -> T) -> T {
        let number = self.vector_bit().ilog2() as usize;
        let (counter, first) = (self.axes[number].counter, self.axes[number].firsts[0]);
        let tile = self.tile_number(panel, first);
        let lane = Index::from(counter) - self.name(panel.start) - &tile * panel.width.unwrap_or(0);
        self.unmasked(|emitter| {
            access(emitter, &[&[tile], panel.loops.as_slice(), &[lane]].concat())
        })
    }

    fn unmasked<T>(&mut self, access: impl FnOnce(&mut Self) -> T) -> T {
        let number = self.vector_bit().ilog2() as usize;
        let (tail, mask) = (self.axes[number].tail.take(), self.mask.take());
        let result = access(self);
        (self.axes[number].tail, self.mask) = (tail, mask);
        result
    }
}
