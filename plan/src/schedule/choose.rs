//! Chooses the versions of a nest.

use std::rc::Rc;

use tensor_kernel_kir::{Combiner, Index, Kernel, Nest, Op, Region, Value};

use super::survey::{Access, Reduction, Survey};
use super::{Guard, Join, Kind, Product, Split, Tile, Version};
use crate::cost;
use crate::fuse::{Fused, LoopFacts};
use crate::query::{self, Definitions, literal_count};
use crate::shuffle::Shuffle;
use crate::{Options, Target};

/// The longest sum whose error is within the language's bound with no compensation.
pub const LONGEST_PLAIN_SUM: i64 = 1024;
/// A loop body of at most this many instructions leaves most registers for accumulators.
pub const LIGHT_BODY: usize = 8;
/// Larger bodies get fewer copies, which bounds the size of the code.
pub const MEDIUM_BODY: usize = 40;
pub const HEAVY_BODY: usize = 256;
/// With at most this many rows to share it, an operand is better read as it lies.
pub const FEW_ROWS: i64 = 16;

pub struct Scheduler<'k> {
    pub(super) kernel: &'k Kernel,
    pub(super) loop_facts: &'k LoopFacts,
    pub(super) target: Target,
    pub index_definitions: Definitions,
    pub shuffle: Shuffle,
    /// A matrix that is known to be in Fortran order.
    pub by_columns: Option<Value>,
}

impl<'k> Scheduler<'k> {
    pub fn new(fused: &'k Fused, target: Target, options: &Options) -> Scheduler<'k> {
        let Fused { kernel, loops: loop_facts } = fused;
        let (index_definitions, shuffle) =
            (query::index_definitions(&kernel.body), Shuffle::new(options));
        Scheduler { kernel, loop_facts, target, index_definitions, shuffle, by_columns: None }
    }

    /// The ways to run a nest, of which the first whose guards hold is used. The last `whole_axes`
    /// are literal, and are run from end to end.
    pub fn versions(&self, nest: &Nest, kind: Kind, whole_axes: usize) -> Vec<Rc<Version>> {
        let survey = Survey::with_layout(self.kernel, nest, self.by_columns);
        let scanned = if let Kind::Scan(axis, _) = kind { Some(axis) } else { None };
        let axes = (0..nest.extents.len()).filter(|&axis| Some(axis) != scanned).collect();
        let write = match kind {
            Kind::Update(update) => {
                Some(survey.access(update.target, update.target, query::written_indices(update)))
            }
            _ => None,
        };
        // A sliding window that another axis shares is packed anyway, and its rows can be joined then.
        let is_window = |read: &Access, joined: &[Value]| {
            let moves = |&counter: &Value| survey.moves_with(read, counter);
            let is_plain = read
                .indices
                .iter()
                .rev()
                .zip(joined.iter().rev())
                .all(|(index, &own)| index.as_value() == Some(own));
            joined.len() == 2
                && !is_plain
                && read.can_be_early
                && !read.within.is_empty()
                && joined.iter().all(moves)
                && !nest.region.params.iter().all(moves)
        };
        let join = survey.joinable(nest, write.as_ref(), &is_window).filter(|_| scanned.is_none());
        let mut extents = nest.extents.clone();
        if let Some((join, last)) = join.as_ref().zip(extents.last_mut()) {
            *last = join.extent(nest);
        }
        let chooser = Chooser {
            target: self.target,
            shuffle: &self.shuffle,
            definitions: &self.index_definitions,
            nest,
            kind,
            survey,
            axes,
            join,
            extents,
            whole_axes,
            write,
        };
        let finish = |mut version: Version| {
            chooser.cut_at_seams(&mut version);
            // A cut would turn the literal bounds of a short axis into variables.
            let is_short = |axis: usize| {
                let most = if axis > 0 && axis + 1 == nest.extents.len() {
                    256
                } else {
                    version.tile(chooser.counter(axis)).size()
                };
                chooser.literal(axis).is_some_and(|extent| extent <= most)
            };
            version.shared =
                version.shared.iter().copied().filter(|&axis| !is_short(axis)).collect();
            Rc::new(version)
        };
        let mut versions = chooser.versions();
        versions.retain_mut(|version| {
            version.guards.retain(|guard| guard.truth() != Some(true));
            version.guards.iter().all(|guard| guard.truth().is_none())
        });
        let always = versions.iter().position(|version| version.guards.is_empty());
        versions.truncate(always.expect("the last version has no guard") + 1);
        versions.into_iter().map(finish).collect()
    }
}

pub struct Chooser<'a> {
    pub target: Target,
    pub shuffle: &'a Shuffle,
    pub definitions: &'a Definitions,
    pub nest: &'a Nest,
    pub kind: Kind<'a>,
    pub survey: Survey<'a>,
    /// The axes whose points are independent, unless the nest is ordered.
    pub axes: Vec<usize>,
    pub join: Option<Join>,
    /// The extents, where the last has in it those of the axes that can join it.
    pub extents: Vec<Index>,
    pub whole_axes: usize,
    /// Where an update writes.
    pub write: Option<Access>,
}

