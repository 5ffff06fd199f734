//! Schedules that put the terms of reductions, or of a scan, in lanes.

use tensor_kernel_kir::{Combiner, Index, Op, Value};

use super::choose::{Chooser, FEW_ROWS, HEAVY_BODY, LIGHT_BODY, MEDIUM_BODY};
use super::survey::Reduction;
use super::{Guard, Kind, LastTerms, Tile, Version};
use crate::{cost, query};

/// In vectors.
const LONGEST_SHORT_ROW: i64 = 16;

/// Each look-up is a load of its own, so more lanes would only leave more terms over.
const LOOKED_UP_LANES: usize = 8;

/// Whether a combiner is arithmetic alone, and so can fold the lanes of a vector among themselves.
pub fn folds_lanes(combiner: &Combiner) -> bool {
    let Combiner::Custom { function, .. } = combiner else { return true };
    cost::code_size(function) <= 2 * MEDIUM_BODY
        && function.body.iter().all(|inst| query::is_arithmetic(&inst.op))
}

impl Chooser<'_> {
    /// Runs points one by one, or a few together, and puts the terms of reductions or a scan in lanes.
    pub fn along_reductions(&self, mut version: Version) -> Version {
        if let Kind::Scan(axis, combiner) = self.kind
            && folds_lanes(combiner)
        {
            let lanes = self.lanes(self.counter(axis), &self.nest.extents[axis]);
            version.tiles.insert(self.counter(axis), Tile { copies: 1, lanes });
            return version;
        }
        let mut reuse = None;
        for reduction in &self.survey.reductions {
            let (counter, extent) = (reduction.last_counter(), &reduction.row);
            let (serial, Some(in_lanes)) = self.reduction_costs(reduction) else {
                continue;
            };
            if self.shuffle.tunable("terms_in_lanes", in_lanes < serial, &[true, false]) {
                reuse = reuse.or(self.reuse_axis(counter).filter(|_| !version.is_ordered));
                let copies = match cost::code_size(&reduction.nest.region) {
                    0..=LIGHT_BODY if reuse.is_none() && self.states() <= 2 => 4,
                    0..=MEDIUM_BODY
                        if reuse.is_none()
                            && self.states() == 1
                            && self.target.registers() >= 32 =>
                    {
                        4
                    }
                    0..=MEDIUM_BODY => 2,
                    0..=HEAVY_BODY if self.target.registers() >= 32 => 2,
                    _ => 1,
                };
                let copies = self.shuffle.tunable("vectors_of_terms", copies, &[1, 2, 4, 8]);
                let mut tile = self.tile(extent, copies, self.lanes(counter, extent));
                let last_terms = self.last_terms(reduction);
                if last_terms == Some(LastTerms::OneByOne) {
                    tile = Tile { copies: 1, lanes: tile.lanes.min(LOOKED_UP_LANES) };
                }
                version.last_terms.extend(last_terms.map(|how| (counter, how)));
                version.tiles.insert(counter, tile);
                version.joins.extend(reduction.join.clone().map(|join| (counter, join)));
            }
        }
        if let Some(reuse) =
            reuse.filter(|&reuse| self.body_size() <= LIGHT_BODY || self.is_record(reuse))
        {
            let rows = self.shuffle.tunable("rows_of_terms", 4, &[1, 2, 3, 4, 6, 8]);
            version
                .tiles
                .insert(self.counter(reuse), self.tile(&self.nest.extents[reuse], rows, 1));
            version.inner.retain(|&axis| axis != reuse);
            version.inner.push(reuse);
        }
        let outer = self.survey.reductions.iter().rfind(|reduction| reduction.has_inner_reduction);
        let rows = outer.map(Reduction::last_counter).or(self.nest.region.params.last().copied());
        version.rereads =
            rows.filter(|_| version.tiles.values().filter(|tile| tile.lanes > 1).count() > 1);
        if self.nest.extents.is_empty() {
            version.split = self.split(None, None);
        }
        version
    }

    fn last_terms(&self, reduction: &Reduction) -> Option<LastTerms> {
        let (counter, counters) = (reduction.last_counter(), &self.nest.region.params);
        let is_read = |value: Value| counters.last().is_some_and(|&last| value > last);
        let is_ragged = matches!(reduction.nest.extents.as_slice(), [extent] if extent.any_value(&mut |value| is_read(value)));
        let best = match cost::code_size(&reduction.nest.region) <= LIGHT_BODY {
            true if self
                .survey
                .reads
                .iter()
                .any(|read| self.survey.is_looked_up(read, counter)) =>
            {
                Some(LastTerms::OneByOne)
            }
            true if is_ragged && self.target.masks_are_free() => Some(LastTerms::InOneTile),
            _ => None,
        };
        self.shuffle
            .pick(best, &[best, None, Some(LastTerms::OneByOne), Some(LastTerms::InOneTile)])
            .filter(|&how| how != LastTerms::InOneTile || self.is_all_masked(reduction))
    }

    /// Whether a tile with no terms would do nothing. Masks do not stop what all its lanes have in common.
    fn is_all_masked(&self, reduction: &Reduction) -> bool {
        let terms = self.survey.loops_of(reduction.last_counter());
        reduction.nest.region.body.iter().all(|inst| {
            let mut has_lanes = matches!(inst.op, Op::Const(_));
            inst.op
                .for_each_use(&mut |value| has_lanes |= self.survey.loops_of(value) & terms != 0);
            has_lanes && inst.op.regions().is_empty()
        })
    }

    /// For rows of a few vectors, a version that folds several together, so that their loops and
    /// merges overlap.
    pub fn several_rows(&self, long: &Version) -> Option<Version> {
        let ([reduction], &axis) = (
            self.survey.reductions.as_slice(),
            self.axes.iter().rfind(|&&axis| self.literal(axis) != Some(1))?,
        ) else {
            return None;
        };
        let (counter, rows) = (reduction.last_counter(), self.counter(axis));
        let lanes = long.tile(counter).lanes;
        let longest = LONGEST_SHORT_ROW * lanes as i64;
        if lanes == 1
            || long.tiles.len() > 1
            || long.is_ordered
            || !self.survey.may_tile(rows)
            || !reduction.has_fixed_extents
            || self.body_size() > 2 * LIGHT_BODY
            || reduction.row.as_constant().is_some_and(|row| row > longest)
        {
            return None;
        }
        let mut version = long.clone();
        version.guards = vec![
            Guard::AtMost(reduction.nest.extents.clone(), longest),
            Guard::AtLeast(self.extents[axis].clone(), 4),
        ];
        version.tiles.insert(counter, Tile { copies: 1, lanes });
        let copies = self.shuffle.tunable("short_rows", 4, &[1, 2, 3, 4, 8]);
        version.tiles.insert(rows, self.tile(&self.nest.extents[axis], copies, 1));
        version.plain_sums.insert(reduction.inst.results[0]);
        version.short_positions = true;
        Some(version)
    }

    /// For a few rows against many, both of which run along the terms, a version that tiles both. It
    /// reads the many once, and packs nothing.
    pub fn few_against_many(&self, usual: &Version, few: usize, rows: Index) -> Option<Version> {
        let ([reduction], &many) = (self.survey.reductions.as_slice(), usual.inner.last()?) else {
            return None;
        };
        let (counter, lanes) =
            (reduction.last_counter(), usual.tile(reduction.last_counter()).lanes);
        if lanes == 1
            || many == few
            || !self.survey.may_tile(self.counter(few))
            || usual.tile(self.counter(many)).copies == 1
            || self.body_size() > LIGHT_BODY
            || !reduction.may_reorder()
            || self.packs_windows()
            || !reduction.has_fixed_extents
            || reduction.row.as_constant().is_some_and(|row| row < 8 * lanes as i64)
        {
            return None;
        }
        let mut version = usual.clone();
        version.guards = vec![
            Guard::AtMost(vec![rows], FEW_ROWS),
            Guard::AtLeast(self.nest.extents[few].clone(), 2),
            Guard::AtLeast(reduction.row.clone(), 8 * lanes as i64),
        ];
        version.tiles.insert(counter, Tile { copies: 1, lanes });
        let copies =
            self.shuffle.tunable("few_rows", self.target.registers() / 8, &[1, 2, 3, 4, 6]);
        version.tiles.insert(self.counter(few), self.tile(&self.nest.extents[few], copies, 1));
        version.rereads = Some(self.counter(many));
        for order in [&mut version.inner, &mut version.shared] {
            order.sort_by_key(|&axis| axis != many);
        }
        Some(version)
    }
}
