//! Runs [`Exponentials`]. Each thread takes a part of a row, and rescales its sum whenever its greatest
//! score grows. Two small launches then bring the parts together.

use tensor_kernel_kir::{Index, Inst, Nest, Value};

use super::launch::FULL_LOAD;
use crate::emit::buffers::Buffer;
use crate::emit::fold::PLAIN_STEPS;
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::WARP;
use crate::loops::{Binary, Compare, Var};
use crate::schedule::gpu::Spread;
use crate::schedule::gpu::exponentials::Exponentials;
use crate::schedule::gpu::product::around;

/// How many scores a thread takes at once, and the fewest that it should have.
const AT_ONCE: i64 = 16;
const FEWEST_IN_PART: i64 = 64;
/// Shorter rows than this have too many sums, and fewer scores than this are read again from the cache.
const SHORTEST_ROW: i64 = 256;
const FEWEST_SCORES: f64 = 2e6;

fn nest_of(inst: &Inst) -> &Nest {
    inst.op.nest().expect("it is a build or a reduction")
}

fn points_of(build: &Inst) -> Vec<Spread> {
    Spread::all(&nest_of(build).region.params, &nest_of(build).extents)
}

/// Where the state of a part lies, at the point of `build`.
fn place(pair: &Exponentials, build: &Inst, part: Index) -> Vec<Index> {
    let long = points_of(build).into_iter().filter(|spread| spread.extent != 1.into());
    let mut place: Vec<Index> = long.map(|spread| spread.counter.into()).collect();
    place.insert(if pair.runs_along_rows { place.len() } else { 0 }, part);
    place
}

