//! Scalar operations, arguments, checks and control flow.

use std::rc::Rc;

use super::lifetimes::{Lifetimes, Step};
use super::{Argument, Host, Stop, Tensor};
use crate::{
    Condition, Index, Inst, Kernel, Loop, MAX_SIZE, Op, Piece, Region, Scalar, SiteId, Value,
    scalar,
};

/// What a value holds at the moment.
#[derive(Clone)]
pub(super) enum Held {
    Nothing,
    Scalar(Scalar),
    Tensor(Rc<Tensor>),
}

impl From<Tensor> for Held {
    fn from(tensor: Tensor) -> Held {
        match tensor.shape() {
            [] => Held::Scalar(tensor.get(0)),
            _ => Held::Tensor(Rc::new(tensor)),
        }
    }
}

impl Held {
    pub fn scalar(&self) -> Scalar {
        let Held::Scalar(scalar) = self else { unreachable!("verified to be a scalar in scope") };
        *scalar
    }

    fn into_tensor(self) -> Tensor {
        match self {
            Held::Tensor(tensor) => Rc::unwrap_or_clone(tensor),
            other => other.scalar().into(),
        }
    }
}

pub(super) struct Machine<'a> {
    pub kernel: &'a Kernel,
    arguments: &'a [Argument],
    host: &'a mut dyn Host,
    values: Vec<Held>,
}

pub(super) fn fault<T>(reason: String) -> Result<T, Stop> {
    Err(Stop::Fault(reason))
}

impl<'a> Machine<'a> {
    pub fn new(kernel: &'a Kernel, arguments: &'a [Argument], host: &'a mut dyn Host) -> Self {
        Machine { kernel, arguments, host, values: vec![Held::Nothing; kernel.types.len()] }
    }

    pub fn run(mut self) -> Result<Vec<Tensor>, Stop> {
        let (body, mut results) = (&self.kernel.body, Vec::new());
        self.region(body, &Lifetimes::of(self.kernel, body, &[]), &mut results)?;
        Ok(results.into_iter().map(Held::into_tensor).collect())
    }

    pub fn set(&mut self, value: Value, held: Held) {
        self.values[value.0 as usize] = held;
    }

    pub fn set_all(&mut self, values: &[Value], held: impl IntoIterator<Item = Held>) {
        values.iter().zip(held).for_each(|(&value, held)| self.set(value, held));
    }

    pub fn release(&mut self, values: &[Value]) {
        values.iter().for_each(|&value| self.set(value, Held::Nothing));
    }

    fn held(&self, value: Value) -> Held {
        self.values[value.0 as usize].clone()
    }

    pub fn scalar(&self, value: Value) -> Scalar {
        self.values[value.0 as usize].scalar()
    }

    pub fn tensor(&self, value: Value) -> &Rc<Tensor> {
        let Held::Tensor(tensor) = &self.values[value.0 as usize] else {
            unreachable!("verified to be a tensor in scope")
        };
        tensor
    }

    fn index(&self, index: &Index) -> i64 {
        index.evaluate(&|value| self.scalar(value).bits() as i64)
    }

    pub fn sizes(&self, sizes: &[Index]) -> Result<Vec<usize>, Stop> {
        let size = |size| match self.index(size) {
            length @ 0..=MAX_SIZE => Ok(length as usize),
            length => fault(format!("the size {size} is {length}")),
        };
        sizes.iter().map(size).collect()
    }

    /// The row-major position of an element of `tensor`.
    pub fn position(
        &self,
        tensor: Value,
        indices: impl Iterator<Item = i64>,
    ) -> Result<usize, Stop> {
        let mut axes = indices.zip(self.tensor(tensor).shape());
        axes.try_fold(0_usize, |position, (index, &size)| match (0..size as i64).contains(&index) {
            true => Ok(position.wrapping_mul(size).wrapping_add(index as usize)),
            false => fault(format!("unchecked index {index} into an axis of {size} of {tensor}")),
        })
    }

