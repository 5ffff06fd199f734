//! Runs a chain of builds with each row held in the registers of a team.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Index, Inst, Op, Value};

use super::launch::{BLOCK, Seat};
use super::short_rows::{self, Shelf};
use super::teams::{LARGEST_TEAM, Team};
use crate::emit::Emitter;
use crate::emit::lifetimes::Lifetimes;
use crate::emit::wide::Wide;
use crate::loops::gpu::{Limits, WARP};
use crate::loops::{Compare, Var};
use crate::schedule::Tile;
use crate::schedule::gpu::Spread;
use crate::schedule::gpu::exponentials::Exponentials;
use crate::schedule::gpu::rows::Rows;
use crate::schedule::gpu::runs::Run;

/// How much of a long row one thread holds, in bytes, and how many elements of a short one.
const HELD_BYTES: usize = 64;
const HELD_OF_SHORT: usize = 4;

/// One thread's part of a row.
struct Held<'a> {
    run: &'a Run<'a>,
    rows: &'a Rows,
    team: Team,
    /// How rows reach their threads, if each has a whole one.
    shelf: Option<Shelf>,
    /// Where the row lies.
    row: Vec<Index>,
    column: Spread,
    /// The first column of each copy, and whether it lies within the row.
    copies: (Vec<Var>, Vec<Var>),
    /// The elements of each member, and of each other tensor that has been read, by its indices.
    members: FxHashMap<Value, Wide>,
    loaded: FxHashMap<(Value, Vec<Index>), Wide>,
}

