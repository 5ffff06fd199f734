//! The sizes at which a product gains by packing an operand that it could read as it lies.

use tensor_kernel_kir::{Index, IndexOp};

use super::choose::{Chooser, FEW_ROWS};
use super::{Guard, Version};
use crate::cost;

/// With more rows, packing pays even for an operand that is in cache.
const MOST_UNPACKED_ROWS: i64 = 80;
/// A small operand whose rows are whole tiles, and no longer than this, lies almost as its panel would.
const WIDEST_LIKE_PANEL: i64 = 128;
/// Packing windows takes as long as so many rows of results.
const PACKING_ROWS: i64 = 6;

impl Chooser<'_> {
    /// Whether it has sliding windows, packing which lets the lanes run on from one row to the next.
    pub fn packs_windows(&self) -> bool {
        self.join.as_ref().is_some_and(|join| !join.packed.is_empty())
    }

    /// When it pays to pack for so many `rows` an operand that could be read as it lies.
    pub fn packing_pays(&self, version: &Version, rows: &Index) -> Vec<Guard> {
        let are_over = |count: i64| Guard::AtLeast(rows.clone(), count + 1);
        if !self.packs_windows() {
            let others = self.panel_pays(version, rows).into_iter().flatten();
            return [are_over(FEW_ROWS)].into_iter().chain(others).collect();
        }
        // Unpacked, each row of an image ends in narrow tiles, which lose about one and a half vectors.
        let (row, lanes) =
            (&self.nest.extents[self.nest.extents.len() - 1], self.target.lanes(4) as i64);
        let (rest, lost) =
            (Index::operation(IndexOp::Rem, row.clone(), (4 * lanes).into()), lanes * 3 / 2);
        let all_lost = Index::operation(IndexOp::Min, rest, 1.into()) * rows * lost;
        vec![
            are_over(4),
            Guard::Any(vec![are_over(FEW_ROWS), Guard::AtMost(vec![row.clone()], lost)]),
            Guard::Any(vec![
                are_over(MOST_UNPACKED_ROWS),
                Guard::AtLeast(all_lost - row * PACKING_ROWS, 0),
            ]),
        ]
    }

    /// The same for a matrix, given more than a few rows.
    fn panel_pays(&self, version: &Version, rows: &Index) -> Option<[Guard; 3]> {
        let (pack, columns) = (
            version.packs.first().filter(|pack| pack.loops.len() == 1)?,
            &self.extents[*version.inner.last()?],
        );
        let (terms, lanes) = (pack.loops[0].1.clone(), version.tile(version.vector?).lanes as i64);
        let elements = &terms * columns;
        let is_large = Guard::AtLeast(elements.clone(), cost::CACHED_ELEMENTS / 2);
        let is_worth_copying = Guard::Any(vec![
            Guard::AtLeast(rows.clone(), MOST_UNPACKED_ROWS + 1),
            is_large.clone(),
            // Narrow tiles then matter, which only a panel can give words.
            Guard::AtLeast(terms - columns * 4, 64),
        ]);
        let narrow = Index::operation(IndexOp::Rem, columns.clone(), (2 * lanes).into());
        let is_unlike_panel = Guard::Any(vec![
            Guard::AtLeast(columns.clone(), WIDEST_LIKE_PANEL + 1),
            Guard::AtLeast(narrow, 1),
            is_large,
        ]);
        // For a few tiles of rows, the far cache delivers it as quickly as they use it.
        let outruns_cache = Guard::Any(vec![
            Guard::AtLeast(rows.clone(), 2 * FEW_ROWS + 1),
            Guard::AtLeast(elements, cost::FAR_CACHED_ELEMENTS + 1),
            Guard::AtMost(vec![columns.clone()], WIDEST_LIKE_PANEL),
        ]);
        Some([is_worth_copying, is_unlike_panel, outruns_cache])
    }
}
