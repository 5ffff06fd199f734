//! Proves that two accesses in different iterations touch different places.

use rustc_hash::FxHashSet;

use super::accesses::Access;
use crate::{Builder, Facts, Index, Loop, Op, Value};

pub(super) struct Prover<'a> {
    facts: &'a mut Facts,
    counter: Value,
    /// The values that may differ between iterations.
    varying: FxHashSet<Value>,
    /// The copies of the varying values are numbered past this, since facts eliminate the newest
    /// value first.
    value_count: u32,
}

impl<'a> Prover<'a> {
    pub fn new(builder: &'a mut Builder, repeat: &Loop) -> Self {
        let mut varying: FxHashSet<_> = repeat.region.params.iter().copied().collect();
        repeat.region.walk(&mut |inst| {
            let regions = inst.op.regions();
            let mut varies = !regions.is_empty() || matches!(inst.op, Op::Extern { .. });
            inst.op.for_each_operand(&mut |value| varies |= varying.contains(&value));
            varying.extend(regions.iter().flat_map(|region| &region.params));
            varying.extend(inst.results.iter().filter(|_| varies));
        });
        let value_count = builder.value_count() as u32;
        Prover {
            facts: builder.facts_mut(),
            counter: repeat.region.params[0],
            varying,
            value_count,
        }
    }

    pub fn may_meet(&mut self, a: &Access, b: &Access) -> bool {
        !(self.are_apart(a, b) && self.are_apart(b, a))
    }

    /// `index` as the first or the second of two iterations sees it.
    fn in_iteration(&self, index: &Index, iteration: u32) -> Index {
        index.substitute(&mut |value| {
            self.varying
                .contains(&value)
                .then(|| Value(value.0 + iteration * self.value_count).into())
        })
    }

    fn are_apart(&mut self, earlier: &Access, later: &Access) -> bool {
        let mark = self.facts.mark();
        let mut non_zero = Vec::new();
        for (access, iteration) in [(earlier, 1), (later, 2)] {
            for fact in &access.facts {
                let fact = self.in_iteration(fact, iteration);
                self.facts.assume_at_most(&Index::ZERO, &fact);
            }
            non_zero
                .extend(access.non_zero.iter().map(|index| self.in_iteration(index, iteration)));
        }
        let [first, second] =
            [1, 2].map(|iteration| self.in_iteration(&self.counter.into(), iteration));
        self.facts.assume_at_most(&(first + 1), &second);
        let axes = earlier.indices.iter().zip(&later.indices);
        let gaps: Vec<_> =
            axes.map(|(a, b)| self.in_iteration(b, 2) - self.in_iteration(a, 1)).collect();
        let differs = |prover: &Self, gap: &Index| {
            non_zero.contains(gap) || non_zero.contains(&-gap) || prover.is_non_zero(gap)
        };
        // To meet, the accesses must agree on every axis, so each axis may assume that of those before.
        let apart = gaps.iter().any(|gap| differs(self, gap))
            || gaps.windows(2).any(|pair| {
                self.facts.assume_at_most(&Index::ZERO, &pair[0]);
                self.facts.assume_at_most(&pair[0], &Index::ZERO);
                differs(self, &pair[1])
            });
        self.facts.forget(mark);
        apart
    }

    fn is_non_zero(&self, gap: &Index) -> bool {
        [gap.clone(), -gap]
            .iter()
            .any(|gap| self.facts.is_at_most(&1.into(), gap) || self.lies_between_multiples(gap))
    }

    /// Whether `gap` is no multiple of one of its own strides, as `M * (j - k) + 1` is none of `M`.
    fn lies_between_multiples(&self, gap: &Index) -> bool {
        gap.terms().any(|(atoms, coefficient)| {
            let fixed = atoms
                .iter()
                .filter(|atom| !atom.any_value(&mut |value| value.0 >= self.value_count));
            let (fixed, scale) = (fixed.cloned().collect::<Vec<_>>(), coefficient.saturating_abs());
            let stride = Index::term(&fixed, scale);
            let quotient = fixed.iter().fold(gap.clone(), |part, atom| part.factor(atom).0);
            let multiples = quotient.terms().filter(|(_, coefficient)| coefficient % scale == 0);
            let start = Index::from(quotient.constant_term().div_euclid(scale));
            let quotient =
                multiples.fold(start, |sum, (atoms, c)| sum + Index::term(atoms, c / scale));
            let rest = gap - quotient * &stride;
            self.facts.is_at_most(&1.into(), &rest) && self.facts.is_at_most(&(rest + 1), &stride)
        })
    }
}
