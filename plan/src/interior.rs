//! What a nest does away from its borders, where no clamp holds an index back, none wraps round, and
//! every test of the position comes out the same way.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{
    Atom, Binary, Compare, Condition, DType, Index, IndexOp, Inst, Kernel, Nest, Op, Region, Unary,
    Value,
};

use crate::cost::WIDEST_BORDER;
use crate::query::Definitions;

/// What sizes are taken to be when guessing which outcome of a test is the usual one.
const LARGE_SIZE: i64 = 1 << 12;
const WINDOW_SIZE: i64 = 7;
const SHORTEST_AXIS: i64 = 8;
/// The most that an index may move with each step of a loop.
const STEEPEST: u64 = 64;
/// No index wraps while each of [`Interior::magnitudes`] is nearer to zero than this.
pub const LARGEST_MAGNITUDE: i64 = 1 << 48;

/// The points at which `slope * counter + rest` is not negative.
#[derive(Clone, Debug, PartialEq)]
pub struct Bound {
    pub counter: Value,
    pub slope: i64,
    pub rest: Index,
}

#[derive(Debug)]
pub struct Interior {
    /// It defines the same values as the whole nest, and gives them the same meaning within `bounds`.
    pub nest: Nest,
    pub bounds: Vec<Bound>,
    pub magnitudes: Vec<Index>,
    /// For each axis, the most points that are expected to lie outside the bounds at one end.
    pub widths: Vec<i64>,
}

impl Interior {
    /// The part of `nest` that is away from both ends of each of `axes`.
    pub fn of(kernel: &Kernel, definitions: &Definitions, nest: &Nest, axes: &[usize]) -> Interior {
        let mut sizes = FxHashSet::default();
        for extent in &nest.extents {
            extent.for_each_value(&mut |value| sizes.extend([value]));
        }
        let mut search = Search {
            kernel,
            definitions,
            nest,
            axes,
            sizes,
            indices: FxHashMap::default(),
            truths: FxHashMap::default(),
            windows: Vec::new(),
            bounds: Vec::new(),
            magnitudes: Vec::new(),
            widths: vec![0; nest.extents.len()],
        };
        let mut region = search.region(&nest.region);
        // An update finds where it writes from the whole nest's indices.
        let (mut used, mut named) = (FxHashSet::default(), region.results.clone());
        while let Some(value) = named.pop() {
            if used.insert(value)
                && let Some(index) = definitions.get(&value)
            {
                index.for_each_value(&mut |value| named.push(value));
            }
        }
        drop_unused(&mut region, &mut used);
        let Search { bounds, magnitudes, widths, .. } = search;
        Interior {
            nest: Nest { extents: nest.extents.clone(), region },
            bounds,
            magnitudes,
            widths,
        }
    }

    /// Leaves out what `other` does too. That may see branches that never run here.
    pub fn narrow_to(&mut self, other: &Interior) {
        other.bounds.iter().for_each(|bound| add_new(&mut self.bounds, bound));
        other.magnitudes.iter().for_each(|magnitude| add_new(&mut self.magnitudes, magnitude));
        self.widths.iter_mut().zip(&other.widths).for_each(|(own, &width)| *own = width.max(*own));
    }
}

fn add_new<T: Clone + PartialEq>(list: &mut Vec<T>, item: &T) {
    list.extend((!list.contains(item)).then(|| item.clone()));
}

/// Removes the scalar work that only borders need.
fn drop_unused(region: &mut Region, used: &mut FxHashSet<Value>) {
    used.extend(&region.results);
    for mut inst in std::mem::take(&mut region.body).into_iter().rev() {
        let is_needed = inst.results.iter().any(|result| used.contains(result))
            || inst.op.any(&mut |op| op.nest().is_some() || crate::query::may_be_heard(op));
        if is_needed {
            inst.op.for_each_operand(&mut |value| used.extend([value]));
            inst.op.regions_mut().into_iter().for_each(|inner| drop_unused(inner, used));
            region.body.push(inst);
        }
    }
    region.body.reverse();
}

/// Whether `nest` only chooses, by position, where each element comes from.
pub fn only_places(kernel: &Kernel, nest: &Nest) -> bool {
    let mut elements: FxHashSet<Value> = FxHashSet::default();
    nest.region.walk(&mut |inst| {
        elements.extend(
            inst.results.first().filter(|_| matches!(inst.op, Op::Read { .. } | Op::If { .. })),
        )
    });
    !nest.region.any(&mut |op| {
        let mut uses_elements = false;
        op.for_each_operand(&mut |value| uses_elements |= elements.contains(&value));
        uses_elements
            || match *op {
                Op::Const(_) | Op::Index(_) | Op::Read { .. } | Op::If { .. } => false,
                Op::Compare(_, a, _) => kernel.ty(a).dtype != DType::I64,
                Op::Binary(_, a, _) => kernel.ty(a).dtype != DType::Bool,
                _ => true,
            }
    })
}

