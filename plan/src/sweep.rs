//! Finds time loops whose steps can overlap: each pass of a step touches only rows near the one that
//! it writes, so it can follow a few rows behind the pass before, while those are still in cache.

mod distance;
mod frames;
mod reach;

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{Condition, Index, Inst, Kernel, Loop, Op, Value};

pub use self::frames::Frame;
pub use self::reach::Position;
use self::reach::{Footprint, Grid};
use crate::cost::{self, FEW_ELEMENTS};
use crate::query::{self, Definitions};

/// The most passes in a step, since they are compared in pairs.
const MOST_PASSES: usize = 64;

pub struct Sweep<'k> {
    /// The scalar work of a step, which reads no tensor that the loop changes.
    pub scalars: Vec<&'k Inst>,
    pub passes: Vec<Pass<'k>>,
    /// For each buffer, a tensor of its type. Those of the carried tensors come first.
    pub buffers: Vec<Value>,
    /// The other tensors whose rows the passes follow.
    pub inputs: Vec<Value>,
    /// The buffer of each tensor that changes from step to step.
    pub buffer_of: FxHashMap<Value, usize>,
    /// For each buffer, the one whose memory it has in the next step.
    pub sources: Vec<usize>,
    /// How far each step follows the last along the first axis, and the second if that can be cut.
    pub lags: Vec<i64>,
    /// If reads wrap round the first axis, how many rows a buffer may have beyond those of the first.
    pub overhang: Option<i64>,
}

/// A `Build` or an `Update`.
pub struct Pass<'k> {
    pub inst: &'k Inst,
    /// The scalar work for this pass alone, which reads tensors that the loop changes.
    pub prelude: Vec<&'k Inst>,
    /// For each axis that is cut, where the pass writes, and how far it follows the start of its step.
    pub positions: Vec<(Position, i64)>,
    pub frame: Option<Frame>,
}

