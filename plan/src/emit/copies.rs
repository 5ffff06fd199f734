//! Copies of whole tensors.

use tensor_kernel_kir::{Index, Value};

use super::buffers::Buffer;
use super::host::STATUS;
use super::tiles::COUNTER;

use super::{Emitter, Routine, Span};
use crate::loops::{Compare, DType, Op, Pure, Type, Unary, Var};
use crate::schedule::Tile;

/// How many columns a copy between unlike layouts takes at a time, so that its lines stay cached.
const STRIP: i64 = 64;
/// Whole rows, reversed ones, and every second column.
const COMMON_STEPS: [i64; 3] = [1, -1, 2];

impl Emitter<'_> {
    /// Copies a tensor between buffers that do not overlap.
    pub fn copy(&mut self, to: &Buffer, from: &Buffer, shape: &[Index]) {
        if self.target == crate::Target::Cuda {
            return self.gpu_copy(to, from, shape);
        }
        if self.abreast.is_some() {
            let (counters, spans): (Vec<Value>, _) =
                (shape.iter().map(|_| self.fresh_value()).collect(), self.wholes(shape));
            return self.copy_rows(to, from, &counters, &spans, 1);
        }
        if [to, from].iter().any(|buffer| buffer.strides.last() != Some(&1.into())) {
            return self.call_general_copy(to, from, shape);
        }
        let (spans, lanes) = (self.wholes(shape), self.target.lanes(to.dtype.bytes()));
        let counters: Vec<Value> = shape.iter().map(|_| self.fresh_value()).collect();
        self.in_blocks(&spans, 3.0 / lanes as f64, &mut |emitter, block| {
            emitter.copy_rows(to, from, &counters, block, lanes)
        });
    }

    fn in_blocks(&mut self, spans: &[Span], each: f64, body: &mut dyn FnMut(&mut Self, &[Span])) {
        let work = self.work_over(spans, each);
        let axes: Vec<_> = spans
            .iter()
            .enumerate()
            .map(|(axis, &span)| (span, if axis + 1 == spans.len() { STRIP } else { 1 }))
            .collect();
        self.share_blocks(&axes, work, body);
    }

    fn copy_rows(
        &mut self,
        to: &Buffer,
        from: &Buffer,
        counters: &[Value],
        block: &[Span],
        lanes: usize,
    ) {
        let point: Vec<Index> = counters.iter().map(|&counter| counter.into()).collect();
        let mut loops: Vec<_> = counters
            .iter()
            .zip(block)
            .map(|(&counter, &span)| (counter, span, Tile::SINGLE))
            .collect();
        loops[block.len() - 1].2.lanes = lanes;
        self.nested_tiles(&loops, &mut |emitter| {
            let element = emitter.load(from, &point);
            emitter.store(to, &point, &element);
        });
    }

    /// A copy between any strides is long and seldom runs, so a kernel has one for each size of element,
    /// at its highest rank. It takes the sizes, then each buffer's address and strides, one to a word.
    fn call_general_copy(&mut self, to: &Buffer, from: &Buffer, shape: &[Index]) {
        let (kernel, dtype) = (self.kernel, to.dtype.unsigned());
        let arrays = kernel
            .body
            .results
            .iter()
            .map(|&result| (kernel.ty(result).dtype, kernel.ty(result).rank()));
        let arrays = arrays.chain(kernel.params.iter().map(|param| (param.dtype, param.rank)));
        let rank = arrays
            .filter(|(own, _)| own.unsigned() == dtype)
            .map(|(_, rank)| rank)
            .fold(shape.len(), usize::max);
        let function =
            self.routine(Routine::Copy(rank, dtype), &[Type::Address], |emitter, params| {
                emitter.general_copy(params[0], rank, dtype)
            });
        // The first and last axes keep their places, as either may be the contiguous one.
        let padded = |emitter: &mut Self, indices: &[Index], filler: i64| {
            let mut words: Vec<Var> = indices.iter().map(|index| emitter.uniform(index)).collect();
            let at = usize::from(indices.len() > 1);
            words.splice(at..at, vec![emitter.code.int(filler); rank - indices.len()]);
            words
        };
        let mut words = padded(self, shape, 1);
        for buffer in [to, from] {
            words.push(self.rows_at(buffer, &[], &Index::ZERO).address);
            words.extend(padded(self, &buffer.strides, 0));
        }
        let arguments = vec![self.context, self.code.stack_words(&words)];
        let status = self.code.push(Op::Call { function, arguments }, &[STATUS])[0];
        self.propagate(status);
    }

    fn general_copy(&mut self, words: Var, rank: usize, dtype: DType) {
        // With its axes reversed, a destination in Fortran order is in standard layout.
        let [first, last] =
            [rank + 1, 2 * rank].map(|word| self.code.load_word(words, word, COUNTER));
        let (starts, ends) =
            (self.code.compare(Compare::Eq, first, 1), self.code.compare(Compare::Ne, last, 1));
        let reverses = self.code.and(starts, ends);
        let indices = |emitter: &mut Self, first: usize| -> Vec<Index> {
            let word = |word| {
                let [reversed, own] = [2 * first + rank - 1 - word, word]
                    .map(|word| emitter.code.load_word(words, word, COUNTER));
                let word = emitter.code.select(reverses, reversed, own);
                emitter.name(word)
            };
            (first..first + rank).map(word).collect()
        };
        let shape = indices(self, 0);
        let [to, from] = [rank, 2 * rank + 1].map(|first| {
            Buffer::new(
                self.code.load_word(words, first, Type::Address),
                indices(self, first + 1),
                dtype,
            )
        });
        let spans = self.wholes(&shape);
        self.in_blocks(&spans, 1.0, &mut |emitter, block| emitter.copy_block(&to, &from, block));
    }

    fn is_unit(&mut self, buffer: &Buffer, axis: usize) -> Var {
        let stride = self.uniform(&buffer.strides[axis]);
        self.code.compare(Compare::Eq, stride, 1)
    }

    /// Turns tiles over if the source is adjacent along its first or last axis but one, as an array in
    /// Fortran order or a transposed view is.
    fn copy_block(&mut self, to: &Buffer, from: &Buffer, block: &[Span]) {
        let last = block.len() - 1;
        let counters: Vec<Value> = block.iter().map(|_| self.fresh_value()).collect();
        let (mut block, mut turned) = (block.to_vec(), [to.clone(), from.clone()]);
        let mut may_turn = self.code.constant(false.into());
        if last > 0 && self.can_turn() {
            // The first axis changes places with the last but one if that is how the source runs.
            let swaps = self.is_unit(from, 0);
            for buffer in &mut turned {
                let mut swapped = buffer.clone();
                swapped.strides.swap(0, last - 1);
                *buffer = self.one_of(swaps, &swapped, buffer);
            }
            let (first, other) = (block[0], block[last - 1]);
            for (axis, own, swapped) in [(0, first, other), (last - 1, other, first)] {
                let [start, end] = [(swapped.start, own.start), (swapped.end, own.end)]
                    .map(|(a, b)| self.code.pure(Pure::Select(swaps, a, b)));
                block[axis] = Span { start, end };
            }
            let (reads_along, writes_across) =
                (self.is_unit(&turned[1], last - 1), self.is_unit(to, last));
            may_turn = self.code.and(reads_along, writes_across);
        }
        let ([to, from], length) = (turned, self.length(block[last]));
        // Rows that are nearly contiguous on both sides are best read from end to end.
        let is_near = [&to, &from].iter().fold(self.code.not(may_turn), |is_near, buffer| {
            let stride = self.uniform(&buffer.strides[last]);
            let distance = self.code.pure(Pure::Unary(Unary::Abs, stride));
            let is_own_near = self.code.compare(Compare::Le, distance, 8);
            self.code.and(is_near, is_own_near)
        });
        let strip = self.code.select(is_near, length, STRIP);
        self.pieces(block[last], strip, |emitter, strip| {
            block[last] = strip;
            emitter.either(may_turn, |emitter, turns| {
                match turns {
                    true => emitter.copy_turning(&to, &from, &counters, &block),
                    false => emitter.copy_stepping(&to, &from, &counters, &block, &COMMON_STEPS),
                }
                Vec::new()
            });
        });
    }

    /// Copies rows in lanes if they are contiguous in `to`, and take one of `steps` in `from`.
    fn copy_stepping(
        &mut self,
        to: &Buffer,
        from: &Buffer,
        counters: &[Value],
        block: &[Span],
        steps: &[i64],
    ) {
        let (last, lanes) = (block.len() - 1, self.target.lanes(to.dtype.bytes().max(4)));
        let Some((&step, others)) = steps.split_first().filter(|_| lanes > 1) else {
            return self.copy_rows(to, from, counters, block, 1);
        };
        let mut known = [to.clone(), from.clone()];
        let mut applies = self.code.constant(true.into());
        for (buffer, step) in known.iter_mut().zip([1, step]) {
            let stride = self.uniform(&std::mem::replace(&mut buffer.strides[last], step.into()));
            let matches = self.code.compare(Compare::Eq, stride, step);
            applies = self.code.and(applies, matches);
        }
        self.either(applies, |emitter, applies| {
            match applies {
                true => emitter.copy_rows(&known[0], &known[1], counters, block, lanes),
                false => emitter.copy_stepping(to, from, counters, block, others),
            }
            Vec::new()
        });
    }

    fn copy_turning(&mut self, to: &Buffer, from: &Buffer, counters: &[Value], block: &[Span]) {
        let last = block.len() - 1;
        let outer: Vec<_> = counters
            .iter()
            .zip(block)
            .take(last - 1)
            .map(|(&counter, &span)| (counter, span, Tile::SINGLE))
            .collect();
        let mut corner: Vec<Index> = outer.iter().map(|&(counter, ..)| counter.into()).collect();
        corner.extend(block[last - 1..].iter().map(|span| self.name(span.start)));
        let sizes = [last, last - 1].map(|axis| self.length(block[axis]));
        self.nested_tiles(&outer, &mut |emitter| {
            let [own, other] = [(to, last - 1), (from, last)]
                .map(|(buffer, axis)| emitter.rows_at(buffer, &corner, &buffer.strides[axis]));
            emitter.transpose(own, other, sizes, to.dtype);
        });
    }

    /// Puts each tensor in its home, as if all at once.
    pub fn move_home(&mut self, moves: &[(Value, Buffer)]) {
        let mut sources = Vec::new();
        for (number, (tensor, home)) in moves.iter().enumerate() {
            let (mut source, shape) =
                (self.buffers[tensor].borrowed(), &self.kernel.ty(*tensor).shape);
            let overwritten = |(earlier, home): &(Value, Buffer)| {
                home.is_same(&source) && !home.is_same(&self.buffers[earlier])
            };
            if !source.is_same(home) && moves[..number].iter().any(overwritten) {
                let aside = self.allocate_for(*tensor);
                self.report.copy(*tensor, "set aside, as its memory is needed first");
                self.copy(&aside, &source, shape);
                source = aside;
            }
            sources.push(source);
        }
        for ((tensor, home), source) in moves.iter().zip(sources) {
            if !source.is_same(home) {
                self.report.copy(*tensor, "moved to where it must end up");
                self.copy(home, &source, &self.kernel.ty(*tensor).shape);
            }
            self.release(source);
        }
    }
}
