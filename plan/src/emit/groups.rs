//! Runs the members of a group a tile at a time.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Index, Op, Value};

use super::lifetimes::Lifetimes;
use super::split::Split;
use super::{Emitter, Span};
use crate::cost::{self, TILE_ROWS};
use crate::group::{self, Group, Member, Need};
use crate::loops::{Compare, DType, Operand, Var};
use crate::query;
use crate::schedule::{Runner, shared_reads};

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
/// The most rows that a tile folds, which keeps the error of a sum within its bound.
const LONGEST_PASS: f64 = 480.0;

/// Of the members that read rows from outside the group, the one that does the most for each element.
fn busiest_reader(members: &[Member]) -> Option<usize> {
    let is_outside =
        |tensor: Value| !members.iter().any(|member| member.inst.results.contains(&tensor));
    let reads_rows = |member: &Member| {
        query::reads(&member.nest.region, |tensor, at| is_outside(tensor) && member.moves_with(at))
    };
    // What folds rows finds them in cache, and so has time to fetch more.
    if let Some(folder) = members.iter().position(|own| own.folded().is_some() && reads_rows(own)) {
        return Some(folder);
    }
    let readers = (0..members.len()).filter(|&number| reads_rows(&members[number]));
    let busiest = readers.max_by_key(|&number| cost::code_size(&members[number].nest.region));
    // A stencil fetches its own rows.
    busiest.filter(|&number| !shares_rows(&members[number]))
}

/// Whether a member is a stencil whose rows share what they load.
fn shares_rows(member: &Member) -> bool {
    member.axis + 2 == member.nest.extents.len() && shared_reads(member.nest, member.counter()) > 0
}

/// The members, if each computes just the rows of the tile.
fn runners<'k>(group: &Group<'k>) -> Option<Vec<Runner<'k>>> {
    let runner = |(number, member): (usize, &Member<'k>)| {
        let follows = |members: &Vec<Member>| {
            members[number].has_rows_of_tile().then_some(members[number].axis)
        };
        let axes = group.dimensions.iter().map(follows).collect::<Option<_>>()?;
        Some(Runner { inst: member.inst, nest: member.nest, axes })
    };
    group.dimensions[0].iter().enumerate().map(runner).collect()
}