impl Chooser<'_> {
    pub fn counter(&self, axis: usize) -> Value {
        self.nest.region.params[axis]
    }

    pub fn literal(&self, axis: usize) -> Option<i64> {
        self.extents[axis].as_constant()
    }

    /// Whether an axis is so short that a tile can span it whole.
    pub fn is_record(&self, axis: usize) -> bool {
        self.literal(axis).is_some_and(|extent| extent <= 4)
    }

    fn versions(&self) -> Vec<Version> {
        let base = self.base();
        if base.has_inner_stages {
            return vec![base];
        }
        if let Some(version) = self.over_pixels(&base).or_else(|| self.by_records(&base)) {
            return vec![version];
        }
        match self.vector_axis().filter(|_| !base.is_ordered) {
            Some(axis) => self.versions_across(axis, base),
            None => self.versions_along(base),
        }
    }

    /// What all versions have in common.
    fn base(&self) -> Version {
        let (kernel, region, reductions) =
            (self.survey.kernel, &self.nest.region, &self.survey.reductions);
        let combines_tensors = matches!(self.kind, Kind::Scan(_, Combiner::Custom { function, .. }) if !self.is_plain(function));
        let has_inner_stages = combines_tensors || !query::is_flat(kernel, region);
        let is_covered =
            |own: &&Reduction| !has_inner_stages || query::makes_tensors(kernel, own.inst);
        let is_short = |own: &&Reduction| {
            !has_inner_stages
                && literal_count(&own.nest.extents).is_some_and(|terms| terms <= LONGEST_PLAIN_SUM)
        };
        let takes_its_own_time = |op: &Op| match op {
            Op::Loop(repeat) => repeat.exits,
            op => matches!(op, Op::If { .. }) && cost::of_op(op) > HEAVY_BODY as f64,
        };
        Version {
            shared: self.axes.clone(),
            inner: self.axes.clone(),
            is_ordered: matches!(self.kind, Kind::Update(update) if !update.distinct)
                || region.any(&mut |op| matches!(op, Op::Print { .. })),
            is_uneven: reductions.iter().any(|own| !own.has_fixed_extents)
                || region.any(&mut |op| takes_its_own_time(op)),
            has_inner_stages,
            reductions: reductions
                .iter()
                .filter(is_covered)
                .map(|own| own.inst.results[0])
                .collect(),
            plain_sums: reductions.iter().filter(is_short).map(|own| own.inst.results[0]).collect(),
            ..Version::default()
        }
    }

    /// The versions of a nest whose lanes lie inside its points.
    fn versions_along(&self, base: Version) -> Vec<Version> {
        let long = self.along_reductions(base);
        let records = self
            .axes
            .iter()
            .rev()
            .filter(|&&axis| self.is_record(axis) && self.literal(axis) > Some(1));
        let few =
            records.filter_map(|&few| self.few_against_many(&long, few, self.extents[few].clone()));
        few.take(1).chain(self.several_rows(&long)).chain([long.clone()]).collect()
    }

    /// The versions of a nest whose lanes lie along `axis`, at all but unusual sizes.
    fn versions_across(&self, axis: usize, base: Version) -> Vec<Version> {
        let (vector, mut usual) = (self.counter(axis), self.across(axis, true, base.clone()));
        let along = self.along_reductions(base.clone());
        let compensated = self.compensated(&usual, &base);
        let reuse = self
            .reuse_axis(vector)
            .filter(|&reuse| !self.is_record(reuse) && !usual.packs.is_empty());
        let can_stream = (self.survey.reads.iter())
            .all(|read| self.is_contiguous(read, vector) || !self.survey.moves_with(read, vector));
        let mut versions = match reuse.map(|reuse| (reuse, self.row_count(&usual, reuse))) {
            None => vec![usual],
            Some((_, rows)) if can_stream => {
                // Streaming would leave as many lanes idle.
                usual.guards.retain(|guard| !matches!(guard, Guard::AtLeast(..)));
                usual.guards.extend(self.packing_pays(&usual, &rows));
                vec![usual, self.across(axis, false, base)]
            }
            Some((reuse, rows)) => {
                usual.guards.push(Guard::AtLeast(rows.clone(), 5));
                let turned = self.turned(&usual, reuse, &base);
                turned
                    .into_iter()
                    .chain(self.few_against_many(&along, reuse, rows))
                    .chain([usual])
                    .collect()
            }
        };
        versions.push(compensated.unwrap_or(along));
        versions
    }

    /// `usual` for more terms than plain sums may have, if lanes along those would have to gather.
    fn compensated(&self, usual: &Version, base: &Version) -> Option<Version> {
        let gathers = |read: &Access| {
            read.within.last().is_some_and(|&(term, _)| !self.is_contiguous(read, term))
        };
        let is_uncut = |own: &Reduction| {
            own.position.is_none()
                || (own.nest.extents.len() > 1 && literal_count(&own.nest.extents[1..]).is_none())
        };
        (self.survey.reductions.iter().any(is_uncut)
            && !usual.packs.is_empty()
            && self.survey.reads.iter().any(gathers))
        .then(|| Version {
            guards: Vec::new(),
            plain_sums: base.plain_sums.clone(),
            short_positions: false,
            product: usual.product.clone().map(|own| Product { in_words: Vec::new(), ..own }),
            ..usual.clone()
        })
    }

    /// Whether a region is scalar arithmetic and reads alone.
    fn is_plain(&self, region: &Region) -> bool {
        !region.any(&mut |op| {
            op.nest().is_some()
                || matches!(
                    op,
                    Op::Literal(_) | Op::Extern { .. } | Op::Print { .. } | Op::Argument { .. }
                )
        })
    }

    pub fn lanes(&self, counter: Value, extent: &Index) -> usize {
        let lanes = self.target.lanes(self.survey.widest_along(counter));
        let needed = extent
            .as_constant()
            .map_or(lanes, |extent| (extent.clamp(1, 64) as usize).next_power_of_two());
        if self.survey.may_tile(counter) { lanes.min(needed) } else { 1 }
    }

    pub fn is_contiguous(&self, access: &Access, counter: Value) -> bool {
        matches!(self.survey.stride(access, counter), Some(-1..=1))
    }

    /// The axis along which copies would share the most: vectors that a reduction loads, or the
    /// whole of a short literal axis.
    pub fn reuse_axis(&self, vector: Value) -> Option<usize> {
        let legal = self.axes.iter().copied().filter(|&axis| {
            self.counter(axis) != vector
                && self.survey.may_tile(self.counter(axis))
                && self.literal(axis).is_none_or(|extent| extent > 1)
        });
        let shares = |&axis: &usize| {
            let shared = |read: &&Access| {
                self.survey.moves_with(read, vector)
                    && !self.survey.moves_with(read, self.counter(axis))
            };
            self.survey
                .reads
                .iter()
                .filter(shared)
                .any(|read| !read.within.is_empty() || self.is_record(axis))
        };
        let is_last_record =
            |&axis: &usize| axis + 1 == self.nest.extents.len() && self.is_record(axis);
        legal.clone().find(is_last_record).or_else(|| legal.rev().find(shares))
    }

    /// The size of the largest innermost loop body.
    pub fn body_size(&self) -> usize {
        let is_loop = |op: &Op| matches!(op, Op::Reduce { .. } | Op::Loop(_));
        let mut largest = None;
        self.nest.region.walk(&mut |inst| {
            let innermost = inst
                .op
                .regions()
                .into_iter()
                .take(1)
                .filter(|region| is_loop(&inst.op) && !region.any(&mut |op| is_loop(op)));
            largest = largest.max(innermost.map(cost::code_size).max());
        });
        largest.unwrap_or_else(|| cost::code_size(&self.nest.region))
    }

    /// The most running results that one reduction keeps.
    pub fn states(&self) -> usize {
        self.survey
            .reductions
            .iter()
            .map(|reduction| reduction.inst.results.len())
            .max()
            .unwrap_or(0)
    }

    /// A tile of `wanted` copies, or fewer if a literal extent would leave them idle.
    pub fn tile(&self, extent: &Index, wanted: usize, lanes: usize) -> Tile {
        let copies = match extent.as_constant().map(|extent| extent.clamp(1, 1 << 20) as usize) {
            Some(extent) if lanes > 1 => wanted.min(1 << (extent / lanes).max(1).ilog2()),
            Some(extent) => extent.div_ceil(extent.div_ceil(wanted)),
            None => wanted,
        };
        Tile { copies, lanes }
    }

    /// Cuts the costliest reduction, unless it is known to be short.
    pub fn split(
        &self,
        pass_terms: Option<(i64, i64)>,
        streamed_row: Option<Index>,
    ) -> Option<Split> {
        let has_effects = query::region_has_effects(self.survey.kernel, &self.nest.region);
        let candidates = self
            .survey
            .reductions
            .iter()
            .filter(|reduction| reduction.position.is_some() && reduction.has_fixed_extents);
        let reduction = candidates
            .max_by(|a, b| cost::of_op(&a.inst.op).total_cmp(&cost::of_op(&b.inst.op)))?;
        let is_small = literal_count(&self.nest.extents).is_some_and(|results| results <= 256);
        let longest = if is_small || streamed_row.is_none() {
            pass_terms.map_or(LONGEST_PLAIN_SUM, |(whole, _)| whole)
        } else {
            32
        };
        let is_short = !reduction.has_inner_reduction
            && literal_count(&reduction.nest.extents).is_some_and(|terms| terms <= longest);
        let is_row = pass_terms.is_none()
            && reduction.nest.extents.len() == 1
            && !reduction.has_inner_reduction;
        let split = Split {
            position: reduction.position?,
            pass_terms,
            few_results: if streamed_row.is_some() { 4096 } else { 64 },
            streamed_row,
            streams_if: Vec::new(),
            brief_passes: None,
            part_multiple: if is_row { 1024 } else { 4 },
        };
        // Each pass does again what comes before the reduction.
        let mut before = self.nest.region.body[..split.position].iter();
        let is_long = |op: &Op| {
            matches!(op, Op::Loop(_))
                || (matches!(op, Op::Reduce { .. }) && cost::typical_trips(op) > MEDIUM_BODY as f64)
        };
        let repeats = before.any(|inst| inst.op.any(&mut |op| is_long(op)));
        (!has_effects && !is_short && !repeats && !matches!(self.kind, Kind::Scan(..)))
            .then_some(split)
    }
}
