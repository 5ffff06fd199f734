//! A kernel's parallel loops.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tensor_kernel_abi::{Context, Status, Task, foreign};

use crate::Description;
use crate::call::{FAILED, Failure, SUCCEEDED, State};
use crate::scratch::{Member, lock};
use crate::team::{self, Job};

/// One run of a loop. Helpers read it from other cores, so it shares no cache line with the stack.
#[repr(align(128))]
struct Loop<'a> {
    kernel: &'a Description<'a>,
    task: Task,
    captures: *const u8,
    chunks: usize,
    batches: usize,
    crew: &'a [Member],
    failed_batch: AtomicUsize,
    failure: Mutex<Option<Box<Failure>>>,
    has_grown: AtomicBool,
}

// SAFETY: threads only read through `captures`, whose values stay unchanged while the loop runs.
unsafe impl Sync for Loop<'_> {}

impl Job for Loop<'_> {
    fn run(&self, member: usize, batch: usize) {
        // Earlier batches still run, so the failure that is reported never depends on timing.
        if batch > self.failed_batch.load(Relaxed) {
            return;
        }
        let mut workspace = lock(&self.crew[member]);
        let mut state = State::new(self.kernel);
        state.workspace = Some(workspace.take().unwrap_or_default());
        state.show_slots();
        state.pool_is_full = self.chunks >= self.crew.len();
        let [first, end] =
            [batch, batch + 1].map(|part| team::split(self.chunks, self.batches, part));
        // SAFETY: the kernel made this task for these captures, and they outlive the loop.
        let status =
            unsafe { (self.task)(state.context(), self.captures, first as i64, end as i64) };
        *workspace = state.workspace;
        if state.has_grown {
            self.has_grown.store(true, Relaxed);
        }
        if status != SUCCEEDED {
            let mut earliest = lock(&self.failure);
            if batch < self.failed_batch.fetch_min(batch, Relaxed) {
                *earliest = state.failure;
            }
        }
    }
}

fn thread_count(state: &State) -> usize {
    if state.pool_is_full { 1 } else { rayon::current_num_threads() }
}

foreign!(
    pub(crate) unsafe fn threads(context: *mut Context, work: i64) -> i64 {
        // SAFETY: compiled code passes the context that it was given.
        let threads = thread_count(unsafe { State::of(context) });
        if threads > 1 && team::is_worth_waking(work) { threads as i64 } else { 1 }
    }
);

foreign!(
    pub(crate) unsafe fn run(
        context: *mut Context,
        task: Task,
        captures: *const u8,
        chunks: i64,
    ) -> Status {
        // SAFETY: compiled code passes the context that it was given.
        let state = unsafe { State::of(context) };
        let threads = if chunks > 1 { thread_count(state) } else { 1 };
        if threads == 1 {
            // SAFETY: the task may share its caller's context.
            return unsafe { task(state.context(), captures, 0, chunks) };
        }

        let (kernel, chunks) = (state.kernel, chunks as usize);
        let workspace = state.workspace();
        workspace.crew.resize_with(threads, Default::default);
        let batches = chunks.min(threads * team::LARGEST_SHARE);
        let job = Loop {
            kernel,
            task,
            captures,
            chunks,
            batches,
            crew: &workspace.crew,
            failed_batch: AtomicUsize::new(usize::MAX),
            failure: Mutex::new(None),
            has_grown: AtomicBool::new(false),
        };
        team::run(batches, &job);

        if job.failed_batch.load(Relaxed) != usize::MAX {
            let failure = lock(&job.failure).take();
            state.failure = failure;
            return FAILED;
        }
        if job.has_grown.load(Relaxed) {
            workspace.level_crew(threads.min(batches));
        }
        SUCCEEDED
    }
);
