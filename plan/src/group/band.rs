//! Finds the columns that a mask such as `j <= i` rules out for a whole tile of rows.
//!
//! It supposes that a column lies so far to one side that every comparison of it with the row is
//! settled, and follows what each value then is. If all such columns give the same values, and
//! folding more of them changes nothing, one of them can stand for the rest.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{
    Binary, DType, Index, Inst, Kernel, MAX_SIZE, Nest, Op, Region, Scalar, Unary, Value, scalar,
};

use super::Member;
use crate::query;

/// With larger factors, the edge of a band could wrap.
const STEEPEST: u64 = 64;

/// The columns that the rows of a tile need.
pub struct Band {
    pub extent: Index,
    /// The counters that run through the columns.
    pub counters: Vec<Value>,
    /// The last masked column on the left and the first on the right, where there is a mask: the
    /// outermost of these functions of the leader's row.
    pub edges: [Vec<Index>; 2],
    /// What masked zeros multiply. If that holds an infinity or NaN, every column counts.
    pub factors: Vec<Factor>,
    /// The integers that the mask compares with. If one is huge, a comparison may wrap.
    pub operands: BTreeSet<Value>,
}

/// Part of a tensor: the start and length along each axis, which may reach beyond it.
#[derive(Clone, PartialEq)]
pub struct Factor {
    pub tensor: Value,
    pub part: Vec<[Index; 2]>,
}

/// What a value is in the masked columns of one row.
#[derive(Clone, PartialEq)]
enum Masked {
    Exactly(Scalar),
    /// This float in them all, or NaN in them all.
    OrNan(Scalar),
    /// The same in them all.
    Even,
    /// This function of the row and the column.
    Linear(Index),
    /// An element of a tensor that every row shares.
    Shared(Factor),
    /// Zero times such an element.
    Nothing(Factor),
    Uneven,
}

impl Masked {
    fn constant(&self) -> Option<Scalar> {
        match *self {
            Masked::Exactly(constant) | Masked::OrNan(constant) => Some(constant),
            _ => None,
        }
    }

    fn float(&self) -> Option<f64> {
        self.constant().filter(|constant| constant.dtype().is_float()).map(Scalar::to_float)
    }

    fn is_even(&self) -> bool {
        matches!(self, Masked::Exactly(_) | Masked::OrNan(_) | Masked::Even)
    }
}

/// The band of `members`, which follow the rows of a tile, readers first.
pub fn band(kernel: &Kernel, definitions: &query::Definitions, members: &[Member]) -> Option<Band> {
    let compares = |member: &Member| {
        let is_index = |value: &Value| kernel.ty(*value).dtype == DType::I64;
        member.nest.region.any(&mut |op| matches!(op, Op::Compare(_, a, _) if is_index(a)))
    };
    if !members.iter().any(compares) || !members.iter().all(Member::has_rows_of_tile) {
        return None;
    }
    let mut constants = FxHashMap::default();
    kernel.body.walk(&mut |inst| {
        if let Op::Const(constant) = inst.op {
            constants.insert(inst.results[0], Masked::Exactly(constant));
        }
    });
    let mut extents = members.iter().filter_map(|member| Some(columns_of(kernel, member)?.1));
    extents.find_map(|extent| {
        let [left, right] = [-1, 1].map(|side| {
            let mut guess = Guess {
                kernel,
                members,
                definitions,
                extent,
                side,
                row: members[0].counter(),
                first_inside: Value(0),
                values: constants.clone(),
                tensors: FxHashMap::default(),
                counters: Vec::new(),
                edges: Vec::new(),
                factors: Vec::new(),
                operands: Vec::new(),
            };
            members.iter().rev().try_for_each(|member| guess.member(member))?;
            Some(guess).filter(|guess| !guess.edges.is_empty())
        });
        let counters = left.as_ref().or(right.as_ref())?.counters.clone();
        let sides = || left.iter().chain(&right);
        let mut factors: Vec<Factor> = sides().flat_map(|guess| guess.factors.clone()).collect();
        factors.dedup();
        let operands = sides().flat_map(|guess| guess.operands.clone()).collect();
        let edges = [left, right].map(|guess| guess.map_or(Vec::new(), |guess| guess.edges));
        Some(Band { extent: extent.clone(), counters, edges, factors, operands })
    })
}

/// The counter and extent of the last axis of a member that may leave some of that out.
fn columns_of<'k>(kernel: &Kernel, member: &Member<'k>) -> Option<(Value, &'k Index)> {
    let Nest { extents, region } = member.nest;
    let last = extents.len() - 1;
    (matches!(member.inst.op, Op::Build(_))
        && !member.escapes
        && member.axis < last
        && query::is_flat(kernel, region))
    .then(|| (region.params[last], &extents[last]))
}

