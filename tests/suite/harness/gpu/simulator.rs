//! A GPU made of the checking interpreter. The kernel's host code is the real thing.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::Mutex;

use tensor_kernel_abi::{self as abi, FailureKind, FailureRecord, LaunchHeader};
use tensor_kernel_jit::{Code, Device, Driver, Error, GpuJit, Options, Target};
use tensor_kernel_kir::Kernel;
use tensor_kernel_plan::loops::gpu::GpuFunction;

use super::block::{Launch, run_block};
use super::memory::Memory;

const CAPACITY: usize = 1 << 28;
/// So few that small products give a block several tiles.
const PROCESSORS: u64 = 2;
/// The most shared memory that a block of Hopper can ask for.
const LARGEST_ROOM: u64 = 227 * 1024;

thread_local! {
    /// How many launches this thread has simulated.
    pub static LAUNCHES: Cell<usize> = const { Cell::new(0) };
}

struct Simulator {
    functions: Vec<GpuFunction>,
    tables: Vec<u64>,
    memory: Mutex<Memory>,
}

/// A kernel, and a device that can run only that.
pub fn simulate(kernel: &Kernel, options: &Options) -> (GpuJit, Device) {
    let mut program = tensor_kernel_plan::lower(kernel, Target::Cuda, options);
    let mut memory = Memory::default();
    let tables = program.tables.iter().map(|table| memory.holding(table.to_vec())).collect();
    let functions = program.gpu.take().map_or(Vec::new(), |module| {
        module.tables.values().for_each(|&table| program.tables[table] = [0].into());
        module.functions
    });
    let bytes = tensor_kernel_compiler::compile_loops(program, Target::X86Baseline).unwrap();
    // SAFETY: this is the kernel's host code, and the device has its functions.
    let jit = unsafe { GpuJit::with_code(kernel, Code::map(&bytes, Target::Cuda).unwrap()) };
    (jit, Device::new(Box::new(Simulator { functions, tables, memory: memory.into() })).unwrap())
}

impl Simulator {
    fn with<T>(&self, work: impl FnOnce(&mut Memory) -> Result<T, String>) -> Result<T, Error> {
        let done = work(&mut self.memory.lock().unwrap());
        done.map_err(|problem| {
            Error::of_device(FailureKind::Device, format!("simulator: {problem}"))
        })
    }
}

// SAFETY: each allocation starts at a multiple of a large power of two, and every access is checked.
unsafe impl Driver for Simulator {
    fn allocate(&self, bytes: usize) -> Result<Option<u64>, Error> {
        self.with(|memory| Ok((bytes <= CAPACITY).then(|| memory.allocate(bytes))))
    }

    unsafe fn free(&self, address: u64) {
        self.memory.lock().unwrap().free(address);
    }

    unsafe fn write(&self, to: u64, from: &[u8]) -> Result<(), Error> {
        self.with(|memory| memory.bytes(to, from.len()).map(|to| to.copy_from_slice(from)))
    }

    unsafe fn clear(&self, at: u64, bytes: usize) -> Result<(), Error> {
        self.with(|memory| memory.bytes(at, bytes).map(|bytes| bytes.fill(0)))
    }

    unsafe fn read(&self, to: *mut u8, from: u64, bytes: usize) -> Result<(), Error> {
        self.with(|memory| {
            // SAFETY: the caller has room for this many.
            memory.bytes(from, bytes).map(|from| unsafe { to.copy_from(from.as_ptr(), bytes) })
        })
    }

    fn hopper_processors(&self) -> u64 {
        PROCESSORS
    }

    fn load(&self, _: &CStr, number: usize, _: u64) -> Result<u64, Error> {
        Ok(number as u64)
    }

    unsafe fn launch(
        &self,
        number: u64,
        blocks: u32,
        header: &LaunchHeader,
        launch: &abi::Launch,
    ) -> Result<(), Error> {
        LAUNCHES.set(LAUNCHES.get() + 1);
        let &abi::Launch { threads, captures, room, matrices, matrix_count, .. } = launch;
        // SAFETY: the host code has laid out this many.
        let matrices = unsafe { std::slice::from_raw_parts(matrices, matrix_count as usize) };
        let GpuFunction { function, captures: words, limits, .. } =
            &self.functions[number as usize];
        let params = [
            (std::ptr::from_ref(header).cast(), size_of::<LaunchHeader>()),
            (captures.cast(), 8 * words),
            (matrices.as_ptr().cast(), 0),
        ];
        self.with(|memory| {
            if !(1..=limits.threads).contains(&(threads as i64)) || room > LARGEST_ROOM {
                return Err(format!(
                    "function {number} cannot have {threads} threads and {room} bytes"
                ));
            }
            let params = params.map(|(from, bytes): (*const u8, _)| {
                let mut copy = vec![0; bytes];
                // SAFETY: the header has no padding, and the host code has laid out this many captures.
                unsafe { from.copy_to(copy.as_mut_ptr(), bytes) };
                memory.holding(copy)
            });
            let unordered = header.record..header.record + size_of::<FailureRecord>() as u64;
            let launch = Launch {
                function,
                threads: threads as usize,
                params,
                room: room as usize,
                matrices,
                tables: &self.tables,
                unordered,
            };
            memory.begin_launch();
            let ran = (0..blocks.into()).try_for_each(|block| run_block(&launch, memory, block));
            params.into_iter().for_each(|param| memory.free(param));
            ran.map_err(|problem| format!("in function {number}, {problem}"))
        })
    }
}
