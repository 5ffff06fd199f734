//! Schedules that give each lane a whole row to work through, where the rows themselves are too
//! short for lanes or must be taken in order.

use std::rc::Rc;

use rustc_hash::FxHashSet;
use tensor_kernel_kir::dependence::Sharing;
use tensor_kernel_kir::{DType, Index, Inst, Loop, Nest, Op, Region, Value};

use super::choose::{LIGHT_BODY, LONGEST_PLAIN_SUM, MEDIUM_BODY};
use super::slices::{self, Reach, Slice};
use super::{Guard, Kind, Scheduler, Tile, Version};
use crate::cost::{self, LONGEST_SHUFFLED_STRIDE};
use crate::{layout, query};

/// The most elements of one tensor that a lane takes, with short rows and with loops that go in order.
const MOST_OF_SHORT_ROWS: i64 = 256;
const MOST_IN_ORDER: i64 = 1 << 15;
/// Larger bodies are not worth compiling a second time.
const LARGEST_BODY: usize = 1500;

/// A part of a tensor that is turned over before it is read, so that lanes lie side by side in it.
#[derive(Clone, Debug)]
pub struct Window {
    pub tensor: Value,
    pub slice: Slice,
    pub reads: Vec<Value>,
}

/// How the iterations of one loop run side by side, each with its inner loops and tensors.
#[derive(Clone, Debug)]
pub struct Abreast {
    /// Its guards say when this is used.
    pub version: Rc<Version>,
    pub tile: Tile,
    pub windows: Vec<Window>,
    /// The slice of each tensor that is made or changed.
    pub written: Vec<Slice>,
}

/// One of the nests that run abreast together.
pub struct Runner<'a> {
    pub inst: &'a Inst,
    pub nest: &'a Nest,
    /// The axes that are fixed for a tile, then the one that has the lanes.
    pub axes: Vec<usize>,
}

impl Runner<'_> {
    pub fn counters(&self) -> Vec<Value> {
        self.axes.iter().map(|&axis| self.nest.region.params[axis]).collect()
    }
}

/// What the regions that would run abreast contain.
#[derive(Default)]
struct Contents {
    inside: FxHashSet<Value>,
    varying: FxHashSet<Value>,
    widest: usize,
    /// The extent of the last loop of each inner nest.
    rows: Vec<Index>,
    reductions: Vec<(Value, Vec<Index>)>,
    /// The shape of each tensor that is made inside.
    shapes: Vec<Vec<Index>>,
    is_product: bool,
    has_ordered_loop: bool,
    /// Whether a loop runs for some lanes only, so that the others would wait.
    has_optional_loop: bool,
    size: usize,
    windows: Vec<Window>,
}

