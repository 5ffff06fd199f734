//! Proves that two accesses in different iterations touch different places.

use rustc_hash::FxHashSet;

use super::accesses::Access;
use super::equations::Equations;
use crate::{Atom, Builder, Facts, Index, IndexOp, Loop, Op, Value};

/// How many quotients are put in order.
const MOST_QUOTIENTS: usize = 6;

pub(super) struct Prover<'a> {
    facts: &'a mut Facts,
    counter: Value,
    /// The values that may differ between iterations.
    varying: FxHashSet<Value>,
    /// The copies of the varying values are numbered past this, since facts eliminate the newest
    /// value first.
    value_count: u32,
    /// See [`Loop::parallel`].
    is_parallel: bool,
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
            is_parallel: repeat.parallel,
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
        let (mut apart, mut gaps) = (false, Vec::new());
        for (a, b) in earlier.indices.iter().zip(&later.indices) {
            let (a, b) = (self.in_iteration(a, 1), self.in_iteration(b, 2));
            let gap = &b - &a;
            apart |=
                non_zero.contains(&gap) || non_zero.contains(&-&gap) || Equations::is_odd(&gap);
            // Indices that differ in exact arithmetic could otherwise wrap to one place.
            let is_plain = |index| !self.facts.may_wrap_into_range(index);
            if self.is_parallel || is_plain(&gap) || is_plain(&a) && is_plain(&b) {
                gaps.push(gap);
            }
        }
        // To meet, the accesses must agree on every axis, so each axis may assume that of those before.
        let apart = apart
            || gaps.iter().any(|gap| self.equations().is_non_zero(gap))
            || gaps.windows(2).any(|pair| {
                self.facts.assume_at_most(&Index::ZERO, &pair[0]);
                self.facts.assume_at_most(&pair[0], &Index::ZERO);
                self.equations().is_non_zero(&pair[1])
            })
            || self.is_parallel && self.are_apart_on_reflection(gaps, mark);
        self.facts.forget(mark);
        apart
    }

    fn equations(&self) -> Equations<'_> {
        Equations { facts: self.facts, first_varying: self.value_count }
    }

    /// A slower test, which also draws on the facts since `mark`.
    fn are_apart_on_reflection(&mut self, mut gaps: Vec<Index>, mark: usize) -> bool {
        let known = self.facts.since(mark);
        let mut quotients: Vec<&Atom> = known.iter().chain(&gaps).flat_map(Index::atoms).collect();
        quotients.retain(|atom| matches!(atom.as_operation(), Some((IndexOp::Div, ..))));
        quotients.sort_by(|a, b| b.cmp(a));
        quotients.dedup();
        quotients.truncate(MOST_QUOTIENTS);
        for (&low, &high) in quotients.iter().flat_map(|a| quotients.iter().map(move |b| (a, b))) {
            if let Some(((_, a, divisor), (_, b, same))) =
                low.as_operation().zip(high.as_operation())
                && divisor == same
                && self.facts.is_at_most(a, b)
            {
                self.facts.assume_at_most(&low.clone().into(), &high.clone().into());
            }
        }
        gaps.extend(known.iter().filter(|&fact| known.contains(&-fact)).cloned());
        self.equations().contradict(gaps)
    }
}
