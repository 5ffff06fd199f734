//! Asks for the rows that a stencil will want next. The processor would not, since a tile hops
//! between rows.

use tensor_kernel_kir::{Index, Op as KirOp, Value};

use super::Emitter;
use super::buffers::Buffer;
use super::stage::Stage;
use crate::cost::{self, LONGEST_SHUFFLED_STRIDE};
use crate::loops::{Compare, Op, Var};
use crate::schedule::Stencil;

/// A nest with fewer points than this finds its rows in cache.
const FEWEST_POINTS: f64 = 400e3;

/// What each tile asks for, in terms of its first point.
pub struct Fetches {
    is_worthwhile: Var,
    lines: Vec<(Buffer, Index)>,
}

impl Emitter<'_> {
    /// The fetches for the tall tiles of a stencil, whose lanes run along `columns`.
    pub fn fetches(
        &mut self,
        stage: &Stage,
        stencil: &Stencil,
        rows: Value,
        columns: Value,
    ) -> Fetches {
        let (counters, written) = (&stage.nest.region.params, stage.store());
        let mut walks: Vec<(Buffer, Vec<Index>)> = Vec::new();
        let reads = stencil.middle.nest.region.body.iter().filter_map(|inst| match &inst.op {
            KirOp::Read { tensor, indices } => {
                Some((self.buffers.get(tensor)?.clone(), indices.clone()))
            }
            _ => None,
        });
        for (buffer, indices) in reads.chain(written) {
            let is_computed =
                |index: &Index| index.any_value(&mut |value| value > counters[counters.len() - 1]);
            let is_cached = buffer.slot.is_some() || self.aligned_bases.contains(&buffer.base);
            if !is_cached
                && !indices.iter().any(is_computed)
                && !walks.iter().any(|(known, _)| known.base == buffer.base)
            {
                walks.push((buffer, indices));
            }
        }
        let mut lines = Vec::new();
        for (buffer, indices) in walks {
            let step = |counter: Value| {
                let slope = |index: &Index| {
                    index.linear_in(counter)?.0.as_constant().filter(|&slope| slope != 0)
                };
                let found = indices
                    .iter()
                    .enumerate()
                    .find_map(|(axis, index)| Some((axis, slope(index)?)));
                found.filter(|(_, slope)| (1..=LONGEST_SHUFFLED_STRIDE).contains(slope))
            };
            let (Some((axis, down)), Some((_, across))) = (step(rows), step(columns)) else {
                continue;
            };
            let (first, tall) = (buffer.at(&indices).offset, down * stencil.copies as i64);
            let (line, width) =
                (cost::line_of(buffer.dtype), across * self.version.tile(columns).lanes as i64);
            for row in 2 * tall..3 * tall {
                let along = (0..width).step_by(line as usize);
                lines.extend(
                    along.map(|column| {
                        (buffer.clone(), &first + &buffer.strides[axis] * row + column)
                    }),
                );
            }
        }
        let spans = self.wholes(&stage.nest.extents);
        let points = self.work_over(&spans, 1.0);
        Fetches { is_worthwhile: self.code.compare(Compare::Ge, points, FEWEST_POINTS), lines }
    }

    /// Makes the fetches of the tile whose counters are bound to its first point.
    pub fn fetch_rows(&mut self, fetches: &Fetches) {
        self.when(fetches.is_worthwhile, |emitter| {
            for (buffer, offset) in &fetches.lines {
                let offset = emitter.uniform(offset);
                let address = emitter.code.offset(buffer.base, offset, buffer.dtype.bytes());
                emitter.code.push(Op::Prefetch(address), &[]);
            }
        });
    }
}
