//! Finds the passes that only hand on the border of their tensor. Once every buffer has that border,
//! they need write no more than the box inside it.

use tensor_kernel_kir::{Binary, Compare, Index, IndexOp, MAX_SIZE, Nest, Op, Value};

use super::Sweep;
use crate::cost::WIDEST_BORDER;
use crate::query::{self, Definitions};

/// What a pass changes, once `steps` have been taken: where each axis is at least, or below, a limit.
#[derive(Default)]
pub struct Frame {
    pub steps: usize,
    pub starts: Vec<(usize, Index)>,
    pub ends: Vec<(usize, Index)>,
}

impl Sweep<'_> {
    /// The frame of pass `number`, where `carried` has each carried tensor and its next value.
    pub(super) fn frame(
        &self,
        number: usize,
        carried: &[(Value, Value)],
        step: Value,
        definitions: &Definitions,
    ) -> Option<Frame> {
        let inst = self.passes[number].inst;
        let Op::Build(nest) = &inst.op else { return None };
        let (region, mut frame, mut conditions) = (&nest.region, Frame::default(), Vec::new());
        let point: Vec<Index> = region.params.iter().map(|&counter| counter.into()).collect();
        for (&result, &element) in inst.results.iter().zip(&region.results) {
            let choice = query::definition(region, element)?;
            let Op::If { condition, otherwise, .. } = &choice.op else { return None };
            let old = otherwise.results[choice.results.iter().position(|&own| own == element)?];
            let Op::Read { tensor, indices } = &query::definition(otherwise, old)?.op else {
                return None;
            };
            let ring = query::cycle(&self.sources, self.buffer_of[&result]);
            let writes = self.passes.iter().flat_map(|pass| &pass.inst.results);
            let writers = writes.filter(|written| ring.contains(&self.buffer_of[written])).count();
            (*indices == point && carried.contains(&(*tensor, result)) && writers == 1)
                .then_some(())?;
            frame.steps = frame.steps.max(ring.len());
            conditions.push(*condition);
        }
        conditions.dedup();
        let [condition] = conditions[..] else { return None };
        frame.narrow(nest, condition, step, definitions).map(|()| frame)
    }
}

impl Frame {
    /// Adds the limits that `condition` sets, if it is only limits that no step changes.
    fn narrow(
        &mut self,
        nest: &Nest,
        condition: Value,
        step: Value,
        definitions: &Definitions,
    ) -> Option<()> {
        let (op, sides) = match query::definition(&nest.region, condition)?.op {
            Op::Binary(Binary::And, a, b) => {
                return [a, b]
                    .into_iter()
                    .try_for_each(|part| self.narrow(nest, part, step, definitions));
            }
            Op::Compare(op @ (Compare::Ge | Compare::Lt), a, b) => (op, [a.into(), b.into()]),
            _ => return None,
        };
        let [at, limit] = query::resolved(&sides, definitions).try_into().ok()?;
        let axis = nest.region.params.iter().position(|&counter| at.mentions(counter))?;
        let offset = (at - nest.region.params[axis])
            .as_constant()
            .filter(|offset| (-WIDEST_BORDER..=0).contains(offset))?;
        (!limit.any_value(&mut |value| value >= step)).then_some(())?;
        if op == Compare::Ge { &mut self.starts } else { &mut self.ends }
            .push((axis, Index::operation(IndexOp::Min, limit, MAX_SIZE.into()) - offset));
        Some(())
    }
}
