//! Bounds on how far an index lies from another, by what the loops and branches around it say.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{
    Atom, Compare, DType, Facts, Index, IndexOp, Inst, Kernel, MAX_SIZE, Op, Value,
};

use crate::cost::WIDEST_BORDER;
use crate::query::Definitions;

/// How many choices in one index are followed.
const MOST_CHOICES: usize = 3;

/// A read, and the outcome of each condition under which it runs.
pub struct Read<'k> {
    pub tensor: Value,
    pub indices: &'k [Index],
    guards: Vec<(Value, bool)>,
}

/// What is known inside some instructions.
pub struct Surroundings<'k> {
    kernel: &'k Kernel,
    definitions: &'k Definitions,
    pub facts: Facts,
    comparisons: FxHashMap<Value, (Compare, [Index; 2])>,
    /// For each value that a condition chooses: that, and the value if it holds and if not.
    choices: FxHashMap<Value, (Value, [Value; 2])>,
}

impl<'k> Surroundings<'k> {
    pub fn new(
        kernel: &'k Kernel,
        definitions: &'k Definitions,
        sizes: &[Index],
    ) -> Surroundings<'k> {
        let (mut facts, comparisons, choices): (Facts, _, _) = Default::default();
        for size in sizes {
            facts.assume_at_most(&Index::ZERO, size);
            facts.assume_at_most(size, &MAX_SIZE.into());
        }
        Surroundings { kernel, definitions, facts, comparisons, choices }
    }

    pub fn resolved(&self, index: &Index) -> Index {
        index.substitute(&mut |value| self.definitions.get(&value).cloned())
    }

    /// Takes in `inst`, and adds the reads in it to `reads`.
    pub fn survey(&mut self, inst: &'k Inst, guards: &[(Value, bool)], reads: &mut Vec<Read<'k>>) {
        match &inst.op {
            Op::Read { tensor, indices } => {
                reads.push(Read { tensor: *tensor, indices, guards: guards.to_vec() })
            }
            &Op::Compare(op, a, b) if self.kernel.ty(a).dtype == DType::I64 => {
                self.comparisons
                    .insert(inst.results[0], (op, [a, b].map(|side| self.resolved(&side.into()))));
            }
            &Op::Select(condition, a, b) => {
                self.choices.extend([(inst.results[0], (condition, [a, b]))])
            }
            Op::If { condition, then, otherwise } => {
                for (side, truth) in [(then, true), (otherwise, false)] {
                    let guards = [guards, &[(*condition, truth)]].concat();
                    side.body.iter().for_each(|inst| self.survey(inst, &guards, reads));
                }
                let sides = then
                    .results
                    .iter()
                    .zip(&otherwise.results)
                    .map(|(&a, &b)| (*condition, [a, b]));
                self.choices.extend(inst.results.iter().copied().zip(sides));
            }
            op => {
                for (&counter, extent) in op
                    .nest()
                    .into_iter()
                    .flat_map(|nest| nest.region.params.iter().zip(&nest.extents))
                {
                    self.facts.assume_counter(counter, extent);
                }
                op.regions()
                    .into_iter()
                    .flat_map(|region| &region.body)
                    .for_each(|inst| self.survey(inst, guards, reads));
            }
        }
    }

    fn assume(&mut self, condition: Value, truth: bool) {
        let Some((op, [a, b])) = self.comparisons.get(&condition) else { return };
        if self.facts.is_small(a) && self.facts.is_small(b) {
            let bounds = if truth { *op } else { op.opposite() }.bounds(a, b);
            bounds.iter().for_each(|(low, high)| self.facts.assume_at_most(low, high));
        }
    }

    /// A small bound on how far index `axis` of `read` lies from `at`, on a ring if there is a `period`.
    pub fn distance(
        &mut self,
        read: &Read,
        axis: usize,
        at: &Index,
        period: Option<&Index>,
    ) -> Option<i64> {
        let (index, mark) = (self.resolved(read.indices.get(axis)?), self.facts.mark());
        read.guards.iter().for_each(|&(condition, truth)| self.assume(condition, truth));
        let distance = self.farthest(&(index - at), period, MOST_CHOICES);
        self.facts.forget(mark);
        distance
    }

    /// The same for `gap`, whichever way up to `depth` choices in it go.
    fn farthest(&mut self, gap: &Index, period: Option<&Index>, depth: usize) -> Option<i64> {
        let mut chosen = None;
        gap.for_each_value(&mut |value| chosen = chosen.or(self.choices.get_key_value(&value)));
        let Some((&value, &(condition, sides))) = chosen else {
            let round = |period| {
                (-1..=2)
                    .find_map(|turns| self.magnitude(&(unwrapped(gap, period) - period * turns)))
            };
            return self.magnitude(gap).or_else(|| round(period?));
        };
        let depth = depth.checked_sub(1)?;
        [true, false].into_iter().zip(sides).try_fold(0, |most, (truth, side)| {
            let mark = self.facts.mark();
            self.assume(condition, truth);
            let own = self.farthest(&gap.with(value, &self.resolved(&side.into())), period, depth);
            self.facts.forget(mark);
            Some(own?.max(most))
        })
    }

    fn magnitude(&self, gap: &Index) -> Option<i64> {
        let is_within = |bound: &i64| {
            [gap, &-gap].iter().all(|side| self.facts.is_at_most(side, &(*bound).into()))
        };
        is_within(&WIDEST_BORDER)
            .then(|| (0..WIDEST_BORDER).find(is_within).unwrap_or(WIDEST_BORDER))
    }
}

/// `index` without the remainders by `period`, which change it only by whole periods.
fn unwrapped(index: &Index, period: &Index) -> Index {
    index.map_atoms(&mut |atom: &Atom| match atom.as_operation() {
        Some((IndexOp::Rem, dividend, divisor)) if divisor == period => dividend.clone(),
        _ => atom.clone().into(),
    })
}