/// Follows values through the columns that lie far to one side.
struct Guess<'a, 'k> {
    kernel: &'a Kernel,
    members: &'a [Member<'k>],
    definitions: &'a query::Definitions,
    extent: &'a Index,
    /// Whether that side is the left, -1, or the right, 1.
    side: i64,
    /// The row of the member that is being followed, and the first value inside it.
    row: Value,
    first_inside: Value,
    values: FxHashMap<Value, Masked>,
    /// What each tensor that leaves columns out would hold there.
    tensors: FxHashMap<Value, Masked>,
    counters: Vec<Value>,
    edges: Vec<Index>,
    factors: Vec<Factor>,
    operands: Vec<Value>,
}

impl Guess<'_, '_> {
    fn member(&mut self, member: &Member) -> Option<()> {
        let region = &member.nest.region;
        (self.row, self.first_inside) = (member.counter(), region.params[0]);
        let columns = columns_of(self.kernel, member).filter(|(_, extent)| *extent == self.extent);
        let column = columns.map(|(column, _)| column);
        let yielded = self.region(region, column)?;
        if column.is_some() {
            // Its counters mean nothing to its readers.
            let stored = |held| if let Masked::Linear(_) = held { Masked::Uneven } else { held };
            self.tensors
                .extend(member.inst.results.iter().copied().zip(yielded.into_iter().map(stored)));
        }
        Some(())
    }

    /// What a region yields. It gives nothing if the region may need a column that is left out.
    fn region(&mut self, region: &Region, column: Option<Value>) -> Option<Vec<Masked>> {
        if let Some(column) = column.filter(|column| region.params.contains(column)) {
            self.counters.push(column);
            self.values.insert(column, Masked::Linear(column.into()));
        }
        for inst in &region.body {
            let results = self.inst(inst, column)?;
            self.values.extend(inst.results.iter().copied().zip(results));
        }
        Some(region.results.iter().map(|&value| self.value(value)).collect())
    }

    fn value(&self, value: Value) -> Masked {
        self.values.get(&value).cloned().unwrap_or(Masked::Even)
    }

    fn inst(&mut self, inst: &Inst, column: Option<Value>) -> Option<Vec<Masked>> {
        let mut is_even = true;
        inst.op.for_each_use(&mut |value| is_even &= self.value(value).is_even());
        let unknown = if is_even { Masked::Even } else { Masked::Uneven };
        let reads_band =
            |region: &Region| query::reads(region, |tensor, _| self.tensors.contains_key(&tensor));
        let known = match &inst.op {
            Op::Read { tensor, indices } if self.tensors.contains_key(tensor) => {
                let (last, others) = indices.split_last()?;
                let strays = &mut |value| !self.value(value).is_even();
                (last.as_value() == Some(column?)).then_some(())?;
                (!others.iter().any(|index| index.any_value(strays))).then_some(())?;
                Some(self.tensors[tensor].clone())
            }
            Op::Read { tensor, indices } => {
                let is_shared = !is_even
                    && *tensor < self.first_inside
                    && !self.members.iter().any(|member| member.inst.results.contains(tensor))
                    && !indices.iter().any(|index| index.mentions(self.row));
                column
                    .filter(|_| is_shared)
                    .map(|column| Masked::Shared(self.factor(*tensor, indices, column)))
            }
            Op::Reduce { nest, combiner } if column.is_none() && reads_band(&nest.region) => {
                (nest.extents == std::slice::from_ref(self.extent)).then_some(())?;
                let terms = self.region(&nest.region, Some(nest.region.params[0]))?;
                for (&op, term) in combiner.operators()?.iter().zip(terms) {
                    match (op, term) {
                        (Binary::Min | Binary::Max | Binary::And | Binary::Or, term)
                            if term.is_even() => {}
                        (Binary::Add, term) if term.float() == Some(0.0) => {}
                        (Binary::Add, Masked::Nothing(factor)) => self.factors.push(factor),
                        _ => return None,
                    }
                }
                None
            }
            Op::If { condition, then, otherwise } => {
                let sides = [self.region(then, column)?, self.region(otherwise, column)?];
                if let Masked::Exactly(truth) = self.value(*condition) {
                    return Some(sides[usize::from(truth.bits() == 0)].clone());
                }
                None
            }
            op if op.regions().is_empty() => self.scalar(op),
            op => {
                let mut uses_band = false;
                op.for_each_use(&mut |value| uses_band |= self.tensors.contains_key(&value));
                (!uses_band).then_some(None)?
            }
        };
        Some(vec![known.unwrap_or(unknown); inst.results.len()])
    }

    /// All that a read may reach as the loops inside its member run.
    fn factor(&self, tensor: Value, indices: &[Index], column: Value) -> Factor {
        let is_fixed = |index: &Index| !index.any_value(&mut |value| value >= self.first_inside);
        let reach = |(index, size): (&Index, &Index)| match index - column {
            _ if is_fixed(index) => [index.clone(), 1.into()],
            start if is_fixed(&start) => [start, self.extent.clone()],
            _ => [Index::ZERO, size.clone()],
        };
        Factor {
            tensor,
            part: indices.iter().zip(&self.kernel.ty(tensor).shape).map(reach).collect(),
        }
    }

    /// An `i64` as an index.
    fn index(&self, value: Value) -> Index {
        match self.value(value) {
            Masked::Linear(index) => index,
            _ => self.definitions.get(&value).cloned().unwrap_or(value.into()),
        }
    }

