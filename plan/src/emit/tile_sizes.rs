//! How many rows each tile of a group takes.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Index, Op, Value};

use super::{Emitter, Span};
use crate::cost::TILE_ROWS;
use crate::group::{Group, Member};
use crate::loops::{Compare, DType, Operand, Var};
use crate::schedule::shared_reads;

/// How many bytes a tile should touch, and the multiple of rows that it takes unless they are
/// longer than that. Tiles depend on sizes alone, and so do results.
#[derive(Clone, Copy)]
struct TileSize {
    bytes: f64,
    fewest_rows: i64,
    multiple: i64,
}

/// Rows that are swept several times stay in the first level of cache.
const ROWS: TileSize = TileSize { bytes: 24e3, fewest_rows: 1, multiple: 1 };
/// A stencil takes several rows at once.
const STENCILS: TileSize =
    TileSize { fewest_rows: TILE_ROWS as i64, multiple: TILE_ROWS as i64, bytes: 200e3 };
/// Rows at the edge of a tile are computed twice, so there must be many more inside it.
const OVERLAPPING: TileSize = TileSize { bytes: 400e3, fewest_rows: 16, multiple: 1 };
/// An argument in another layout is converted by whole cache lines of each column.
const CONVERTED: TileSize = TileSize { bytes: 190e3, fewest_rows: 64, multiple: 1 };
/// A product packs its other operand for each tile, which needs many rows to pay for.
const PRODUCTS: TileSize = TileSize { bytes: 600e3, fewest_rows: 96, multiple: 48 };
/// The fewer rows a tile has, the more columns its mask rules out.
const BANDED: TileSize = TileSize { bytes: 200e3, ..PRODUCTS };
/// Rows that are folded stay in the second level of cache, and outweigh the running results.
const FOLDED: TileSize = TileSize { bytes: 128e3, fewest_rows: 8, multiple: 4 };
/// A group that touches no more than this finds it in a near cache.
const CACHED_BYTES: f64 = 4e6;
/// The most rows that a tile folds, which keeps the error of a sum within its bound.
const LONGEST_PASS: f64 = 480.0;

/// Whether a member is a stencil whose rows share what they load.
pub fn shares_rows(member: &Member) -> bool {
    member.axis + 2 == member.nest.extents.len() && shared_reads(member.nest, member.counter()) > 0
}

