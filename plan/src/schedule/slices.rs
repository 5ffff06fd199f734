//! The part of a tensor that one iteration of a loop keeps to.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{Index, Kernel, Loop, Op, Region, Value};

use crate::query;

/// What an iteration reaches along one axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    /// The place this far past its counter.
    Own(Index),
    /// The same place as every other iteration.
    Fixed(Index),
    Whole,
}

/// A reach for each axis, of which one is the iteration's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice(pub Vec<Reach>);

impl Slice {
    /// `is_inside` tells the values that change from one iteration to another, or within one.
    pub fn of(
        indices: &[Index],
        counter: Value,
        is_inside: &dyn Fn(Value) -> bool,
    ) -> Option<Slice> {
        let is_fixed = |index: &Index| !index.any_value(&mut |value| is_inside(value));
        let own = indices.iter().position(|index| is_fixed(&(index - counter)))?;
        let reach = |(axis, index): (usize, &Index)| match is_fixed(index) {
            _ if axis == own => Reach::Own(index - counter),
            true => Reach::Fixed(index.clone()),
            false => Reach::Whole,
        };
        Some(Slice(indices.iter().enumerate().map(reach).collect()))
    }

    /// The least slice that has both in it, if they lie the same way.
    pub fn union(&self, other: &Slice) -> Option<Slice> {
        let both = |pair: (&Reach, &Reach)| match pair {
            (a, b) if a == b => Some(a.clone()),
            (Reach::Own(_), _) | (_, Reach::Own(_)) => None,
            _ => Some(Reach::Whole),
        };
        self.0.iter().zip(&other.0).map(both).collect::<Option<_>>().map(Slice)
    }

    /// The sizes of the axes that it takes whole.
    pub fn sizes(&self, shape: &[Index]) -> Vec<Index> {
        let whole = self.0.iter().zip(shape).filter(|(reach, _)| **reach == Reach::Whole);
        whole.map(|(_, size)| size.clone()).collect()
    }

    /// Whether it has rows, and so lies across the lanes unless it is turned over.
    pub fn has_rows(&self) -> bool {
        self.0.last() == Some(&Reach::Whole)
    }
}

/// The slice that has every access to carried tensor number `which`, if that is never used whole.
pub fn carried_slice(
    kernel: &Kernel,
    definitions: &FxHashMap<Value, Index>,
    repeat: &Loop,
    which: usize,
) -> Option<Slice> {
    let region = &repeat.region;
    let mut versions = FxHashSet::from_iter([region.params[which + 1]]);
    follow_versions(region, &mut versions)?;
    let is_copy = |(other, result)| other != which && versions.contains(result);
    let mut is_printed = |op: &Op| match op {
        Op::Print { values, .. } => values.iter().any(|value| versions.contains(value)),
        _ => false,
    };
    if region.results.iter().enumerate().any(is_copy) || region.any(&mut is_printed) {
        return None;
    }
    let mut places = Vec::new();
    region.walk(&mut |inst| match &inst.op {
        Op::Read { tensor, indices } if versions.contains(tensor) => places.push(indices.clone()),
        Op::Update(update) if versions.contains(&update.target) => {
            places.push(query::resolved(&query::written_indices(update), definitions))
        }
        _ => {}
    });
    let counter = region.params[0];
    let mut slices =
        places.iter().map(|place| Slice::of(place, counter, &|value| value >= counter));
    let is_tensor = !kernel.ty(repeat.initial[which]).is_scalar();
    let first = slices.next().filter(|_| is_tensor)??;
    slices.try_fold(first, |all, slice| all.union(&slice?))
}

/// Adds what is made from `versions` in place. Fails if one is copied, or mixed with another tensor.
fn follow_versions(region: &Region, versions: &mut FxHashSet<Value>) -> Option<()> {
    for inst in &region.body {
        if let Op::Loop(inner) = &inst.op {
            for (which, initial) in inner.initial.iter().enumerate() {
                if versions.contains(initial) {
                    query::is_changed_in_place(inner, which).then_some(())?;
                    versions.insert(inner.region.params[which + 1]);
                }
            }
        }
        let regions = inst.op.regions();
        regions.iter().try_for_each(|inner| follow_versions(inner, versions))?;
        for (which, &result) in inst.results.iter().enumerate() {
            let sources: Vec<Value> = match &inst.op {
                Op::Update(update) => vec![update.target],
                Op::Loop(inner) => vec![inner.initial[which], inner.region.results[which]],
                Op::If { .. } => regions.iter().map(|side| side.results[which]).collect(),
                Op::Build(nest) if versions.contains(&nest.region.results[which]) => return None,
                _ => continue,
            };
            match sources.iter().filter(|source| versions.contains(source)).count() {
                0 => {}
                count if count == sources.len() => versions.extend([result]),
                _ => return None,
            }
        }
    }
    Some(())
}
