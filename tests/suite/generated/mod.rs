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
use tensor_kernel_jit::{Target, targets};

use crate::harness::{Expected, Subject, Tolerance};

/// An instruction set, and whether the schedule is a random one.
type Variant = (Target, bool);

/// The first of `variants` that goes wrong, and how.
fn compare(program: &Program, variants: &[Variant]) -> Option<(Variant, String)> {
    println!("{}", program.source);
    let subject = Subject::from_text(&program.source, false);
    // No tolerance, but either zero will do: its sign can depend on the grouping.
    let expected = Expected::Values(
        subject.interpreted(&program.inputs).unwrap(),
        Tolerance::Scaled(0.0),
    );
    variants.iter().find_map(|&(target, shuffled)| {
        let check = || {
            subject
                .compiled(target, shuffled.then_some(program.seed))
                .check(&program.inputs, &expected)
        };
        let verdict = catch_unwind(AssertUnwindSafe(check)).unwrap_or_else(|panic| {
            Err(panic.downcast_ref::<String>().cloned().unwrap_or_default())
        });
        verdict.err().map(|problem| ((target, shuffled), problem))
    })
}

/// If the process crashes, `--nocapture` shows the seed and the program.
fn run(seeds: Range<u64>) {
    for seed in seeds {
        println!("seed {seed}");
        let mut variants: Vec<_> = targets().iter().map(|&target| (target, false)).collect();
        variants.push((targets()[seed as usize % targets().len()], true));
        let mut choices = Choices::seeded(seed);
        let Some((variant, _)) = compare(&Program::generate(&mut choices), &variants) else {
            continue;
        };
        let smallest = shrink(choices.made, |candidate| {
            let mut choices = Choices::replaying(candidate);
            compare(&Program::generate(&mut choices), &[variant]).map(|_| choices.made)
        });
        let program = Program::generate(&mut Choices::replaying(smallest));
        let (_, problem) = compare(&program, &[variant]).expect("the failure comes and goes");
        let Program {
            source,
            inputs,
            seed: schedule,
        } = program;
        panic!(
            "seed {seed} shrinks to\n{source}\non {inputs:#?}\n{variant:?}, schedule {schedule}: {problem}"
        );
    }
}

#[test]
fn a_few_programs() {
    run(0..20);
}

#[test]
#[ignore = "takes hours; SEEDS=first..end chooses other programs"]
fn many_programs() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..100000".to_owned());
    let (first, end) = seeds.split_once("..").expect("SEEDS=first..end");
    run(first.parse().unwrap()..end.parse().unwrap());
}
