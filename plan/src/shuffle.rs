//! Replaces the planner's choices: by recorded ones, for tuning, or by random legal ones, so that
//! tests reach every schedule.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use fastrand::Rng;

use crate::Options;

/// Departures from the planner's judgement. A key is a setting and the value that the planner gives
/// it, such as `register_tile (6, 4)`; wherever that happens, the entry's value is taken instead.
pub type Choices = BTreeMap<String, String>;

/// Each key and value that [`Choices`] could usefully hold.
pub type Alternatives = BTreeSet<(String, String)>;

pub struct Shuffle {
    random: Option<RefCell<Rng>>,
    choices: Choices,
    offered: RefCell<Alternatives>,
}

impl Shuffle {
    pub fn new(options: &Options) -> Shuffle {
        let random = options.shuffle.map(|seed| RefCell::new(Rng::with_seed(seed)));
        Shuffle { random, choices: options.choices.clone(), offered: RefCell::default() }
    }

    /// `best`, or with a seed any of `legal`.
    pub fn pick<T: Copy>(&self, best: T, legal: &[T]) -> T {
        self.random
            .as_ref()
            .and_then(|random| random.borrow_mut().choice(legal).copied())
            .unwrap_or(best)
    }

    /// As [`Shuffle::pick`], for a setting that tuning may change. Nothing but `usual` or one of
    /// `legal` is ever given, whatever was recorded, and each must be fit to ship.
    pub fn tunable<T: Copy + Debug + PartialEq>(&self, name: &str, usual: T, legal: &[T]) -> T {
        let (key, mut chosen) = (format!("{name} {usual:?}"), usual);
        for &other in legal.iter().filter(|&&other| other != usual) {
            let value = format!("{other:?}");
            if self.choices.get(&key) == Some(&value) {
                chosen = other;
            }
            self.offered.borrow_mut().insert((key.clone(), value));
        }
        self.pick(chosen, legal)
    }

    /// A size in bytes, which tuning may scale.
    pub fn tunable_bytes(&self, name: &str, usual: i64) -> i64 {
        self.tunable(name, usual, &[usual / 4, usual / 2, usual, usual * 2, usual * 4])
    }

    pub fn into_alternatives(self) -> Alternatives {
        self.offered.into_inner()
    }
}
