//! The forms of KIR that the dependence test recognises.

use rustc_hash::FxHashSet;

use crate::{Binary, Builder, Compare, DType, Index, IndexOp, Op, Region, Unary, Value};

/// The values that are carried on or updated, as opposed to only read.
pub(super) fn kept_values(region: &Region) -> FxHashSet<Value> {
    let mut kept: FxHashSet<_> = region.results.iter().copied().collect();
    region.walk(&mut |inst| match &inst.op {
        Op::Update(update) => kept.extend([update.target]),
        Op::If { then, otherwise, .. } => {
            kept.extend(then.results.iter().chain(&otherwise.results))
        }
        Op::Loop(repeat) => kept.extend(repeat.initial.iter().chain(&repeat.region.results)),
        _ => {}
    });
    kept
}

/// The operator whose accumulations may be reordered with this one's, if the total is on that side.
pub(super) fn accumulation(op: Binary, total_is_left: bool) -> Option<Binary> {
    use Binary::*;
    match op {
        Sub | ContractedSub => total_is_left.then_some(Add),
        ContractedAdd => Some(Add),
        Add | Mul | Min | Max | And | Or | Xor => Some(op),
        _ => None,
    }
}

/// The operator by which `index` accumulates onto `total`.
pub(super) fn index_accumulation(index: &Index, total: Value) -> Option<Binary> {
    if let Some((slope, offset)) = index.linear_in(total) {
        let product = (offset == Index::ZERO).then_some(Binary::Mul);
        return if slope.as_constant() == Some(1) { Some(Binary::Add) } else { product };
    }
    let (op, a, b) = index.as_atom()?.as_operation()?;
    let op = match op {
        IndexOp::Min => Binary::Min,
        IndexOp::Max => Binary::Max,
        IndexOp::Div | IndexOp::Rem => return None,
    };
    let (inner, other) = if a.mentions(total) { (a, b) } else { (b, a) };
    let chained = inner.as_value() == Some(total) || index_accumulation(inner, total) == Some(op);
    (chained && !other.mentions(total)).then_some(op)
}

/// The differences that are not zero when `condition` is `truth`. Facts cannot express these.
pub(super) fn non_zero_gaps(builder: &Builder, condition: Value, truth: bool) -> Vec<Index> {
    let (mut pending, mut seen, mut gaps) =
        (vec![(condition, truth)], FxHashSet::default(), Vec::new());
    while let Some((condition, truth)) = pending.pop() {
        match (builder.definition(condition), truth) {
            _ if !seen.insert(condition) => {}
            (Some(&Op::Unary(Unary::Not, inner)), _) => pending.push((inner, !truth)),
            (Some(&Op::Binary(Binary::And, a, b)), true)
            | (Some(&Op::Binary(Binary::Or, a, b)), false) => {
                pending.extend([(a, truth), (b, truth)]);
            }
            (Some(&Op::Compare(Compare::Ne, a, b)), true)
            | (Some(&Op::Compare(Compare::Eq, a, b)), false)
                if builder.dtype(a) == DType::I64 =>
            {
                gaps.push(builder.index_of(a) - builder.index_of(b));
            }
            _ => {}
        }
    }
    gaps
}
