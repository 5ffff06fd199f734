//! Replaces the planner's choices by random legal ones, so that tests reach every schedule.

use std::cell::RefCell;

use fastrand::Rng;

pub struct Shuffle(Option<RefCell<Rng>>);

impl Shuffle {
    pub fn new(seed: Option<u64>) -> Shuffle {
        Shuffle(seed.map(|seed| RefCell::new(Rng::with_seed(seed))))
    }

    /// `best`, or with a seed any of `legal`.
    pub fn pick<T: Copy>(&self, best: T, legal: &[T]) -> T {
        self.0
            .as_ref()
            .and_then(|random| random.borrow_mut().choice(legal).copied())
            .unwrap_or(best)
    }
}
