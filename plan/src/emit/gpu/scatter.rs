//! Updates in which several points may write one place.

use tensor_kernel_kir::{Index, Update};

use crate::emit::Emitter;
use crate::emit::buffers::Buffer;
use crate::emit::stage::Stage;
use crate::emit::tiles::COUNTER;
use crate::emit::wide::Wide;
use crate::loops::gpu::GpuOp;
use crate::loops::{Binary, Compare, DType, Pure, Scalar, Type, Unary, Var};
use crate::query;
use crate::schedule::gpu::Spread;

/// Added to anything, an `f32` this large gives no subnormal and leaves no trace of one.
const SURELY_NORMAL: f64 = 1e-30;

impl Emitter<'_> {
    pub(super) fn scatter(&mut self, stage: &Stage, buffer: &Buffer, update: &Update) {
        let indices = query::written_indices(update);
        let element = |emitter: &Self| emitter.scalar(query::written_element(update)).only();
        match update.combine {
            None => self.write_last(buffer, update),
            Some(op) if op.identity(buffer.dtype).is_some() || op == Binary::Sub => {
                self.report.gpu_stage("a thread for each point, with atomic writes");
                self.at_each_point(update, |emitter, _| {
                    let address = emitter.address_of(buffer, &indices);
                    emitter.accumulate(op, address, element(emitter));
                });
            }
            Some(_) => {
                self.report.gpu_stage("one thread, in order");
                self.on_one_thread(|emitter| emitter.stage(stage));
            }
        }
    }

    /// Runs the region of `update` at each point, then `body` on the point's number.
    fn at_each_point(&mut self, update: &Update, mut body: impl FnMut(&mut Self, Var)) {
        let points = Spread::all(&update.nest.region.params, &update.nest.extents);
        let count = self.count_of(&points);
        self.on_threads(count, |emitter, number| {
            emitter.bind_point(&points, number);
            emitter.scalar_region(&update.nest.region);
            body(emitter, number);
        });
    }

    fn address_of(&mut self, buffer: &Buffer, indices: &[Index]) -> Var {
        let offset = self.uniform(&buffer.at(indices).offset);
        self.code.offset(buffer.base, offset, buffer.dtype.bytes())
    }

    /// Of the points that write one place, only the last does. Two launches find out which that is.
    fn write_last(&mut self, buffer: &Buffer, update: &Update) {
        self.report.gpu_stage("a thread for each point; of those that collide, the last writes");
        let indices = query::written_indices(update);
        let last = self.allocate(DType::I64, &self.kernel.ty(update.target).shape);
        for op in [GpuOp::Swap, GpuOp::Atomic(Binary::Max)] {
            self.at_each_point(update, |emitter, number| {
                let address = emitter.address_of(&last, &indices);
                emitter.gpu_op(op, &[address, number], COUNTER);
            });
        }
        self.at_each_point(update, |emitter, number| {
            let last = emitter.load(&last, &indices).only();
            let is_last = emitter.code.compare(Compare::Eq, last, number);
            emitter.when(is_last, |emitter| emitter.write(buffer, update));
        });
        self.release(last);
    }

    /// Combines `value` into memory that other threads may be changing.
    fn accumulate(&mut self, mut op: Binary, address: Var, mut value: Var) {
        let (ty, dtype) = (self.code.ty(value), self.code.dtype(value));
        if op == Binary::Sub {
            value = self.code.pure(Pure::Unary(Unary::Neg, value));
        }
        if let Binary::Sub | Binary::ContractedAdd = op {
            op = Binary::Add;
        }
        let has_instruction = match (dtype, op) {
            (DType::F32, Binary::Add) => {
                let size = self.code.pure(Pure::Unary(Unary::Abs, value));
                let least = self.code.constant(Scalar::from_float(dtype, SURELY_NORMAL));
                self.code.compare(Compare::Ge, size, least)
            }
            (DType::F64, Binary::Add) => self.code.constant(true.into()),
            _ => self
                .code
                .constant((dtype.is_integer() && dtype.bytes() >= 4 && op != Binary::Mul).into()),
        };
        self.either(has_instruction, |emitter, has_instruction| {
            match has_instruction {
                true => drop(emitter.gpu_op(GpuOp::Atomic(op), &[address, value], ty)),
                false => emitter.accumulate_by_retrying(op, address, value),
            }
            Vec::new()
        });
    }

    fn accumulate_by_retrying(&mut self, op: Binary, address: Var, value: Var) {
        let dtype = self.code.dtype(value);
        let bits = if dtype == DType::Bool { DType::U8 } else { dtype.unsigned() };
        let seen = self.gpu_op(GpuOp::Peek, &[address], Type::scalar(bits));
        self.do_while(&[seen.into()], |emitter, seen: Vec<Wide>| {
            let (seen, word) = (seen[0].only(), emitter.code.cast(seen[0].only(), DType::I64));
            let old = emitter.scalar_of_word(word, dtype);
            let new = emitter.combine(op, &old.into(), &value.into()).only();
            let new = emitter.encode_word(new);
            let new = emitter.code.cast(new, bits);
            let changes = emitter.code.compare(Compare::Ne, new, seen);
            let found = emitter.unless_skipped(changes, &[seen.into()], |emitter| {
                vec![
                    emitter
                        .gpu_op(GpuOp::CompareSwap, &[address, seen, new], Type::scalar(bits))
                        .into(),
                ]
            });
            let again = emitter.code.compare(Compare::Ne, found[0].only(), seen);
            (found, again)
        });
    }
}
