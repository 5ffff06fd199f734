//! Proves inequalities between indices from the loop ranges and checks in scope.

use rustc_hash::FxHashMap;

use crate::{Atom, Condition, Index, IndexOp, MAX_SIZE, Value};

/// How many steps one proof may take.
const FUEL: u32 = 96;

/// How many of the newest facts about an atom a proof tries.
const RECENT: usize = 24;

/// A magnitude below which two indices can be subtracted without wrapping.
const SMALL: i64 = 1 << 60;

/// Polynomials known not to be negative, in exact arithmetic.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// Each fact is filed under its newest atom.
    by_atom: FxHashMap<Atom, Vec<Index>>,
    added: Vec<Atom>,
}

impl Facts {
    /// A point to return to with [`Facts::forget`].
    pub fn mark(&self) -> usize {
        self.added.len()
    }

    /// Drops what was assumed since `mark`.
    pub fn forget(&mut self, mark: usize) {
        for atom in self.added.drain(mark..) {
            self.by_atom.get_mut(&atom).and_then(Vec::pop);
        }
    }

    /// What was assumed not to be negative since `mark`, newest first.
    pub fn since(&self, mark: usize) -> Vec<Index> {
        let mut unseen = FxHashMap::default();
        let atoms = self.added[mark..].iter().rev();
        let facts = atoms.filter_map(|atom| {
            unseen.entry(atom).or_insert_with(|| self.by_atom[atom].iter()).next_back()
        });
        facts.cloned().collect()
    }

    /// Assumes `low <= high` in exact arithmetic: the caller knows that neither side wraps.
    pub fn assume_at_most(&mut self, low: &Index, high: &Index) {
        let Some(fact) = exact_difference(high, low) else {
            return;
        };
        let Some(atom) = newest_atom(&fact).cloned() else {
            return;
        };
        let known = self.by_atom.entry(atom.clone()).or_default();
        if !known.iter().rev().take(RECENT).any(|other| *other == fact) {
            known.push(fact);
            self.added.push(atom);
        }
    }

    /// Assumes `a == b` in exact arithmetic. A proof only looks at older atoms, so if the newest atom
    /// here already equals something else, that is made equal too.
    fn assume_equal(&mut self, a: &Index, b: &Index) {
        let older = exact_difference(a, b).and_then(|gap| {
            let atom = newest_atom(&gap)?;
            let known = self.by_atom.get(atom)?;
            let is_equation = |fact: &&Index| {
                fact.factor(atom).0 == gap.factor(atom).0 && known.contains(&-*fact)
            };
            Some((known.iter().rev().take(RECENT).find(is_equation)?.clone(), gap))
        });
        if let Some((equation, gap)) = older {
            self.assume_equal(&equation, &gap);
        }
        self.assume_at_most(a, b);
        self.assume_at_most(b, a);
    }

    /// Assumes that `variable` is a loop's counter.
    pub fn assume_counter(&mut self, variable: Value, extent: &Index) {
        self.assume_at_most(&1.into(), extent);
        self.assume_at_most(&Index::ZERO, &variable.into());
        self.assume_at_most(&variable.into(), &(extent - 1));
    }

    /// Assumes that a check passed. A condition on a `bool` teaches nothing here.
    pub fn assume(&mut self, condition: &Condition) {
        match condition {
            Condition::True(_) | Condition::Exact(_) => {}
            Condition::InRange { index, length } => {
                if self.is_exact(index) {
                    self.assume_at_most(&Index::ZERO, index);
                    self.assume_at_most(index, &(length - 1));
                }
            }
            Condition::Equal(a, b) => self.assume_equal(a, b),
            Condition::Size(size) => {
                self.assume_at_most(size, &MAX_SIZE.into());
                self.assume_at_most(&Index::ZERO, size);
            }
        }
    }

