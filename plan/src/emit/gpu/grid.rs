//! Runs a nest by a [`Grid`]: a thread for each tile of points, or a team for each point.

use tensor_kernel_kir::{Combiner, Index, Inst, Op, Value};

use super::launch::{BLOCK, FULL_LOAD, USUAL};
use super::teams::{Team, Teams};
use crate::emit::buffers::Buffer;
use crate::emit::fold::Fold;
use crate::emit::lifetimes::Lifetimes;
use crate::emit::stage::{Sink, Stage};
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::WARP;
use crate::loops::{Compare, DType, Var};
use crate::schedule::Tile;
use crate::schedule::gpu::Spread;
use crate::schedule::gpu::grid::{self, Folding, Grid};
use crate::schedule::gpu::product::around;

/// How many terms a thread should have before another joins its team, and before a cut adds more.
const TERMS_PER_MEMBER: i64 = 16;
const TERMS_PER_PART: i64 = 64;
const MOST_PARTS: i64 = 16384;
/// The size of a team whose rows have lengths that only the data tell.
const RAGGED_TEAM: i64 = 4;

/// A reduction whose first loop is cut, so that more threads can share it.
pub struct Parts {
    pub count: Var,
    pub length: Var,
    /// The state of each part at each point, if there are several parts.
    states: Vec<Buffer>,
    points: Vec<Spread>,
}

impl Parts {
    fn indices(&self, part: Index) -> Vec<Index> {
        [part].into_iter().chain(self.points.iter().map(|spread| spread.counter.into())).collect()
    }
}

impl<'k> Emitter<'k> {
    /// How many points these loops have.
    pub fn count_of(&mut self, spreads: &[Spread]) -> Var {
        self.uniform(&Index::product(spreads.iter().map(|spread| &spread.extent)))
    }

    fn tiles_along(&mut self, spread: &Spread) -> Var {
        let extent = self.uniform(&spread.extent);
        self.code.div_ceil(extent, spread.tile.size())
    }

    /// How many bundles of tiles lie along a loop. Neighbouring threads take the tiles of one.
    fn bundles_along(&mut self, spread: &Spread) -> Var {
        let tiles = self.tiles_along(spread);
        self.code.div_ceil(tiles, spread.bundle)
    }

    fn tile_count(&mut self, spreads: &[Spread]) -> Var {
        spreads.iter().fold(self.code.int(1), |count, spread| {
            let bundles = self.bundles_along(spread);
            let tiles = self.code.mul(bundles, spread.bundle);
            self.code.mul(count, tiles)
        })
    }

    /// The quotient and remainder of two numbers that are not negative.
    pub fn divide(&mut self, a: Var, b: Var) -> [Var; 2] {
        if self.code.as_int(b) == Some(1) {
            return [a, self.code.int(0)];
        }
        let [dividend, divisor] = [a, b].map(|var| self.code.cast(var, DType::U64));
        let quotient = self.code.div(dividend, divisor);
        let quotient = self.code.cast(quotient, DType::I64);
        let whole = self.code.mul(quotient, b);
        [quotient, self.code.sub(a, whole)]
    }

    /// The place along each loop of bundle number `number`.
    pub fn tile_places(&mut self, spreads: &[Spread], mut number: Var) -> Vec<Var> {
        let mut places = vec![number; spreads.len()];
        for (axis, spread) in spreads.iter().enumerate().skip(1).rev() {
            let bundles = self.bundles_along(spread);
            [number, places[axis]] = self.divide(number, bundles);
            places[0] = number;
        }
        places
    }

    fn zero_joined(&mut self, spreads: &[Spread]) {
        for &counter in spreads.iter().flat_map(|spread| &spread.joined) {
            let zero = self.code.int(0);
            self.bind(&[counter], vec![zero.into()]);
        }
    }

