//! Computes one triangle of a symmetric product, and copies it to the other.

use tensor_kernel_kir::{Index, Inst, Op, Value};

use super::{Emitter, Span};
use crate::loops::{Compare, Var};
use crate::symmetry;

/// The side of the squares along the diagonal, which are computed whole.
const SQUARE: i64 = 64;
/// With fewer terms, computing an element takes no longer than copying it.
const FEWEST_TERMS: i64 = 64;

/// The row and column of the nest that is being built, and how far past the last row of its square a
/// column must be to be copied.
#[derive(Clone, Copy)]
pub struct Mirror([Value; 2], Var);

impl Emitter<'_> {
    /// Computes the whole of a `Build` or `Scan`, and of a symmetric one little more than half.
    pub fn mirrored_nest(&mut self, inst: &Inst, spans: &[Span]) {
        let has_rows = |result: &Value| self.buffers[result].strides.last() == Some(&1.into());
        let terms = match &inst.op {
            Op::Build(nest) if self.can_turn() && self.abreast.is_none() => {
                symmetry::terms_if_symmetric(self.kernel, nest).map(|terms| (nest, terms))
            }
            _ => None,
        };
        let Some((nest, terms)) = terms.filter(|_| inst.results.iter().all(has_rows)) else {
            return self.whole_nest(inst, spans);
        };
        let (outer, counters) = (spans.len() - 2, &nest.region.params);
        let (terms, side) = (self.uniform(&terms), spans[outer].end);
        let fewest = self.scheduler.shuffle.pick(FEWEST_TERMS, &[0]);
        let pays = self.code.compare(Compare::Ge, terms, fewest);
        let margin = self.code.select(pays, 0, side);
        let mirror = Mirror([counters[outer], counters[outer + 1]], margin);
        self.with(|own| &mut own.mirror, Some(mirror), |own| own.whole_nest(inst, spans));
        self.report.mirror();

        let first = self.code.add(margin, SQUARE);
        let bands = Span { start: self.code.min(first, side), end: side };
        let loops = self.loops(&self.stage_of(inst, spans), &Vec::from_iter(0..outer), spans);
        let square = self.code.int(SQUARE);
        self.nested_tiles(&loops, &mut |emitter| {
            let work = emitter.work_over(&[bands, spans[outer]], 0.25);
            emitter.share_blocks(&[(bands, SQUARE)], work, &mut |emitter, block| {
                emitter.pieces(block[0], square, |emitter, band| {
                    let (edge, rows) = (emitter.name(band.start), emitter.length(band));
                    for result in &inst.results {
                        let point: Vec<Index> =
                            counters[..outer].iter().map(|&c| c.into()).collect();
                        let matrix = emitter.buffers[result].at(&point);
                        let [to, from] = [[Index::ZERO, edge.clone()], [edge.clone(), Index::ZERO]]
                            .map(|corner| emitter.rows_at(&matrix, &corner, &matrix.strides[0]));
                        emitter.transpose(to, from, [rows, band.start], matrix.dtype);
                    }
                })
            })
        });
    }

    /// Whether the tile has a point that is not copied, if some are.
    pub fn is_on_lower_side(&mut self) -> Option<Var> {
        let Mirror([row, column], margin) = self.mirror?;
        let (row, column) = (*self.scalar(row).parts.last()?, self.scalar(column).parts[0]);
        let code = &mut self.code;
        let (row, column) = (code.lane(row, code.lanes(row) as i64 - 1), code.lane(column, 0));
        let last = code.or(row, SQUARE - 1);
        let last = code.add(last, margin);
        Some(code.compare(Compare::Le, column, last))
    }
}
