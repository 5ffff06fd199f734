//! Draws conclusions from indices that are equal in two iterations, where quotients and remainders
//! hide what each says of the counters.

use crate::{Atom, Facts, Index, IndexOp};

/// How many equations are followed up.
const MOST_EQUATIONS: usize = 32;

/// Polynomials that are zero, in exact arithmetic.
pub(super) struct Equations<'a> {
    pub facts: &'a Facts,
    /// Values from this number on may differ between the iterations.
    pub first_varying: u32,
}

impl Equations<'_> {
    /// Whether `gap` cannot be zero.
    pub fn is_non_zero(&self, gap: &Index) -> bool {
        [gap.clone(), -gap].iter().any(|gap| {
            self.facts.is_at_most(&1.into(), gap)
                || self
                    .divisions(gap)
                    .any(|(stride, _, rest)| self.lies_between(&Index::ZERO, &rest, &stride))
        })
    }

    /// Whether `gap` is odd, which it stays however it wraps.
    pub fn is_odd(gap: &Index) -> bool {
        gap.constant_term() % 2 != 0 && gap.terms().all(|(_, coefficient)| coefficient % 2 == 0)
    }

    /// Whether `zeros` cannot all be zero.
    pub fn contradict(&self, mut zeros: Vec<Index>) -> bool {
        let mut next = 0;
        while next < zeros.len().min(MOST_EQUATIONS) {
            if self.is_non_zero(&zeros[next]) {
                return true;
            }
            for zero in self.consequences(&zeros[next], &zeros[..next]) {
                if zero != Index::ZERO && !zeros.contains(&zero) && !zeros.contains(&-&zero) {
                    zeros.push(zero);
                }
            }
            next += 1;
        }
        self.contradict_by_elimination(zeros.iter().map(without_remainders).collect())
    }

    fn lies_between(&self, low: &Index, index: &Index, high: &Index) -> bool {
        self.facts.is_at_most(&(low + 1), index) && self.facts.is_at_most(&(index + 1), high)
    }

    /// `gap` as `stride * quotient + rest`, for the part of each term that does not vary.
    fn divisions(&self, gap: &Index) -> impl Iterator<Item = (Index, Index, Index)> {
        gap.terms().map(move |(atoms, coefficient)| {
            let is_fixed =
                |atom: &&Atom| !atom.any_value(&mut |value| value.0 >= self.first_varying);
            let fixed: Vec<_> = atoms.iter().filter(is_fixed).cloned().collect();
            let scale = coefficient.saturating_abs();
            let stride = Index::term(&fixed, scale);
            let quotient = fixed.iter().fold(gap.clone(), |part, atom| part.factor(atom).0);
            let multiples = quotient.terms().filter(|(_, coefficient)| coefficient % scale == 0);
            let start = Index::from(quotient.constant_term().div_euclid(scale));
            let quotient =
                multiples.fold(start, |sum, (atoms, c)| sum + Index::term(atoms, c / scale));
            let rest = gap - &quotient * &stride;
            (stride, quotient, rest)
        })
    }

    fn consequences(&self, zero: &Index, earlier: &[Index]) -> Vec<Index> {
        // Digits that cannot carry are each zero.
        let digits = self
            .divisions(zero)
            .filter(|(stride, _, rest)| self.lies_between(&-stride, rest, stride));
        let mut found: Vec<_> = digits.flat_map(|(_, quotient, rest)| [quotient, rest]).collect();
        for other in earlier {
            for (pair, equation) in [(zero, other), (other, zero)] {
                found.extend(
                    equal_atoms(pair).map(|[a, b]| replaced(equation, a, &b.clone().into())),
                );
            }
            if let Some((ours, theirs)) = equal_operations(zero).zip(equal_operations(other)) {
                found.extend(ours.common_dividends(&theirs).or(theirs.common_dividends(&ours)));
            }
        }
        if let Some(Operations { op: IndexOp::Rem, dividends: [a, b], divisor }) =
            equal_operations(zero)
        {
            found.extend(Some(a - b).filter(|gap| self.lies_between(&-divisor, gap, divisor)));
        }
        found
    }

    /// Solves each equation for an atom, and puts the solution into the later ones.
    fn contradict_by_elimination(&self, mut zeros: Vec<Index>) -> bool {
        zeros.sort_by_key(|zero| std::cmp::Reverse(zero.weight()));
        while let Some(zero) = zeros.pop() {
            if self.is_non_zero(&zero) {
                return true;
            }
            let solution = zero.atoms().find_map(|atom| {
                let (slope, rest) = zero.factor(atom);
                slope
                    .as_constant()
                    .filter(|slope| slope.abs() == 1)
                    .map(|slope| (atom, rest * -slope))
            });
            if let Some((atom, value)) = solution {
                zeros.iter_mut().for_each(|other| *other = replaced(other, atom, &value));
            }
            zeros.retain(|other| other.weight() < 64 && other.coefficient_bound() < 1 << 30);
        }
        false
    }
}

