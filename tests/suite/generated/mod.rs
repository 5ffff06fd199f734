//! Random valid programs: compiled code must give the interpreter's values, and touch no memory
//! outside its arguments even where an index is out of range.
//!
//! The comparison is exact. Integers wrap the same however they are grouped, and floats are summed
//! only while they are known to be small whole numbers, infinities or NaN.

mod algorithms;
mod choices;
mod expressions;
mod idioms;
mod pairs;
mod program;
mod rows;
mod statements;
mod traps;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use choices::{Choices, shrink};
use program::Program;
use tensor_kernel_jit::targets;

use crate::harness::{Expected, Subject, Tolerance, Way};

/// Compiling is what takes time, so the programs take turns at the instruction sets and at planned
/// and random schedules, and only one in `optimised_every` goes through LLVM's optimisations.
fn way(seed: u64, program: &Program, optimised_every: u64) -> Way {
    Way {
        target: targets()[(seed / 2) as usize % targets().len()],
        shuffle: (seed % 2 == 1).then_some(program.seed),
        is_hasty: !seed.is_multiple_of(optimised_every),
    }
}

fn compare(program: &Program, way: Way) -> Result<(), String> {
    println!("{}", program.source);
    let check = || {
        let subject = Subject::from_text(&program.source, false);
        let expected = match subject.interpreted(&program.inputs) {
            // No tolerance, but either zero will do: its sign can depend on the grouping.
            Ok(values) => Expected::Values(values, Tolerance::Scaled(0.0)),
            Err(_) if program.may_fail => Expected::PerhapsFailure("out of range"),
            Err(message) => return Err(format!("interpreter: {message}")),
        };
        subject.checker(way)(&program.inputs, &expected)
    };
    catch_unwind(AssertUnwindSafe(check))
        .unwrap_or_else(|panic| Err(panic.downcast_ref::<String>().cloned().unwrap_or_default()))
}

/// If the process crashes, `--nocapture` shows the seed and the program.
pub fn run(seeds: Range<u64>, optimised_every: u64) {
    for seed in seeds {
        println!("seed {seed}");
        let fails = |mut choices| {
            let program = Program::generate(&mut choices);
            let problem = compare(&program, way(seed, &program, optimised_every)).err()?;
            println!("fails: {problem}");
            Some(choices.made)
        };
        let Some(choices) = fails(Choices::seeded(seed)) else {
            continue;
        };
        let smallest = shrink(choices, |candidate| fails(Choices::replaying(candidate)));
        let program = Program::generate(&mut Choices::replaying(smallest));
        let way = way(seed, &program, optimised_every);
        let problem = compare(&program, way).expect_err("the failure comes and goes");
        let Program { source, inputs, .. } = program;
        panic!("seed {seed} shrinks to\n{source}\non {inputs:?}\n{way:?}: {problem}");
    }
}

#[test]
fn a_few_programs() {
    run(0..96, 5);
}

#[test]
#[ignore = "takes an hour or more; SEEDS=first..end chooses other programs"]
fn many_programs() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..100000".to_owned());
    let (first, end) = seeds.split_once("..").expect("SEEDS=first..end");
    run(first.parse().unwrap()..end.parse().unwrap(), 101);
}