    /// Whether a check is sure to pass.
    pub fn proves(&self, condition: &Condition) -> bool {
        match condition {
            Condition::True(_) => false,
            Condition::InRange { index, length } => {
                self.is_non_negative(index) && self.is_at_most(index, &(length - 1))
            }
            Condition::Equal(a, b) => self.are_equal(a, b),
            Condition::Size(size) => {
                self.is_non_negative(size) && self.is_at_most(size, &MAX_SIZE.into())
            }
            Condition::Exact(index) => {
                self.is_exact(index)
                    || self.extremes(index).iter().all(|&end| i64::try_from(end).is_ok())
            }
        }
    }

    /// Whether `index >= 0` in exact arithmetic.
    pub fn is_non_negative(&self, index: &Index) -> bool {
        self.search(index, &mut { FUEL })
    }

    /// Whether `low <= high` in exact arithmetic.
    pub fn is_at_most(&self, low: &Index, high: &Index) -> bool {
        exact_difference(high, low).is_some_and(|gap| self.is_non_negative(&gap))
    }

    /// Whether `a == b` in exact arithmetic.
    pub fn are_equal(&self, a: &Index, b: &Index) -> bool {
        a == b || (self.is_at_most(a, b) && self.is_at_most(b, a))
    }

    /// Whether the `i64` that `index` evaluates to is its exact value.
    pub fn is_exact(&self, index: &Index) -> bool {
        index.as_constant().is_some() || index.as_atom().is_some() || self.is_small(index)
    }

    /// Whether `index` is so far from wrapping that sums of a few such values cannot wrap either.
    pub fn is_small(&self, index: &Index) -> bool {
        self.is_at_most(index, &SMALL.into()) && self.is_at_most(&(-SMALL).into(), index)
    }

    /// Whether `index` might evaluate to something in `0..=MAX_SIZE` that is not its exact value.
    pub fn may_wrap_into_range(&self, index: &Index) -> bool {
        let turn = 1_i128 << 64;
        !self.is_exact(index) && {
            let [low, high] = self.extremes(index);
            low <= i128::from(MAX_SIZE) - turn || high >= turn
        }
    }

    /// Rough bounds on the exact value of `index`.
    fn extremes(&self, index: &Index) -> [i128; 2] {
        let bounds = |atom: &Atom| -> [i128; 2] {
            let (atom, most) = (Index::from(atom.clone()), Index::from(MAX_SIZE));
            let low = if self.is_non_negative(&atom) {
                0
            } else if self.is_at_most(&-&most, &atom) {
                -MAX_SIZE
            } else {
                i64::MIN
            };
            [low, if self.is_at_most(&atom, &most) { MAX_SIZE } else { i64::MAX }].map(i128::from)
        };
        let times = |[a, b]: [i128; 2], [c, d]: [i128; 2]| {
            let corners = [(a, c), (a, d), (b, c), (b, d)].map(|(x, y)| x.saturating_mul(y));
            [i128::min, i128::max].map(|pick| corners.into_iter().fold(corners[0], pick))
        };
        index.terms().fold([index.constant_term().into(); 2], |sum, (atoms, scale)| {
            let term = atoms.iter().map(bounds).fold([scale.into(); 2], times);
            [0, 1].map(|end| sum[end].saturating_add(term[end]))
        })
    }

    /// `op(a, b)`, simplified. The caller vouches for what [`IndexOp`] demands of the operands.
    pub fn operation(&self, op: IndexOp, a: Index, b: Index) -> Index {
        match op {
            IndexOp::Min | IndexOp::Max => {
                if self.is_at_most(&a, &b) {
                    if op == IndexOp::Min { a } else { b }
                } else if self.is_at_most(&b, &a) {
                    if op == IndexOp::Min { b } else { a }
                } else {
                    Index::operation(op, a, b)
                }
            }
            IndexOp::Div | IndexOp::Rem => {
                let (mut quotient, mut rest) = split_multiples(&a, &b);
                if quotient != Index::ZERO
                    && !(self.is_non_negative(&rest)
                        && (self.is_non_negative(&quotient) || self.is_small(&rest)))
                {
                    (quotient, rest) = (Index::ZERO, a);
                }
                match (op, self.is_at_most(&(&rest + 1), &b)) {
                    (IndexOp::Div, true) => quotient,
                    (IndexOp::Div, false) => {
                        quotient
                            + self
                                .joined_quotient(&rest, &b)
                                .unwrap_or_else(|| Index::operation(op, rest, b))
                    }
                    (_, true) => rest,
                    (_, false) => Index::operation(op, rest, b),
                }
            }
        }
    }

