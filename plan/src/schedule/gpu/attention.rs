//! Finds attention: scores from a product, any function of each, a softmax along their rows, and a
//! product with that. A block can then stream through the keys, and never store a score.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{DType, Index, Inst, Kernel, Nest, Op, Value};

use super::Spread;
use super::factor::{Factor, needed_for};
use super::grid::take_vectors;
use super::meanings::Meanings;
use super::product::{LARGEST_ENDING, around, narrow_factors};
use super::scaling::Scaling;
use crate::schedule::survey::Survey;
use crate::{cost, query};

/// How many builds may lie from the scores to the result, and how many instructions make one score.
const REACH: usize = 12;
const LARGEST_SCORE: usize = 96;

pub struct Attention<'k> {
    /// The tensors that it makes. Only the last is used by anything else.
    pub members: Vec<Value>,
    pub dtype: DType,
    /// The queries, keys and values. The last loop of a score is its key, and the one before its query.
    pub factors: [Factor<'k>; 3],
    /// The reduction that gives the product of a query and a key.
    pub dot: Value,
    /// The members that have an element for each score, and come before the softmax.
    pub planes: Vec<&'k Inst>,
    /// The nest that finds each row's greatest score, and its reduction, whose terms are the scores.
    pub peak: (&'k Nest, &'k Inst),
    pub scaling: Option<Scaling>,
    /// The last member's reduction, and its loop over the queries.
    pub mixing: &'k Inst,
    pub queries: Spread,
    /// Whether what follows that reduction can run in vectors along a value.
    pub ends_in_vectors: bool,
}

/// The reduction in `nest`, if it has just one.
fn only_reduction(nest: &Nest) -> Option<&Inst> {
    let mut found = Vec::new();
    nest.region.walk(&mut |inst| found.extend(inst.op.nest().map(|_| inst)));
    (found.len() == 1).then(|| found[0])
}

fn uses(insts: &[&Inst], values: &[Value]) -> bool {
    let mut is_used = false;
    insts
        .iter()
        .for_each(|inst| inst.op.for_each_use(&mut |value| is_used |= values.contains(&value)));
    is_used
}

/// A sum of products of 16-bit floats that is the only reduction of its nest.
struct Narrow<'k> {
    survey: Survey<'k>,
    nest: &'k Nest,
    inst: &'k Inst,
    terms: Spread,
    factors: [Value; 2],
}

impl<'k> Narrow<'k> {
    fn of(kernel: &'k Kernel, build: &'k Inst) -> Option<Narrow<'k>> {
        let nest = build.op.nest()?;
        let inst = only_reduction(nest)?;
        let (terms, factors) = (inst.op.nest()?, narrow_factors(kernel, inst)?);
        (terms.extents.len() == 1).then_some(())?;
        let (survey, terms) =
            (Survey::of(kernel, nest), Spread::all(&terms.region.params, &terms.extents).remove(0));
        survey.reductions.first()?.has_fixed_extents.then_some(Narrow {
            survey,
            nest,
            inst,
            terms,
            factors,
        })
    }

    /// The loop whose counter this is.
    fn axis(&self, counter: Value) -> Option<Spread> {
        Spread::all(&self.nest.region.params, &self.nest.extents)
            .into_iter()
            .find(|own| own.counter == counter)
    }

    /// The factor that ignores the loop `other`.
    fn factor(&self, batch: &[Spread], slots: &Spread, other: &Spread) -> Option<Factor<'k>> {
        let survey = &self.survey;
        let ignores =
            |&factor: &Value| survey.loops_of(factor) & survey.loops_of(other.counter) == 0;
        let element = self.factors.into_iter().find(ignores)?;
        // Whatever guards the sum does not guard the factor, which is fetched ahead of it.
        let is_guarded = survey.reductions[0].position.is_none();
        let mut all = Vec::new();
        if is_guarded {
            self.nest
                .region
                .walk(&mut |inst| all.extend(matches!(inst.op, Op::Const(_)).then_some(inst)));
        } else {
            all.extend(around(self.nest, self.inst).0);
        }
        all.extend(&self.inst.op.nest()?.region.body);
        let insts = needed_for(element, &all);
        let reads = survey
            .reads
            .iter()
            .filter(|read| insts.iter().any(|inst| inst.results[0] == read.value));
        let is_safe = !is_guarded
            || (insts.len() == 1 && reads.clone().filter(|read| read.can_be_early).count() == 1);
        let runs_along_terms =
            reads.clone().any(|read| survey.stride(read, self.terms.counter) == Some(1));
        let (batch, slots, terms) = (batch.to_vec(), vec![slots.clone()], vec![self.terms.clone()]);
        is_safe.then_some(Factor { batch, slots, terms, runs_along_terms, insts, element })
    }
}

