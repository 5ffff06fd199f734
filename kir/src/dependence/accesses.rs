//! Finds where a loop's body reads and writes the values that it carries.
//!
//! A carried value is followed through its versions, and through the elements and views taken from
//! them. Those count as read only once something observes them, which storing `h[k] + x` back into
//! `h[k]` does not.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Use;
use super::patterns::{accumulation, index_accumulation, kept_values, non_zero_gaps};
use crate::{
    Binary, Builder, Condition, DType, Index, Inst, Loop, Nest, Op, Region, Update, Value,
};

pub(super) struct Access {
    pub usage: Use,
    pub by: Option<Value>,
    /// Empty for the whole value.
    pub indices: Vec<Index>,
    /// What is not negative wherever the access is made.
    pub facts: Vec<Index>,
    /// What is not zero there.
    pub non_zero: Vec<Index>,
}

/// How a value comes from the carried value of this number.
#[derive(Clone)]
struct Lineage {
    carried: usize,
    /// `None` for a version of the whole value.
    part: Option<Part>,
}

/// An element or a view of a version, perhaps with something accumulated onto it.
#[derive(Clone)]
struct Part {
    version: Value,
    /// The counter and extent of each axis of a view.
    axes: Vec<(Value, Index)>,
    indices: Vec<Index>,
    operator: Option<Binary>,
    by: Option<Value>,
}

struct Collector<'a> {
    builder: &'a mut Builder,
    facts_mark: usize,
    non_zero: Vec<Index>,
    carried_types: Vec<DType>,
    kept: FxHashSet<Value>,
    lineages: FxHashMap<Value, Lineage>,
    accesses: Vec<Vec<Access>>,
}

/// The accesses to each carried value.
pub(super) fn collect(builder: &mut Builder, repeat: &Loop) -> Vec<Vec<Access>> {
    let mut collector = Collector {
        facts_mark: builder.facts().mark(),
        carried_types: repeat.initial.iter().map(|&value| builder.dtype(value)).collect(),
        kept: kept_values(&repeat.region),
        builder,
        non_zero: Vec::new(),
        lineages: FxHashMap::default(),
        accesses: repeat.initial.iter().map(|_| Vec::new()).collect(),
    };
    let region = &repeat.region;
    let changing = |&carried: &usize| region.params[carried + 1] != region.results[carried];
    let changed: Vec<_> = (0..repeat.initial.len()).filter(changing).collect();
    for &carried in &changed {
        collector.lineages.insert(region.params[carried + 1], Lineage { carried, part: None });
    }
    collector.enter(region, repeat.extent.as_slice());
    for (position, &result) in region.results.iter().enumerate() {
        if collector.version_of(result) != Some(position) {
            collector.observe(result, Some(result));
            if changed.contains(&position) {
                collector.record(position, Use::Write, Vec::new(), Some(result));
            }
        }
    }
    collector.leave();
    collector.accesses
}

fn label(inst: &Inst) -> Option<Value> {
    inst.results.first().copied()
}

