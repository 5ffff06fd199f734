//! Random valid programs: compiled code must give the interpreter's values.
//!
//! The comparison is exact. Integers wrap the same however they are grouped, and floats are summed
//! only while they are known to be small whole numbers, infinities or NaN.

mod choices;
mod expressions;
mod program;
mod statements;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use choices::{Choices, shrink};
use program::Program;

use crate::harness::{Expected, Subject, Tolerance};

fn compare(program: &Program) -> Result<(), String> {
    let run = || {
        let subject =
            Subject::from_text(&program.source, false).with_shuffled_schedule(program.seed);
        // No tolerance, but either zero will do: its sign can depend on the grouping.
        let expected = Expected::Values(
            subject.interpreted(&program.inputs)?,
            Tolerance::Scaled(0.0),
        );
        subject.check(&program.inputs, &expected)
    };
    catch_unwind(AssertUnwindSafe(run))
        .unwrap_or_else(|panic| Err(panic.downcast_ref::<String>().cloned().unwrap_or_default()))
}

fn run(seeds: Range<u64>) {
    for seed in seeds {
        // If the process crashes, `--nocapture` shows where.
        println!("seed {seed}");
        let mut choices = Choices::seeded(seed);
        if compare(&Program::generate(&mut choices)).is_ok() {
            continue;
        }
        let smallest = shrink(choices.made, |candidate| {
            let mut choices = Choices::replaying(candidate);
            compare(&Program::generate(&mut choices))
                .err()
                .map(|_| choices.made)
        });
        let program = Program::generate(&mut Choices::replaying(smallest));
        let problem = compare(&program).expect_err("the failure comes and goes");
        panic!(
            "seed {seed} shrinks to\n{}\non {:#?}\n{problem}",
            program.source, program.inputs
        );
    }
}

#[test]
fn a_few_programs() {
    run(0..60);
}

#[test]
#[ignore = "takes hours; SEEDS=first..end chooses other programs"]
fn many_programs() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..100000".to_owned());
    let (first, end) = seeds.split_once("..").expect("SEEDS=first..end");
    run(first.parse().unwrap()..end.parse().unwrap());
}
