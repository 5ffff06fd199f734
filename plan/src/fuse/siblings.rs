//! Does reductions that sweep the same elements in one sweep.

use tensor_kernel_kir::{Binary, Combiner, Index, Inst, Kernel, Nest, Op, Region, Value};

use super::rewrite::{Goal, Rewriter};
use super::stencils;
use crate::{cost, query};

/// How far apart two siblings may stand, in instructions, and how many results they may have in all.
const REACH: usize = 64;
const MOST_RESULTS: usize = 6;

/// The reads directly inside a reduction that move with it.
fn swept(nest: &Nest) -> Vec<(Value, &[Index])> {
    let moves = |index: &Index| nest.region.params.iter().any(|&counter| index.mentions(counter));
    let mut reads = Vec::new();
    nest.region.walk(&mut |inst| match &inst.op {
        Op::Read { tensor, indices } if indices.iter().any(moves) => {
            reads.push((*tensor, indices.as_slice()))
        }
        _ => {}
    });
    reads
}

/// Whether two of its operands each move with a loop that the other ignores. Such a reduction needs
/// every register for itself.
pub fn is_product(nest: &Nest) -> bool {
    let has_more = |a: &[Index], b: &[Index]| {
        let is_own = &mut |value: Value| {
            value < nest.region.params[0] && !b.iter().any(|index| index.mentions(value))
        };
        a.iter().any(|index| index.any_value(is_own))
    };
    let reads = swept(nest);
    reads.iter().any(|(_, a)| reads.iter().any(|(_, b)| has_more(a, b) && has_more(b, a)))
}

/// Whether two reductions are the position of an extreme, and that extreme, of the elements of one
/// tensor. `are_same` compares the counters around them.
fn is_extreme_of(
    position: &Inst,
    extreme: &Inst,
    are_same: &dyn Fn(&Index, &Index) -> bool,
) -> bool {
    let (
        Op::Reduce { nest: first, combiner: Combiner::Position(one) },
        Op::Reduce { nest: second, combiner: Combiner::Operator(other) },
    ) = (&position.op, &extreme.op)
    else {
        return false;
    };
    let element = |Nest { region, .. }: &Nest| match region.body.as_slice() {
        [Inst { op: Op::Read { tensor, indices }, results, .. }] if *results == region.results => {
            let own = first.region.params[0].into();
            let indices = indices.iter().map(|index| index.with(region.params[0], &own));
            Some((*tensor, indices.collect::<Vec<_>>()))
        }
        _ => None,
    };
    one == other
        && first.extents == second.extents
        && element(first).zip(element(second)).is_some_and(|((a, here), (b, there))| {
            a == b && here.iter().zip(&there).all(|(here, there)| are_same(here, there))
        })
}

fn are_siblings(kernel: &Kernel, a: &Inst, b: &Inst) -> bool {
    match (&a.op, &b.op) {
        (Op::Build(first), Op::Build(second)) => have_sibling_reductions(kernel, first, second),
        _ => {
            let are_same = &|a: &Index, b: &Index| a == b;
            is_extreme_of(a, b, are_same)
                || is_extreme_of(b, a, are_same)
                || sweep_alike(kernel, a, b)
        }
    }
}

/// Whether two long reductions keep the same kind of state, and walk some tensor in the same way.
fn sweep_alike(kernel: &Kernel, a: &Inst, b: &Inst) -> bool {
    let kind = |inst: &Inst| {
        let Op::Reduce { nest, combiner } = &inst.op else { return None };
        let (dtype, first) = (kernel.ty(inst.results[0]).dtype, combiner.operators()?[0]);
        (!is_product(nest) && !query::makes_tensors(kernel, inst))
            .then_some((dtype, dtype.is_float() && first == Binary::Add))
    };
    let (Some(first), Some(second)) = (a.op.nest(), b.op.nest()) else { return false };
    let is_shared = |&(tensor, at): &(Value, &[Index])| {
        let is_alike = |&(other, there): &(Value, &[Index])| {
            tensor == other && walk_alike((first, at), (second, there))
        };
        swept(second).iter().any(is_alike)
    };
    first.extents == second.extents
        && cost::is_long_reduction(&a.op)
        && kind(a).is_some_and(|own| Some(own) == kind(b))
        && swept(first).iter().any(is_shared)
}

