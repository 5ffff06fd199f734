//! An update of nearly all of a tensor that cannot be done in place is better as a new tensor, which
//! takes its border from the old one. It then needs no temporary and no copy, and fuses as any other.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{Binary, Compare, Index, Kernel, Nest, Op, Region, Update, Value};

use super::hazards;
use super::rewrite::{Goal, Rewriter};
use crate::cost::{FEW_ELEMENTS, WIDEST_BORDER};
use crate::query;

/// The results of the updates whose targets would be copied, or made, just to be overwritten.
pub fn wasteful_updates(kernel: &Kernel) -> FxHashSet<Value> {
    let mut uses: FxHashMap<Value, usize> = FxHashMap::default();
    kernel.body.for_each_use(&mut |value| *uses.entry(value).or_default() += 1);
    let mut regions = vec![&kernel.body];
    kernel.body.walk(&mut |inst| regions.extend(inst.op.regions()));
    let is_update = |op: &Op| matches!(op, Op::Update(_));
    regions.retain(|region| region.body.iter().any(|inst| is_update(&inst.op)));
    let mut wasteful = FxHashSet::default();
    for region in regions {
        let mut used_later: FxHashSet<Value> = region.results.iter().copied().collect();
        let fresh = fresh_tensors(kernel, region, &uses);
        for inst in region.body.iter().rev() {
            if let Op::Update(Update { target, .. }) = &inst.op
                && (used_later.contains(target) || fresh.contains(target))
            {
                wasteful.insert(inst.results[0]);
            }
            inst.op.for_each_use(&mut |value| used_later.extend([value]));
        }
    }
    wasteful
}

/// The arguments of `region` that may not be written, and what it builds for a single use.
fn fresh_tensors(
    kernel: &Kernel,
    region: &Region,
    uses: &FxHashMap<Value, usize>,
) -> FxHashSet<Value> {
    let fresh = region.body.iter().filter(|inst| match inst.op {
        Op::Argument { param, .. } => !kernel.params[param].mutable,
        Op::Build(_) => inst.results.len() == 1 && uses.get(&inst.results[0]) == Some(&1),
        _ => false,
    });
    fresh.map(|inst| inst.results[0]).collect()
}

impl<'k> Rewriter<'k> {
    /// The result of `update` as a `Build`, if that is better.
    pub fn rebuilt(&mut self, update: &'k Update, result: Value) -> Option<Value> {
        let corner = self.corner(update).filter(|_| self.is_settled(update))?;
        let target = self.value(update.target);
        if !self.wasteful_updates.contains(&result) {
            let copy = Update { target, nest: self.copy_nest(&update.nest), ..*update };
            hazards::reads_other_writes(&mut self.new, &copy).then_some(())?;
        }
        let (shape, lengths) = (self.ty(result).shape, self.indices(&update.nest.extents));
        let result = self.framed(shape, &corner, &lengths, |rewriter, point, within| {
            let old = rewriter.read(update.target, point.to_vec());
            let new = within.and_then(|within| rewriter.splice_at(&update.nest, within).pop());
            vec![match (new, update.combine) {
                (Some(new), Some(op)) => rewriter.new.binary(op, old, new),
                (new, _) => new.unwrap_or(old),
            }]
        })[0];
        self.has_restructured = true;
        self.built.insert(result);
        Some(result)
    }

    /// Tensors whose `elements` are told their point, and if they lie in a box, where in that.
    pub fn framed(
        &mut self,
        shape: Vec<Index>,
        corner: &[i64],
        lengths: &[Index],
        elements: impl Fn(&mut Self, &[Index], Option<&[Index]>) -> Vec<Value>,
    ) -> Vec<Value> {
        let Nest { extents, region } = self.nest(shape, |rewriter, point| {
            let within: Vec<Index> = point.iter().zip(corner).map(|(at, &c)| at - c).collect();
            let is_inside = rewriter.is_in_box(&within, lengths);
            if rewriter.new.truth(is_inside) == Some(true) {
                return elements(rewriter, point, Some(&within));
            }
            let [then, otherwise] = [true, false].map(|truth| {
                rewriter.new.open_branch(is_inside, truth);
                rewriter.fill(|rewriter| elements(rewriter, point, truth.then_some(&within)))
            });
            rewriter.new.branch(is_inside, then, otherwise)
        });
        self.new.build(extents, region)
    }

    /// Where `update` starts, if it writes a box that leaves only a border of a large tensor.
    pub fn corner(&self, update: &Update) -> Option<Vec<i64>> {
        let (Nest { extents, region }, shape) = (&update.nest, &self.ty(update.target).shape);
        let is_large = query::literal_count(shape).is_none_or(|count| count > FEW_ELEMENTS);
        if !is_large || extents.len() != shape.len() {
            return None;
        }
        let start = |(axis, written): (usize, Index)| {
            let (extent, size) = (self.index(&extents[axis]), &shape[axis]);
            let is_most = (size.as_constant().zip(extent.as_constant()))
                .is_none_or(|(size, extent)| 2 * extent > size);
            let covers = is_most && self.new.facts().is_at_most(size, &(extent + WIDEST_BORDER));
            let start = (written - region.params[axis]).as_constant()?;
            (covers && (0..=WIDEST_BORDER).contains(&start)).then_some(start)
        };
        query::written_indices(update).into_iter().enumerate().map(start).collect()
    }

    /// Whether all that `update` reads has been fused into it, and its checks have been moved out.
    fn is_settled(&self, update: &Update) -> bool {
        let region = &update.nest.region;
        let mut is_changing = !matches!(self.goal, Goal::Inline(_));
        region.for_each_use(&mut |value| is_changing |= self.is_inlined(value));
        !is_changing
            && !region.body.iter().any(|inst| query::makes_tensors(self.old, inst))
            && !region.any(&mut query::may_be_heard)
    }

    fn is_in_box(&mut self, point: &[Index], lengths: &[Index]) -> Value {
        let mut is_inside = self.new.constant(true.into());
        for (at, length) in point.iter().zip(lengths) {
            for (op, bound) in [(Compare::Ge, &Index::ZERO), (Compare::Lt, length)] {
                let [at, bound] = [at, bound].map(|index| self.new.index(index));
                let holds = self.new.compare(op, at, bound);
                is_inside = self.new.binary(Binary::And, is_inside, holds);
            }
        }
        is_inside
    }
}
