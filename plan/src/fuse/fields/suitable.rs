//! Which tensors have fields, and which loops gain by having them apart.

use rustc_hash::FxHashSet;
use tensor_kernel_kir::{Index, Inst, Kernel, Loop, Nest, Op, Region, Update, Value};

use super::MOST_FIELDS;
use crate::query;

/// For each axis of a tensor or a nest, its length if that is short.
#[derive(PartialEq)]
pub struct Axes(Vec<Option<i64>>);

impl Axes {
    pub fn of(shape: &[Index]) -> Axes {
        let short =
            |size: &Index| size.as_constant().filter(|size| (1..=MOST_FIELDS).contains(size));
        Axes(shape.iter().map(short).collect())
    }

    /// How many points the short axes have.
    fn count(&self) -> i64 {
        self.0.iter().flatten().fold(1, |count, &size| count.saturating_mul(size))
    }

    fn long_count(&self) -> usize {
        self.0.iter().filter(|size| size.is_none()).count()
    }

    fn is_few(&self) -> bool {
        self.long_count() == 0 && self.count() <= MOST_FIELDS
    }

    pub fn has_fields(&self) -> bool {
        (1..self.0.len()).contains(&self.long_count()) && self.count() <= MOST_FIELDS
    }

    pub fn part_count(&self) -> usize {
        if self.has_fields() { self.count() as usize } else { 1 }
    }

    /// The shape of each part of a tensor.
    pub fn part_of(&self, shape: &[Index]) -> Vec<Index> {
        if self.has_fields() { self.long(shape) } else { shape.to_vec() }
    }

    /// The items for the long axes.
    pub fn long<T: Clone>(&self, items: &[T]) -> Vec<T> {
        let pairs = items.iter().zip(&self.0);
        pairs.filter(|(_, size)| size.is_none()).map(|(item, _)| item.clone()).collect()
    }

    /// The point at which a field lies in a cell.
    pub fn point(&self, field: usize, cell: &[Index]) -> Vec<Index> {
        let sizes: Vec<Index> = self.0.iter().flatten().map(|&size| size.into()).collect();
        let (mut own, mut cell) =
            (query::literal_point(&sizes, field as i64).into_iter(), cell.iter().cloned());
        self.0
            .iter()
            .filter_map(|size| if size.is_some() { own.next() } else { cell.next() })
            .collect()
    }

    pub fn points(&self, cell: &[Index]) -> impl Iterator<Item = Vec<Index>> {
        (0..self.count() as usize).map(|field| self.point(field, cell))
    }

    pub fn field_at(&self, point: &[Index]) -> Option<usize> {
        let mut short =
            point.iter().zip(&self.0).filter_map(|(index, size)| Some((index, (*size)?)));
        short.try_fold(0, |field, (index, size)| {
            let index = index.as_constant().filter(|index| (0..size).contains(index))?;
            Some(field * size as usize + index as usize)
        })
    }
}

fn axes(kernel: &Kernel, value: Value) -> Axes {
    Axes::of(&kernel.ty(value).shape)
}

/// The counters of the loops to split.
pub fn loops_with_fields(kernel: &Kernel) -> FxHashSet<Value> {
    let mut counters = FxHashSet::default();
    kernel.body.walk(&mut |inst| match &inst.op {
        Op::Loop(repeat) if is_worthwhile(kernel, repeat) && is_supported(kernel, inst, false) => {
            counters.insert(repeat.region.params[0]);
        }
        _ => {}
    });
    counters
}

/// Whether a loop may run over the fields, and so needs a copy for each.
pub fn is_counted_out(repeat: &Loop) -> bool {
    let mut uses_counter = false;
    repeat.region.for_each_use(&mut |value| uses_counter |= value == repeat.region.params[0]);
    uses_counter
        && !repeat.exits
        && repeat.extent.is_some()
        && Axes::of(repeat.extent.as_slice()).is_few()
}

/// Whether a `Build` is a nest over cells that yields their few values, or stacks a few grids.
pub fn can_split(kernel: &Kernel, inst: &Inst, nest: &Nest) -> bool {
    inst.results.iter().all(|&result| axes(kernel, result).has_fields())
        && (Axes::of(&nest.extents).is_few()
            || nest.region.results.iter().all(|&value| axes(kernel, value).is_few()))
}

/// Whether each step rewrites a grid, so that splitting it costs no more than a step, and mixes its fields.
fn is_worthwhile(kernel: &Kernel, repeat: &Loop) -> bool {
    let grids = repeat.initial.iter().map(|&value| axes(kernel, value)).filter(Axes::has_fields);
    let Some(rank) = grids.map(|axes| axes.long_count()).max().filter(|&rank| rank >= 2) else {
        return false;
    };
    let (mut rewrites, mut mixes, mut counters) = (false, false, FxHashSet::<Value>::default());
    repeat.region.walk(&mut |inst| {
        if let Op::Build(nest) | Op::Update(Update { nest, .. }) = &inst.op {
            counters.extend(&nest.region.params);
            let is_fixed = |extent: &Index| !extent.mentions(repeat.region.params[0]);
            let written = if let Op::Build(_) = inst.op {
                &kernel.ty(inst.results[0]).shape
            } else {
                &nest.extents
            };
            rewrites |= axes(kernel, inst.results[0]).has_fields()
                && Axes::of(written).long_count() >= rank
                && written.iter().all(is_fixed);
        }
    });
    repeat.region.walk(&mut |inst| {
        let Op::Read { tensor, indices } = &inst.op else { return };
        let axes = axes(kernel, *tensor);
        let crosses = |(index, size): (&Index, &Option<i64>)| {
            size.is_some_and(|size| size > 1)
                && !index.as_value().is_some_and(|value| counters.contains(&value))
        };
        mixes |= axes.has_fields() && indices.iter().zip(&axes.0).any(crosses);
    });
    rewrites && mixes
}

/// Whether no tensor with fields is needed whole, and no product would be copied for each.
fn is_supported(kernel: &Kernel, inst: &Inst, is_in_nest: bool) -> bool {
    let has_fields = |&value: &Value| axes(kernel, value).has_fields();
    let is_few = |nest: &Nest| Axes::of(&nest.extents).is_few();
    let is_stack =
        matches!(&inst.op, Op::Build(nest) if is_few(nest) && can_split(kernel, inst, nest));
    let is_nest = !is_stack && inst.op.nest().is_some();
    let is_fine = match &inst.op {
        Op::Print { .. } | Op::Extern { .. } | Op::Scan { .. } => false,
        Op::Loop(repeat) => !repeat.parallel,
        Op::Reduce { nest, .. } => !is_in_nest || is_few(nest),
        Op::Update(update) if has_fields(&update.target) => {
            let count = Axes::of(&update.nest.extents).count();
            count == 1 || (update.distinct && count <= MOST_FIELDS)
        }
        _ => true,
    };
    let is_fine_inside = |region: &Region| {
        !(is_nest && region.results.iter().any(has_fields))
            && region.body.iter().all(|inst| is_supported(kernel, inst, is_in_nest || is_nest))
    };
    is_fine
        && !(is_in_nest && inst.results.iter().any(has_fields))
        && inst.op.regions().into_iter().all(is_fine_inside)
}
