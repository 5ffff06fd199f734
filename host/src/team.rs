//! Runs numbered batches of work on the calling thread and on the current rayon pool.
//!
//! The caller posts a job, starts on it at once, and waits only for batches that others have claimed.
//! Each member owns a contiguous share of the batches, so repeated sweeps find their data in the same
//! core's cache, and takes from the far ends of the others' shares when its own runs out. Helpers
//! linger briefly after a job, because waking a thread costs more than many kernels do.

use std::cell::{Cell, UnsafeCell};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long a helper waits for the next job before it returns to the pool.
const LINGER: Duration = Duration::from_micros(100);
/// How long a helper goes on from job to job, so that the pool's other work gets its turn.
const TERM: Duration = Duration::from_millis(20);
/// How long the caller spins on the helpers' last batches before it sleeps.
const PATIENCE: Duration = Duration::from_millis(2);
/// How long a thread spins before it offers its core to another, which it may be waiting for.
const SPIN: Duration = Duration::from_micros(8);

/// The work, in instructions, that pays for waking the helpers. From a deep sleep that takes the caller
/// about 25 µs, and they arrive after 90.
const WAKING_WORK: i64 = 600_000;
/// How many helpers each member wakes. Every one costs it a system call.
const FAN_OUT: usize = 3;

/// The most batches in a share: enough to even out the load, and few enough for claiming them to cost
/// nothing.
pub(crate) const LARGEST_SHARE: usize = 64;

// A notice holds a job's number, and below it the number of batches. A seat's claims hold a job's
// number, and below it how many batches are gone from each end of the share.
const JOB: u64 = 1 << 24;
const FROM_BACK: u64 = 1 << 12;
const FROM_FRONT: u64 = 1;

/// Added to the count of finished batches.
const CALLER_ASLEEP: usize = 1 << 31;

/// Work in numbered batches.
pub(crate) trait Job: Sync {
    /// No two calls at one time have the same `member`, which is below `rayon::current_num_threads()`.
    /// It must not unwind.
    fn run(&self, member: usize, batch: usize);
}

/// A value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Apart<T>(pub T);

impl<T> Deref for Apart<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

struct Board {
    notice: AtomicU64,
    /// Written while no batch is unfinished, and read only by a member that has claimed one.
    job: UnsafeCell<Option<&'static dyn Job>>,
}

// SAFETY: `notice` and `Team::finished` order every access to `job`.
unsafe impl Sync for Board {}

/// A member's place. Seat 0 is the caller's.
#[derive(Default)]
struct Seat {
    /// Left from an earlier job until the first claim, so that posting a job writes to no seat.
    claims: Apart<AtomicU64>,
    /// Whether a helper sits here, or is queued in the pool to do so.
    is_taken: Apart<AtomicBool>,
}

struct Team {
    board: Apart<Board>,
    finished: Apart<AtomicUsize>,
    seats: Box<[Seat]>,
    caller: Thread,
}

thread_local! {
    /// A thread's pool never changes, so neither does its team's. Taken out while in use.
    static TEAM: Cell<Option<Arc<Team>>> = const { Cell::new(None) };
    /// When this thread will count as having paused, and how much work it has had since it last did.
    static BURST: Cell<Option<(Instant, i64)>> = const { Cell::new(None) };
}

/// Whether a job is large enough for helpers who may be asleep, or is one of a burst that is.
pub(crate) fn is_worth_waking(work: i64) -> bool {
    let now = Instant::now();
    let burst = BURST.get().filter(|&(pause, _)| now < pause);
    let total = burst.map_or(0, |(_, total)| total).saturating_add(work);
    // A job that waits for memory may take a nanosecond an instruction, and that is no pause.
    let own_time = Duration::from_nanos(work.clamp(0, WAKING_WORK) as u64);
    BURST.set(Some((now + own_time + 2 * LINGER, total)));
    total >= WAKING_WORK
}

/// Runs each of `batches` once. There are at most [`LARGEST_SHARE`] for each thread of the pool.
pub(crate) fn run(batches: usize, job: &dyn Job) {
    let has_numbers_left = |team: &Arc<Team>| team.board.notice.load(Relaxed) < u64::MAX - 2 * JOB;
    let kept = TEAM.try_with(Cell::take).ok().flatten().filter(has_numbers_left);
    let team = kept.unwrap_or_else(Team::new);
    team.lead(batches, job);
    // Fails only while the thread is ending, when there is no next job to keep the team for.
    let _ = TEAM.try_with(|kept| kept.set(Some(team)));
}

