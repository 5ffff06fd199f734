//! Device functions: opening one, what it has to itself, how it fails, and its launch.

use std::mem::offset_of;

use tensor_kernel_abi::{
    FailureRecord, GpuHost, LaunchHeader, MOST_REPORTED, Matrix, TENSOR_MAP_BYTES,
};
use tensor_kernel_kir::{Index, SiteId};

use crate::emit::buffers::{Buffer, dense_strides};
use crate::emit::tiles::COUNTER;
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::{Generation, GpuOp, Limits};
use crate::loops::{Binary, Compare, DType, Op, Pure, Scalar, Type, Var};
use crate::schedule::gpu::{Spread, WIDEST_ACCESS};

/// How many threads a block has, unless there is reason for another number.
pub const BLOCK: i64 = 256;
pub const USUAL: Limits = Limits { threads: BLOCK, blocks: None };
/// About how many threads keep a large GPU busy. It is fixed, so that results depend on sizes alone.
pub const FULL_LOAD: i64 = 1 << 18;
/// Threads that run whole loops are often few, so their blocks are small and reach more processors.
const WORKER_BLOCK: i64 = 64;
/// How many bytes the threads of one launch may have for tensors of their own, unless one needs more.
const PRIVATE_BYTES: f64 = 1e9;

/// What is known of the device function that is being built.
#[derive(Default)]
pub struct Thread {
    /// Its number among threads that have tensors of their own, and how many there are.
    worker: Option<[Index; 2]>,
    /// Those tensors, each with what stands for its address until the host has allocated it.
    private: Vec<(Var, DType, Vec<Index>)>,
    has_check: bool,
    /// A loop that runs in whole vectors, so that its counter and extent are multiples of its lanes.
    vector: Option<Spread>,
    /// The address of the launch's tensor maps, if it has any.
    maps: Option<Var>,
}

/// Which thread of a launch this is.
#[derive(Clone, Copy)]
pub struct Seat {
    pub block: Var,
    pub thread: Var,
}

/// The words of an [`abi::Matrix`](Matrix).
pub type MatrixWords = [Var; size_of::<Matrix>() / 8];

/// A device function that is yet to be launched.
struct Built {
    number: usize,
    generation: Generation,
    captures: Vec<Var>,
    private: Vec<(Var, DType, Vec<Index>)>,
}

