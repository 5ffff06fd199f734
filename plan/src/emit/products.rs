//! Covers the rows and columns of a product with register tiles, and smaller ones at its edges.

use std::rc::Rc;

use tensor_kernel_kir::Value;

use super::product_fetch::Fetch;
use super::split::Pass;
use super::stage::Stage;
use super::wide::Wide;
use super::words::Words;
use super::{Emitter, Span};
use crate::loops::{Binary, Compare, Pure, Scalar, Type, Var};
use crate::schedule::{Product, Tile};

/// Fewer divisions than this overlap with other work.
const FEWEST_DIVIDED: usize = 12;

pub type Loop = (Value, Span, Tile);

/// What the current tile of a product does besides taking its terms one by one.
#[derive(Clone, Default)]
pub struct Duties {
    pub fetches: Rc<[Fetch]>,
    pub words: Rc<[Words]>,
    /// Whether it copies to their panels the operands that are packed in passing.
    pub packs: Option<Var>,
    /// The counter of the loop over its terms, while the body of that is being built.
    pub term: Option<Value>,
}

impl Emitter<'_> {
    /// [`Emitter::nested_tiles`] for a product whose panels have been packed.
    pub fn product_tiles(
        &mut self,
        stage: &Stage,
        product: &Product,
        pass: Option<Pass>,
        loops: &[Loop],
        body: &mut dyn FnMut(&mut Self),
    ) {
        let &[ref outer @ .., rows, (vector, columns, tile)] = loops else {
            unreachable!("a product has rows and columns")
        };
        let words = self.words_in(stage, product, pass);
        let idle = self.idle_lanes(product, &words, tile.lanes);
        let [wide, halves, narrow] = self.by_width(columns, tile, idle);
        self.pack_words(product, &words, narrow);
        let limit = self.limit_of(columns, tile);
        let [wide_limit, half_limit] = self.may_mask().map(|may| limit.filter(|_| may));
        let widths = [(wide, tile.copies, wide_limit), (halves, 2, half_limit), (narrow, 1, limit)];
        let (whole, _) = self.whole_tiles(columns, tile);
        let may_repeat = self.limit_of(rows.1, rows.2).is_some();
        let fetches = self.fetches_of(stage, product, rows, columns);
        self.nested_tiles(outer, &mut |emitter| {
            emitter.turned_rows(product, rows, columns, pass, &mut |emitter, number, own| {
                for (width, (span, copies, limit)) in widths.into_iter().enumerate() {
                    let low = product.low_rows.filter(|_| width < product.low_widths);
                    let tile = Tile { copies, ..tile };
                    let mut run_tile = |emitter: &mut Self, at: Var| {
                        let is_first = emitter.code.compare(Compare::Eq, number, 0);
                        let is_whole = emitter.code.compare(Compare::Lt, at, whole.end);
                        let may_pack = width == 0 && !product.packed_in_passing.is_empty();
                        let duties = Duties {
                            fetches: emitter.fetches_for(&fetches, number, at, tile),
                            words: if copies == 1 { words.clone() } else { Rc::default() },
                            packs: may_pack.then(|| emitter.code.and(is_first, is_whole)),
                            term: None,
                        };
                        let run = |own: &mut Self| own.in_tile(vector, tile, at, limit, &mut *body);
                        emitter.with(|own| &mut own.tile, duties, run)
                    };
                    let is_needed = emitter.are_occupied(&[span]);
                    emitter.when(is_needed, |emitter| {
                        emitter.in_rows((rows.0, own, rows.2), low, may_repeat, &mut |emitter| {
                            emitter.step_through(span, tile.size(), &mut run_tile)
                        })
                    });
                }
            })
        });
    }

    /// Builds `body` for one tile of rows, which is `low` if they are so few.
    fn in_rows(
        &mut self,
        (counter, rows, tile): Loop,
        low: Option<usize>,
        may_repeat: bool,
        body: &mut dyn FnMut(&mut Self),
    ) {
        let length = self.length(rows);
        let is_low = match low {
            Some(low) => self.code.compare(Compare::Le, length, low as i64),
            None => self.code.constant(false.into()),
        };
        self.either(is_low, |emitter, is_low| {
            let tile = Tile { copies: low.filter(|_| is_low).unwrap_or(tile.copies), ..tile };
            emitter.in_tile(counter, tile, rows.start, may_repeat.then_some(rows.end), &mut *body);
            Vec::new()
        });
    }

    /// Whether whole tiles, and tiles of two vectors, may have idle lanes. Masks are rare beside the work
    /// if the operand is packed, but processors do not fetch ahead of masked loads.
    fn may_mask(&self) -> [bool; 2] {
        let are_free = self.target.masks_are_free();
        [are_free && !self.version.packs.is_empty(), are_free]
    }

    /// The columns that whole tiles, tiles of two vectors and tiles of one take. The first two may end
    /// with up to `idle` lanes to spare.
    fn by_width(&mut self, columns: Span, tile: Tile, idle: Var) -> [Span; 3] {
        let (mut start, [wide, half]) = (columns.start, self.may_mask());
        let shapes = [(tile.copies, tile.copies > 1, wide), (2, tile.copies > 2, half)];
        let [wide, halves] = shapes.map(|(copies, is_used, may_mask)| {
            let end = if may_mask { self.code.add(columns.end, idle) } else { columns.end };
            let rest = Span { start, end: if is_used { end } else { start } };
            let (whole, _) = self.whole_tiles(rest, Tile { copies, ..tile });
            start = whole.end;
            whole
        });
        [wide, halves, Span { start, ..columns }]
    }

    /// Gives `body` the number and the rows of each tile. The last are low, as far as that saves rows.
    pub fn row_tiles(
        &mut self,
        product: &Product,
        rows: Span,
        tile: Tile,
        body: &mut dyn FnMut(&mut Self, Var, Span),
    ) {
        let (height, length) = (tile.size(), self.length(rows));
        let code = &mut self.code;
        let (zero, count) = (code.int(0), code.div_ceil(length, height));
        let saved = product.low_rows.map_or(0, |low| height - low as i64);
        let (covered, mut high) = (code.mul(count, height), count);
        if saved > 0 {
            let spare = code.sub(covered, length);
            let low = code.div(spare, saved);
            let others = code.sub(count, low);
            high = code.max(others, 0);
        }
        self.step_through(Span { start: zero, end: count }, 1, |emitter, number| {
            let code = &mut emitter.code;
            let next = code.add(number, 1);
            let [start, end] = [number, next].map(|before| {
                let (low, whole) = (code.sub(before, high), code.mul(before, height));
                let low = code.max(low, 0);
                let less = code.mul(low, saved);
                let skipped = code.sub(whole, less);
                code.add(rows.start, skipped)
            });
            let end = code.min(end, rows.end);
            body(emitter, number, Span { start, end });
        });
    }

    /// Builds the loop over a tile's terms with and without what only some tiles do in it.
    pub fn for_each_duty(&mut self, fold: &dyn Fn(&mut Self) -> Vec<Wide>) -> Vec<Wide> {
        if let Some(packs) = self.tile.packs {
            return self.either(packs, |emitter, packs| {
                let packs = Some(emitter.code.constant(packs.into()));
                emitter.with(|own| &mut own.tile.packs, packs, fold)
            });
        }
        let is_streamed = self.version.product.is_some() && self.version.packs.is_empty();
        let Some((counter, distance)) = self.lookahead.clone().filter(|_| is_streamed) else {
            return fold(self);
        };
        let steps = self.uniform(&distance);
        let looks = self.code.compare(Compare::Gt, steps, 0);
        self.either(looks, |emitter, looks| {
            emitter.looking_ahead(looks.then(|| (counter, distance.clone())), fold)
        })
    }

    /// The floats of a whole register tile over one `divisor`. Nothing hides the time of so many
    /// divisions, and if the divisor is a power of two its reciprocal gives the same bits.
    pub fn quotient_of_tile(&mut self, tile: &Wide, divisor: &Wide) -> Option<Wide> {
        let dtype = self.code.dtype(tile.parts[0]);
        let is_tile = self.version.product.is_some() && tile.parts.len() >= FEWEST_DIVIDED;
        if !is_tile || !dtype.is_float() || divisor.axes != 0 || self.tile.term.is_some() {
            return None;
        }
        let (code, divisor) = (&mut self.code, divisor.only());
        let [one, infinity] = [1.0, f64::INFINITY].map(|own| Scalar::from_float(dtype, own));
        let [one, infinity] = [one, infinity].map(|own| code.constant(own));
        // The bits of infinity are those of the exponent.
        let [bits, exponent] = [divisor, infinity]
            .map(|own| code.pure(Pure::Bitcast(Type::scalar(dtype.unsigned()), own)));
        let (kept, reciprocal) = (code.and(bits, exponent), code.div(one, divisor));
        let is_power = code.compare(Compare::Eq, kept, bits);
        let quotient = |emitter: &mut Self, is_power| {
            let (op, by) =
                if is_power { (Binary::Mul, reciprocal) } else { (Binary::Div, divisor) };
            vec![emitter.binary(op, tile, &by.into())]
        };
        self.either(is_power, quotient).pop()
    }
}