    /// `(a / b + k) / c` as `(a + k * b) / (b * c)`, where `a` is a quotient too. Proofs about a long
    /// chain of divisions would be slow, while a short one is what [`rejoin_quotients`] looks for.
    fn joined_quotient(&self, dividend: &Index, divisor: &Index) -> Option<Index> {
        let (k, c) = (dividend.constant_term(), divisor.as_constant()?);
        let inner = dividend - k;
        let (IndexOp::Div, a, b) = inner.as_atom()?.as_operation()? else { return None };
        let is_deep = a.atoms().any(|atom| matches!(atom.as_operation(), Some((IndexOp::Div, ..))));
        let product =
            b.as_constant()?.checked_mul(c).filter(|product| (1..=MAX_SIZE).contains(product))?;
        (is_deep && (0..c).contains(&k) && self.is_small(a))
            .then(|| Index::operation(IndexOp::Div, a + b * k, product.into()))
    }

    /// Replaces every value of `index`, and simplifies the operations in it.
    pub fn rewrite(&self, index: &Index, replace: &mut dyn FnMut(Value) -> Index) -> Index {
        let rewritten = index.map_atoms(&mut |atom| match (atom.as_operation(), atom.as_value()) {
            (Some((op, a, b)), _) => {
                self.operation(op, self.rewrite(a, replace), self.rewrite(b, replace))
            }
            (None, value) => replace(value.expect("an atom is a value or an operation")),
        });
        rejoin_quotients(rewritten)
    }

    /// Eliminates the newest atom of `goal` by a bound on it, until a constant is left.
    fn search(&self, goal: &Index, fuel: &mut u32) -> bool {
        let Some(atom) = newest_atom(goal) else {
            return goal.constant_term() >= 0;
        };
        if *fuel == 0 {
            return false;
        }
        *fuel -= 1;
        let known = self.by_atom.get(atom).map_or(&[][..], Vec::as_slice);
        // The oldest facts say what range a size or a counter has.
        let (oldest, later) = known.split_at(known.len().min(2));
        let known = || oldest.iter().chain(&later[later.len().saturating_sub(RECENT)..]);
        let differs_by_constant = |fact: &Index| fact.terms().eq(goal.terms());
        if known()
            .any(|fact| differs_by_constant(fact) && goal.constant_term() >= fact.constant_term())
        {
            return true;
        }
        let (slope, rest) = goal.factor(atom);
        let rising = self.search(&slope, fuel);
        if !rising && !self.search(&-&slope, fuel) {
            return false;
        }
        let steepness = if rising { slope.clone() } else { -&slope };
        let with_bound = |bound: &Index, fuel: &mut u32| {
            exact_product(&slope, bound)
                .and_then(|term| exact_difference(&term, &-&rest))
                .is_some_and(|goal| self.search(&goal, fuel))
        };
        let with_fact = |fact: &Index, fuel: &mut u32| {
            let (fact_slope, _) = fact.factor(atom);
            let remainder = match fact_slope.as_constant() {
                Some(scale) if (scale > 0) == rising => {
                    // Goals are integers, so one above -1 is enough: `scale * (goal + 1) - 1 >= 0`.
                    exact_product(&(goal + 1), &scale.wrapping_abs().into())
                        .zip(exact_product(fact, &steepness))
                        .and_then(|(goal, fact)| exact_difference(&goal, &(fact + 1)))
                }
                None if fact_slope == slope => exact_difference(goal, fact),
                _ => None,
            };
            remainder.is_some_and(|goal| self.search(&goal, fuel))
        };
        if known().rev().any(|fact| with_fact(fact, fuel)) {
            return true;
        }
        let Some((op, a, b)) = atom.as_operation() else {
            return false;
        };
        match (op, rising) {
            (IndexOp::Min, true) | (IndexOp::Max, false) => {
                with_bound(a, fuel) && with_bound(b, fuel)
            }
            (IndexOp::Min | IndexOp::Max, _) => with_bound(b, fuel) || with_bound(a, fuel),
            (IndexOp::Rem, true) => with_bound(&Index::ZERO, fuel),
            (IndexOp::Rem, false) => with_bound(&(b - 1), fuel) || with_bound(a, fuel),
            (IndexOp::Div, true) => {
                with_bound(&Index::ZERO, fuel) || with_fact(&(b * atom.clone() + b - 1 - a), fuel)
            }
            (IndexOp::Div, false) => {
                with_fact(&(a - b * atom.clone()), fuel) || with_bound(a, fuel)
            }
        }
    }
}

