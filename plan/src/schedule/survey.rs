//! What the index structure of a nest says: what depends on which loop, and how memory is walked.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{
    Combiner, DType, Facts, Index, Inst, Kernel, Loop, Nest, Op, Region, Value,
};

use super::Join;
use crate::query;

/// A set of the loops in a nest, one bit each.
pub type Loops = u128;

/// A read, or the nest's own write.
pub struct Access {
    pub value: Value,
    pub tensor: Value,
    pub indices: Vec<Index>,
    /// The offset, were the tensor in standard layout.
    offset: Index,
    pub depends: Loops,
    /// The counter and extent of each reduction loop around it.
    pub within: Vec<(Value, Index)>,
    /// Whether it could be done before the tiles: nothing that they compute places or guards it.
    pub can_be_early: bool,
}

/// A reduction inside the nest.
pub struct Reduction<'a> {
    pub inst: &'a Inst,
    pub nest: &'a Nest,
    pub combiner: &'a Combiner,
    /// Where it stands in the nest's own region, unless it lies deeper.
    pub position: Option<usize>,
    pub has_inner_reduction: bool,
    pub join: Option<Join>,
    /// The extent of its last loop, with those that can join it.
    pub row: Index,
    /// Whether its extents are known before the nest starts.
    pub has_fixed_extents: bool,
}

impl Reduction<'_> {
    pub fn last_counter(&self) -> Value {
        self.nest.region.params[self.nest.extents.len() - 1]
    }

    pub fn may_reorder(&self) -> bool {
        !matches!(self.combiner, Combiner::Custom { .. })
    }
}

/// How much a value weighs in the choice of lanes.
#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Lasting,
    /// A step of arithmetic.
    Passing,
    /// In one side of an `if`.
    Conditional,
}

pub struct Survey<'a> {
    pub kernel: &'a Kernel,
    first_inside: Value,
    by_columns: Option<Value>,
    depends: FxHashMap<Value, Loops>,
    /// The extent of each loop, by counter.
    extents: FxHashMap<Value, Index>,
    /// The loops that must go one iteration at a time.
    serial: Loops,
    pub reads: Vec<Access>,
    pub reductions: Vec<Reduction<'a>>,
    /// What each operation depends on, and the size of its data.
    widths: Vec<(Loops, usize, Presence)>,
    has_checked: bool,
}

