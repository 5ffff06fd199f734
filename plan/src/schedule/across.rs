//! Schedules that put the points of one axis in lanes, and tile other loops to reuse what is loaded.

use tensor_kernel_kir::{Binary, Combiner, DType, Index, Op, Value};

use super::choose::{Chooser, HEAVY_BODY, LIGHT_BODY, LONGEST_PLAIN_SUM, MEDIUM_BODY};
use super::survey::Access;
use super::{Guard, Kind, Pack, RowJoin, Tile, Version};
use crate::cost::LONGEST_SHUFFLED_STRIDE;
use crate::query::literal_count;

/// How much of the first and second level of cache packed operands and running results may fill.
pub const FIRST_CACHE: i64 = 16 * 1024;
const SECOND_CACHE: i64 = 384 * 1024;
/// How many rows of a transposed operand are turned over at a time.
pub const BAND_ROWS: i64 = 64;
/// The sums of passes and of parts are added plainly too, and take the rest of a plain sum's error.
const LONGEST_PASS: i64 = 640;
/// Values for `Split::pass_terms`, the usual first. No pass is longer than a plain sum may be.
const PASS_TERMS: [(i64, i64); 4] =
    [(LONGEST_PLAIN_SUM, LONGEST_PASS), (512, 512), (256, 256), (128, 128)];
/// Copies along an axis that shares loads, and along the one with lanes.
const REGISTER_TILES: [(usize, usize); 12] = [
    (1, 1),
    (1, 4),
    (2, 1),
    (2, 2),
    (2, 4),
    (3, 4),
    (4, 1),
    (4, 2),
    (4, 4),
    (6, 2),
    (6, 4),
    (12, 2),
];

