//! A kernel's parallel loops.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tensor_kernel_abi::{Context, Status, Task};

use crate::call::{FAILED, SUCCEEDED, State};
use crate::scratch::lock;
use crate::team;

/// Chunks are handed out in at most this many batches per thread: enough to even out the load, and
/// few enough for claiming them to cost nothing.
const BATCHES_PER_THREAD: usize = 64;

/// The values that a task reads, which stay unchanged while it runs.
struct Captures(*const u8);

// SAFETY: threads only read through it.
unsafe impl Sync for Captures {}

fn thread_count(state: &State) -> usize {
    if state.pool_is_full { 1 } else { rayon::current_num_threads() }
}

pub(crate) unsafe extern "C" fn threads(context: *mut Context, work: i64) -> i64 {
    // SAFETY: compiled code passes the context that it was given.
    let threads = thread_count(unsafe { State::of(context) });
    if threads > 1 && team::is_worth_waking(work) { threads as i64 } else { 1 }
}

pub(crate) unsafe extern "C" fn run(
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

    let (kernel, captures, chunks) = (state.kernel, &Captures(captures), chunks as usize);
    let workspace = state.workspace();
    if workspace.crew.len() < threads {
        workspace.crew.resize_with(threads, Default::default);
    }
    let crew = &workspace.crew;
    let batches = chunks.min(threads * BATCHES_PER_THREAD);
    let (failed_batch, failure) = (AtomicUsize::new(usize::MAX), Mutex::new(None));
    let has_grown = AtomicBool::new(false);

    team::run(batches, &|member, batch| {
        // Earlier batches still run, so the failure that is reported never depends on timing.
        if batch > failed_batch.load(Relaxed) {
            return;
        }
        let mut workspace = lock(&crew[member].0);
        let mut state = State::new(kernel);
        state.workspace = Some(workspace.take().unwrap_or_default());
        state.show_slots();
        state.pool_is_full = chunks >= threads;
        let [first, end] = [batch, batch + 1].map(|part| team::split(chunks, batches, part) as i64);
        // SAFETY: the kernel made this task for these captures, and they live until `run` returns.
        let status = unsafe { task(state.context(), captures.0, first, end) };
        *workspace = state.workspace;
        if state.has_grown {
            has_grown.store(true, Relaxed);
        }
        if status != SUCCEEDED {
            let mut earliest = lock(&failure);
            if batch < failed_batch.fetch_min(batch, Relaxed) {
                *earliest = state.failure;
            }
        }
    });

    if failed_batch.into_inner() != usize::MAX {
        state.failure = lock(&failure).take();
        return FAILED;
    }
    if has_grown.into_inner() {
        workspace.level_crew(threads.min(batches));
    }
    SUCCEEDED
}
