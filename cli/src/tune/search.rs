//! Looks for the fastest choices: changes one at a time and keeps each gain, then tries pairs.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tensor_kernel_compiler::{Choices, Options, Target, alternatives};
use tensor_kernel_jit::Jit;
use tensor_kernel_kir::Kernel;
use tensor_kernel_kir::interpret::{Argument, Tensor};

use super::{listed, results};
use crate::bench;

/// How long a schedule runs before its rival has a turn, so that both meet the same disturbances.
const TURN: Duration = Duration::from_millis(10);
/// A winner is faster in most of this many rounds, and at its best by this factor.
const ROUNDS: usize = 7;
const LEAST_GAIN: f64 = 1.03;
/// Changes that cost less than this factor alone may gain together.
const NEAR_MISS: f64 = 1.1;

pub struct Outcome {
    /// None, unless they beat the usual schedule.
    pub choices: Choices,
    pub usual: Duration,
    pub tuned: Duration,
    pub tried: usize,
}

struct Schedule {
    choices: Choices,
    jit: Jit,
}

/// The best time of each side, and whether the challenger won.
struct Duel {
    holder: Duration,
    challenger: Duration,
    is_won: bool,
}

pub struct Search<'a> {
    kernel: &'a Kernel,
    arguments: &'a [Argument],
    target: Target,
    start: Instant,
    budget: Duration,
    expected: Vec<Tensor>,
    usual: Rc<Schedule>,
    best: Rc<Schedule>,
    tried: BTreeSet<Choices>,
}

impl<'a> Search<'a> {
    pub fn new(
        kernel: &'a Kernel,
        arguments: &'a [Argument],
        target: Target,
        budget: Duration,
    ) -> Result<Self> {
        let start = Instant::now();
        let usual = Rc::new(Schedule::compile(kernel, target, Choices::new())?);
        let (expected, best) = (usual.jit.run(arguments, &())?, usual.clone());
        Ok(Self {
            kernel,
            arguments,
            target,
            start,
            budget,
            expected,
            usual,
            best,
            tried: BTreeSet::new(),
        })
    }

    /// What an `earlier` search chose is tried first, whatever the budget.
    pub fn run(mut self, earlier: Choices) -> Result<Outcome> {
        self.attempt(earlier);
        while self.has_time() && self.improve()? {}
        // Afresh, since the best of many noisy trials flatters itself.
        let Duel { holder, challenger, is_won } = self.duel(&self.usual, &self.best, false)?;
        let choices = if is_won { self.best.choices.clone() } else { Choices::new() };
        Ok(Outcome { choices, usual: holder, tuned: challenger, tried: self.tried.len() })
    }

    fn has_time(&self) -> bool {
        self.start.elapsed() < self.budget
    }

    /// Tries each change to the best schedule, and says whether one was better.
    fn improve(&mut self) -> Result<bool> {
        let (before, mut near_misses) = (self.best.clone(), Vec::new());
        let options = Options { choices: before.choices.clone(), ..Options::default() };
        let mut changes = Vec::from_iter(alternatives(self.kernel, self.target, &options)?);
        // Many settings belong to code that these sizes never run. So each is changed once, and then
        // those go first that made the most difference.
        let mut effects = BTreeMap::new();
        while self.has_time() {
            let effect = |(key, _): &(String, String)| *effects.get(key).unwrap_or(&f64::INFINITY);
            changes.sort_by(|a, b| effect(a).total_cmp(&effect(b)));
            let Some(change) = changes.pop() else { break };
            let Some(ratio) = self.attempt(self.best_with([&change])) else { continue };
            let effect = effects.entry(change.0.clone()).or_insert(1.0);
            *effect = ratio.max(ratio.recip()).max(*effect);
            near_misses.push((ratio, change));
        }
        near_misses.retain(|(ratio, (key, _))| *ratio < NEAR_MISS && effects[key] > LEAST_GAIN);
        near_misses.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (number, (_, second)) in near_misses.iter().enumerate() {
            for (_, first) in &near_misses[..number] {
                if self.has_time() && Rc::ptr_eq(&before, &self.best) {
                    self.attempt(self.best_with([first, second]));
                }
            }
        }
        Ok(!Rc::ptr_eq(&before, &self.best))
    }

    fn best_with<const N: usize>(&self, changes: [&(String, String); N]) -> Choices {
        self.best.choices.clone().into_iter().chain(changes.into_iter().cloned()).collect()
    }

    /// Tries new choices, reports on them, and gives their time as a multiple of the best so far.
    fn attempt(&mut self, choices: Choices) -> Option<f64> {
        if choices.is_empty() || !self.tried.insert(choices.clone()) {
            return None;
        }
        let (text, duel) = (listed(&choices), self.challenge(choices));
        let clock = format!("[{:3}/{} s]", self.start.elapsed().as_secs(), self.budget.as_secs());
        match duel {
            Ok(Duel { holder, challenger, is_won }) => {
                let mark = if is_won { "best" } else { "" };
                eprintln!("{clock} {challenger:>9.2?} against {holder:>9.2?} {mark:4} {text}");
                Some(challenger.div_duration_f64(holder))
            }
            Err(reason) => {
                eprintln!("{clock} refused {text}: {reason}");
                None
            }
        }
    }

    fn challenge(&mut self, choices: Choices) -> Result<Duel> {
        let rival = Schedule::compile(self.kernel, self.target, choices)?;
        let actual = rival.jit.run(self.arguments, &())?;
        let agrees = results::agree(&self.expected, &actual, results::may_regroup(self.kernel));
        ensure!(agrees, "its results differ from those of the usual schedule");
        let duel = self.duel(&self.best, &rival, true)?;
        if duel.is_won {
            let pool =
                rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads() + 1);
            let again = pool.build()?.install(|| rival.jit.run(self.arguments, &()))?;
            ensure!(results::agree(&actual, &again, false), "its results depend on the threads");
            self.best = Rc::new(rival);
        }
        Ok(duel)
    }

    /// Times two schedules by turns. If `may_give_up`, it ends once the challenger is behind.
    fn duel(&self, holder: &Schedule, challenger: &Schedule, may_give_up: bool) -> Result<Duel> {
        let (mut best, mut rounds_won) = ([Duration::MAX; 2], 0);
        for _ in 0..ROUNDS {
            let times = [holder.time(self.arguments)?, challenger.time(self.arguments)?];
            best = [0, 1].map(|side| best[side].min(times[side]));
            rounds_won += usize::from(times[1] < times[0]);
            if (may_give_up && best[1].mul_f64(LEAST_GAIN) > best[0])
                || challenger.choices.is_empty()
            {
                break;
            }
        }
        let is_won = 2 * rounds_won > ROUNDS && best[1].mul_f64(LEAST_GAIN) <= best[0];
        Ok(Duel { holder: best[0], challenger: best[1], is_won })
    }
}

impl Schedule {
    fn compile(kernel: &Kernel, target: Target, choices: Choices) -> Result<Self> {
        let options = Options { choices, ..Options::default() };
        Ok(Self { jit: Jit::compile(kernel, target, &options)?, choices: options.choices })
    }

    /// The best time of one turn, which starts from fresh arguments.
    fn time(&self, arguments: &[Argument]) -> Result<Duration> {
        let mut times = Vec::new();
        self.jit.repeat(arguments, |call| {
            bench::sample(call, &|| Ok(()), bench::SHORTEST_BATCH, TURN, &mut times)
        })?;
        Ok(times.into_iter().min().unwrap_or(Duration::MAX))
    }
}
