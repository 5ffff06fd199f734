//! Brings each step's terms into shared memory, by way of registers, while the last step's are in use.

use super::{MOST_TERMS, Square};
use crate::emit::Emitter;
use crate::emit::wide::Wide;
use crate::loops::gpu::GpuOp;
use crate::loops::{Compare, Pure, Scalar, Type, Var};
use crate::schedule::gpu::product::Side;
use crate::schedule::gpu::squares::Shape;
use crate::schedule::gpu::{Spread, WIDEST_ACCESS};

/// Where it cannot use vectors, a thread takes this many elements of a line, if that leaves this many
/// threads to a line.
const SINGLES: i64 = 4;
const FEWEST_ABREAST: i64 = 4;

impl Square<'_> {
    /// The loop along which a side is fetched in vectors, if it is.
    fn vector(&self, side: usize) -> Option<&Spread> {
        self.product.sides[side].vector.as_ref().filter(|_| self.shape.has_vectors)
    }

    fn lanes(&self, side: usize) -> usize {
        self.vector(side).map_or(1, |vector| vector.tile.lanes)
    }
}

impl Emitter<'_> {
    pub(super) fn rooms(&mut self, number: usize, side: &Side, shape: Shape) -> Vec<Var> {
        let room = |&value| {
            let bytes =
                2 * shape.room(number, side).size as usize * self.kernel.ty(value).dtype.bytes();
            self.gpu_op(GpuOp::Shared(bytes), &[], Type::Address)
        };
        side.staged.iter().map(room).collect()
    }

    /// The address of a row or column's term in one half of room number `room` of a side.
    pub(super) fn in_room(
        &mut self,
        square: &Square,
        [side, room]: [usize; 2],
        [half, slot, term]: [Var; 3],
    ) -> Var {
        let own = &square.product.sides[side];
        let (layout, bytes) =
            (square.shape.room(side, own), self.kernel.ty(own.staged[room]).dtype.bytes());
        let steps = [(slot, layout.slot_step), (term, layout.term_step), (half, layout.size)];
        let offset = steps.into_iter().fold(self.code.int(0), |offset, (count, step)| {
            let skipped = self.code.mul(count, step);
            self.code.add(offset, skipped)
        });
        self.code.offset(square.rooms[side][room], offset, bytes)
    }

    pub fn aligned_for(&mut self, address: Var, ty: Type) -> Var {
        let Type::Data { dtype, lanes } = ty else { unreachable!("addresses are not staged") };
        self.code.pure(Pure::Aligned(address, WIDEST_ACCESS.min(lanes * dtype.bytes())))
    }

    /// The first slot and term of each piece of a step that this thread stages for a side. Neighbouring
    /// threads follow memory.
    fn staging_places(&mut self, square: &Square, side: usize) -> Vec<[Var; 2]> {
        let (shape, lanes) = (square.shape, square.lanes(side) as i64);
        let runs_along_terms = square.product.sides[side].runs_along_terms;
        let (slots, threads) = (shape.sizes()[side], shape.threads());
        let length = if runs_along_terms { shape.depth } else { slots };
        // Single elements that lie a constant apart share an address register.
        let width = if lanes > 1 {
            length / lanes
        } else {
            if runs_along_terms && square.product.terms.len() > 1 {
                length
            } else {
                (length / SINGLES).max(FEWEST_ABREAST)
            }
        };
        let [slow, fast] = self.divide_by_power(square.thread, width);
        let (fast, pieces) = (self.code.mul(fast, lanes), length / (width * lanes));
        let place = |round: i64| {
            let slow = self.code.add(slow, round / pieces * threads / width);
            let fast = self.code.add(fast, round % pieces * width);
            if runs_along_terms { [slow, fast] } else { [fast, slow] }
        };
        (0..slots * shape.depth / (threads * lanes)).map(place).collect()
    }

    /// Does the divisions that find this thread's rows and columns, for every later step to use. LLVM
    /// would not move them out of a branch.
    pub(super) fn find_staged_points(&mut self, square: &Square) {
        for (number, side) in square.product.sides.iter().enumerate() {
            for [slot, _] in self.staging_places(square, number) {
                let point = self.real_point(square, number, slot).0;
                self.tile_places(&side.loops, point);
            }
        }
    }

    /// Values of the types that [`Emitter::fetch_step`] gives.
    pub(super) fn nothing_fetched(&mut self, square: &Square) -> Vec<Wide> {
        let mut values = Vec::new();
        for (number, side) in square.product.sides.iter().enumerate() {
            for _ in self.staging_places(square, number) {
                let types = side.staged.iter().map(|&value| self.kernel.ty(value).dtype);
                let types: Vec<_> =
                    types.map(|dtype| Type::Data { dtype, lanes: square.lanes(number) }).collect();
                values.extend(
                    types.into_iter().map(|ty| Wide::from(self.code.pure(Pure::Undefined(ty)))),
                );
            }
        }
        values
    }

    /// Computes this thread's share of the step that starts at term `first`. Only one that
    /// `is_partial` may reach past the last.
    pub(super) fn fetch_step(
        &mut self,
        square: &Square,
        first: Var,
        is_partial: bool,
    ) -> Vec<Wide> {
        let outer = (std::mem::take(&mut self.axes), self.mask.take(), self.scalars.clone());
        let mut fetched = Vec::new();
        for (number, side) in square.product.sides.iter().enumerate() {
            for [slot, term] in self.staging_places(square, number) {
                let (point, mut term) =
                    (self.real_point(square, number, slot).0, self.code.add(first, term));
                let is_real = self.code.compare(Compare::Lt, term, square.terms.end);
                if is_partial {
                    term = self.code.select(is_real, term, first);
                }
                if square.product.terms.len() > 1 {
                    // It fits in 32 bits, and LLVM divides it much faster for knowing that.
                    term = self.code.and(term, MOST_TERMS);
                }
                self.bind_point(&side.loops, point);
                self.bind_point(&square.product.terms, term);
                let compute = |emitter: &mut Self| emitter.plain_insts(side.insts.iter().copied());
                match square.vector(number) {
                    Some(vector) => self.in_vector(vector, compute),
                    None => compute(self),
                }
                for &value in &side.staged {
                    let mut own = self.code.splat(self.scalar(value).only(), square.lanes(number));
                    // Tensor cores take whole steps, and zeros add nothing.
                    if let Some(dtype) = square.shape.cores.filter(|_| is_partial) {
                        let zero = self.code.constant(Scalar::from_int(dtype, 0));
                        own = self.code.select(is_real, own, zero);
                    }
                    fetched.push(own.into());
                }
            }
        }
        (self.axes, self.mask, self.scalars) = outer;
        fetched
    }

    /// Puts what [`Emitter::fetch_step`] gave in one half of the rooms, and waits for the others.
    pub(super) fn stage_step(&mut self, square: &Square, fetched: &[Wide], half: Var) {
        let mut fetched = fetched.iter().map(Wide::only);
        for (number, side) in square.product.sides.iter().enumerate() {
            let layout = square.shape.room(number, side);
            let lane_step = if side.runs_along_terms { layout.term_step } else { layout.slot_step };
            for [slot, term] in self.staging_places(square, number) {
                for (room, value) in (0..side.staged.len()).zip(&mut fetched) {
                    let address = self.in_room(square, [number, room], [half, slot, term]);
                    self.store_lanes(address, lane_step, value);
                }
            }
        }
        self.barrier();
    }

    fn store_lanes(&mut self, address: Var, step: i64, vector: Var) {
        if step == 1 {
            let address = self.aligned_for(address, self.code.ty(vector));
            return self.code.store(address, vector);
        }
        for lane in 0..self.code.lanes(vector) as i64 {
            let address = self.code.offset(address, lane * step, self.code.dtype(vector).bytes());
            let value = self.code.lane(vector, lane);
            self.code.store(address, value);
        }
    }
}
