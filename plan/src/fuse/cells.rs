//! Keeps in a scalar the one element of a tensor that an iteration uses.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{Index, Inst, Loop, Op, Region, Update, Value};

use super::rewrite::{Goal, Rewriter};
use crate::query;

impl<'k> Rewriter<'k> {
    /// A tensor of which an iteration uses one element is read once, kept as a scalar, and written once.
    pub fn iteration(&mut self, repeat: &'k Loop, mut params: Vec<Value>) -> Vec<Value> {
        self.bind(&repeat.region.params, &params);
        let (mut cells, mut given) = (Vec::new(), Vec::new());
        for which in 0..repeat.initial.len() {
            let tensor = params[which + 1];
            let Some((indices, others)) =
                sole_element(repeat, which).filter(|_| !self.new.ty(tensor).is_scalar())
            else {
                continue;
            };
            let indices = self.indices(&indices);
            let others: Vec<_> =
                others.iter().map(|(read, at)| (*read, self.indices(at))).collect();
            let exist = others
                .iter()
                .map(|(_, at)| at)
                .chain([&indices])
                .all(|at| self.is_in_range(tensor, at));
            if matches!(self.goal, Goal::Inline(_)) && exist {
                for (read, at) in others {
                    let element = self.new.read(tensor, at);
                    self.given.insert(read, element);
                    given.push(read);
                }
                params[which + 1] = self.new.read(tensor, indices.clone());
                cells.push((which, tensor, indices));
                self.has_restructured = true;
            }
        }
        let mut results = self.splice(&repeat.region, &params);
        self.given.retain(|read, _| !given.contains(read));
        for (which, target, indices) in cells {
            let element = results[which];
            let nest = self.nest(Vec::new(), |rewriter, _| {
                indices.iter().map(|index| rewriter.new.index(index)).chain([element]).collect()
            });
            results[which] =
                self.new.update(Update { target, nest, combine: None, distinct: true });
        }
        results
    }
}

/// A value, and the place from which it is read.
type Read = (Value, Vec<Index>);

/// The one element of carried tensor number `which` that an iteration changes, if it is another in each
/// iteration and is not already read and written just once. With it come the reads of other elements,
/// which must see the tensor as the iteration finds it.
fn sole_element(repeat: &Loop, which: usize) -> Option<(Vec<Index>, Vec<Read>)> {
    let (region, counter) = (&repeat.region, repeat.region.params[0]);
    let mut uses = ElementUses {
        versions: FxHashSet::from_iter([region.params[which + 1]]),
        places: Vec::new(),
        written: None,
        indices: FxHashMap::default(),
        writes: 0,
        is_nested: false,
    };
    uses.region(region, false)?;
    let yielded: Vec<usize> = (0..region.results.len())
        .filter(|&other| uses.versions.contains(&region.results[other]))
        .collect();
    let place = uses.written.clone()?;
    let mut others = Vec::new();
    region.walk(&mut |inst| match &inst.op {
        Op::Read { tensor, indices }
            if *tensor == region.params[which + 1] && *indices != place =>
        {
            others.push((inst.results[0], indices.clone()))
        }
        _ => {}
    });
    (uses.places.iter().filter(|&other| *other != place).count() == others.len()).then_some(())?;
    let moves = |index: &Index| {
        index
            .linear_in(counter)
            .is_some_and(|(slope, _)| matches!(slope.as_constant(), Some(1 | -1)))
    };
    let mut indices = others.iter().flat_map(|(_, at)| at).chain(&place);
    let is_known = !indices.any(|index| index.any_value(&mut |value| value > counter));
    let mut reads_result = false;
    region.body.iter().for_each(|inst| {
        inst.op.for_each_use(&mut |value| reads_result |= value == region.results[which])
    });
    let is_worthwhile = uses.is_nested || uses.writes > 1 || (uses.writes == 1 && reads_result);
    (yielded == [which] && is_known && place.iter().any(moves) && is_worthwhile)
        .then_some((place, others))
}

/// The elements that are used of one tensor and of what is made from it.
struct ElementUses {
    versions: FxHashSet<Value>,
    places: Vec<Vec<Index>>,
    written: Option<Vec<Index>>,
    /// The indices that have been given values of their own.
    indices: FxHashMap<Value, Index>,
    writes: usize,
    is_nested: bool,
}

impl ElementUses {
    /// Fails if a version is used whole, or is mixed with another tensor.
    fn region(&mut self, region: &Region, is_inner: bool) -> Option<()> {
        for inst in &region.body {
            match &inst.op {
                Op::Read { tensor, indices } => {
                    self.places.extend(self.versions.contains(tensor).then(|| indices.clone()))
                }
                Op::Update(update)
                    if self.versions.contains(&update.target) && update.nest.extents.is_empty() =>
                {
                    self.region(&update.nest.region, true)?;
                    let known = &mut |value| self.indices.get(&value).cloned();
                    let place: Vec<Index> = query::written_indices(update)
                        .iter()
                        .map(|index| index.substitute(known))
                        .collect();
                    self.places.push(place.clone());
                    self.written = Some(place);
                    self.versions.insert(inst.results[0]);
                    (self.writes, self.is_nested) = (self.writes + 1, self.is_nested || is_inner);
                }
                Op::Index(index) => self.indices.extend([(inst.results[0], index.clone())]),
                Op::Loop(inner) => {
                    let carried: Vec<bool> = inner
                        .initial
                        .iter()
                        .map(|initial| self.versions.contains(initial))
                        .collect();
                    self.versions.extend(
                        inner.region.params[1..]
                            .iter()
                            .zip(&carried)
                            .filter_map(|(param, is)| is.then_some(param)),
                    );
                    self.region(&inner.region, true)?;
                    self.pass_on(&carried, &inner.region, inst)?;
                }
                Op::If { then, otherwise, .. } => {
                    self.region(then, true).and(self.region(otherwise, true))?;
                    let carried: Vec<bool> =
                        then.results.iter().map(|result| self.versions.contains(result)).collect();
                    self.pass_on(&carried, otherwise, inst)?;
                }
                op => {
                    let mut is_used_whole = false;
                    op.for_each_operand(&mut |value| {
                        is_used_whole |= self.versions.contains(&value)
                    });
                    for inner in op.regions() {
                        self.region(inner, true)?;
                        is_used_whole |=
                            inner.results.iter().any(|result| self.versions.contains(result));
                    }
                    (!is_used_whole).then_some(())?;
                }
            }
        }
        Some(())
    }

    /// Makes versions of the results of `inst` that `carried` marks, if `region` yields versions for just those.
    fn pass_on(&mut self, carried: &[bool], region: &Region, inst: &Inst) -> Option<()> {
        carried
            .iter()
            .zip(&region.results)
            .all(|(&is, result)| is == self.versions.contains(result))
            .then_some(())?;
        self.versions.extend(
            inst.results.iter().zip(carried).filter_map(|(result, is)| is.then_some(result)),
        );
        Some(())
    }
}