impl Emitter<'_> {
    pub(super) fn sweep_rows(&mut self, run: &Run, rows: &Rows, lifetimes: &mut Lifetimes) {
        self.report.gpu_rows(run);
        run.kept.iter().for_each(|&result| drop(self.place(result, lifetimes)));
        let held = HELD_BYTES / rows.widest;
        let mut versions = vec![(Tile { copies: HELD_OF_SHORT, lanes: 1 }, WARP)];
        // A thread that failed would not move its share of the others' rows.
        if !run.insts.iter().any(|inst| inst.op.any(&mut |op| matches!(op, Op::Check { .. }))) {
            versions.splice(..0, short_rows::LONGEST.map(|copies| (Tile { copies, lanes: 1 }, 1)));
        }
        if rows.lanes > 1 {
            versions.push((Tile { copies: held / rows.lanes, lanes: rows.lanes }, LARGEST_TEAM));
        }
        versions.push((Tile { copies: held, lanes: 1 }, LARGEST_TEAM));
        let skipped = self.scheduler.shuffle.pick(0, &[0, 1, 2, 3, 3, 4, 5]).min(versions.len());
        self.first_that_holds_rows(run, rows, &versions[skipped..]);
    }

    /// Each version is a thread's tile, and the most threads in a team.
    fn first_that_holds_rows(&mut self, run: &Run, rows: &Rows, versions: &[(Tile, i64)]) {
        let Some(&(tile, most)) = versions.first() else { return self.one_by_one(run) };
        let column = Spread { tile, ..Spread::new(self.fresh_value(), rows.length.clone()) };
        let length = self.uniform(&rows.length);
        let is_short = self.code.compare(Compare::Le, length, tile.size() * most);
        let too_short = if most == 1 { HELD_OF_SHORT as i64 } else { 0 };
        let (is_some, is_whole) =
            (self.code.compare(Compare::Gt, length, too_short), self.is_whole_vectors(&column));
        let applies = self.code.and(is_short, is_some);
        let applies = self.code.and(applies, is_whole);
        self.either(applies, |emitter, applies| {
            match applies {
                true if most == 1 => emitter.launch_short_rows(run, rows, &column),
                true => emitter.launch_rows(run, rows, &column, most),
                false => emitter.first_that_holds_rows(run, rows, &versions[1..]),
            }
            Vec::new()
        });
    }

    fn one_by_one(&mut self, run: &Run) {
        let mut lifetimes = Lifetimes::default();
        let mut rest = run.insts.as_slice();
        while let Some(first) = rest.first() {
            let pair = Exponentials::leading(self.placement(), rest);
            let (now, later) = rest.split_at(1 + usize::from(pair.is_some()));
            let own = now
                .iter()
                .flat_map(|inst| &inst.results)
                .filter(|result| !run.kept.contains(result));
            own.for_each(|&result| drop(self.place(result, &mut lifetimes)));
            match pair {
                Some(pair) => self.sum_exponentials(&pair),
                None => self.fill_whole(first),
            }
            rest = later;
        }
        self.release_all(lifetimes);
    }

    fn loops_over_rows(&mut self, rows: &Rows) -> Vec<Spread> {
        rows.outer.iter().map(|extent| Spread::new(self.fresh_value(), extent.clone())).collect()
    }

    fn launch_short_rows(&mut self, run: &Run, rows: &Rows, column: &Spread) {
        let (outer, alone) = (self.loops_over_rows(rows), self.teams_of(1));
        let (count, length) = (self.count_of(&outer), self.uniform(&rows.length));
        let size = [self.code.div_ceil(count, short_rows::ROWS), self.code.int(short_rows::ROWS)];
        let limits = Limits { threads: short_rows::ROWS, blocks: None };
        self.launch(size, limits, |emitter, Seat { block, thread }| {
            let code = &mut emitter.code;
            let (top, [zero, one]) =
                (code.mul(block, short_rows::ROWS), [0, 1].map(|n| code.int(n)));
            let number = code.add(top, thread);
            let is_real = code.compare(Compare::Lt, number, count);
            // A thread with no row still helps to move the others'. It has no elements, and leads no team.
            let [number, own_length] = [(number, top), (length, zero)]
                .map(|(real, spare)| code.select(is_real, real, spare));
            let team = Team { of: alone, member: code.select(is_real, zero, one), thread };
            emitter.bind_point(&outer, number);
            let copies = emitter.copies_before([zero, one, own_length], column.tile.copies);
            let shelf = Some(emitter.shelf(thread, [top, count, length]));
            emitter.row_members((run, rows), (&outer, column), (team, shelf), copies);
        });
    }

    fn launch_rows(&mut self, run: &Run, rows: &Rows, column: &Spread, most: i64) {
        let outer = self.loops_over_rows(rows);
        let (count, length) = (self.count_of(&outer), self.uniform(&rows.length));
        let wanted = self.code.div_ceil(length, column.tile.size());
        // Many copies of a single element are a warp apart, so that their addresses differ by constants.
        let is_by_warps = column.tile.lanes == 1 && most > WARP;
        let wanted = self.code.max(wanted, if is_by_warps { WARP } else { 1 });
        let teams = self.snug_teams_for(wanted, most);
        let size = self.blocks_for(teams, count);
        self.launch(
            size,
            Limits { threads: most.max(BLOCK), blocks: (most > BLOCK).then_some(1) },
            |emitter, seat| {
                let (number, team) = emitter.join_team(teams, seat, count);
                emitter.bind_point(&outer, number);
                let (code, Tile { copies, lanes }) = (&mut emitter.code, column.tile);
                let (first, gap) = if is_by_warps {
                    let (lane, warp) =
                        (code.and(team.member, WARP - 1), code.and(team.member, -WARP));
                    let skipped = code.mul(warp, copies as i64);
                    (code.add(skipped, lane), code.int(WARP))
                } else {
                    (code.mul(team.member, lanes as i64), code.mul(teams.size, lanes as i64))
                };
                let copies = emitter.copies_before([first, gap, length], copies);
                emitter.row_members((run, rows), (&outer, column), (team, None), copies);
            },
        );
    }

    fn row_members(
        &mut self,
        (run, rows): (&Run, &Rows),
        (outer, column): (&[Spread], &Spread),
        (team, shelf): (Team, Option<Shelf>),
        copies: (Vec<Var>, Vec<Var>),
    ) {
        let (row, column) =
            (outer.iter().map(|spread| spread.counter.into()).collect(), column.clone());
        let (members, loaded) = Default::default();
        let mut held = Held { run, rows, team, shelf, row, column, copies, members, loaded };
        run.insts.iter().for_each(|inst| self.row_member(&mut held, inst));
    }

    fn row_member(&mut self, held: &mut Held, member: &Inst) {
        let nest = member.op.nest().expect("it is a build");
        let (counters, region) = (&nest.region.params, &nest.region);
        let (row, rest) = counters.split_at(held.row.len());
        let place = held.row.iter().map(|index| self.index(index)).collect();
        self.bind(row, place);
        let finish = |emitter: &mut Self, held: &mut Held, writes: Wide| {
            let point: Vec<Index> = counters.iter().map(|&counter| counter.into()).collect();
            for (&tensor, &element) in member.results.iter().zip(&region.results) {
                held.members.insert(tensor, emitter.scalar(element));
                if held.run.kept.contains(&tensor) {
                    let (buffer, element) =
                        (emitter.buffers[&tensor].clone(), emitter.scalar(element));
                    emitter.masked(writes.clone(), true, |emitter| match &mut held.shelf {
                        Some(shelf) if writes.axes != 0 => {
                            emitter.store_short_row(shelf, &buffer, &element)
                        }
                        _ => emitter.store(&buffer, &point, &element),
                    });
                }
            }
        };
        if !held.rows.is_summary(nest) {
            return self.along_row(held, rest[0], |emitter, held| {
                region
                    .body
                    .iter()
                    .for_each(|inst| emitter.held_inst(held, inst, row, Some(rest[0])));
                finish(emitter, held, Wide { axes: 1, parts: held.copies.1.clone() });
            });
        }
        let zero = self.code.int(0);
        self.bind(rest, vec![zero.into(); rest.len()]);
        for inst in &region.body {
            match inst.op {
                Op::Reduce { .. } => self.fold_row(held, inst, row),
                _ => self.held_inst(held, inst, row, None),
            }
        }
        let is_leader = self.code.compare(Compare::Eq, held.team.member, 0);
        finish(self, held, is_leader.into());
    }

    fn along_row<T>(
        &mut self,
        held: &mut Held,
        counter: Value,
        body: impl FnOnce(&mut Self, &mut Held) -> T,
    ) -> T {
        let (column, lanes) = (Spread { counter, ..held.column.clone() }, held.column.tile.lanes);
        self.assume_whole_vectors(Some(&column).filter(|_| lanes > 1));
        self.with_real_copies((counter, lanes), &held.copies.clone(), |emitter| body(emitter, held))
    }

    fn fold_row(&mut self, held: &mut Held, inst: &Inst, row: &[Value]) {
        let reduction = self.reduction(inst);
        let (fold, region) = (reduction.fold, &reduction.nest.region);
        let counter = region.params[0];
        let state = self.along_row(held, counter, |emitter, held| {
            region.body.iter().for_each(|inst| emitter.held_inst(held, inst, row, Some(counter)));
            let term = emitter.state_of(
                fold,
                emitter.scalars_of(&region.results),
                &emitter.scalar(counter),
            );
            let lanes = held.column.tile.lanes;
            let spread = |wide: &Wide| emitter.code.splat(wide.only(), lanes).into();
            let empty: Vec<Wide> = reduction.empty.iter().map(spread).collect();
            let copies = emitter.copies_of(&term).into_iter().zip(&held.copies.1);
            copies.fold(empty, |state, (term, &is_real)| {
                let added = emitter.append(fold, &state, &term);
                emitter.choose(&is_real.into(), &added, &state)
            })
        });
        let state = self.merge_lanes(fold, state);
        let state = self.merge_in_team(fold, state, held.team);
        let results = self.results_of(fold, state);
        self.bind(&inst.results, results);
    }

    /// Builds an instruction of a member whose counters are `row` and `column`, reading nothing twice.
    fn held_inst(&mut self, held: &mut Held, inst: &Inst, row: &[Value], column: Option<Value>) {
        let Op::Read { tensor, indices } = &inst.op else { return self.plain_insts([inst]) };
        let shared_name = &mut |value: Value| match row.iter().position(|&own| own == value) {
            Some(axis) => Some(held.row[axis].clone()),
            None => (Some(value) == column).then(|| held.column.counter.into()),
        };
        let key: (_, Vec<Index>) =
            (*tensor, indices.iter().map(|index| index.substitute(shared_name)).collect());
        let element = held.members.get(tensor).or(held.loaded.get(&key)).cloned();
        let element = element.unwrap_or_else(|| {
            let (buffer, shape) = (self.buffers[tensor].clone(), &self.kernel.ty(*tensor).shape);
            let is_whole_rows = key.1.split_last()
                == Some((&held.column.counter.into(), &held.row))
                && shape.split_last() == Some((&held.rows.length, &held.rows.outer));
            match &mut held.shelf {
                Some(shelf) if is_whole_rows => self.load_short_row(shelf, &buffer),
                _ => self.load_real_copies(&buffer, indices),
            }
        });
        // What is the same along the row is not loaded by a thread that has none of it.
        held.loaded.extend((element.axes != 0).then(|| (key, element.clone())));
        self.bind(&inst.results, vec![element]);
    }
}
