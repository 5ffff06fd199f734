//! The sizes at which a product packs an operand that it could read as it lies, and in what blocks it
//! takes one.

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
/// An operand with this many elements lies in the third level of cache.
const FAR_CACHED_ELEMENTS: i64 = 3_000_000;
/// More rows than this give that cache time enough, and would lose it again to short passes.
const MOST_STREAMING_ROWS: i64 = 4;
/// For so few rows, the time goes on an operand that comes from memory. Brief passes take it in wide strips.
const MOST_BRIEF_ROWS: i64 = 96;
const BRIEF_PASS: i64 = 64;

impl Chooser<'_> {
    /// How many rows share the operand of a version that tiles axis `rows`.
    pub fn row_count(&self, version: &Version, rows: usize) -> Index {
        let first = if version.row_join.is_some() { rows - 1 } else { rows };
        Index::product(&self.nest.extents[first..=rows])
    }

    /// How many elements the tensor has whose vectors the rows share.
    fn shared_elements(&self, version: &Version) -> Option<Index> {
        let (vector, mut reads) = (version.vector?, self.survey.reads.iter());
        let shared =
            reads.find(|own| !own.within.is_empty() && self.survey.moves_with(own, vector))?;
        Some(Index::product(&self.survey.kernel.ty(shared.tensor).shape))
    }

    /// Suits the passes of a product to where its operand comes from.
    pub fn fit_passes(&self, version: &mut Version) -> Option<()> {
        let &[.., rows, columns] = version.inner.as_slice() else { return None };
        let is_copied = !version.product.as_ref()?.packed_in_passing.is_empty();
        let is_far = Guard::AtLeast(self.shared_elements(version)?, FAR_CACHED_ELEMENTS + 1);
        let rows = self.row_count(version, rows);
        let are_few = |most: i64| Guard::AtMost(vec![rows.clone()], most);
        let is_wide = Guard::AtLeast(self.extents[columns].clone(), 2 * WIDEST_LIKE_PANEL + 1);
        let split = version.split.as_mut()?;
        split.streams_if = vec![Guard::Any(vec![are_few(MOST_STREAMING_ROWS), is_far.clone()])];
        split.brief_passes =
            is_copied.then(|| (vec![are_few(MOST_BRIEF_ROWS), is_far, is_wide], BRIEF_PASS));
        Some(())
    }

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
    fn panel_pays(&self, version: &Version, rows: &Index) -> Option<[Guard; 4]> {
        let (pack, columns) = (
            version.packs.first().filter(|pack| pack.loops.len() == 1)?,
            &self.extents[*version.inner.last()?],
        );
        let (terms, lanes) = (pack.loops[0].1.clone(), version.tile(version.vector?).lanes as i64);
        let is_large = Guard::AtLeast(&terms * columns, cost::CACHED_ELEMENTS / 2);
        let is_worth_copying = Guard::Any(vec![
            Guard::AtLeast(rows.clone(), MOST_UNPACKED_ROWS + 1),
            is_large.clone(),
            // Narrow tiles then matter, which only a panel can give words.
            Guard::AtLeast(&terms - columns * 4, 64),
        ]);
        let narrow = Index::operation(IndexOp::Rem, columns.clone(), (2 * lanes).into());
        let is_wide = Guard::AtLeast(columns.clone(), WIDEST_LIKE_PANEL + 1);
        let is_unlike_panel =
            Guard::Any(vec![is_wide.clone(), Guard::AtLeast(narrow, 1), is_large]);
        let is_not_tiny =
            Guard::Any(vec![is_wide, Guard::AtLeast(terms, cost::FEWEST_TERMS_IN_WORDS)]);
        // For a few tiles of rows, the far cache delivers it as quickly as they use it.
        let outruns_cache = Guard::Any(vec![
            Guard::AtLeast(rows.clone(), 2 * FEW_ROWS + 1),
            Guard::AtLeast(self.shared_elements(version)?, FAR_CACHED_ELEMENTS + 1),
            Guard::AtMost(vec![columns.clone()], WIDEST_LIKE_PANEL),
        ]);
        Some([is_worth_copying, is_unlike_panel, is_not_tiny, outruns_cache])
    }
}
