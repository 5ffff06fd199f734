//! Finds chains of builds that sweep the same rows, as a softmax or a norm does. A team of threads
//! holds one row in registers, so memory is read once and intermediates are never stored.

use tensor_kernel_kir::{Combiner, Index, Inst, Nest, Op, Region, Value};

use super::grid::lanes_along;
use super::placement::Placement;
use super::product::Product;
use crate::cost;
use crate::schedule::survey::Survey;

/// The most builds in one chain, and the most instructions, which bound the size of its code.
const LONGEST_CHAIN: usize = 16;
const LARGEST_CHAIN: usize = 512;

/// The rows that a chain sweeps. Each member gives one element for each row, or a whole row.
#[derive(Clone, Debug)]
pub struct Rows {
    /// The extents of the axes that pick a row.
    pub outer: Vec<Index>,
    pub length: Index,
    /// How many neighbours a thread can take in one access.
    pub lanes: usize,
    /// The size of the widest data along a row.
    pub widest: usize,
}

impl Rows {
    /// The rows that the first few of `builds` share, and how many do.
    pub fn leading(placement: Placement, builds: &[&Inst]) -> Option<(usize, Rows)> {
        let builds = &builds[..builds.len().min(LONGEST_CHAIN)];
        let (first_fold, mut rows) =
            builds.iter().enumerate().find_map(|(at, inst)| Some((at, Rows::folded_by(inst)?)))?;
        let (mut count, mut size) = (0, 0);
        for inst in builds {
            let nest = inst.op.nest()?;
            size += cost::code_size(&nest.region);
            let is_plain = placement.fits(&inst.op)
                && !placement.makes_tensors(&nest.region)
                && Product::of(placement.kernel, nest, true).is_none();
            let Some(sweeps) = rows.sweeps(nest).filter(|_| is_plain && size <= LARGEST_CHAIN)
            else {
                break;
            };
            let survey = Survey::of(placement.kernel, nest);
            let is_along_rows = sweeps.iter().all(|&(column, _)| {
                let mut moving = survey.reads.iter().filter(|read| survey.moves_with(read, column));
                survey.may_tile(column)
                    && (moving.clone().next().is_none()
                        || moving.any(|read| survey.stride(read, column) == Some(1)))
            });
            if !is_along_rows || !rows.reads_in_step(nest, &sweeps, &builds[..count]) {
                break;
            }
            for &(column, region) in &sweeps {
                rows.lanes = rows.lanes.min(lanes_along(&survey, region, column));
                rows.widest = rows.widest.max(survey.widest_along(column));
            }
            count += 1;
        }
        (count > first_fold.max(1)).then_some((count, rows))
    }

    /// The rows that a build reduces, if that is what it does.
    fn folded_by(inst: &Inst) -> Option<Rows> {
        let nest = inst.op.nest()?;
        let reduction = nest.region.body.iter().find_map(|inst| inst.op.nest())?;
        let [length] = reduction.extents.as_slice() else { return None };
        let outer = nest.extents.iter().rposition(|extent| *extent != 1.into())? + 1;
        let is_ragged = length.any_value(&mut |value| value >= nest.region.params[0]);
        let outer = nest.extents[..outer].to_vec();
        (!is_ragged).then(|| Rows { outer, length: length.clone(), lanes: usize::MAX, widest: 4 })
    }

    /// Whether a member gives one element for each row.
    pub fn is_summary(&self, nest: &Nest) -> bool {
        let rest = nest.extents.strip_prefix(self.outer.as_slice());
        rest.is_some_and(|rest| rest.iter().all(|extent| *extent == 1.into()))
    }

    /// The counter and body of each loop of `nest` along a row, if it can be a member.
    fn sweeps<'k>(&self, nest: &'k Nest) -> Option<Vec<(Value, &'k Region)>> {
        let is_flat = |op: &Op| !op.any(&mut |op| op.nest().is_some() || matches!(op, Op::Loop(_)));
        let flat = |region: &Region| region.body.iter().all(|inst| is_flat(&inst.op));
        let is_row = |extents: &[Index]| extents == std::slice::from_ref(&self.length);
        if !self.is_summary(nest) {
            let fits = is_row(nest.extents.strip_prefix(self.outer.as_slice())?);
            return (fits && flat(&nest.region))
                .then(|| vec![(nest.region.params[self.outer.len()], &nest.region)]);
        }
        let sweep = |inst: &'k Inst| match &inst.op {
            Op::Reduce { combiner: Combiner::Custom { .. }, .. } => None,
            Op::Reduce { nest, .. } if is_row(&nest.extents) && flat(&nest.region) => {
                Some((nest.region.params[0], &nest.region))
            }
            _ => None,
        };
        nest.region.body.iter().filter(|inst| !is_flat(&inst.op)).map(sweep).collect()
    }

    /// Whether `nest` reads the `earlier` members only where its own threads hold them.
    fn reads_in_step(&self, nest: &Nest, sweeps: &[(Value, &Region)], earlier: &[&Inst]) -> bool {
        let member = |tensor: Value| earlier.iter().find(|inst| inst.results.contains(&tensor));
        let row: Vec<Index> =
            nest.region.params[..self.outer.len()].iter().map(|&counter| counter.into()).collect();
        let mut uses = 0;
        nest.region.for_each_use(&mut |value| uses += usize::from(member(value).is_some()));
        let own = self.is_summary(nest).then_some((None, &nest.region));
        let regions = sweeps.iter().map(|&(column, region)| (Some(column), region)).chain(own);
        let in_step = regions.map(|(column, region)| {
            let is_in_step = |inst: &&Inst| {
                let Op::Read { tensor, indices } = &inst.op else { return false };
                let source = member(*tensor).and_then(|source| source.op.nest());
                source.zip(indices.strip_prefix(row.as_slice())).is_some_and(|(source, rest)| {
                    self.is_summary(source) || (column.is_some() && rest[0].as_value() == column)
                })
            };
            region.body.iter().filter(is_in_step).count()
        });
        in_step.sum::<usize>() == uses
    }
}
