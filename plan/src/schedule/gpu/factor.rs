//! One side of a product of 16-bit floats, seen as a batch of matrices.

use tensor_kernel_kir::{Index, Inst, Op, Value};

use super::Spread;
use super::product::Product;

#[derive(Clone)]
pub struct Factor<'k> {
    /// The loops that pick a matrix, its row or column, and the term. Each set runs as one.
    pub batch: Vec<Spread>,
    pub slots: Vec<Spread>,
    pub terms: Vec<Spread>,
    /// Whether memory is contiguous along the terms, rather than along the slots.
    pub runs_along_terms: bool,
    /// What to run, in order, to get an `element`.
    pub insts: Vec<&'k Inst>,
    pub element: Value,
}

impl<'k> Factor<'k> {
    /// The rows and the columns of a product that tensor cores can do.
    pub fn both(product: &Product<'k>) -> [Factor<'k>; 2] {
        product.sides.each_ref().map(|side| Factor {
            batch: product.batch.clone(),
            slots: side.loops.clone(),
            terms: product.terms.clone(),
            runs_along_terms: side.runs_along_terms,
            insts: needed_for(side.staged[0], &side.insts),
            element: side.staged[0],
        })
    }

    /// The loops that pick a line of a matrix, and those along it.
    pub fn lines(&self) -> [&[Spread]; 2] {
        if self.runs_along_terms { [&self.slots, &self.terms] } else { [&self.terms, &self.slots] }
    }

    /// The tensor and indices of an element, if it is only read.
    pub fn read(&self) -> Option<(Value, &'k [Index])> {
        match self.insts.as_slice() {
            [Inst { op: Op::Read { tensor, indices }, .. }] => Some((*tensor, indices)),
            _ => None,
        }
    }
}

/// Those of `insts` from which `value` is computed.
pub fn needed_for<'k>(value: Value, insts: &[&'k Inst]) -> Vec<&'k Inst> {
    let (mut wanted, mut needed) = (vec![value], Vec::new());
    for &inst in insts.iter().rev() {
        if inst.results.iter().any(|result| wanted.contains(result)) {
            inst.op.for_each_use(&mut |value| wanted.push(value));
            needed.push(inst);
        }
    }
    needed.reverse();
    needed
}

/// If `loops` step evenly through `offset` when they run as one: by how much, and the offset at their start.
pub fn stride_of(offset: &Index, loops: &[Spread]) -> Option<(Index, Index)> {
    let mut moving = loops.iter().rev().filter(|spread| spread.extent != 1.into()).peekable();
    let stride = offset.linear_in(moving.peek()?.counter)?.0;
    let mut expected = stride.clone();
    for spread in moving {
        (offset.linear_in(spread.counter)?.0 == expected).then_some(())?;
        expected = &expected * &spread.extent;
    }
    let start =
        loops.iter().fold(offset.clone(), |rest, spread| rest.with(spread.counter, &Index::ZERO));
    Some((stride, start))
}
