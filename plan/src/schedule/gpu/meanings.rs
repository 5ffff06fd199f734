//! Tells which values of several nests are the same at one point, and sees a softmax among them.

use std::f64::consts::E;

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{
    Binary, Combiner, DType, Index, Inst, Kernel, Nest, Op, Region, Scalar, Value, scalar,
};

use crate::query;

/// The library's `exp` holds its argument to no less than this range.
const EXP_RANGE: f64 = 150.0;

/// Of values that mean the same, one is the *name* of all.
pub struct Meanings<'k> {
    kernel: &'k Kernel,
    /// The name of the counter along a row.
    column: Value,
    length: Index,
    /// Whether one of the loops around what is being taken in is the column.
    is_along_row: bool,
    names: FxHashMap<Value, Value>,
    /// What each name computes from other names, and the reverse.
    ops: FxHashMap<Value, Op>,
    computed: FxHashMap<Op, Value>,
    /// For each tensor that has been taken in: where it must be read, and the name of the element there.
    tensors: FxHashMap<Value, (Vec<Index>, Value)>,
}

impl<'k> Meanings<'k> {
    pub fn new(kernel: &'k Kernel, column: Value, length: Index) -> Meanings<'k> {
        let (names, ops, computed, tensors) = Default::default();
        let mut meanings =
            Meanings { kernel, column, length, is_along_row: false, names, ops, computed, tensors };
        kernel.body.walk(&mut |inst| {
            if let Op::Const(_) = inst.op {
                meanings.add(inst);
            }
        });
        meanings
    }

    pub fn name(&self, value: Value) -> Value {
        self.names.get(&value).copied().unwrap_or(value)
    }

    pub fn op(&self, name: Value) -> Option<&Op> {
        self.ops.get(&name)
    }

    /// Takes in a build whose point, given as indices, is the one in question. It fails unless the build
    /// only computes, and reads the tensors that have been taken in at that same point.
    pub fn add_build(&mut self, build: &Inst, point: Vec<Index>) -> Option<()> {
        let (Op::Build(nest), &[tensor]) = (&build.op, build.results.as_slice()) else {
            return None;
        };
        self.is_along_row = point.contains(&self.column.into());
        for (&counter, index) in nest.region.params.iter().zip(&point) {
            match index.as_value() {
                Some(name) => self.names.extend([(counter, name)]),
                None => self.define(counter, Op::Const(0_i64.into())),
            }
        }
        let element = self.add_region(&nest.region)?.results[0];
        self.kernel.ty(element).is_scalar().then_some(())?;
        self.tensors.insert(tensor, (point, element));
        Some(())
    }

    /// Takes in a region, and gives one that only yields the names of its results.
    fn add_region(&mut self, region: &Region) -> Option<Region> {
        region.body.iter().try_for_each(|inst| self.add(inst))?;
        let results = region.results.iter().map(|&value| self.name(value)).collect();
        Some(Region { results, ..Region::default() })
    }

    fn add(&mut self, inst: &Inst) -> Option<()> {
        let &[result] = inst.results.as_slice() else { return None };
        let renamed = |index: &Index| {
            index.substitute(&mut |value| match self.constant(self.name(value)) {
                Some(constant) => Some((constant.bits() as i64).into()),
                None => Some(self.name(value).into()),
            })
        };
        let op = match &inst.op {
            Op::Index(index) => Op::Index(renamed(index)),
            Op::Read { tensor, indices } => {
                let indices: Vec<Index> = indices.iter().map(renamed).collect();
                if let Some((point, element)) = self.tensors.get(tensor) {
                    let element = Some(*element).filter(|_| indices == *point)?;
                    self.names.insert(result, element);
                    return Some(());
                }
                Op::Read { tensor: *tensor, indices }
            }
            Op::If { condition, then, otherwise } => Op::If {
                condition: self.name(*condition),
                then: self.add_region(then)?,
                otherwise: self.add_region(otherwise)?,
            },
            Op::Reduce { nest, combiner: combiner @ Combiner::Operator(_) } => {
                let (mut params, outside) = (nest.region.params.clone(), self.is_along_row);
                if !self.is_along_row && nest.extents == [self.length.clone()] {
                    self.names.insert(params[0], self.column);
                    (params, self.is_along_row) = (vec![self.column], true);
                }
                let region = Region { params, ..self.add_region(&nest.region)? };
                self.is_along_row = outside;
                Op::Reduce {
                    nest: Nest { extents: nest.extents.clone(), region },
                    combiner: combiner.clone(),
                }
            }
            op => query::with_operands(op, |value| self.name(value))?,
        };
        self.define(result, op);
        Some(())
    }

    fn define(&mut self, value: Value, op: Op) {
        let name = *self.computed.entry(op.clone()).or_insert(value);
        self.names.insert(value, name);
        self.ops.insert(name, op);
    }

    pub fn constant(&self, name: Value) -> Option<Scalar> {
        if let Op::Const(constant) = self.op(name)? { Some(*constant) } else { None }
    }

    pub fn depends_on(&self, name: Value, source: Value) -> bool {
        let (mut pending, mut seen) = (vec![name], FxHashSet::default());
        while let Some(name) = pending.pop() {
            if let Some(op) = self.op(name).filter(|_| seen.insert(name)) {
                op.for_each_use(&mut |operand| pending.push(operand));
            }
        }
        seen.contains(&source)
    }

    /// What a float was before it was converted to other types of float, as long as `passes` them.
    fn converted_from(&self, name: Value, passes: fn(DType, DType) -> bool) -> Value {
        match self.op(name) {
            Some(&Op::Cast(to, source))
                if to.is_float()
                    && self.kernel.ty(source).dtype.is_float()
                    && passes(self.kernel.ty(source).dtype, to) =>
            {
                self.converted_from(source, passes)
            }
            _ => name,
        }
    }

    pub fn unrounded(&self, name: Value) -> Value {
        self.converted_from(name, |_, _| true)
    }

    /// The operands of `op`, if that gives `name` but for conversions.
    pub fn operands(&self, op: Binary, name: Value) -> Option<[Value; 2]> {
        match *self.op(self.unrounded(name))? {
            Op::Binary(own, a, b) if own == op => Some([a, b]),
            _ => None,
        }
    }

    /// The term that `op` folds along the row, if that gives `name` but for conversions.
    pub fn folded(&self, op: Binary, name: Value) -> Option<Value> {
        let Op::Reduce { nest, combiner } = self.op(self.unrounded(name))? else { return None };
        (*combiner == Combiner::Operator(op) && nest.region.params == [self.column])
            .then(|| nest.region.results[0])
    }

    /// `x`, if `name` is `exp(x)` but for conversions. The library's functions alone scale by powers of
    /// two, and of those that scale a polynomial of a clamped number only `exp` gives e at one.
    pub fn exponent(&self, name: Value) -> Option<Value> {
        let ([polynomial, power], mut clamped) = (self.operands(Binary::Scale, name)?, None);
        let [fraction, power] = [polynomial, power].map(|part| self.at_one(part, &mut clamped));
        let is_e = (Binary::Scale.apply(fraction?, power?).to_float() - E).abs() < 1e-5;
        let [raised, high] = self.operands(Binary::Min, clamped?)?;
        let [argument, low] = self.operands(Binary::Max, raised)?;
        let [high, low] = [self.constant(high)?, self.constant(low)?].map(Scalar::to_float);
        (is_e && high >= EXP_RANGE && low <= -EXP_RANGE).then_some(argument)
    }

    /// The value of a polynomial where its only variable, which this finds, is one.
    fn at_one(&self, name: Value, variable: &mut Option<Value>) -> Option<Scalar> {
        let mut at_one = |name| self.at_one(name, variable);
        match *self.op(name)? {
            Op::Const(constant) => Some(constant),
            Op::Fma(a, b, c) => Some(scalar::fma(at_one(a)?, at_one(b)?, at_one(c)?)),
            Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul), a, b) => {
                Some(op.apply(at_one(a)?, at_one(b)?))
            }
            _ => (*variable.get_or_insert(name) == name)
                .then(|| Scalar::from_float(self.kernel.ty(name).dtype, 1.0)),
        }
    }

    /// The reduction `max(x)`, if `name` is `exp(x - max(x))` along the row but for conversions.
    pub fn peak_below(&self, name: Value) -> Option<Value> {
        let [score, peak] = self.operands(Binary::Sub, self.exponent(name)?)?;
        let exact = |name| self.converted_from(name, |from, to| from.bytes() < to.bytes());
        let term = self.folded(Binary::Max, peak)?;
        (exact(term) == exact(score)).then(|| self.unrounded(peak))
    }

    /// The reduction `max(x)`, if `name` is an element of `softmax(x)` along the row but for conversions.
    pub fn peak_of_softmax(&self, name: Value) -> Option<Value> {
        let by_reciprocal = |[weight, reciprocal]: [Value; 2]| {
            let [one, total] = self.operands(Binary::Div, reciprocal)?;
            (self.constant(self.unrounded(one))?.to_float() == 1.0).then_some([weight, total])
        };
        let [weight, total] = self.operands(Binary::Div, name).or_else(|| {
            let [a, b] = self.operands(Binary::Mul, name)?;
            by_reciprocal([a, b]).or_else(|| by_reciprocal([b, a]))
        })?;
        let term = self.folded(Binary::Add, total)?;
        self.peak_below(weight).filter(|_| self.unrounded(term) == self.unrounded(weight))
    }
}
