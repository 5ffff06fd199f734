//! What the tiles of a product ask for while they compute: the rows that follow theirs, and the block
//! that will be packed next. They ask only now and then, which keeps the inner loop plain.

use std::rc::Rc;

use tensor_kernel_kir::{Index, Value};

use super::buffers::Buffer;
use super::stage::Stage;
use super::tiles::COUNTER;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::cost::line_of;
use crate::loops::{Binary, Block, Compare, Op, Var};
use crate::schedule::{Pack, Product, Tile, Walk};

/// How many terms a tile takes between asking.
const RUN: i64 = 16;
/// A smaller operand is taken to be in cache.
const SMALLEST_FETCHED: f64 = 256e3;
/// With more columns, rows are used too often for the first time to matter.
const MOST_COLUMNS: i64 = 256;
/// The fewest lines of the next block that a tile asks for after each run, if it asks for any.
const FEWEST_LINES: i64 = 4;

/// An operand, as a tile walks through it.
#[derive(Clone)]
struct Matrix {
    /// Its offset has the two counters in it.
    place: Buffer,
    axis: Value,
    term: Value,
}

/// The elements that a pack will take next, in terms of those that it has just taken.
pub struct NextBlock {
    matrix: Matrix,
    has_adjacent_terms: bool,
    is_large: Var,
}

/// What is worth asking for in a block of a product.
pub struct Fetches {
    height: i64,
    /// How many tiles of rows there are.
    tiles: Var,
    first_column: Var,
    /// Each with whether it pays.
    walks: Vec<(Matrix, Var)>,
    blocks: Vec<Rc<NextBlock>>,
}

/// What one tile asks for after each run along `term`, if `pays`.
pub struct Fetch {
    term: Value,
    pays: Var,
    lines: Lines,
}

enum Lines {
    /// The same run of each of so many later rows.
    Rows { walk: Matrix, height: i64 },
    /// These of the lines that the run and `width` columns cover in the next block.
    Block { block: Rc<NextBlock>, numbers: Span, width: i64 },
}

