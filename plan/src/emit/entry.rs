//! The kernel's own region: its arguments, its results, and the checks that precede any write.

use std::mem::offset_of;

use rustc_hash::FxHashSet;
use tensor_kernel_abi::{Host, parameter_words};
use tensor_kernel_kir::{Index, Inst, Kernel, Op, Value};

use super::Emitter;
use super::buffers::{Buffer, dense_strides};
use super::lifetimes::Lifetimes;
use super::sources::Unconverted;
use super::tiles::COUNTER;
use super::wide::Wide;
use crate::layout::Layout;
use crate::loops::{Compare, Type, Var};
use crate::query;

/// An array of the caller's, and the buffer that the kernel uses for it.
pub struct Staged {
    callers: Buffer,
    /// The caller's own memory if its layout will do, and otherwise scratch.
    working: Buffer,
    is_copy: Var,
}

/// Splits the kernel's instructions into those that depend on sizes and scalar arguments alone,
/// which run first, and the rest.
fn preamble(kernel: &Kernel) -> (Vec<&Inst>, Vec<&Inst>) {
    let mut late: FxHashSet<Value> = FxHashSet::default();
    let (mut has_printed, mut has_late_check) = (false, false);
    kernel.body.body.iter().partition(|inst| {
        let mut is_early = !query::makes_tensors(kernel, inst) && !matches!(inst.op, Op::Table(_));
        inst.op.for_each_use(&mut |value| is_early &= !late.contains(&value));
        let is_heard = inst.op.any(&mut |op| matches!(op, Op::Print { .. } | Op::Extern { .. }));
        // A late check may be all that makes it safe to pick an item of a list, or to loop.
        let needs_checks = inst.op.any(&mut |op| match op {
            Op::ArgumentSize { items, .. } | Op::Argument { items, .. } => !items.is_empty(),
            op => matches!(op, Op::Loop(_)),
        });
        let must_wait = is_heard
            || (has_printed && query::has_effects(kernel, &inst.op))
            || (needs_checks && has_late_check);
        is_early &= !must_wait;
        has_printed |= is_heard;
        if !is_early {
            late.extend(&inst.results);
            has_late_check |= inst.op.any(&mut |op| matches!(op, Op::Check { .. }));
        }
        is_early
    })
}

