//! Updates in which several points may write one place.

use tensor_kernel_kir::{Index, Update};

use super::launch::{BLOCK, FULL_LOAD, Seat, USUAL};
use crate::emit::buffers::{Buffer, dense_strides};
use crate::emit::stage::Stage;
use crate::emit::tiles::COUNTER;
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::GpuOp;
use crate::loops::{Binary, Compare, DType, Pure, Scalar, Type, Unary, Var};
use crate::query;
use crate::schedule::gpu::Spread;

/// Added to anything, an `f32` this large gives no subnormal and leaves no trace of one.
const SURELY_NORMAL: f64 = 1e-30;
/// The most places that a block keeps a copy of, and the fewest points for each place that make it pay.
const MOST_COPIED: i64 = 4096;
const FEWEST_IN_CROWD: i64 = 64;
/// How many points a block takes for each place of its copy.
const POINTS_PER_COPY: i64 = 8;

fn adds(op: Binary) -> bool {
    matches!(op, Binary::Add | Binary::Sub | Binary::ContractedAdd)
}

impl Emitter<'_> {
    pub(super) fn scatter(&mut self, stage: &Stage, buffer: &Buffer, update: &Update) {
        match update.combine {
            None => self.write_last(buffer, update),
            Some(op) if op.identity(buffer.dtype).is_some() || op == Binary::Sub => {
                self.report.gpu_stage("a thread for each point, with atomic writes");
                let is_crowded = self.is_crowded(update, buffer.dtype);
                self.either(is_crowded, |emitter, is_crowded| {
                    match is_crowded {
                        true => emitter.accumulate_in_blocks(op, buffer, update),
                        false => emitter.at_each_point(update, |emitter, _| {
                            emitter.accumulate_element(op, buffer, update)
                        }),
                    }
                    Vec::new()
                });
            }
            Some(_) => {
                self.report.gpu_stage("one thread, in order");
                self.on_one_thread(|emitter| emitter.stage(stage));
            }
        }
    }

    /// Whether so many points share so few places that each block should have a copy of them.
    fn is_crowded(&mut self, update: &Update, dtype: DType) -> Var {
        if dtype.bytes() < 4 || self.placement().makes_tensors(&update.nest.region) {
            return self.code.constant(false.into());
        }
        let [places, points] = [&self.kernel.ty(update.target).shape, &update.nest.extents]
            .map(|sizes| self.uniform(&Index::product(sizes)));
        let fewest = self.code.mul(places, self.scheduler.shuffle.pick(FEWEST_IN_CROWD, &[0]));
        let margins = [self.code.sub(MOST_COPIED, places), self.code.sub(points, fewest)];
        self.are_at_least(&[(margins[0], 0), (margins[1], 0), (places, 1)])
    }

    /// Each block accumulates its share of the points in shared memory, and then that into `buffer`.
    fn accumulate_in_blocks(&mut self, op: Binary, buffer: &Buffer, update: &Update) {
        let (shape, dtype) = (&self.kernel.ty(update.target).shape, buffer.dtype);
        let points = Spread::all(&update.nest.region.params, &update.nest.extents);
        let (count, size) = (self.count_of(&points), self.uniform(&Index::product(shape)));
        let each = self.code.max(size, BLOCK);
        let each = self.code.mul(each, self.scheduler.shuffle.pick(POINTS_PER_COPY, &[1]));
        let blocks = self.code.div_ceil(count, each);
        let launched = [self.code.min(blocks, FULL_LOAD / BLOCK), self.code.int(BLOCK)];
        let (merge, bytes) = (if adds(op) { Binary::Add } else { op }, dtype.bytes());
        // Only a negative zero leaves both zeros as they are.
        let nothing = match merge {
            Binary::Add if dtype.is_float() => Scalar::from_float(dtype, -0.0),
            _ => merge.identity(dtype).expect("the operator accumulates"),
        };
        self.launch(launched, USUAL, |emitter, Seat { block, thread }| {
            let room = GpuOp::Shared(MOST_COPIED as usize * bytes);
            let copy =
                Buffer::new(emitter.gpu_op(room, &[], Type::Address), dense_strides(shape), dtype);
            let (own, nothing) =
                (Span { start: thread, end: size }, emitter.code.constant(nothing));
            emitter.step_through(own, BLOCK, |emitter, place| {
                let address = emitter.code.offset(copy.base, place, bytes);
                emitter.code.store(address, nothing);
            });
            emitter.barrier();
            let [first, step] = [block, launched[0]].map(|blocks| emitter.code.mul(blocks, BLOCK));
            let share = Span { start: emitter.code.add(first, thread), end: count };
            emitter.step_through(share, step, |emitter, number| {
                emitter.bind_point(&points, number);
                emitter.scalar_region(&update.nest.region);
                emitter.accumulate_element(op, &copy, update);
            });
            emitter.barrier();
            let target = emitter.address_of(buffer, &[]);
            emitter.step_through(own, BLOCK, |emitter, place| {
                let [from, to] =
                    [copy.base, target].map(|base| emitter.code.offset(base, place, bytes));
                let total = emitter.code.load(from, Type::scalar(dtype));
                emitter.accumulate(merge, to, total);
            });
        });
    }

    /// Accumulates the element that the region of `update` has just yielded.
    fn accumulate_element(&mut self, op: Binary, buffer: &Buffer, update: &Update) {
        let address = self.address_of(buffer, &query::written_indices(update));
        self.accumulate(op, address, self.scalar(query::written_element(update)).only());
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
        if adds(op) {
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
