//! Scans. Up to a warp takes each row, or a thread each column. Where those are few, they are cut into
//! parts: one launch totals each part, and the next scans it from the total of those before.

use tensor_kernel_kir::{Combiner, Index, Nest, Value};

use super::launch::USUAL;
use super::teams::{Team, Term};
use crate::emit::buffers::Buffer;
use crate::emit::fold::Fold;
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::{Limits, WARP};
use crate::loops::{Binary, Compare, Var};
use crate::schedule::gpu::Spread;
use crate::{cost, query};

/// How many bytes of terms a thread loads at a time, if they are cheap.
const HELD_BYTES: usize = 64;
const LIGHT_BODY: usize = 48;
/// The fewest terms that a thread has in a part.
const TERMS_PER_PART: i64 = 128;
/// The most parts of a column, and of a row.
const MOST_PARTS: [i64; 2] = [1024, 4096];

/// One team's sweep along a loop.
#[derive(Clone, Copy)]
struct Sweep<'a> {
    fold: Fold<'a>,
    team: Team,
    counter: Value,
    span: Span,
    copies: usize,
}

/// Takes the state up to and including the term at the counter that is bound.
type Emit<'t, 'k> = Option<&'t mut dyn FnMut(&mut Emitter<'k>, Vec<Wide>)>;

impl<'k> Emitter<'k> {
    pub(super) fn spread_scan(
        &mut self,
        nest: &Nest,
        axis: usize,
        combiner: &Combiner,
        buffers: &[Buffer],
    ) {
        let is_row = query::literal_count(&nest.extents[axis + 1..]) == Some(1);
        self.report.gpu_stage(if is_row {
            "a warp for each row"
        } else {
            "a thread for each column"
        });
        let extent = self.uniform(&nest.extents[axis]);
        let is_short = self.code.compare(Compare::Le, extent, 2 * WARP);
        let is_short = if is_row { is_short } else { self.code.constant(false.into()) };
        self.either(is_short, |emitter, is_short| {
            let size = if is_row { WARP } else { 1 };
            emitter.scan_in_teams((nest, axis), combiner, buffers, (!is_short).then_some(size));
            Vec::new()
        });
    }

    /// Teams have `size` threads, or without one are as small as a short row allows.
    fn scan_in_teams(
        &mut self,
        (nest, axis): (&Nest, usize),
        combiner: &Combiner,
        buffers: &[Buffer],
        size: Option<i64>,
    ) {
        let (fold, region) = (self.fold(nest, combiner), &nest.region);
        let mut points = Spread::all(&region.params, &nest.extents);
        let Spread { counter, extent, .. } = points.remove(axis);
        let (rows, extent) = (self.count_of(&points), self.uniform(&extent));
        let (teams, [parts, length]) = match size {
            // Only whole warps are cut, so that all the teams in a warp take the same number of steps.
            None => (self.teams_for(extent, WARP), [self.code.int(1), extent]),
            Some(size) => {
                let fewest =
                    self.code.int(size * self.scheduler.shuffle.pick(TERMS_PER_PART, &[2, 4]));
                let threads = self.code.mul(rows, 2 * size);
                // A team folds the totals of all the parts before its own.
                let most = MOST_PARTS[usize::from(size > 1)];
                (self.teams_of(size), self.part_sizes([threads, extent, fewest], size, most))
            }
        };
        let (is_cut, count) =
            (self.code.compare(Compare::Gt, parts, 1), self.code.mul(rows, parts));
        let shape = [self.name(parts), self.name(rows)];
        let totals: Vec<Buffer> =
            buffers.iter().map(|buffer| self.allocate_if(is_cut, buffer.dtype, &shape)).collect();
        let may_copy =
            cost::code_size(region) <= LIGHT_BODY && !region.any(&mut |op| op.nest().is_some());
        let has_loops = matches!(combiner, Combiner::Custom { function, .. } if function.any(&mut |op| op.nest().is_some()));
        let bytes: usize = buffers.iter().map(|buffer| buffer.dtype.bytes().max(4)).sum();
        let copies =
            if may_copy && !has_loops && size.is_some() { (HELD_BYTES / bytes).max(1) } else { 1 };
        let point: Vec<Index> = region.params.iter().map(|&counter| counter.into()).collect();
        let blocks = self.blocks_for(teams, count);
        let pass = |emitter: &mut Self, is_last: bool| {
            emitter.launch(blocks, Limits { blocks: Some(4), ..USUAL }, |emitter, seat| {
                let (number, team) = emitter.join_team(teams, seat, count);
                let [part, row] = emitter.part_and_rest(number, rows, parts);
                emitter.bind_point(&points, row);
                let (start, all) = (
                    emitter.code.mul(part, length),
                    Span { start: emitter.code.int(0), end: extent },
                );
                let sweep = Sweep {
                    fold,
                    team,
                    counter,
                    span: emitter.part_of(all, start, length),
                    copies,
                };
                let (term, row) =
                    (&mut |emitter: &mut Self| emitter.scalar_region(region), emitter.name(row));
                if !is_last {
                    let (total, at) =
                        (emitter.scan_along(sweep, term, None), [emitter.name(part), row]);
                    let is_leader = emitter.code.compare(Compare::Eq, team.member, 0);
                    return emitter.when(is_leader, |emitter| {
                        totals
                            .iter()
                            .zip(&total)
                            .for_each(|(to, total)| emitter.store(to, &at, total));
                    });
                }
                let before = emitter.total_before(sweep, part, &totals, row);
                let write = &mut |emitter: &mut Self, state: Vec<Wide>| {
                    let state = emitter.append(fold, &before, &state);
                    buffers
                        .iter()
                        .zip(&state)
                        .for_each(|(to, element)| emitter.store(to, &point, element));
                };
                emitter.scan_along(sweep, term, Some(write));
            });
        };
        self.when(is_cut, |emitter| pass(emitter, false));
        pass(self, true);
        totals.into_iter().for_each(|totals| self.release(totals));
    }