impl Emitter<'_> {
    fn thread(&mut self) -> &mut Thread {
        self.gpu.thread.as_mut().expect("a device function is open")
    }

    pub fn gpu_op(&mut self, op: GpuOp, operands: &[Var], result: Type) -> Var {
        self.code.push(Op::Gpu(op, operands.to_vec()), &[result])[0]
    }

    pub fn single(&mut self, number: f64) -> Var {
        self.code.constant(Scalar::from_float(DType::F32, number))
    }

    pub fn barrier(&mut self) {
        self.code.push(Op::Gpu(GpuOp::Barrier, Vec::new()), &[]);
    }

    pub fn leave_if(&mut self, condition: Var) {
        self.return_if(condition, |emitter| emitter.success());
    }

    fn header(&mut self, offset: usize, ty: Type) -> Var {
        self.field(self.context, offset, ty)
    }

    fn record_field(&mut self, offset: usize) -> Var {
        let record = self.header(offset_of!(LaunchHeader, record), Type::Address);
        self.code.offset(record, offset as i64, 1)
    }

    fn device_function(
        &mut self,
        limits: Limits,
        generation: Generation,
        body: impl FnOnce(&mut Self, Seat),
    ) -> Built {
        let params = if generation == Generation::Hopper { 3 } else { 2 };
        let open = self.code.open_function(&vec![Type::Address; params]);
        let caller = std::mem::replace(&mut self.context, open.params[0]);
        let version = std::mem::take(&mut self.version);
        let outside = (self.scalars.clone(), self.buffers.clone());
        self.gpu.thread = Some(Thread { maps: open.params.get(2).copied(), ..Thread::default() });
        if self.gpu.may_have_failed {
            // What a failed launch left unwritten may be taken for indices that were checked.
            let failed = self.record_field(offset_of!(FailureRecord, launch));
            let failed = self.code.load(failed, COUNTER);
            let [first, own] =
                [offset_of!(LaunchHeader, first_launch), offset_of!(LaunchHeader, launch)]
                    .map(|offset| self.header(offset, COUNTER));
            let is_of_call = self.code.compare(Compare::Ge, failed, first);
            let is_earlier = self.code.compare(Compare::Lt, failed, own);
            let is_void = self.code.and(is_of_call, is_earlier);
            self.leave_if(is_void);
        }
        self.load_cells();
        let [block, thread] = [GpuOp::Block, GpuOp::Thread].map(|op| self.gpu_op(op, &[], COUNTER));
        let first_block = self.header(offset_of!(LaunchHeader, first_block), COUNTER);
        let block = self.code.add(first_block, block);
        body(self, Seat { block, thread });
        let status = self.success();
        let (number, captures) = self.code.close_gpu_function(open, status, limits, generation);
        (self.context, self.version) = (caller, version);
        (self.scalars, self.buffers) = outside;
        let thread = self.gpu.thread.take().expect("a device function is open");
        self.gpu.may_have_failed |= thread.has_check;
        Built { number, generation, captures, private: thread.private }
    }

    fn start(
        &mut self,
        built: &Built,
        [blocks, threads]: [Var; 2],
        room: i64,
        matrices: &[MatrixWords],
    ) {
        let code = &mut self.code;
        let (module, captures) =
            (code.gpu_module_address(built.generation), code.stack_captures(&built.captures));
        let [number, room, count] =
            [built.number as i64, room, matrices.len() as i64].map(|n| code.int(n));
        let matrices = code.stack_words(matrices.as_flattened());
        let launch =
            code.stack_words(&[module, number, blocks, threads, captures, room, matrices, count]);
        self.try_host(offset_of!(GpuHost, launch), &[launch]);
    }

    /// Runs `body`, which makes no tensors, in every thread of `blocks` blocks.
    pub fn launch(&mut self, size: [Var; 2], limits: Limits, body: impl FnOnce(&mut Self, Seat)) {
        self.launch_for(Generation::Portable, size, limits, body);
    }

    pub fn launch_for(
        &mut self,
        generation: Generation,
        size: [Var; 2],
        limits: Limits,
        body: impl FnOnce(&mut Self, Seat),
    ) {
        let built = self.device_function(limits, generation, body);
        self.start(&built, size, 0, &[]);
    }

    /// As [`Emitter::launch`], for blocks that have `room` bytes, and copy from `matrices` in bulk.
    pub fn launch_on_hopper(
        &mut self,
        (blocks, limits): (Var, Limits),
        room: i64,
        matrices: &[MatrixWords],
        body: impl FnOnce(&mut Self, Seat),
    ) {
        let built = self.device_function(limits, Generation::Hopper, body);
        let size = [blocks, self.code.int(limits.threads)];
        self.start(&built, size, room, matrices);
    }

    pub fn hopper_processors(&mut self) -> Var {
        self.call_host(offset_of!(GpuHost, hopper_processors), &[], COUNTER)
    }

    /// The address of the tensor map of the launch's matrix with this number.
    pub fn tensor_map(&mut self, number: usize) -> Var {
        let maps = self.thread().maps.expect("the function is for Hopper");
        self.code.offset(maps, number as i64, TENSOR_MAP_BYTES)
    }

    pub fn on_one_thread(&mut self, mut body: impl FnMut(&mut Self)) {
        let one = self.code.int(1);
        self.on_threads(one, |emitter, _| body(emitter));
    }

    /// Runs `body`, which may make tensors, for each of `0..count`, on as many threads as memory allows.
    pub fn on_threads(&mut self, count: Var, body: impl FnMut(&mut Self, Var)) {
        let is_single = self.code.as_int(count) == Some(1);
        let stand_in = if is_single { count } else { self.code.stand_in(COUNTER) };
        let limits = Limits { threads: WORKER_BLOCK, blocks: None };
        let mut built = self.device_function(limits, Generation::Portable, |emitter, seat| {
            let first = emitter.code.mul(seat.block, WORKER_BLOCK);
            let own =
                if is_single { emitter.code.int(0) } else { emitter.code.add(first, seat.thread) };
            let is_spare = emitter.code.compare(Compare::Ge, own, stand_in);
            emitter.leave_if(is_spare);
            emitter.thread().worker = Some([own, stand_in].map(|var| emitter.name(var)));
            emitter.step_through(Span { start: own, end: count }, stand_in, body);
        });
        // A size that the thread would have found wrong, or never reached, may be negative here.
        let mut bytes = self.work_over(&[], 1.0);
        for (_, dtype, shape) in &mut built.private {
            for size in shape.iter_mut() {
                let given = self.uniform(size);
                let sane = self.code.max(given, 0);
                *size = self.name(sane);
            }
            let spans = self.wholes(shape);
            let own = self.work_over(&spans, dtype.bytes() as f64);
            bytes = self.code.add(bytes, own);
        }
        let affordable = self.code.div(PRIVATE_BYTES, bytes);
        let affordable = self.code.cast(affordable, DType::I64);
        let most = self.scheduler.shuffle.pick(4 * FULL_LOAD, &[3, FULL_LOAD]);
        let most = self.code.clamp(affordable, 1, most);
        let workers = self.code.clamp(count, 0, most);
        let (mut real, mut buffers) = (vec![(stand_in, workers)], Vec::new());
        for (address, dtype, shape) in &built.private {
            let shape = [shape.clone(), vec![self.name(workers)]].concat();
            buffers.push(self.allocate(*dtype, &shape));
            real.push((*address, buffers[buffers.len() - 1].base));
        }
        for var in &mut built.captures {
            *var =
                real.iter().find(|(stand_in, _)| stand_in == var).map_or(*var, |&(_, real)| real);
        }
        let blocks = self.code.div_ceil(workers, WORKER_BLOCK);
        let threads = self.code.int(if is_single { 1 } else { WORKER_BLOCK });
        self.start(&built, [blocks, threads], 0, &[]);
        buffers.into_iter().for_each(|buffer| self.release(buffer));
    }

    /// A tensor of this thread's own. Those of all threads interleave, so that neighbours share accesses.
    pub fn allocate_private(&mut self, dtype: DType, shape: &[Index]) -> Buffer {
        let base = self.code.stand_in(Type::Address);
        let thread = self.thread();
        let [own, workers] = thread.worker.clone().expect("only workers make tensors");
        thread.private.push((base, dtype, shape.to_vec()));
        let strides = dense_strides(shape).iter().map(|stride| stride * &workers).collect();
        Buffer { offset: own, ..Buffer::new(base, strides, dtype) }
    }

    /// Notes a failed check for the host, unless one is noted already.
    pub fn record_failure(&mut self, site: SiteId, values: &[Var]) -> Var {
        self.thread().has_check = true;
        let failed = self.record_field(offset_of!(FailureRecord, launch));
        let launch = self.header(offset_of!(LaunchHeader, launch), COUNTER);
        let earlier = self.gpu_op(GpuOp::Swap, &[failed, launch], COUNTER);
        let is_first = self.code.compare(Compare::Eq, earlier, 0);
        self.when(is_first, |emitter| {
            let kernel = emitter.header(offset_of!(LaunchHeader, kernel), COUNTER);
            let site = emitter.code.int(site.0.into());
            let shown =
                (offset_of!(FailureRecord, values)..).step_by(8).zip(values.iter().copied());
            let own = [
                (offset_of!(FailureRecord, kernel), kernel),
                (offset_of!(FailureRecord, site), site),
            ];
            for (offset, value) in own.into_iter().chain(shown.take(MOST_REPORTED)) {
                let address = emitter.record_field(offset);
                emitter.code.store(address, value);
            }
        });
        self.success()
    }

    /// Follows an exchange: what came from a thread that had failed and left must not be used.
    pub fn leave_if_launch_failed(&mut self) {
        if self.thread().has_check {
            let failed = self.record_field(offset_of!(FailureRecord, launch));
            let failed = self.gpu_op(GpuOp::Peek, &[failed], COUNTER);
            let own = self.header(offset_of!(LaunchHeader, launch), COUNTER);
            let has_failed = self.code.compare(Compare::Eq, failed, own);
            self.leave_if(has_failed);
        }
    }

    /// Whether whole vectors fill `spread`.
    pub fn is_whole_vectors(&mut self, spread: &Spread) -> Var {
        let extent = self.uniform(&spread.extent);
        let left = self.code.binary(Binary::And, extent, spread.tile.lanes as i64 - 1);
        self.code.compare(Compare::Eq, left, 0)
    }

    /// Says which loop has lanes from here on.
    pub fn assume_whole_vectors(&mut self, spread: Option<&Spread>) {
        self.thread().vector = spread.cloned();
    }

    /// `address`, which is `offset` elements into a buffer, marked as aligned if it is known to be.
    pub fn marked_if_aligned(&mut self, address: Wide, offset: &Index, dtype: DType) -> Wide {
        let Some(vector) = self.gpu.thread.as_ref().and_then(|thread| thread.vector.as_ref())
        else {
            return address;
        };
        let lanes = vector.tile.lanes as i64;
        let is_multiple = |(atoms, coefficient): (&[_], i64)| {
            let has_extent = |(factors, scale): (&[_], i64)| {
                let count = |within: &[_], atom| within.iter().filter(|&own| own == atom).count();
                Index::term(factors, scale) == vector.extent
                    && coefficient % scale == 0
                    && factors.iter().all(|atom| count(atoms, atom) >= count(factors, atom))
            };
            coefficient % lanes == 0
                || Index::term(atoms, 1).as_value() == Some(vector.counter)
                || vector.extent.terms().any(has_extent)
        };
        let offset =
            vector.joined.iter().fold(offset.clone(), |rest, &zero| rest.with(zero, &Index::ZERO));
        if offset.constant_term() % lanes != 0 || !offset.terms().all(is_multiple) {
            return address;
        }
        let bytes = WIDEST_ACCESS.min(vector.tile.lanes * dtype.bytes());
        self.zip([&address], |code, [address]| code.pure(Pure::Aligned(address, bytes)))
    }
}
