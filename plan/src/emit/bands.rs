//! Narrows a tile of a group to the columns that its mask leaves.

use tensor_kernel_kir::{Index, MAX_SIZE, Value};

use super::{Emitter, Span};
use crate::group::{Band, Factor};
use crate::loops::{Binary, Compare, DType, Op, Type, Var};
use crate::schedule::Tile;

/// A band starts and ends on a multiple of this, so that its vectors are whole.
const COLUMNS: i64 = 16;

impl Emitter<'_> {
    /// Whether columns may be left out, where that `is_wanted`.
    pub fn band_holds(&mut self, band: &Band, is_wanted: Var) -> Var {
        let mut holds = is_wanted;
        for &value in &band.operands {
            let value = self.scalar(value).only();
            let held = self.code.clamp(value, -MAX_SIZE, MAX_SIZE);
            let is_small = self.code.compare(Compare::Eq, held, value);
            holds = self.code.and(holds, is_small);
        }
        band.factors.iter().fold(holds, |holds, factor| {
            let check = |emitter: &mut Self| vec![emitter.is_finite(factor).into()];
            self.unless_skipped(holds, &[holds.into()], check)[0].only()
        })
    }

    /// Whether every element of a factor is finite.
    fn is_finite(&mut self, Factor { tensor, part }: &Factor) -> Var {
        let (ty, buffer) = (self.kernel.ty(*tensor), self.buffers[tensor].clone());
        if !ty.dtype.is_float() {
            return self.code.constant(true.into());
        }
        let inside = |([start, length], size): (&[Index; 2], &Index)| {
            let [start, end, size] =
                [start, &(start + length), size].map(|index| self.uniform(index));
            let start = self.code.clamp(start, 0, size);
            Span { start, end: self.code.clamp(end, start, size) }
        };
        let spans: Vec<Span> = part.iter().zip(&ty.shape).map(inside).collect();
        let mut loops: Vec<_> =
            spans.into_iter().map(|span| (self.fresh_value(), span, Tile::SINGLE)).collect();
        let point: Vec<Index> = loops.iter().map(|&(counter, ..)| counter.into()).collect();
        let working = if ty.dtype.is_half() { DType::F32 } else { ty.dtype };
        loops[ty.rank() - 1].2 = Tile { copies: 2, lanes: self.target.lanes(working.bytes()) };
        let (flag, [no, yes]) =
            (self.code.push(Op::Stack(8), &[Type::Address])[0], [0, 1].map(|n| self.code.int(n)));
        self.code.store(flag, yes);
        self.nested_tiles(&loops, &mut |emitter| {
            let element = emitter.load(&buffer, &point);
            let element = emitter.cast(&element, working);
            let zero = emitter.binary(Binary::Sub, &element, &element);
            let is_nan = emitter.compare(Compare::Ne, &zero, &zero);
            let is_nan = emitter.where_active(&is_nan);
            let any = emitter.any(&is_nan);
            emitter.when(any, |emitter| emitter.code.store(flag, no));
        });
        let flag = self.code.load(flag, Type::scalar(DType::I64));
        self.code.compare(Compare::Eq, flag, yes)
    }

    /// The last column on the left and the first on the right that are masked for all of `rows`.
    pub fn masked_columns(&mut self, band: &Band, row: Value, rows: Span) -> [Option<Var>; 2] {
        let ends = [self.name(rows.start), self.name(rows.end) - 1];
        [(0, Binary::Min), (1, Binary::Max)].map(|(side, outermost)| {
            let edges = band.edges[side].iter();
            let at_ends = edges.flat_map(|edge| ends.iter().map(|end| edge.with(row, end)));
            let columns: Vec<Var> = at_ends.map(|edge| self.uniform(&edge)).collect();
            columns.into_iter().reduce(|a, b| self.code.binary(outermost, a, b))
        })
    }

    /// The columns that `rows` need if the band `holds`, with a masked one on each side that is cut.
    pub fn columns_in(&mut self, band: &Band, holds: Var, row: Value, rows: Span) -> Span {
        let (all, [left, right]) = (self.whole(&band.extent), self.masked_columns(band, row, rows));
        let code = &mut self.code;
        let end = right.map_or(all.end, |first| {
            let first = code.max(first, 0);
            let last = code.or(first, COLUMNS - 1);
            let end = code.add(last, 1);
            code.min(end, all.end)
        });
        let start = left.map_or(all.start, |last| {
            let latest = code.sub(end, 1);
            let start = code.min(last, latest);
            let start = code.max(start, 0);
            code.and(start, -COLUMNS)
        });
        Span { start: code.select(holds, start, all.start), end: code.select(holds, end, all.end) }
    }
}