    /// Binds the counters of loops that have no tiles to point number `number`.
    pub fn bind_point(&mut self, spreads: &[Spread], number: Var) {
        self.zero_joined(spreads);
        for (spread, place) in spreads.iter().zip(self.tile_places(spreads, number)) {
            self.bind(&[spread.counter], vec![place.into()]);
        }
    }

    /// Builds `body` for tile number `number`. A copy past the end repeats the thread's own first, so
    /// that no thread touches another's points.
    fn in_spread_tile(&mut self, spreads: &[Spread], number: Var, body: &mut dyn FnMut(&mut Self)) {
        self.zero_joined(spreads);
        let Some(axis) = spreads.iter().position(|spread| spread.bundle > 1) else {
            let places = self.tile_places(spreads, number);
            return self.in_places(spreads, &places, body);
        };
        let [number, within] = self.divide_by_power(number, spreads[axis].bundle);
        let (mut places, tiles) =
            (self.tile_places(spreads, number), self.tiles_along(&spreads[axis]));
        let first = self.code.mul(places[axis], spreads[axis].bundle);
        places[axis] = self.code.add(first, within);
        let is_spare = self.code.compare(Compare::Ge, places[axis], tiles);
        self.leave_if(is_spare);
        self.in_places(spreads, &places, body);
    }

    fn in_places(&mut self, spreads: &[Spread], places: &[Var], body: &mut dyn FnMut(&mut Self)) {
        let Some((spread, inner)) = spreads.split_first() else { return body(self) };
        let (extent, tiles) = (self.uniform(&spread.extent), self.tiles_along(spread));
        let (code, lanes) = (&mut self.code, spread.tile.lanes as i64);
        let place = if code.as_int(tiles) == Some(1) { code.int(0) } else { places[0] };
        let (first, gap) = match spread.is_adjacent {
            true => (code.mul(place, spread.tile.size()), code.int(lanes)),
            false => (code.mul(place, lanes), code.mul(tiles, lanes)),
        };
        let is_exact = code.as_int(extent).is_some_and(|extent| extent % spread.tile.size() == 0);
        let copy = |copy: usize| {
            let skipped = code.mul(gap, copy as i64);
            let at = code.add(first, skipped);
            let is_inside = code.compare(Compare::Lt, at, extent);
            if copy == 0 || is_exact { at } else { code.select(is_inside, at, first) }
        };
        let firsts = (0..spread.tile.copies).map(copy).collect();
        let mut rest = |emitter: &mut Self| emitter.in_places(inner, &places[1..], body);
        match spread.tile {
            Tile::SINGLE => {
                self.bind(&[spread.counter], vec![first.into()]);
                rest(self)
            }
            tile => self.with_copies(spread.counter, firsts, tile.lanes, rest),
        }
    }

    /// Launches a thread for each tile of `spreads`.
    pub fn for_each_tile(&mut self, spreads: &[Spread], body: &mut dyn FnMut(&mut Self)) {
        let (count, alone) = (self.tile_count(spreads), self.teams_of(1));
        let size = self.blocks_for(alone, count);
        self.launch(size, USUAL, |emitter, seat| {
            let (number, _) = emitter.join_team(alone, seat, count);
            emitter.in_spread_tile(spreads, number, body);
        });
    }

