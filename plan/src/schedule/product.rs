//! Products: tiles of rows against a shared operand, and what covers their edges.

use std::rc::Rc;

use tensor_kernel_kir::{Binary, Combiner, DType, Index, IndexOp, Nest, Op, Region, Value};

use super::across::{BAND_ROWS, FIRST_CACHE};
use super::choose::{Chooser, FEW_ROWS, LIGHT_BODY, MEDIUM_BODY};
use super::survey::{Access, Reduction};
use super::{Guard, Pack, Tile, Version};
use crate::{cost, query};

/// With more rows, packing pays even for an operand that is in cache.
const MOST_UNPACKED_ROWS: i64 = 80;
/// A small operand whose rows are whole tiles, and no longer than this, lies almost as its panel would.
const WIDEST_LIKE_PANEL: i64 = 128;
/// Packing windows takes as long as so many rows of results.
const PACKING_ROWS: i64 = 6;
/// With more rows, turning the other operand over costs little beside the product.
const MOST_TURNED_ROWS: i64 = 160;

/// How the last two loops of a version, over rows and over columns, are covered.
#[derive(Clone, Debug)]
pub struct Product {
    /// The height of the tiles that end the rows, where whole ones would repeat rows.
    pub low_rows: Option<usize>,
    /// How many widths of tile, from the widest, have a low form.
    pub low_widths: usize,
    /// How many terms make a word.
    pub word: usize,
    /// Where the reductions stand whose narrow tiles take a word of terms for each column.
    pub in_words: Vec<usize>,
    /// The packed reads whose whole tiles the first row of tiles copies as it uses them.
    pub packed_in_passing: Vec<Value>,
    /// The reads of which each row of a tile walks along a row of its own.
    pub walks: Vec<Walk>,
    /// The reads whose rows are adjacent instead, which are turned over a few tiles at a time.
    pub crossings: Vec<Crossing>,
}

#[derive(Clone, Debug)]
pub struct Walk {
    pub tensor: Value,
    pub indices: Vec<Index>,
    /// The counter along which its elements are adjacent.
    pub term: Value,
}

#[derive(Clone, Debug)]
pub struct Crossing {
    pub read: Value,
    pub tensor: Value,
    pub indices: Vec<Index>,
    /// The counter and extent of the reduction's loop.
    pub terms: (Value, Index),
    /// The axis of the tensor along which the terms lie. The rows lie along its last.
    pub axis: usize,
}

/// The reductions of a nest are done first, with its few rows in the lanes, so that the large operand
/// is read as it lies. The version that has this turns their results over, and finishes the nest.
#[derive(Debug)]
pub struct Turned {
    /// The nest, yielding those results.
    pub sums: Nest,
    pub version: Rc<Version>,
}