impl Emitter<'_> {
    pub fn group(&mut self, group: &Group, lifetimes: &mut Lifetimes) {
        let members = &group.dimensions[group.dimensions.len() - 1];
        if members.len() > 1 {
            self.report.group(members);
        }
        for member in members {
            if member.escapes {
                let is_shared = |tensor: Value| {
                    let mut is_used = false;
                    let others = members.iter().filter(|other| !std::ptr::eq(*other, member));
                    others.for_each(|other| {
                        other.inst.op.for_each_use(&mut |value| is_used |= value == tensor)
                    });
                    is_used || members.iter().any(|other| other.inst.results.contains(&tensor))
                };
                self.place_results(member.inst, &is_shared, lifetimes);
            }
        }
        self.unless_by_columns(group, |emitter| emitter.group_tiles(group));
    }

    fn group_tiles(&mut self, group: &Group) {
        let members = &group.dimensions[group.dimensions.len() - 1];
        let mut work = self.work_over(&[], 0.0);
        for member in members {
            let (spans, each) = (
                self.wholes(&member.nest.extents),
                self.work_of(&member.nest.region, member.nest.region.params[0]),
            );
            let (own, lanes) = (self.work_over(&spans, each), self.target.lanes(4) as f64);
            let own = self.code.mul(own, 1.0 / lanes);
            work = self.code.add(work, own);
        }
        let extents: Vec<Span> =
            group.dimensions.iter().map(|members| self.whole(members[0].extent())).collect();
        let band = group::band(self.kernel, &self.scheduler.index_definitions, members);
        let cuts = self.cut_into_tiles(group, &extents, band.is_some());
        let tiles =
            cuts.chunks(2).fold(self.code.int(1), |tiles, cut| self.code.mul(tiles, cut[1]));
        if members.iter().any(|member| member.folded().is_some()) {
            return self.folding_tiles(group, extents[0], [cuts[0], tiles], work);
        }
        let band = band.map(|band| {
            self.report.band();
            let is_cut = self.code.compare(Compare::Gt, cuts[cuts.len() - 1], 1);
            (self.band_holds(&band, is_cut), band)
        });
        // With too few tiles to go round, threads share each member of each tile instead.
        let threads = self.threads_for(work);
        let enough = self.code.mul(threads, 2);
        let (several, plenty) = (
            self.code.compare(Compare::Gt, threads, 1),
            self.code.compare(Compare::Ge, tiles, enough),
        );
        let shared = self.code.and(several, plenty);
        let runners = runners(group).filter(|runners| runners.len() > 1);
        let abreast =
            runners.and_then(|runners| Some((self.scheduler.nests_abreast(&runners)?, runners)));
        let suits = abreast.as_ref().map_or(self.code.constant(false.into()), |(plan, runners)| {
            self.report.enter(members[0].inst);
            self.report.abreast(plan);
            let work = self.work_per_lane(runners);
            self.suits(plan, work, &[])
        });
        let kept: Vec<Value> = members
            .iter()
            .filter(|member| member.escapes)
            .flat_map(|member| member.inst.results.clone())
            .collect();
        self.share(tiles, shared, &mut |emitter, tile| {
            let tile = emitter.block_number(tile, &extents, &cuts);
            let spans = emitter.spans_in(group, &tile);
            emitter.with_converted(group, &spans, |emitter| {
                emitter.either(suits, |emitter, suits| {
                    match &abreast {
                        Some((plan, runners)) if suits => {
                            emitter.nests_abreast(plan, runners, &kept, &tile)
                        }
                        _ => {
                            let narrowed = band.iter().flat_map(|(holds, band)| {
                                let (row, rows) = (members[0].counter(), tile[tile.len() - 1]);
                                let columns = emitter.columns_in(band, *holds, row, rows);
                                band.counters.iter().map(move |&counter| (counter, columns))
                            });
                            let narrowed = narrowed.collect();
                            emitter.narrowed_to(narrowed, |emitter| {
                                emitter.group_tile(group, &tile, &[])
                            })
                        }
                    }
                    Vec::new()
                });
            });
        });
    }

    /// Runs `body` with these loops held to these spans.
    pub fn narrowed_to(&mut self, spans: Vec<(Value, Span)>, body: impl FnOnce(&mut Self)) {
        let mut narrowed = self.narrowed.clone();
        narrowed.extend(spans);
        self.with(|own| &mut own.narrowed, narrowed, body)
    }

    /// For each dimension, the length of a tile and the number of tiles.
    fn cut_into_tiles(&mut self, group: &Group, extents: &[Span], has_band: bool) -> Vec<Var> {
        let (size, row_bytes, bytes) = self.tile_size(group, has_band);
        let converts = self.converts(group);
        let usual =
            if group.dimensions[0].len() == 1 { f64::INFINITY.var(&mut self.code) } else { bytes };
        let converted = self.code.max(bytes, CONVERTED.bytes.min(8.0 * size.bytes));
        let bytes = self.code.select(converts, converted, usual);
        let folds = group.dimensions[0].iter().any(|member| member.folded().is_some());
        let longest = self.code.mul(row_bytes, if folds { LONGEST_PASS } else { f64::INFINITY });
        let bytes = if folds { self.code.min(bytes, longest) } else { bytes };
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
            let fitting = code.div(bytes, row_bytes);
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
        if members.iter().any(|member| member.folded().is_some()) {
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

    /// What each member computes for a tile, which has a span of each dimension.
    pub fn spans_in(&mut self, group: &Group, tile: &[Span]) -> Vec<Vec<Span>> {
        let mut spans: Vec<Vec<Span>> =
            group.dimensions[0].iter().map(|member| self.spans_of(member.nest)).collect();
        for (members, &own) in group.dimensions.iter().zip(tile) {
            for (number, member) in members.iter().enumerate() {
                let needed =
                    |needs: &Vec<Need>| self.rows_needed(needs, member.extent(), members, &spans);
                let rows = member.needs.as_ref().map_or(own, needed);
                match spans[number].get_mut(member.axis) {
                    Some(span) => *span = rows,
                    None => spans[number].push(rows),
                }
            }
        }
        spans
    }

    /// `splits` has those of the members that fold rows, in order.
    pub fn group_tile(&mut self, group: &Group, tile: &[Span], splits: &[Split]) {
        let (members, spans) = (&group.dimensions[0], self.spans_in(group, tile));
        let mut splits = splits.iter().rev();
        if let [lone] = members.as_slice() {
            self.report.enter(lone.inst);
            return self.whole_nest(lone.inst, &spans[0]);
        }
        // The member that computes the most fetches the next tile's inputs meanwhile.
        let (rows, length) = (&group.dimensions[tile.len() - 1], self.length(tile[tile.len() - 1]));
        let (distance, busiest) = (self.name(length), busiest_reader(rows));
        let mut live: Vec<Value> = Vec::new();
        for (number, member) in members.iter().enumerate().rev() {
            for &result in member.inst.results.iter().filter(|_| !member.escapes) {
                let ty = self.kernel.ty(result);
                let stacked = self.wholes(&ty.shape[spans[number].len()..]);
                let mut stored = [spans[number].clone(), stacked].concat();
                if self.layouts.get(&result).is_none_or(|layout| layout.dense_axes <= 1) {
                    stored = self.with_padded_rows(ty.dtype, stored);
                }
                let buffer = self.allocate_spans(ty.dtype, &stored);
                self.buffers.insert(result, buffer);
                live.push(result);
            }
            self.report.enter(member.inst);
            let ahead =
                (Some(number) == busiest).then(|| (rows[number].counter(), distance.clone()));
            self.looking_ahead(ahead, |emitter| {
                let stage =
                    emitter.stage_of(member.inst, &spans[number][..member.nest.extents.len()]);
                match member.folded() {
                    Some(_) => emitter.run_pass(&stage, &emitter.versions(&stage), splits.next()),
                    None => emitter.stage(&stage),
                }
            });
            let mut still_read = Vec::new();
            members[..number]
                .iter()
                .for_each(|later| later.inst.op.for_each_use(&mut |value| still_read.push(value)));
            for dead in live.extract_if(.., |tensor| !still_read.contains(tensor)) {
                self.release(self.buffers[&dead].clone());
            }
        }
    }

    /// The rows that readers take of an axis of this extent, given the spans that they compute.
    pub fn rows_needed(
        &mut self,
        needs: &[Need],
        extent: &Index,
        members: &[Member],
        spans: &[Vec<Span>],
    ) -> Span {
        let extent = self.uniform(extent);
        let (mut start, mut end) = (extent, self.code.int(0));
        for need in needs {
            let reader = &members[need.reader];
            let rows = spans[need.reader][reader.axis];
            let (first, last) = (self.name(rows.start), self.name(rows.end) - 1);
            let least = self.uniform(&need.least.with(reader.counter(), &first));
            let beyond = self.uniform(&(need.greatest.with(reader.counter(), &last) + 1));
            (start, end) = (self.code.min(start, least), self.code.max(end, beyond));
        }
        let start = self.code.clamp(start, 0, extent);
        let end = self.code.min(end, extent);
        Span { start, end: self.code.max(end, start) }
    }
}