    pub(super) fn grid(&mut self, stage: &Stage) {
        let update = if let Sink::Update(_, update) = stage.sink { Some(update) } else { None };
        let grids = grid::grids(self.kernel, stage.nest, update, &self.scheduler.shuffle);
        self.report.gpu_grids(&grids);
        let plainest = &grids[grids.len() - 1];
        let teams = self.teams_of_grid(plainest);
        let cut = plainest.cut().map(|cut| {
            let (folding, tiles) = (&plainest.foldings[cut], self.tile_count(&plainest.points));
            let inst = &stage.nest.region.body[folding.position];
            let (threads, extent) =
                (self.code.mul(tiles, teams.size), self.uniform(&folding.loops[0].extent));
            // Each step of an outer loop has terms enough of its own.
            let fewest = match folding.loops.len() {
                1 => {
                    self.code.mul(teams.size, self.scheduler.shuffle.pick(TERMS_PER_PART, &[1, 4]))
                }
                _ => self.code.int(1),
            };
            let multiple = grids[0].vector().map_or(1, |vector| vector.tile.lanes as i64);
            (inst, self.cut_into_parts(inst, &plainest.points, [threads, extent, fewest], multiple))
        });
        let parts = cut.as_ref().map(|(_, parts)| parts);
        let is_wide = match grids[0].vector().filter(|_| grids.len() > 1) {
            Some(vector) => self.is_whole_vectors(vector),
            None => self.code.constant(true.into()),
        };
        self.either(is_wide, |emitter, is_wide| {
            emitter.launch_grid(stage, &grids[usize::from(!is_wide)], teams, parts);
            Vec::new()
        });
        if let Some((inst, parts)) = cut {
            self.finish_parts(stage, inst, parts);
        }
    }

    fn teams_of_grid(&mut self, grid: &Grid) -> Teams {
        let row = |main: usize| grid.foldings[main].loops.last().map(|row| &row.extent);
        match grid.main.and_then(row) {
            _ if !grid.has_teams => self.teams_of(1),
            None => self.teams_of(RAGGED_TEAM),
            Some(row) => {
                let (row, each) =
                    (self.uniform(row), self.scheduler.shuffle.pick(TERMS_PER_MEMBER, &[1, 2]));
                // Even a short row is read a whole sector at a time.
                let (wanted, fewest) = (self.code.div_ceil(row, each), self.code.min(row, 8));
                // Warps that share a row wait for each other, which pays only if rows are few.
                let points = self.count_of(&grid.points);
                let points = self.code.max(points, 1);
                let share = self.code.div_ceil(FULL_LOAD, points);
                let share = self.code.max(share, WARP);
                let wanted = self.code.min(wanted, share);
                let wanted = self.code.max(wanted, fewest);
                self.teams_for(wanted, BLOCK)
            }
        }
    }

    /// Cuts `extent` terms into parts of at least `fewest`, while `threads` are too few to fill the GPU.
    pub(super) fn cut_into_parts(
        &mut self,
        reduction: &Inst,
        points: &[Spread],
        [threads, extent, fewest]: [Var; 3],
        multiple: i64,
    ) -> Parts {
        let [count, length] = self.part_sizes([threads, extent, fewest], multiple, MOST_PARTS);
        let is_cut = self.code.compare(Compare::Gt, count, 1);
        let points: Vec<Spread> =
            points.iter().map(|spread| Spread { tile: Tile::SINGLE, ..spread.clone() }).collect();
        let extents = points.iter().map(|spread| spread.extent.clone());
        let shape: Vec<Index> = [self.name(count)].into_iter().chain(extents).collect();
        let dtypes = self.reduction_dtypes(reduction).into_iter();
        let states = dtypes.map(|dtype| self.allocate_if(is_cut, dtype, &shape)).collect();
        Parts { count, length, states, points }
    }

    /// The number of parts, which is at least one, and the length of each.
    pub(super) fn part_sizes(
        &mut self,
        [threads, extent, fewest]: [Var; 3],
        multiple: i64,
        most: i64,
    ) -> [Var; 2] {
        let code = &mut self.code;
        let (threads, affordable) = (code.max(threads, 1), code.div(extent, fewest));
        let (wanted, affordable) = (code.div(FULL_LOAD, threads), code.clamp(affordable, 1, most));
        let (wanted, extent) = match code.as_int(affordable) {
            Some(1) => (affordable, code.max(extent, 1)),
            _ => (code.clamp(wanted, 1, affordable), code.max(extent, 1)),
        };
        let length = code.div_ceil(extent, wanted);
        let length = code.round_up(length, multiple);
        [code.div_ceil(extent, length), length]
    }

