//! Chooses schedules by estimating what each choice of vector loop would cost.

use std::rc::Rc;

use tensor_kernel_kir::{Binary, Combiner, Index, Kernel, Nest, Op, Region, Value};

use super::survey::{Access, Reduction, Survey};
use super::{Guard, Kind, Pack, Split, Tile, Version};
use crate::cost::{self, LONGEST_SHUFFLED_STRIDE, literal_count};
use crate::shuffle::Shuffle;
use crate::{Options, Target};

/// The longest sum whose error is within the language's bound with no compensation.
const LONGEST_PLAIN_SUM: i64 = 1024;
/// What merging the lanes of a vector costs, in instructions.
const MERGE_COST: f64 = 12.0;
/// A loop body of at most this many instructions leaves most registers for accumulators.
const LIGHT_BODY: usize = 8;
const MEDIUM_BODY: usize = 40;
/// How much of the first and second level of cache packed operands and running results may fill.
const FIRST_CACHE: i64 = 16 * 1024;
const SECOND_CACHE: i64 = 384 * 1024;

/// How many rows of a transposed operand are turned over at a time.
const BAND_ROWS: i64 = 64;

pub struct Scheduler<'k> {
    kernel: &'k Kernel,
    target: Target,
    pub shuffle: Shuffle,
}

impl<'k> Scheduler<'k> {
    pub fn new(kernel: &'k Kernel, target: Target, options: &Options) -> Scheduler<'k> {
        Scheduler { kernel, target, shuffle: Shuffle::new(options.shuffle) }
    }

    /// The ways to run a nest, of which the first whose guards hold is used.
    pub fn versions(&self, nest: &Nest, kind: Kind) -> Vec<Rc<Version>> {
        let survey = Survey::of(self.kernel, nest);
        let scanned = if let Kind::Scan(axis, _) = kind { Some(axis) } else { None };
        let axes = (0..nest.extents.len()).filter(|&axis| Some(axis) != scanned).collect();
        let write = match kind {
            Kind::Update(update) => {
                Some(survey.access(update.target, update.target, cost::written_indices(update)))
            }
            _ => None,
        };
        let mut chooser = Chooser {
            target: self.target,
            shuffle: &self.shuffle,
            nest,
            kind,
            survey,
            axes,
            write,
            extents: nest.extents.clone(),
        };
        if let Some(&first) = chooser.joinable().0.last() {
            chooser.extents[nest.extents.len() - 1] = Index::product(&nest.extents[first..]);
        }
        chooser.versions().into_iter().map(Rc::new).collect()
    }
}

struct Chooser<'a> {
    target: Target,
    shuffle: &'a Shuffle,
    nest: &'a Nest,
    kind: Kind<'a>,
    survey: Survey<'a>,
    /// The axes whose points are independent, unless the nest is ordered.
    axes: Vec<usize>,
    /// The extents, where the last has in it those of the axes that can join it.
    extents: Vec<Index>,
    /// Where an update writes.
    write: Option<Access>,
}