    /// Runs a region whose parameters are set, and leaves what it yields in `yielded`.
    pub fn region(
        &mut self,
        region: &Region,
        lifetimes: &Lifetimes,
        yielded: &mut Vec<Held>,
    ) -> Result<(), Stop> {
        yielded.clear();
        self.release(&lifetimes.on_entry);
        for (inst, step) in region.body.iter().zip(&lifetimes.steps) {
            self.instruction(inst, step)?;
            self.release(&step.late);
            self.release(&step.unused);
        }
        yielded.extend(region.results.iter().map(|&value| self.held(value)));
        self.release(&lifetimes.on_exit);
        Ok(())
    }

    fn instruction(&mut self, inst: &Inst, step: &Step) -> Result<(), Stop> {
        let at = |value: &Value| self.scalar(*value);
        let result = match &inst.op {
            Op::Const(constant) => *constant,
            Op::Index(index) => self.index(index).into(),
            Op::Unary(op, x) => op.apply(at(x)),
            Op::Binary(op, a, b) => op.apply(at(a), at(b)),
            Op::Compare(op, a, b) => op.apply(at(a), at(b)).into(),
            Op::Fma(a, b, c) => scalar::fma(at(a), at(b), at(c)),
            Op::Select(condition, a, b) => at(if at(condition).bits() != 0 { a } else { b }),
            Op::Cast(dtype, x) => scalar::cast(at(x), *dtype),
            Op::Bitcast(dtype, x) => Scalar::from_bits(*dtype, at(x).bits()),
            Op::Read { tensor, indices } => {
                let position =
                    self.position(*tensor, indices.iter().map(|index| self.index(index)))?;
                self.tensor(*tensor).get(position)
            }
            Op::ArgumentSize { param, items, axis } => match self.argument(*param, items)? {
                Argument::List(list) => (list.len() as i64).into(),
                Argument::Tensor(tensor) => (tensor.shape()[*axis] as i64).into(),
            },
            Op::Check { condition, unless_empty, site, shown } => {
                let passes =
                    self.holds(condition) || unless_empty.iter().any(|e| self.index(e) <= 0);
                return if passes { Ok(()) } else { Err(self.failure(*site, shown)) };
            }
            _ => return self.compound(inst, step),
        };
        self.set(inst.results[0], Held::Scalar(result));
        Ok(())
    }

    /// An instruction that may give tensors, or any number of values.
    fn compound(&mut self, inst: &Inst, step: &Step) -> Result<(), Stop> {
        let literal = |scalars: &mut dyn Iterator<Item = Scalar>| {
            let ty = self.kernel.ty(inst.results[0]);
            Ok(vec![Tensor::from_scalars(ty.dtype, &self.sizes(&ty.shape)?, scalars).into()])
        };
        let results = match &inst.op {
            Op::Argument { param, items } => match self.argument(*param, items)? {
                Argument::Tensor(tensor) => vec![tensor.clone().into()],
                Argument::List(_) => unreachable!("verified to pick from every list"),
            },
            Op::Table(scalars) => literal(&mut scalars.iter().copied())?,
            Op::Literal(values) => literal(&mut values.iter().map(|&value| self.scalar(value)))?,
            Op::Build(nest) => self.build(nest, &inst.results, step)?,
            Op::Reduce { nest, combiner } => self.reduce(nest, combiner, step)?,
            Op::Scan { nest, axis, combiner } => {
                self.scan(nest, *axis, combiner, &inst.results, step)?
            }
            Op::Update(update) => vec![self.update(update, step)?],
            Op::If { condition, then, otherwise } => {
                let (side, mut yielded) =
                    (usize::from(self.scalar(*condition).bits() == 0), Vec::new());
                self.region([then, otherwise][side], &step.regions[side], &mut yielded)?;
                yielded
            }
            Op::Loop(repeat) => self.repeat(repeat, step)?,
            Op::Extern { function, arguments } => {
                let arguments: Vec<_> = arguments.iter().map(|&value| self.scalar(value)).collect();
                let result = self.host.call_extern(&self.kernel.externs[*function], &arguments)?;
                result.into_iter().map(Held::Scalar).collect()
            }
            Op::Print { site, values } => {
                let values: Vec<_> =
                    values.iter().map(|&value| self.held(value).into_tensor()).collect();
                self.host.print(&self.kernel.sites[site.0 as usize], &values);
                Vec::new()
            }
            scalar => unreachable!("{scalar:?} gives one scalar"),
        };
        self.set_all(&inst.results, results);
        inst.results.iter().try_for_each(|&value| self.confirm_shape(value))
    }

