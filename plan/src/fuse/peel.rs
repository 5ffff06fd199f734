//! Takes apart the one iteration of a loop that writes what all the others read, as in the inner loop
//! of Floyd's algorithm. Those before it are then independent, and so are those after.

use tensor_kernel_kir::{Compare, Condition, Index, Inst, Kernel, Loop, Op, Value};

use super::rewrite::Rewriter;
use crate::{cost, query};

/// That iteration, in a loop each of which otherwise keeps to its own column of one tensor.
fn special_iteration(repeat: &Loop) -> Option<Index> {
    let (region, &[counter, carried]) = (&repeat.region, repeat.region.params.as_slice()) else {
        return None;
    };
    let definitions = query::index_definitions(region);
    let (mut written, mut read, mut is_flat) = (Vec::new(), Vec::new(), true);
    region.walk(&mut |inst| match &inst.op {
        Op::Update(update) if update.nest.extents.is_empty() => {
            written.extend(query::resolved(&query::written_indices(update), &definitions).pop())
        }
        Op::Read { tensor, indices } if *tensor >= carried => read.extend(indices.last().cloned()),
        op => is_flat &= op.regions().is_empty() || matches!(op, Op::If { .. }),
    });
    let own = written.first()?;
    read.retain(|column| column != own);
    let special = read.first()? - (own - counter);
    (is_flat
        && !repeat.exits
        && written.iter().all(|column| column == own)
        && read.iter().all(|column| *column == read[0])
        && !special.any_value(&mut |value| value >= counter))
    .then_some(special)
}

/// Whether a loop that changes a tensor asks if it is at its first iteration, as at a diagonal.
fn tells_first_apart(kernel: &Kernel, repeat: &Loop) -> bool {
    let (region, definitions) = (&repeat.region, query::index_definitions(&repeat.region));
    let is_test = |inst: &Inst| {
        let Op::Compare(Compare::Eq | Compare::Ne, a, b) = inst.op else { return false };
        let sides = query::resolved(&[a.into(), b.into()], &definitions);
        [&sides[0] - &sides[1], &sides[1] - &sides[0]].contains(&region.params[0].into())
    };
    !repeat.exits
        && !repeat.parallel
        && matches!(repeat.initial[..], [matrix] if kernel.ty(matrix).rank() == 2)
        && region.body.iter().any(is_test)
        && region
            .body
            .iter()
            .any(|inst| cost::is_long_loop(&inst.op) && !query::makes_tensors(kernel, inst))
}

impl<'k> Rewriter<'k> {
    /// The results of a loop, from the iterations before its special one, that, and the rest.
    pub fn peeled(
        &mut self,
        repeat: &'k Loop,
        extent: &Index,
        initial: &[Value],
    ) -> Option<Vec<Value>> {
        let first = || tells_first_apart(self.old, repeat).then_some(Index::ZERO);
        let special = self.index(&special_iteration(repeat).or_else(first)?);
        let is_inside = Condition::InRange { index: special.clone(), length: extent.clone() };
        if self.target.vector_bytes() == 0 || !self.new.proves(&is_inside) {
            return None;
        }
        let run = |rewriter: &mut Self, first: Index, count: Index, carried: Vec<Value>| {
            rewriter.counted_loop(count, carried, |rewriter, step, carried| {
                rewriter.iteration_from(repeat, &(step + first), &carried)
            })
        };
        let carried = run(self, Index::ZERO, special.clone(), initial.to_vec());
        let carried = self.iteration_from(repeat, &special, &carried);
        Some(run(self, &special + 1, extent - &special - 1, carried))
    }
}
