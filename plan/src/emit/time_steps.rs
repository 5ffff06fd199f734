//! Loops that make each value of a tensor from the last, in two buffers that take turns.

use tensor_kernel_kir::{Loop, Op, Value};

use super::buffers::Buffer;
use super::control::Fate;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::cost::FEW_ELEMENTS;
use crate::loops::{Compare, Var};
use crate::query;

impl Emitter<'_> {
    /// Whether `next`, which a loop yields, is made in other memory than the value that it replaces.
    fn is_made_apart(&self, repeat: &Loop, next: Value) -> bool {
        let is_new = matches!(
            query::definition(&repeat.region, next).map(|inst| &inst.op),
            Some(Op::Build(_) | Op::Scan { .. })
        );
        let is_large = query::literal_count(&self.kernel.ty(next).shape)
            .is_none_or(|count| count > FEW_ELEMENTS);
        let is_yielded_once =
            repeat.region.results.iter().filter(|&&result| result == next).count() == 1;
        is_new && is_large && is_yielded_once
    }

    pub fn alternates(&self, repeat: &Loop) -> bool {
        self.carried_tensors(repeat).iter().any(|&(_, next)| self.is_made_apart(repeat, next))
    }

    pub fn time_steps(
        &mut self,
        repeat: &Loop,
        steps: Span,
        homes: &[Buffer],
        initial: &[Wide],
    ) -> Vec<Wide> {
        let (kernel, tensors) = (self.kernel, self.carried_tensors(repeat));
        let runs = self.are_occupied(&[steps]);
        self.unless_skipped(runs, initial, |emitter| {
            let mut spares = Vec::new();
            for &(param, next) in &tensors {
                let spare =
                    emitter.is_made_apart(repeat, next).then(|| emitter.allocate_for(param));
                spares.push(spare);
            }
            let last = emitter.carry(steps, 1, initial, |emitter, step, carried| {
                let turns = homes.iter().zip(&spares).map(|(home, spare)| match spare {
                    Some(spare) => {
                        let [current, next] = emitter.turn(step, [home, spare]);
                        (current, Fate::IsRemadeIn(next))
                    }
                    None => (home.borrowed(), Fate::Stays),
                });
                let (currents, fates): (Vec<_>, Vec<_>) = turns.unzip();
                emitter.iteration(repeat, step.into(), &currents, &fates, carried)
            });
            let ends_apart = emitter.is_odd(steps.end);
            for ((&(param, _), home), spare) in tensors.iter().zip(homes).zip(spares) {
                let Some(spare) = spare else { continue };
                emitter.when(ends_apart, |emitter| {
                    emitter.copy(home, &spare, &kernel.ty(param).shape)
                });
                emitter.release(spare);
            }
            last
        })
    }

    fn is_odd(&mut self, number: Var) -> Var {
        let parity = self.code.and(number, 1);
        self.code.compare(Compare::Ne, parity, 0)
    }

    /// The buffer that `step` reads, and the one that it writes.
    fn turn(&mut self, step: Var, [home, spare]: [&Buffer; 2]) -> [Buffer; 2] {
        let is_odd = self.is_odd(step);
        [self.one_of(is_odd, spare, home), self.one_of(is_odd, home, spare)]
    }
}
