//! A long reduction, cut into parts for threads and into passes for the cache.

use tensor_kernel_kir::{Index, Inst, Nest, Value};

use super::buffers::Buffer;
use super::lifetimes::Lifetimes;
use super::reduce::Reduction;
use super::stage::Stage;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::cost::CACHED_ELEMENTS;
use crate::loops::{Compare, DType, Var};

/// The most passes whose sums are added plainly; a longer reduction is cut into parts.
pub const MOST_PASSES: i64 = 256;
/// The most parts into which a reduction is cut for the sake of threads.
const MOST_SHARED_PARTS: i64 = 32;
/// The least work, in instructions, that is worth a part of its own.
const PART_WORK: f64 = 15_000.0;
const PART_WORK_PER_RESULT: f64 = 16.0;

/// How many rows the processor can prefetch at once, and a length up to which rows need no care.
const STREAMS: i64 = 16;
const SHORT_ROW: i64 = 128;
/// How many elements ahead short rows are fetched.
const SHORT_ROWS_AHEAD: i64 = 512;

/// A reduction whose outermost loop is cut into parts, which threads may share, and each part into
/// passes over a block of results. The cuts depend on sizes alone, and so then does rounding.
#[derive(Clone)]
pub struct Split<'a> {
    before: &'a [Inst],
    reduce: &'a Inst,
    after: &'a [Inst],
    rows: Span,
    pub parts: Var,
    part_length: Var,
    pub pass_length: Var,
    /// How many terms ahead to fetch, if they come from rows that the processor would not follow.
    pub ahead: Option<Var>,
    /// The state of each part for each result, unless one pass does everything.
    pub states: Vec<Buffer>,
    /// The one pass that is to be taken now, if the tiles of a group are the passes.
    pub turn: Option<Turn>,
}

/// Which terms a pass takes, and where its state goes.
#[derive(Clone, Copy)]
pub struct Turn {
    pub part: Var,
    pub rows: Span,
    is_first: Var,
    /// Whether its state is the whole reduction's.
    is_final: Var,
}

impl<'a> Split<'a> {
    /// The same cuts, of which only one pass is to be taken.
    pub fn at(&self, turn: Turn) -> Split<'a> {
        Split { turn: Some(turn), ..self.clone() }
    }

    /// The same cuts of the same reduction, in a nest that stands for its own.
    pub fn within(&self, nest: &'a Nest) -> Split<'a> {
        let body = &nest.region.body;
        let at =
            body.iter().position(|inst| inst.results == self.reduce.results).expect("it is kept");
        Split { before: &body[..at], reduce: &body[at], after: &body[at + 1..], ..self.clone() }
    }
}

impl<'a> Pass<'a> {
    pub fn of(self, split: &'a Split<'a>) -> Pass<'a> {
        Pass { split, ..self }
    }
}

/// One pass of a split reduction.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub split: &'a Split<'a>,
    pub turn: Turn,
}

impl Split<'_> {
    /// The counter of the loop that is cut.
    pub fn counter(&self) -> Value {
        self.reduce.op.nest().expect("it is a reduction").region.params[0]
    }
}

