//! Stages in shared memory that are filled and used in turn. Step `n` has stage `n % stages`.

use crate::emit::Emitter;
use crate::loops::gpu::{HopperOp, PLACE_BYTES, WARP};
use crate::loops::{Compare, DType, Var};

/// Where a ring lies in the room, in bytes. Each stage has one signal that it is full, and one that it is free.
#[derive(Clone, Copy)]
pub struct Ring {
    /// A power of two.
    pub stages: i64,
    pub stage_bytes: i64,
    pub first_stage: i64,
    pub first_signal: i64,
}

/// What a step has of a ring: places, and the phase of both signals in which it uses them.
struct Turn {
    stage: Var,
    full: Var,
    free: Var,
    phase: Var,
}

impl Ring {
    /// Where its signals end.
    pub fn end(self) -> i64 {
        self.first_signal + 2 * self.stages * PLACE_BYTES
    }
}

impl Emitter<'_> {
    /// Makes the signals of a ring that this many threads use. One thread runs it, and a barrier must follow.
    pub(super) fn open_ring(&mut self, ring: Ring, threads: i64) {
        for step in 0..ring.stages {
            let step = self.code.int(step);
            let Turn { full, free, .. } = self.turn_of(ring, step);
            self.hopper_op(HopperOp::NewSignal(1), &[full], &[]);
            self.hopper_op(HopperOp::NewSignal(threads / WARP), &[free], &[]);
        }
    }

    /// Steps are counted in 32 bits, and may wrap.
    fn turn_of(&mut self, ring: Ring, step: Var) -> Turn {
        let code = &mut self.code;
        let stages = code.int(ring.stages);
        let [step, stages] = [step, stages].map(|var| code.cast(var, DType::U32));
        let [phase, number] =
            [code.div(step, stages), code.rem(step, stages)].map(|var| code.cast(var, DType::I64));
        let skipped = code.mul(number, ring.stage_bytes / PLACE_BYTES);
        let full = self.place_after(number, ring.first_signal);
        Turn {
            stage: self.place_after(skipped, ring.first_stage),
            full,
            free: self.code.add(full, ring.stages),
            phase,
        }
    }

    /// Waits for the stage of `step` to be free, and has `copy` fill it, given its place and signal.
    pub(super) fn fill_stage(
        &mut self,
        ring: Ring,
        step: Var,
        copy: impl FnOnce(&mut Self, Var, Var),
    ) {
        let Turn { stage, full, free, phase } = self.turn_of(ring, step);
        let earlier = self.code.add(phase, -1);
        self.hopper_op(HopperOp::AwaitSignal, &[free, earlier], &[]);
        self.hopper_op(HopperOp::Arrive(ring.stage_bytes), &[full], &[]);
        copy(self, stage, full);
    }

    /// The place of the stage of `step`, once it is full.
    pub(super) fn await_stage(&mut self, ring: Ring, step: Var) -> Var {
        let Turn { stage, full, phase, .. } = self.turn_of(ring, step);
        let stage = self.same_in_warp(stage);
        self.hopper_op(HopperOp::AwaitSignal, &[full, phase], &[]);
        stage
    }

    /// Says that this warp has awaited all the products that read the stage of `step`.
    pub(super) fn free_stage(&mut self, ring: Ring, step: Var, thread: Var) {
        let (free, lane) = (self.turn_of(ring, step).free, self.code.and(thread, WARP - 1));
        let is_first = self.code.compare(Compare::Eq, lane, 0);
        self.when(is_first, |emitter| drop(emitter.hopper_op(HopperOp::Arrive(0), &[free], &[])));
    }
}
