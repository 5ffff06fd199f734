//! Schedules for nests that read around each point: borders apart, and rows that share their loads.

use std::rc::Rc;

use tensor_kernel_kir::{Index, Nest, Op, Value};

use super::choose::{Chooser, HEAVY_BODY};
use super::survey::Survey;
use super::{Join, Kind, Stencil, Tile, Version};
use crate::cost::{self, TILE_ROWS};
use crate::interior::Interior;

/// The widest border whose points cost less one by one than in a masked vector.
const WIDEST_SCALAR_BORDER: i64 = 4;
/// The most instructions that the rows of one tile may come to.
const LARGEST_TILE: usize = 1024;
/// The most in one row of a weighted sum that is allowed more, since half of them fuse away.
const LARGEST_WEIGHTED_SUM: usize = 350;

/// How many reads of `nest` another one repeats in the next row along `rows`.
pub fn shared_reads(nest: &Nest, rows: Value) -> usize {
    let read = |op: &Op| match op {
        Op::Read { tensor, indices } => Some((*tensor, indices.clone())),
        _ => None,
    };
    let branches = nest.region.body.iter().filter(|inst| matches!(inst.op, Op::If { .. }));
    let regions = [&nest.region].into_iter().chain(branches.flat_map(|inst| inst.op.regions()));
    let reads: Vec<(Value, Vec<Index>)> = regions
        .flat_map(|region| &region.body)
        .filter_map(|inst| read(&inst.op))
        .take(256)
        .collect();
    let is_repeated = |(tensor, indices): &&(Value, Vec<Index>)| {
        (1..=2).any(|step| {
            let below = indices.iter().map(|index| index.with(rows, &(Index::from(rows) + step)));
            let below = (*tensor, below.collect());
            below.1 != *indices && reads.contains(&below)
        })
    };
    reads.iter().filter(is_repeated).count()
}

/// Whether `nest` reads a block of its own for each point, as pooling does.
fn reads_strided_window(nest: &Nest) -> bool {
    let is_strided = |index: &Index| index.terms().any(|(_, coefficient)| coefficient > 1);
    let is_block =
        |indices: &[Index]| indices.len() > 1 && indices.iter().rev().take(2).all(is_strided);
    let reads = nest.region.body.iter().map(|inst| &inst.op);
    reads.filter(|op| matches!(op, Op::Read { indices, .. } if is_block(indices))).count() >= 4
}

