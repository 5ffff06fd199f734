//! `If` and `Loop`: plain branches where the tile agrees, and masks where it may not.

use tensor_kernel_kir::{Inst, Loop, Op, Value};

use super::buffers::Buffer;
use super::lifetimes::Lifetimes;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::cost;
use crate::loops::{Binary, Compare, Var};
use crate::query;
use crate::schedule::Tile;
use crate::sweep::Sweep;

/// A side with at most this many instructions runs under a mask without asking if any lane wants it.
const SHORT_SIDE: usize = 16;

/// A scalar loop with at most this many instructions has this many copies of its body.
const SHORT_BODY: usize = 8;
const UNROLLED: i64 = 4;

/// Where an iteration leaves the next value of a carried tensor.
#[derive(Clone)]
pub enum Fate {
    Stays,
    /// In the memory of another carried tensor.
    MovesTo(Buffer),
    /// In a second buffer, without touching the first.
    IsRemadeIn(Buffer),
}

impl Emitter<'_> {
    fn is_scalar(&self, value: Value) -> bool {
        self.kernel.ty(value).is_scalar()
    }

    /// Those of `values` that are scalars.
    pub fn scalars_among(&self, values: &[Value]) -> Vec<Value> {
        values.iter().copied().filter(|&value| self.is_scalar(value)).collect()
    }

    pub fn branch(&mut self, inst: &Inst, lifetimes: &mut Lifetimes) {
        let Op::If { condition, then, otherwise } = &inst.op else {
            unreachable!("it is a branch")
        };
        let (condition, axes) = (self.scalar(*condition), self.axes_used_by(inst));
        let mut lent = Vec::new();
        let mut homes = Vec::new();
        let origins =
            |which: usize| [then, otherwise].map(|side| query::origin(side, side.results[which]));
        let mut tensors: Vec<usize> =
            (0..inst.results.len()).filter(|&which| !self.is_scalar(inst.results[which])).collect();
        // A tensor that stays in its memory on both sides has the first claim on it.
        tensors.sort_by_key(|&which| !matches!(origins(which), [a, b] if a == b));
        for which in tensors {
            let (result, origins) = (inst.results[which], origins(which));
            let home =
                match origins.into_iter().flatten().find(|&origin| lifetimes.is_dying(origin)) {
                    Some(origin) => {
                        lent.push(origin);
                        self.inherit(result, origin, true, lifetimes)
                    }
                    None => self.place(result, lifetimes),
                };
            homes.push((which, home));
        }
        for origin in &lent {
            self.buffers.entry(*origin).and_modify(|buffer| buffer.slot = None);
        }
        let side = |emitter: &mut Self, taken: bool| {
            let region = if taken { then } else { otherwise };
            let mut inner = Lifetimes::default();
            inner.owned.extend(&lent);
            let homes: Vec<_> =
                homes.iter().map(|(which, home)| (region.results[*which], home.clone())).collect();
            emitter.region(region, inner, &homes);
            let yielded = emitter.scalars_of(&emitter.scalars_among(&region.results));
            emitter.expand_all(&yielded, axes)
        };
        let results = self.scalars_among(&inst.results);
        if condition.axes == 0 {
            let values = self.either(condition.only(), side);
            let values = values.iter().map(|value| self.rounded(value)).collect();
            return self.bind(&results, values);
        }
        let [if_true, if_false] = [(then, true), (otherwise, false)].map(|(region, taken)| {
            let wanted = if taken { condition.clone() } else { self.not(&condition) };
            let active = self.where_active(&wanted);
            let needs_a_lane = region.any(&mut |op| {
                // A load that no lane wants is very slow if it lies in no page, as the far part of
                // a `concat` may. Asking is cheap where the answer follows from the counters.
                (matches!(op, Op::Read { .. }) && self.code.compares_formulas(condition.parts[0]))
                    || op.nest().is_some_and(|nest| !nest.extents.is_empty())
                    || matches!(op, Op::Loop(_) | Op::Argument { .. } | Op::ArgumentSize { .. })
            });
            if cost::code_size(region) <= SHORT_SIDE && !needs_a_lane {
                return self.masked(active, true, |emitter| side(emitter, taken));
            }
            let any = self.any(&active);
            let unused: Vec<Wide> = results
                .iter()
                .map(|&result| self.undefined(self.kernel.ty(result).dtype, axes))
                .collect();
            self.unless_skipped(any, &unused, |emitter| {
                emitter.masked(active.clone(), false, |emitter| side(emitter, taken))
            })
        });
        let choose = |(&result, (a, b)): (&Value, (Wide, Wide))| match [true, false]
            .map(|side| self.unseen.sides.contains(&(result, side)))
        {
            [true, _] => b,
            [_, true] => a,
            _ => self.select(&condition, &a, &b),
        };
        let values = results.iter().zip(if_true.into_iter().zip(if_false)).map(choose).collect();
        self.bind(&results, values);
    }

    pub fn repeat(&mut self, inst: &Inst, repeat: &Loop, lifetimes: &mut Lifetimes) {
        if self.axes.is_empty()
            && self.target != crate::Target::Cuda
            && !self.loop_facts.independent.contains_key(&repeat.region.params[0])
            && let Some(sweep) = Sweep::of(self.kernel, &self.scheduler.index_definitions, repeat)
        {
            return self.sweep(inst, repeat, &sweep, lifetimes);
        }
        let mut homes = Vec::new();
        for (&result, &initial) in inst.results.iter().zip(&repeat.initial) {
            let is_tensor = !self.is_scalar(initial);
            homes.extend(is_tensor.then(|| {
                self.inherit(result, initial, query::is_handed_over(repeat, initial), lifetimes)
            }));
        }
        match self.is_skeleton() {
            true => self.gpu_loop(inst, repeat, &homes),
            false => self.run_loop(inst, repeat, &homes),
        }
    }

    /// Runs a loop whose carried tensors lie in `homes`.
    pub fn run_loop(&mut self, inst: &Inst, repeat: &Loop, homes: &[Buffer]) {
        let (axes, initial) =
            (self.axes_used_by(inst), self.scalars_of(&self.scalars_among(&repeat.initial)));
        let initial = self.expand_all(&initial, axes);
        let extent = repeat.extent.as_ref().map(|extent| self.index(extent));
        let last = match extent {
            Some(extent) if extent.axes == 0 && !repeat.exits => {
                let span = Span { start: self.code.int(0), end: extent.only() };
                match self.loop_facts.independent.get(&repeat.region.params[0]) {
                    _ if self.abreast.is_none() && self.alternates(repeat) => {
                        self.time_steps(repeat, span, homes, &initial)
                    }
                    Some(sharing) if self.axes.is_empty() && self.target != crate::Target::Cuda => {
                        self.independent_loop(repeat, sharing, span, homes, &initial)
                    }
                    _ => match self.wavefront_of(repeat) {
                        Some(front) => self.wavefront(repeat, &front, span, homes, &initial),
                        None => self.iterations(repeat, span, homes, &initial),
                    },
                }
            }
            extent => self.until_done(inst, repeat, extent, homes, &initial),
        };
        self.bind(&self.scalars_among(&inst.results), last);
    }

    /// Runs the iterations in `span`, on carried tensors that lie in `homes` and on carried scalars.
    pub fn iterations(
        &mut self,
        repeat: &Loop,
        span: Span,
        homes: &[Buffer],
        initial: &[Wide],
    ) -> Vec<Wide> {
        let iterate = |emitter: &mut Self, counter: Var, carried| {
            let step = emitter.code.sub(counter, span.start);
            let (places, fates) = emitter.places_in(repeat, step, homes);
            emitter.iteration(repeat, counter.into(), &places, &fates, carried)
        };
        let span = Span { end: self.code.max(span.end, span.start), ..span };
        // Counting and branching are a large part of a short scalar body.
        let is_flat = !repeat.region.any(&mut |op| {
            op.nest().map_or(!op.regions().is_empty(), |nest| !nest.extents.is_empty())
        });
        let is_short = is_flat
            && cost::code_size(&repeat.region) <= SHORT_BODY
            && self.axes.is_empty()
            && self.target.lanes(4) > 1;
        let (last, rest) = if is_short {
            let (whole, rest) =
                self.whole_tiles(span, Tile { copies: UNROLLED as usize, lanes: 1 });
            let last = self.carry(whole, UNROLLED, initial, |emitter, first, carried| {
                (0..UNROLLED).fold(carried, |carried, copy| {
                    let counter = emitter.code.add(first, copy);
                    iterate(emitter, counter, carried)
                })
            });
            (last, rest)
        } else {
            (initial.to_vec(), span)
        };
        let (last, taken) = (self.carry(rest, 1, &last, iterate), self.length(span));
        self.rotate_home(repeat, taken, homes);
        last
    }

    /// Gives the next carried scalars, then whether to exit if the loop may. Carried tensors with no
    /// fate stay.
    pub fn iteration(
        &mut self,
        repeat: &Loop,
        counter: Wide,
        homes: &[Buffer],
        fates: &[Fate],
        carried: Vec<Wide>,
    ) -> Vec<Wide> {
        let region = &repeat.region;
        self.bind(&self.scalars_among(&region.params), [vec![counter], carried].concat());
        let mut lifetimes = Lifetimes::default();
        let mut moves = Vec::new();
        for (number, ((param, next), home)) in
            self.carried_tensors(repeat).into_iter().zip(homes).enumerate()
        {
            let home = match fates.get(number).cloned().unwrap_or(Fate::Stays) {
                Fate::Stays => self.own(param, home.borrowed(), &mut lifetimes),
                Fate::MovesTo(other) => {
                    self.own(param, home.borrowed(), &mut lifetimes);
                    other
                }
                Fate::IsRemadeIn(successor) => {
                    self.own(param, home.borrowed(), &mut lifetimes);
                    lifetimes.destinations.insert(next, successor.clone());
                    successor
                }
            };
            moves.push((next, home));
        }
        self.with(|own| &mut own.is_repeated, true, |own| own.region(region, lifetimes, &moves));
        self.scalars_of(&self.scalars_among(&region.results))
    }

    /// Each tensor that a loop's region takes, and what it yields for it.
    pub fn carried_tensors(&self, repeat: &Loop) -> Vec<(Value, Value)> {
        let carried =
            repeat.region.params[1..].iter().copied().zip(repeat.region.results.iter().copied());
        carried.filter(|&(param, _)| !self.is_scalar(param)).collect()
    }

    /// A loop that each point of the tile leaves in its own time.
    fn until_done(
        &mut self,
        inst: &Inst,
        repeat: &Loop,
        extent: Option<Wide>,
        homes: &[Buffer],
        initial: &[Wide],
    ) -> Vec<Wide> {
        let (axes, results) = (self.axes_used_by(inst), self.scalars_among(&inst.results));
        let within = |emitter: &mut Self, counter: &Wide| match &extent {
            Some(extent) => emitter.compare(Compare::Lt, counter, extent),
            None => emitter.code.constant(true.into()).into(),
        };
        let zero: Wide = self.code.int(0).into();
        let starts = within(self, &zero);
        let starts = self.expand(&starts, axes);
        let starts = self.where_active(&starts);
        let (any, starts) = (self.any(&starts), self.project(&starts, axes));
        self.unless_skipped(any, initial, |emitter| {
            let takes_turns = emitter.axes.is_empty()
                && emitter.target != crate::Target::Cuda
                && emitter.alternates(repeat);
            let turns = takes_turns.then(|| emitter.take_turns(repeat, homes));
            let held = emitter.held_mask(&starts, initial);
            let state =
                emitter.do_while(&[&[zero.clone(), held], initial].concat(), |emitter, state| {
                    let (counter, held, carried) = (&state[0], &state[1], &state[2..]);
                    let active = &emitter.mask_from(held);
                    let (places, fates) = match &turns {
                        Some(turns) => emitter.turn(repeat, turns, counter.only()),
                        None => emitter.places_in(repeat, counter.only(), homes),
                    };
                    let run = |emitter: &mut Self| {
                        emitter.iteration(
                            repeat,
                            counter.clone(),
                            &places,
                            &fates,
                            carried.to_vec(),
                        )
                    };
                    let mut next = if axes == 0 {
                        run(emitter)
                    } else {
                        emitter.masked(active.clone(), false, run)
                    };
                    let counter = emitter.code.add(counter.only(), 1).into();
                    let mut goes_on = within(emitter, &counter);
                    if let Some(exits) = next.pop_if(|_| repeat.exits) {
                        let stays = emitter.not(&exits);
                        goes_on = emitter.binary(Binary::And, &goes_on, &stays);
                    }
                    if axes != 0 {
                        goes_on = emitter.binary(Binary::And, &goes_on, active);
                        for ((next, old), result) in next.iter_mut().zip(carried).zip(&results) {
                            if !emitter.unseen.results.contains(result) {
                                *next = emitter.select(active, next, old);
                            }
                        }
                    }
                    let (again, held) =
                        (emitter.any(&goes_on), emitter.narrowed_mask(held, &goes_on));
                    ([vec![counter, held], next].concat(), again)
                });
            match turns {
                Some(turns) => emitter.end_turns(repeat, turns, state[0].only()),
                None => emitter.rotate_home(repeat, state[0].only(), homes),
            }
            state[2..].to_vec()
        })
    }
}
