//! Loops of the skeleton that go to the GPU whole: to one thread, or in pieces to many.

use tensor_kernel_kir::dependence::Sharing;
use tensor_kernel_kir::{Combiner, Index, Inst, Loop, Value};

use super::launch::FULL_LOAD;
use crate::emit::buffers::Buffer;
use crate::emit::fold::Fold;
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::{Binary, DType, Var};
use crate::schedule::Tile;
use crate::schedule::gpu::Spread;
use crate::schedule::gpu::stencil::TimeStencil;

/// The most elements that the pieces of a loop accumulate into, between them.
const MOST_ACCUMULATED: f64 = 16e6;

/// A carried value of which each piece of a loop has a copy. The copies lie along a last axis.
struct Private {
    op: Binary,
    points: Vec<Spread>,
    copies: Buffer,
}

impl Private {
    fn indices(&self) -> Vec<Index> {
        self.points.iter().map(|spread| spread.counter.into()).collect()
    }

    fn copy(&self, piece: &Index) -> Buffer {
        let strides = self.copies.strides[..self.points.len()].to_vec();
        Buffer { offset: piece.clone(), strides, ..self.copies.borrowed() }
    }
}

impl Emitter<'_> {
    /// Runs a loop of the skeleton, whose carried tensors lie in `homes`.
    pub fn gpu_loop(&mut self, inst: &Inst, repeat: &Loop, homes: &[Buffer]) {
        let (placement, results) = (self.placement(), self.scalars_among(&inst.results));
        let mut is_on_host = homes.is_empty();
        inst.op.for_each_use(&mut |value| {
            is_on_host &= self.kernel.ty(value).is_scalar() && !self.gpu.cells.contains_key(&value);
        });
        if placement.is_serial(&inst.op) && !is_on_host {
            self.report.gpu_loop("one thread runs the loop");
            return self.computing_cells(&results, |emitter| emitter.run_loop(inst, repeat, homes));
        }
        if let Some(stencil) = TimeStencil::of(self.kernel, repeat) {
            return self.steps_in_patches(repeat, &stencil, &homes[0]);
        }
        self.note_repeats(&repeat.region);
        let sharing = self.loop_facts.independent.get(&repeat.region.params[0]);
        let is_plain = placement.fits(&inst.op) && !repeat.exits && !self.alternates(repeat);
        let is_plain = is_plain && !placement.is_serial(&inst.op);
        let Some((sharing, extent)) = sharing.zip(repeat.extent.as_ref()).filter(|_| is_plain)
        else {
            return self.run_loop(inst, repeat, homes);
        };
        let extent = self.uniform(extent);
        let extent = self.code.clamp(extent, 0, i64::MAX / 2);
        let spread_out = self.is_worth_spreading(&repeat.region, extent);
        self.report.gpu_loop("threads share the loop's iterations");
        let last = self.either(spread_out, |emitter, spread_out| {
            if spread_out {
                return emitter.loop_in_pieces(repeat, sharing, extent, homes);
            }
            emitter.run_loop(inst, repeat, homes);
            emitter.scalars_of(&results)
        });
        self.bind(&results, last);
    }

    fn loop_in_pieces(
        &mut self,
        repeat: &Loop,
        sharing: &[Sharing],
        extent: Var,
        homes: &[Buffer],
    ) -> Vec<Wide> {
        let kernel = self.kernel;
        let operator = |sharing: &Sharing| match *sharing {
            Sharing::Accumulated(op) => Some(op),
            _ => None,
        };
        let carried: Vec<(Value, Option<Binary>)> =
            repeat.initial.iter().copied().zip(sharing.iter().map(operator)).collect();
        let [pieces, length] = self.pieces_of_loop(repeat, &carried, extent);
        let private = |&(initial, op): &(Value, Option<Binary>)| {
            let (op, ty) = (op?, kernel.ty(initial));
            let counters: Vec<Value> = ty.shape.iter().map(|_| self.fresh_value()).collect();
            let shape = [ty.shape.clone(), vec![self.name(pieces)]].concat();
            Some(Private {
                op,
                points: Spread::all(&counters, &ty.shape),
                copies: self.allocate(ty.dtype, &shape),
            })
        };
        let privates: Vec<Option<Private>> = carried.iter().map(private).collect();
        let (scalars, tensors): (Vec<_>, Vec<_>) = repeat
            .initial
            .iter()
            .zip(&privates)
            .partition(|&(&initial, _)| kernel.ty(initial).is_scalar());
        self.on_threads(pieces, |emitter, piece| {
            let number = emitter.name(piece);
            let home = |((_, private), home): (&(_, &Option<Private>), &Buffer)| match private {
                Some(private) => emitter.cleared_copy(private, &number),
                None => home.borrowed(),
            };
            let homes: Vec<Buffer> = tensors.iter().zip(homes).map(home).collect();
            let start = |&(&initial, private): &(&Value, &Option<Private>)| match private {
                Some(private) => emitter.identity(private.op, private.copies.dtype),
                None => emitter.scalar(initial),
            };
            let starts: Vec<Wide> = scalars.iter().map(start).collect();
            let (first, all) =
                (emitter.code.mul(piece, length), Span { start: emitter.code.int(0), end: extent });
            let own = emitter.part_of(all, first, length);
            for ((_, private), total) in
                scalars.iter().zip(emitter.iterations(repeat, own, &homes, &starts))
            {
                private
                    .iter()
                    .for_each(|private| emitter.store(&private.copy(&number), &[], &total));
            }
        });
        for ((_, private), home) in tensors.iter().zip(homes) {
            private.iter().for_each(|private| self.gather_copies(private, pieces, home));
        }
        let total = |&(&initial, private): &(&Value, &Option<Private>)| {
            let Some(private) = private else { return self.scalar(initial) };
            let cell = self.allocate_for(initial);
            self.store(&cell, &[], &self.scalar(initial));
            self.gather_copies(private, pieces, &cell);
            let total = self.fetch(&cell, &[]);
            self.release(cell);
            total
        };
        let totals = scalars.iter().map(total).collect();
        privates.into_iter().flatten().for_each(|private| self.release(private.copies));
        totals
    }

    /// The number of pieces, and the length of each. A piece must do work enough to pay for its copies.
    fn pieces_of_loop(
        &mut self,
        repeat: &Loop,
        carried: &[(Value, Option<Binary>)],
        extent: Var,
    ) -> [Var; 2] {
        let mut elements = self.work_over(&[], 1.0);
        for &(initial, _) in carried.iter().filter(|(_, op)| op.is_some()) {
            let spans = self.wholes(&self.kernel.ty(initial).shape);
            let own = self.work_over(&spans, 1.0);
            elements = self.code.add(elements, own);
        }
        let (each, all) = (
            self.work_of(&repeat.region, repeat.region.params[0]),
            Span { start: self.code.int(0), end: extent },
        );
        let work = self.work_over(&[all], each);
        let code = &mut self.code;
        let budget = code.min(work, MOST_ACCUMULATED);
        let affordable = code.div(budget, elements);
        let affordable = code.cast(affordable, DType::I64);
        let wanted = code.clamp(affordable, 1, FULL_LOAD);
        let length = code.div_ceil(extent, wanted);
        let length = code.max(length, 1);
        [code.div_ceil(extent, length), length]
    }

    fn cleared_copy(&mut self, private: &Private, piece: &Index) -> Buffer {
        let each = |spread: &Spread| (spread.counter, self.whole(&spread.extent), Tile::SINGLE);
        let (loops, copy): (Vec<_>, _) =
            (private.points.iter().map(each).collect(), private.copy(piece));
        self.nested_tiles(&loops, &mut |emitter| {
            let identity = emitter.identity(private.op, copy.dtype);
            emitter.store(&copy, &private.indices(), &identity);
        });
        copy
    }

    /// Combines the copies of all the pieces into `home`.
    fn gather_copies(&mut self, private: &Private, pieces: Var, home: &Buffer) {
        let (combiner, point) = (Combiner::Operator(private.op), private.indices());
        let fold = Fold { combiner: &combiner, dtype: home.dtype, position_dtype: DType::I64 };
        let copy = &mut |emitter: &mut Self, piece: Value| {
            vec![emitter.load(&private.copy(&piece.into()), &point)]
        };
        self.fold_parts((&private.points, &[]), pieces, fold, copy, &mut |emitter, total| {
            let old = emitter.load(home, &point);
            let new = emitter.combine(private.op, &old, &total[0]);
            emitter.store(home, &point, &new);
        });
    }
}