/// Where part number `part` starts when `count` things are cut into `parts` nearly equal ones.
pub(crate) fn split(count: usize, parts: usize, part: usize) -> usize {
    part * (count / parts) + part.min(count % parts)
}

impl Seat {
    /// Claims a batch from one `end` of a share of `length`, and gives its position. A job that is over
    /// has none left, since the seat's claims are then complete or belong to a later job.
    fn claim(&self, job: u64, length: usize, end: u64) -> Option<usize> {
        let ends = |claims| ((claims % FROM_BACK) as usize, (claims % JOB / FROM_BACK) as usize);
        let current = |claims: u64| claims.max(job * JOB);
        let claim = |claims| {
            let (front, back) = ends(current(claims));
            (claims / JOB <= job && front + back < length).then(|| current(claims) + end)
        };
        let (front, back) = ends(current(self.claims.fetch_update(Relaxed, Relaxed, claim).ok()?));
        Some(if end == FROM_FRONT { front } else { length - 1 - back })
    }

    fn take(&self) -> bool {
        !self.is_taken.load(SeqCst) && !self.is_taken.swap(true, SeqCst)
    }
}

impl Team {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            board: Apart(Board { notice: AtomicU64::new(0), job: UnsafeCell::new(None) }),
            finished: Apart::default(),
            seats: (0..rayon::current_num_threads()).map(|_| Seat::default()).collect(),
            caller: thread::current(),
        })
    }

    fn lead(self: &Arc<Self>, batches: usize, job: &dyn Job) {
        assert!(batches <= self.seats.len() * LARGEST_SHARE);
        let notice = (self.board.notice.load(Relaxed) / JOB + 1) * JOB + batches as u64;
        // SAFETY: every earlier batch is finished, so nobody reads the cell. The borrow's lifetime is
        // erased, but this function returns only after its last use.
        unsafe {
            *self.board.job.get() = Some(std::mem::transmute::<&dyn Job, &'static dyn Job>(job))
        };
        self.finished.store(0, Relaxed);
        self.board.notice.store(notice, SeqCst);

        let mut own = 0;
        self.work(0, notice, |count| own += count);
        let is_done = || self.finished.load(Acquire) % CALLER_ASLEEP == batches - own;
        if own < batches && !spin_until(is_done, PATIENCE) {
            self.finished.fetch_add(CALLER_ASLEEP, Relaxed);
            while !is_done() {
                thread::park();
            }
        }
    }

    /// Does what is left of a job, and reports how many batches it has finished in each share.
    fn work(self: &Arc<Self>, member: usize, notice: u64, mut report: impl FnMut(usize)) {
        let batches = (notice % JOB) as usize;
        let members = self.seats.len().min(batches);
        if member >= members {
            return;
        }
        let mut has_called_others = false;
        for owner in (member..members).chain(0..member) {
            let [first, next] = [owner, owner + 1].map(|part| split(batches, members, part));
            let end = if owner == member { FROM_FRONT } else { FROM_BACK };
            let mut count = 0;
            while let Some(position) = self.seats[owner].claim(notice / JOB, next - first, end) {
                if !std::mem::replace(&mut has_called_others, true) {
                    self.call_helpers(member, members);
                }
                // SAFETY: a batch of this job is unfinished, so the job is written and still alive.
                let job = unsafe { *self.board.job.get() };
                job.expect("a job is posted").run(member, first + position);
                count += 1;
            }
            if count > 0 {
                report(count);
            }
        }
    }

    fn call_helpers(self: &Arc<Self>, member: usize, members: usize) {
        for seat in (FAN_OUT * member + 1..members).take(FAN_OUT) {
            if self.seats[seat].take() {
                let team = Arc::clone(self);
                rayon::spawn(move || team.help(seat));
            }
        }
    }

    fn help(self: &Arc<Self>, seat: usize) {
        let (start, is_caller) = (Instant::now(), thread::current().id() == self.caller.id());
        // A thread that the pool had no time for must not hold the pool up now.
        let mut linger = Duration::ZERO;
        loop {
            let notice = self.board.notice.load(Acquire);
            self.work(seat, notice, |count| {
                if self.finished.fetch_add(count, Release) >= CALLER_ASLEEP {
                    self.caller.unpark();
                }
                linger = LINGER;
            });
            let has_job = || self.board.notice.load(SeqCst) != notice;
            let may_stay = !is_caller && start.elapsed() < TERM;
            if !(may_stay && spin_until(has_job, linger)) {
                self.seats[seat].is_taken.store(false, SeqCst);
                // A job that was posted just now may have counted on this helper.
                if !(has_job() && self.seats[seat].take()) {
                    return;
                }
            }
        }
    }
}

