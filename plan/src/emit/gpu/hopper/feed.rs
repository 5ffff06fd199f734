//! Lets the copy engine read a [`Factor`]: where it lies, if that suits, and otherwise from a packed copy.

use tensor_kernel_abi::{LINE_ALIGNMENT, SLAB_WIDTH};
use tensor_kernel_kir::{Atom, Index, Value};

use crate::emit::Emitter;
use crate::emit::buffers::{Buffer, dense_strides};
use crate::emit::gpu::launch::MatrixWords;
use crate::loops::gpu::{HopperOp, LINE_BYTES, Tiling};
use crate::loops::{Compare, DType, Pure, Var};
use crate::schedule::gpu::Spread;
use crate::schedule::gpu::factor::{Factor, stride_of};

const ALIGNMENT: i64 = LINE_ALIGNMENT as i64;
const WIDTH: i64 = SLAB_WIDTH as i64;
/// The copy engine counts in signed words, which must not wrap a little way past the end either.
const LONGEST: i64 = 1 << 30;
/// The most elements in a packed copy, which for a convolution is many times its image.
const MOST_PACKED: f64 = 2e9;
/// A factor of at most this many instructions is packed many elements to a thread.
const FEW_INSTS: usize = 4;

/// Where the matrices of a factor lie.
#[derive(Clone)]
struct Source {
    base: Var,
    /// How many elements lie before the end of the last matrix, at most.
    size: Var,
    stride: Var,
    /// Where a matrix starts, given the counters of the batch.
    start: Index,
}

/// What is known of a factor before anything is copied.
pub struct Feed<'a> {
    pub factor: &'a Factor<'a>,
    own: Option<Source>,
    /// Whether it can be read where it lies, and whether it can be read at all.
    pub is_in_place: Var,
    pub is_possible: Var,
}

/// A factor that the copy engine can read.
pub struct Supply<'a> {
    feed: &'a Feed<'a>,
    packed: Buffer,
    padded: Source,
}

