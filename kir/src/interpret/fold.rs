//! The running state of a reduction, or of one lane of a scan.

use crate::{Binary, Compare, DType, Region, Scalar};

/// Runs the function of a custom combiner.
type Call<'a, E> = &'a mut dyn FnMut(&Region, &[Scalar]) -> Result<Vec<Scalar>, E>;

#[derive(Clone)]
pub(super) enum Fold<'a> {
    /// A float sum, and what rounding has lost from it (Neumaier's method).
    Sum {
        total: f64,
        lost: f64,
        dtype: DType,
    },
    Operator(Binary, Scalar),
    Each(Vec<Fold<'a>>),
    Position {
        operator: Binary,
        best: Option<(Scalar, i64)>,
        seen: i64,
    },
    Custom(&'a Region, Vec<Scalar>),
}

impl Fold<'_> {
    pub fn by(operator: Binary, dtype: DType) -> Self {
        match operator {
            Binary::Add | Binary::ContractedAdd if dtype.is_float() => {
                Fold::Sum { total: 0.0, lost: 0.0, dtype }
            }
            _ => Fold::Operator(operator, operator.identity(dtype).expect("verified to have one")),
        }
    }

    /// Takes in the next terms. `call` runs a region on some scalars.
    pub fn add<E>(&mut self, terms: &[Scalar], call: Call<'_, E>) -> Result<(), E> {
        let term = terms[0];
        match self {
            Fold::Sum { total, lost, .. } => {
                let (before, term) = (*total, term.to_float());
                let (large, small) =
                    if before.abs() < term.abs() { (term, before) } else { (before, term) };
                *total += term;
                if total.is_finite() {
                    *lost += (large - *total) + small;
                }
            }
            Fold::Operator(operator, state) => *state = operator.apply(*state, term),
            Fold::Each(folds) => {
                for (fold, &term) in folds.iter_mut().zip(terms) {
                    fold.add(&[term], call)?;
                }
            }
            Fold::Position { operator, best, seen } => {
                let is_nan = |x| Compare::Ne.apply(x, x);
                let beats =
                    |x| !is_nan(x) && (is_nan(term) || operator.strict_order().apply(term, x));
                if best.is_none_or(|(extreme, _)| beats(extreme)) {
                    *best = Some((term, *seen));
                }
                *seen += 1;
            }
            Fold::Custom(function, state) => *state = call(function, &[state, terms].concat())?,
        }
        Ok(())
    }

    /// One of the results so far. The position among no terms has none.
    pub fn result(&self, number: usize) -> Option<Scalar> {
        match self {
            Fold::Sum { total, lost, dtype } => Some(Scalar::from_float(*dtype, total + lost)),
            Fold::Operator(_, state) => Some(*state),
            Fold::Each(folds) => folds[number].result(0),
            Fold::Position { best, .. } => {
                best.map(|(term, position)| [position.into(), term][number])
            }
            Fold::Custom(_, state) => Some(state[number]),
        }
    }
}