impl<'k> Sweep<'k> {
    pub fn of(kernel: &Kernel, definitions: &Definitions, repeat: &'k Loop) -> Option<Sweep<'k>> {
        let region = &repeat.region;
        let is_tensor = |value: &Value| !kernel.ty(*value).is_scalar();
        let carried: Vec<Value> = region.params.iter().copied().filter(is_tensor).collect();
        let is_small = |&tensor: &Value| {
            query::literal_count(&kernel.ty(tensor).shape).is_some_and(|n| n <= FEW_ELEMENTS)
        };
        if repeat.exits
            || repeat.extent.is_none()
            || carried.is_empty()
            || carried.iter().any(is_small)
        {
            return None;
        }
        let mut sweep = Sweep {
            scalars: Vec::new(),
            passes: Vec::new(),
            buffer_of: carried.iter().copied().zip(0..).collect(),
            buffers: carried,
            inputs: Vec::new(),
            sources: Vec::new(),
            lags: Vec::new(),
            overhang: None,
        };
        sweep.divide(kernel, repeat)?;
        let yielded: Vec<Value> = region.results.iter().copied().filter(is_tensor).collect();
        sweep.assign_buffers(kernel, repeat, &yielded)?;
        let grid = Grid::new(kernel, definitions, &sweep);
        let footprints: Vec<Footprint> =
            sweep.passes.iter().map(|pass| grid.footprint(pass)).collect::<Option<_>>()?;
        if footprints.iter().any(|footprint| footprint.wraps) {
            sweep.overhang = Some(grid.overhang()?);
        }
        sweep.rewrites_all(yielded.len(), &footprints).then_some(())?;
        sweep.space_out(kernel, &footprints);
        sweep.find_inputs();
        let carried: Vec<(Value, Value)> = sweep.buffers.iter().copied().zip(yielded).collect();
        for number in 0..sweep.passes.len() {
            sweep.passes[number].frame =
                sweep.frame(number, &carried, region.params[0], definitions);
        }
        Some(sweep)
    }

    fn find_inputs(&mut self) {
        for region in self.passes.iter().flat_map(|pass| pass.inst.op.regions()) {
            region.walk(&mut |inst| {
                if let Op::Read { tensor, indices } = &inst.op
                    && region.params.first().is_some_and(|&rows| indices[0].mentions(rows))
                    && !self.buffer_of.contains_key(tensor)
                    && !self.inputs.contains(tensor)
                {
                    self.inputs.push(*tensor);
                }
            });
        }
    }

    /// Sorts the instructions of a step into scalar work and passes.
    fn divide(&mut self, kernel: &Kernel, repeat: &'k Loop) -> Option<()> {
        let mut changing: FxHashSet<Value> = self.buffers.iter().copied().collect();
        let (mut prelude, mut private) = (Vec::<&Inst>::new(), FxHashSet::<Value>::default());
        for inst in &repeat.region.body {
            let (mut is_changing, mut is_out_of_reach) = (false, false);
            inst.op.for_each_use(&mut |value| {
                is_changing |= changing.contains(&value);
                is_out_of_reach |= private.contains(&value);
            });
            let is_pass = matches!(inst.op, Op::Build(_) | Op::Update(_));
            let is_suitable = match is_pass {
                true => is_local(kernel, inst) && self.passes.len() < MOST_PASSES,
                false => is_light(kernel, inst, is_changing),
            };
            if is_out_of_reach || !is_suitable {
                return None;
            }
            changing.extend(inst.results.iter().filter(|_| is_pass || is_changing));
            if is_pass {
                private.extend(prelude.iter().flat_map(|inst| &inst.results));
                let prelude = std::mem::take(&mut prelude);
                self.passes.push(Pass { inst, prelude, positions: Vec::new(), frame: None });
            } else {
                if is_changing { &mut prelude } else { &mut self.scalars }.push(inst);
            }
        }
        let yields_private = repeat.region.results.iter().any(|value| private.contains(value));
        (prelude.is_empty() && !yields_private).then_some(())
    }

    /// Gives each `Build` a buffer, and has buffers change places so that no step ends with a copy.
    fn assign_buffers(&mut self, kernel: &Kernel, repeat: &Loop, yielded: &[Value]) -> Option<()> {
        let mut last_use: FxHashMap<Value, usize> = FxHashMap::default();
        for (number, pass) in self.passes.iter().enumerate() {
            for inst in pass.prelude.iter().chain([&pass.inst]) {
                inst.op.for_each_use(&mut |value| last_use.extend([(value, number)]));
            }
        }
        last_use.extend(yielded.iter().map(|&tensor| (tensor, usize::MAX)));
        for (number, pass) in self.passes.iter().enumerate() {
            for &result in &pass.inst.results {
                let is_dead = |tensor: &Value| last_use.get(tensor).is_some_and(|&at| at < number);
                let is_free = |&buffer: &usize| {
                    kernel.ty(self.buffers[buffer]) == kernel.ty(result)
                        && self.buffer_of.iter().all(|(held, &at)| at != buffer || is_dead(held))
                };
                let buffer = match &pass.inst.op {
                    Op::Update(update) if last_use[&update.target] > number => return None,
                    Op::Update(update) => *self.buffer_of.get(&update.target)?,
                    _ => (yielded.len()..self.buffers.len())
                        .find(is_free)
                        .unwrap_or(self.buffers.len()),
                };
                let changes_size =
                    |size: &Index| size.any_value(&mut |v| v >= repeat.region.params[0]);
                if kernel.ty(result).shape.iter().any(changes_size) {
                    return None;
                }
                self.buffers.extend((buffer == self.buffers.len()).then_some(result));
                self.buffer_of.insert(result, buffer);
            }
        }
        let next: Vec<usize> = yielded
            .iter()
            .map(|tensor| self.buffer_of.get(tensor).copied())
            .collect::<Option<_>>()?;
        self.sources = query::permutation(&next, self.buffers.len())?;
        Some(())
    }

    /// Whether steps write nearly all of each carried tensor, so that copying it costs no more.
    fn rewrites_all(&self, carried: usize, footprints: &[Footprint]) -> bool {
        let is_rewritten = |buffer: &usize| {
            footprints
                .iter()
                .any(|footprint| footprint.is_whole && footprint.written.contains(buffer))
        };
        (0..carried).all(|tensor| query::cycle(&self.sources, tensor).iter().any(is_rewritten))
    }

    /// Keeps each pass far enough behind all those with which it shares memory.
    fn space_out(&mut self, kernel: &Kernel, footprints: &[Footprint]) {
        for axis in 0..footprints.iter().map(|footprint| footprint.axes.len()).min().unwrap_or(0) {
            let reach = |footprint: &Footprint| footprint.axes[axis].1;
            // Lags of whole cache lines keep the vectors of a row aligned.
            let lines = self.buffers.iter().map(|&tensor| kernel.ty(tensor));
            let lines = lines.filter(|ty| ty.rank() == axis + 1).map(|ty| cost::line_of(ty.dtype));
            let multiple = lines.max().unwrap_or(1);
            let apart = |a: &Footprint, b: &Footprint| {
                (reach(a).max(reach(b)) + multiple - 1) / multiple * multiple
            };
            let mut lags: Vec<i64> = Vec::new();
            for footprint in footprints {
                let earlier =
                    footprints.iter().zip(&lags).filter(|(other, _)| other.meets(footprint));
                lags.push(
                    earlier.map(|(other, lag)| lag + apart(other, footprint)).max().unwrap_or(0),
                );
            }
            // Buffers change places, so any pass may share memory with any of a later step.
            let placed = || footprints.iter().zip(&lags);
            let gaps =
                placed().flat_map(|(a, early)| placed().map(move |(b, late)| (a, b, early - late)));
            self.lags.extend(gaps.map(|(a, b, lead)| lead + apart(a, b)).max());
            for (pass, (footprint, &lag)) in self.passes.iter_mut().zip(placed()) {
                pass.positions.push((footprint.axes[axis].0.clone(), lag));
            }
        }
    }
}

/// Whether the points of a nest can run in any order and in any company, with the same results.
fn is_local(kernel: &Kernel, inst: &Inst) -> bool {
    let region = inst.op.regions()[0];
    !matches!(&inst.op, Op::Update(update) if !update.distinct)
        && region.results.iter().all(|&value| kernel.ty(value).is_scalar())
        && !region.body.iter().any(|inst| query::makes_tensors(kernel, inst))
        && !region.any(&mut |op| match op {
            // Any index that is out of range may be the one that is reported.
            Op::Check { condition, .. } => !matches!(condition, Condition::InRange { .. }),
            op => matches!(op, Op::Reduce { .. } | Op::Extern { .. } | Op::Print { .. }),
        })
}

/// Whether scalar work can be repeated for each piece of a step, or if it `is_changing`, be skipped.
fn is_light(kernel: &Kernel, inst: &Inst, is_changing: bool) -> bool {
    !query::makes_tensors(kernel, inst)
        && !inst.op.any(&mut |op| match op {
            Op::Check { .. } => is_changing,
            Op::Loop(_) | Op::Extern { .. } | Op::Print { .. } => true,
            op => op.nest().is_some(),
        })
}