fn newest_atom(index: &Index) -> Option<&Atom> {
    index.terms().next_back().map(|(atoms, _)| &atoms[0])
}

fn exact_difference(a: &Index, b: &Index) -> Option<Index> {
    (a.coefficient_bound() + b.coefficient_bound() < 1 << 62).then(|| a - b)
}

fn exact_product(a: &Index, b: &Index) -> Option<Index> {
    let bound = a.coefficient_bound().checked_mul(b.coefficient_bound())?;
    (bound < 1 << 62).then(|| a * b)
}

/// Splits `dividend` into `quotient * divisor + rest`, if the divisor is a single term.
fn split_multiples(dividend: &Index, divisor: &Index) -> (Index, Index) {
    let (atoms, scale) =
        match (divisor.as_constant(), divisor.terms().collect::<Vec<_>>().as_slice()) {
            (Some(scale), _) => (&[][..], scale),
            (None, &[term]) if divisor.constant_term() == 0 => term,
            _ => (&[][..], 0),
        };
    if scale <= 0 {
        return (Index::ZERO, dividend.clone());
    }
    let multiples = atoms.iter().fold(dividend.clone(), |part, atom| part.factor(atom).0);
    let whole = multiples.terms().filter(|(_, coefficient)| coefficient % scale == 0);
    let quotient = whole.fold(Index::from(multiples.constant_term() / scale), |sum, (atoms, c)| {
        sum + Index::term(atoms, c / scale)
    });
    let rest = dividend - &quotient * divisor;
    (quotient, rest)
}

/// Turns `(a / b) * b + a % b` back into `a`, which undoes a reshape that another one follows.
fn rejoin_quotients(mut index: Index) -> Index {
    let remainders: Vec<Atom> = (index.atoms())
        .filter(|atom| matches!(atom.as_operation(), Some((IndexOp::Rem, ..))))
        .cloned()
        .collect();
    for remainder in remainders {
        let Some((_, a, b)) = remainder.as_operation() else {
            continue;
        };
        let (scale, rest) = index.factor(&remainder);
        let joined =
            a.as_atom().and_then(Atom::as_operation).filter(|(op, ..)| *op == IndexOp::Div);
        let joined =
            joined.map(|(_, flat, inner)| Index::operation(IndexOp::Div, flat.clone(), inner * b));
        let mut quotients =
            joined.into_iter().chain([Index::operation(IndexOp::Div, a.clone(), b.clone())]);
        let is_present = |quotient: &Index| {
            quotient.as_atom().is_some_and(|atom| rest.factor(atom).0 == &scale * b)
        };
        if let Some(quotient) = quotients.find(is_present) {
            index = rest + scale * (a - quotient * b);
        }
    }
    index
}
