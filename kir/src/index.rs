//! Sizes and indices in one canonical form: polynomials over `i64` values.

use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use crate::Value;

/// A sum of products of atoms. Arithmetic wraps, as `i64` does, so equal forms have equal values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Index {
    /// In ascending order of product, with no zero coefficient. A product lists its atoms in
    /// descending order, so the last term starts with the newest atom.
    terms: Vec<(Vec<Atom>, i64)>,
    constant: i64,
}

/// What a polynomial cannot see into. Atoms are ordered by the newest value in them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Atom {
    newest: Value,
    depth: u32,
    operation: Option<Arc<(IndexOp, Index, Index)>>,
}

/// An operation on indices whose operands do not wrap, wherever the result is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum IndexOp {
    /// Wherever the result is used, the dividend is not negative and the divisor is positive.
    /// Elsewhere it may be computed, and gives any value.
    Div,
    /// As `Div`.
    Rem,
    Min,
    Max,
}

impl IndexOp {
    /// The result on numbers. Dividing by zero gives zero.
    pub fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            IndexOp::Div => a.checked_div(b).unwrap_or(0),
            IndexOp::Rem => a.checked_rem(b).unwrap_or(0),
            IndexOp::Min => a.min(b),
            IndexOp::Max => a.max(b),
        }
    }
}

impl Atom {
    /// The value, unless this is an operation.
    pub fn as_value(&self) -> Option<Value> {
        self.operation.is_none().then_some(self.newest)
    }

    /// The operation and its operands, unless this is a value.
    pub fn as_operation(&self) -> Option<(IndexOp, &Index, &Index)> {
        self.operation.as_deref().map(|(op, a, b)| (*op, a, b))
    }

    /// Whether `test` is true of any value in this.
    pub fn any_value(&self, test: &mut dyn FnMut(Value) -> bool) -> bool {
        match self.as_operation() {
            Some((_, a, b)) => a.any_value(test) || b.any_value(test),
            None => test(self.newest),
        }
    }
}

impl Index {
    /// The polynomial with no terms.
    pub const ZERO: Index = Index { terms: Vec::new(), constant: 0 };

    /// `op(a, b)`, simplified only where that needs no facts; see [`crate::Facts::operation`].
    pub fn operation(op: IndexOp, a: Index, b: Index) -> Index {
        let symmetric = matches!(op, IndexOp::Min | IndexOp::Max);
        match (op, a.as_constant(), b.as_constant()) {
            (_, Some(a), Some(b)) => return op.apply(a, b).into(),
            (IndexOp::Div, _, Some(1)) => return a,
            (IndexOp::Rem, _, Some(1)) | (IndexOp::Div | IndexOp::Rem, Some(0), _) => {
                return Index::ZERO;
            }
            _ if symmetric && a == b => return a,
            _ => {}
        }
        let (a, b) = if symmetric && a < b { (b, a) } else { (a, b) };
        let atoms = || a.atoms().chain(b.atoms());
        let newest = atoms().map(|atom| atom.newest).max().expect("one side is not constant");
        let depth = 1 + atoms().map(|atom| atom.depth).max().unwrap_or(0);
        Atom { newest, depth, operation: Some(Arc::new((op, a, b))) }.into()
    }

