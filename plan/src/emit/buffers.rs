//! Where tensors lie, and copies between them.

use std::sync::Arc;

use tensor_kernel_kir::{Index, Value};

use super::{Emitter, Span};
use crate::loops::{Compare, DType, Op, Pure, Scalar, Type, Var};
use crate::schedule::Tile;

/// The most bytes of one tensor, and of all of them, that may lie on the stack.
const LARGEST_ON_STACK: i64 = 1024;
const STACK_BUDGET: i64 = 16 * 1024;

/// How many columns a copy between unlike layouts takes at a time, so that its lines stay cached.
const COPY_STRIP: i64 = 64;

/// Element `i` lies `offset + i · strides` elements after `base`.
#[derive(Clone)]
pub struct Buffer {
    pub base: Var,
    pub offset: Index,
    pub strides: Vec<Index>,
    pub dtype: DType,
    /// The scratch slot to give back when the tensor dies.
    pub slot: Option<usize>,
}

impl Buffer {
    pub fn new(base: Var, strides: Vec<Index>, dtype: DType) -> Buffer {
        Buffer { base, offset: Index::ZERO, strides, dtype, slot: None }
    }

    /// The same memory, for use by something that does not own it.
    pub fn borrowed(&self) -> Buffer {
        Buffer { slot: None, ..self.clone() }
    }

    /// What is left after indexing the leading axes.
    pub fn at(&self, point: &[Index]) -> Buffer {
        let offset = point
            .iter()
            .zip(&self.strides)
            .fold(self.offset.clone(), |sum, (index, stride)| sum + index * stride);
        Buffer { offset, strides: self.strides[point.len()..].to_vec(), ..self.borrowed() }
    }

    fn is_same(&self, other: &Buffer) -> bool {
        self.base == other.base && self.offset == other.offset
    }
}

/// The strides of a tensor in standard layout.
pub fn dense_strides(shape: &[Index]) -> Vec<Index> {
    (1..=shape.len()).map(|axis| Index::product(&shape[axis..])).collect()
}

/// Which scratch slots are taken, and how much stack.
#[derive(Default)]
pub struct Memory {
    slots: usize,
    free: Vec<usize>,
    stack_bytes: i64,
}

