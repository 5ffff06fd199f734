//! Counts a call's floating-point operations from the sizes of its arguments.

use std::collections::HashMap;

use tensor_kernel_kir::interpret::Argument;
use tensor_kernel_kir::{Combiner, DType, Index, Inst, Kernel, Op, Region, Unary, Value};

/// At how many points a loop is counted if its iterations differ in length.
const SAMPLES: i64 = 32;

/// How many the fused kernel does, unless that depends on the elements. A multiply-add counts as two,
/// and a branch as its cheaper side.
pub fn count(kernel: &Kernel, arguments: &[Argument]) -> Option<f64> {
    let kernel = &tensor_kernel_plan::fused(kernel, tensor_kernel_plan::Target::X86Baseline);
    Counter { kernel, arguments, known: HashMap::new() }.region(&kernel.body)
}

struct Counter<'a> {
    kernel: &'a Kernel,
    arguments: &'a [Argument],
    /// Sizes, integer arguments and counters.
    known: HashMap<Value, i64>,
}

impl Counter<'_> {
    fn evaluate(&self, index: &Index) -> Option<i64> {
        let is_unknown = index.any_value(&mut |value| !self.known.contains_key(&value));
        (!is_unknown).then(|| index.evaluate(&|value| self.known[&value]))
    }

    fn integer(&self, op: &Op) -> Option<i64> {
        let argument = |param: usize, items: &[Index]| {
            items.iter().try_fold(&self.arguments[param], |argument, item| match argument {
                Argument::List(items) => items.get(self.evaluate(item)? as usize),
                Argument::Tensor(_) => None,
            })
        };
        match op {
            Op::Const(constant) => Some(constant.to_int() as i64),
            Op::Index(index) => self.evaluate(index),
            Op::Cast(DType::I64, value) => self.known.get(value).copied(),
            Op::ArgumentSize { param, items, axis } => Some(match argument(*param, items)? {
                Argument::List(items) => items.len() as i64,
                Argument::Tensor(tensor) => tensor.shape()[*axis] as i64,
            }),
            Op::Argument { param, items } => match argument(*param, items)? {
                Argument::Tensor(tensor) if tensor.shape().is_empty() => {
                    Some(tensor.get(0).to_int() as i64)
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn is_float(&self, value: Option<&Value>) -> bool {
        value.is_some_and(|&value| self.kernel.ty(value).dtype.is_float())
    }

    fn region(&mut self, region: &Region) -> Option<f64> {
        region.body.iter().map(|inst| self.inst(inst)).sum()
    }

    fn inst(&mut self, inst: &Inst) -> Option<f64> {
        if let [result] = inst.results[..] {
            match self.integer(&inst.op).filter(|_| self.kernel.ty(result).dtype.is_integer()) {
                Some(number) => self.known.insert(result, number),
                None => self.known.remove(&result),
            };
        }
        let one = f64::from(self.is_float(inst.results.first()));
        match &inst.op {
            Op::Fma(..) => Some(2.0),
            Op::Binary(..) | Op::Unary(Unary::Sqrt, _) => Some(one),
            Op::If { then, otherwise, .. } => Some(self.region(then)?.min(self.region(otherwise)?)),
            Op::Build(nest) => self.repeated(&nest.extents, &nest.region, 0.0),
            Op::Update(update) => {
                let combining = if update.combine.is_some() { one } else { 0.0 };
                self.repeated(&update.nest.extents, &update.nest.region, combining)
            }
            Op::Reduce { nest, combiner } | Op::Scan { nest, combiner, .. } => {
                let folding = match combiner {
                    Combiner::Custom { function, .. } => self.region(function)?,
                    _ => f64::from(self.is_float(nest.region.results.first())),
                };
                self.repeated(&nest.extents, &nest.region, folding)
            }
            Op::Loop(repeat) => {
                let extent = repeat.extent.clone().filter(|_| !repeat.exits)?;
                self.repeated(&[extent], &repeat.region, 0.0)
            }
            _ => Some(0.0),
        }
    }

    /// The count for a loop that does `extra` besides its region at each point.
    fn repeated(&mut self, extents: &[Index], region: &Region, extra: f64) -> Option<f64> {
        let Some((extent, inner)) = extents.split_last() else {
            return Some(self.region(region)? + extra);
        };
        let (length, counter) = (self.evaluate(extent)?.max(0), region.params[inner.len()]);
        if let Some(each) = self.repeated(inner, region, extra) {
            return Some(each * length as f64);
        }
        let samples = length.min(SAMPLES);
        let total: Option<f64> = (0..samples)
            .map(|sample| {
                let middle = (sample as f64 + 0.5) / samples as f64 * length as f64;
                self.known.insert(counter, middle as i64);
                self.repeated(inner, region, extra)
            })
            .sum();
        self.known.remove(&counter);
        Some(total? * length as f64 / samples.max(1) as f64)
    }
}
