//! Finds the greatest score of each row followed by the sum of `exp(score - greatest)`, which one pass
//! over the scores can give together.

use tensor_kernel_kir::{Binary, Index, Inst, Kernel, Nest, Op, Value};

use super::factor::needed_for;
use super::meanings::Meanings;
use super::placement::Placement;
use crate::schedule::survey::Survey;
use crate::{cost, query};

/// The most instructions that make one score.
const LARGEST_SCORE: usize = 24;

pub struct Exponentials<'k> {
    /// The two builds, each with its reduction.
    pub peak: [&'k Inst; 2],
    pub total: [&'k Inst; 2],
    /// Whether memory is contiguous along a row, rather than across the rows.
    pub runs_along_rows: bool,
    /// What the sum subtracts from each score, and what computes that.
    pub base: (Value, Vec<&'k Inst>),
    /// That difference, and what makes a term of it.
    pub power: (Value, Vec<&'k Inst>),
}

/// The only reduction of a build, and its nest, if it has one loop whose extent is known beforehand.
fn row_reduction<'k>(kernel: &Kernel, build: &'k Inst) -> Option<(&'k Inst, &'k Nest, bool)> {
    let nest = build.op.nest()?;
    let survey = Survey::of(kernel, nest);
    let [only] = survey.reductions.as_slice() else { return None };
    let (inst, counter) = (&nest.region.body[only.position?], only.last_counter());
    let runs_along = survey.reads.iter().any(|read| survey.stride(read, counter) == Some(1));
    (only.has_fixed_extents && only.nest.extents.len() == 1).then_some((
        inst,
        inst.op.nest()?,
        runs_along,
    ))
}

impl<'k> Exponentials<'k> {
    /// The pair that `builds` start with, if they do.
    pub fn leading(placement: Placement, builds: &[&'k Inst]) -> Option<Exponentials<'k>> {
        let (kernel, &[peak, total, ..]) = (placement.kernel, builds) else { return None };
        let (nest, later) = (peak.op.nest()?, total.op.nest()?);
        let is_pair = [peak, total].iter().all(|build| {
            build.op.any(&mut |op| matches!(op, Op::Reduce { .. })) && placement.fits(&build.op)
        });
        let rank = nest.extents.iter().zip(&later.extents).take_while(|(a, b)| a == b).count();
        let mut others = nest.extents[rank..].iter().chain(&later.extents[rank..]);
        (is_pair && others.all(|extent| *extent == 1.into())).then_some(())?;
        let ((greatest, scores, runs_along_rows), (sum, terms, _)) =
            (row_reduction(kernel, peak)?, row_reduction(kernel, total)?);
        let term = terms.region.results[0];
        let is_scaled =
            matches!(query::definition(&terms.region, term)?.op, Op::Binary(Binary::Scale, ..));
        (is_scaled && cost::code_size(&scores.region) <= LARGEST_SCORE).then_some(())?;

        let mut meanings =
            Meanings::new(kernel, scores.region.params[0], scores.extents[0].clone());
        for (build, extents) in [(peak, &nest.extents), (total, &later.extents)] {
            let place = |(axis, extent): (usize, &Index)| {
                if *extent == 1.into() { Index::ZERO } else { nest.region.params[axis].into() }
            };
            meanings.add_build(build, extents.iter().enumerate().map(place).collect())?;
        }
        let weight = meanings.folded(Binary::Add, meanings.name(sum.results[0]))?;
        (meanings.peak_below(weight)? == meanings.name(greatest.results[0])).then_some(())?;
        let difference = meanings.exponent(weight)?;
        let body = &terms.region.body;
        let at = body.iter().position(|inst| meanings.name(inst.results[0]) == difference)?;
        let Op::Binary(Binary::Sub, _, base) = body[at].op else { return None };
        let rest: Vec<&Inst> = body[..at].iter().chain(&body[at + 1..]).collect();
        let constants = later.region.body.iter().filter(|inst| matches!(inst.op, Op::Const(_)));
        let with_constants: Vec<&Inst> = constants.chain(rest.iter().copied()).collect();
        let is_alike =
            [greatest.results[0], base].iter().all(|&value| kernel.ty(value) == kernel.ty(term));
        is_alike.then(|| Exponentials {
            peak: [peak, greatest],
            total: [total, sum],
            runs_along_rows,
            base: (base, needed_for(base, &rest)),
            power: (body[at].results[0], needed_for(term, &with_constants)),
        })
    }
}
