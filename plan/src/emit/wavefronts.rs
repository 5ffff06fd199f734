//! Runs several rows of a wavefront at once.

use tensor_kernel_kir::Loop;

use super::buffers::Buffer;
use super::lifetimes::Lifetimes;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::loops::{Compare, Var};
use crate::wavefront::{Wavefront, wavefront};

impl Emitter<'_> {
    /// The wavefront of a loop, if its rows would otherwise run one element at a time.
    pub fn wavefront_of<'a>(&self, outer: &'a Loop) -> Option<Wavefront<'a>> {
        if !self.axes.is_empty() || self.target.vector_bytes() == 0 {
            return None;
        }
        let is_ordered = |front: &Wavefront| {
            !self.loop_facts.independent.contains_key(&front.inner.region.params[0])
        };
        wavefront(self.kernel, &self.scheduler.index_definitions, outer).filter(is_ordered)
    }

    /// Runs the iterations in `span` of the outer loop, and gives the carried scalars.
    pub fn wavefront(
        &mut self,
        outer: &Loop,
        Wavefront { prefix, inner, lag }: &Wavefront,
        span: Span,
        homes: &[Buffer],
        initial: &[Wide],
    ) -> Vec<Wide> {
        let rows = self.scheduler.shuffle.tunable("wavefront_rows", 6, &[2, 4, 6, 8]);
        self.report.wavefront(rows);
        let width = self.uniform(inner.extent.as_ref().expect("it counts"));
        let (width, height) = (self.code.max(width, 0), self.code.int(rows));
        let step = |emitter: &mut Self, row: Var, column: Var, carried| {
            emitter.bind(&outer.region.params[..1], vec![row.into()]);
            prefix.iter().for_each(|inst| emitter.inst(inst, &mut Lifetimes::default()));
            emitter.iteration(inner, column.into(), homes, &[], carried)
        };
        self.carry(span, rows, initial, |emitter, first, carried| {
            let block = emitter.part_of(span, first, height);
            let (count, zero) = (emitter.length(block), emitter.code.int(0));
            let code = &mut emitter.code;
            let steps = code.sub(width, lag * (rows - 1));
            let (is_full, is_wide) =
                (code.compare(Compare::Eq, count, rows), code.compare(Compare::Gt, steps, 0));
            let has_front = code.and(is_full, is_wide);
            let (steps, own_lag) =
                (code.select(has_front, steps, 0), code.select(has_front, *lag, 0));
            // The rows first get ahead of each other, and at last each finishes alone.
            let phases = Span { start: zero, end: code.int(2) };
            emitter.carry(phases, 1, &carried, |emitter, phase, carried| {
                let is_start = emitter.code.compare(Compare::Eq, phase, 0);
                let carried = emitter.carry(block, 1, &carried, |emitter, row, carried| {
                    let code = &mut emitter.code;
                    let below = code.sub(block.end, row);
                    let below = code.sub(below, 1);
                    let lead = code.mul(below, own_lag);
                    let done = code.add(lead, steps);
                    let columns = Span {
                        start: code.select(is_start, 0, done),
                        end: code.select(is_start, lead, width),
                    };
                    emitter
                        .carry(columns, 1, &carried, |own, at, carried| step(own, row, at, carried))
                });
                let front = Span { start: zero, end: emitter.code.select(is_start, steps, 0) };
                emitter.carry(front, 1, &carried, |emitter, at, carried| {
                    (0..rows).fold(carried, |carried, row| {
                        let column = emitter.code.add(at, lag * (rows - 1 - row));
                        let row = emitter.code.add(first, row);
                        step(emitter, row, column, carried)
                    })
                })
            })
        })
    }
}
