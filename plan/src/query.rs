//! Questions about KIR that several passes ask.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{
    Atom, Binary, DType, FailureKind, Index, IndexOp, Inst, Kernel, Loop, Op, Region, Update, Value,
};

/// The product of some extents, if all are literals.
pub fn literal_count(extents: &[Index]) -> Option<i64> {
    extents.iter().try_fold(1_i64, |count, extent| count.checked_mul(extent.as_constant()?))
}

/// Point number `number`, in row-major order, of a box with literal extents.
pub fn literal_point(extents: &[Index], mut number: i64) -> Vec<Index> {
    let mut point = vec![Index::ZERO; extents.len()];
    for (index, extent) in point.iter_mut().zip(extents).rev() {
        *index = (number % extent.constant_term()).into();
        number /= extent.constant_term();
    }
    point
}

/// Whether `op` must run where it stands even if nothing uses its results.
pub fn has_effects(kernel: &Kernel, op: &Op) -> bool {
    op.any(&mut |op| match op {
        Op::Check { site, .. } => {
            kernel.sites[site.0 as usize].kind == Some(FailureKind::Assertion)
        }
        op => matches!(op, Op::Print { .. } | Op::Extern { .. }),
    })
}

/// Whether anything in `region` [has effects](has_effects).
pub fn region_has_effects(kernel: &Kernel, region: &Region) -> bool {
    region.body.iter().any(|inst| has_effects(kernel, &inst.op))
}

/// Whether the caller may come to know that `op` itself has run, if only by its failing.
pub fn may_be_heard(op: &Op) -> bool {
    matches!(op, Op::Check { .. } | Op::Extern { .. } | Op::Print { .. })
}

/// Whether `inst`, or anything in it, defines a tensor that is not a constant.
pub fn makes_tensors(kernel: &Kernel, inst: &Inst) -> bool {
    let is_tensor = |&value| !kernel.ty(value).is_scalar();
    (!matches!(inst.op, Op::Table(_)) && inst.results.iter().any(is_tensor))
        || inst
            .op
            .regions()
            .into_iter()
            .flat_map(|region| &region.body)
            .any(|inst| makes_tensors(kernel, inst))
}

/// Whether a region makes and yields only scalars.
pub fn is_flat(kernel: &Kernel, region: &Region) -> bool {
    !region.body.iter().any(|inst| makes_tensors(kernel, inst))
        && region.results.iter().all(|&value| kernel.ty(value).is_scalar())
}

/// The oldest value that is defined inside `op`: those that it takes from outside are all older.
pub fn first_value_inside(op: &Op) -> Value {
    op.regions().into_iter().map(first_value_of).min().unwrap_or(Value(u32::MAX))
}

/// The oldest value that `region` defines, at any depth.
pub fn first_value_of(region: &Region) -> Value {
    let defined =
        |inst: &Inst| inst.results.iter().copied().chain([first_value_inside(&inst.op)]).min();
    let first = region.params.first().copied();
    first.or_else(|| region.body.iter().filter_map(defined).min()).unwrap_or(Value(u32::MAX))
}

/// Where an update writes, seeing into the indices that its own region computes.
pub fn written_indices(update: &Update) -> Vec<Index> {
    let region = &update.nest.region;
    let index = |value: &Value| match definition(region, *value).map(|inst| &inst.op) {
        Some(Op::Index(index)) => index.clone(),
        Some(Op::Const(constant)) => (constant.bits() as i64).into(),
        _ => (*value).into(),
    };
    region.results[..region.results.len() - 1].iter().map(index).collect()
}

pub fn written_element(update: &Update) -> Value {
    update.nest.region.results[update.nest.region.results.len() - 1]
}

/// Whether an iteration changes carried tensor number `which` without ever copying or replacing it:
/// each version of it is dead once the next exists.
pub fn is_changed_in_place(repeat: &Loop, which: usize) -> bool {
    let region = &repeat.region;
    in_place_source(region, region.results[which]) == Some(region.params[which + 1])
}

/// The tensor from outside `region` that becomes `tensor` by writes in place alone.
fn in_place_source(region: &Region, mut tensor: Value) -> Option<Value> {
    for (position, inst) in region.body.iter().enumerate().rev() {
        let Some(which) = inst.results.iter().position(|&result| result == tensor) else {
            continue;
        };
        let source = match &inst.op {
            Op::Update(update) => update.target,
            Op::Loop(inner)
                if is_changed_in_place(inner, which)
                    && is_handed_over(inner, inner.initial[which]) =>
            {
                inner.initial[which]
            }
            Op::If { then, otherwise, .. } => {
                let [then, otherwise] =
                    [then, otherwise].map(|side| in_place_source(side, side.results[which]));
                then.filter(|_| then == otherwise)?
            }
            _ => return None,
        };
        let mut used_later = region.results.contains(&source);
        for later in &region.body[position + 1..] {
            later.op.for_each_use(&mut |value| used_later |= value == source);
        }
        if used_later {
            return None;
        }
        tensor = source;
    }
    Some(tensor)
}