struct Search<'a> {
    kernel: &'a Kernel,
    definitions: &'a Definitions,
    nest: &'a Nest,
    axes: &'a [usize],
    /// The values in the nest's extents.
    sizes: FxHashSet<Value>,
    /// What the nest's own values are in the interior, where that is known.
    indices: FxHashMap<Value, Index>,
    truths: FxHashMap<Value, bool>,
    /// The counter and last value of each reduction loop around the current instruction.
    windows: Vec<(Value, Index)>,
    bounds: Vec<Bound>,
    magnitudes: Vec<Index>,
    widths: Vec<i64>,
}

impl Search<'_> {
    fn region(&mut self, region: &Region) -> Region {
        let mut body = Vec::new();
        region.body.iter().for_each(|inst| self.inst(inst, &mut body));
        Region { params: region.params.clone(), body, results: region.results.clone() }
    }

    fn inst(&mut self, inst: &Inst, body: &mut Vec<Inst>) {
        let mut op = inst.op.clone();
        match &mut op {
            Op::Index(index) => {
                *index = self.simplified(index);
                self.indices.insert(inst.results[0], index.clone());
            }
            Op::Const(constant) if constant.dtype() == DType::Bool => {
                self.truths.insert(inst.results[0], constant.bits() != 0);
            }
            Op::Read { indices, .. } => {
                indices.iter_mut().for_each(|index| *index = self.simplified(index))
            }
            &mut Op::Select(condition, a, b) if self.truths.contains_key(&condition) => {
                op = self.alias(
                    inst.results[0],
                    condition,
                    if self.truths[&condition] { a } else { b },
                );
            }
            Op::If { condition, then, otherwise } if self.truths.contains_key(condition) => {
                let taken = if self.truths[condition] { then } else { otherwise };
                taken.body.iter().for_each(|inst| self.inst(inst, body));
                for (&result, &yielded) in inst.results.iter().zip(&taken.results) {
                    let op = self.alias(result, *condition, yielded);
                    body.push(Inst { results: vec![result], op, line: inst.line });
                }
                return;
            }
            Op::Check { condition: Condition::InRange { index, length }, .. } => {
                let index = self.simplified(index);
                if self.assume(&[[&Index::ZERO, &index], [&index, &(&*length - 1)]]) {
                    return;
                }
            }
            Op::Reduce { nest, .. } => {
                let outer = self.windows.len();
                let loops = nest.region.params.iter().zip(&nest.extents);
                self.windows.extend(loops.map(|(&counter, extent)| (counter, extent - 1)));
                nest.region = self.region(&nest.region);
                self.windows.truncate(outer);
            }
            other => match self.truth(other) {
                Some(truth) => {
                    self.truths.insert(inst.results[0], truth);
                    *other = Op::Const(truth.into());
                }
                None => other.regions_mut().into_iter().for_each(|own| *own = self.region(own)),
            },
        }
        body.push(Inst { results: inst.results.clone(), op, line: inst.line });
    }

    /// An operation that defines `result` as `value`, which `condition` is known to choose.
    fn alias(&mut self, result: Value, condition: Value, value: Value) -> Op {
        let dtype = self.kernel.ty(result).dtype;
        if let Some(&truth) = self.truths.get(&value) {
            self.truths.insert(result, truth);
            return Op::Const(truth.into());
        }
        self.indices.extend((dtype == DType::I64).then_some((result, self.index_of(value))));
        Op::Select(condition, value, value)
    }

    fn index_of(&self, value: Value) -> Index {
        let known = self.indices.get(&value).or_else(|| self.definitions.get(&value));
        known.cloned().unwrap_or_else(|| value.into())
    }

    fn truth(&mut self, op: &Op) -> Option<bool> {
        let known = |value: Value| self.truths.get(&value).copied();
        match *op {
            Op::Unary(Unary::Not, a) => known(a).map(|a| !a),
            Op::Binary(op @ (Binary::And | Binary::Or), a, b) => {
                let decisive = Some(op == Binary::Or);
                let [a, b] = [a, b].map(known);
                if a == decisive || b == decisive { decisive } else { a.and(b) }
            }
            Op::Compare(op, a, b) if self.kernel.ty(a).dtype == DType::I64 => {
                let [a, b] = [a, b].map(|side| self.index_of(side));
                let outcomes = match op {
                    Compare::Eq | Compare::Ne => [Compare::Lt, Compare::Gt],
                    _ => [op, op.opposite()],
                };
                let outcome = outcomes.into_iter().find(|outcome| {
                    let (low, high) = &outcome.bounds(&a, &b)[0];
                    self.assume(&[[low, high]])
                })?;
                Some(outcome == op || op == Compare::Ne)
            }
            _ => None,
        }
    }

    fn simplified(&mut self, index: &Index) -> Index {
        index.map_atoms(&mut |atom| self.simplified_atom(atom))
    }

    fn simplified_atom(&mut self, atom: &Atom) -> Index {
        let Some((op, a, b)) = atom.as_operation() else {
            let known = atom.as_value().and_then(|value| self.indices.get(&value));
            return known
                .filter(|known| known.weight() <= 8)
                .cloned()
                .unwrap_or(atom.clone().into());
        };
        let (a, b) = (self.simplified(a), self.simplified(b));
        match op {
            IndexOp::Min | IndexOp::Max => {
                if let Some([low, high]) =
                    [[&a, &b], [&b, &a]].into_iter().find(|&order| self.assume(&[order]))
                {
                    return if op == IndexOp::Min { low } else { high }.clone();
                }
            }
            IndexOp::Rem => {
                for periods in 0..3 {
                    let start = &b * periods;
                    if self.assume(&[[&start, &a], [&a, &(&start + &b - 1)]]) {
                        return a - start;
                    }
                }
            }
            IndexOp::Div => {}
        }
        Index::operation(op, a, b)
    }

    /// Narrows the interior to where each `[low, high]` is in order, if that leaves out only borders.
    fn assume(&mut self, orders: &[[&Index; 2]]) -> bool {
        let found: Option<Vec<_>> = orders.iter().map(|&order| self.border(order)).collect();
        let Some(found) = found else { return false };
        for (axis, bound, width, rests) in found {
            self.widths[axis] = self.widths[axis].max(width);
            add_new(&mut self.bounds, &bound);
            rests.iter().for_each(|rest| add_new(&mut self.magnitudes, rest));
        }
        true
    }

    /// The axis along which `low <= high` fails only near an end, where it holds, at how many points it
    /// fails, and the part of each side that does not change.
    fn border(&self, sides: [&Index; 2]) -> Option<(usize, Bound, i64, [Index; 2])> {
        let (gap, counters) = (sides[1] - sides[0], &self.nest.region.params);
        let axis = self.axes.iter().copied().find(|&axis| gap.mentions(counters[axis]))?;
        let counter = counters[axis];
        let (slope, least) = self.least(&gap, counter).filter(|&(slope, _)| slope != 0)?;
        let rests = [self.least(sides[0], counter)?.1, self.least(sides[1], counter)?.1];
        let is_window = |value: Value| {
            self.windows.iter().any(|(own, last)| gap.mentions(*own) && last.mentions(value))
        };
        let is_known =
            |value: Value| value < counters[0] && (self.sizes.contains(&value) || is_window(value));
        if rests.iter().chain([&least]).any(|rest| rest.any_value(&mut |value| !is_known(value))) {
            return None;
        }
        let typical = |index: &Index| {
            index.evaluate(&|value| if is_window(value) { WINDOW_SIZE } else { LARGE_SIZE })
        };
        let (extent, at_start) = (typical(&self.nest.extents[axis]), typical(&least));
        let spare = if slope > 0 {
            at_start
        } else {
            at_start.saturating_add(slope.saturating_mul(extent.saturating_sub(1)))
        };
        let width = spare.min(0).unsigned_abs().div_ceil(slope.unsigned_abs());
        let is_border =
            extent >= SHORTEST_AXIS && width <= (2 * WIDEST_BORDER).min(extent / 4) as u64;
        is_border.then_some((axis, Bound { counter, slope, rest: least }, width as i64, rests))
    }

    /// The slope of `index` along `counter`, and the least that the rest is anywhere in the windows.
    fn least(&self, index: &Index, counter: Value) -> Option<(i64, Index)> {
        let take = |index: &Index, counter: Value| {
            let (slope, rest) = index.linear_in(counter)?;
            Some((slope.as_constant().filter(|slope| slope.unsigned_abs() <= STEEPEST)?, rest))
        };
        let (slope, mut rest) = take(index, counter)?;
        for (window, last) in self.windows.iter().rev() {
            let (step, others) = take(&rest, *window)?;
            rest = others + last * step.min(0);
        }
        Some((slope, rest))
    }
}
