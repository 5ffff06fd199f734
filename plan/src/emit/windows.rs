//! Some rows of a tensor, held turned over so that neighbouring rows lie in neighbouring lanes.

use tensor_kernel_kir::{Index, Value};

use super::buffers::Buffer;
use super::transpose::Rows;
use super::{Emitter, Span};
use crate::cost::line_of;
use crate::loops::{Compare, DType, Op, Var};
use crate::schedule::{Reach, Slice, Tile};

/// The slices of a tensor that a block of iterations reaches.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub tensor: Value,
    pub slice: &'a Slice,
    pub iterations: Span,
}

/// A tensor of fewer bytes is taken to be in cache.
const FEWEST_FETCHED_BYTES: f64 = 2e6;
/// Longer rows are runs that the processor follows by itself.
const LONGEST_FETCHED_ROW: i64 = 1024;

/// The rows of a later block, to be asked for while tiles compute.
pub struct LaterRows {
    /// Where those for the first iteration would lie.
    start: Var,
    /// How far apart they lie, or zero if they are not worth asking for.
    bytes: Var,
}

impl Emitter<'_> {
    /// The rows in `home` that come `distance` iterations after those of `block`.
    pub fn later_rows(&mut self, block: Block, home: &Buffer, distance: Var) -> LaterRows {
        let (distance, ty) = (self.name(distance), self.kernel.ty(block.tensor));
        let (mut corner, mut step) = (Vec::new(), Index::ZERO);
        for (reach, stride) in block.slice.0.iter().zip(&home.strides) {
            corner.push(match reach {
                Reach::Own(ahead) => {
                    step = stride * ty.dtype.bytes() as i64;
                    ahead + &distance
                }
                Reach::Fixed(index) => index.clone(),
                Reach::Whole => Index::ZERO,
            });
        }
        let (Rows { address, stride }, spans) =
            (self.rows_at(home, &corner, &step), self.wholes(&ty.shape));
        let all = self.work_over(&spans, ty.dtype.bytes() as f64);
        let is_far = self.code.compare(Compare::Ge, all, FEWEST_FETCHED_BYTES);
        let is_short = self.code.compare(Compare::Le, stride, LONGEST_FETCHED_ROW);
        let pays = self.code.and(is_far, is_short);
        LaterRows { start: address, bytes: self.code.select(pays, stride, 0) }
    }

    /// Asks for the later rows of these `iterations`.
    pub fn fetch_later_rows(&mut self, &LaterRows { start, bytes }: &LaterRows, iterations: Span) {
        let [first, end] = [iterations.start, iterations.end].map(|row| self.code.mul(row, bytes));
        self.step_through(Span { start: first, end }, line_of(DType::U8), |emitter, byte| {
            let address = emitter.code.offset(start, byte, 1);
            emitter.code.push(Op::Prefetch(address), &[]);
        });
    }

    /// Memory for a block, with room for `width` iterations, that takes the tensor's own indices.
    pub fn open_window(&mut self, block: Block, width: Var) -> Buffer {
        let ty = self.kernel.ty(block.tensor);
        let shape = [block.slice.sizes(&ty.shape), vec![self.name(width)]].concat();
        let mut window = self.allocate(ty.dtype, &shape);
        let mut strides = std::mem::take(&mut window.strides).into_iter();
        for reach in &block.slice.0 {
            window.strides.push(match reach {
                Reach::Own(ahead) => {
                    window.offset = -&(self.name(block.iterations.start) + ahead);
                    1.into()
                }
                Reach::Fixed(_) => Index::ZERO,
                Reach::Whole => strides.next().expect("each has a size"),
            });
        }
        Buffer { has_spare_lanes: true, ..window }
    }

    /// Whether a window can be filled from `buffer`, and would serve lanes better.
    pub fn needs_window(&self, buffer: &Buffer, slice: &Slice) -> bool {
        slice.has_rows() && buffer.strides.last() == Some(&1.into())
    }

    /// Copies a block from `home` to its window, or back. Iterations may guard their accesses, so
    /// only what lies inside the tensor is touched.
    pub fn exchange(&mut self, block: Block, home: &Buffer, window: &Buffer, fills: bool) {
        let shape = &self.kernel.ty(block.tensor).shape;
        let (mut corner, mut loops, mut strides) = (Vec::new(), Vec::new(), Vec::new());
        let (mut own, mut reached) = ((0, block.iterations), Vec::new());
        for (axis, (reach, size)) in block.slice.0.iter().zip(shape).enumerate() {
            let whole = self.whole(size);
            let (first, count) = match reach {
                Reach::Whole => {
                    let counter = self.fresh_value();
                    loops.push((counter, whole, Tile::SINGLE));
                    strides.push(Some(home.strides[axis].clone()));
                    corner.push(counter.into());
                    continue;
                }
                Reach::Fixed(index) => (self.uniform(index), self.code.int(1)),
                Reach::Own(ahead) => {
                    let ahead = self.uniform(ahead);
                    (self.code.add(block.iterations.start, ahead), self.length(block.iterations))
                }
            };
            let first = self.code.min(first, whole.end);
            let inside = self.part_of(whole, first, count);
            let inside = Span { start: self.code.max(first, 0), ..inside };
            own = if let Reach::Own(_) = reach { (axis, inside) } else { own };
            corner.push(self.name(inside.start));
            reached.push(inside);
        }
        let (last, length) = (shape.len() - 1, self.join_rows(&mut loops, &strides));
        corner[last] = Index::ZERO;
        let (count, is_reached) = (self.length(own.1), self.are_occupied(&reached));
        self.when(is_reached, |emitter| {
            emitter.nested_tiles(&loops, &mut |emitter| {
                let rows = emitter.rows_at(home, &corner, &home.strides[own.0]);
                let columns = emitter.rows_at(window, &corner, &window.strides[last]);
                match fills {
                    true => emitter.transpose(columns, rows, [count, length], home.dtype),
                    false => emitter.transpose(rows, columns, [length, count], home.dtype),
                }
            })
        });
    }
}