impl Collector<'_> {
    fn record(&mut self, carried: usize, usage: Use, indices: Vec<Index>, by: Option<Value>) {
        let (facts, non_zero) =
            (self.builder.facts().since(self.facts_mark), self.non_zero.clone());
        self.accesses[carried].push(Access { usage, by, indices, facts, non_zero });
    }

    /// Notes that something depends on all of `value`.
    fn observe(&mut self, value: Value, by: Option<Value>) {
        match self.lineages.get(&value).cloned() {
            Some(Lineage { carried, part: None }) => {
                self.record(carried, Use::Read, Vec::new(), by)
            }
            Some(Lineage { carried, part: Some(part) }) => {
                self.builder.open();
                for (counter, extent) in &part.axes {
                    self.builder.facts_mut().assume_counter(*counter, extent);
                }
                self.record(carried, Use::Read, part.indices, part.by);
                self.leave();
            }
            None => {}
        }
    }

    /// The carried value that `value` is a version of.
    fn version_of(&self, value: Value) -> Option<usize> {
        self.lineages
            .get(&value)
            .filter(|lineage| lineage.part.is_none())
            .map(|lineage| lineage.carried)
    }

    fn part_of(&self, value: Value) -> Option<(usize, Part)> {
        let lineage = self.lineages.get(&value)?;
        Some((lineage.carried, lineage.part.clone()?))
    }

    fn derive(&mut self, value: Value, carried: usize, part: Option<Part>) {
        self.lineages.insert(value, Lineage { carried, part });
    }

    /// Walks a region, and keeps its facts until [`Collector::leave`].
    fn enter(&mut self, region: &Region, extents: &[Index]) {
        self.builder.open();
        for (&counter, extent) in region.params.iter().zip(extents) {
            self.builder.facts_mut().assume_counter(counter, extent);
        }
        region.body.iter().for_each(|inst| self.instruction(inst));
    }

    fn leave(&mut self) {
        self.builder.close(Vec::new());
    }

    fn instruction(&mut self, inst: &Inst) {
        let mut observed = Vec::new();
        inst.op.for_each_operand(&mut |value| observed.push(value));
        for followed in self.follow(inst, &observed) {
            if let Some(position) = observed.iter().position(|&value| value == followed) {
                observed.swap_remove(position);
            }
        }
        observed.into_iter().for_each(|value| self.observe(value, label(inst)));
    }

    /// Gives the results their lineage, and returns the uses of operands that this accounts for.
    fn follow(&mut self, inst: &Inst, operands: &[Value]) -> Vec<Value> {
        // Versions come first: in `total + x[i]`, both may have a lineage.
        let mut traced: Vec<_> =
            operands.iter().copied().filter(|v| self.lineages.contains_key(v)).collect();
        traced.sort_by_key(|&value| self.version_of(value).is_none());
        let is_half = |dtype: DType, x: Value| dtype.is_half() || self.builder.dtype(x).is_half();
        match &inst.op {
            &Op::Binary(op, a, _) => {
                let total =
                    traced.first().filter(|&&v| self.accumulate(inst, v, accumulation(op, v == a)));
                total.copied().into_iter().collect()
            }
            Op::Index(index) => {
                let total = traced
                    .into_iter()
                    .find(|&v| self.accumulate(inst, v, index_accumulation(index, v)));
                operands.iter().copied().filter(|&value| Some(value) == total).collect()
            }
            &Op::Cast(dtype, x) if is_half(dtype, x) && self.is_of_halves(x) => {
                self.lineages.insert(inst.results[0], self.lineages[&x].clone());
                vec![x]
            }
            &Op::Cast(_, narrow) => {
                self.builder.assume_range(inst.results[0], narrow);
                Vec::new()
            }
            &Op::Select(_, a, b) if self.join(inst.results[0], a, b) => vec![a, b],
            Op::Read { tensor, indices } if traced.contains(tensor) => {
                self.read(inst, *tensor, indices);
                vec![*tensor]
            }
            Op::Build(nest) => {
                self.build(inst, nest);
                Vec::new()
            }
            Op::Update(update) => self.update(inst, update).into_iter().collect(),
            Op::If { condition, then, otherwise } => {
                self.branch(inst, *condition, [then, otherwise]);
                Vec::new()
            }
            Op::Loop(repeat) => self.inner_loop(inst, repeat),
            Op::Check { condition, unless_empty, .. } if unless_empty.is_empty() => {
                match condition {
                    Condition::True(value) => self.builder.assume(*value, true),
                    _ => self.builder.facts_mut().assume(condition),
                }
                Vec::new()
            }
            op => {
                let mut extents = op.nest().map_or(&[][..], |nest| &nest.extents);
                for region in op.regions() {
                    self.enter(region, std::mem::take(&mut extents));
                    region.results.iter().for_each(|&value| self.observe(value, label(inst)));
                    self.leave();
                }
                Vec::new()
            }
        }
    }

    /// Whether `value` comes from carried 16-bit floats, whose arithmetic goes by way of `f32`.
    fn is_of_halves(&self, value: Value) -> bool {
        self.lineages
            .get(&value)
            .is_some_and(|lineage| self.carried_types[lineage.carried].is_half())
    }

    /// Follows `total` into the result of `inst`, if that accumulates onto it.
    fn accumulate(&mut self, inst: &Inst, total: Value, operator: Option<Binary>) -> bool {
        let (Lineage { carried, mut part }, Some(op)) = (self.lineages[&total].clone(), operator)
        else {
            return false;
        };
        match &mut part {
            Some(part) if part.operator.is_some_and(|earlier| earlier != op) => return false,
            Some(part) => part.operator = Some(op),
            None => self.record(carried, Use::Accumulate(op), Vec::new(), label(inst)),
        }
        self.derive(inst.results[0], carried, part);
        true
    }

    /// A choice between two versions is a version.
    fn join(&mut self, result: Value, a: Value, b: Value) -> bool {
        let carried = self.version_of(a).filter(|&carried| self.version_of(b) == Some(carried));
        carried.inspect(|&carried| self.derive(result, carried, None)).is_some()
    }

    fn read(&mut self, inst: &Inst, tensor: Value, at: &[Index]) {
        let Lineage { carried, part } = self.lineages[&tensor].clone();
        let element = match part {
            None => Part {
                version: tensor,
                axes: Vec::new(),
                indices: at.to_vec(),
                operator: None,
                by: label(inst),
            },
            Some(view) => {
                let mut place = |value| {
                    view.axes.iter().position(|axis| axis.0 == value).map(|k| at[k].clone())
                };
                let indices =
                    view.indices.iter().map(|index| index.substitute(&mut place)).collect();
                Part { axes: Vec::new(), indices, ..view }
            }
        };
        self.derive(inst.results[0], carried, Some(element));
    }

    fn build(&mut self, inst: &Inst, nest: &Nest) {
        self.enter(&nest.region, &nest.extents);
        for (&result, &yielded) in inst.results.iter().zip(&nest.region.results) {
            let Some((carried, mut part)) = self.part_of(yielded) else {
                self.observe(yielded, label(inst));
                continue;
            };
            part.axes.splice(..0, nest.region.params.iter().copied().zip(nest.extents.clone()));
            let counters = part.axes.iter().map(|axis| Some(axis.0));
            let is_whole = self.builder.ty(result) == self.builder.ty(part.version)
                && counters.eq(part.indices.iter().map(Index::as_value));
            match part.operator {
                Some(op) if is_whole && self.kept.contains(&result) => {
                    self.record(carried, Use::Accumulate(op), part.indices, label(inst));
                    self.derive(result, carried, None);
                }
                _ => self.derive(result, carried, Some(part)),
            }
        }
        self.leave();
    }

    /// Returns the target, if it is a version.
    fn update(&mut self, inst: &Inst, update: &Update) -> Option<Value> {
        let Nest { extents, region } = &update.nest;
        let (&element, place) = region.results.split_last().expect("an update yields an element");
        self.enter(region, extents);
        place.iter().for_each(|&index| self.observe(index, label(inst)));
        let indices: Vec<_> = place.iter().map(|&index| self.builder.index_of(index)).collect();
        let stores_once = update.combine.is_none() && (update.distinct || extents.is_empty());
        let stored_back = (self.part_of(element).map(|(_, part)| part))
            .filter(|part| stores_once && part.version == update.target && part.indices == indices)
            .and_then(|part| part.operator);
        if stored_back.is_none() {
            self.observe(element, label(inst));
        }
        let carried = self.version_of(update.target);
        if let Some(carried) = carried {
            let operator = stored_back.or_else(|| accumulation(update.combine?, true));
            self.record(
                carried,
                operator.map_or(Use::Write, Use::Accumulate),
                indices,
                label(inst),
            );
            self.derive(inst.results[0], carried, None);
        }
        self.leave();
        carried.map(|_| update.target)
    }

    fn branch(&mut self, inst: &Inst, condition: Value, sides: [&Region; 2]) {
        for (region, truth) in sides.into_iter().zip([true, false]) {
            let known = self.non_zero.len();
            self.non_zero.extend(non_zero_gaps(self.builder, condition, truth));
            self.builder.open_branch(condition, truth);
            self.enter(region, &[]);
            // A part is observed here, where the facts of this side hold.
            for &value in &region.results {
                if self.version_of(value).is_none() {
                    self.observe(value, label(inst));
                }
            }
            self.leave();
            self.leave();
            self.non_zero.truncate(known);
        }
        for (number, &result) in inst.results.iter().enumerate() {
            let yielded = sides.map(|side| side.results[number]);
            if !self.join(result, yielded[0], yielded[1]) {
                let versions: Vec<_> =
                    yielded.into_iter().filter(|&v| self.version_of(v).is_some()).collect();
                versions.into_iter().for_each(|value| self.observe(value, label(inst)));
            }
        }
    }

    /// Returns the initial values that stay versions throughout.
    fn inner_loop(&mut self, inst: &Inst, repeat: &Loop) -> Vec<Value> {
        let region = &repeat.region;
        for (&param, &initial) in region.params[1..].iter().zip(&repeat.initial) {
            self.join(param, initial, initial);
        }
        self.enter(region, repeat.extent.as_slice());
        let mut followed = Vec::new();
        for (number, &next) in region.results.iter().enumerate() {
            match repeat.initial.get(number) {
                Some(&initial) if self.join(inst.results[number], initial, next) => {
                    followed.push(initial)
                }
                _ => self.observe(next, label(inst)),
            }
        }
        self.leave();
        followed
    }
}