    /// The state of the parts of `row` before `part`.
    fn total_before(&mut self, own: Sweep, part: Var, totals: &[Buffer], row: Index) -> Vec<Wide> {
        let (counter, span) = (self.fresh_value(), Span { start: self.code.int(0), end: part });
        let at = [counter.into(), row];
        let total =
            &mut |emitter: &mut Self| totals.iter().map(|from| emitter.load(from, &at)).collect();
        self.scan_along(Sweep { counter, span, copies: own.copies.min(2), ..own }, total, None)
    }

    /// Folds the terms of a sweep in order, and gives their state to the whole team.
    fn scan_along(
        &mut self,
        sweep: Sweep,
        term: Term<'_, 'k>,
        mut emit: Emit<'_, 'k>,
    ) -> Vec<Wide> {
        let Sweep { fold, team, counter, span, copies } = sweep;
        let (empty, length) = (self.empty_state(fold), self.length(span));
        let step = self.code.mul(team.of.size, copies as i64);
        let steps = Span { start: self.code.int(0), end: self.code.div_ceil(length, step) };
        let mut body =
            |emitter: &mut Self, number: Var, mut running: Vec<Wide>, set_aside: &[Wide]| {
                let code = &mut emitter.code;
                let (skipped, own) = (code.mul(number, step), code.add(span.start, team.member));
                let first = code.add(own, skipped);
                let end = emitter.part_of(span, first, step).end;
                let places = emitter.copies_before([first, team.of.size, end], copies);
                let terms = emitter.with_real_copies((counter, 1), &places, |emitter| {
                    let terms = term(emitter);
                    emitter.copies_of(&terms)
                });
                for ((term, at), is_real) in terms.iter().zip(places.0).zip(places.1) {
                    let term = emitter.choose(&is_real.into(), term, &empty);
                    let [own, all] = emitter.scan_in_team(fold, term, team);
                    if let Some(emit) = &mut emit {
                        let mut state = emitter.append(fold, &running, &own);
                        if let Some(total) = set_aside.first() {
                            state[0] = emitter.binary(Binary::Add, total, &state[0]);
                        }
                        emitter.bind(&[counter], vec![at.into()]);
                        emitter.when(is_real, |emitter| emit(emitter, state.clone()));
                    }
                    running = emitter.append(fold, &running, &all);
                }
                running
            };
        match fold.is_float_sum() {
            true => self.long_sums_of(steps, 1, 256 / copies as i64, &empty, body),
            false => {
                self.carry(steps, 1, &empty, |emitter, at, running| body(emitter, at, running, &[]))
            }
        }
    }

    /// The state of the team's terms up to and including this thread's, and that of them all.
    fn scan_in_team(&mut self, fold: Fold, mut state: Vec<Wide>, team: Team) -> [Vec<Wide>; 2] {
        let most = self.code.as_int(team.of.size).unwrap_or(WARP);
        if most == 1 {
            return [state.clone(), state];
        }
        for reach in (0..most.ilog2()).map(|step| 1_i64 << step) {
            let source = self.code.add(team.thread, -reach);
            let earlier = self.state_from(&state, source);
            let has_earlier = self.code.compare(Compare::Ge, team.member, reach);
            state = self.unless_skipped(has_earlier, &state, |emitter| {
                emitter.append(fold, &earlier, &state)
            });
        }
        let last = self.code.add(team.of.size, -1);
        let last = self.code.or(team.thread, last);
        let all = self.state_from(&state, last);
        [state, all]
    }
}