fn have_sibling_reductions(kernel: &Kernel, first: &Nest, second: &Nest) -> bool {
    let aligned = |index: &Index| {
        let pairs = second.region.params.iter().zip(&first.region.params);
        pairs.fold(index.clone(), |index, (&from, &to)| index.with(from, &to.into()))
    };
    let are_same = &|a: &Index, b: &Index| aligned(a) == aligned(b);
    let are_related = |a: &Inst, b: &Inst| {
        are_siblings(kernel, a, b) || is_extreme_of(a, b, are_same) || is_extreme_of(b, a, are_same)
    };
    let mut reductions =
        first.region.body.iter().filter(|inst| matches!(inst.op, Op::Reduce { .. }));
    first.extents == second.extents
        && reductions.any(|a| second.region.body.iter().any(|b| are_related(a, b)))
        && query::is_flat(kernel, &first.region)
        && query::is_flat(kernel, &second.region)
}

/// Whether two reductions run along the same axes of a tensor.
fn walk_alike(a: (&Nest, &[Index]), b: (&Nest, &[Index])) -> bool {
    let axes = |(nest, indices): (&Nest, &[Index])| -> Vec<Option<usize>> {
        nest.region
            .params
            .iter()
            .map(|&counter| indices.iter().position(|index| index.mentions(counter)))
            .collect()
    };
    axes(a) == axes(b)
}

impl<'k> Rewriter<'k> {
    /// Adds the instructions of a region, each that has a later sibling together with that.
    pub fn with_siblings(&mut self, region: &'k Region) {
        let mut waiting: Vec<(usize, &'k Inst)> = Vec::new();
        for (position, inst) in region.body.iter().enumerate() {
            if let Some(&(_, earlier)) = waiting.iter().find(|&&(later, _)| later == position) {
                self.merge_siblings([earlier, inst]);
            } else if let Some(later) = self
                .sibling_of(region, position)
                .filter(|later| waiting.iter().all(|(taken, _)| taken != later))
            {
                waiting.push((later, inst));
            } else {
                self.inst(inst);
            }
        }
    }

    /// The position of a sibling that comes before any use of this instruction, or any write.
    fn sibling_of(&self, region: &Region, position: usize) -> Option<usize> {
        let (Goal::Inline(inlined), inst) = (self.goal, &region.body[position]) else {
            return None;
        };
        let may_move = |inst: &Inst| {
            matches!(inst.op, Op::Reduce { .. } | Op::Build(_))
                && !inlined.contains(&inst.results[0])
                && !query::has_effects(self.old, &inst.op)
        };
        if !may_move(inst) {
            return None;
        }
        for (later, other) in region.body.iter().enumerate().skip(position + 1).take(REACH) {
            let mut is_used =
                other.op.any(&mut |op| matches!(op, Op::Update(_) | Op::Print { .. }));
            other.op.for_each_use(&mut |value| is_used |= inst.results.contains(&value));
            if is_used || matches!(other.op, Op::Loop(_)) {
                return None;
            }
            if inst.results.len() + other.results.len() <= MOST_RESULTS
                && may_move(other)
                && (are_siblings(self.old, inst, other)
                    // A tensor that is merged with another is seldom computed where it is read.
                    || (inlined.is_empty() && self.target.vector_bytes() > 0 && stencils::are_alike(self.old, inst, other)))
            {
                return Some(later);
            }
        }
        None
    }

    fn merge_siblings(&mut self, pair: [&'k Inst; 2]) {
        self.has_restructured = true;
        let is_position =
            |inst: &Inst| matches!(inst.op, Op::Reduce { combiner: Combiner::Position(_), .. });
        if let Some(which) = pair.into_iter().position(is_position) {
            self.inst(pair[which]);
            return self.bind(&pair[1 - which].results, &[self.value(pair[which].results[1])]);
        }
        let nests = pair.map(|inst| inst.op.nest().expect("siblings are nests"));
        self.new.line = pair[1].line;
        let Nest { extents, region } =
            self.nest(self.indices(&nests[0].extents), |rewriter, point| {
                nests.iter().flat_map(|nest| rewriter.splice_at(nest, point)).collect()
            });
        let operators = pair.iter().filter_map(|inst| match &inst.op {
            Op::Reduce { combiner, .. } => combiner.operators(),
            _ => None,
        });
        let operators: Vec<Binary> = operators.flatten().copied().collect();
        let results = match operators.is_empty() {
            true => self.new.build(extents, region),
            false => self.new.reduce(extents, region, Combiner::Each(operators)),
        };
        self.bind(&[pair[0].results.as_slice(), &pair[1].results].concat(), &results);
    }
}

/// The loops of a product that `region` computes.
pub fn product_in(region: &Region) -> Option<&Nest> {
    let reductions = region.body.iter().filter(|inst| cost::is_long_reduction(&inst.op));
    reductions.filter_map(|inst| inst.op.nest()).find(|terms| is_product(terms))
}