impl Chooser<'_> {
    fn interior(&self, axes: &[usize]) -> Interior {
        Interior::of(self.survey.kernel, self.definitions, self.nest, axes)
    }

    /// Treats a version whose lanes lie along `axis` as a stencil, if it is one.
    pub fn shape_stencil(&self, axis: usize, version: &mut Version) {
        if matches!(self.kind, Kind::Scan(..)) || !version.packs.is_empty() {
            return;
        }
        let (rows, vector) = (version.inner.iter().rev().nth(1).copied(), self.counter(axis));
        // Long rows gain more from sharing loads than from running on into the next.
        let has_long_rows = self.nest.extents[axis].as_constant().is_none_or(|extent| extent >= 64);
        if has_long_rows
            && rows.is_some_and(|rows| shared_reads(self.nest, self.counter(rows)) >= 4)
        {
            version.joins.remove(&vector);
        }
        self.add_stencil(axis, rows, self.interior(&[axis]), None, version);
    }

    /// For a stencil over pixels of several channels, a version that treats each row as one long run.
    pub fn over_pixels(&self, base: &Version) -> Option<Version> {
        let (kernel, rank) = (self.survey.kernel, self.nest.extents.len());
        let has_loops =
            self.nest.region.any(&mut |op| matches!(op, Op::Loop(_) | Op::Reduce { .. }));
        if rank < 3 || has_loops || base.is_ordered || !matches!(self.kind, Kind::Build) {
            return None;
        }
        let (rows, pixels, channels) = (rank - 3, rank - 2, rank - 1);
        let columns = self.interior(&[pixels]);
        let join = Survey::of(kernel, &columns.nest)
            .joinable(&columns.nest, None, &|_, _| false)
            .filter(|join| join.loops == 2)?;
        let lanes = self.lanes(self.counter(channels), &join.extent(self.nest));
        let mut version = Version { vector: Some(self.counter(channels)), ..base.clone() };
        version.tiles.insert(self.counter(channels), Tile { copies: 1, lanes });
        self.add_stencil(pixels, Some(rows), columns, Some(join), &mut version);
        (lanes > 1 && version.stencil.is_some()).then_some(version)
    }

    /// `columns` is the interior along `axis`, which has the lanes unless it joins `channels` that do.
    fn add_stencil(
        &self,
        axis: usize,
        rows: Option<usize>,
        columns: Interior,
        channels: Option<Join>,
        version: &mut Version,
    ) {
        let in_lanes = axis + usize::from(channels.is_some());
        let others: Vec<usize> =
            self.axes.iter().copied().filter(|&own| own != axis && own != in_lanes).collect();
        let (mut middle, vector) =
            (self.interior(&[&others[..], &[axis]].concat()), self.counter(in_lanes));
        let region = &middle.nest.region;
        let rows =
            rows.map(|rows| self.counter(rows)).filter(|&rows| version.tile(rows) == Tile::SINGLE);
        let can_share = |&rows: &Value| {
            self.survey.may_tile(rows)
                && version.split.is_none()
                && !version.joins.contains_key(&vector)
                && !region.any(&mut |op| !op.regions().is_empty())
        };
        let shared = rows.filter(can_share).map(|rows| shared_reads(&middle.nest, rows));
        let is_window =
            shared.is_some_and(|shared| shared > 0 || reads_strided_window(&middle.nest));
        if (middle.bounds.is_empty() && !is_window)
            || region.any(&mut |op| matches!(op, Op::Check { .. }))
        {
            return;
        }
        let copies = shared.map_or(1, |shared| self.rows_at_once(shared, cost::code_size(region)));
        version.overlaps |=
            version.split.is_none() && !region.any(&mut |op| matches!(op, Op::Loop(_)));
        // Single vectors are then left only to a few rows.
        version.masks_throughout |= copies > 1 && self.target.masks_are_free();

        let sides = self.interior(&others);
        middle.narrow_to(&columns);
        middle.narrow_to(&sides);
        let has_free_masks = self.target.masks_are_free() || self.survey.widest_along(vector) >= 4;
        let is_wide = channels.is_some() || middle.widths[axis] > WIDEST_SCALAR_BORDER;
        let lanes = self.lanes(vector, &self.nest.extents[in_lanes]);
        let edge_lanes = self.shuffle.tunable(
            "edge_lanes",
            if is_wide && has_free_masks { lanes } else { 1 },
            &[1, lanes],
        );
        let (columns, sides) = (columns.nest, sides.nest);
        version.stencil =
            Some(Rc::new(Stencil { middle, columns, sides, rows, copies, channels, edge_lanes }));
    }

    /// How many rows a tile takes, if each has `size` instructions and shares this many reads.
    fn rows_at_once(&self, shared: usize, size: usize) -> usize {
        let wanted = match shared {
            // A plain weighted sum keeps one register for each row, and needs eight to hide latency.
            16.. if size <= 6 * shared && size <= LARGEST_WEIGHTED_SUM => TILE_ROWS,
            0 if size > HEAVY_BODY / 2 => 1,
            0 => 2,
            _ => (TILE_ROWS / 2).min(LARGEST_TILE / size.max(1)).max(2),
        };
        let wanted = wanted.min(self.target.registers() * 3 / 8);
        self.shuffle.tunable("stencil_rows", wanted, &[1, 2, 3, 4, TILE_ROWS])
    }
}
