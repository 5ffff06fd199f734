//! Loops whose iterations are independent, or only accumulate.

use tensor_kernel_kir::dependence::Sharing;
use tensor_kernel_kir::{Index, IndexOp, Loop, Op, Type, Value};

use super::buffers::Buffer;
use super::tasks::SHARED_WORK;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::loops::{Binary, Compare, DType, Var};
use crate::schedule::Tile;

/// The most pieces into which a loop is cut. It depends on sizes alone, so that sums do too.
const MOST_PIECES: i64 = 64;

/// A carried value of which each piece of the loop has a copy.
struct Private {
    op: Binary,
    shape: Vec<Index>,
    /// The copies, stacked.
    copies: Buffer,
}

impl Emitter<'_> {
    pub fn independent_loop(
        &mut self,
        repeat: &Loop,
        sharing: &[Sharing],
        span: Span,
        homes: &[Buffer],
        initial: &[Wide],
    ) -> Vec<Wide> {
        let usual = |emitter: &mut Self| {
            if !emitter.may_use_threads {
                return emitter.iterations(repeat, span, homes, initial);
            }
            let shares_rows =
                emitter.shares_rows || emitter.scheduler.own_slices(repeat, sharing).is_none();
            emitter.with(
                |own| &mut own.shares_rows,
                shares_rows,
                |emitter| emitter.shared_loop(repeat, sharing, span, homes, initial),
            )
        };
        let Some(plan) = self.scheduler.loop_abreast(repeat, sharing).filter(|_| !self.shares_rows)
        else {
            return usual(self);
        };
        self.report.abreast(&plan);
        let tensors: Vec<Value> =
            self.carried_tensors(repeat).into_iter().map(|(param, _)| param).collect();
        let work = self.work_of(&repeat.region, repeat.region.params[0]);
        let suits = self.suits(&plan, work, &tensors);
        self.either(suits, |emitter, suits| {
            if !suits {
                return usual(emitter);
            }
            emitter.loop_abreast(&plan, repeat, span, homes, initial);
            initial.to_vec()
        })
    }

    fn shared_loop(
        &mut self,
        repeat: &Loop,
        sharing: &[Sharing],
        span: Span,
        homes: &[Buffer],
        initial: &[Wide],
    ) -> Vec<Wide> {
        let kernel = self.kernel;
        // No loop could finish more iterations than this, and fewer can be cut up without overflow.
        let span = Span { end: self.code.clamp(span.end, 0, i64::MAX / 2), ..span };
        let accumulated = |(&initial, sharing): (&Value, &Sharing)| match sharing {
            Sharing::Accumulated(op) => Some((*op, kernel.ty(initial))),
            _ => None,
        };
        let accumulated: Vec<_> = repeat.initial.iter().zip(sharing).map(accumulated).collect();
        let types: Vec<&Type> = accumulated.iter().flatten().map(|&(_, ty)| ty).collect();
        let length = self.piece_length(repeat, span, &types);
        let pieces = self.code.div_ceil(span.end, length);
        let shared = self.code.compare(Compare::Gt, pieces, 1);
        let privates: Vec<Option<Private>> = accumulated
            .iter()
            .map(|own| own.map(|(op, ty)| self.private(op, ty, pieces)))
            .collect();
        let is_scalar = |which: &usize| kernel.ty(repeat.initial[*which]).is_scalar();
        let (scalars, tensors): (Vec<usize>, Vec<usize>) = (0..privates.len()).partition(is_scalar);
        self.report.shared_loop();
        let run_piece = |emitter: &mut Self, piece| {
            let (number, is_first) =
                (emitter.name(piece), emitter.code.compare(Compare::Eq, piece, 0));
            let homes: Vec<Buffer> = (tensors.iter().zip(homes))
                .map(|(&which, home)| match &privates[which] {
                    Some(private) => emitter.private_copy(private, home, &number, is_first),
                    None => home.borrowed(),
                })
                .collect();
            let starts: Vec<Wide> = (scalars.iter().zip(initial))
                .map(|(&which, initial)| match &privates[which] {
                    Some(private) => {
                        let identity = emitter.identity(private.op, private.copies.dtype);
                        emitter.select(&is_first.into(), initial, &identity)
                    }
                    None => initial.clone(),
                })
                .collect();
            let start = emitter.code.mul(piece, length);
            let part = emitter.part_of(span, start, length);
            for (&which, total) in
                scalars.iter().zip(emitter.iterations(repeat, part, &homes, &starts))
            {
                if let Some(private) = &privates[which] {
                    emitter.store(&private.copies, std::slice::from_ref(&number), &total);
                }
            }
        };
        self.share(pieces, shared, &mut |emitter, piece| {
            emitter.alone(|emitter| run_piece(emitter, piece))
        });
        for (&which, home) in tensors.iter().zip(homes) {
            privates[which].iter().for_each(|private| self.add_copies(private, pieces, home));
        }
        let total = |(&which, initial): (&usize, &Wide)| match &privates[which] {
            Some(private) => self.sum_of_pieces(private, pieces, initial),
            None => initial.clone(),
        };
        let totals = scalars.iter().zip(initial).map(total).collect();
        privates.into_iter().flatten().for_each(|private| self.release(private.copies));
        totals
    }

    /// How many iterations each piece takes, if it has copies of values of these types.
    fn piece_length(&mut self, repeat: &Loop, span: Span, copied: &[&Type]) -> Var {
        let each = self.work_of(&repeat.region, repeat.region.params[0]);
        let work = self.work_over(&[span], each);
        // A piece must do enough work to pay for starting it, and for its own copies.
        let mut overhead = self.work_over(&[], SHARED_WORK);
        for ty in copied {
            let spans = self.wholes(&ty.shape);
            let copying = self.work_over(&spans, 32.0);
            overhead = self.code.add(overhead, copying);
        }
        let affordable = self.code.div(work, overhead);
        let affordable = self.code.cast(affordable, DType::I64);
        // Its work may be far more than it looks, and the user has said that it is.
        let is_demanded = repeat.parallel
            && repeat
                .region
                .any(&mut |op| !op.regions().is_empty() || matches!(op, Op::Extern { .. }))
            && copied.iter().all(|ty| ty.is_scalar());
        let wanted =
            self.code.clamp(affordable, if is_demanded { MOST_PIECES } else { 1 }, MOST_PIECES);
        let length = self.code.div_ceil(span.end, wanted);
        self.code.max(length, 1)
    }

    fn private(&mut self, op: Binary, ty: &Type, pieces: Var) -> Private {
        // The first piece accumulates into a tensor itself.
        let count = match (self.name(pieces), ty.is_scalar()) {
            (count, true) => count,
            (count, false) => Index::operation(IndexOp::Max, count - 1, Index::ZERO),
        };
        let copies = self.allocate(ty.dtype, &[&[count], ty.shape.as_slice()].concat());
        Private { op, shape: ty.shape.clone(), copies }
    }

    /// Folds into `home`, in order, what the later pieces have accumulated.
    fn add_copies(&mut self, private: &Private, pieces: Var, home: &Buffer) {
        let later = Span { start: self.code.int(1), end: pieces };
        self.step_through(later, 1, |emitter, piece| {
            let copy = private.copies.at(&[emitter.name(piece) - 1]);
            emitter.each_element(&private.shape, home.dtype, &mut |emitter, point| {
                let (total, part) = (emitter.load(home, point), emitter.load(&copy, point));
                let total = emitter.binary(private.op, &total, &part);
                emitter.store(home, point, &total);
            });
        });
    }

    /// Where piece `number` accumulates: in `home` if it is the first, and otherwise in a cleared copy.
    fn private_copy(
        &mut self,
        private: &Private,
        home: &Buffer,
        number: &Index,
        is_first: Var,
    ) -> Buffer {
        let copy = private.copies.at(&[number - 1]);
        let is_later = self.code.not(is_first);
        self.when(is_later, |emitter| {
            emitter.each_element(&private.shape, copy.dtype, &mut |emitter, point| {
                let identity = emitter.identity(private.op, copy.dtype);
                emitter.store(&copy, point, &identity);
            });
        });
        self.one_of(is_first, home, &copy)
    }

    fn sum_of_pieces(&mut self, private: &Private, pieces: Var, initial: &Wide) -> Wide {
        let all = Span { start: self.code.int(0), end: pieces };
        let total = self.carry(all, 1, std::slice::from_ref(initial), |emitter, piece, total| {
            let (number, is_first) =
                (emitter.name(piece), emitter.code.compare(Compare::Eq, piece, 0));
            let part = emitter.load(&private.copies, &[number]);
            let sum = emitter.binary(private.op, &total[0], &part);
            vec![emitter.select(&is_first.into(), &part, &sum)]
        });
        total[0].clone()
    }

    fn each_element(
        &mut self,
        shape: &[Index],
        dtype: DType,
        body: &mut dyn FnMut(&mut Self, &[Index]),
    ) {
        let mut loops: Vec<_> =
            shape.iter().map(|size| (self.fresh_value(), self.whole(size), Tile::SINGLE)).collect();
        loops[shape.len() - 1].2.lanes = self.target.lanes(dtype.bytes());
        let point: Vec<Index> = loops.iter().map(|&(counter, ..)| counter.into()).collect();
        self.nested_tiles(&loops, &mut |emitter| body(emitter, &point));
    }
}
