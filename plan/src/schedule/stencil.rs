//! Schedules for nests that read around each point: borders apart, and rows that share their loads.

use std::rc::Rc;

use tensor_kernel_kir::{Index, Nest, Op, Value};

use super::choose::{Chooser, HEAVY_BODY};
use super::survey::Survey;
use super::{Join, Kind, Stencil, Tile, Version};
use crate::cost;
use crate::interior::Interior;

/// The widest border whose points cost less one by one than in a masked vector.
const WIDEST_SCALAR_BORDER: i64 = 4;
/// The most instructions that the rows of one tile may come to.
const LARGEST_TILE: usize = 1280;

/// How many reads of `nest` another one repeats in the next row along `rows`.
fn shared_reads(nest: &Nest, rows: Value) -> usize {
    let read = |op: &Op| match op {
        Op::Read { tensor, indices } => Some((*tensor, indices.clone())),
        _ => None,
    };
    let reads: Vec<(Value, Vec<Index>)> =
        nest.region.body.iter().filter_map(|inst| read(&inst.op)).take(256).collect();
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
    let is_block = |op: &Op| matches!(op, Op::Read { indices, .. } if indices.len() > 1 && indices.iter().rev().take(2).all(is_strided));
    nest.region.body.iter().filter(|inst| is_block(&inst.op)).count() >= 4
}

impl Chooser<'_> {
    fn interior(&self, axes: &[usize]) -> Interior {
        Interior::of(self.survey.kernel, self.definitions, self.nest, axes)
    }

    /// Treats a version whose lanes lie along `axis` as a stencil, if it is one.
    pub fn shape_stencil(&self, axis: usize, version: &mut Version) {
        if !matches!(self.kind, Kind::Scan(..)) && version.packs.is_empty() {
            let rows = version.inner.iter().rev().nth(1).copied();
            self.add_stencil(axis, rows, self.interior(&[axis]).nest, None, version);
        }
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
        let columns = self.interior(&[pixels]).nest;
        let join = Survey::of(kernel, &columns)
            .joinable(&columns, None, &|_, _| false)
            .filter(|join| join.loops == 2)?;
        let lanes = self.lanes(self.counter(channels), &join.extent(self.nest));
        let mut version = Version { vector: Some(self.counter(channels)), ..base.clone() };
        version.tiles.insert(self.counter(channels), Tile { copies: 1, lanes });
        self.add_stencil(channels, Some(rows), columns, Some(join), &mut version);
        (lanes > 1 && version.stencil.is_some()).then_some(version)
    }

    fn add_stencil(
        &self,
        axis: usize,
        rows: Option<usize>,
        columns: Nest,
        channels: Option<Join>,
        version: &mut Version,
    ) {
        let axes: Vec<usize> =
            self.axes.iter().copied().filter(|&own| channels.is_none() || own != axis).collect();
        let (middle, vector) = (self.interior(&axes), self.counter(axis));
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
        let size = cost::code_size(region).max(1);
        let wanted = match shared {
            None => 1,
            // A plain weighted sum keeps one register for each row, and little else.
            Some(shared) if shared >= 16 && size <= 6 * shared => self.target.registers() / 4,
            Some(0) if size > HEAVY_BODY / 2 => 1,
            Some(_) => 4,
        };
        let wanted = wanted.min(LARGEST_TILE / size).max(1);
        let columns_axis = axis - usize::from(channels.is_some());
        let others: Vec<usize> = axes.iter().copied().filter(|&own| own != columns_axis).collect();
        let has_free_masks = self.target.masks_are_free() || self.survey.widest_along(vector) >= 4;
        let is_wide = channels.is_some() || middle.widths[axis] > WIDEST_SCALAR_BORDER;
        let lanes = self.lanes(vector, &self.nest.extents[axis]);
        version.overlaps |=
            version.split.is_none() && !region.any(&mut |op| matches!(op, Op::Loop(_)));
        version.stencil = Some(Rc::new(Stencil {
            columns,
            sides: self.interior(&others).nest,
            rows,
            copies: if shared.is_some() { self.shuffle.pick(wanted, &[1, 2, 3]) } else { 1 },
            channels,
            edge_lanes: self
                .shuffle
                .pick(if is_wide && has_free_masks { lanes } else { 1 }, &[1, lanes]),
            middle,
        }));
    }
}