impl Emitter<'_> {
    /// `each` is the work of one result.
    pub fn split<'a>(&mut self, stage: &Stage<'a>, each: Var) -> Split<'a> {
        let (version, body) = (self.version.clone(), &stage.nest.region.body);
        let plan = version.split.as_ref().expect("the version has a split");
        let Nest { extents, region } = body[plan.position].op.nest().expect("it is a reduction");
        let rows = self.span_of(region.params[0], &extents[0]);
        let (length, inner) = (self.length(rows), self.uniform(&Index::product(&extents[1..])));
        let (length, inner) = (self.code.max(length, 1), self.code.max(inner, 1));
        let pass_length = plan.pass_terms.map_or(length, |(whole_terms, terms)| {
            let (whole, pass) = (self.code.div(whole_terms, inner), self.code.div(terms, inner));
            let (fits, pass) =
                (self.code.compare(Compare::Le, length, whole), self.code.max(pass, 1));
            // Even passes, of whole cache lines where there are many.
            let (count, is_long) =
                (self.code.div_ceil(length, pass), self.code.compare(Compare::Ge, pass, 64));
            let (even, multiple) =
                (self.code.div_ceil(length, count), self.code.select(is_long, 16, 1));
            let even = self.code.round_up(even, multiple);
            let pass = self.code.min(even, pass);
            self.code.select(fits, length, pass)
        });
        let mut ahead = None;
        let pass_length = plan.streamed_row.as_ref().map_or(pass_length, |row| {
            let (row, rows) = (self.uniform(row), self.code.div(STREAMS, inner));
            let (all, rows) = (self.code.mul(row, length), self.code.clamp(rows, 1, pass_length));
            let (is_long, is_large) = (
                self.code.compare(Compare::Gt, row, SHORT_ROW),
                self.code.compare(Compare::Gt, all, CACHED_ELEMENTS),
            );
            let elements = self.code.max(row, 1);
            let short_rows = self.code.div(SHORT_ROWS_AHEAD, elements);
            let short_rows = self.code.select(is_long, 0, short_rows);
            let (is_long, is_allowed) =
                (self.code.and(is_long, is_large), self.all_hold(&plan.streams_if));
            let streams = self.code.and(is_long, is_allowed);
            ahead = Some(self.code.select(streams, rows, short_rows));
            self.code.select(streams, rows, pass_length)
        });
        let pass_length = plan.brief_passes.as_ref().map_or(pass_length, |(guards, terms)| {
            let (is_brief, brief) = (self.all_hold(guards), self.code.min(pass_length, *terms));
            self.code.select(is_brief, brief, pass_length)
        });
        // Results that fill few tiles cannot keep threads busy, so the reduction is cut instead.
        let all = self.wholes(&stage.nest.extents);
        let (results, work) = (self.work_over(&all, 1.0), self.work_over(&all, each));
        let merging = self.code.mul(results, PART_WORK_PER_RESULT);
        let part_work = self.code.max(merging, PART_WORK);
        let (affordable, is_few) = (
            self.code.div(work, part_work),
            self.code.compare(Compare::Le, results, plan.few_results as f64),
        );
        let affordable = self.code.cast(affordable, DType::I64);
        let wanted = self.code.select(is_few, affordable, 1);
        let (is_cut, is_long) = (
            self.code.compare(Compare::Gt, wanted, 1),
            self.code.compare(Compare::Gt, length, pass_length),
        );
        let (one, has_states) = (self.code.int(1), self.code.or(is_cut, is_long));
        let cuts = self.unless_skipped(has_states, &[one.into(), length.into()], |emitter| {
            let code = &mut emitter.code;
            let wanted = code.clamp(wanted, 1, MOST_SHARED_PARTS);
            let part_length = code.div_ceil(length, wanted);
            let (part_length, longest) = (
                code.round_up(part_length, plan.part_multiple),
                code.mul(pass_length, MOST_PASSES),
            );
            let part_length = code.min(part_length, longest);
            vec![code.div_ceil(length, part_length).into(), part_length.into()]
        });
        let lengths = [cuts[1].only(), pass_length];
        Split {
            ahead,
            ..self.split_into(stage, plan.position, rows, cuts[0].only(), lengths, has_states)
        }
    }

    /// The reduction at `position`, whose terms in `rows` are cut into parts and passes of these lengths.
    pub fn split_into<'a>(
        &mut self,
        stage: &Stage<'a>,
        position: usize,
        rows: Span,
        parts: Var,
        [part_length, pass_length]: [Var; 2],
        has_states: Var,
    ) -> Split<'a> {
        let body = &stage.nest.region.body;
        let (before, reduce, after) = (&body[..position], &body[position], &body[position + 1..]);
        let outer = [Span { start: self.code.int(0), end: parts }];
        let dtypes = self.reduction_dtypes(reduce).into_iter();
        let states = dtypes
            .map(|dtype| self.allocate_points(has_states, dtype, &outer, stage.spans))
            .collect();
        Split {
            before,
            reduce,
            after,
            rows,
            parts,
            part_length,
            pass_length,
            states,
            turn: None,
            ahead: None,
        }
    }

    pub fn passes(&mut self, stage: &Stage, spans: &[Span], split: Option<&Split>, part: Var) {
        match split {
            None => self.tiles_of(stage, spans, None),
            Some(split @ &Split { turn: Some(turn), .. }) => {
                self.tiles_of(stage, spans, Some(Pass { split, turn }))
            }
            Some(split) => self.turns(split, part, |emitter, turn| {
                emitter.tiles_of(stage, spans, Some(Pass { split, turn }))
            }),
        }
    }

    /// Runs `body` for each pass of a part.
    pub fn turns(&mut self, split: &Split, part: Var, mut body: impl FnMut(&mut Self, Turn)) {
        let skipped = self.code.mul(part, split.part_length);
        let start = self.code.add(split.rows.start, skipped);
        let all = self.part_of(split.rows, start, split.part_length);
        // An empty reduction still takes one pass, to write its results.
        let least = self.code.add(split.rows.start, 1);
        let starts = Span { end: self.code.max(all.end, least), ..all };
        self.step_through(starts, split.pass_length, |emitter, start| {
            let rows = emitter.part_of(all, start, split.pass_length);
            let code = &mut emitter.code;
            let (is_first, is_last) = (
                code.compare(Compare::Eq, start, all.start),
                code.compare(Compare::Eq, rows.end, all.end),
            );
            let is_alone = code.compare(Compare::Eq, split.parts, 1);
            let is_final = code.and(is_last, is_alone);
            body(emitter, Turn { part, rows, is_first, is_final });
        });
    }

    fn scalar_insts(&mut self, insts: &[Inst]) {
        insts.iter().for_each(|inst| self.inst(inst, &mut Lifetimes::default()));
    }

    fn load_state(&mut self, stage: &Stage, split: &Split, part: Var) -> Vec<Wide> {
        let indices = [vec![self.name(part)], stage.point()].concat();
        split.states.iter().map(|states| self.load(states, &indices)).collect()
    }

    fn finish(&mut self, stage: &Stage, split: &Split, reduction: &Reduction, state: Vec<Wide>) {
        let results = self.results_of(reduction.fold, state);
        self.bind(&split.reduce.results, results);
        self.scalar_insts(split.after);
        self.sink(stage);
    }

    pub fn tile_of_pass(
        &mut self,
        stage: &Stage,
        Pass { split, turn: Turn { part, rows, is_first, is_final } }: Pass,
    ) {
        self.scalar_insts(split.before);
        let mut reduction = self.reduction(split.reduce);
        reduction.spans[0] = rows;
        let own = self.fold_all(&mut reduction);
        let (own, is_later) = (self.expand_all(&own, self.every_axis()), self.code.not(is_first));
        let state = self.unless_skipped(is_later, &own, |emitter| {
            let earlier = emitter.load_state(stage, split, part);
            emitter.append(reduction.fold, &earlier, &own)
        });
        self.either(is_final, |emitter, is_final| {
            if is_final {
                emitter.finish(stage, split, &reduction, state.clone());
            } else {
                let indices = [vec![emitter.name(part)], stage.point()].concat();
                split
                    .states
                    .iter()
                    .zip(&state)
                    .for_each(|(states, state)| emitter.store(states, &indices, state));
            }
            Vec::new()
        });
    }

    /// Folds the states of the parts, in order, and computes the results from them.
    pub fn join_parts(&mut self, stage: &Stage, split: &Split) {
        let version = self.version.clone();
        let mut loops =
            self.loops(stage, &[version.outer.as_slice(), &version.inner].concat(), stage.spans);
        loops.iter_mut().for_each(|(.., tile)| tile.copies = 1);
        let join = &mut |emitter: &mut Self| {
            emitter.scalar_insts(split.before);
            let reduction = emitter.reduction(split.reduce);
            let (all, empty) = (
                Span { start: emitter.code.int(0), end: split.parts },
                emitter.expand_all(&reduction.empty, emitter.every_axis()),
            );
            let add_part = |emitter: &mut Self, part: Var, earlier: Vec<Wide>| {
                let own = emitter.load_state(stage, split, part);
                emitter.append(reduction.fold, &earlier, &own)
            };
            let state = match reduction.fold.is_float_sum() {
                true => emitter.long_sums(all, 1, &empty, |emitter, part, earlier, _| {
                    add_part(emitter, part, earlier)
                }),
                false => emitter.carry(all, 1, &empty, add_part),
            };
            emitter.finish(stage, split, &reduction, state);
        };
        self.alone(|emitter| emitter.nested_tiles(&loops, join));
    }
}
