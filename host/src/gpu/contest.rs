//! Finds the fastest of several ways to run a launch, by timing each on the first call that needs one.

use std::time::{Duration, Instant};

use tensor_kernel_abi::Choice;

/// Each way is timed this often, unless all the trials so far have taken this long.
const ROUNDS: usize = 4;
const BUDGET: Duration = Duration::from_millis(50);
/// Sizes are of one class if they have the same length in bits, and this many leading bits agree.
const CLASS_BITS: u32 = 3;

/// The launches that share a winner.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Class([u64; 4], [u64; 2]);

impl Class {
    pub fn of(choice: &Choice) -> Class {
        let rounded =
            |size: u64| size & u64::MAX << (size | 1).ilog2().saturating_sub(CLASS_BITS - 1);
        Class(choice.sizes.map(rounded), [choice.site, choice.ways])
    }
}

pub(super) struct Contest {
    /// The number of each way, and its best time.
    best: Vec<(u64, Duration)>,
    finished: usize,
    spent: Duration,
    /// When the trial in hand began.
    pub start: Instant,
}

impl Contest {
    /// Between the ways whose bits are set.
    pub fn new(ways: u64) -> Contest {
        let numbers = (0..u64::BITS.into()).filter(|number| ways >> number & 1 == 1);
        let best = numbers.map(|number| (number, Duration::MAX)).collect();
        Contest { best, finished: 0, spent: Duration::ZERO, start: Instant::now() }
    }

    /// The way whose turn it is.
    pub fn current(&self) -> u64 {
        self.best[self.finished % self.best.len()].0
    }

    /// Ends the trial in hand, and gives the winner if that was the last.
    pub fn finish_trial(&mut self, time: Duration) -> Option<u64> {
        let count = self.best.len();
        let best = &mut self.best[self.finished % count].1;
        *best = time.min(*best);
        self.finished += 1;
        self.spent += time;
        let is_over = self.finished.is_multiple_of(count)
            && (self.finished == ROUNDS * count || self.spent >= BUDGET);
        self.best.iter().min_by_key(|(_, time)| time).map(|&(way, _)| way).filter(|_| is_over)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The winner, and the ways in the order of their trials, each of which takes `time(way, trial)`.
    fn run(ways: u64, time: impl Fn(u64, usize) -> u64) -> (u64, Vec<u64>) {
        let (mut contest, mut tried) = (Contest::new(ways), Vec::new());
        loop {
            let time = Duration::from_micros(time(contest.current(), tried.len()));
            tried.push(contest.current());
            if let Some(winner) = contest.finish_trial(time) {
                return (winner, tried);
            }
        }
    }

    #[test]
    fn the_best_time_wins_despite_a_slow_trial() {
        let time = |way, trial| if trial == 1 { 900 } else { [0, 30, 0, 20, 25][way as usize] };
        assert_eq!(run(0b11010, time), (3, [1, 3, 4].repeat(ROUNDS)));
    }

    #[test]
    fn long_launches_are_timed_once_each() {
        assert_eq!(run(0b111, |way, _| 90_000 - way), (2, vec![0, 1, 2]));
    }

    #[test]
    fn only_near_sizes_share_a_class() {
        let class = |size| Class::of(&Choice { sizes: [1, size, 0, 7], ..Choice::default() });
        assert_eq!(class(1024), class(1279));
        assert_ne!(class(1279), class(1280));
        assert_ne!(class(2), class(3));
    }
}