    /// The number of a team's part, and its number within that.
    pub(super) fn part_and_rest(&mut self, number: Var, each: Var, parts: Var) -> [Var; 2] {
        let is_cut = self.code.compare(Compare::Gt, parts, 1);
        let split = self.either_vars(is_cut, |emitter, is_cut| match is_cut {
            true => emitter.divide(number, each).to_vec(),
            false => vec![emitter.code.int(0), number],
        });
        [split[0], split[1]]
    }

    fn launch_grid(&mut self, stage: &Stage, grid: &Grid, teams: Teams, parts: Option<&Parts>) {
        let tiles = self.tile_count(&grid.points);
        let part_count = parts.map_or(self.code.int(1), |parts| parts.count);
        let count = self.code.mul(tiles, part_count);
        let size = self.blocks_for(teams, count);
        self.launch(size, USUAL, |emitter, mut seat| {
            emitter.assume_whole_vectors(grid.vector());
            // What the last launch touched last is still in the cache, and most launches go forwards.
            if grid.foldings.is_empty() {
                let later = emitter.code.sub(size[0], seat.block);
                seat.block = emitter.code.add(later, -1);
            }
            let (number, team) = emitter.join_team(teams, seat, count);
            let [part, number] = emitter.part_and_rest(number, tiles, part_count);
            emitter.in_spread_tile(&grid.points, number, &mut |emitter| {
                emitter.grid_tile(stage, grid, team, parts.map(|parts| (parts, part)))
            });
        });
    }

    fn grid_tile(&mut self, stage: &Stage, grid: &Grid, team: Team, part: Option<(&Parts, Var)>) {
        let (body, mut done) = (&stage.nest.region.body, 0);
        let is_leader = self.code.compare(Compare::Eq, team.member, 0);
        for (number, folding) in grid.foldings.iter().enumerate() {
            self.plain_insts(&body[done..folding.position]);
            let (inst, part) =
                (&body[folding.position], part.filter(|_| grid.cut() == Some(number)));
            let (fold, state) = self.fold_in_team(inst, folding, team, part);
            if let Some((parts, part)) = part {
                let is_cut = self.code.compare(Compare::Gt, parts.count, 1);
                self.return_if(is_cut, |emitter| {
                    emitter
                        .when(is_leader, |emitter| emitter.store_part_state(parts, part, &state));
                    emitter.success()
                });
            }
            let results = self.results_of(fold, state);
            self.bind(&inst.results, results);
            done = folding.position + 1;
        }
        self.when(is_leader, |emitter| {
            emitter.plain_insts(&body[done..]);
            emitter.sink(stage);
        });
    }