/// Whether `condition` came true within `limit`.
fn spin_until(condition: impl Fn() -> bool, limit: Duration) -> bool {
    let (mut start, mut next_yield) = (None, SPIN);
    loop {
        for _ in 0..32 {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        let waited = start.get_or_insert_with(Instant::now).elapsed();
        if waited >= limit {
            return false;
        } else if waited >= next_yield {
            thread::yield_now();
            next_yield = waited + SPIN;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use rayon::ThreadPoolBuilder;

    use super::*;

    impl<F: Fn(usize, usize) + Sync> Job for F {
        fn run(&self, member: usize, batch: usize) {
            self(member, batch);
        }
    }

    fn run(batches: usize, job: &(impl Fn(usize, usize) + Sync)) {
        super::run(batches, job);
    }

    #[test]
    fn every_batch_runs_once_and_members_never_overlap() {
        for threads in [1, 2, 5, 19] {
            let pool = ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| {
                for batches in (0..40).cycle().take(2000) {
                    let runs: Vec<_> = (0..batches).map(|_| AtomicUsize::new(0)).collect();
                    let busy: Vec<_> = (0..threads).map(|_| AtomicUsize::new(0)).collect();
                    run(batches, &|member, batch| {
                        let others = busy[member].fetch_add(1, SeqCst);
                        runs[batch].fetch_add(1 + others, SeqCst);
                        busy[member].fetch_sub(1, SeqCst);
                    });
                    assert!(runs.iter().all(|count| count.load(SeqCst) == 1));
                }
            });
        }
    }

    #[test]
    fn helpers_join_and_a_slow_one_is_awaited() {
        let pool = ThreadPoolBuilder::new().num_threads(17).build().unwrap();
        let (barrier, finished) = (Barrier::new(17), AtomicUsize::new(0));
        pool.install(|| {
            run(17, &|member, _| {
                barrier.wait();
                thread::sleep(PATIENCE * member as u32);
                finished.fetch_add(1, SeqCst);
            });
            assert_eq!(finished.load(SeqCst), 17);
        });
    }

    #[test]
    fn a_busy_pool_does_not_delay_the_caller() {
        let pool = ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        let (barrier, total) = (Barrier::new(2), AtomicUsize::new(0));
        pool.broadcast(|thread| {
            barrier.wait();
            if thread.index() == 0 {
                run(10, &|_, batch| _ = total.fetch_add(batch, SeqCst));
            }
            barrier.wait();
        });
        assert_eq!(total.load(SeqCst), 45);
    }

    #[test]
    fn a_stream_of_jobs_leaves_the_pool_time_for_other_work() {
        let pool = ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        let (barrier, has_run) = (Barrier::new(2), AtomicBool::new(false));
        pool.scope(|scope| {
            run(2, &|_, _| _ = barrier.wait());
            scope.spawn(|_| has_run.store(true, SeqCst));
            let start = Instant::now();
            while !has_run.load(SeqCst) {
                run(2, &|_, _| ());
                assert!(start.elapsed().as_secs() < 60, "the other work starves");
            }
        });
    }

    #[test]
    fn a_small_job_after_a_pause_wakes_nobody() {
        assert!(is_worth_waking(WAKING_WORK));
        thread::sleep(20 * LINGER);
        assert!(!is_worth_waking(WAKING_WORK / 10));
    }

    #[test]
    fn jobs_nest() {
        let total = AtomicUsize::new(0);
        run(8, &|_, _| run(8, &|_, batch| _ = total.fetch_add(batch, SeqCst)));
        assert_eq!(total.load(SeqCst), 8 * 28);
    }
}
