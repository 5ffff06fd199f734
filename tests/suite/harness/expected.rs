//! Comparing what a kernel did with what it should.

use tensor_kernel_kir::Scalar;
use tensor_kernel_kir::interpret::Tensor;

/// The results and then the final `&mut` arguments, or the message of an error.
pub type Outcome = Result<Vec<Tensor>, String>;

/// How far a float may be off. Any NaN matches any other, and integers are always exact.
#[derive(Clone, Copy)]
pub enum Tolerance {
    /// The same bits, so the same sign of zero.
    Exact,
    /// This fraction of the expected value.
    Relative(f64),
    /// This fraction of the expected value or of 1, whichever is more.
    Scaled(f64),
}

impl Tolerance {
    fn allows(self, got: Scalar, wanted: Scalar) -> bool {
        if got == wanted || !wanted.dtype().is_float() {
            return got == wanted;
        }
        let (got, wanted) = (got.to_float(), wanted.to_float());
        match self {
            _ if !wanted.is_finite() => got.is_nan() && wanted.is_nan(),
            Tolerance::Exact => false,
            Tolerance::Relative(error) => (got - wanted).abs() <= error * wanted.abs(),
            Tolerance::Scaled(error) => (got - wanted).abs() <= error * wanted.abs().max(1.0),
        }
    }
}

pub enum Expected {
    Values(Vec<Tensor>, Tolerance),
    /// An error whose message contains this.
    Failure(String),
    /// As `Failure`, or any values: no result need depend on the bad element.
    PerhapsFailure(&'static str),
}

impl Expected {
    pub fn judge(&self, outcome: &Outcome) -> Result<(), String> {
        match (self, outcome) {
            (Expected::Failure(part), Err(message)) if message.contains(part) => Ok(()),
            (Expected::Failure(part), _) => {
                Err(format!("expected an error with {part:?}, got {outcome:?}"))
            }
            (Expected::PerhapsFailure(part), Err(message)) if message.contains(part) => Ok(()),
            (Expected::PerhapsFailure(_), Ok(_)) => Ok(()),
            (_, Err(message)) => Err(message.clone()),
            (Expected::Values(wanted, tolerance), Ok(got)) => {
                assert_eq!(got.len(), wanted.len());
                got.iter().zip(wanted).enumerate().try_for_each(|(number, (got, wanted))| {
                    compare(got, wanted, *tolerance).map_err(|difference| {
                        format!(
                            "output {number}: {difference}\n     got {got:?}\n  wanted {wanted:?}"
                        )
                    })
                })
            }
        }
    }
}

fn compare(got: &Tensor, wanted: &Tensor, tolerance: Tolerance) -> Result<(), String> {
    if (got.dtype(), got.shape()) != (wanted.dtype(), wanted.shape()) {
        return Err("the types differ".to_owned());
    }
    if got == wanted {
        return Ok(());
    }
    let mut pairs = got.scalars().zip(wanted.scalars()).enumerate();
    match pairs.find(|&(_, (got, wanted))| !tolerance.allows(got, wanted)) {
        Some((position, (got, wanted))) => {
            Err(format!("element {position} is {got}, not {wanted}"))
        }
        None => Ok(()),
    }
}
