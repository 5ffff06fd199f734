//! Turns a nest each of whose points multiplies by a shared matrix, as `[i] => w @ relu(v @ x[i])` does,
//! into products for blocks of points, which have register tiles.

use tensor_kernel_kir::{Index, Inst, Kernel, Nest, Op, Update, Value};

use super::rewrite::{Goal, Rewriter};
use crate::{cost, query};

/// How many points share a product.
pub const BLOCK: i64 = 96;
/// With fewer points, or a smaller matrix, there is little to share.
const FEWEST_POINTS: i64 = 8;
const SMALLEST_MATRIX: i64 = 1024;

/// So many points of a nest, along its last axis from `corner`.
struct Block<'k, 'a> {
    nest: &'k Nest,
    corner: Vec<Index>,
    count: &'a Index,
}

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
    /// The results of `nest`, computed a block of its last axis at a time.
    pub fn lifted(&mut self, nest: &'k Nest, results: &[Value]) -> Option<Vec<Value>> {
        self.gains_from_lifting(nest).then(|| {
            let blanks = results.iter().map(|&result| self.blank(result)).collect();
            self.blocks_from(nest, Vec::new(), blanks)
        })
    }

    /// `targets`, with the points of `nest` that start with `corner` filled in.
    fn blocks_from(
        &mut self,
        nest: &'k Nest,
        corner: Vec<Index>,
        targets: Vec<Value>,
    ) -> Vec<Value> {
        let extent = self.index(&nest.extents[corner.len()]);
        if corner.len() + 1 < nest.extents.len() {
            return self.counted_loop(extent, targets, |own, at, targets| {
                own.blocks_from(nest, [corner, vec![at]].concat(), targets)
            });
        }
        self.each_block(&extent, BLOCK, targets, |own, first, count, targets| {
            own.lift(
                &Block { nest, corner: [corner, vec![first.clone()]].concat(), count },
                targets,
            )
        })
    }

    /// Computes each tensor and reduction of a block for all its points, and copies out the results.
    fn lift(&mut self, block: &Block<'k, '_>, targets: Vec<Value>) -> Vec<Value> {
        let region = &block.nest.region;
        // For each instruction so far, the tensors that hold its results, if it has been lifted.
        let mut lifted: Vec<Option<Vec<Value>>> = Vec::new();
        for inst in &region.body {
            let nest = match &inst.op {
                Op::Build(inner) => {
                    Some(self.after(block, &lifted, &inner.extents, |own, _, at| {
                        own.splice_at(inner, at)
                    }))
                }
                Op::Reduce { .. } => Some(self.after(block, &lifted, &[], |own, _, _| {
                    own.inst(inst);
                    own.values(&inst.results)
                })),
                _ => None,
            };
            lifted.push(nest.map(|Nest { extents, region }| self.new.build(extents, region)));
        }
        let copy = |(&result, target): (&Value, Value)| {
            let shape = &self.old.ty(result).shape;
            let nest = self.after(block, &lifted, shape, |own, point, at| {
                let element = own.read(result, at.to_vec());
                point.iter().chain(at).map(|index| own.new.index(index)).chain([element]).collect()
            });
            self.new.update(Update { target, nest, combine: None, distinct: true })
        };
        region.results.iter().zip(targets).map(copy).collect()
    }

    /// A nest over a block and then the old `extents`, whose `elements` follow the instructions so far.
    /// They are given the point of the old nest, and the place in those extents.
    fn after(
        &mut self,
        Block { nest, corner, count }: &Block<'k, '_>,
        lifted: &[Option<Vec<Value>>],
        extents: &[Index],
        elements: impl FnOnce(&mut Self, &[Index], &[Index]) -> Vec<Value>,
    ) -> Nest {
        let outer = self.slices.clone();
        let nest =
            self.nest([vec![(*count).clone()], self.indices(extents)].concat(), |rewriter, at| {
                let (mut point, (row, at)) = (corner.clone(), at.split_at(1));
                point[corner.len() - 1] = &corner[corner.len() - 1] + &row[0];
                rewriter.bind_point(&nest.region.params, &point);
                for (inst, tensors) in nest.region.body.iter().zip(lifted) {
                    let Some(tensors) = tensors else {
                        rewriter.inst(inst);
                        continue;
                    };
                    for (&old, &tensor) in inst.results.iter().zip(tensors) {
                        if rewriter.old.ty(old).is_scalar() {
                            let element = rewriter.new.read(tensor, row.to_vec());
                            rewriter.bind(&[old], &[element]);
                        } else {
                            rewriter.slices.insert(old, (tensor, row.to_vec()));
                        }
                    }
                }
                elements(rewriter, &point, at)
            });
        self.slices = outer;
        nest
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
        matches!(self.goal, Goal::Settle)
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
