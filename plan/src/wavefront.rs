//! Finds nested loops in which each element waits for its neighbours, as in dynamic programming or a
//! Gauss-Seidel sweep. Several rows can run at once, each a little behind the last, and so hide
//! each other's latency.

use tensor_kernel_kir::{Binary, Index, Inst, Kernel, Loop, Op, Value};

use crate::{cost, query};

/// A longer body has enough to do while it waits.
const LONGEST_BODY: usize = 40;
/// What comes before the inner loop is done again at each of its steps.
const LONGEST_PREFIX: usize = 8;
const LONGEST_LAG: i64 = 16;

pub struct Wavefront<'k> {
    pub prefix: &'k [Inst],
    pub inner: &'k Loop,
    /// How many steps each row is behind the one before.
    pub lag: i64,
}

/// An element of carried tensor number `.0`.
type Access = (usize, Vec<Index>);

pub fn wavefront<'k>(
    kernel: &Kernel,
    definitions: &query::Definitions,
    outer: &'k Loop,
) -> Option<Wavefront<'k>> {
    let (last, prefix) = outer.region.body.split_last()?;
    let Op::Loop(inner @ Loop { extent: Some(extent), exits: false, region, .. }) = &last.op else {
        return None;
    };
    let (row, carried) = outer.region.params.split_first()?;
    let is_plain =
        |op: &Op| query::is_arithmetic(op) || matches!(op, Op::Index(_) | Op::Read { .. });
    let is_free = |inst: &Inst| {
        let mut is_free = is_plain(&inst.op);
        inst.op.for_each_use(&mut |value| is_free &= !carried.contains(&value));
        is_free
    };
    let is_nested = inner.initial == carried
        && outer.region.results == last.results
        && !extent.any_value(&mut |value| value >= *row)
        && prefix.len() <= LONGEST_PREFIX
        && prefix.iter().all(is_free)
        && cost::code_size(region) <= LONGEST_BODY;
    let mut uses = Vec::new();
    region.for_each_use(&mut |value| uses.push(value));
    let is_used_once = |value: Value| uses.iter().filter(|&&used| used == value).count() == 1;
    let takes_any_order = |which: usize| {
        let (param, next) = (region.params[which + 1], region.results[which]);
        if !kernel.ty(param).is_scalar() {
            return query::is_changed_in_place(inner, which);
        }
        // The order of floats decides which of two zeros is the extreme.
        kernel.ty(param).dtype.is_integer()
            && matches!(query::definition(region, next), Some(&Inst { op: Op::Binary(Binary::Min | Binary::Max, a, b), .. })
            if [a, b].contains(&param) && is_used_once(param) && is_used_once(next))
    };
    if !is_nested
        || !(0..carried.len()).all(takes_any_order)
        || uses.iter().any(|used| carried.contains(used))
    {
        return None;
    }

    let (mut versions, mut is_simple) =
        (Vec::from_iter(region.params[1..].iter().copied().zip(0..)), true);
    let (mut accesses, mut writes): (Vec<Access>, Vec<Access>) = Default::default();
    region.walk(&mut |inst| {
        let which =
            |tensor: Value| versions.iter().find(|(own, _)| *own == tensor).map(|&(_, n)| n);
        match &inst.op {
            Op::Read { tensor, indices } => {
                accesses.extend(which(*tensor).zip(Some(indices.clone())))
            }
            Op::Update(update) if update.nest.extents.is_empty() => {
                let place = query::resolved(&query::written_indices(update), definitions);
                let which = which(update.target);
                is_simple &= which.is_some();
                writes.extend(which.zip(Some(place)));
                versions.extend(which.map(|which| (inst.results[0], which)));
            }
            Op::If { .. } => is_simple &= !query::makes_tensors(kernel, inst),
            op => is_simple &= is_plain(op),
        }
    });
    let mut lag = 0;
    for (which, written) in writes.iter().filter(|_| is_simple) {
        for (_, other) in accesses.iter().chain(&writes).filter(|(tensor, _)| tensor == which) {
            let [rows, columns] = distance([*row, region.params[0]], written, other)?;
            // The later row must not get there until the earlier has passed.
            lag = lag.max(if rows == 0 { 0 } else { -columns * rows.signum() } + 1);
        }
    }
    (1..=LONGEST_LAG).contains(&lag).then_some(Wavefront { prefix, inner, lag })
}

/// How many iterations of each loop after that which writes a place another access reaches it.
fn distance(counters: [Value; 2], written: &[Index], other: &[Index]) -> Option<[i64; 2]> {
    let mut distance = [None; 2];
    for (written, other) in written.iter().zip(other) {
        let apart = (written - other).as_constant().filter(|apart| apart.unsigned_abs() < 1 << 20);
        for (distance, counter) in distance.iter_mut().zip(counters) {
            let (slope, rest) = written.linear_in(counter)?;
            if let (Some(slope @ (1 | -1)), Some(apart)) = (slope.as_constant(), apart)
                && !rest.any_value(&mut |value| value >= counters[0])
            {
                *distance = Some(apart * slope);
            }
        }
    }
    Some([distance[0]?, distance[1]?])
}
