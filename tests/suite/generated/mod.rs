//! Random valid programs: compiled code must give the interpreter's values.
//!
//! The comparison is exact. Integers wrap the same however they are grouped, and floats are summed
//! only while they are known to be small whole numbers, infinities or NaN.

mod choices;
mod expressions;
mod idioms;
mod program;
mod statements;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use choices::{Choices, shrink};
use program::Program;
use tensor_kernel_jit::{Target, targets};

use crate::harness::{Expected, Subject, Tolerance};

fn compare(program: &Program, target: Target, shuffled: bool) -> Result<(), String> {
    println!("{}", program.source);
    let subject = Subject::from_text(&program.source, false);
    // No tolerance, but either zero will do: its sign can depend on the grouping.
    let expected =
        Expected::Values(subject.interpreted(&program.inputs).unwrap(), Tolerance::Scaled(0.0));
    let check = || {
        subject.compiled(target, shuffled.then_some(program.seed)).check(&program.inputs, &expected)
    };
    catch_unwind(AssertUnwindSafe(check))
        .unwrap_or_else(|panic| Err(panic.downcast_ref::<String>().cloned().unwrap_or_default()))
}

/// Compiling is what takes time, so the programs take turns at the instruction sets, and at planned
/// and random schedules. If the process crashes, `--nocapture` shows the seed and the program.
fn run(seeds: Range<u64>) {
    for seed in seeds {
        println!("seed {seed}");
        let (target, shuffled) = (targets()[(seed / 2) as usize % targets().len()], seed % 2 == 1);
        let fails = |mut choices| {
            let problem = compare(&Program::generate(&mut choices), target, shuffled).err()?;
            println!("fails: {problem}");
            Some(choices.made)
        };
        let Some(choices) = fails(Choices::seeded(seed)) else {
            continue;
        };
        let smallest = shrink(choices, |candidate| fails(Choices::replaying(candidate)));
        let program = Program::generate(&mut Choices::replaying(smallest));
        let problem = compare(&program, target, shuffled).expect_err("the failure comes and goes");
        let Program { source, inputs, seed: schedule } = program;
        let schedule = shuffled.then_some(schedule);
        panic!(
            "seed {seed} shrinks to\n{source}\non {inputs:#?}\n{target:?}, shuffle {schedule:?}: {problem}"
        );
    }
}

#[test]
fn a_few_programs() {
    run(0..48);
}

#[test]
#[ignore = "takes hours; SEEDS=first..end chooses other programs"]
fn many_programs() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..100000".to_owned());
    let (first, end) = seeds.split_once("..").expect("SEEDS=first..end");
    run(first.parse().unwrap()..end.parse().unwrap());
}