    /// Compiled code takes a value's shape from its type, so the two must agree.
    fn confirm_shape(&self, value: Value) -> Result<(), Stop> {
        let declared = self.sizes(&self.kernel.ty(value).shape)?;
        match &self.values[value.0 as usize] {
            Held::Tensor(tensor) if tensor.shape() != declared => {
                fault(format!("{value} has the shape {:?}, not {declared:?}", tensor.shape()))
            }
            _ => Ok(()),
        }
    }

    fn argument(&self, param: usize, items: &[Index]) -> Result<&'a Argument, Stop> {
        let declared = &self.kernel.params[param];
        let pick = |argument: &'a Argument, item| match argument {
            Argument::List(list) => list.get(self.index(item) as usize),
            Argument::Tensor(_) => None,
        };
        let fits = |argument: &&Argument| match argument {
            Argument::List(_) => items.len() < declared.lists,
            Argument::Tensor(tensor) => {
                let given = (tensor.dtype(), tensor.shape().len(), items.len());
                given == (declared.dtype, declared.rank, declared.lists)
            }
        };
        let found = items.iter().try_fold(&self.arguments[param], pick).filter(fits);
        found.ok_or_else(|| {
            Stop::Fault(format!("`{}` is missing or of another type", declared.name))
        })
    }

    fn repeat(&mut self, repeat: &Loop, step: &Step) -> Result<Vec<Held>, Stop> {
        let mut carried: Vec<_> = repeat.initial.iter().map(|&value| self.held(value)).collect();
        self.release(&step.early);
        for counter in 0..repeat.extent.as_ref().map_or(i64::MAX, |extent| self.index(extent)) {
            self.set(repeat.region.params[0], Held::Scalar(counter.into()));
            self.set_all(&repeat.region.params[1..], carried.drain(..));
            self.region(&repeat.region, &step.regions[0], &mut carried)?;
            if repeat.exits && carried.pop().is_some_and(|exit| exit.scalar().bits() != 0) {
                break;
            }
        }
        Ok(carried)
    }

    fn holds(&self, condition: &Condition) -> bool {
        match condition {
            Condition::True(value) => self.scalar(*value).bits() != 0,
            Condition::InRange { index, length } => {
                (0..self.index(length)).contains(&self.index(index))
            }
            Condition::Equal(a, b) => self.index(a) == self.index(b),
            Condition::Size(size) => {
                self.magnitude(size) < 1 << 62 && (0..=MAX_SIZE).contains(&self.index(size))
            }
            Condition::Exact(index) => self.magnitude(index) < 1 << 63,
        }
    }

    /// The sum of the magnitudes of the terms, saturated.
    fn magnitude(&self, index: &Index) -> u64 {
        let terms = index.terms().map(|(atoms, coefficient)| {
            let factors = atoms.iter().map(|atom| self.index(&atom.clone().into()));
            factors.map(i64::unsigned_abs).fold(coefficient.unsigned_abs(), u64::saturating_mul)
        });
        terms.fold(index.constant_term().unsigned_abs(), u64::saturating_add)
    }

    fn failure(&self, site: SiteId, shown: &[Index]) -> Stop {
        let dtypes =
            self.kernel.sites[site.0 as usize].message.iter().filter_map(|piece| match piece {
                Piece::Value { dtype, .. } => Some(*dtype),
                Piece::Text(_) => None,
            });
        let values = dtypes
            .zip(shown)
            .map(|(dtype, bits)| Scalar::from_bits(dtype, self.index(bits) as u64));
        Stop::Failure { site, values: values.collect() }
    }
}