    /// The product of `factors`.
    pub fn product<'a>(factors: impl IntoIterator<Item = &'a Index>) -> Index {
        factors.into_iter().fold(1.into(), |product, factor| product * factor)
    }

    /// `coefficient` times the product of `atoms`, which are in the order that [`Index::terms`] gives.
    pub fn term(atoms: &[Atom], coefficient: i64) -> Index {
        if atoms.is_empty() || coefficient == 0 {
            return coefficient.into();
        }
        Index { terms: vec![(atoms.to_vec(), coefficient)], constant: 0 }
    }

    /// Each product of atoms with its coefficient, oldest first, leaving out the constant.
    pub fn terms(&self) -> impl DoubleEndedIterator<Item = (&[Atom], i64)> {
        self.terms.iter().map(|(atoms, coefficient)| (atoms.as_slice(), *coefficient))
    }

    /// The term that has no atoms.
    pub fn constant_term(&self) -> i64 {
        self.constant
    }

    /// The number, if there are no atoms.
    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The atom, if this is nothing else.
    pub fn as_atom(&self) -> Option<&Atom> {
        match self.terms.as_slice() {
            [(atoms, 1)] if atoms.len() == 1 && self.constant == 0 => Some(&atoms[0]),
            _ => None,
        }
    }

    /// The value, if this is nothing else.
    pub fn as_value(&self) -> Option<Value> {
        self.as_atom()?.as_value()
    }

    /// The outermost atoms, with repeats.
    pub fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.terms.iter().flat_map(|(atoms, _)| atoms)
    }

    /// Whether `test` is true of any value in this, at any depth.
    pub fn any_value(&self, test: &mut dyn FnMut(Value) -> bool) -> bool {
        self.atoms().any(|atom| atom.any_value(test))
    }

    /// Visits each value in this, at any depth and with repeats.
    pub fn for_each_value(&self, visit: &mut dyn FnMut(Value)) {
        self.any_value(&mut |value| {
            visit(value);
            false
        });
    }

    /// Whether `value` is in this, at any depth.
    pub fn mentions(&self, value: Value) -> bool {
        self.any_value(&mut |other| other == value)
    }

    /// How many atoms it takes to write this out.
    pub fn weight(&self) -> usize {
        let inner =
            |atom: &Atom| atom.as_operation().map_or(0, |(_, a, b)| a.weight() + b.weight());
        self.atoms().map(|atom| 1 + inner(atom)).sum()
    }

    /// Splits this into `factor * atom + rest`, where no term of `rest` has the atom.
    pub fn factor(&self, atom: &Atom) -> (Index, Index) {
        let mut factor = Index::ZERO;
        let mut rest = Index::from(self.constant);
        for (atoms, coefficient) in &self.terms {
            match atoms.iter().position(|other| other == atom) {
                Some(position) => {
                    let mut others = atoms.clone();
                    others.remove(position);
                    factor.add_term(others, *coefficient);
                }
                None => rest.terms.push((atoms.clone(), *coefficient)),
            }
        }
        (factor, rest)
    }

    /// Splits this into `slope * variable + offset`, if neither part then mentions the variable.
    pub fn linear_in(&self, variable: Value) -> Option<(Index, Index)> {
        let (slope, offset) = self.factor(&variable.into());
        (!slope.mentions(variable) && !offset.mentions(variable)).then_some((slope, offset))
    }

    /// Replaces each outermost atom.
    pub fn map_atoms(&self, replace: &mut dyn FnMut(&Atom) -> Index) -> Index {
        if let Some(atom) = self.as_atom() {
            return replace(atom);
        }
        self.terms().fold(self.constant.into(), |sum, (atoms, coefficient)| {
            sum + atoms.iter().fold(Index::from(coefficient), |term, atom| term * replace(atom))
        })
    }

    /// Replaces the values for which `replace` gives something, at any depth.
    pub fn substitute(&self, replace: &mut dyn FnMut(Value) -> Option<Index>) -> Index {
        self.map_atoms(&mut |atom| match atom.as_operation() {
            Some((op, a, b)) => Index::operation(op, a.substitute(replace), b.substitute(replace)),
            None => replace(atom.newest).unwrap_or_else(|| atom.clone().into()),
        })
    }

    /// Replaces one value, at any depth.
    pub fn with(&self, variable: Value, replacement: &Index) -> Index {
        self.substitute(&mut |value| (value == variable).then(|| replacement.clone()))
    }

    /// The `i64` that this wraps to, given its values.
    pub fn evaluate(&self, value_of: &dyn Fn(Value) -> i64) -> i64 {
        self.terms().fold(self.constant, |sum, (atoms, coefficient)| {
            let factors = atoms.iter().map(|atom| match atom.as_operation() {
                Some((op, a, b)) => op.apply(a.evaluate(value_of), b.evaluate(value_of)),
                None => value_of(atom.newest),
            });
            sum.wrapping_add(factors.fold(coefficient, i64::wrapping_mul))
        })
    }

    /// The sum of the magnitudes of the coefficients. While the bounds of a sum or a product stay
    /// below 2^63, none of its coefficients wraps.
    pub fn coefficient_bound(&self) -> u128 {
        let coefficients = self.terms().map(|(_, coefficient)| coefficient);
        coefficients.chain([self.constant]).map(|c| u128::from(c.unsigned_abs())).sum()
    }

    /// Writes this with the given names for its values.
    pub fn display(&self, name: &dyn Fn(Value) -> String) -> String {
        let atom_text = |atom: &Atom| match atom.as_operation() {
            None => name(atom.newest),
            Some((op, a, b)) => {
                let operand = |x: &Index| match x.as_atom().is_some() || x.terms.is_empty() {
                    true => x.display(name),
                    false => format!("({})", x.display(name)),
                };
                match op {
                    IndexOp::Div => format!("({} / {})", operand(a), operand(b)),
                    IndexOp::Rem => format!("({} % {})", operand(a), operand(b)),
                    IndexOp::Min => format!("min({}, {})", a.display(name), b.display(name)),
                    IndexOp::Max => format!("max({}, {})", a.display(name), b.display(name)),
                }
            }
        };
        let constant =
            (self.constant != 0 || self.terms.is_empty()).then_some((&[][..], self.constant));
        let mut terms: Vec<_> = self.terms().chain(constant).collect();
        terms.sort_by_key(|&(_, coefficient)| coefficient < 0);
        let mut text = String::new();
        for (atoms, coefficient) in terms {
            text += match (text.is_empty(), coefficient < 0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            let magnitude = coefficient.unsigned_abs();
            let number = (magnitude != 1 || atoms.is_empty()).then(|| magnitude.to_string());
            let factors: Vec<_> =
                number.into_iter().chain(atoms.iter().rev().map(atom_text)).collect();
            text += &factors.join(" * ");
        }
        text
    }

    fn add_term(&mut self, atoms: Vec<Atom>, coefficient: i64) {
        if atoms.is_empty() {
            self.constant = self.constant.wrapping_add(coefficient);
            return;
        }
        match self.terms.binary_search_by(|(other, _)| other.cmp(&atoms)) {
            Ok(position) => {
                let sum = self.terms[position].1.wrapping_add(coefficient);
                self.terms[position].1 = sum;
                if sum == 0 {
                    self.terms.remove(position);
                }
            }
            Err(position) if coefficient != 0 => self.terms.insert(position, (atoms, coefficient)),
            Err(_) => {}
        }
    }

    fn add_scaled(mut self, other: &Index, scale: i64) -> Index {
        for (atoms, coefficient) in &other.terms {
            self.add_term(atoms.clone(), coefficient.wrapping_mul(scale));
        }
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(scale));
        self
    }

    fn times(&self, other: &Index) -> Index {
        let mut product = Index::ZERO.add_scaled(self, other.constant);
        for (right, scale) in &other.terms {
            product.add_term(right.clone(), self.constant.wrapping_mul(*scale));
            for (left, coefficient) in &self.terms {
                let mut atoms = [left.as_slice(), right].concat();
                atoms.sort_by(|a, b| b.cmp(a));
                product.add_term(atoms, coefficient.wrapping_mul(*scale));
            }
        }
        product
    }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Index {
        Index { terms: Vec::new(), constant }
    }
}

