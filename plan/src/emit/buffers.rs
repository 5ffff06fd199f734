//! Where tensors lie.

use std::sync::Arc;

use tensor_kernel_kir::{Index, Value};

use super::{Emitter, Span};
use crate::cost;
use crate::loops::{Compare, DType, Op, Pure, Scalar, Type, Var};

/// The most bytes of one tensor, and of all of them, that may lie on the stack.
const LARGEST_ON_STACK: i64 = 1024;
const STACK_BUDGET: i64 = 16 * 1024;

/// Element `i` lies `offset + i · strides` elements after `base`.
#[derive(Clone)]
pub struct Buffer {
    pub base: Var,
    pub offset: Index,
    pub strides: Vec<Index>,
    pub dtype: DType,
    /// The scratch slot to give back when the tensor dies.
    pub slot: Option<usize>,
    /// How many elements before and after those that are read are known to be there too.
    pub slack: [i64; 2],
    /// Whether the lanes past the end of the vector axis have memory too.
    pub has_spare_lanes: bool,
}

impl Buffer {
    pub fn new(base: Var, strides: Vec<Index>, dtype: DType) -> Buffer {
        Buffer {
            base,
            offset: Index::ZERO,
            strides,
            dtype,
            slot: None,
            has_spare_lanes: false,
            slack: [0, 0],
        }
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

    pub fn is_same(&self, other: &Buffer) -> bool {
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
        self.allocate_after(0, dtype, shape)
    }

    /// A buffer that starts `gap` elements into its memory, and has as many after it.
    pub fn allocate_after(&mut self, gap: i64, dtype: DType, shape: &[Index]) -> Buffer {
        let always = self.code.constant(true.into());
        self.reserve(always, gap, dtype, shape)
    }

    /// A buffer that has memory only if `needed` holds.
    pub fn allocate_if(&mut self, needed: Var, dtype: DType, shape: &[Index]) -> Buffer {
        self.reserve(needed, 0, dtype, shape)
    }

    fn reserve(&mut self, needed: Var, gap: i64, dtype: DType, shape: &[Index]) -> Buffer {
        let code = &mut self.code;
        let (mut bytes, mut estimate) =
            (code.int(dtype.bytes() as i64), code.constant(Scalar::from_int(DType::F64, 1)));
        for size in shape {
            let size = self.uniform(size);
            let real = self.code.cast(size, DType::F64);
            (bytes, estimate) = (self.code.mul(bytes, size), self.code.mul(estimate, real));
        }
        let fits = self.code.compare(Compare::Lt, estimate, 2_f64.powi(59));
        let bytes = self.code.add(bytes, 2 * gap * dtype.bytes() as i64);
        let bytes = self.code.select(fits, bytes, -1);
        let (base, slot) = match self.code.as_int(bytes) {
            Some(bytes @ 0..=LARGEST_ON_STACK)
                if self.memory.stack_bytes + bytes <= STACK_BUDGET && !self.is_skeleton() =>
            {
                self.memory.stack_bytes += bytes;
                (self.code.push(Op::Stack(bytes.max(1) as usize), &[Type::Address])[0], None)
            }
            _ if self.is_on_gpu() => return self.allocate_private(dtype, shape),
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
        let base = self.code.offset(base, gap, dtype.bytes());
        Buffer { slot, ..Buffer::new(base, dense_strides(shape), dtype) }
    }

    /// Memory for the elements whose indices lie in `spans`.
    pub fn allocate_spans(&mut self, dtype: DType, spans: &[Span]) -> Buffer {
        let always = self.code.constant(true.into());
        self.allocate_spans_if(always, dtype, spans)
    }

    /// `spans`, with long rows lengthened to whole cache lines, so that all start alike.
    pub fn with_padded_rows(&mut self, dtype: DType, spans: Vec<Span>) -> Vec<Span> {
        let line = cost::line_of(dtype);
        self.with_rows_padded_above(2 * line, line, spans)
    }

    pub fn with_rows_padded_above(
        &mut self,
        shortest: i64,
        line: i64,
        mut spans: Vec<Span>,
    ) -> Vec<Span> {
        if let [_, .., row] = spans.as_mut_slice() {
            let length = self.length(*row);
            let (padded, is_long) = (
                self.code.round_up(length, line),
                self.code.compare(Compare::Gt, length, shortest),
            );
            let length = self.code.select(is_long, padded, length);
            row.end = self.code.add(row.start, length);
        }
        spans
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
        let Some(lanes) = self.abreast.clone() else { return self.allocate(ty.dtype, &ty.shape) };
        let mut buffer =
            self.allocate(ty.dtype, &[ty.shape.as_slice(), &[lanes.count.into()]].concat());
        buffer.strides.pop();
        Buffer { offset: lanes.number, has_spare_lanes: true, ..buffer }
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
}
