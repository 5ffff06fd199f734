//! Which links of a chain of stencils are better as one nest.

use tensor_kernel_kir::{Index, Inst, Kernel, Nest, Op, Value};

use crate::{cost, query};

/// The most instructions that merged stencils may have, and that a tile may repeat for a few more rows.
const LARGEST_MERGED: usize = 192;
const LARGEST_REPEATED: usize = 48;
/// How many more rows that may be.
const MOST_EXTRA_ROWS: u64 = 4;

fn tensors_read(nest: &Nest) -> Vec<Value> {
    let mut tensors = Vec::new();
    nest.region.walk(&mut |inst| match &inst.op {
        Op::Read { tensor, indices } if indices.len() == nest.extents.len() => {
            tensors.push(*tensor)
        }
        _ => {}
    });
    tensors
}

/// Whether two `Build`s over the same points share an input, around which one of them reads.
pub fn are_alike(kernel: &Kernel, a: &Inst, b: &Inst) -> bool {
    let (Op::Build(first), Op::Build(second)) = (&a.op, &b.op) else { return false };
    let is_flat = |nest: &Nest| {
        nest.region.results.iter().all(|&value| kernel.ty(value).is_scalar())
            && !nest.region.body.iter().any(|inst| query::makes_tensors(kernel, inst))
            && !nest.region.any(&mut |op| matches!(op, Op::Reduce { .. } | Op::Loop(_)))
    };
    let is_small =
        || cost::code_size(&first.region) + cost::code_size(&second.region) <= LARGEST_MERGED;
    if first.extents != second.extents || !is_flat(first) || !is_flat(second) || !is_small() {
        return false;
    }
    let (own, others) = (tensors_read(first), tensors_read(second));
    let count = |tensor: &Value| own.iter().chain(&others).filter(|&read| read == tensor).count();
    own.iter().any(|tensor| others.contains(tensor) && count(tensor) > 3)
}

/// Whether a light nest is read at several `places` that differ only by a few rows.
pub fn is_read_down_columns<'a>(
    nest: &Nest,
    mut places: impl Iterator<Item = &'a [Index]>,
) -> bool {
    let (Some(first), Some(rows)) = (places.next(), nest.extents.len().checked_sub(2)) else {
        return false;
    };
    let below = |place: &[Index]| {
        let is_in_line = (0..place.len()).all(|axis| axis == rows || place[axis] == first[axis]);
        (&place[rows] - &first[rows]).as_constant().filter(|_| is_in_line)
    };
    let span = places.try_fold((0, 0), |(top, bottom), place| {
        below(place).map(|row| (row.min(top), row.max(bottom)))
    });
    let steps_by_one = first[rows].terms().map(|(_, coefficient)| coefficient).eq([1]);
    span.is_some_and(|(top, bottom)| (1..=MOST_EXTRA_ROWS).contains(&bottom.abs_diff(top)))
        && steps_by_one
        && nest.extents[rows..].iter().all(|extent| cost::typical_extent(extent) >= 32.0)
        && cost::code_size(&nest.region) <= LARGEST_REPEATED
        && !nest.region.any(&mut |op| !op.regions().is_empty())
}