impl Chooser<'_> {
    /// Makes a product of a version that tiles `rows` against an operand that they share. A whole tile has
    /// `word` vectors in each row.
    pub fn product(&self, rows: usize, word: usize, version: &Version) -> Option<Product> {
        let (vector, height) = (version.vector?, version.tile(self.counter(rows)).copies);
        let is_shared = |read: &Access| {
            let is_packed = version.packs.iter().any(|pack| pack.read == read.value);
            !read.within.is_empty()
                && self.survey.moves_with(read, vector)
                && (is_packed || (height >= 4 && self.is_contiguous(read, vector)))
        };
        if height == 1
            || version.tile(vector).lanes == 1
            || self.is_record(rows)
            || !self.survey.reads.iter().any(is_shared)
        {
            return None;
        }
        let walk = |read: &Access| {
            let &(term, _) = read.within.last()?;
            let is_walk = read.can_be_early
                && !version.packs.is_empty()
                && self.survey.stride(read, term) == Some(1)
                && self.survey.moves_with(read, self.counter(rows))
                && !self.survey.moves_with(read, vector);
            is_walk.then(|| Walk { tensor: read.tensor, indices: read.indices.clone(), term })
        };
        let fits_words = word > 1 && word.is_power_of_two() && word <= version.tile(vector).lanes;
        let in_words = self.survey.reductions.iter().filter(|reduction| {
            fits_words && self.body_size() <= LIGHT_BODY && self.takes_words(reduction, version)
        });
        let crossings = self.survey.reads.iter();
        let crossings =
            crossings.filter_map(|read| self.crossing(read, self.counter(rows), vector));
        let is_simple = |read: &&Access| {
            let mut sums = self.survey.reductions.iter().filter(|own| own.position.is_some());
            let pack = version.packs.iter().find(|pack| pack.read == read.value);
            pack.is_some_and(|pack| pack.loops.len() == 1 && pack.loops == read.within)
                && sums.any(|own| query::definition(&own.nest.region, read.value).is_some())
                && self.survey.stride(read, vector) == Some(1)
                && !self.packs_windows()
                && version.tile(vector).copies > 1
                && self.shuffle.tunable("packs_in_passing", true, &[true, false])
        };
        // Each shape of tile has its own copy of what follows the reduction.
        let is_brief = cost::code_size(&self.nest.region) <= MEDIUM_BODY;
        Some(Product {
            low_rows: (height > 4 && (is_brief || version.packs.is_empty())).then_some(height - 2),
            low_widths: if version.packs.is_empty() { 3 } else { 1 },
            word,
            packed_in_passing: self
                .survey
                .reads
                .iter()
                .filter(is_simple)
                .map(|own| own.value)
                .collect(),
            in_words: in_words.filter_map(|reduction| reduction.position).collect(),
            walks: self.survey.reads.iter().filter_map(walk).collect(),
            crossings: crossings.filter(|_| !version.packs.is_empty()).collect(),
        })
    }

    /// A read such as that of `a` in `a.t() @ b`, which takes a few elements from each of many lines.
    pub fn crossing(&self, read: &Access, rows: Value, vector: Value) -> Option<Crossing> {
        let ([terms], (last, before)) = (read.within.as_slice(), read.indices.split_last()?) else {
            return None;
        };
        let mentions = |counter| read.indices.iter().filter(|own| own.mentions(counter)).count();
        let steps = |index: &Index, counter: Value| {
            mentions(counter) == 1 && index.linear_in(counter).is_some_and(|own| own.0 == 1.into())
        };
        let axis = before.iter().position(|index| steps(index, terms.0))?;
        let is_short = terms.1.as_constant().is_some_and(|terms| terms < 32);
        (read.can_be_early
            && steps(last, rows)
            && !self.survey.moves_with(read, vector)
            && !is_short)
            .then(|| Crossing {
                read: read.value,
                tensor: read.tensor,
                indices: read.indices.clone(),
                terms: terms.clone(),
                axis,
            })
    }

    /// Whether each term is arithmetic on elements that are packed, or adjacent along the terms.
    fn takes_words(&self, reduction: &Reduction, version: &Version) -> bool {
        let (survey, region) = (&self.survey, &reduction.nest.region);
        let (Some(vector), sum) = (version.vector, reduction.inst.results[0]) else { return false };
        let is_float_sum = matches!(reduction.combiner, Combiner::Operator(Binary::Add))
            && survey.kernel.ty(sum).dtype.is_float();
        let is_fit = |read: &Access| {
            let pack = version.packs.iter().find(|pack| pack.read == read.value);
            survey.kernel.ty(read.tensor).dtype != DType::Bool
                && match pack {
                    Some(pack) => pack.loops == read.within,
                    None => {
                        read.can_be_early
                            && !survey.moves_with(read, vector)
                            && survey.stride(read, reduction.last_counter()) == Some(1)
                    }
                }
        };
        let is_alike_in_lanes = |value: Value| {
            query::definition(region, value).is_some()
                || (value < region.params[0]
                    && survey.loops_of(value) & survey.loops_of(vector) == 0)
        };
        let mut are_alike = is_alike_in_lanes(region.results[0]);
        let is_plain = region.body.iter().all(|inst| match &inst.op {
            Op::Read { .. } => {
                survey.reads.iter().any(|read| read.value == inst.results[0] && is_fit(read))
            }
            Op::Binary(Binary::Div | Binary::Rem, ..) => false,
            op => {
                op.for_each_use(&mut |value| are_alike &= is_alike_in_lanes(value));
                query::is_arithmetic(op)
            }
        });
        is_plain
            && are_alike
            && survey.loops_of(sum) & survey.loops_of(vector) != 0
            && reduction.position.is_some()
            && reduction.has_fixed_extents
            && matches!(reduction.combiner, Combiner::Operator(_))
            && (!is_float_sum || version.plain_sums.contains(&sum))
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
        if first.product.as_ref()?.in_words.len() < reductions.len() {
            return None;
        }
        first.packs.retain(|pack| is_in_terms(&pack));
        first.tiles.insert(few, Tile { copies: 1, ..first.tile(few) });
        // Each thread reads only its own part of the large operand.
        first.shared.retain(|&axis| axis != rows);
        first.row_join = usual.row_join.clone();
        let mut guards = std::mem::take(&mut first.guards);
        guards.retain(|guard| !matches!(guard, Guard::AtLeast(..)));

        let joined = if first.row_join.is_some() { rows - 1..=rows } else { rows..=rows };
        let count = Index::product(&self.nest.extents[joined.clone()]);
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