    /// Builds instructions that make no tensors.
    pub(super) fn plain_insts<'a>(&mut self, insts: impl IntoIterator<Item = &'a Inst>) {
        insts.into_iter().for_each(|inst| self.inst(inst, &mut Lifetimes::default()));
    }

    fn fold_in_team<'a>(
        &mut self,
        inst: &'a Inst,
        folding: &Folding,
        team: Team,
        part: Option<(&Parts, Var)>,
    ) -> (Fold<'a>, Vec<Wide>) {
        let reduction = self.reduction(inst);
        let (fold, tile) = (reduction.fold, folding.loops[folding.loops.len() - 1].tile);
        self.zero_joined(&folding.loops);
        let loops = folding.loops.iter().map(|spread| (spread.counter, self.whole(&spread.extent)));
        let mut loops: Vec<(Value, Span)> = loops.collect();
        let (has_terms, outer) = (self.are_occupied(&reduction.spans[1..]), loops[0].1);
        loops[0].1.end = self.code.select(has_terms, outer.end, 0);
        if let Some((parts, part)) =
            part.filter(|(parts, _)| self.code.as_int(parts.count) != Some(1))
        {
            let start = self.code.mul(part, parts.length);
            let start = self.code.min(start, loops[0].1.end);
            loops[0].1 = self.part_of(loops[0].1, start, parts.length);
        }
        let term = &mut |emitter: &mut Self| emitter.term(&reduction);
        let state = self.fold_share((fold, &reduction.empty), &loops, (team, tile), term);
        (fold, self.merge_in_team(fold, state, team))
    }

    pub(super) fn store_part_state(&mut self, parts: &Parts, part: Var, state: &[Wide]) {
        let indices = parts.indices(self.name(part));
        parts
            .states
            .iter()
            .zip(state)
            .for_each(|(buffer, wide)| self.store(buffer, &indices, wide));
    }

    pub(super) fn fold_of<'a>(&self, reduction: &'a Inst) -> Fold<'a> {
        let Op::Reduce { nest, combiner } = &reduction.op else {
            unreachable!("it is a reduction")
        };
        self.fold(nest, combiner)
    }

    /// If there are several parts, folds their states and does the rest of each point's work.
    pub(super) fn finish_parts(&mut self, stage: &Stage, inst: &Inst, parts: Parts) {
        let (fold, is_cut) = (self.fold_of(inst), self.code.compare(Compare::Gt, parts.count, 1));
        let (before, after) = around(stage.nest, inst);
        // A custom combiner may use what comes before it.
        let is_custom = matches!(fold.combiner, Combiner::Custom { .. });
        self.when(is_cut, |emitter| {
            let state = &mut |emitter: &mut Self, part: Value| {
                let indices = parts.indices(part.into());
                parts.states.iter().map(|buffer| emitter.load(buffer, &indices)).collect()
            };
            let finish = &mut |emitter: &mut Self, results| {
                emitter.plain_insts(before.iter().filter(|_| !is_custom));
                emitter.bind(&inst.results, results);
                emitter.plain_insts(after);
                emitter.sink(stage);
            };
            let first = if is_custom { before } else { &[] };
            emitter.fold_parts((&parts.points, first), parts.count, fold, state, finish);
        });
        parts.states.into_iter().for_each(|states| self.release(states));
    }

    /// At each of `points`, runs `first`, folds the `count` states that `state` gives for a counter, and
    /// has one thread `finish` with the results.
    pub(super) fn fold_parts(
        &mut self,
        (points, first): (&[Spread], &[Inst]),
        count: Var,
        fold: Fold,
        state: &mut dyn FnMut(&mut Self, Value) -> Vec<Wide>,
        finish: &mut dyn FnMut(&mut Self, Vec<Wide>),
    ) {
        let (total, counter) = (self.count_of(points), self.fresh_value());
        let (wanted, some) = (self.code.div_ceil(count, 4), self.code.max(total, 1));
        let affordable = self.code.div(FULL_LOAD / 8, some);
        let wanted = self.code.min(wanted, affordable);
        let teams = match fold.combiner {
            Combiner::Custom { .. } => self.teams_of(1),
            _ => self.teams_for(wanted, BLOCK),
        };
        let size = self.blocks_for(teams, total);
        self.launch(size, USUAL, |emitter, seat| {
            let (number, team) = emitter.join_team(teams, seat, total);
            emitter.bind_point(points, number);
            emitter.plain_insts(first);
            let (empty, all) =
                (emitter.empty_state(fold), Span { start: emitter.code.int(0), end: count });
            let (term, tile) =
                (&mut |emitter: &mut Self| state(emitter, counter), Tile { copies: 4, lanes: 1 });
            let own = emitter.fold_share((fold, &empty), &[(counter, all)], (team, tile), term);
            let merged = emitter.merge_in_team(fold, own, team);
            let is_leader = emitter.code.compare(Compare::Eq, team.member, 0);
            emitter.when(is_leader, |emitter| {
                let results = emitter.results_of(fold, merged.clone());
                finish(emitter, results);
            });
        });
    }
}