impl Emitter<'_> {
    pub fn allocate(&mut self, dtype: DType, shape: &[Index]) -> Buffer {
        let always = self.code.constant(true.into());
        self.allocate_if(always, dtype, shape)
    }

    /// A buffer that has memory only if `needed` holds.
    pub fn allocate_if(&mut self, needed: Var, dtype: DType, shape: &[Index]) -> Buffer {
        let code = &mut self.code;
        let (mut bytes, mut estimate) =
            (code.int(dtype.bytes() as i64), code.constant(Scalar::from_int(DType::F64, 1)));
        for size in shape {
            let size = self.uniform(size);
            let real = self.code.cast(size, DType::F64);
            (bytes, estimate) = (self.code.mul(bytes, size), self.code.mul(estimate, real));
        }
        let fits = self.code.compare(Compare::Lt, estimate, 2_f64.powi(59));
        let bytes = self.code.select(fits, bytes, -1);
        let (base, slot) = match self.code.as_int(bytes) {
            Some(bytes @ 0..=LARGEST_ON_STACK)
                if self.memory.stack_bytes + bytes <= STACK_BUDGET =>
            {
                self.memory.stack_bytes += bytes;
                (self.code.push(Op::Stack(bytes.max(1) as usize), &[Type::Address])[0], None)
            }
            _ => {
                let slot = self.memory.free.pop().unwrap_or(self.memory.slots);
                self.memory.slots = self.memory.slots.max(slot + 1);
                let bytes = self.code.cast(bytes, DType::U64);
                let nowhere = self.code.pure(Pure::Undefined(Type::Address));
                let base = self.unless_skipped(needed, &[nowhere.into()], |emitter| {
                    vec![emitter.scratch(slot, bytes).into()]
                });
                (base[0].only(), Some(slot))
            }
        };
        Buffer { slot, ..Buffer::new(base, dense_strides(shape), dtype) }
    }

    /// Memory for the elements whose indices lie in `spans`.
    pub fn allocate_spans(&mut self, dtype: DType, spans: &[Span]) -> Buffer {
        let always = self.code.constant(true.into());
        self.allocate_spans_if(always, dtype, spans)
    }

    pub fn allocate_spans_if(&mut self, needed: Var, dtype: DType, spans: &[Span]) -> Buffer {
        let mut shape = Vec::new();
        let mut origin = Vec::new();
        for &span in spans {
            let length = self.length(span);
            shape.push(self.name(length));
            origin.push(-&self.name(span.start));
        }
        let buffer = self.allocate_if(needed, dtype, &shape);
        Buffer { offset: buffer.at(&origin).offset, ..buffer }
    }

    pub fn allocate_for(&mut self, tensor: Value) -> Buffer {
        let ty = self.kernel.ty(tensor);
        self.allocate(ty.dtype, &ty.shape)
    }

    pub fn release(&mut self, buffer: Buffer) {
        self.memory.free.extend(buffer.slot);
    }

    /// `a` if `condition` holds, and otherwise `b`.
    pub fn one_of(&mut self, condition: Var, a: &Buffer, b: &Buffer) -> Buffer {
        let mut choose = |a: &Index, b: &Index| {
            if a == b {
                return a.clone();
            }
            let (a, b) = (self.uniform(a), self.uniform(b));
            let chosen = self.code.select(condition, a, b);
            self.name(chosen)
        };
        let strides = a.strides.iter().zip(&b.strides).map(|(a, b)| choose(a, b)).collect();
        let offset = choose(&a.offset, &b.offset);
        Buffer {
            offset,
            ..Buffer::new(self.code.select(condition, a.base, b.base), strides, a.dtype)
        }
    }

    pub fn table(&mut self, elements: &[Scalar], tensor: Value) -> Buffer {
        let ty = self.kernel.ty(tensor);
        let bytes = elements
            .iter()
            .flat_map(|element| element.bits().to_le_bytes().into_iter().take(ty.dtype.bytes()));
        let bytes: Arc<[u8]> = bytes.collect();
        let tables = &mut self.code.program.tables;
        let number = tables.iter().position(|table| *table == bytes).unwrap_or_else(|| {
            tables.push(bytes);
            tables.len() - 1
        });
        Buffer::new(self.code.pure(Pure::TableAddress(number)), dense_strides(&ty.shape), ty.dtype)
    }

    /// Copies a tensor between buffers that do not overlap.
    pub fn copy(&mut self, to: &Buffer, from: &Buffer, shape: &[Index]) {
        let counters: Vec<Value> = shape.iter().map(|_| self.fresh_value()).collect();
        let point: Vec<Index> = counters.iter().map(|&counter| counter.into()).collect();
        let adjacent = [to, from].iter().all(|buffer| buffer.strides.last() == Some(&1.into()));
        let mut tiles = vec![Tile::SINGLE; shape.len()];
        let lanes = self.target.lanes(to.dtype.bytes());
        if adjacent || to.dtype.bytes() >= 4 {
            tiles[shape.len() - 1].lanes = lanes;
        }
        let spans = self.wholes(shape);
        let work = self.work_over(&spans, if adjacent { 3.0 / lanes as f64 } else { 2.0 });
        let axes: Vec<_> =
            spans.iter().zip(&tiles).map(|(&span, tile)| (span, tile.size())).collect();
        self.share_blocks(&axes, work, &mut |emitter, block| {
            let columns = block[block.len() - 1];
            let strip =
                if adjacent { emitter.length(columns) } else { emitter.code.int(COPY_STRIP) };
            emitter.pieces(columns, strip, |emitter, strip| {
                let spans = block[..block.len() - 1].iter().chain([&strip]);
                let loops: Vec<_> = counters
                    .iter()
                    .zip(spans)
                    .zip(&tiles)
                    .map(|((&c, &span), &tile)| (c, span, tile))
                    .collect();
                emitter.nested_tiles(&loops, &mut |emitter| {
                    let element = emitter.load(from, &point);
                    emitter.store(to, &point, &element);
                });
            });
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
