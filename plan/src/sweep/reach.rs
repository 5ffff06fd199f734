//! How far from the element that it writes a pass of a time loop reads.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Index, Kernel, Nest, Op, Value};

use super::distance::Surroundings;
use super::{Pass, Sweep};
use crate::cost::WIDEST_BORDER;
use crate::query::{self, Definitions};

/// How many leading axes may be cut.
const MOST_AXES: usize = 2;

/// Where a nest writes along one axis of its tensor.
#[derive(Clone)]
pub struct Position {
    /// The axis of the nest that steps along it, unless all points write at `offset`.
    pub axis: Option<usize>,
    pub offset: Index,
}

pub struct Footprint {
    /// For each leading axis that can be cut, the position, and how far from it any read lies.
    pub axes: Vec<(Position, i64)>,
    /// Whether that holds of the first axis only if its ends are joined.
    pub wraps: bool,
    /// Whether nearly all of the tensor is written.
    pub is_whole: bool,
    pub written: Vec<usize>,
    read: Vec<usize>,
}

impl Footprint {
    /// Whether one of two passes of a step writes a buffer that the other uses.
    pub fn meets(&self, other: &Footprint) -> bool {
        let disturbs = |a: &Footprint, b: &Footprint| {
            a.written.iter().any(|buffer| b.read.contains(buffer) || b.written.contains(buffer))
        };
        disturbs(self, other) || disturbs(other, self)
    }
}

/// The tensors that a loop changes.
pub struct Grid<'a> {
    kernel: &'a Kernel,
    definitions: &'a Definitions,
    buffers: &'a [Value],
    buffer_of: &'a FxHashMap<Value, usize>,
}

impl<'a> Grid<'a> {
    pub fn new(kernel: &'a Kernel, definitions: &'a Definitions, sweep: &'a Sweep) -> Grid<'a> {
        Grid { kernel, definitions, buffers: &sweep.buffers, buffer_of: &sweep.buffer_of }
    }

    /// The number of rows after which reads wrap round.
    fn period(&self) -> &Index {
        &self.kernel.ty(self.buffers[0]).shape[0]
    }

    pub fn overhang(&self) -> Option<i64> {
        self.buffers.iter().try_fold(0, |most, &tensor| {
            let extra = (&self.kernel.ty(tensor).shape[0] - self.period()).as_constant()?;
            (extra <= WIDEST_BORDER).then_some(extra.max(most))
        })
    }

    pub fn footprint(&self, pass: &Pass) -> Option<Footprint> {
        let nest = pass.inst.op.nest().expect("a pass is a nest");
        let written: Vec<Index> = match &pass.inst.op {
            Op::Update(update) => query::written_indices(update),
            _ => nest.region.params.iter().map(|&counter| counter.into()).collect(),
        };
        let shape = &self.kernel.ty(pass.inst.results[0]).shape;
        let (mut known, mut reads) =
            (Surroundings::new(self.kernel, self.definitions, shape), Vec::new());
        pass.prelude
            .iter()
            .chain([&pass.inst])
            .for_each(|inst| known.survey(inst, &[], &mut reads));
        reads.retain(|read| self.buffer_of.contains_key(&read.tensor));
        let (mut axes, mut wraps) = (Vec::new(), false);
        for (axis, written) in written.iter().enumerate().take(MOST_AXES) {
            let at = known.resolved(written);
            let mut reach = |period| {
                reads.iter().try_fold(0, |reach, read| {
                    Some(known.distance(read, axis, &at, period)?.max(reach))
                })
            };
            let straight = reach(None);
            wraps |= axis == 0 && straight.is_none();
            let reach = straight.or_else(|| (axis == 0).then(|| reach(Some(self.period())))?);
            let Some(found) = position(pass, nest, written).zip(reach) else { break };
            axes.push(found);
        }
        let covers = |axis: usize| {
            (&written[axis] - nest.region.params[axis]).as_constant().is_some()
                && known.facts.is_at_most(&shape[axis], &(&nest.extents[axis] + WIDEST_BORDER))
        };
        (!axes.is_empty()).then(|| Footprint {
            axes,
            wraps,
            is_whole: shape.len() == nest.extents.len() && (0..shape.len()).all(covers),
            written: pass.inst.results.iter().map(|result| self.buffer_of[result]).collect(),
            read: reads.iter().map(|read| self.buffer_of[&read.tensor]).collect(),
        })
    }
}

/// Where the index `written` lies, if that is known before the pass starts.
fn position(pass: &Pass, nest: &Nest, written: &Index) -> Option<Position> {
    let counters = &nest.region.params;
    let axis = counters.iter().position(|&counter| written.mentions(counter));
    let offset = axis.map_or(written.clone(), |axis| written - counters[axis]);
    let first_inside = query::first_value_of(&nest.region);
    let is_late = |value: Value| {
        value >= first_inside || pass.prelude.iter().any(|inst| inst.results.contains(&value))
    };
    let is_known = |index: &Index| !index.any_value(&mut |value| is_late(value));
    (is_known(&offset) && nest.extents.iter().all(is_known)).then_some(Position { axis, offset })
}