/// Whether a loop's only use of `tensor` is as one initial value, so that it can take its memory.
pub fn is_handed_over(repeat: &Loop, tensor: Value) -> bool {
    let mut uses = repeat.initial.iter().filter(|&&initial| initial == tensor).count();
    repeat.region.for_each_use(&mut |value| uses += usize::from(value == tensor));
    uses == 1
}

/// The instruction directly in `region` that defines `value`.
pub fn definition(region: &Region, value: Value) -> Option<&Inst> {
    region.body.iter().rev().find(|inst| inst.results.contains(&value))
}

/// An index that is `inner` except near the ends of its axis.
pub struct Unclamped {
    pub inner: Index,
    /// Where it is held there, unless it wraps round.
    pub edges: Option<Vec<Index>>,
}

/// Takes the `min`s and `max`es, or the `%`, off an index that otherwise steps by one with `counter`.
pub fn unclamped(index: &Index, counter: Value) -> Option<Unclamped> {
    let (mut inner, mut edges) = (index.clone(), Vec::new());
    let moving_operation = |index: &Index| {
        index
            .atoms()
            .find(|atom| {
                atom.as_operation().is_some() && atom.any_value(&mut |value| value == counter)
            })
            .cloned()
    };
    if let Some(atom) = moving_operation(index)
        && let Some((IndexOp::Rem, dividend, period)) = atom.as_operation()
    {
        // Whole periods are added only to keep the dividend from going negative.
        let periods = period.as_atom().map_or_else(
            || {
                period
                    .as_constant()
                    .map_or(0, |period| {
                        (dividend.constant_term().saturating_add(period / 2))
                            .checked_div(period)
                            .unwrap_or(0)
                    })
                    .into()
            },
            |period| dividend.factor(period).0,
        );
        let (scale, rest) = index.factor(&atom);
        let inner = dividend - periods * period + &rest;
        let is_simple = scale == 1.into() && !rest.mentions(counter) && !period.mentions(counter);
        return (is_simple && inner.linear_in(counter)?.0 == 1.into())
            .then_some(Unclamped { inner, edges: None });
    }
    while let Some(atom) = moving_operation(&inner) {
        let (IndexOp::Min | IndexOp::Max, a, b) = atom.as_operation()? else { return None };
        let (moving, edge) = if a.mentions(counter) { (a, b) } else { (b, a) };
        let (scale, rest) = inner.factor(&atom);
        edges.push(&scale * edge + &rest);
        inner = scale * moving + rest;
    }
    let steps_by_one = inner.linear_in(counter)?.0 == 1.into();
    (steps_by_one && !edges.is_empty() && !edges.iter().any(|edge| edge.mentions(counter)))
        .then_some(Unclamped { inner, edges: Some(edges) })
}

/// `sources`, which says whose memory each of the first few buffers takes, completed for `count`, unless
/// two take the same. A buffer whose memory is taken has that of the one that is left over.
pub fn permutation(sources: &[usize], count: usize) -> Option<Vec<usize>> {
    let taker = |buffer: usize| sources.iter().position(|&source| source == buffer);
    let left_over = |buffer| std::iter::successors(Some(buffer), |&at| taker(at)).last();
    let spares = (sources.len()..count).filter_map(left_over);
    (0..sources.len())
        .all(|own| taker(sources[own]) == Some(own))
        .then(|| sources.iter().copied().chain(spares).collect())
}

/// The positions through which `start` passes before it returns, in a permutation.
pub fn cycle(sources: &[usize], start: usize) -> Vec<usize> {
    std::iter::successors(Some(start), |&at| Some(sources[at]).filter(|&next| next != start))
        .collect()
}

/// The `bool`s that end a loop whenever they are true.
pub fn exit_conditions(kernel: &Kernel) -> FxHashSet<Value> {
    let mut exits = FxHashSet::default();
    kernel.body.walk(&mut |inst| {
        let Op::Loop(Loop { region, exits: true, .. }) = &inst.op else { return };
        let mut pending: Vec<Value> = region.results.last().copied().into_iter().collect();
        while let Some(exit) = pending.pop() {
            if let (true, Some(&Inst { op: Op::Binary(Binary::Or, a, b), .. })) =
                (exits.insert(exit), definition(region, exit))
            {
                pending.extend([a, b]);
            }
        }
    });
    exits
}