impl Emitter<'_> {
    pub(super) fn feed<'a>(&mut self, factor: &'a Factor<'a>) -> Feed<'a> {
        let (own, is_in_place) = self.source_in_place(factor).unzip();
        let is_in_place = is_in_place.unwrap_or(self.code.constant(false.into()));
        let [lines, length] = factor.lines().map(|loops| self.count_of(loops));
        let sizes = [self.count_of(&factor.batch), lines, self.code.round_up(length, WIDTH)];
        let elements =
            sizes.into_iter().map(|size| self.code.cast(size, DType::F64)).collect::<Vec<_>>();
        let elements =
            elements.into_iter().reduce(|a, b| self.code.mul(a, b)).expect("there are three");
        let may_pack = self.code.compare(Compare::Le, elements, MOST_PACKED);
        let (can_lie, longest) =
            (self.code.or(is_in_place, may_pack), self.code.max(lines, length));
        let spare = self.code.sub(LONGEST, longest);
        let fits = self.are_at_least(&[(sizes[0], 1), (lines, 1), (length, 1), (spare, 0)]);
        Feed { factor, own, is_in_place, is_possible: self.code.and(can_lie, fits) }
    }

    /// Where a factor lies if it is evenly spaced lines of a tensor, and whether they are aligned.
    fn source_in_place(&mut self, factor: &Factor) -> Option<(Source, Var)> {
        let ((tensor, indices), [lines, along]) = (factor.read()?, factor.lines());
        let buffer = self.buffers[&tensor].clone();
        let (step, first) = stride_of(&buffer.at(indices).offset, along)?;
        let (stride, start) = stride_of(&first, lines)?;
        let is_of_batch = |value: Value| factor.batch.iter().any(|spread| spread.counter == value);
        let is_counter =
            |value: Value| is_of_batch(value) || lines.iter().any(|spread| spread.counter == value);
        let is_on_gpu = |value: Value| self.gpu.cells.contains_key(&value);
        let is_table = matches!(self.code.definition(buffer.base), Some(Pure::TableAddress(_)));
        if step != 1.into()
            || is_table
            || stride.any_value(&mut |value| is_counter(value) || is_on_gpu(value))
            || start.any_value(&mut |value| is_on_gpu(value))
        {
            return None;
        }
        // Each term of the start is a multiple of what in it is the same for the whole batch.
        let fixed_part = |(atoms, coefficient): (&[Atom], i64)| {
            let fixed =
                atoms.iter().filter(|atom| !atom.any_value(&mut |value| is_of_batch(value)));
            Index::term(&fixed.cloned().collect::<Vec<_>>(), coefficient)
        };
        let parts: Vec<Index> = start.terms().map(fixed_part).collect();
        let size = self.uniform(&(&buffer.offset + &Index::product(&self.kernel.ty(tensor).shape)));
        let (stride, length) = (self.uniform(&stride), self.count_of(along));
        let mut bits = self.code.or(stride, start.constant_term());
        for part in &parts {
            let part = self.uniform(part);
            bits = self.code.or(bits, part);
        }
        let stray = self.code.and(bits, ALIGNMENT - 1);
        let margins = [
            self.code.sub(0, stray),
            self.code.sub(stride, length),
            self.code.sub(LONGEST * ALIGNMENT, size),
        ];
        let suits = self.are_at_least(&margins.map(|margin| (margin, 0)));
        Some((Source { base: buffer.base, size, stride, start }, suits))
    }

    /// Packs a factor unless it can be read where it lies.
    pub(super) fn supply<'a>(&mut self, feed: &'a Feed<'a>) -> Supply<'a> {
        let (factor, must_pack) = (feed.factor, self.code.not(feed.is_in_place));
        let extents =
            |loops: &[Spread]| loops.iter().map(|spread| spread.extent.clone()).collect::<Vec<_>>();
        let [lines, along] = factor.lines();
        let (mut loops, length) = ([&factor.batch, lines].concat(), self.count_of(along));
        let stride = self.code.round_up(length, WIDTH);
        let shape = [extents(&loops), vec![self.name(stride)]].concat();
        let mut packed = self.allocate_if(must_pack, self.kernel.ty(factor.element).dtype, &shape);
        packed.strides.pop();
        packed.strides.extend(dense_strides(&extents(along)));
        // Finding a thread's place takes several divisions, which its copies share.
        let is_long = |line: &Spread| line.extent.as_constant().is_none_or(|extent| extent >= 8);
        let copied = loops.iter().rposition(is_long).unwrap_or(loops.len() - 1);
        (loops[copied].tile.copies, loops[copied].is_adjacent) =
            (if factor.insts.len() <= FEW_INSTS { 16 } else { 4 }, true);
        loops.extend_from_slice(along);
        let point: Vec<Index> = loops.iter().map(|spread| spread.counter.into()).collect();
        self.when(must_pack, |emitter| {
            emitter.for_each_tile(&loops, &mut |emitter| {
                emitter.plain_insts(factor.insts.iter().copied());
                emitter.store(&packed, &point, &emitter.scalar(factor.element));
            })
        });
        let (size, start) =
            (self.uniform(&Index::product(&shape)), packed.at(&point[..factor.batch.len()]).offset);
        Supply { feed, padded: Source { base: packed.base, size, stride, start }, packed }
    }

    pub(super) fn release_supply(&mut self, supply: Supply) {
        self.release(supply.packed);
    }

    /// What `get` gives for the source that is used.
    fn of_source(&mut self, supply: &Supply, get: impl Fn(&mut Self, &Source) -> Var) -> Var {
        let padded = get(self, &supply.padded);
        let Some(own) = &supply.feed.own else { return padded };
        let own = get(self, own);
        self.code.select(supply.feed.is_in_place, own, padded)
    }

    pub(super) fn matrix_words(&mut self, supply: &Supply, tiling: Tiling) -> MatrixWords {
        let address = self
            .of_source(supply, |emitter, source| emitter.code.pure(Pure::AddressBits(source.base)));
        let size = self.of_source(supply, |_, source| source.size);
        let stride = self.of_source(supply, |_, source| source.stride);
        let [lines, length] = supply.feed.factor.lines().map(|loops| self.count_of(loops));
        [
            address,
            self.code.div_ceil(size, ALIGNMENT),
            length,
            lines,
            stride,
            self.code.int(tiling.lines()),
        ]
    }

    /// Where matrix number `number` of the batch starts, as the copy engine counts. This binds the batch.
    pub(super) fn matrix_start(&mut self, supply: &Supply, number: Var) -> Var {
        self.bind_point(&supply.feed.factor.batch, number);
        let start = self.of_source(supply, |emitter, source| emitter.uniform(&source.start));
        self.divide_by_power(start, ALIGNMENT)[0]
    }

    /// Starts to copy, to `place`, the tile of the launch's matrix number `matrix` that has these for its
    /// first slot and term.
    pub(super) fn copy_tile(
        &mut self,
        (matrix, tiling): (usize, Tiling),
        [place, signal]: [Var; 2],
        [start, slot, term]: [Var; 3],
    ) {
        let (map, [line, along]) = (self.tensor_map(matrix), tiling.by_lines(slot, term));
        let slab_bytes = tiling.lines() * LINE_BYTES;
        for slab in 0..tiling.bytes() / slab_bytes {
            let (place, along) =
                (self.place_after(place, slab * slab_bytes), self.code.add(along, slab * WIDTH));
            self.hopper_op(HopperOp::CopySlab, &[place, signal, map, along, line, start], &[]);
        }
    }
}