impl<'k> Attention<'k> {
    /// The first attention among `builds`, and how many of them lie up to its end. `use_counts` has all
    /// the uses of their results.
    pub fn first(
        kernel: &'k Kernel,
        builds: &[&'k Inst],
        use_counts: &FxHashMap<Value, usize>,
    ) -> Option<(usize, Attention<'k>)> {
        let is_narrow = |&at: &usize| {
            builds[at]
                .op
                .nest()
                .and_then(only_reduction)
                .is_some_and(|inst| narrow_factors(kernel, inst).is_some())
        };
        (0..builds.len()).filter(is_narrow).find_map(|last| {
            let mut firsts = (last.saturating_sub(REACH)..last).rev().filter(is_narrow);
            Some((
                last + 1,
                firsts
                    .find_map(|first| Attention::of(kernel, &builds[first..=last], use_counts))?,
            ))
        })
    }

    /// The attention whose scores come from the first of `builds`, and whose result is the last.
    fn of(
        kernel: &'k Kernel,
        builds: &[&'k Inst],
        use_counts: &FxHashMap<Value, usize>,
    ) -> Option<Attention<'k>> {
        let (mut insts, mut members) = (vec![builds[0]], builds[0].results.clone());
        for &build in &builds[1..] {
            if uses(&[build], &members) {
                insts.push(build);
                members.extend(&build.results);
            }
        }
        let (&result, inner) = insts
            .split_last()
            .filter(|(last, _)| last.results == builds[builds.len() - 1].results)?;
        let hidden = &members[..members.len() - result.results.len()];
        let mut inner_uses = 0;
        insts.iter().for_each(|inst| {
            inst.op.for_each_use(&mut |value| inner_uses += usize::from(hidden.contains(&value)))
        });
        let all_uses: Option<usize> =
            hidden.iter().map(|member| use_counts.get(member).copied()).sum();
        (all_uses == Some(inner_uses)).then_some(())?;

        let (scoring, mixing) = (Narrow::of(kernel, builds[0])?, Narrow::of(kernel, result)?);
        let axes = Spread::all(&scoring.nest.region.params, &scoring.nest.extents);
        let [batch @ .., query, key] = axes.as_slice() else { return None };
        let (rows, column) = mixing.rows_and_column(hidden, &axes)?;
        let (queries, own_batch) = rows.split_last()?;
        let factors = [
            scoring.factor(batch, query, key)?,
            scoring.factor(batch, key, query)?,
            mixing.factor(own_batch, &column, queries)?,
        ];
        let (before, after) = around(mixing.nest, mixing.inst);
        let ending: Vec<&Inst> = before.iter().chain(after).collect();
        let dtype = kernel.ty(factors[0].element).dtype;
        let is_apart = factors[0].element != factors[1].element
            && kernel.ty(factors[2].element).dtype == dtype
            && !uses(&factors[2].insts, hidden)
            && !uses(&ending, hidden)
            && cost::code_size(&mixing.nest.region)
                <= LARGEST_ENDING + cost::code_size(&mixing.inst.op.nest()?.region);
        is_apart.then_some(())?;

        let mut meanings = Meanings::new(kernel, key.counter, key.extent.clone());
        let point: Vec<Index> = axes.iter().map(|axis| axis.counter.into()).collect();
        let row = &scoring.nest.extents[..axes.len() - 1];
        for member in inner {
            let rest = member.op.nest()?.extents.strip_prefix(row)?;
            let own = match rest {
                _ if rest == [key.extent.clone()] => point.clone(),
                _ if rest.iter().all(|extent| *extent == 1.into()) => point[..row.len()]
                    .iter()
                    .cloned()
                    .chain(rest.iter().map(|_| Index::ZERO))
                    .collect(),
                _ => return None,
            };
            meanings.add_build(member, own)?;
        }
        let place = |&counter: &Value| {
            let axis = rows.iter().position(|row| row.counter == counter);
            axis.map_or(counter.into(), |axis| point[axis].clone())
        };
        meanings.add_build(result, mixing.nest.region.params.iter().map(place).collect())?;
        let weight = mixing.factors.into_iter().find(|&factor| factor != factors[2].element)?;
        let peak = meanings.peak_of_softmax(meanings.name(weight))?;

        let (planes, later) = inner.split_at(inner.iter().position(|member| {
            member.op.nest().is_some_and(|nest| nest.extents != scoring.nest.extents)
        })?);
        let summary = later[0].op.nest()?;
        let greatest = query::definition(&summary.region, peak)?;
        let nests = planes.iter().filter_map(|plane| plane.op.nest());
        let regions: Vec<_> = nests.chain(greatest.op.nest()).map(|nest| &nest.region).collect();
        let has_other_reductions =
            regions[1..].iter().any(|region| region.any(&mut |op| op.nest().is_some()))
                || around(summary, greatest)
                    .0
                    .iter()
                    .any(|inst| inst.op.any(&mut |op| op.nest().is_some()));
        let size: usize = regions.iter().map(|region| cost::code_size(region)).sum();
        if has_other_reductions || size > LARGEST_SCORE || kernel.ty(peak).dtype != DType::F32 {
            return None;
        }
        let dot = scoring.inst.results[0];
        let scaling = Scaling::of(kernel, &meanings, &regions, dot);
        Some(Attention {
            ends_in_vectors: mixing.nest.region.params.last() == Some(&column.counter)
                && take_vectors(&mixing.survey, ending, column.counter),
            members,
            dtype,
            factors,
            dot,
            planes: planes.to_vec(),
            peak: (summary, greatest),
            scaling,
            mixing: mixing.inst,
            queries: queries.clone(),
        })
    }
}

impl Narrow<'_> {
    /// Given the axes of the scores, and the tensors that have one element for each: the loops that pick
    /// a row of those, and the one other loop.
    fn rows_and_column(&self, planes: &[Value], axes: &[Spread]) -> Option<(Vec<Spread>, Spread)> {
        self.survey.reductions[0].position?;
        let mut reads = self.survey.reads.iter().filter(|read| planes.contains(&read.tensor));
        let read = reads.find(|read| self.survey.moves_with(read, self.terms.counter))?;
        let rows =
            read.indices.iter().take(axes.len() - 1).map(|index| self.axis(index.as_value()?));
        let rows: Vec<Spread> = rows.collect::<Option<_>>()?;
        let mut others = self
            .nest
            .region
            .params
            .iter()
            .filter(|&&own| rows.iter().all(|row| row.counter != own));
        let column = self.axis(*others.next()?)?;
        let fits = others.next().is_none()
            && self.nest.extents.len() == axes.len()
            && rows
                .iter()
                .chain([&self.terms])
                .map(|own| &own.extent)
                .eq(axes.iter().map(|axis| &axis.extent));
        fits.then_some((rows, column))
    }
}