impl Emitter<'_> {
    pub fn kernel_body(&mut self) {
        let kernel = self.kernel;
        let (early, rest) = preamble(kernel);
        let known: Vec<Value> = early.iter().flat_map(|inst| &inst.results).copied().collect();
        let mut lifetimes = self.instructions(&early, &known, Lifetimes::default());
        let tensors = kernel
            .results()
            .iter()
            .enumerate()
            .filter(|(_, result)| !kernel.ty(**result).is_scalar());
        let is_known = |emitter: &Self, result: Value| {
            !kernel
                .ty(result)
                .shape
                .iter()
                .any(|size| size.any_value(&mut |value| !emitter.scalars.contains_key(&value)))
        };
        let (known, unknown): (Vec<_>, Vec<_>) =
            tensors.partition(|&(_, &result)| is_known(self, result));
        let mut outputs: Vec<(Value, Staged)> = known
            .into_iter()
            .map(|(number, &result)| (result, self.result(number, result)))
            .collect();
        for (result, staged) in &outputs {
            lifetimes.destinations.insert(*result, staged.working.borrowed());
        }
        self.instructions(&rest, &kernel.body.results, lifetimes);
        outputs.extend(
            unknown.into_iter().map(|(number, &result)| (result, self.result(number, result))),
        );
        for (param, value) in kernel.written().filter(|&(_, value)| !kernel.ty(value).is_scalar()) {
            let staged = self.lent.remove(&param).unwrap_or_else(|| {
                let callers = self.argument_buffer(param, &[]);
                Staged {
                    working: callers.clone(),
                    callers,
                    is_copy: self.code.constant(false.into()),
                }
            });
            outputs.push((value, staged));
        }
        let homes: Vec<_> =
            outputs.iter().map(|(value, staged)| (*value, staged.working.borrowed())).collect();
        self.move_home(&homes);
        for (value, Staged { callers, working, is_copy }) in &outputs {
            self.when(*is_copy, |emitter| emitter.copy(callers, working, &kernel.ty(*value).shape));
        }
        let results = kernel.results().iter().enumerate();
        let results = results.filter(|&(_, &value)| kernel.ty(value).is_scalar());
        let results = results.map(|(number, &value)| (self.result_word(number), value));
        let written = kernel.written().filter(|&(_, value)| kernel.ty(value).is_scalar());
        let written = written.map(|(param, value)| (self.first_word(param), value));
        for (word, value) in results.chain(written).collect::<Vec<_>>() {
            let (address, bits) = (
                self.code.offset(self.arguments, word as i64, 8),
                self.encode_word(self.scalars[&value].only()),
            );
            self.code.store(address, bits);
        }
    }

    fn first_word(&self, param: usize) -> usize {
        self.kernel.params[..param]
            .iter()
            .map(|param| parameter_words(param.rank, param.lists))
            .sum()
    }

    fn result_word(&self, number: usize) -> usize {
        let earlier = self.kernel.results()[..number].iter();
        let earlier = earlier.map(|&result| parameter_words(self.kernel.ty(result).rank(), 0));
        self.first_word(self.kernel.params.len()) + earlier.sum::<usize>()
    }

    /// Gives `load` the address of the words of a parameter, or of an item of it.
    fn with_words(
        &mut self,
        number: usize,
        items: &[Index],
        load: impl Fn(&mut Self, Var) -> Var,
    ) -> Wide {
        let param = &self.kernel.params[number];
        let mut words: Wide =
            self.code.offset(self.arguments, self.first_word(number) as i64, 8).into();
        for (depth, item) in items.iter().enumerate() {
            let (item, bytes) =
                (self.index(item), 8 * parameter_words(param.rank, param.lists - depth - 1));
            words = self.zip([&words, &item], |code, [words, item]| {
                let list = code.load(words, Type::Address);
                code.offset(list, item, bytes)
            });
        }
        load(self, words.only()).into()
    }

    pub fn argument_size(&mut self, param: usize, items: &[Index], axis: usize) -> Wide {
        let word = if items.len() < self.kernel.params[param].lists { 1 } else { 1 + axis };
        self.with_words(param, items, |emitter, words| emitter.code.load_word(words, word, COUNTER))
    }

    fn argument_buffer(&mut self, number: usize, items: &[Index]) -> Buffer {
        let (param, words) =
            (&self.kernel.params[number], self.with_words(number, items, |_, words| words));
        self.described_buffer(words.only(), param.rank, param.dtype)
    }

    fn described_buffer(&mut self, words: Var, rank: usize, dtype: crate::loops::DType) -> Buffer {
        let stride = |axis| {
            let stride = self.code.load_word(words, 1 + rank + axis, COUNTER);
            self.name(stride)
        };
        let strides = (0..rank).map(stride).collect();
        Buffer::new(self.code.load(words, Type::Address), strides, dtype)
    }

    pub fn argument(
        &mut self,
        value: Value,
        number: usize,
        items: &[Index],
        lifetimes: &mut Lifetimes,
    ) {
        let (param, ty) = (&self.kernel.params[number], self.kernel.ty(value));
        if ty.is_scalar() {
            let scalar = self.with_words(number, items, |emitter, words| {
                emitter.decode_word(words, 0, ty.dtype)
            });
            return self.bind(&[value], vec![scalar]);
        }
        let layout = self.layouts.get(&value).copied().unwrap_or_default();
        let callers = self.argument_buffer(number, items);
        if self.unconverted.contains_key(&value) {
            let (assumed, differs) = self.assume(&callers, &ty.shape, layout);
            self.unconverted.insert(value, Some(Unconverted { callers, differs }));
            self.buffers.insert(value, assumed);
            return;
        }
        let staged = self.stage_array(callers, &ty.shape, layout);
        self.when(staged.is_copy, |emitter| {
            emitter.copy(&staged.working, &staged.callers, &ty.shape)
        });
        if param.mutable {
            self.own(value, staged.working.borrowed(), lifetimes);
            self.lent.insert(number, staged);
        } else {
            self.buffers.insert(value, staged.working);
        }
    }

    fn result(&mut self, number: usize, value: Value) -> Staged {
        let ty = self.kernel.ty(value);
        let sizes: Vec<Var> = ty.shape.iter().map(|size| self.uniform(size)).collect();
        let words = self.code.offset(self.arguments, self.result_word(number) as i64, 8);
        let address = self.code.load(words, COUNTER);
        let mut is_missing = self.code.compare(Compare::Eq, address, 0);
        for (axis, &size) in sizes.iter().enumerate() {
            let given = self.code.load_word(words, 1 + axis, COUNTER);
            let differs = self.code.compare(Compare::Ne, given, size);
            is_missing = self.code.or(is_missing, differs);
        }
        self.when(is_missing, |emitter| {
            let (number, sizes) =
                (emitter.code.int(number as i64), emitter.code.stack_words(&sizes));
            emitter.try_host(offset_of!(Host, result), &[number, words, sizes]);
        });
        let callers = self.described_buffer(words, ty.rank(), ty.dtype);
        let layout = Layout::usual(ty).max(self.layouts.get(&value).copied().unwrap_or_default());
        self.stage_array(callers, &ty.shape, layout)
    }

    fn stage_array(&mut self, callers: Buffer, shape: &[Index], layout: Layout) -> Staged {
        if self.is_skeleton() {
            let callers = Buffer { strides: dense_strides(shape), ..callers };
            let is_copy = self.code.constant(false.into());
            return Staged { working: callers.clone(), callers, is_copy };
        }
        let (assumed, is_copy) = self.assume(&callers, shape, layout);
        if self.code.as_int(is_copy) == Some(0) {
            return Staged { callers, working: assumed, is_copy };
        }
        let scratch = self.allocate_if(is_copy, callers.dtype, shape);
        Staged { callers, working: self.one_of(is_copy, &scratch, &assumed), is_copy }
    }

    /// The caller's buffer were it in `layout`, and whether it is in another.
    fn assume(&mut self, callers: &Buffer, shape: &[Index], layout: Layout) -> (Buffer, Var) {
        let mut assumed = callers.clone();
        let mut is_other = self.code.constant(false.into());
        for (axis, wanted) in
            dense_strides(shape).into_iter().enumerate().skip(shape.len() - layout.dense_axes)
        {
            let [size, stride, expected] =
                [&shape[axis], &callers.strides[axis], &wanted].map(|index| self.uniform(index));
            let (matters, differs) = (
                self.code.compare(Compare::Gt, size, 1),
                self.code.compare(Compare::Ne, stride, expected),
            );
            let wrong = self.code.and(matters, differs);
            is_other = self.code.or(is_other, wrong);
            assumed.strides[axis] = wanted;
        }
        (assumed, is_other)
    }
}