impl<'a> Survey<'a> {
    pub fn of(kernel: &'a Kernel, nest: &'a Nest) -> Survey<'a> {
        Survey::with_layout(kernel, nest, None)
    }

    /// The survey were `by_columns` in Fortran order.
    pub fn with_layout(
        kernel: &'a Kernel,
        nest: &'a Nest,
        by_columns: Option<Value>,
    ) -> Survey<'a> {
        let mut survey = Survey {
            by_columns,
            kernel,
            first_inside: query::first_value_of(&nest.region),
            depends: FxHashMap::default(),
            extents: FxHashMap::default(),
            serial: 0,
            reads: Vec::new(),
            reductions: Vec::new(),
            widths: Vec::new(),
            has_checked: false,
        };
        survey.add_counters(&nest.region.params, &nest.extents);
        survey.region(&nest.region, &[], true, true);
        survey
    }

    fn add_counters(&mut self, counters: &[Value], extents: &[Index]) {
        for (&counter, extent) in counters.iter().zip(extents) {
            let bit = (1 as Loops).checked_shl(self.extents.len() as u32);
            self.serial |= if bit.is_some() { 0 } else { Loops::MAX };
            self.depends.insert(counter, bit.unwrap_or(Loops::MAX));
            self.extents.insert(counter, extent.clone());
        }
    }

    pub fn loops_of(&self, value: Value) -> Loops {
        self.depends.get(&value).copied().unwrap_or(0)
    }

    fn loops_in(&self, indices: &[Index]) -> Loops {
        let mut loops = 0;
        indices
            .iter()
            .for_each(|index| index.for_each_value(&mut |value| loops |= self.loops_of(value)));
        loops
    }

    pub fn may_tile(&self, counter: Value) -> bool {
        self.loops_of(counter) & self.serial == 0
    }

    pub fn access(&self, value: Value, tensor: Value, indices: Vec<Index>) -> Access {
        let mut axes: Vec<_> = indices.iter().zip(&self.kernel.ty(tensor).shape).collect();
        if self.by_columns == Some(tensor) {
            axes.reverse();
        }
        let offset = axes.into_iter().fold(Index::ZERO, |sum, (index, size)| sum * size + index);
        let offset = Facts::default().rewrite(&offset, &mut Index::from);
        Access {
            value,
            tensor,
            depends: self.loops_in(&indices),
            indices,
            offset,
            within: Vec::new(),
            can_be_early: false,
        }
    }

    fn region(
        &mut self,
        region: &'a Region,
        within: &[(Value, Index)],
        is_top: bool,
        always_runs: bool,
    ) {
        for (position, inst) in region.body.iter().enumerate() {
            // Values inside the operation are not in the map yet, so this is what it takes from outside.
            let mut loops = 0;
            inst.op.for_each_use(&mut |value| loops |= self.loops_of(value));
            match &inst.op {
                Op::Read { tensor, indices } => {
                    let access = self.access(inst.results[0], *tensor, indices.clone());
                    let can_be_early = self.can_be_early(&access, within, always_runs);
                    self.reads.push(Access { within: within.to_vec(), can_be_early, ..access });
                }
                Op::Reduce { combiner, .. } => {
                    self.add_reduction(inst, is_top.then_some(position), within, always_runs);
                    if let Combiner::Custom { function, .. } = combiner {
                        self.depends.extend(function.params.iter().map(|&param| (param, loops)));
                        self.region(function, &[], false, false);
                    }
                }
                Op::Loop(repeat @ Loop { extent: Some(extent), exits: false, .. })
                    if self.is_fixed(extent) =>
                {
                    let (counter, carried) =
                        repeat.region.params.split_first().expect("a loop has a counter");
                    self.add_counters(&[*counter], std::slice::from_ref(extent));
                    self.depends.extend(carried.iter().map(|&param| (param, loops)));
                    self.region(
                        &repeat.region,
                        &[within, &[(*counter, extent.clone())]].concat(),
                        false,
                        always_runs,
                    );
                }
                Op::Check { .. } => self.has_checked = true,
                Op::ArgumentSize { .. } | Op::Argument { .. } => self.serial |= loops,
                Op::Extern { .. } | Op::Print { .. } => self.serial = Loops::MAX,
                op => {
                    let outside = self.widths.len();
                    for inner in op.regions() {
                        self.depends.extend(inner.params.iter().map(|&param| (param, loops)));
                        self.region(inner, within, false, false);
                    }
                    if matches!(op, Op::If { .. }) {
                        self.widths[outside..]
                            .iter_mut()
                            .for_each(|width| width.2 = Presence::Conditional);
                    }
                }
            }
            self.add_results(inst, loops);
        }
    }

    fn is_fixed(&self, index: &Index) -> bool {
        !index.any_value(&mut |value| value >= self.first_inside)
    }

    fn can_be_early(&self, read: &Access, within: &[(Value, Index)], always_runs: bool) -> bool {
        let is_computed =
            &mut |value: Value| value >= self.first_inside && !self.extents.contains_key(&value);
        let is_placed = read.tensor < self.first_inside
            && !read.indices.iter().any(|index| index.any_value(is_computed));
        let fills_axis =
            |(index, size): (&Index, &Index)| match (index.as_value(), index.as_constant()) {
                (Some(counter), _) => self.extents.get(&counter) == Some(size),
                (_, index) => index
                    .zip(size.as_constant())
                    .is_some_and(|(index, size)| (0..size).contains(&index)),
            };
        let is_in_range =
            read.indices.iter().zip(&self.kernel.ty(read.tensor).shape).all(fills_axis)
                && within.iter().all(|(_, extent)| self.is_fixed(extent));
        is_placed && (is_in_range || (always_runs && !self.has_checked))
    }

    fn add_reduction(
        &mut self,
        inst: &'a Inst,
        position: Option<usize>,
        within: &[(Value, Index)],
        always_runs: bool,
    ) {
        let Op::Reduce { nest, combiner } = &inst.op else { unreachable!("it is a reduction") };
        self.serial |= self.loops_in(&nest.extents);
        let has_fixed_extents = nest.extents.iter().all(|extent| self.is_fixed(extent));
        let has_inner_reduction = nest.region.any(&mut |op| matches!(op, Op::Reduce { .. }));
        self.add_counters(&nest.region.params, &nest.extents);
        let own = nest.region.params.iter().copied().zip(nest.extents.iter().cloned());
        let within: Vec<_> = within.iter().cloned().chain(own).collect();
        self.region(&nest.region, &within, false, always_runs && has_fixed_extents);
        let join = self.joinable(nest, None, &|_, _| false);
        let row = match &join {
            Some(join) => join.extent(nest),
            None => nest.extents[nest.extents.len() - 1].clone(),
        };
        self.reductions.push(Reduction {
            inst,
            nest,
            combiner,
            position,
            has_inner_reduction,
            join,
            row,
            has_fixed_extents,
        });
    }

    fn add_results(&mut self, inst: &Inst, loops: Loops) {
        let presence = match inst.op {
            Op::Unary(..) | Op::Binary(..) | Op::Cast(..) | Op::Bitcast(..) => Presence::Passing,
            _ => Presence::Lasting,
        };
        for &result in &inst.results {
            self.depends.insert(result, loops);
            let dtype = self.kernel.ty(result).dtype;
            let is_index =
                dtype == DType::I64 && !matches!(inst.op, Op::Read { .. } | Op::Binary(..));
            if !is_index && dtype != DType::Bool {
                self.widths.push((loops, dtype.bytes(), presence));
            }
        }
    }

    /// The size of the widest data that changes along `counter`. Where that is only a few steps of
    /// arithmetic, or in a branch, it takes two registers so that the rest can fill one.
    pub fn widest_along(&self, counter: Value) -> usize {
        let along = self.widths.iter().filter(|(loops, ..)| loops & self.loops_of(counter) != 0);
        let widest = along.clone().map(|width| width.1).max().unwrap_or(4);
        let usual = along.filter(|width| width.2 != Presence::Conditional);
        let wide = usual.clone().filter(|width| width.1 == widest);
        let is_rare = wide.clone().all(|width| width.2 == Presence::Passing)
            && 4 * wide.count() < usual.count();
        if is_rare && widest == 8 { 4 } else { widest }
    }

    pub fn moves_with(&self, access: &Access, counter: Value) -> bool {
        access.depends & self.loops_of(counter) != 0
    }

    /// Whether something computed along `counter` says where an access lies.
    pub fn is_looked_up(&self, access: &Access, counter: Value) -> bool {
        access.offset.any_value(&mut |value| {
            value != counter && self.loops_of(value) & self.loops_of(counter) != 0
        })
    }

    /// How many elements an access moves for each step of `counter`, if that is a constant.
    pub fn stride(&self, access: &Access, counter: Value) -> Option<i64> {
        let unclamped = query::unclamped(&access.offset, counter).map(|clamped| clamped.inner);
        let (slope, rest) = unclamped.as_ref().unwrap_or(&access.offset).linear_in(counter)?;
        slope.as_constant().filter(|_| self.loops_in(&[rest]) & self.loops_of(counter) == 0)
    }

    /// The loops of `nest` that can run as one with its last: those whose counters only ever index
    /// together, and last. `write` is where the nest writes, if that is not simply its point. A read for which
    /// `is_packed` holds, given the counters, may use them in any way.
    pub fn joinable(
        &self,
        nest: &Nest,
        write: Option<&Access>,
        is_packed: &dyn Fn(&Access, &[Value]) -> bool,
    ) -> Option<Join> {
        let counters = &nest.region.params;
        let join_from = |first: usize| {
            let (joined, mut uses) = (&counters[first..], 0);
            let point: Vec<Index> = joined.iter().map(|&counter| counter.into()).collect();
            // The first of them may start anywhere, as in a window over pixels of several channels.
            let ends_with_point = |access: &Access| {
                let Some(start) = access.indices.len().checked_sub(point.len()) else {
                    return false;
                };
                let offset = &access.indices[start] - &point[0];
                access.indices[start + 1..] == point[1..]
                    && !offset.any_value(&mut |value| counters[first..].contains(&value))
            };
            let (fitting, others): (Vec<&Access>, Vec<&Access>) = self
                .reads
                .iter()
                .chain(write)
                .partition(|access| ends_with_point(access) && !is_packed(access, joined));
            // The place of a write may have a name, each use of which is a use of its counters.
            let mut names = Vec::new();
            nest.region.walk(&mut |inst| {
                if let Op::Index(index) = &inst.op {
                    let counters = joined.iter().filter(|&&counter| index.mentions(counter));
                    names.extend(counters.map(|_| inst.results[0]));
                }
            });
            nest.region.for_each_use(&mut |value| {
                uses += usize::from(joined.contains(&value));
                uses += names.iter().filter(|&&name| name == value).count();
            });
            uses -= names.len();
            let packed: Vec<&Access> =
                others.into_iter().filter(|read| is_packed(read, joined)).collect();
            for index in packed.iter().flat_map(|read| &read.indices) {
                index.for_each_value(&mut |value| uses -= usize::from(joined.contains(&value)));
            }
            let fits = uses == fitting.len() * point.len()
                && write.is_none_or(ends_with_point)
                && fitting.iter().all(|access| access.tensor < self.first_inside);
            fits.then(|| Join {
                loops: point.len(),
                tensors: fitting.iter().map(|access| access.tensor).collect(),
                packed: packed.iter().map(|read| read.value).collect(),
            })
        };
        (0..counters.len().saturating_sub(1)).rev().map_while(join_from).last()
    }
}