impl Emitter<'_> {
    /// For each dimension, the length of a tile and the number of tiles.
    pub fn cut_into_tiles(&mut self, group: &Group, extents: &[Span], has_band: bool) -> Vec<Var> {
        let (size, row_bytes, bytes) = self.tile_size(group, has_band);
        let converts = self.converts(group);
        let usual =
            if group.dimensions[0].len() == 1 { f64::INFINITY.var(&mut self.code) } else { bytes };
        let converted = self.code.max(bytes, CONVERTED.bytes.min(8.0 * size.bytes));
        let bytes = self.code.select(converts, converted, usual);
        let longest = self.code.mul(row_bytes, LONGEST_PASS);
        let bytes = if group.folds() { self.code.min(bytes, longest) } else { bytes };
        let all = self.work_over(extents, row_bytes);
        let fits = self.code.compare(Compare::Le, all, bytes);
        let kept = group.dimensions[0].iter().filter(|member| member.escapes);
        let is_occupied = kept.fold(self.code.constant(false.into()), |any, member| {
            let spans = self.wholes(&member.nest.extents);
            let own = self.are_occupied(&spans);
            self.code.or(any, own)
        });
        let (is_empty, count) =
            (self.code.not(is_occupied), self.code.cast(is_occupied, DType::I64));
        let is_whole = self.code.or(fits, is_empty);
        self.either_vars(is_whole, |emitter, is_whole| {
            if is_whole {
                return extents.iter().flat_map(|span| [span.end, count]).collect();
            }
            let code = &mut emitter.code;
            // Another row hides the wait for reductions, but makes traffic with far memory less even.
            let is_cached = code.compare(Compare::Le, all, CACHED_BYTES);
            let (fitting, spare) = (code.div(bytes, row_bytes), code.select(is_cached, 0.7, 0.0));
            let fitting = code.add(fitting, spare);
            let fitting = code.cast(fitting, DType::I64);
            let fewest = code.select(
                converts,
                if size.bytes > 0.0 { CONVERTED.fewest_rows } else { size.fewest_rows },
                size.fewest_rows,
            );
            let mut fitting = code.max(fitting, fewest);
            // Even tiles, and whole vectors of rows where there are many.
            let is_many = code.compare(Compare::Ge, fitting, 64);
            let mut multiple = code.select(is_many, size.multiple.max(32), size.multiple);
            let mut cuts = Vec::new();
            for span in extents.iter().rev() {
                let count = code.div_ceil(span.end, fitting);
                let even = code.div_ceil(span.end, count);
                let length = code.round_up(even, multiple);
                cuts.splice(..0, [length, code.div_ceil(span.end, length)]);
                let left = code.div(fitting, span.end);
                (fitting, multiple) = (code.max(left, 1), code.int(1));
            }
            cuts
        })
    }

    /// The kind of tile, and as `f64`s the bytes of one row and those that a tile should have.
    fn tile_size(&mut self, group: &Group, has_band: bool) -> (TileSize, Var, Var) {
        let mut shared = Vec::new();
        let members = &group.dimensions[group.dimensions.len() - 1];
        // For each tensor that moves with the tile, the sizes of its other axes.
        let mut footprints: FxHashMap<Value, Vec<Index>> = FxHashMap::default();
        let mut size = match members.iter().any(|member| member.needs.is_some()) {
            true => OVERLAPPING,
            false if members.iter().any(shares_rows) => STENCILS,
            false => ROWS,
        };
        for (number, member) in members.iter().enumerate() {
            let counters: Vec<Value> =
                group.dimensions.iter().map(|members| members[number].counter()).collect();
            let mut note = |tensor: Value, indices: &[Index]| {
                let is_cut = |axis: usize| {
                    indices.get(axis).is_some_and(|index| {
                        counters.iter().any(|&counter| index.mentions(counter))
                    })
                };
                let shape = self.kernel.ty(tensor).shape.iter().enumerate();
                footprints.insert(
                    tensor,
                    shape
                        .filter(|&(axis, _)| !is_cut(axis))
                        .map(|(_, size)| size.clone())
                        .collect(),
                );
            };
            let point: Vec<Index> =
                member.nest.region.params.iter().map(|&counter| counter.into()).collect();
            let results = member.inst.results.iter().filter(|_| member.folded().is_none());
            results.for_each(|&result| note(result, &point));
            member.nest.region.walk(&mut |inst| match &inst.op {
                Op::Read { tensor, indices }
                    if member.moves_with(indices) && *tensor < member.nest.region.params[0] =>
                {
                    note(*tensor, indices)
                }
                op if member.shares_matrix(op) => {
                    op.regions()[0].walk(&mut |inst| match &inst.op {
                        Op::Read { tensor, indices }
                            if *tensor < member.nest.region.params[0]
                                && !indices.iter().any(|index| {
                                    counters.iter().any(|&counter| index.mentions(counter))
                                }) =>
                        {
                            shared.push(*tensor)
                        }
                        _ => {}
                    });
                    // One item of a batch of images already has rows enough.
                    size = if member.nest.extents.len() > member.axis + 2 {
                        OVERLAPPING
                    } else {
                        PRODUCTS
                    };
                    size.fewest_rows = if member.nest.extents.len() > member.axis + 2 {
                        1
                    } else {
                        size.fewest_rows
                    };
                }
                _ => {}
            });
        }
        if group.folds() {
            (size, shared) = (FOLDED, Vec::new());
        } else if has_band && !shared.is_empty() {
            (size, shared) = (BANDED, Vec::new());
        }
        let mut footprints: Vec<_> = footprints.into_iter().collect();
        footprints.sort();
        let mut row_bytes = self.work_over(&[], 1.0);
        for (tensor, sizes) in footprints {
            let spans = self.wholes(&sizes);
            let bytes = self.work_over(&spans, self.kernel.ty(tensor).dtype.bytes() as f64);
            row_bytes = self.code.add(row_bytes, bytes);
        }
        size.bytes = self.scheduler.shuffle.tunable_bytes("tile_bytes", size.bytes as i64) as f64;
        let size = self
            .scheduler
            .shuffle
            .pick(size, &[size, TileSize { bytes: 0.0, fewest_rows: 3, multiple: 1 }]);
        // Each tile packs the shared operands again, which a smaller tile would not make up for.
        let mut shared_bytes = self.work_over(&[], 0.0);
        for tensor in shared.into_iter().filter(|_| size.bytes > 0.0) {
            let ty = self.kernel.ty(tensor);
            let spans = self.wholes(&ty.shape);
            let bytes = self.work_over(&spans, ty.dtype.bytes() as f64);
            shared_bytes = self.code.add(shared_bytes, bytes);
        }
        (size, row_bytes, self.code.max(shared_bytes, size.bytes))
    }
}