impl Emitter<'_> {
    /// Computes both builds, whose results have their memory.
    pub(super) fn sum_exponentials(&mut self, pair: &Exponentials) {
        let (points, row) = (points_of(pair.peak[0]), &nest_of(pair.peak[1]).extents);
        let spans = self.wholes(&[nest_of(pair.peak[0]).extents.as_slice(), row].concat());
        let (scores, length) = (self.work_over(&spans, 1.0), self.uniform(&row[0]));
        let (shortest, fewest) =
            self.scheduler.shuffle.pick((SHORTEST_ROW, FEWEST_SCORES), &[(1, 1.0)]);
        let (is_long, are_many) = (
            self.code.compare(Compare::Ge, length, shortest),
            self.code.compare(Compare::Ge, scores, fewest),
        );
        let applies = self.code.and(is_long, are_many);
        self.report.gpu_exponentials();
        self.either(applies, |emitter, applies| {
            match applies {
                true => emitter.sum_in_parts(pair, &points, length),
                false => [pair.peak[0], pair.total[0]]
                    .into_iter()
                    .for_each(|build| emitter.fill_whole(build)),
            }
            Vec::new()
        });
    }

    fn sum_in_parts(&mut self, pair: &Exponentials, points: &[Spread], length: Var) {
        let (rows, each) =
            (self.count_of(points), self.scheduler.shuffle.pick(FEWEST_IN_PART, &[1, 40]));
        let code = &mut self.code;
        // Each thread has many loads in flight, so a quarter of the usual number is enough.
        let (wanted, affordable) =
            (code.div_ceil(FULL_LOAD / 4, rows), code.div_ceil(length, each));
        let (count, needed) =
            (code.min(wanted, affordable), code.div_ceil(length, AT_ONCE * PLAIN_STEPS));
        let count = code.max(count, needed);
        let count = code.round_up(count, if pair.runs_along_rows { WARP } else { 1 });
        let part = Spread::new(self.fresh_value(), self.name(count));
        let mut loops = points.to_vec();
        loops.insert(if pair.runs_along_rows { loops.len() } else { 0 }, part.clone());
        let kept = loops.iter().filter(|own| own.counter == part.counter || own.extent != 1.into());
        let shape: Vec<Index> = kept.map(|spread| spread.extent.clone()).collect();
        let dtype = self.kernel.ty(pair.base.0).dtype;
        let states = [(); 2].map(|()| self.allocate(dtype, &shape));
        self.for_each_tile(&loops, &mut |emitter| {
            emitter.plain_insts(around(nest_of(pair.peak[0]), pair.peak[1]).0);
            let own = Span { start: emitter.scalar(part.counter).only(), end: length };
            let (state, at) = (
                emitter.sum_part(pair, own, count),
                place(pair, pair.peak[0], part.counter.into()),
            );
            states.iter().zip(&state).for_each(|(buffer, value)| emitter.store(buffer, &at, value));
        });
        self.gather_parts(pair.peak, count, &mut |emitter, part| {
            emitter.load(&states[0], &place(pair, pair.peak[0], part.into()))
        });
        self.gather_parts(pair.total, count, &mut |emitter, part| {
            let load =
                |buffer: &Buffer| emitter.load(buffer, &place(pair, pair.total[0], part.into()));
            let [peak, total] = states.each_ref().map(load);
            emitter.plain_insts(pair.base.1.iter().copied());
            let factor = emitter.exp_below(pair, &peak, &emitter.scalar(pair.base.0));
            emitter.binary(Binary::Mul, &total, &factor)
        });
        states.into_iter().for_each(|buffer| self.release(buffer));
    }

    fn exp_below(&mut self, pair: &Exponentials, score: &Wide, base: &Wide) -> Wide {
        let difference = self.binary(Binary::Sub, score, base);
        self.bind(&[pair.power.0], vec![difference]);
        self.plain_insts(pair.power.1.iter().copied());
        self.scalar(nest_of(pair.total[1]).region.results[0])
    }

    /// The greatest of the scores that lie `gap` apart in `own`, and the sum of their exponentials below it.
    fn sum_part(&mut self, pair: &Exponentials, own: Span, gap: Var) -> Vec<Wide> {
        let (region, dtype) = (&nest_of(pair.peak[1]).region, self.kernel.ty(pair.base.0).dtype);
        let [lowest, zero] = [Binary::Max, Binary::Add].map(|op| self.identity(op, dtype));
        let step = self.code.mul(gap, AT_ONCE);
        self.carry(own, step, &[lowest.clone(), zero.clone()], |emitter, first, state| {
            let place = |copy: i64| {
                let skipped = emitter.code.mul(gap, copy);
                emitter.code.add(first, skipped)
            };
            let places: Vec<Var> = (0..AT_ONCE).map(place).collect();
            let is_whole = emitter.code.compare(Compare::Lt, places[places.len() - 1], own.end);
            emitter.with_copies(region.params[0], places, 1, |emitter| {
                let places = emitter.scalar(region.params[0]);
                let scores = emitter
                    .either(is_whole, |emitter, is_whole| {
                        let are_real = match is_whole {
                            true => emitter.code.constant(true.into()).into(),
                            false => emitter.compare(Compare::Lt, &places, &own.end.into()),
                        };
                        let places = emitter.select(&are_real, &places, &first.into());
                        emitter.bind(&region.params, vec![places]);
                        emitter.plain_insts(&region.body);
                        let scores =
                            emitter.select(&are_real, &emitter.scalar(region.results[0]), &lowest);
                        vec![emitter.expand(&scores, 1)]
                    })
                    .remove(0);
                let copies = emitter.innermost_copies(&scores);
                let peak = copies.iter().fold(state[0].clone(), |peak, score| {
                    emitter.extreme_on_gpu(Binary::Max, &peak, score)
                });
                // Until there is a score that counts, the terms are zero rather than NaN.
                let is_empty = emitter.compare(Compare::Eq, &peak, &lowest);
                let base = emitter.select(&is_empty, &zero, &peak);
                let (terms, factor) = (
                    emitter.exp_below(pair, &scores, &base),
                    emitter.exp_below(pair, &state[0], &base),
                );
                let terms = emitter.innermost_copies(&terms).into_iter();
                let added = terms
                    .reduce(|sum, term| emitter.binary(Binary::Add, &sum, &term))
                    .expect("there are copies");
                let earlier = emitter.binary(Binary::Mul, &state[1], &factor);
                vec![peak, emitter.combine(Binary::ContractedAdd, &added, &earlier)]
            })
        })
    }

    /// Computes a build whose reduction folds, in place of its terms, what `term` gives for each part.
    fn gather_parts(
        &mut self,
        [build, reduction]: [&Inst; 2],
        count: Var,
        term: &mut dyn FnMut(&mut Self, Value) -> Wide,
    ) {
        let (stage, (before, after)) =
            (self.stage_of(build, &[]), around(nest_of(build), reduction));
        let (fold, points) = (self.fold_of(reduction), points_of(build));
        let state = &mut |emitter: &mut Self, part: Value| vec![term(emitter, part)];
        self.fold_parts((&points, before), count, fold, state, &mut |emitter, results| {
            emitter.bind(&reduction.results, results);
            emitter.plain_insts(after);
            emitter.sink(&stage);
        });
    }
}