impl From<Value> for Atom {
    fn from(value: Value) -> Atom {
        Atom { newest: value, depth: 0, operation: None }
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Index {
        Index { terms: vec![(vec![atom], 1)], constant: 0 }
    }
}

/// The value as an opaque atom; [`crate::Builder::index_of`] looks into it.
impl From<Value> for Index {
    fn from(value: Value) -> Index {
        Atom::from(value).into()
    }
}

impl From<&Index> for Index {
    fn from(index: &Index) -> Index {
        index.clone()
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $body:expr;)*) => {$(
        impl<Other: Into<Index>> $trait<Other> for Index {
            type Output = Index;
            fn $method(self, other: Other) -> Index {
                let body: fn(Index, &Index) -> Index = $body;
                body(self, &other.into())
            }
        }

        impl<Other: Into<Index>> $trait<Other> for &Index {
            type Output = Index;
            fn $method(self, other: Other) -> Index {
                self.clone().$method(other)
            }
        }
    )*};
}

arithmetic! {
    Add add |a, b| a.add_scaled(b, 1);
    Sub sub |a, b| a.add_scaled(b, -1);
    Mul mul |a, b| a.times(b);
}

impl Neg for &Index {
    type Output = Index;
    fn neg(self) -> Index {
        Index::ZERO.add_scaled(self, -1)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.display(&|value| value.to_string()))
    }
}