    /// The sign that `a - b` has far enough to the side, if the row alone says how far that is.
    fn sign(&mut self, a: &Index, b: &Index) -> Option<i64> {
        let column = *self.counters.last()?;
        for (atoms, coefficient) in a.terms().chain(b.terms()) {
            let value = Index::term(atoms, 1).as_value()?;
            let is_outside = value < self.first_inside;
            (is_outside || [self.row, column].contains(&value)).then_some(())?;
            (coefficient.unsigned_abs() <= STEEPEST).then_some(())?;
            self.operands.extend(is_outside.then_some(value));
        }
        let is_small = |index: &&Index| (-MAX_SIZE..=MAX_SIZE).contains(&index.constant_term());
        let (slope, rest) =
            (Some(a).filter(is_small)? - Some(b).filter(is_small)?).linear_in(column)?;
        let slope = slope.as_constant().filter(|slope| slope.abs() == 1)?;
        let edge = (rest * -slope + self.side).with(self.row, &self.members[0].counter().into());
        if !self.edges.contains(&edge) {
            self.edges.push(edge);
        }
        Some(slope * self.side)
    }

    fn scalar(&mut self, op: &Op) -> Option<Masked> {
        use Masked::{Exactly, Linear, Nothing, OrNan, Shared};
        let mut operands = Vec::new();
        op.for_each_operand(&mut |value| operands.push(self.value(value)));
        let is_linear = operands.iter().any(|operand| matches!(operand, Linear(_)));
        let is_zero = |operand: &Masked| operand.float() == Some(0.0);
        let is_infinite = |operand: &Masked| operand.float().is_some_and(f64::is_infinite);
        match (op, operands.as_slice()) {
            (&Op::Const(constant), _) => Some(Exactly(constant)),
            (Op::Index(index), _) if is_linear => {
                Some(Linear(index.substitute(&mut |value| Some(self.index(value)))))
            }
            (Op::Unary(Unary::Abs, _), [Linear(index)]) => {
                Some(Linear(index * self.sign(index, &Index::ZERO)?))
            }
            (&Op::Compare(op, a, b), _) if is_linear => {
                let sign = self.sign(&self.index(a), &self.index(b))?;
                Some(Exactly(op.apply(sign.into(), 0_i64.into()).into()))
            }
            (Op::Select(..), [Exactly(truth), then, otherwise]) => {
                Some(if truth.bits() != 0 { then } else { otherwise }.clone())
            }
            (&Op::Cast(wide, narrow), [shared @ Shared(_)])
                if wide.bytes() > self.kernel.ty(narrow).dtype.bytes() =>
            {
                Some(shared.clone())
            }
            _ if operands.iter().all(|operand| operand.constant().is_some()) => {
                folded(op, &operands)
            }
            (
                Op::Binary(op @ (Binary::And | Binary::Or), ..),
                [Exactly(x), _] | [_, Exactly(x)],
            ) if Some(Unary::Not.apply(*x)) == op.identity(x.dtype()) => Some(Exactly(*x)),
            (Op::Binary(Binary::Mul, ..), [zero, Shared(factor)] | [Shared(factor), zero])
                if is_zero(zero) =>
            {
                Some(Nothing(factor.clone()))
            }
            (&Op::Binary(op, ..), [a, b]) if a.is_even() && b.is_even() => {
                let absorbing = match op {
                    Binary::Mul => [a, b].into_iter().find(|operand| is_zero(operand)),
                    Binary::Add => [a, b].into_iter().find(|operand| is_infinite(operand)),
                    Binary::Div => Some(a).filter(|a| is_zero(a)),
                    Binary::Sub => Some(a).filter(|a| is_infinite(a)),
                    _ => None,
                };
                Some(OrNan(absorbing?.constant()?))
            }
            _ => None,
        }
    }
}

/// `op` on constants.
fn folded(op: &Op, operands: &[Masked]) -> Option<Masked> {
    use Binary::{Add, Div, Max, Min, Mul, Scale, Sub};
    let constants: Vec<Scalar> = operands.iter().filter_map(Masked::constant).collect();
    let (result, passes_nan) = match (op, constants.as_slice()) {
        (Op::Unary(op, _), &[a]) => (op.apply(a), true),
        // A zero may have either sign, which only a division by it would show.
        (Op::Binary(Div, ..), _) if operands[1].float() == Some(0.0) => return None,
        (Op::Binary(op, ..), &[a, b]) => {
            (op.apply(a, b), matches!(op, Add | Sub | Mul | Div | Min | Max | Scale))
        }
        (Op::Fma(..), &[a, b, c]) => (scalar::fma(a, b, c), true),
        (Op::Cast(dtype, _), &[a]) => (scalar::cast(a, *dtype), dtype.is_float()),
        _ => return None,
    };
    match operands.iter().all(|operand| matches!(operand, Masked::Exactly(_))) {
        true => Some(Masked::Exactly(result)),
        false => passes_nan.then_some(Masked::OrNan(result)),
    }
}