impl Emitter<'_> {
    fn is_large(&mut self, tensor: Value) -> Var {
        let ty = self.kernel.ty(tensor);
        let spans = self.wholes(&ty.shape);
        let bytes = self.work_over(&spans, ty.dtype.bytes() as f64);
        self.code.compare(Compare::Ge, bytes, self.scheduler.shuffle.pick(SMALLEST_FETCHED, &[0.0]))
    }

    /// What follows a block of so many `columns`, if the pack takes a matrix and runs through `loops`.
    pub fn next_block(
        &mut self,
        pack: &Pack,
        loops: &[(Value, Span, Tile)],
        columns: Var,
    ) -> Option<NextBlock> {
        let (&[(term, terms, _)], [(_, extent)]) = (loops, pack.loops.as_slice()) else {
            return None;
        };
        let (vector, source) = (self.version.vector?, self.buffers[&pack.tensor].clone());
        let is_plain = |index: &Index| index.atoms().all(|atom| atom.as_value().is_some());
        if self.version.product.is_none()
            || source.slot.is_some()
            || !pack.indices.iter().all(is_plain)
        {
            return None;
        }
        let (all, length) = (self.span_of(term, extent), self.length(terms));
        let code = &mut self.code;
        let (is_last, back) =
            (code.compare(Compare::Ge, terms.end, all.end), code.sub(all.start, terms.start));
        let steps = [
            (term, code.select(is_last, back, length)),
            (vector, code.select(is_last, columns, 0)),
        ];
        let indices = steps.into_iter().fold(pack.indices.clone(), |indices, (counter, step)| {
            let later = self.name(step) + counter;
            indices.iter().map(|index| index.with(counter, &later)).collect()
        });
        Some(NextBlock {
            matrix: Matrix { place: source.at(&indices), axis: vector, term },
            has_adjacent_terms: pack.along.is_some(),
            is_large: self.is_large(pack.tensor),
        })
    }

    pub fn fetches_of(
        &mut self,
        stage: &Stage,
        product: &Product,
        (rows, span, tile): (Value, Span, Tile),
        columns: Span,
    ) -> Fetches {
        let version = self.version.clone();
        let (length, all) =
            (self.length(span), stage.spans[version.inner[version.inner.len() - 1]]);
        let all = self.length(all);
        let are_few = self.code.compare(Compare::Le, all, MOST_COLUMNS);
        let mut walks = Vec::new();
        for &Walk { tensor, ref indices, term } in &product.walks {
            let (is_large, place) = (self.is_large(tensor), self.buffers[&tensor].at(indices));
            let is_scratch = self.buffers[&tensor].slot.is_some();
            let pays = self.code.and(is_large, are_few);
            walks.extend((!is_scratch).then_some((Matrix { place, axis: rows, term }, pays)));
        }
        let blocks = version.packs.iter().filter_map(|pack| self.panels[&pack.read].next.clone());
        Fetches {
            height: tile.size(),
            blocks: blocks.collect(),
            tiles: self.code.div_ceil(length, tile.size()),
            first_column: columns.start,
            walks,
        }
    }

    /// The share of `fetches` of the `tile` at `column`, in tile `number` of the rows. The first in each
    /// row asks for later rows, and the first few rows share the next block.
    pub fn fetches_for(
        &mut self,
        fetches: &Fetches,
        number: Var,
        column: Var,
        tile: Tile,
    ) -> Rc<[Fetch]> {
        let (height, code) = (fetches.height, &mut self.code);
        let is_first = code.compare(Compare::Eq, column, fetches.first_column);
        let mut all = Vec::new();
        for (walk, pays) in &fetches.walks {
            let lines = Lines::Rows { walk: walk.clone(), height };
            all.push(Fetch { term: walk.term, pays: code.and(*pays, is_first), lines });
        }
        for block in fetches.blocks.iter().filter(|_| tile.copies > 1) {
            let width = 1 << tile.size().ilog2();
            let [along, across] =
                if block.has_adjacent_terms { [RUN, width] } else { [width, RUN] };
            let count = across * (along / line_of(block.matrix.place.dtype)).max(1);
            let share = code.div_ceil(count, fetches.tiles);
            let share = code.max(share, FEWEST_LINES);
            let start = code.mul(number, share);
            let (end, has_turn) = (code.add(start, share), code.compare(Compare::Lt, start, count));
            let numbers = Span { start, end: code.min(end, count) };
            let lines = Lines::Block { block: block.clone(), numbers, width };
            all.push(Fetch {
                term: block.matrix.term,
                pays: code.and(block.is_large, has_turn),
                lines,
            });
        }
        all.retain(|fetch| code.as_int(fetch.pays) != Some(0));
        all.into()
    }

    /// [`Emitter::carry`] for the terms of a tile, asking for memory before each run of them.
    pub fn carry_fetching(
        &mut self,
        term: Value,
        span: Span,
        step: i64,
        initial: &[Wide],
        mut body: impl FnMut(&mut Self, Var, Vec<Wide>) -> Vec<Wide>,
    ) -> Vec<Wide> {
        let own = self.version.product.is_some().then_some(term);
        let is_unpacked = own.is_some() && self.version.packs.is_empty();
        let mut body = |emitter: &mut Self, at, state| {
            let at = if is_unpacked { emitter.disguised(at, span) } else { at };
            emitter.with(|emitter| &mut emitter.tile.term, own, |emitter| body(emitter, at, state))
        };
        let (all, length) = (self.tile.fetches.clone(), self.length(span));
        let fetches: Vec<&Fetch> = all.iter().filter(|fetch| fetch.term == term).collect();
        let is_long = self.code.compare(Compare::Ge, length, 3 * RUN);
        let pays = fetches.iter().map(|fetch| fetch.pays).reduce(|a, b| self.code.or(a, b));
        let pays = pays.map(|pays| self.code.and(pays, is_long));
        let Some(pays) = pays.filter(|&pays| self.code.as_int(pays) != Some(0)) else {
            return self.carry(span, step, initial, body);
        };
        let first = self.code.select(pays, span.start, span.end);
        let initial = [initial, &[first.into()]].concat();
        let mut state = self.carry(span, step, &initial, |emitter, at, mut state| {
            let run = state.pop().expect("the start of the next run is carried").only();
            let condition = emitter.code.compare(Compare::Eq, at, run);
            emitter.code.open(&[]);
            for fetch in &fetches {
                emitter.when(fetch.pays, |emitter| emitter.fetch_lines(run, &fetch.lines));
            }
            let next = emitter.code.add(run, RUN);
            let then = emitter.code.close(vec![next]);
            let otherwise = Block { results: vec![run], ..Block::default() };
            // Only tiles that take words ask nearly always, and have registers to spare for it.
            let op = Op::If { condition, then, otherwise, rare: step == 1 };
            let next = emitter.code.push(op, &[COUNTER])[0];
            [body(emitter, at, state), vec![next.into()]].concat()
        });
        state.pop();
        state
    }

    /// The counter `at` of a loop over `span`, in a form that LLVM does not know for one. It would give each
    /// row of a tile a pointer in every loop around it, and then run out of registers in this one.
    fn disguised(&mut self, at: Var, span: Span) -> Var {
        let length = self.length(span);
        if self.code.as_int(length).is_some() {
            return at;
        }
        let zero = self.code.binary(Binary::Shr, length, 63);
        self.code.binary(Binary::Xor, at, zero)
    }

    /// Asks for the lines of the run that begins at `start`.
    fn fetch_lines(&mut self, start: Var, lines: &Lines) {
        match lines {
            &Lines::Rows { ref walk, height } => {
                let Some((first, [stride, _])) = self.corner(walk, start) else { return };
                let (code, dtype) = (&mut self.code, walk.place.dtype);
                let skipped = code.mul(stride, height);
                let mut row = code.offset(first, skipped, dtype.bytes());
                for _ in 0..height {
                    for along in (0..RUN).step_by(line_of(dtype) as usize) {
                        let address = code.offset(row, along, dtype.bytes());
                        code.push(Op::Prefetch(address), &[]);
                    }
                    row = code.offset(row, stride, dtype.bytes());
                }
            }
            Lines::Block { block, numbers, width } => {
                let Some((first, [of_column, of_term])) = self.corner(&block.matrix, start) else {
                    return;
                };
                let (dtype, line) = (block.matrix.place.dtype, line_of(block.matrix.place.dtype));
                // Adjacent lines are asked for together. Those a row apart may all want one set of the cache.
                let (stride, along) =
                    if block.has_adjacent_terms { (of_column, RUN) } else { (of_term, *width) };
                let count = (along / line).max(1);
                self.step_through(*numbers, 1, |emitter, number| {
                    let code = &mut emitter.code;
                    let (row, own) = (
                        code.binary(Binary::Shr, number, i64::from(count.ilog2())),
                        code.and(number, count - 1),
                    );
                    let (before, along) = (code.mul(row, stride), code.mul(own, line));
                    let offset = code.add(before, along);
                    let address = code.offset(first, offset, dtype.bytes());
                    code.push(Op::Prefetch(address), &[]);
                });
            }
        }
    }

    /// The address of the tile's first element of a matrix at the term `start`, and how far its axis
    /// and the terms move through it.
    fn corner(&mut self, matrix: &Matrix, start: Var) -> Option<(Var, [Var; 2])> {
        let &Matrix { ref place, axis, term } = matrix;
        let (of_axis, rest) = place.offset.linear_in(axis)?;
        let (of_term, rest) = rest.linear_in(term).filter(|_| !of_axis.mentions(term))?;
        let first = self.axes.iter().find(|own| own.counter == axis)?.firsts[0];
        let offset = rest + &of_axis * self.name(first) + &of_term * self.name(start);
        let [offset] = self.index(&offset).parts[..] else { return None };
        let address = self.code.offset(place.base, offset, place.dtype.bytes());
        Some((address, [of_axis, of_term].map(|stride| self.uniform(&stride))))
    }
}