/// Two quotients or two remainders by one divisor, which are equal.
struct Operations<'a> {
    op: IndexOp,
    dividends: [&'a Index; 2],
    divisor: &'a Index,
}

impl Operations<'_> {
    /// The difference of the two numbers that have both these quotients and those remainders.
    fn common_dividends(&self, remainders: &Operations) -> Option<Index> {
        if (self.op, remainders.op) != (IndexOp::Div, IndexOp::Rem) {
            return None;
        }
        let is_common = |side: usize, number: &Index| {
            // `p / a / b` is `p / (a * b)`, and `p % (a * b) % b` is `p % b`.
            let inner = |op| number.as_atom()?.as_operation().filter(|inner| inner.0 == op);
            let (quotient, remainder) =
                ((self.dividends[side], self.divisor), remainders.dividends[side]);
            let divisor = remainders.divisor;
            let has_quotient = quotient == (number, divisor)
                || inner(IndexOp::Div).is_some_and(|(_, p, a)| quotient == (p, &(a * divisor)));
            let has_remainder = remainder == number
                || inner(IndexOp::Rem)
                    .is_some_and(|(_, p, whole)| p == remainder && divides(divisor, whole));
            has_quotient && has_remainder
        };
        let [a, b] = [self.dividends, remainders.dividends]
            .into_iter()
            .find(|[a, b]| is_common(0, a) && is_common(1, b))?;
        Some(a - b)
    }
}

/// Whether both are single terms, and `whole` has all the factors of `part`.
fn divides(part: &Index, whole: &Index) -> bool {
    let scale = part.terms().next().map_or(part.constant_term(), |(_, scale)| scale);
    let rest = part.atoms().fold(whole.clone(), |rest, atom| rest.factor(atom).0);
    let (atoms, coefficient) = rest.terms().next().unwrap_or((&[], rest.constant_term()));
    scale > 0 && Index::term(atoms, coefficient / scale) * part == *whole
}

/// The two atoms whose difference `zero` is, older first.
fn equal_atoms(zero: &Index) -> Option<[&Atom; 2]> {
    match zero.terms().collect::<Vec<_>>()[..] {
        [([a], up), ([b], down)] if up == down.wrapping_neg() && zero.constant_term() == 0 => {
            Some([a, b])
        }
        _ => None,
    }
}

fn equal_operations(zero: &Index) -> Option<Operations<'_>> {
    let [a, b] = equal_atoms(zero)?;
    let ((op, a, divisor), (other_op, b, other_divisor)) = (a.as_operation()?, b.as_operation()?);
    ((op, divisor) == (other_op, other_divisor)).then_some(Operations {
        op,
        dividends: [a, b],
        divisor,
    })
}

/// `index` with `value` for an outermost atom. It is zero, which says nothing, if that could wrap.
fn replaced(index: &Index, atom: &Atom, value: &Index) -> Index {
    if index.weight() > 64 || index.coefficient_bound().max(value.coefficient_bound()) > 1 << 30 {
        return Index::ZERO;
    }
    let (slope, rest) = index.factor(atom);
    slope * value + rest
}

/// `index` with each `a % b` as `a - a / b * b`.
fn without_remainders(index: &Index) -> Index {
    index.atoms().fold(index.clone(), |index, atom| match atom.as_operation() {
        Some((IndexOp::Rem, a, b)) => {
            replaced(&index, atom, &(a - Index::operation(IndexOp::Div, a.clone(), b.clone()) * b))
        }
        _ => index,
    })
}
