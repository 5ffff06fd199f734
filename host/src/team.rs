//! Runs numbered chunks of work on the calling thread and on the current rayon pool.
//!
//! The caller starts at once and never waits for a helper that has not begun. Each member owns a
//! contiguous share of the chunks, so repeated sweeps find their data in the same core's cache,
//! and takes from the others' shares when its own runs out. Helpers linger briefly after a job,
//! because waking a thread costs more than many kernels do.

use std::cell::{Cell, UnsafeCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long a helper waits for the next job before it returns to the pool.
const LINGER: Duration = Duration::from_micros(100);
/// How long the caller spins on the helpers' last chunks before it sleeps.
const PATIENCE: Duration = Duration::from_millis(2);

/// The work, in instructions, that pays for waking the helpers.
const WAKING_WORK: i64 = 250_000;

// The fields of `Team::state`, from the lowest bits up.
const WORKING: u64 = (1 << 20) - 1;
const OPEN: u64 = 1 << 20;
const CALLER_ASLEEP: u64 = 1 << 21;
const JOB_NUMBER: u64 = 1 << 22;

/// Takes a member's number and a chunk's.
type Job<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// A member's place, on cache lines of its own. Seat 0 is the caller's.
#[derive(Default)]
#[repr(align(128))]
struct Seat {
    next: AtomicUsize,
    end: AtomicUsize,
    /// Whether a helper sits here, or is queued in the pool to do so.
    taken: AtomicBool,
}

struct Team {
    state: AtomicU64,
    /// Written by the caller while no job is open and nobody works; read by those who work.
    job: UnsafeCell<*const Job<'static>>,
    seats: Box<[Seat]>,
    caller: Thread,
}

// SAFETY: `state` orders every access to `job`, whose target is `Sync`.
unsafe impl Sync for Team {}
// SAFETY: as above; no field is tied to a thread.
unsafe impl Send for Team {}

thread_local! {
    /// A thread's pool never changes, so neither does its team's. Taken out while in use.
    static TEAM: Cell<Option<Arc<Team>>> = const { Cell::new(None) };
    /// When this thread last had work to share, and how much it has had since it last paused.
    static BURST: Cell<Option<(Instant, i64)>> = const { Cell::new(None) };
}

/// Whether a job is large enough for helpers who may be asleep, or is one of a burst that is.
pub(crate) fn is_worth_waking(work: i64) -> bool {
    let now = Instant::now();
    let burst = BURST.get().filter(|&(last, _)| now - last < 2 * LINGER);
    let total = burst.map_or(0, |(_, total)| total).saturating_add(work);
    BURST.set(Some((now, total)));
    total >= WAKING_WORK
}

/// Calls `job(member, chunk)` once for each chunk below `chunks`. No two calls at one time have the
/// same `member`, which is below `rayon::current_num_threads()`. `job` must not unwind.
pub(crate) fn run(chunks: usize, job: &Job<'_>) {
    let team = TEAM.try_with(Cell::take).ok().flatten().unwrap_or_else(Team::new);
    team.lead(chunks, job);
    // Fails only while the thread is ending, when there is no next job to keep the team for.
    let _ = TEAM.try_with(|kept| kept.set(Some(team)));
}

/// Where part number `part` starts when `count` things are cut into `parts` nearly equal ones.
pub(crate) fn split(count: usize, parts: usize, part: usize) -> usize {
    part * (count / parts) + part.min(count % parts)
}

impl Team {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            state: AtomicU64::new(0),
            job: UnsafeCell::new(&|_, _| ()),
            seats: (0..rayon::current_num_threads()).map(|_| Seat::default()).collect(),
            caller: thread::current(),
        })
    }

    fn lead(self: &Arc<Self>, chunks: usize, job: &Job<'_>) {
        let members = self.seats.len().min(chunks).max(1);
        let share_start = |seat: usize| split(chunks, members, seat.min(members));
        for (index, seat) in self.seats.iter().enumerate() {
            seat.next.store(share_start(index), Relaxed);
            seat.end.store(share_start(index + 1), Relaxed);
        }
        // SAFETY: no job is open and nobody works, so nobody reads the cell. The borrow's lifetime
        // is erased, but `close` returns only after its last use.
        unsafe { *self.job.get() = std::mem::transmute::<&Job<'_>, &Job<'static>>(job) };
        self.state.fetch_add(JOB_NUMBER + OPEN, SeqCst);

        for seat in 1..members {
            if self.take_seat(seat) {
                let team = Arc::clone(self);
                rayon::spawn(move || team.help(seat));
            }
        }
        self.work(0, job);
        self.close();
    }

    fn take_seat(&self, seat: usize) -> bool {
        let taken = &self.seats[seat].taken;
        !taken.load(SeqCst) && !taken.swap(true, SeqCst)
    }

    fn work(&self, member: usize, job: &Job<'_>) {
        let (before, from_own) = self.seats.split_at(member);
        for seat in from_own.iter().chain(before) {
            let end = seat.end.load(Relaxed);
            while seat.next.load(Relaxed) < end {
                let chunk = seat.next.fetch_add(1, Relaxed);
                if chunk < end {
                    job(member, chunk);
                }
            }
        }
    }

    /// Admits no more helpers, and waits for those at work.
    fn close(&self) {
        let is_done = || self.state.load(Acquire) & WORKING == 0;
        self.state.fetch_and(!OPEN, Relaxed);
        if !spin_until(is_done, PATIENCE) {
            self.state.fetch_or(CALLER_ASLEEP, Relaxed);
            while !is_done() {
                thread::park();
            }
            self.state.fetch_and(!CALLER_ASLEEP, Relaxed);
        }
    }

    fn help(&self, seat: usize) {
        let mut last_job = 0;
        // A thread that the pool had no time for must not hold the pool up now.
        let mut linger =
            if thread::current().id() == self.caller.id() { None } else { Some(Duration::ZERO) };
        let is_new = |state: u64, last_job| state & OPEN != 0 && state / JOB_NUMBER != last_job;
        loop {
            let join = |state| is_new(state, last_job).then_some(state + 1);
            if let Ok(state) = self.state.fetch_update(Acquire, Relaxed, join) {
                last_job = state / JOB_NUMBER;
                // SAFETY: this helper counts as working, so the job is written and still alive.
                self.work(seat, unsafe { &**self.job.get() });
                if self.state.fetch_sub(1, Release) & CALLER_ASLEEP != 0 {
                    self.caller.unpark();
                }
                linger = linger.and(Some(LINGER));
            }
            let has_job = || is_new(self.state.load(SeqCst), last_job);
            if !spin_until(has_job, linger.unwrap_or_default()) {
                self.seats[seat].taken.store(false, SeqCst);
                // A job that opened just now may have counted on this helper.
                if !(has_job() && self.take_seat(seat)) {
                    return;
                }
            }
        }
    }
}