impl Chooser<'_> {
    pub fn across(&self, axis: usize, may_pack: bool, mut version: Version) -> Version {
        let (vector, extent, survey) = (self.counter(axis), &self.extents[axis], &self.survey);
        let reuse = self.reuse_axis(vector);
        version.vector = Some(vector);
        let columns = self.tile_registers(axis, reuse, may_pack, &mut version);

        let band = survey.reads.iter().find_map(|read| {
            self.turning_axis(read, vector)
                .filter(|_| self.reuses(read, vector).is_none() && reuse.is_none())
        });
        let is_packed = |read: &&Access| {
            (band.is_some() && self.turning_axis(read, vector) == band)
                || (may_pack && self.gains_from_packing(read, vector, reuse))
        };
        let (packed, unpacked): (Vec<&Access>, Vec<&Access>) =
            survey.reads.iter().partition(is_packed);
        let inside: Vec<usize> = reuse.into_iter().chain(band).collect();
        let lanes = version.tile(vector).lanes;
        version.in_squares = band.is_some() && self.suits_squares(&packed, lanes);
        version.band = band.map(|band| {
            let rows = if version.in_squares { BAND_ROWS / 4 } else { BAND_ROWS };
            let rows = self.shuffle.tunable("band_rows", rows, &[16, 32, 64, 128, 256]);
            (band, self.shuffle.pick(rows, &[5, rows]))
        });
        version.packs = packed.iter().map(|read| self.pack(read, vector, &inside)).collect();
        self.shape_rows(axis, &mut version);
        self.join_terms(&mut version);
        version.row_join = reuse
            .and_then(|rows| self.row_join(rows))
            .filter(|_| !version.joins.contains_key(&vector));

        let walks_rows = |read: &&Access| {
            survey.moves_with(read, vector)
                && read.within.first().is_some_and(|&(counter, _)| survey.moves_with(read, counter))
        };
        let streams = (reuse.is_none() || !may_pack) && unpacked.iter().any(walks_rows);
        // Rows that lie across are turned over again for each strip, and short passes widen the strips.
        let crosses = |rows: usize| {
            survey
                .reads
                .iter()
                .any(|read| self.crossing(read, self.counter(rows), vector).is_some())
        };
        let usual_terms = PASS_TERMS[if may_pack && reuse.is_some_and(crosses) { 2 } else { 0 }];
        let pass_terms = match survey.reductions.is_empty() {
            true => usual_terms,
            false => self.shuffle.tunable("pass_terms", usual_terms, &PASS_TERMS),
        };
        version.split = self.split(
            Some(self.shuffle.pick(pass_terms, &[pass_terms, (5, 3)])),
            (streams && !(reuse.is_some() && self.packs_windows())).then(|| extent.clone()),
        );
        self.bound_reductions(&mut version);
        if packed.iter().any(|read| !read.within.is_empty()) {
            version.guards.push(Guard::AtLeast(
                extent.clone(),
                (version.tile(vector).lanes as i64 / 2).max(2),
            ));
        }

        let others =
            self.axes.iter().copied().filter(|&other| other != axis && !inside.contains(&other));
        let is_outer = |&other: &usize| {
            streams || packed.iter().any(|read| survey.moves_with(read, self.counter(other)))
        };
        (version.outer, version.inner) = others.partition(is_outer);
        version.inner.extend(inside.into_iter().chain([axis]));
        // Blocks along the vector axis pack different elements; blocks along the others pack the same.
        let mut shared = version.inner.clone();
        shared.rotate_right(usize::from(!packed.is_empty()));
        version.shared = [version.outer.clone(), shared].concat();
        let strip_bytes =
            match version.inner.iter().any(|&other| other != axis && !self.is_record(other)) {
                _ if band.is_some() => 2 * FIRST_CACHE,
                _ if streams => 4 * FIRST_CACHE,
                true => SECOND_CACHE,
                false => FIRST_CACHE,
            };
        version.strip_bytes = (streams || !packed.is_empty()).then(|| {
            let bytes = self.shuffle.tunable_bytes("strip_bytes", strip_bytes);
            self.shuffle.pick(bytes, &[1, bytes])
        });
        version.product = reuse.and_then(|rows| self.product(rows, columns, &version));
        self.fit_passes(&mut version);
        self.shape_stencil(axis, &mut version);
        version
    }

    /// Whether the body is more than a move, but light enough to be written out for each row of a square.
    fn suits_squares(&self, packed: &[&Access], lanes: usize) -> bool {
        (2..=2 * LIGHT_BODY).contains(&self.body_size())
            && lanes <= 16
            && !self.nest.region.any(&mut |op| !op.regions().is_empty())
            && packed.iter().all(|read| self.survey.kernel.ty(read.tensor).dtype != DType::Bool)
    }

    /// Whether each point has a loop in which every step waits for the last.
    fn has_chain(&self) -> bool {
        matches!(self.kind, Kind::Scan(..))
            || self.nest.region.any(&mut |op| matches!(op, Op::Loop(_) | Op::Reduce { .. }))
    }

    /// Fills the registers with copies along `axis`, and along `reuse` or an outer reduction. Gives
    /// how many there is room for along `axis`.
    fn tile_registers(
        &self,
        axis: usize,
        reuse: Option<usize>,
        may_pack: bool,
        version: &mut Version,
    ) -> usize {
        let (vector, extent, reductions) =
            (self.counter(axis), &self.extents[axis], &self.survey.reductions);
        let (size, reads, is_roomy) =
            (self.body_size(), self.survey.reads.len(), self.target.registers() >= 32);
        let (rows, columns) = match size {
            0..=LIGHT_BODY if self.has_chain() => {
                // Passing NaN on takes more registers for each term than a multiply-add does.
                let is_extreme = reductions.iter().any(|own| {
                    matches!(own.combiner, Combiner::Operator(Binary::Min | Binary::Max))
                        && !own.has_inner_reduction
                        && self.survey.kernel.ty(own.inst.results[0]).dtype.is_float()
                });
                let has_room = is_roomy || (reuse.is_none() && reductions.len() < 2);
                let is_tall = may_pack || !self.packs_windows();
                let is_wide = has_room && !(is_extreme && reuse.is_some());
                (if is_tall { 6 } else { 4 }, if is_wide { 4 } else { 2 })
            }
            // A window is one long chain of additions, which only other copies can overlap.
            _ if !self.has_chain() && reads > LIGHT_BODY && size <= 4 * reads.min(64) => (1, 4),
            0..=MEDIUM_BODY
                if is_roomy && self.states() <= 2 && reuse.is_none() && self.has_chain() =>
            {
                (1, 4)
            }
            0..=MEDIUM_BODY => (2, if is_roomy || reuse.is_none() { 2 } else { 1 }),
            0..=HEAVY_BODY if is_roomy || !self.has_chain() => (1, 2),
            _ => (1, 1),
        };
        let columns = if self.states() * columns > self.target.registers() / 2 {
            columns.div_ceil(2)
        } else {
            columns
        };
        let (rows, columns) = match reuse {
            Some(_) => self.shuffle.tunable("register_tile", (rows, columns), &REGISTER_TILES),
            None => (rows, self.shuffle.tunable("vectors", columns, &[1, 2, 4, 8])),
        };
        version.tiles.insert(vector, self.tile(extent, columns, self.lanes(vector, extent)));
        if let Some(reuse) = reuse {
            let rows = if self.is_record(reuse) { 4 } else { rows };
            version
                .tiles
                .insert(self.counter(reuse), self.tile(&self.nest.extents[reuse], rows, 1));
            return columns;
        }
        // The terms of an outer reduction can share loads just as results can.
        for outer in
            reductions.iter().filter(|outer| outer.has_inner_reduction && outer.position.is_some())
        {
            if size <= LIGHT_BODY
                && outer.may_reorder()
                && self.survey.may_tile(outer.last_counter())
            {
                let extent = &outer.nest.extents[outer.nest.extents.len() - 1];
                let terms = self.shuffle.tunable("outer_terms", 3, &[1, 2, 3, 4, 6]);
                version.tiles.insert(outer.last_counter(), self.tile(extent, terms, 1));
            }
        }
        columns
    }

    /// Decides how the vector loop begins and ends: what joins it, where it aligns, and its edges.
    fn shape_rows(&self, axis: usize, version: &mut Version) {
        let (vector, rank) = (self.counter(axis), self.nest.extents.len());
        let is_packed = |&read: &Value| version.packs.iter().any(|pack| pack.read == read);
        let join =
            self.join.clone().filter(|join| axis + 1 == rank && join.packed.iter().all(is_packed));
        // The outer of the joined loops must stand outside the packing.
        let join = join.filter(|join| {
            join.packed.is_empty() || version.tile(self.counter(rank - 2)) == Tile::SINGLE
        });
        // Aligning pays on one long row whose time goes on memory, and not on many short ones.
        let pays = join.as_ref().map_or(1, |join| join.loops) == rank
            && self.body_size() <= 2 * LIGHT_BODY;
        version.aligns_stores = version.packs.is_empty()
            && !self.has_chain()
            && self.shuffle.tunable("aligns_stores", pays, &[true, false]);
        version.overlaps =
            self.body_size() <= LIGHT_BODY * 2 && version.packs.is_empty() && !self.has_chain();
        version.masks_throughout = self.target.masks_are_free() && {
            let is_long = self.body_size() > MEDIUM_BODY || self.has_chain();
            self.shuffle.tunable("masks_throughout", is_long, &[true, false])
        };
        version.joins.extend(join.map(|join| (vector, join)));
    }

    /// How `axis` can run on through the one before, as the rows of a batch do against shared weights.
    pub fn row_join(&self, axis: usize) -> Option<RowJoin> {
        let pair = self.nest.region.params.get(axis.checked_sub(1)?..=axis)?;
        let place = |read: &Access| {
            let at = read.indices.windows(2).position(|two| {
                two.iter().map(Index::as_value).eq(pair.iter().copied().map(Some))
            })?;
            Some((read.tensor, at + 1)).filter(|_| read.tensor < pair[0])
        };
        let (tensors, mut uses): (Vec<_>, _) =
            (self.survey.reads.iter().filter_map(place).collect(), 0);
        self.nest.region.for_each_use(&mut |value| uses += usize::from(pair.contains(&value)));
        (matches!(self.kind, Kind::Build) && uses == 2 * tensors.len() && !self.is_record(axis))
            .then_some(RowJoin { axis, tensors })
    }

    /// Runs the loops of each reduction as one, as far as its operands are packed or lie end to end.
    fn join_terms(&self, version: &mut Version) {
        let is_packed = |read: &Access, joined: &[Value]| {
            let pack = version.packs.iter().find(|pack| pack.read == read.value);
            pack.is_some_and(|pack| {
                pack.loops.iter().map(|&(counter, _)| counter).collect::<Vec<_>>().ends_with(joined)
            })
        };
        let joins =
            self.survey.reductions.iter().filter(|reduction| reduction.may_reorder()).filter_map(
                |reduction| {
                    Some((
                        reduction.last_counter(),
                        self.survey.joinable(reduction.nest, None, &is_packed)?,
                    ))
                },
            );
        let joins: Vec<_> =
            joins.filter(|(counter, _)| version.tile(*counter) == Tile::SINGLE).collect();
        version.joins.extend(joins);
    }

    /// Whether a read that several tiles share is scattered, or too large to stay in cache as it lies.
    fn gains_from_packing(&self, read: &Access, vector: Value, reuse: Option<usize>) -> bool {
        let rows = reuse.filter(|&reuse| !self.is_record(reuse));
        if self.reuses(read, vector).is_none() && self.lies_along_terms(read, vector) {
            return true;
        }
        if self.reuses(read, vector).is_none()
            || rows.is_some_and(|rows| self.survey.moves_with(read, self.counter(rows)))
        {
            return false;
        }
        let is_large = literal_count(&self.survey.kernel.ty(read.tensor).shape)
            .is_none_or(|count| count > FIRST_CACHE / 4);
        let gains = !self.is_contiguous(read, vector)
            || (rows.is_some() && !read.within.is_empty() && is_large);
        self.shuffle.tunable("packs", gains, &[true, false])
    }

    /// `inside` has the axes other than `vector` that vary within one block.
    fn pack(&self, read: &Access, vector: Value, inside: &[usize]) -> Pack {
        let (mut loops, other_loops): (Vec<_>, Vec<_>) = read
            .within
            .iter()
            .cloned()
            .partition(|&(counter, _)| self.survey.moves_with(read, counter));
        let axes = inside.iter().map(|&axis| (self.counter(axis), self.nest.extents[axis].clone()));
        loops.extend(axes.filter(|&(counter, _)| self.survey.moves_with(read, counter)));
        let is_along = |(counter, extent): &&(Value, Index)| {
            self.survey.stride(read, *counter) == Some(1)
                && (loops.len() > 1 || extent.as_constant().is_none_or(|extent| extent > 4))
        };
        let along = loops
            .iter()
            .rev()
            .find(is_along)
            .map(|&(counter, _)| counter)
            .filter(|_| !self.is_contiguous(read, vector));
        Pack {
            read: read.value,
            tensor: read.tensor,
            indices: read.indices.clone(),
            loops,
            along,
            other_loops,
        }
    }

    /// Whether a read is far apart along `vector`, but adjacent along a reduction, and could be packed.
    pub fn lies_along_terms(&self, read: &Access, vector: Value) -> bool {
        let is_far = self
            .survey
            .stride(read, vector)
            .is_none_or(|stride| stride.abs() > LONGEST_SHUFFLED_STRIDE);
        let moves = |&axis: &usize| self.survey.moves_with(read, self.counter(axis));
        is_far
            && read.can_be_early
            && self.axes.iter().all(moves)
            && self.axes.iter().all(|&axis| !self.is_record(axis))
            && !matches!(self.kind, Kind::Scan(..))
            && read.within.iter().any(|&(counter, _)| self.survey.stride(read, counter) == Some(1))
    }

    /// The axis along which a read is adjacent, if it is better turned over than gathered along `vector`.
    pub fn turning_axis(&self, read: &Access, vector: Value) -> Option<usize> {
        let is_far = self
            .survey
            .stride(read, vector)
            .is_none_or(|stride| stride.abs() > LONGEST_SHUFFLED_STRIDE);
        let is_axis = self.axes.iter().any(|&axis| self.counter(axis) == vector);

        let is_simple = is_axis
            && read.can_be_early
            && self.survey.reductions.is_empty()
            && read.within.is_empty()
            && !matches!(self.kind, Kind::Scan(..));
        let is_along = |&axis: &usize| {
            self.survey.stride(read, self.counter(axis)) == Some(1)
                && self.literal(axis).is_none_or(|extent| extent > 4)
        };
        self.axes
            .iter()
            .copied()
            .find(is_along)
            .filter(|_| is_far && is_simple && self.survey.moves_with(read, vector))
    }

    /// Guards a version so that its innermost loops need neither compensation nor wide positions.
    fn bound_reductions(&self, version: &mut Version) {
        let positions = || {
            self.survey
                .reductions
                .iter()
                .filter(|reduction| matches!(reduction.combiner, Combiner::Position(_)))
        };
        version.short_positions = positions().all(|reduction| reduction.has_fixed_extents);
        if version.short_positions {
            version.guards.extend(
                positions().map(|reduction| {
                    Guard::AtMost(reduction.nest.extents.clone(), i32::MAX.into())
                }),
            );
        }
        for reduction in
            self.survey.reductions.iter().filter(|reduction| reduction.has_fixed_extents)
        {
            let (result, extents) = (reduction.inst.results[0], &reduction.nest.extents);
            if reduction.combiner.operators().is_none_or(|ops| ops[0] != Binary::Add)
                || !self.survey.kernel.ty(result).dtype.is_float()
            {
                continue;
            }
            let is_split = version
                .split
                .as_ref()
                .is_some_and(|split| Some(split.position) == reduction.position);
            if is_split && extents.len() > 1 {
                version.guards.push(Guard::AtMost(extents[1..].to_vec(), LONGEST_PASS));
            } else if reduction.position.is_none() {
                version.guards.push(Guard::AtMost(extents.clone(), LONGEST_PLAIN_SUM));
            }
            version.plain_sums.extend((is_split || reduction.position.is_none()).then_some(result));
        }
    }
}
