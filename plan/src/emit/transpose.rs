//! Reads along one loop and writes along another, turning square tiles over in registers.

use tensor_kernel_kir::Value;

use super::wide::Wide;
use super::{Emitter, Span};
use crate::loops::{Pure, Var};
use crate::schedule::Tile;

/// The most lanes that are turned over at once; wider tiles would not fit the registers.
pub const WIDEST_TRANSPOSE: usize = 16;

/// How many elements further along each source row to prefetch.
const LOOKAHEAD: i64 = 64;

impl Emitter<'_> {
    /// Gives `write` vectors along `across` of what `read` gives in vectors along `along`.
    pub fn transposing(
        &mut self,
        (across, columns): (Value, Span),
        (along, rows): (Value, Span),
        lanes: usize,
        read: &mut dyn FnMut(&mut Self) -> Wide,
        write: &mut dyn FnMut(&mut Self, &Wide),
    ) {
        let (vector, copies) = (Tile { copies: 1, lanes }, Tile { copies: lanes, lanes: 1 });
        let (column_limit, row_limit) =
            (self.limit_of(columns, vector), self.limit_of(rows, vector));
        self.lookahead = Some((along, LOOKAHEAD.into()));
        self.step_through(columns, lanes as i64, |emitter, column| {
            emitter.step_through(rows, lanes as i64, |emitter, row| {
                let read = emitter.in_tile(across, copies, column, column_limit, |emitter| {
                    emitter.in_tile(along, vector, row, row_limit, |emitter| {
                        let read = read(emitter);
                        emitter.expand(&read, emitter.every_axis())
                    })
                });
                let last = emitter.code.add(rows.end, -1);
                // Rows past the end land on the last one, which is then written over them.
                for (number, turned) in emitter.turn_over(read.parts).into_iter().enumerate().rev()
                {
                    let row = emitter.code.add(row, number as i64);
                    let row = if row_limit.is_some() { emitter.code.min(row, last) } else { row };
                    emitter.bind(&[along], vec![row.into()]);
                    emitter.in_tile(across, vector, column, column_limit, |emitter| {
                        write(emitter, &Wide { axes: emitter.vector_bit(), parts: vec![turned] });
                    });
                }
            });
        });
        self.lookahead = None;
    }

    /// Swaps ever smaller blocks across the diagonal.
    fn turn_over(&mut self, mut vectors: Vec<Var>) -> Vec<Var> {
        let lanes = vectors.len();
        for block in (0..lanes.ilog2()).rev().map(|step| 1 << step) {
            for upper in (0..lanes).filter(|row| row & block == 0) {
                let (a, b) = (vectors[upper], vectors[upper + block]);
                for half in [0, block] {
                    let source = |lane: usize| {
                        if lane & block == 0 { lane + half } else { lanes + lane - block + half }
                    };
                    vectors[upper + half] =
                        self.code.pure(Pure::Shuffle(a, b, (0..lanes).map(source).collect()));
                }
            }
        }
        vectors
    }
}