/// The tensors that are used other than by reading elements.
pub fn used_whole(kernel: &Kernel) -> FxHashSet<Value> {
    let mut used: FxHashSet<Value> = kernel.body.results.iter().copied().collect();
    kernel.body.walk(&mut |inst| {
        used.extend(inst.op.regions().into_iter().flat_map(|region| &region.results));
        if !matches!(inst.op, Op::Read { .. }) {
            inst.op.for_each_operand(&mut |value| used.extend([value]));
        }
    });
    used.retain(|&value| !kernel.ty(value).is_scalar());
    used
}

/// The tensor from outside `region` whose memory `tensor` would take over, were each step in place.
pub fn origin(region: &Region, tensor: Value) -> Option<Value> {
    let defines = |inst: &Inst| inst.results.iter().position(|&result| result == tensor);
    let Some((inst, which)) =
        region.body.iter().rev().find_map(|inst| Some((inst, defines(inst)?)))
    else {
        return Some(tensor);
    };
    let source = match &inst.op {
        Op::Update(update) => update.target,
        Op::Loop(repeat) => repeat.initial[which],
        Op::If { then, otherwise, .. } => {
            [then, otherwise].iter().find_map(|side| origin(side, side.results[which]))?
        }
        _ => return None,
    };
    origin(region, source)
}

/// What each value that only names an index stands for.
pub type Definitions = FxHashMap<Value, Index>;

pub fn index_definitions(region: &Region) -> Definitions {
    let mut definitions = FxHashMap::default();
    region.walk(&mut |inst| match &inst.op {
        Op::Index(index) => definitions.extend([(inst.results[0], index.clone())]),
        Op::Const(constant) if constant.dtype() == DType::I64 => {
            definitions.extend([(inst.results[0], (constant.bits() as i64).into())])
        }
        _ => {}
    });
    definitions
}

/// `indices`, with each that is just such a name spelled out.
pub fn resolved(indices: &[Index], definitions: &FxHashMap<Value, Index>) -> Vec<Index> {
    let resolve = |index: &Index| {
        index.as_value().and_then(|name| definitions.get(&name)).unwrap_or(index).clone()
    };
    indices.iter().map(resolve).collect()
}

/// The tensor of which `inst` is a reshape, if it joins axes: its indices would need division.
pub fn reshaped(kernel: &Kernel, inst: &Inst) -> Option<Value> {
    let Op::Build(nest) = &inst.op else { return None };
    let [Inst { op: Op::Read { tensor, indices }, results, .. }] = nest.region.body.as_slice()
    else {
        return None;
    };
    let divides = |atom: &Atom| {
        atom.as_operation().is_some()
            && atom.any_value(&mut |value| nest.region.params.contains(&value))
    };
    (*results == nest.region.results
        && kernel.reshapes.contains(&inst.results[0])
        && indices.iter().flat_map(Index::atoms).any(divides))
    .then_some(*tensor)
}

/// Whether `test` is true of the tensor and indices of any read in `region`.
pub fn reads(region: &Region, test: impl Fn(Value, &[Index]) -> bool) -> bool {
    region.any(&mut |op| matches!(op, Op::Read { tensor, indices } if test(*tensor, indices)))
}

/// The tensors that a nest reads once, and there at its own point, so that it could overwrite them.
pub fn read_only_at_point(inst: &Inst) -> Vec<Value> {
    let region = &inst.op.nest().expect("it is a nest").region;
    let point: Vec<Index> = region.params.iter().map(|&counter| counter.into()).collect();
    let at_point = region.body.iter().filter_map(|read| match &read.op {
        Op::Read { tensor, indices } if *indices == point => Some(*tensor),
        _ => None,
    });
    let is_read_once = |tensor: &Value| {
        let mut uses = 0;
        inst.op.for_each_use(&mut |value| uses += usize::from(value == *tensor));
        uses == 1
    };
    at_point.filter(is_read_once).collect()
}

/// Whether `op` makes a scalar from scalars, and cannot fail.
pub fn is_arithmetic(op: &Op) -> bool {
    with_operands(op, |value| value).is_some()
}

/// The same operation on other operands, if it [`is_arithmetic`].
pub fn with_operands(op: &Op, other: impl Fn(Value) -> Value) -> Option<Op> {
    Some(match *op {
        Op::Const(constant) => Op::Const(constant),
        Op::Unary(op, a) => Op::Unary(op, other(a)),
        Op::Binary(op, a, b) => Op::Binary(op, other(a), other(b)),
        Op::Compare(op, a, b) => Op::Compare(op, other(a), other(b)),
        Op::Fma(a, b, c) => Op::Fma(other(a), other(b), other(c)),
        Op::Select(a, b, c) => Op::Select(other(a), other(b), other(c)),
        Op::Cast(dtype, a) => Op::Cast(dtype, other(a)),
        Op::Bitcast(dtype, a) => Op::Bitcast(dtype, other(a)),
        _ => return None,
    })
}
