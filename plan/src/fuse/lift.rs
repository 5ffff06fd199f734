//! Turns a nest each of whose points multiplies by a shared matrix, as `[i] => w @ relu(v @ x[i])` does,
//! into whole products, which have register tiles. A group then runs them a few rows at a time.

use tensor_kernel_kir::{Index, Inst, Kernel, Nest, Op, Value};

use super::rewrite::{Goal, Rewriter};
use crate::{cost, query};

/// With fewer points, or a smaller matrix, there is little to share.
const FEWEST_POINTS: i64 = 8;
const SMALLEST_MATRIX: i64 = 1024;

/// Whether a nest reduces a large matrix from before `first_inside`, the same for each value of `counter`.
pub fn multiplies_shared_matrix(
    kernel: &Kernel,
    nest: &Nest,
    first_inside: Value,
    counter: Value,
) -> bool {
    let is_shared = |tensor: Value, at: &[Index]| {
        tensor < first_inside
            && at.len() > 1
            && query::literal_count(&kernel.ty(tensor).shape).is_none_or(|n| n >= SMALLEST_MATRIX)
            && !at.iter().any(|index| index.mentions(counter))
    };
    nest.region.any(&mut |op| cost::reads_in_long_loop(op, is_shared))
}

impl<'k> Rewriter<'k> {
    /// The results of `nest`, with each tensor and long reduction inside it computed for all points first.
    pub fn lifted(&mut self, nest: &'k Nest) -> Option<Vec<Value>> {
        if !self.gains_from_lifting(nest) {
            return None;
        }
        self.has_restructured = true;
        let (region, outer) = (&nest.region, self.indices(&nest.extents));
        // For each instruction so far, the tensors that hold its results, if it has been lifted.
        let mut lifted: Vec<Option<Vec<Value>>> = Vec::new();
        for inst in &region.body {
            let tensors = match &inst.op {
                Op::Build(inner) => {
                    let extents = [outer.clone(), self.indices(&inner.extents)].concat();
                    Some(
                        self.after(nest, &lifted, extents, |own, point| {
                            own.splice_at(inner, point)
                        }),
                    )
                }
                Op::Reduce { .. } => Some(self.after(nest, &lifted, outer.clone(), |own, _| {
                    own.inst(inst);
                    own.values(&inst.results)
                })),
                _ => None,
            };
            lifted.push(tensors);
        }
        let result = |&result: &Value| {
            let tensors = region.body.iter().zip(&lifted);
            let mut stored =
                tensors.flat_map(|(inst, all)| inst.results.iter().zip(all.iter().flatten()));
            stored.find(|&(&own, _)| own == result).map_or_else(
                || self.after(nest, &lifted, outer.clone(), |own, _| vec![own.value(result)])[0],
                |(_, &tensor)| tensor,
            )
        };
        Some(region.results.iter().map(result).collect())
    }

    /// Tensors whose first axes are those of `nest`, and whose elements follow the instructions so far.
    fn after(
        &mut self,
        nest: &'k Nest,
        lifted: &[Option<Vec<Value>>],
        extents: Vec<Index>,
        elements: impl FnOnce(&mut Self, &[Index]) -> Vec<Value>,
    ) -> Vec<Value> {
        let Nest { extents, region } = self.nest(extents, |rewriter, point| {
            let (outer, inner) = point.split_at(nest.extents.len());
            rewriter.bind_point(&nest.region.params, outer);
            for (inst, tensors) in nest.region.body.iter().zip(lifted) {
                let Some(tensors) = tensors else {
                    rewriter.inst(inst);
                    continue;
                };
                for (&old, &tensor) in inst.results.iter().zip(tensors) {
                    if rewriter.old.ty(old).is_scalar() {
                        let element = rewriter.new.read(tensor, outer.to_vec());
                        rewriter.bind(&[old], &[element]);
                    } else {
                        rewriter.slices.insert(old, (tensor, outer.to_vec()));
                    }
                }
            }
            elements(rewriter, inner)
        });
        self.slices.clear();
        self.new.build(extents, region)
    }

    fn gains_from_lifting(&self, nest: &Nest) -> bool {
        let (kernel, region, first) = (self.old, &nest.region, nest.region.params[0]);
        let last = region.params[region.params.len() - 1];
        let is_fixed = |extent: &Index| !extent.any_value(&mut |value| value >= first);
        let is_product = |inst: &Inst| matches!(&inst.op, Op::Build(inner) if multiplies_shared_matrix(kernel, inner, first, last));
        let can_be_lifted = |inst: &Inst| match &inst.op {
            Op::Build(inner) => {
                inner.extents.iter().all(is_fixed) && query::is_flat(kernel, &inner.region)
            }
            Op::Reduce { .. } => !query::makes_tensors(kernel, inst),
            op => query::is_arithmetic(op) || matches!(op, Op::Index(_) | Op::Read { .. }),
        };
        let mut is_settled = matches!(self.goal, Goal::Inline(inlined)
            if !region.body.iter().any(|inst| inst.results.iter().any(|r| inlined.contains(r))));
        let mut yielded = region.results.clone();
        yielded.sort();
        is_settled &= yielded.windows(2).all(|pair| pair[0] != pair[1])
            && yielded.iter().all(|&value| value > first || kernel.ty(value).is_scalar());
        is_settled
            && self.target.vector_bytes() > 0
            && !self.is_in_nest()
            && nest.extents[nest.extents.len() - 1].as_constant().is_none_or(|n| n >= FEWEST_POINTS)
            && region.body.iter().any(is_product)
            && region
                .body
                .iter()
                .all(|inst| can_be_lifted(inst) && !query::has_effects(kernel, &inst.op))
    }
}
