//! Loops that make new values of their tensors from the last, in spare buffers that take turns with them.

use tensor_kernel_kir::{Loop, Op, Value};

use super::buffers::Buffer;
use super::control::Fate;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::cost::FEW_ELEMENTS;
use crate::loops::{Compare, Var};
use crate::query;

/// The homes of a loop's tensors and then the spares, and whose memory each has in the next step.
pub struct Turns {
    buffers: Vec<Buffer>,
    sources: Vec<usize>,
}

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
        let runs = self.are_occupied(&[steps]);
        self.unless_skipped(runs, initial, |emitter| {
            let turns = emitter.take_turns(repeat, homes);
            let last = emitter.carry(steps, 1, initial, |emitter, step, carried| {
                let (places, fates) = emitter.turn(repeat, &turns, step);
                emitter.iteration(repeat, step.into(), &places, &fates, carried)
            });
            emitter.end_turns(repeat, turns, steps.end);
            last
        })
    }

    pub fn take_turns(&mut self, repeat: &Loop, homes: &[Buffer]) -> Turns {
        let (tensors, mut buffers) = (self.carried_tensors(repeat), homes.to_vec());
        let mut sources = Vec::new();
        for (own, &(param, next)) in tensors.iter().enumerate() {
            sources.push(match self.is_made_apart(repeat, next) {
                true => {
                    buffers.push(self.allocate_for(param));
                    buffers.len() - 1
                }
                false => tensors.iter().position(|&(other, _)| other == next).unwrap_or(own),
            });
        }
        // If two want the same memory, each keeps its own, and is copied there.
        let staying = || {
            sources
                .iter()
                .enumerate()
                .map(|(own, &source)| if source < homes.len() { own } else { source })
        };
        let sources = query::permutation(&sources, buffers.len())
            .or_else(|| query::permutation(&staying().collect::<Vec<_>>(), buffers.len()))
            .expect("each has memory of its own");
        Turns { buffers, sources }
    }

    /// Where each carried tensor lies during a step, and where it goes.
    pub fn turn(&mut self, repeat: &Loop, turns: &Turns, step: Var) -> (Vec<Buffer>, Vec<Fate>) {
        let (places, count) = (
            self.places_after(step, &turns.sources, &turns.buffers),
            self.carried_tensors(repeat).len(),
        );
        let fate = |&source: &usize| match source < count {
            true => Fate::MovesTo(places[source].clone()),
            false => Fate::IsRemadeIn(places[source].clone()),
        };
        (places[..count].to_vec(), turns.sources[..count].iter().map(fate).collect())
    }

    /// Brings the carried tensors back to their homes after `taken` steps.
    pub fn end_turns(&mut self, repeat: &Loop, turns: Turns, taken: Var) {
        let (Turns { buffers, sources }, tensors) = (turns, self.carried_tensors(repeat));
        let places = self.places_after(taken, &sources, &buffers);
        for (tensor, &(param, _)) in tensors.iter().enumerate() {
            let ring = query::cycle(&sources, tensor);
            if let [_, spare] = ring[..]
                && spare >= tensors.len()
            {
                let parity = self.code.and(taken, 1);
                let is_odd = self.code.compare(Compare::Ne, parity, 0);
                let shape = &self.kernel.ty(param).shape;
                self.when(is_odd, |emitter| emitter.copy(&buffers[tensor], &buffers[spare], shape));
            } else if ring.len() > 1 && ring.iter().min() == ring.first() {
                self.bring_ring_home(repeat, &ring, taken, &places, &buffers);
            }
        }
        buffers.into_iter().skip(tensors.len()).for_each(|spare| self.release(spare));
    }
}