/// Whether `condition` came true within `limit`.
fn spin_until(condition: impl Fn() -> bool, limit: Duration) -> bool {
    let mut start = None;
    loop {
        for _ in 0..64 {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() >= limit {
            return false;
        }
        // The thread that is awaited may need this core.
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use rayon::ThreadPoolBuilder;

    use super::*;

    #[test]
    fn every_chunk_runs_once_and_members_never_overlap() {
        for threads in [1, 2, 5] {
            let pool = ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| {
                for chunks in (0..40).cycle().take(2000) {
                    let runs: Vec<_> = (0..chunks).map(|_| AtomicUsize::new(0)).collect();
                    let busy: Vec<_> = (0..threads).map(|_| AtomicUsize::new(0)).collect();
                    run(chunks, &|member, chunk| {
                        let others = busy[member].fetch_add(1, SeqCst);
                        runs[chunk].fetch_add(1 + others, SeqCst);
                        busy[member].fetch_sub(1, SeqCst);
                    });
                    assert!(runs.iter().all(|count| count.load(SeqCst) == 1));
                }
            });
        }
    }

    #[test]
    fn helpers_join_and_a_slow_one_is_awaited() {
        let pool = ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        let (barrier, finished) = (Barrier::new(3), AtomicUsize::new(0));
        pool.install(|| {
            run(3, &|member, _| {
                barrier.wait();
                thread::sleep(PATIENCE * 3 * member as u32);
                finished.fetch_add(1, SeqCst);
            });
            assert_eq!(finished.load(SeqCst), 3);
        });
    }

    #[test]
    fn a_busy_pool_does_not_delay_the_caller() {
        let pool = ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        let (barrier, total) = (Barrier::new(2), AtomicUsize::new(0));
        pool.broadcast(|thread| {
            barrier.wait();
            if thread.index() == 0 {
                run(10, &|_, chunk| _ = total.fetch_add(chunk, SeqCst));
            }
            barrier.wait();
        });
        assert_eq!(total.load(SeqCst), 45);
    }

    #[test]
    fn a_small_job_after_a_pause_wakes_nobody() {
        assert!(is_worth_waking(WAKING_WORK));
        thread::sleep(3 * LINGER);
        assert!(!is_worth_waking(WAKING_WORK / 10));
    }

    #[test]
    fn jobs_nest() {
        let total = AtomicUsize::new(0);
        run(8, &|_, _| run(8, &|_, chunk| _ = total.fetch_add(chunk, SeqCst)));
        assert_eq!(total.load(SeqCst), 8 * 28);
    }
}
