//! Schedules for nests that read around each point: borders apart, and rows that share their loads.

use std::rc::Rc;

use tensor_kernel_kir::{Index, Nest, Op, Value};

use super::choose::Chooser;
use super::{Kind, Stencil, Tile, Version};
use crate::cost;
use crate::interior::Interior;

/// The widest border whose points cost less one by one than in a masked vector.
const WIDEST_SCALAR_BORDER: i64 = 4;
/// The most instructions that the rows of one tile may come to.
const LARGEST_TILE: usize = 1024;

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

impl Chooser<'_> {
    /// Treats a version whose lanes lie along `axis` as a stencil, if it is one.
    pub fn shape_stencil(&self, axis: usize, version: &mut Version) {
        if matches!(self.kind, Kind::Scan(..))
            || !version.packs.is_empty()
            || version.split.is_some()
        {
            return;
        }
        let interior =
            |axes: &[usize]| Interior::of(self.survey.kernel, self.definitions, self.nest, axes);
        let (middle, vector) = (interior(&self.axes), self.counter(axis));
        let region = &middle.nest.region;
        let rows = version.inner.iter().rev().nth(1).map(|&rows| self.counter(rows));
        let rows = rows.filter(|&rows| version.tile(rows) == Tile::SINGLE);
        let can_share = |&rows: &Value| {
            self.survey.may_tile(rows)
                && !version.joins.contains_key(&vector)
                && !region.any(&mut |op| !op.regions().is_empty())
        };
        let shared = rows.filter(can_share).map_or(0, |rows| shared_reads(&middle.nest, rows));
        if (middle.bounds.is_empty() && shared == 0)
            || region.any(&mut |op| matches!(op, Op::Check { .. }))
        {
            return;
        }
        let wanted = match shared {
            0 => 1,
            1..16 => 4,
            _ => self.target.registers() / 4,
        };
        let wanted = wanted.min(LARGEST_TILE / cost::code_size(region).max(1)).max(1);
        let has_free_masks = self.target.masks_are_free() || self.survey.widest_along(vector) >= 4;
        let is_wide = middle.widths[axis] > WIDEST_SCALAR_BORDER && has_free_masks;
        let tile = version.tile(vector);
        version.overlaps |= !region.any(&mut |op| matches!(op, Op::Loop(_)));
        version.stencil = Some(Rc::new(Stencil {
            columns: interior(&[axis]).nest,
            rows,
            copies: if shared > 0 { self.shuffle.pick(wanted, &[1, 2, 3]) } else { 1 },
            edge_lanes: self.shuffle.pick(if is_wide { tile.lanes } else { 1 }, &[1, tile.lanes]),
            middle,
        }));
    }
}
