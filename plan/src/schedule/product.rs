//! Products: tiles of rows against a shared operand, and what covers their edges.

use tensor_kernel_kir::{Binary, Combiner, DType, Index, Op, Value};

use super::Version;
use super::choose::{Chooser, LIGHT_BODY, MEDIUM_BODY};
use super::survey::{Access, Reduction};
use crate::{cost, query};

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
            fits_words
                && self.body_size() <= LIGHT_BODY
                && self.takes_words(reduction, rows, version)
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
    fn takes_words(&self, reduction: &Reduction, rows: usize, version: &Version) -> bool {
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
            && [vector, self.counter(rows)]
                .iter()
                .all(|&own| survey.loops_of(sum) & survey.loops_of(own) != 0)
            && reduction.position.is_some()
            && reduction.has_fixed_extents
            && matches!(reduction.combiner, Combiner::Operator(_))
            && (!is_float_sum || version.plain_sums.contains(&sum))
    }
}
