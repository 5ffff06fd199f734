//! Products of a few rows and a large operand that lies along the terms, as in `x @ w.t()`.

use std::rc::Rc;

use tensor_kernel_kir::{Nest, Op, Region, Value};

use super::across::{BAND_ROWS, FIRST_CACHE};
use super::choose::{Chooser, FEW_ROWS};
use super::{Guard, Pack, Tile, Version};

/// With more rows, turning the other operand over costs little beside the product.
const MOST_TURNED_ROWS: i64 = 160;

/// The reductions of a nest are done first, with its few rows in the lanes, so that the large operand
/// is read as it lies. The version that has this turns their results over, and finishes the nest.
#[derive(Debug)]
pub struct Turned {
    /// The nest, yielding those results.
    pub sums: Nest,
    pub version: Rc<Version>,
}

impl Chooser<'_> {
    /// Up to how many rows lanes along the terms do best. They convert a narrow operand by whole vectors.
    fn most_rows_along_terms(&self, version: &Version) -> i64 {
        let is_packed = |value: Value| version.packs.iter().any(|pack| pack.read == value);
        let mut is_conversion = |op: &Op| matches!(op, &Op::Cast(_, narrow) if is_packed(narrow));
        if self.nest.region.any(&mut is_conversion) { FEW_ROWS } else { 4 }
    }

    /// For a `usual` version that would turn a large operand over for the sake of a few `rows`, one that
    /// turns their results over instead.
    pub fn turned(&self, usual: &Version, rows: usize, base: &Version) -> Option<Version> {
        let (columns, reductions) = (*usual.inner.last()?, &self.survey.reductions);
        let (few, vector) = (self.counter(rows), self.counter(columns));
        let is_in_terms = |pack: &&Pack| !pack.loops.is_empty();
        let is_checked = self.nest.region.any(&mut |op| matches!(op, Op::Check { .. }));
        if is_checked
            || self.join.is_some()
            || self.reuse_axis(few) != Some(columns)
            || !usual.packs.iter().filter(is_in_terms).all(|pack| pack.along.is_some())
            || reductions.iter().any(|reduction| reduction.nest.extents.len() > 1)
        {
            return None;
        }
        let mut first = self.across(rows, true, base.clone());
        let product =
            first.product.as_mut().filter(|own| own.in_words.len() == reductions.len())?;
        // All its tiles are narrow.
        product.packed_in_passing.clear();
        first.packs.retain(|pack| is_in_terms(&pack));
        first.tiles.insert(few, Tile { copies: 1, ..first.tile(few) });
        // Each thread reads only its own part of the large operand.
        first.shared.retain(|&axis| axis != rows);
        first.row_join = usual.row_join.clone();
        let mut guards = std::mem::take(&mut first.guards);
        guards.retain(|guard| !matches!(guard, Guard::AtLeast(..)));

        let joined = if first.row_join.is_some() { rows - 1..=rows } else { rows..=rows };
        let count = self.row_count(usual, rows);
        let fewest = self.most_rows_along_terms(usual) + 1;
        guards.extend([
            Guard::AtLeast(count.clone(), fewest),
            Guard::AtMost(vec![count.clone()], MOST_TURNED_ROWS),
            Guard::AtLeast(&self.nest.extents[columns] - &count * 2, 32),
        ]);
        guards.extend(reductions.iter().map(|own| Guard::AtLeast(&own.row - &count * 2, 32)));

        let region = &self.nest.region;
        let results: Vec<Value> = reductions.iter().map(|own| own.inst.results[0]).collect();
        let pack = |&sum: &Value| Pack {
            read: sum,
            tensor: sum,
            indices: region.params.iter().map(|&counter| counter.into()).collect(),
            loops: vec![(few, self.nest.extents[rows].clone())],
            along: Some(few),
            other_loops: Vec::new(),
        };
        let others = self.axes.iter().copied().filter(|&axis| axis != columns);
        let outer: Vec<usize> = others.clone().filter(|&axis| axis != rows).collect();
        let apart = others.filter(|axis| !joined.contains(axis));
        first.stored_order = Some(apart.chain([columns]).chain(joined.clone()).collect());
        let (extent, last) = (&self.extents[columns], reductions.last()?.position?);
        Some(Version {
            guards,
            tiles: [(vector, self.tile(extent, 2, self.lanes(vector, extent)))]
                .into_iter()
                .collect(),
            vector: Some(vector),
            shared: [outer.as_slice(), &[columns]].concat(),
            outer,
            inner: vec![rows, columns],
            strip_bytes: Some(2 * FIRST_CACHE),
            band: Some((rows, BAND_ROWS)),
            row_join: first.row_join.clone(),
            packs: results.iter().map(pack).collect(),
            turned: Some(Rc::new(Turned {
                sums: Nest {
                    extents: self.nest.extents.clone(),
                    region: Region {
                        params: region.params.clone(),
                        body: region.body[..=last].to_vec(),
                        results,
                    },
                },
                version: Rc::new(first),
            })),
            ..base.clone()
        })
    }
}