impl Chooser<'_> {
    fn counter(&self, axis: usize) -> Value {
        self.nest.region.params[axis]
    }

    fn literal(&self, axis: usize) -> Option<i64> {
        self.extents[axis].as_constant()
    }

    fn versions(&self) -> Vec<Version> {
        let (kernel, region) = (self.survey.kernel, &self.nest.region);
        let is_ordered = matches!(self.kind, Kind::Update(update) if !update.distinct)
            || region.any(&mut |op| matches!(op, Op::Print { .. }));
        let base = Version {
            shared: self.axes.clone(),
            inner: self.axes.clone(),
            is_ordered,
            ..Version::default()
        };
        let yields_tensors = region.results.iter().any(|&value| !kernel.ty(value).is_scalar());
        let combines_tensors = matches!(self.kind, Kind::Scan(_, Combiner::Custom { function, .. }) if !self.is_plain(function));
        if yields_tensors
            || combines_tensors
            || region.body.iter().any(|inst| cost::makes_tensors(kernel, inst))
        {
            let own = self
                .survey
                .reductions
                .iter()
                .filter(|reduction| cost::makes_tensors(kernel, reduction.inst));
            let reductions = own.map(|reduction| reduction.inst.results[0]).collect();
            return vec![Version { reductions, has_inner_stages: true, ..base }];
        }
        let mut base = Version {
            reductions: self
                .survey
                .reductions
                .iter()
                .map(|reduction| reduction.inst.results[0])
                .collect(),
            ..base
        };
        let is_short = |reduction: &&Reduction| {
            literal_count(&reduction.nest.extents).is_some_and(|terms| terms <= LONGEST_PLAIN_SUM)
        };
        base.plain_sums.extend(
            self.survey
                .reductions
                .iter()
                .filter(is_short)
                .map(|reduction| reduction.inst.results[0]),
        );
        let Some(axis) = self.vector_axis().filter(|_| !is_ordered) else {
            return vec![self.along_reductions(base)];
        };
        let mut versions = vec![self.across(axis, true, base.clone())];
        if let Some(reuse) =
            self.reuse_axis(self.counter(axis)).filter(|&reuse| self.literal(reuse).is_none())
            && !versions[0].packs.is_empty()
        {
            // With a row or two there is nothing to share, and packing would only cost a pass.
            versions[0].guards.push(Guard::AtLeast(self.nest.extents[reuse].clone(), 3));
            if self.survey.reads.iter().all(|read| self.is_contiguous(read, self.counter(axis))) {
                versions.push(self.across(axis, false, base.clone()));
            }
        }
        if versions.iter().any(|version| !version.guards.is_empty()) {
            if let Some(always) = versions.iter().position(|version| version.guards.is_empty()) {
                versions.truncate(always + 1);
            } else {
                versions.push(self.along_reductions(base));
            }
        }
        versions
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

    fn lanes(&self, counter: Value, extent: &Index) -> usize {
        let lanes = self.target.lanes(self.survey.widest_along(counter));
        let needed = extent
            .as_constant()
            .map_or(lanes, |extent| (extent.clamp(1, 64) as usize).next_power_of_two());
        if self.survey.may_tile(counter) { lanes.min(needed) } else { 1 }
    }

    /// How many vectors a loop takes.
    fn vectors(&self, counter: Value, extent: &Index) -> f64 {
        (cost::typical_extent(extent) / self.lanes(counter, extent) as f64).ceil()
    }

    fn is_contiguous(&self, access: &Access, counter: Value) -> bool {
        matches!(self.survey.stride(access, counter), Some(-1..=1))
    }

    /// The axis whose points are best put in lanes, unless lanes are better spent inside each point.
    fn vector_axis(&self) -> Option<usize> {
        let legal = self
            .axes
            .iter()
            .copied()
            .filter(|&axis| self.lanes(self.counter(axis), &self.extents[axis]) > 1);
        let legal: Vec<Option<usize>> = legal.map(Some).chain([None]).collect();
        let cost = |choice: &Option<usize>| match (*choice, self.kind) {
            (None, Kind::Scan(axis, Combiner::Operator(_))) => self.cost_across(axis) + 0.5,
            (None, _) => 2.0 + self.region_cost(&self.nest.region, None),
            (Some(axis), _) => self.cost_across(axis),
        };
        // Later axes win ties.
        let best = legal.iter().rev().min_by(|a, b| cost(a).total_cmp(&cost(b))).copied().flatten();
        self.shuffle.pick(best, &legal)
    }

    /// The cost of one point with `axis` in lanes.
    fn cost_across(&self, axis: usize) -> f64 {
        let (counter, extent) = (self.counter(axis), &self.extents[axis]);
        let lanes = self.lanes(counter, extent);
        let stride = match &self.write {
            Some(write) => self.survey.stride(write, counter),
            None => literal_count(&self.nest.extents[axis + 1..]),
        };
        let store = if matches!(stride, Some(1 | -1)) { 1.0 } else { 3.0 * lanes as f64 };
        let cost = store + self.region_cost(&self.nest.region, Some((counter, lanes)));
        cost * self.vectors(counter, extent) / cost::typical_extent(extent).max(1.0)
    }

    /// The cost of one run of `region`, where `vector` is the counter that is in lanes, and how many.
    fn region_cost(&self, region: &Region, vector: Option<(Value, usize)>) -> f64 {
        let inst_cost = |inst: &tensor_kernel_kir::Inst| match (&inst.op, vector) {
            (Op::Read { .. }, Some((counter, lanes))) => {
                let read = self
                    .survey
                    .reads
                    .iter()
                    .find(|read| read.value == inst.results[0])
                    .expect("it was surveyed");
                match (self.survey.stride(read, counter), self.reuses(read, counter)) {
                    (Some(-1..=1), _) => 1.0,
                    (_, Some(reuses)) => 1.0 + 1.5 * lanes as f64 / reuses,
                    (Some(stride @ 2..=LONGEST_SHUFFLED_STRIDE), _) => 2.0 * stride as f64,
                    _ if self.turning_axis(read, counter).is_some() => 6.0,
                    _ => 1.5 * lanes as f64,
                }
            }
            (Op::Read { .. }, None) => 1.0,
            (Op::Reduce { .. }, None) => {
                let reduction = self
                    .survey
                    .reductions
                    .iter()
                    .find(|reduction| reduction.inst.results == inst.results);
                let (serial, in_lanes) = self.reduction_costs(reduction.expect("it was surveyed"));
                in_lanes.map_or(serial, |in_lanes| in_lanes.min(serial))
            }
            (op, _) => {
                let inner =
                    op.regions().into_iter().map(|inner| 1.0 + self.region_cost(inner, vector));
                cost::of_step(op) + cost::typical_trips(op) * inner.sum::<f64>()
            }
        };
        region.body.iter().map(inst_cost).sum()
    }

    /// The cost of a reduction term by term, and in lanes if it can be.
    fn reduction_costs(&self, reduction: &Reduction) -> (f64, Option<f64>) {
        let (counter, Nest { extents, region }) = (reduction.last_counter(), reduction.nest);
        let (extent, trips) =
            (&extents[extents.len() - 1], cost::typical_trips(&reduction.inst.op));
        let lanes = self.lanes(counter, extent);
        let in_lanes = (lanes > 1 && reduction.may_reorder() && !reduction.has_inner_reduction)
            .then(|| {
                let row = self.vectors(counter, extent)
                    * (1.0 + self.region_cost(region, Some((counter, lanes))));
                (row + MERGE_COST) * trips / cost::typical_extent(extent).max(1.0)
            });
        (trips * (3.0 + self.region_cost(region, None)), in_lanes)
    }

    /// How many times the elements of a read would be used if it were packed along `vector`.
    fn reuses(&self, read: &Access, vector: Value) -> Option<f64> {
        let is_axis = self.axes.iter().any(|&axis| self.counter(axis) == vector);
        let axes = self.axes.iter().map(|&axis| (self.counter(axis), &self.nest.extents[axis]));
        let loops = axes.chain(read.within.iter().map(|(counter, extent)| (*counter, extent)));
        let reuses: f64 = loops
            .filter(|&(counter, _)| !self.survey.moves_with(read, counter))
            .map(|(_, extent)| cost::typical_extent(extent))
            .product();
        let is_scan = matches!(self.kind, Kind::Scan(..));
        (is_axis
            && !is_scan
            && read.can_be_early
            && self.survey.moves_with(read, vector)
            && reuses > 4.0)
            .then_some(reuses)
    }

    /// The axis along which copies would share the most: vectors that a reduction loads, or the
    /// whole of a short literal axis.
    fn reuse_axis(&self, vector: Value) -> Option<usize> {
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
            self.survey.reads.iter().filter(shared).any(|read| {
                !read.within.is_empty() || self.literal(axis).is_some_and(|extent| extent <= 4)
            })
        };
        let is_record = |&axis: &usize| {
            axis + 1 == self.nest.extents.len()
                && self.literal(axis).is_some_and(|extent| extent <= 4)
        };
        legal.clone().find(is_record).or_else(|| legal.rev().find(shares))
    }

    /// The size of the largest innermost loop body.
    fn body_size(&self) -> usize {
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

    /// A tile of `wanted` copies, or fewer if a literal extent would leave them idle.
    fn tile(&self, extent: &Index, wanted: usize, lanes: usize) -> Tile {
        let wanted = self.shuffle.pick(wanted, if lanes > 1 { &[1, 2, 4] } else { &[1, 2, 3, 6] });
        let copies = match extent.as_constant().map(|extent| extent.clamp(1, 1 << 20) as usize) {
            Some(extent) if lanes > 1 => wanted.min(1 << (extent / lanes).max(1).ilog2()),
            Some(extent) => extent.div_ceil(extent.div_ceil(wanted)),
            None => wanted,
        };
        Tile { copies, lanes }
    }

    /// Puts the points of `axis` in lanes. With `shares`, other loops are tiled so that they reuse
    /// what is loaded, which is packed first.
    fn across(&self, axis: usize, shares: bool, mut version: Version) -> Version {
        let (vector, extent) = (self.counter(axis), &self.extents[axis]);
        let reuse = self.reuse_axis(vector).filter(|_| shares);
        let (size, is_roomy, reductions) =
            (self.body_size(), self.target.registers() >= 32, &self.survey.reductions);
        let waits = !reductions.is_empty()
            || matches!(self.kind, Kind::Scan(..))
            || self.nest.region.any(&mut |op| matches!(op, Op::Loop(_)));
        let (rows, columns) = match size {
            0..=LIGHT_BODY if waits => {
                (6, if is_roomy || reuse.is_none() && reductions.len() < 2 { 4 } else { 2 })
            }
            0..=MEDIUM_BODY => (2, if is_roomy || reuse.is_none() { 2 } else { 1 }),
            _ => (1, 1),
        };
        version.vector = Some(vector);
        version.tiles.insert(vector, self.tile(extent, columns, self.lanes(vector, extent)));
        let is_record = |axis: usize| self.literal(axis).is_some_and(|extent| extent <= 4);
        if let Some(reuse) = reuse {
            version.tiles.insert(
                self.counter(reuse),
                self.tile(&self.nest.extents[reuse], if is_record(reuse) { 4 } else { rows }, 1),
            );
        } else if shares && size <= LIGHT_BODY {
            // The terms of an outer reduction can share loads just as results can.
            for outer in reductions
                .iter()
                .filter(|outer| outer.has_inner_reduction && outer.position.is_some())
            {
                if outer.may_reorder() && self.survey.may_tile(outer.last_counter()) {
                    version.tiles.insert(
                        outer.last_counter(),
                        self.tile(&outer.nest.extents[outer.nest.extents.len() - 1], 4, 1),
                    );
                }
            }
        }
        let packed = self.survey.reads.iter().filter(|read| {
            let is_worthwhile = !self.is_contiguous(read, vector)
                || (!read.within.is_empty()
                    && reuse.is_some_and(|reuse| {
                        !is_record(reuse) && !self.survey.moves_with(read, self.counter(reuse))
                    })
                    && literal_count(&self.survey.kernel.ty(read.tensor).shape)
                        .is_none_or(|count| count * 4 > FIRST_CACHE));
            let fits_tile = reuse.is_none_or(|reuse| {
                is_record(reuse) || !self.survey.moves_with(read, self.counter(reuse))
            });
            shares
                && fits_tile
                && self.reuses(read, vector).is_some()
                && self.shuffle.pick(is_worthwhile, &[true, false])
        });
        let packed: Vec<&Access> = packed.collect();
        let band = self.survey.reads.iter().find_map(|read| {
            self.turning_axis(read, vector).filter(|_| self.reuses(read, vector).is_none())
        });
        let band = band.filter(|_| reuse.is_none());
        version.band = band.map(|band| (band, self.shuffle.pick(BAND_ROWS, &[5, BAND_ROWS])));
        let turned = |read: &&Access| {
            band.is_some()
                && self.turning_axis(read, vector) == band
                && !packed.iter().any(|packed| packed.value == read.value)
        };
        let packed: Vec<&Access> =
            self.survey.reads.iter().filter(turned).chain(packed.iter().copied()).collect();
        let inside: Vec<usize> = reuse.into_iter().chain(band).collect();
        version.packs = packed.iter().map(|read| self.pack(read, vector, &inside)).collect();
        if axis + 1 == self.nest.extents.len() {
            (version.joined, version.joined_tensors) = self.joinable();
        }
        let streams = self.survey.reads.iter().any(|read| {
            self.survey.moves_with(read, vector)
                && read
                    .within
                    .first()
                    .is_some_and(|&(counter, _)| self.survey.moves_with(read, counter))
                && !packed.iter().any(|packed| packed.value == read.value)
                && reuse.is_none()
        });
        let pass_terms =
            if streams { (32, 16) } else { (LONGEST_PLAIN_SUM, LONGEST_PLAIN_SUM / 2) };
        version.split = self.split(
            Some(self.shuffle.pick(pass_terms, &[pass_terms, (5, 3)])),
            if streams { 4096 } else { 64 },
        );
        self.bound_reductions(&mut version);
        if !packed.is_empty() && !reductions.is_empty() {
            version.guards.push(Guard::AtLeast(
                extent.clone(),
                (version.tile(vector).lanes as i64 / 2).max(2),
            ));
        }
        let others =
            self.axes.iter().copied().filter(|&other| other != axis && !inside.contains(&other));
        let is_outer = |&other: &usize| {
            streams || packed.iter().any(|read| self.survey.moves_with(read, self.counter(other)))
        };
        (version.outer, version.inner) = others.partition(is_outer);
        version.inner.extend(inside.into_iter().chain([axis]));
        // Blocks along the vector axis pack different elements; blocks along the others pack the same.
        let mut shared = version.inner.clone();
        shared.rotate_right(usize::from(!packed.is_empty()));
        version.shared = [version.outer.clone(), shared].concat();
        let is_swept_again = version.inner.iter().any(|&other| other != axis && !is_record(other));
        let strip_bytes = if band.is_some() {
            2 * FIRST_CACHE
        } else if is_swept_again && !streams {
            SECOND_CACHE
        } else {
            FIRST_CACHE * if streams { 4 } else { 1 }
        };
        version.strip_bytes = (streams || !packed.is_empty())
            .then(|| self.shuffle.pick(strip_bytes, &[1, strip_bytes]));
        version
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
                && extent.as_constant().is_none_or(|extent| extent > 4)
        };
        let along = loops
            .iter()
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

    /// The axis along which a read is adjacent, if it is better turned over than gathered along `vector`.
    fn turning_axis(&self, read: &Access, vector: Value) -> Option<usize> {
        let is_far = self
            .survey
            .stride(read, vector)
            .is_none_or(|stride| stride.abs() > LONGEST_SHUFFLED_STRIDE);
        let is_axis = self.axes.iter().any(|&axis| self.counter(axis) == vector);
        let is_wide = self.survey.kernel.ty(read.tensor).dtype.bytes() >= 4;
        let is_simple = is_axis
            && is_wide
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

    /// The axes that can run as one loop with the last, innermost first, and the tensors that must
    /// lie end to end for that. They are those whose counters only ever index together, and last.
    fn joinable(&self) -> (Vec<usize>, Vec<Value>) {
        let counters = &self.nest.region.params;
        let accesses = || self.survey.reads.iter().chain(&self.write);
        let mut joinable = (Vec::new(), Vec::new());
        for first in (0..counters.len().saturating_sub(1))
            .rev()
            .filter(|_| !matches!(self.kind, Kind::Scan(..)))
        {
            let joined = &counters[first..];
            let point: Vec<Index> = joined.iter().map(|&counter| counter.into()).collect();
            let fitting: Vec<&Access> =
                accesses().filter(|access| access.indices.ends_with(&point)).collect();
            let mut uses = 0;
            self.nest
                .region
                .for_each_use(&mut |value| uses += usize::from(joined.contains(&value)));
            let is_local = |access: &&Access| access.tensor > counters[0];
            let writes_so = self.write.as_ref().is_none_or(|write| write.indices.ends_with(&point));
            if uses != fitting.len() * joined.len() || !writes_so || fitting.iter().any(is_local) {
                break;
            }
            joinable = (
                (first..counters.len() - 1).rev().collect(),
                fitting.iter().map(|access| access.tensor).collect(),
            );
        }
        joinable
    }

    /// Cuts the costliest reduction, unless it is known to be short.
    fn split(&self, pass_terms: Option<(i64, i64)>, few_results: i64) -> Option<Split> {
        let has_effects = self
            .nest
            .region
            .body
            .iter()
            .any(|inst| cost::has_effects(self.survey.kernel, &inst.op));
        let candidates = self
            .survey
            .reductions
            .iter()
            .filter(|reduction| reduction.position.is_some() && reduction.has_fixed_extents);
        let reduction = candidates
            .max_by(|a, b| cost::of_op(&a.inst.op).total_cmp(&cost::of_op(&b.inst.op)))?;
        let is_short = !reduction.has_inner_reduction
            && literal_count(&reduction.nest.extents).is_some_and(|terms| {
                terms <= pass_terms.map_or(LONGEST_PLAIN_SUM, |(whole, _)| whole)
            });
        let is_row = pass_terms.is_none()
            && reduction.nest.extents.len() == 1
            && !reduction.has_inner_reduction;
        let split = Split {
            position: reduction.position?,
            pass_terms,
            few_results,
            part_multiple: if is_row { 1024 } else { 4 },
        };
        (!has_effects && !is_short && !matches!(self.kind, Kind::Scan(..))).then_some(split)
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
            if *reduction.combiner != Combiner::Operator(Binary::Add)
                || !self.survey.kernel.ty(result).dtype.is_float()
            {
                continue;
            }
            let is_split = version
                .split
                .as_ref()
                .is_some_and(|split| Some(split.position) == reduction.position);
            if is_split && extents.len() > 1 {
                version.guards.push(Guard::AtMost(extents[1..].to_vec(), LONGEST_PLAIN_SUM / 2));
            } else if reduction.position.is_none() {
                version.guards.push(Guard::AtMost(extents.clone(), LONGEST_PLAIN_SUM));
            }
            version.plain_sums.extend((is_split || reduction.position.is_none()).then_some(result));
        }
    }

    /// Runs points one by one, or a few together, and puts the terms of reductions or a scan in lanes.
    fn along_reductions(&self, mut version: Version) -> Version {
        if let Kind::Scan(axis, Combiner::Operator(_)) = self.kind {
            let lanes = self.lanes(self.counter(axis), &self.nest.extents[axis]);
            version.tiles.insert(self.counter(axis), Tile { copies: 1, lanes });
            return version;
        }
        let mut reuse = None;
        for reduction in &self.survey.reductions {
            let (counter, extent) = (
                reduction.last_counter(),
                &reduction.nest.extents[reduction.nest.extents.len() - 1],
            );
            let (serial, Some(in_lanes)) = self.reduction_costs(reduction) else {
                continue;
            };
            if self.shuffle.pick(in_lanes < serial, &[true, false]) {
                reuse = reuse.or(self.reuse_axis(counter).filter(|_| !version.is_ordered));
                let copies = match cost::code_size(&reduction.nest.region) {
                    0..=LIGHT_BODY if reuse.is_none() => 4,
                    0..=MEDIUM_BODY => 2,
                    _ => 1,
                };
                version
                    .tiles
                    .insert(counter, self.tile(extent, copies, self.lanes(counter, extent)));
            }
        }
        if let Some(reuse) = reuse.filter(|&reuse| {
            self.body_size() <= LIGHT_BODY || self.literal(reuse).is_some_and(|extent| extent <= 4)
        }) {
            version.tiles.insert(self.counter(reuse), self.tile(&self.nest.extents[reuse], 4, 1));
            version.inner.retain(|&axis| axis != reuse);
            version.inner.push(reuse);
        }
        if self.nest.extents.is_empty() {
            version.split = self.split(None, 1);
        }
        version
    }
}