impl Scheduler<'_> {
    /// For a nest whose lanes would otherwise run along its rows, or inside its points.
    pub fn nest_abreast<'a>(
        &self,
        inst: &'a Inst,
        kind: Kind,
        usual: &Version,
    ) -> Option<(Runner<'a>, Abreast)> {
        let nest = inst.op.nest()?;
        let (counters, last) = (&nest.region.params, nest.extents.len().checked_sub(1)?);
        let mut axis = match (usual.vector, kind) {
            (_, Kind::Update(_)) => return None,
            _ if usual.record.is_some() => return None,
            (_, Kind::Scan(scanned, _)) if scanned == last => last.checked_sub(1)?,
            (_, Kind::Scan(..)) => return None,
            (None, _) => last,
            (Some(vector), _)
                if vector == counters[last]
                    && nest.region.any(&mut |op| self.reads_record(op, vector)) =>
            {
                last
            }
            (Some(vector), _) if vector == counters[last] && !usual.joins.contains_key(&vector) => {
                last.checked_sub(1)?
            }
            (Some(_), _) => return None,
        };
        // In a batch of small products, only the batch has rows of its own in every operand.
        let is_shared = |axis: usize, indices: &[Index]| {
            let moves = |axis: usize| indices.iter().any(|index| index.mentions(counters[axis]));
            indices.len() > 1 && moves(axis - 1) && !moves(axis)
        };
        while !usual.has_inner_stages
            && axis > 0
            && nest
                .region
                .any(&mut |op| matches!(op, Op::Read { indices, .. } if is_shared(axis, indices)))
        {
            axis -= 1;
        }
        let runner = Runner { inst, nest, axes: (0..=axis).collect() };
        let plan = self.nests_abreast(std::slice::from_ref(&runner))?;
        Some((runner, plan))
    }

    /// Whether `op` reads a field of one record for each lane, of a size that would take a gather.
    fn reads_record(&self, op: &Op, vector: Value) -> bool {
        let Op::Read { tensor, indices } = op else { return false };
        let shape = &self.kernel.ty(*tensor).shape;
        let first = shape.len() - layout::record_axes(shape);
        query::literal_count(&shape[first..]).is_some_and(|size| size > LONGEST_SHUFFLED_STRIDE)
            && indices[..first].last().is_some_and(|index| index.as_value() == Some(vector))
            && indices[first..].iter().all(|index| index.as_constant().is_some())
    }

    /// For nests that follow one another along the same axes, readers first.
    pub fn nests_abreast(&self, runners: &[Runner]) -> Option<Abreast> {
        let (leaders, mut contents, mut written) =
            (runners[0].counters(), Contents::default(), Vec::new());
        let (&lane, made) =
            (leaders.last()?, runners.iter().flat_map(|runner| &runner.inst.results));
        let made: Vec<Value> = made.copied().collect();
        // Chains of products are rarely so small, and would take long to compile again.
        let product_axes = |runner: &Runner| {
            let reduces = runner.nest.region.any(&mut |op| cost::is_long_reduction(op));
            let is_inner = |(axis, extent): &(usize, &Index)| {
                !runner.axes.contains(axis) && extent.as_constant() != Some(1)
            };
            runner.nest.extents.iter().enumerate().filter(is_inner).count() * usize::from(reduces)
        };
        if runners.len() > 1 && runners.iter().map(product_axes).sum::<usize>() > 1 {
            return None;
        }
        contents.is_product = product_axes(&runners[0]) > 0;
        for runner in runners {
            let (region, counters) = (&runner.nest.region, runner.counters());
            let as_leader = |index: &Index| {
                index.substitute(&mut |value| {
                    Some(leaders[counters.iter().position(|&own| own == value)?].into())
                })
            };
            let is_inside = |value: Value| {
                value == lane || (value >= region.params[0] && !leaders.contains(&value))
            };
            let slice_of = |indices: &[Index]| {
                Slice::of(&indices.iter().map(as_leader).collect::<Vec<_>>(), lane, &is_inside)
            };
            contents.varying.extend(counters.last());
            contents.inside.extend(&region.params);
            let had_ordered_loop = contents.has_ordered_loop;
            self.survey_abreast(region, &mut contents)?;
            // A nest with an axis of its own runs the loops of its points side by side anyway.
            let is_inner = |(axis, extent): (usize, &Index)| {
                !runner.axes.contains(&axis) && extent.as_constant() != Some(1)
            };
            if runner.nest.extents.iter().enumerate().any(is_inner)
                && query::is_flat(self.kernel, region)
            {
                contents.has_ordered_loop = had_ordered_loop;
            }
            add_windows(region, &made, &slice_of, &mut contents.windows);
            let point: Vec<Index> = region.params.iter().map(|&counter| counter.into()).collect();
            let inner = (0..point.len()).filter(|axis| !runner.axes.contains(axis));
            contents.rows.extend(inner.map(|axis| runner.nest.extents[axis].clone()));
            for &result in &runner.inst.results {
                let Slice(mut reaches) = slice_of(&point)?;
                reaches.resize(self.kernel.ty(result).rank(), Reach::Whole);
                written.push((result, Slice(reaches)));
            }
        }
        let extent = &runners[0].nest.extents[*runners[0].axes.last()?];
        let stages = runners.iter().map(|runner| &runner.nest.region.body);
        let is_plain = runners.len() == 1
            && !stages.flatten().any(|inst| query::makes_tensors(self.kernel, inst));
        contents.has_ordered_loop &= !is_plain;
        self.abreast(contents, extent, written)
    }

    /// For a loop whose iterations each keep to a slice of their own.
    pub fn loop_abreast(&self, repeat: &Loop, sharing: &[Sharing]) -> Option<Abreast> {
        let (region, mut contents) = (&repeat.region, Contents::default());
        let (counter, written) = (region.params[0], self.own_slices(repeat, sharing)?);
        if sharing.iter().any(|&sharing| sharing != Sharing::Disjoint) {
            return None;
        }
        contents.varying.insert(counter);
        contents.inside.extend(&region.params);
        self.survey_abreast(region, &mut contents)?;
        let slice_of = |indices: &[Index]| Slice::of(indices, counter, &|value| value >= counter);
        add_windows(region, &[], &slice_of, &mut contents.windows);
        self.abreast(contents, repeat.extent.as_ref()?, written)
    }

    /// The slice of each tensor whose elements the iterations divide among them, if each has one.
    pub fn own_slices(&self, repeat: &Loop, sharing: &[Sharing]) -> Option<Vec<(Value, Slice)>> {
        let is_divided = |&which: &usize| {
            sharing[which] == Sharing::Disjoint
                && !self.kernel.ty(repeat.initial[which]).is_scalar()
        };
        let slice = |which: usize| {
            Some((
                repeat.initial[which],
                slices::carried_slice(self.kernel, &self.index_definitions, repeat, which)?,
            ))
        };
        (0..sharing.len()).filter(is_divided).map(slice).collect()
    }

    /// Fails unless every lane would run the same loops over tensors of the same shapes.
    fn survey_abreast(&self, region: &Region, contents: &mut Contents) -> Option<()> {
        for inst in &region.body {
            let mut varies = query::makes_tensors(self.kernel, inst);
            inst.op.for_each_use(&mut |value| varies |= contents.varying.contains(&value));
            let shapes = inst.results.iter().flat_map(|&result| &self.kernel.ty(result).shape);
            let mut sizes = shapes.chain(inst.op.nest().into_iter().flat_map(|nest| &nest.extents));
            if sizes.any(|size| size.any_value(&mut |value| contents.varying.contains(&value)))
                || !self.may_run_abreast(inst)
            {
                return None;
            }
            let (counters, regions) = match &inst.op {
                Op::Loop(_) => (1, inst.op.regions()),
                op => (op.nest().map_or(0, |nest| nest.extents.len()), op.regions()),
            };
            for (number, inner) in regions.into_iter().enumerate() {
                let carried = &inner.params[if number == 0 { counters } else { 0 }..];
                contents.varying.extend(carried.iter().filter(|_| varies));
                contents.inside.extend(&inner.params);
                self.survey_abreast(inner, contents)?;
            }
            contents.add(self, inst, varies);
        }
        Some(())
    }

    fn may_run_abreast(&self, inst: &Inst) -> bool {
        match &inst.op {
            Op::Print { .. }
            | Op::Extern { .. }
            | Op::Argument { .. }
            | Op::ArgumentSize { .. } => false,
            // A loop that has lanes to give is nearer to the rows.
            Op::Loop(inner) => {
                !self.loop_facts.independent.contains_key(&inner.region.params[0])
                    || !inner.region.any(&mut |op| matches!(op, Op::Loop(_)))
            }
            _ => true,
        }
    }

    /// The longest rows for which turning them over costs less than their loops and idle lanes would.
    fn longest_row(&self, contents: &Contents, lanes: usize) -> i64 {
        let of_sixteen = match contents.reductions.len() {
            0 if contents.size <= LIGHT_BODY => 5,
            0 => 9,
            // A lone product has register tiles that need no merging of lanes.
            1 if contents.is_product => 10,
            reductions => 8 + 12 * reductions.min(3),
        };
        // Otherwise each point would start a nest of its own for each tensor that it makes.
        let least = if contents.shapes.is_empty() { 4 } else { 9 };
        let longest = (of_sixteen * lanes / 16).max(least) as i64;
        self.shuffle.tunable("longest_row_abreast", longest, &[3, MOST_OF_SHORT_ROWS])
    }

    fn abreast(
        &self,
        mut contents: Contents,
        extent: &Index,
        written: Vec<(Value, Slice)>,
    ) -> Option<Abreast> {
        contents.windows.retain(|window| window.slice.has_rows());
        let lanes = self.target.lanes(contents.widest.max(4));
        let waits = self.shuffle.pick(contents.has_optional_loop, &[false]);
        if lanes == 1
            || waits
            || contents.size > LARGEST_BODY
            || (contents.rows.is_empty()
                && contents.windows.is_empty()
                && !contents.has_ordered_loop)
        {
            return None;
        }

        let read = contents.windows.iter().map(|window| (window.tensor, &window.slice));
        let slices = read.chain(written.iter().map(|(tensor, slice)| (*tensor, slice)));
        let most = if contents.has_ordered_loop { MOST_IN_ORDER } else { MOST_OF_SHORT_ROWS };
        let mut guards =
            vec![Guard::AtLeast(extent.clone(), self.shuffle.pick(lanes as i64, &[1]))];
        guards.extend(slices.map(|(tensor, slice)| {
            Guard::AtMost(slice.sizes(&self.kernel.ty(tensor).shape), most)
        }));
        let is_known =
            |size: &Index| !size.any_value(&mut |value| contents.inside.contains(&value));
        contents.shapes.iter().flatten().all(is_known).then_some(())?;
        guards.extend(
            contents.shapes.iter().map(|shape| Guard::AtMost(shape.clone(), MOST_IN_ORDER)),
        );
        let mut version = Version::default();
        if !contents.has_ordered_loop {
            let longest = self.longest_row(&contents, lanes);
            contents.rows.iter().all(is_known).then_some(())?;
            guards
                .extend(contents.rows.iter().map(|row| Guard::AtMost(vec![row.clone()], longest)));
            for (result, extents) in &contents.reductions {
                extents.iter().all(is_known).then_some(())?;
                guards.push(Guard::AtMost(extents.clone(), LONGEST_PLAIN_SUM));
                version.plain_sums.insert(*result);
            }
            version.short_positions = true;
        }
        guards.sort_by_key(|guard| match guard {
            Guard::AtLeast(_, bound) | Guard::AtMost(_, bound) => *bound,
            Guard::Any(_) => i64::MAX,
        });
        for guard in guards {
            let is_implied = |known: &Guard| match (known, &guard) {
                (Guard::AtMost(known, tighter), Guard::AtMost(sizes, bound)) => {
                    known == sizes && tighter <= bound
                }
                _ => false,
            };
            match guard.truth() {
                Some(false) => return None,
                None if !version.guards.iter().any(is_implied) => version.guards.push(guard),
                _ => {}
            }
        }
        version.reductions.extend(contents.reductions.iter().map(|(result, _)| *result));
        let copies = if contents.size <= 4 * MEDIUM_BODY && self.target.registers() >= 32
            || contents.size <= MEDIUM_BODY
        {
            2
        } else {
            1
        };
        let tile = Tile { copies: self.shuffle.tunable("vectors_abreast", copies, &[1, 2]), lanes };
        let written = written.into_iter().map(|(_, slice)| slice).collect();
        Some(Abreast { version: Rc::new(version), tile, windows: contents.windows, written })
    }
}

