//! What each choice of vector loop would cost.

use tensor_kernel_kir::{Index, Inst, Op, Region, Value};

use super::Kind;
use super::along::folds_lanes;
use super::choose::Chooser;
use super::survey::{Access, Reduction};
use crate::cost::{self, LONGEST_SHUFFLED_STRIDE};
use crate::query::literal_count;

/// What merging the lanes of a vector costs, in instructions.
const MERGE_COST: f64 = 12.0;

impl Chooser<'_> {
    /// How many vectors a loop takes.
    fn vectors(&self, counter: Value, extent: &Index) -> f64 {
        (cost::typical_extent(extent) / self.lanes(counter, extent) as f64).ceil()
    }

    /// The axis whose points are best put in lanes, unless lanes are better spent inside each point.
    pub fn vector_axis(&self) -> Option<usize> {
        let legal = self
            .axes
            .iter()
            .copied()
            .filter(|&axis| self.lanes(self.counter(axis), &self.extents[axis]) > 1);
        let legal: Vec<Option<usize>> = legal.map(Some).chain([None]).collect();
        // Lanes along the terms would read a shared operand again for each row.
        let is_packed = |read: &Access, axis: usize| {
            !read.within.is_empty() && self.reuses(read, self.counter(axis)).is_some()
        };
        let packable = |&&axis: &&usize| self.survey.reads.iter().any(|read| is_packed(read, axis));
        let is_product = legal.iter().flatten().filter(packable).count() > 1
            && self.survey.reductions.iter().all(|reduction| !reduction.has_inner_reduction);
        let cost = |choice: &Option<usize>| match (*choice, self.kind) {
            (None, Kind::Scan(axis, combiner)) if folds_lanes(combiner) => {
                self.cost_across(axis) + 0.5
            }
            (None, _) if is_product => f64::INFINITY,
            (None, _) => 2.0 + self.region_cost(&self.nest.region, None),
            (Some(axis), _) => self.cost_across(axis),
        };
        // Later axes win ties.
        let best = legal.iter().rev().min_by(|a, b| cost(a).total_cmp(&cost(b))).copied().flatten();
        self.shuffle.tunable("vector_axis", best, &legal)
    }

    /// The cost of one point with `axis` in lanes.
    fn cost_across(&self, axis: usize) -> f64 {
        let (counter, extent) = (self.counter(axis), &self.extents[axis]);
        let lanes = self.lanes(counter, extent);
        let stride = match &self.write {
            Some(write) => self.survey.stride(write, counter),
            None => literal_count(&self.nest.extents[axis + 1..]),
        };
        let store = match stride {
            Some(1 | -1) => 1.0,
            Some(stride @ 2..=LONGEST_SHUFFLED_STRIDE) if self.write.is_none() => stride as f64,
            _ if self.survey.reductions.is_empty() => 6.0 * lanes as f64,
            // The terms of a register tile take less time than they are counted at.
            _ => 24.0 * lanes as f64,
        };
        let cost = store + self.region_cost(&self.nest.region, Some((counter, lanes)));
        cost * self.vectors(counter, extent) / cost::typical_extent(extent).max(1.0)
    }

    /// The cost of one run of `region`, where `vector` is the counter that is in lanes, and how many.
    fn region_cost(&self, region: &Region, vector: Option<(Value, usize)>) -> f64 {
        let inst_cost = |inst: &Inst| match (&inst.op, vector) {
            (Op::Read { .. }, Some((counter, lanes))) => {
                let read = self
                    .survey
                    .reads
                    .iter()
                    .find(|read| read.value == inst.results[0])
                    .expect("it was surveyed");
                match (self.survey.stride(read, counter), self.reuses(read, counter)) {
                    (Some(-1..=1), _) => 1.0,
                    (Some(stride @ 2..=LONGEST_SHUFFLED_STRIDE), Some(reuses)) => {
                        1.0 + 2.0 * stride as f64 / reuses
                    }
                    (_, Some(reuses)) => 1.0 + 1.5 * lanes as f64 / reuses,
                    (Some(stride @ 2..=LONGEST_SHUFFLED_STRIDE), _) => {
                        // The fields of a record are computed together, from the same loads.
                        let fields = self.axes.last().filter(|&&last| self.is_record(last));
                        let fields = fields.and_then(|&last| self.literal(last)).unwrap_or(1);
                        2.0 * stride as f64 / fields.max(1) as f64
                    }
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
    pub fn reduction_costs(&self, reduction: &Reduction) -> (f64, Option<f64>) {
        let (counter, region) = (reduction.last_counter(), &reduction.nest.region);
        let (extent, trips) = (&reduction.row, cost::typical_trips(&reduction.inst.op));
        let lanes = self.lanes(counter, extent);
        let in_lanes = (lanes > 1
            && folds_lanes(reduction.combiner)
            && !reduction.has_inner_reduction)
            .then(|| {
                let row = self.vectors(counter, extent)
                    * (1.0 + self.region_cost(region, Some((counter, lanes))));
                (row + MERGE_COST) * trips / cost::typical_extent(extent).max(1.0)
            });
        (trips * (3.0 + self.region_cost(region, None)), in_lanes)
    }

    /// How many times the elements of a read would be used if it were packed along `vector`.
    pub fn reuses(&self, read: &Access, vector: Value) -> Option<f64> {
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
}
