//! Runs a [`TimeStencil`]: each launch takes several steps, with a block for each patch of the matrix.

use tensor_kernel_kir::{Index, Loop, Nest, Value};

use super::launch::{BLOCK, Seat, USUAL};
use crate::emit::buffers::Buffer;
use crate::emit::{Emitter, Span};
use crate::interior::Interior;
use crate::loops::gpu::GpuOp;
use crate::loops::{Binary, Compare, Type, Var};
use crate::schedule::gpu::stencil::{RIM, TimeStencil};

/// How many columns a patch has, rim included, and how many bytes of one column each thread has.
const WIDTH: i64 = 64;
const HELD_BYTES: i64 = 64;

/// One thread's part of a patch: some neighbouring rows of one column.
struct Strip {
    counters: [Value; 2],
    /// The row and column at which the patch starts, and the strip.
    origin: [Var; 2],
    first: [Var; 2],
    rows: i64,
    /// Two copies of the patch in shared memory, each with a margin for the reads of its outermost points.
    room: Buffer,
    room_size: i64,
}

impl Emitter<'_> {
    pub(super) fn steps_in_patches(&mut self, repeat: &Loop, stencil: &TimeStencil, home: &Buffer) {
        self.report.gpu_loop("each launch takes several steps, on patches in shared memory");
        let steps = self.uniform(repeat.extent.as_ref().expect("the loop is counted"));
        let steps = self.code.clamp(steps, 0, i64::MAX / 2);
        // An even number of launches leaves the result at home.
        let pairs = self.code.div_ceil(steps, 2 * (RIM / stencil.reach));
        let launches = Span { start: self.code.int(0), end: self.code.mul(pairs, 2) };
        let runs = self.are_occupied(&[launches]);
        self.when(runs, |emitter| {
            let (spare, each) =
                (emitter.allocate_for(stencil.carried), emitter.code.div_ceil(steps, launches.end));
            emitter.step_through(launches, 1, |emitter, number| {
                let (start, all) =
                    (emitter.code.mul(number, each), Span { end: steps, ..launches });
                let (own, parity) =
                    (emitter.part_of(all, start, each), emitter.code.and(number, 1));
                let is_odd = emitter.code.compare(Compare::Ne, parity, 0);
                let buffers =
                    [emitter.one_of(is_odd, &spare, home), emitter.one_of(is_odd, home, &spare)];
                emitter.launch_patches(repeat, stencil, own, &buffers);
            });
            emitter.release(spare);
        });
    }

    fn launch_patches(
        &mut self,
        repeat: &Loop,
        stencil: &TimeStencil,
        steps: Span,
        [from, to]: &[Buffer; 2],
    ) {
        let rows = HELD_BYTES / from.dtype.bytes().max(4) as i64;
        let (size, wholes) = ([rows * BLOCK / WIDTH, WIDTH], self.wholes(&stencil.nest.extents));
        let counts = [0, 1].map(|axis| self.code.div_ceil(wholes[axis].end, size[axis] - 2 * RIM));
        let interior =
            Interior::of(self.kernel, &self.scheduler.index_definitions, stencil.nest, &[0, 1]);
        let counters = [0, 1].map(|axis| stencil.nest.region.params[axis]);
        let wholes = [wholes[0], wholes[1]];
        let blocks = [self.code.mul(counts[0], counts[1]), self.code.int(BLOCK)];
        self.launch(blocks, USUAL, |emitter, seat| {
            let strip = emitter.strip(stencil, seat, counts[1], size);
            let point = counters.map(Index::from);
            let zero = emitter.code.int(0);
            let first = emitter.half_of_room(&strip, zero);
            emitter.along_strip(&strip, Some(wholes), |emitter| {
                let element = emitter.load_real_copies(from, &point);
                emitter.store(&first, &point, &element);
            });
            emitter.barrier();
            emitter.step_through(steps, 1, |emitter, step| {
                emitter.bind(&repeat.region.params[..1], vec![step.into()]);
                emitter.plain_insts(stencil.scalars);
                let taken = emitter.code.sub(step, steps.start);
                let is_inside = (0..2).fold(emitter.code.constant(true.into()), |all, axis| {
                    let inside = emitter.inside(&interior, counters[axis], wholes[axis]);
                    let end = emitter.code.add(strip.origin[axis], size[axis]);
                    let starts =
                        emitter.code.compare(Compare::Ge, strip.origin[axis], inside.start);
                    let ends = emitter.code.compare(Compare::Le, end, inside.end);
                    let both = emitter.code.and(starts, ends);
                    emitter.code.and(all, both)
                });
                emitter.either(is_inside, |emitter, is_inside| {
                    match is_inside {
                        true => emitter.step_strip(
                            &strip,
                            (&interior.nest, stencil.carried),
                            taken,
                            None,
                        ),
                        false => emitter.step_strip(
                            &strip,
                            (stencil.nest, stencil.carried),
                            taken,
                            Some(wholes),
                        ),
                    }
                    Vec::new()
                });
                emitter.barrier();
            });
            let taken = emitter.length(steps);
            let taken = emitter.code.max(taken, 0);
            let last = emitter.half_of_room(&strip, taken);
            let unspoiled = [0, 1].map(|axis| {
                let (start, length) = (
                    emitter.code.add(strip.origin[axis], RIM),
                    emitter.code.int(size[axis] - 2 * RIM),
                );
                emitter.part_of(wholes[axis], start, length)
            });
            emitter.along_strip(&strip, Some(unspoiled), |emitter| {
                let element = emitter.load(&last, &point);
                emitter.store(to, &point, &element);
            });
        });
    }

    /// `along` patches of this `size` lie side by side.
    fn strip(&mut self, stencil: &TimeStencil, seat: Seat, along: Var, size: [i64; 2]) -> Strip {
        let (patch, rows, reach) =
            (self.divide(seat.block, along), size[0] * WIDTH / BLOCK, stencil.reach);
        let code = &mut self.code;
        let origin = [0, 1].map(|axis| {
            let start = code.mul(patch[axis], size[axis] - 2 * RIM);
            code.add(start, -RIM)
        });
        let number = code.binary(Binary::Shr, seat.thread, i64::from(WIDTH.ilog2()));
        let within = [code.mul(number, rows), code.and(seat.thread, WIDTH - 1)];
        let first = [0, 1].map(|axis| code.add(origin[axis], within[axis]));
        let (pitch, dtype) = (size[1] + 2 * reach, self.kernel.ty(stencil.carried).dtype);
        let room_size = (size[0] + 2 * reach) * pitch;
        let base =
            self.gpu_op(GpuOp::Shared(2 * room_size as usize * dtype.bytes()), &[], Type::Address);
        let room = Buffer::new(base, vec![pitch.into(), 1.into()], dtype);
        let room = Buffer {
            offset: room.at(&origin.map(|start| -&self.name(start) + reach)).offset,
            ..room
        };
        Strip {
            counters: [0, 1].map(|axis| stencil.nest.region.params[axis]),
            origin,
            first,
            rows,
            room,
            room_size,
        }
    }

    /// The copy of the patch that holds it after this many steps.
    fn half_of_room(&mut self, strip: &Strip, steps: Var) -> Buffer {
        let half = self.code.and(steps, 1);
        let base = self.code.offset(
            strip.room.base,
            half,
            strip.room_size as usize * strip.room.dtype.bytes(),
        );
        Buffer { base, ..strip.room.clone() }
    }

    /// Builds `body` for the points of a strip, or for those that lie `within` some rows and columns.
    fn along_strip(
        &mut self,
        strip: &Strip,
        within: Option<[Span; 2]>,
        body: impl FnOnce(&mut Self),
    ) {
        let rows: Vec<Var> =
            (0..strip.rows).map(|row| self.code.add(strip.first[0], row)).collect();
        let are_within = |&row: &Var| {
            let along = [row, strip.first[1]].into_iter().zip(within.into_iter().flatten());
            along.fold(self.code.constant(true.into()), |all, (at, span)| {
                let is_past_start = self.code.compare(Compare::Ge, at, span.start);
                let is_before_end = self.code.compare(Compare::Lt, at, span.end);
                let both = self.code.and(is_past_start, is_before_end);
                self.code.and(all, both)
            })
        };
        let are_real = rows.iter().map(are_within).collect();
        self.bind(&strip.counters[1..], vec![strip.first[1].into()]);
        self.with_real_copies((strip.counters[0], 1), &(rows, are_real), body);
    }

    /// Takes the step that follows the first `taken`.
    fn step_strip(
        &mut self,
        strip: &Strip,
        (nest, carried): (&Nest, Value),
        taken: Var,
        within: Option<[Span; 2]>,
    ) {
        let next = self.code.add(taken, 1);
        let [current, next] = [taken, next].map(|steps| self.half_of_room(strip, steps));
        self.buffers.insert(carried, current);
        let compute = |emitter: &mut Self| {
            let element = emitter.scalar_region(&nest.region).remove(0);
            emitter.store(&next, &strip.counters.map(Index::from), &element);
        };
        if within.is_none() {
            return self.along_strip(strip, within, compute);
        }
        // Few patches touch an edge, so theirs is the shortest code.
        let rows = Span { start: strip.first[0], end: self.code.add(strip.first[0], strip.rows) };
        self.step_through(rows, 1, |emitter, row| {
            let single =
                Strip { first: [row, strip.first[1]], rows: 1, room: strip.room.clone(), ..*strip };
            emitter.along_strip(&single, within, compute);
        });
    }
}