impl Contents {
    fn add(&mut self, scheduler: &Scheduler, inst: &Inst, varies: bool) {
        self.size += usize::from(!matches!(inst.op, Op::Const(_) | Op::Index(_)));
        self.inside.extend(&inst.results);

        self.rows.extend(inst.op.nest().and_then(|nest| nest.extents.last().cloned()));
        // What is only changed keeps its memory, unless it comes from outside the iteration.
        let is_kept = |tensor: &Value| self.inside.contains(tensor);
        let is_made = match &inst.op {
            Op::Update(update) => !is_kept(&update.target),
            Op::Loop(inner) => inner
                .initial
                .iter()
                .any(|value| !scheduler.kernel.ty(*value).is_scalar() && !is_kept(value)),
            Op::If { then, otherwise, .. } => then
                .results
                .iter()
                .chain(&otherwise.results)
                .any(|value| !scheduler.kernel.ty(*value).is_scalar() && !is_kept(value)),
            op => !matches!(op, Op::Table(_)),
        };
        if is_made {
            let types = inst.results.iter().map(|&result| scheduler.kernel.ty(result));
            self.shapes.extend(types.filter(|ty| !ty.is_scalar()).map(|ty| ty.shape.clone()));
        }
        match &inst.op {
            Op::Literal(_) => self.rows.push(1.into()),
            Op::Reduce { nest, .. } => {
                self.reductions.push((inst.results[0], nest.extents.clone()))
            }
            // One that only orders long nests leaves the lanes to them.
            Op::Loop(inner) => {
                let is_long = |nest: &Nest| {
                    query::literal_count(&nest.extents)
                        .is_none_or(|count| count as f64 > cost::TYPICAL_EXTENT / 16.0)
                };
                self.has_ordered_loop |=
                    !inner.region.any(&mut |op| op.nest().is_some_and(is_long));
            }
            Op::If { condition, .. } if self.varying.contains(condition) => {
                self.has_optional_loop |= inst.op.any(&mut |op| matches!(op, Op::Loop(_)));
            }
            _ => {}
        }
        for &result in inst.results.iter().filter(|_| varies) {
            self.varying.insert(result);
            let dtype = scheduler.kernel.ty(result).dtype;
            if dtype != DType::I64 {
                self.widest = self.widest.max(dtype.bytes());
            }
        }
    }
}

/// Gives each read of a tensor from outside `region`, but for those in `made`, a window if it has a slice.
fn add_windows(
    region: &Region,
    made: &[Value],
    slice_of: &dyn Fn(&[Index]) -> Option<Slice>,
    windows: &mut Vec<Window>,
) {
    region.walk(&mut |inst| {
        let Op::Read { tensor, ref indices } = inst.op else { return };
        let Some(slice) =
            slice_of(indices).filter(|_| tensor < region.params[0] && !made.contains(&tensor))
        else {
            return;
        };
        let mut same_tensor = windows.iter_mut().filter(|window| window.tensor == tensor);
        match same_tensor.find_map(|window| Some((window.slice.union(&slice)?, window))) {
            Some((both, window)) => {
                window.slice = both;
                window.reads.push(inst.results[0]);
            }
            None => windows.push(Window { tensor, slice, reads: inst.results.clone() }),
        }
    });
}
