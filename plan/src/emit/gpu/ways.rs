//! Chooses among ways to run one launch that all give the same bits. The runtime times them, once for
//! each class of sizes.

use std::mem::offset_of;

use tensor_kernel_abi::{Choice, GpuHost};

use crate::emit::Emitter;
use crate::emit::stage::{Sink, Stage};
use crate::emit::tiles::COUNTER;
use crate::loops::{Binary, Compare, Var};

/// What the sizes say of one way.
#[derive(Clone, Copy)]
pub struct Way {
    /// Whether it can run, and might be the fastest.
    pub competes: Var,
    /// Whether to take it without a trial, unless an earlier one is taken. This holds for at least one.
    pub suits: Var,
}

impl Emitter<'_> {
    /// Runs `launch` with the number of the fastest of `ways`.
    pub fn fastest_way(
        &mut self,
        stage: &Stage,
        sizes: [Var; 4],
        ways: &[Way],
        mut launch: impl FnMut(&mut Self, usize),
    ) {
        if let [_] = ways {
            return launch(self, 0);
        }
        let code = &mut self.code;
        let numbered = || ways.iter().enumerate().map(|(number, way)| (number as i64, way));
        let mut usual = numbered()
            .rev()
            .fold(code.int(0), |later, (number, way)| code.select(way.suits, number, later));
        let all: Vec<_> = (0..ways.len()).map(Some).chain([None]).collect();
        let forced = self.scheduler.shuffle.tunable("gpu_way", None, &all);
        if let Some(number) = forced {
            usual = code.select(ways[number].competes, number as i64, usual);
        }
        let mut run = |emitter: &mut Self, chosen: Var| {
            for (number, way) in numbered() {
                let is_chosen = emitter.code.compare(Compare::Eq, chosen, number);
                let is_possible = emitter.code.or(way.competes, way.suits);
                let is_chosen = emitter.code.and(is_chosen, is_possible);
                emitter.when(is_chosen, |emitter| launch(emitter, number as usize));
            }
        };
        // A trial is a real run, which only a launch that reads nothing of what it writes can repeat.
        if forced.is_some() || !matches!(stage.sink, Sink::Store(_)) {
            return run(self, usual);
        }
        let code = &mut self.code;
        let only = code.binary(Binary::Shl, 1, usual);
        let set = numbered().fold(only, |set, (number, way)| {
            let bit = code.select(way.competes, 1_i64 << number, 0);
            code.or(set, bit)
        });
        self.gpu.choices += 1;
        let [site, zero] = [self.gpu.choices, 0].map(|number| code.int(number));
        let choice = code.stack_words(&[&[site, set], &sizes[..], &[zero, zero]].concat());
        self.do_while(&[], |emitter, _| {
            emitter.try_host(offset_of!(GpuHost, choose), &[choice]);
            let [chosen, is_trial] = [offset_of!(Choice, chosen), offset_of!(Choice, is_trial)]
                .map(|offset| emitter.field(choice, offset, COUNTER));
            run(emitter, chosen);
            (Vec::new(), emitter.code.compare(Compare::Ne, is_trial, 0))
        });
    }
}
