//! Turns a matrix over. One function of the program does it for each size of element.

use tensor_kernel_kir::{Index, Value};

use super::buffers::Buffer;
use super::host::STATUS;
use super::tiles::COUNTER;
use super::{Emitter, Routine, Span};
use crate::cost::LONGEST_SHUFFLED_STRIDE;
use crate::loops::{Binary, Code, Compare, DType, Op, Pure, Type, Var};
use crate::schedule::Tile;

/// Shuffles are quickest within parts of a vector of this many bytes, and such parts can be loaded
/// and stored on their own.
const PART_BYTES: usize = 16;
const MOST_LANES: usize = 16;
/// How many bytes further along each row is asked for.
const FETCHED_AHEAD: i64 = 128;

/// Where a matrix starts, and how many elements apart its rows lie.
#[derive(Clone, Copy)]
pub struct Rows {
    pub address: Var,
    pub stride: Var,
}

/// One side of a transposition.
#[derive(Clone, Copy)]
struct Side {
    rows: Rows,
    /// The length of its rows, which is how many the other side has.
    length: Var,
}

/// How a matrix is covered, where one side's rows hold whole vectors.
#[derive(Clone, Copy)]
struct Method {
    /// Whether that side is the source.
    spreads: bool,
    /// The length of the other side's rows, if they are shorter than a part and lie end to end.
    record: Option<usize>,
}

/// Whether the inner loop should take the first of two lengths. It takes the shorter, so that lines are
/// used up while they are in cache, unless that is too short to be worth a loop.
fn goes_along(code: &mut Code, first: Var, second: Var) -> Var {
    let (shorter, is_shorter) = (code.min(first, second), code.compare(Compare::Lt, first, second));
    let is_tiny = code.compare(Compare::Lt, shorter, MOST_LANES as i64);
    code.binary(Binary::Xor, is_shorter, is_tiny)
}

impl Emitter<'_> {
    /// Whether [`Emitter::transpose`] would use vectors.
    pub fn can_turn(&self) -> bool {
        self.target.vector_bytes() >= PART_BYTES
    }

    /// Writes the transpose of the `[rows, columns]` elements of `from` to `to`.
    pub fn transpose(&mut self, to: Rows, from: Rows, [rows, columns]: [Var; 2], dtype: DType) {
        let dtype = dtype.unsigned();
        let side = [Type::Address, COUNTER, COUNTER];
        let function =
            self.routine(Routine::Turn(dtype), &[side, side].concat(), |emitter, params| {
                let [to, from] = [0, 3].map(|first| Side {
                    rows: Rows { address: params[first], stride: params[first + 1] },
                    length: params[first + 2],
                });
                let part = PART_BYTES / dtype.bytes();
                let records = 1..part.min(LONGEST_SHUFFLED_STRIDE as usize + 1);
                let methods: Vec<Method> = std::iter::once(None)
                    .chain(records.rev().map(Some))
                    .flat_map(|record| [false, true].map(|spreads| Method { spreads, record }))
                    .collect();
                let lanes = emitter.turned_lanes(dtype);
                let shorter = emitter.code.min(to.length, from.length);
                let has_squares = emitter.code.compare(Compare::Ge, shorter, lanes as i64);
                emitter.either(has_squares, |emitter, has_squares| {
                    match has_squares {
                        true => emitter.turn_squares(to, from, lanes, dtype),
                        false => emitter.turn_by_first(&methods, to, from, dtype),
                    }
                    Vec::new()
                });
            });
        let arguments =
            vec![self.context, to.address, to.stride, rows, from.address, from.stride, columns];
        self.code.push(Op::Call { function, arguments }, &[STATUS]);
    }

    fn turned_lanes(&self, dtype: DType) -> usize {
        self.target.lanes(dtype.bytes()).min(MOST_LANES)
    }

    /// Covers a matrix with squares of whole vectors, running along the rows that it writes.
    fn turn_squares(&mut self, to: Side, from: Side, lanes: usize, dtype: DType) {
        let (step, one) = (self.code.int(lanes as i64), self.code.int(1));
        let (down, across) =
            ([from.length, step, to.rows.stride, one], [to.length, step, one, from.rows.stride]);
        self.along(down, [to.rows.address, from.rows.address], dtype, &mut |emitter, row| {
            emitter.along(across, row, dtype, &mut |emitter, [own, other]| {
                let columns =
                    emitter.load_square(Rows { address: other, ..from.rows }, lanes, dtype);
                let places = emitter.row_addresses(Rows { address: own, ..to.rows }, lanes, dtype);
                for (address, column) in places.into_iter().zip(columns) {
                    emitter.code.store(address, column);
                }
            })
        });
    }

    /// The columns of a square. The small squares that parts make are turned over, and then whole parts
    /// move between vectors.
    pub fn load_square(&mut self, square: Rows, lanes: usize, dtype: DType) -> Vec<Var> {
        let mut rows = self.row_addresses(square, lanes, dtype);
        for row in &mut rows {
            let later = self.code.offset(*row, FETCHED_AHEAD, 1);
            self.code.push(Op::Prefetch(later), &[]);
            *row = self.code.load(*row, Type::Data { dtype, lanes });
        }
        let part = lanes.min(PART_BYTES / dtype.bytes());
        let parts = lanes / part;
        let mut groups: Vec<Vec<Var>> =
            rows.chunks(part).map(|group| self.turn_parts(group.to_vec())).collect();
        for _ in 0..parts.ilog2() {
            let every_other = |number: usize| {
                let (pair, is_odd) = (2 * number % parts, 2 * number / parts);
                let source = |lane: usize| (lane / part * 2 + is_odd) * part + lane % part;
                let sources: Vec<usize> = (0..lanes).map(source).collect();
                let both = groups[pair].iter().zip(&groups[pair + 1]);
                both.map(|(&a, &b)| self.code.pure(Pure::Shuffle(a, b, sources.clone()))).collect()
            };
            groups = (0..parts).map(every_other).collect();
        }
        groups.concat()
    }

    fn turn_by_first(&mut self, methods: &[Method], to: Side, from: Side, dtype: DType) {
        let Some((&Method { spreads, record }, others)) = methods.split_first() else {
            return self.cover([(to, 1), (from, 1)], dtype, |emitter, [to, from]| {
                let element = emitter.code.load(from, Type::scalar(dtype));
                emitter.code.store(to, element);
            });
        };
        let (long, short) = if spreads { (from, to) } else { (to, from) };
        let part = PART_BYTES / dtype.bytes();
        let lanes = self.turned_lanes(dtype);
        let code = &mut self.code;
        let fits = match record {
            None => code.compare(Compare::Ge, short.length, part as i64),
            Some(record) => {
                let [length, stride] = [short.length, short.rows.stride]
                    .map(|size| code.compare(Compare::Eq, size, record as i64));
                code.and(length, stride)
            }
        };
        let is_long = code.compare(Compare::Ge, long.length, lanes as i64);
        let applies = code.and(fits, is_long);
        self.either(applies, |emitter, applies| {
            if !applies {
                emitter.turn_by_first(others, to, from, dtype);
                return Vec::new();
            }
            let sides = [(long, lanes), (short, record.unwrap_or(part))];
            emitter.cover(sides, dtype, |emitter, [own, other]| {
                let (long, short) =
                    (Rows { address: own, ..long.rows }, Rows { address: other, ..short.rows });
                match record {
                    Some(record) => {
                        emitter.turn_records(long, other, [lanes, record], dtype, spreads)
                    }
                    None if spreads => emitter.spread_parts(short, long, [lanes, part], dtype),
                    None => emitter.collect_parts(long, short, [lanes, part], dtype),
                }
            });
            Vec::new()
        });
    }

    /// Gives `body` the address on each side of every tile, which takes this many elements from each
    /// side's rows. The last tiles overlap those before.
    fn cover(
        &mut self,
        sides: [(Side, usize); 2],
        dtype: DType,
        mut body: impl FnMut(&mut Self, [Var; 2]),
    ) {
        let (code, [(first, _), (second, _)]) = (&mut self.code, sides);
        let swaps = goes_along(code, first.length, second.length);
        let one = code.int(1);
        let ways = [
            [first.length, code.int(sides[0].1 as i64), one, second.rows.stride],
            [second.length, code.int(sides[1].1 as i64), first.rows.stride, one],
        ];
        let [outer, inner] = [0, 1].map(|way| {
            std::array::from_fn(|item| code.select(swaps, ways[1 - way][item], ways[way][item]))
        });
        self.along(outer, [first.rows.address, second.rows.address], dtype, &mut |emitter, row| {
            emitter.along(inner, row, dtype, &mut body)
        });
    }

    fn along(
        &mut self,
        [length, step, first, second]: [Var; 4],
        starts: [Var; 2],
        dtype: DType,
        body: &mut dyn FnMut(&mut Self, [Var; 2]),
    ) {
        let (all, last) =
            (Span { start: self.code.int(0), end: length }, self.code.sub(length, step));
        self.step_through(all, step, |emitter, at| {
            let at = emitter.code.min(at, last);
            let addresses = [(starts[0], first), (starts[1], second)]
                .map(|(address, stride)| emitter.row(Rows { address, stride }, at, dtype));
            body(emitter, addresses);
        });
    }

    fn row(&mut self, rows: Rows, number: Var, dtype: DType) -> Var {
        let count = self.code.mul(rows.stride, number);
        self.code.offset(rows.address, count, dtype.bytes())
    }

    /// The addresses of the first rows. Each group of four is reached from one address and two strides.
    fn row_addresses(&mut self, rows: Rows, count: usize, dtype: DType) -> Vec<Var> {
        let mut addresses = vec![rows.address];
        for row in 1..count {
            let back = (row - 1) % 4 + 1;
            let (address, steps) = (addresses[row - back], self.code.int(back as i64));
            addresses.push(self.row(Rows { address, ..rows }, steps, dtype));
        }
        addresses
    }

    /// Loads one part of each of `lanes` rows, and stores a vector for each column.
    fn collect_parts(&mut self, to: Rows, from: Rows, [lanes, part]: [usize; 2], dtype: DType) {
        let mut vectors = self.row_addresses(from, lanes, dtype);
        let code = &mut self.code;
        vectors
            .iter_mut()
            .for_each(|row| *row = code.load(*row, Type::Data { dtype, lanes: part }));
        while vectors.len() > part {
            let both: Vec<usize> = (0..2 * code.lanes(vectors[0])).collect();
            let pairs = vectors.chunks(2 * part).flat_map(|two| two.iter().zip(&two[part..]));
            vectors = pairs.map(|(&a, &b)| code.pure(Pure::Shuffle(a, b, both.clone()))).collect();
        }
        let turned = self.turn_parts(vectors);
        for (address, column) in self.row_addresses(to, part, dtype).into_iter().zip(turned) {
            self.code.store(address, column);
        }
    }

    /// The reverse of [`Emitter::collect_parts`].
    fn spread_parts(&mut self, to: Rows, from: Rows, [lanes, part]: [usize; 2], dtype: DType) {
        let mut vectors = self.row_addresses(from, part, dtype);
        vectors.iter_mut().for_each(|row| *row = self.code.load(*row, Type::Data { dtype, lanes }));
        let turned = self.turn_parts(vectors);
        for (row, address) in self.row_addresses(to, lanes, dtype).into_iter().enumerate() {
            let (vector, first) = (turned[row % part], row - row % part);
            let own =
                self.code.pure(Pure::Shuffle(vector, vector, (first..first + part).collect()));
            self.code.store(address, own);
        }
    }

    /// Turns over each square that the vectors' parts make, by interleaving them again and again.
    fn turn_parts(&mut self, mut vectors: Vec<Var>) -> Vec<Var> {
        let (part, lanes) = (vectors.len(), self.code.lanes(vectors[0]));
        for _ in 0..part.ilog2() {
            let interleave = |number: usize| {
                let source = |lane: usize| {
                    lane % 2 * lanes + lane - lane % part + (number % 2 * part + lane % part) / 2
                };
                let (a, b) = (vectors[number / 2], vectors[(number + part) / 2]);
                self.code.pure(Pure::Shuffle(a, b, (0..lanes).map(source).collect()))
            };
            vectors = (0..part).map(interleave).collect();
        }
        vectors
    }

    /// Moves `lanes` records that lie end to end from or to one vector for each of their fields.
    fn turn_records(
        &mut self,
        fields: Rows,
        records: Var,
        [lanes, size]: [usize; 2],
        dtype: DType,
        spreads: bool,
    ) {
        let mut buffers = [
            Buffer::new(fields.address, vec![self.name(fields.stride), 1.into()], dtype),
            Buffer::new(records, vec![1.into(), (size as i64).into()], dtype),
        ];
        buffers.rotate_left(usize::from(spreads));
        let (field, record, zero) = (self.fresh_value(), self.fresh_value(), self.code.int(0));
        let point: [Index; 2] = [field.into(), record.into()];
        self.in_tile(field, Tile { copies: size, lanes: 1 }, zero, None, |emitter| {
            emitter.in_tile(record, Tile { copies: 1, lanes }, zero, None, |emitter| {
                let elements = emitter.load_plainly(&buffers[1], &point);
                emitter.store(&buffers[0], &point, &elements);
            })
        });
    }

    /// The element of `buffer` at `indices`, as the start of rows that lie `stride` apart.
    pub fn rows_at(&mut self, buffer: &Buffer, indices: &[Index], stride: &Index) -> Rows {
        let offset = self.uniform(&buffer.at(indices).offset);
        let address = self.code.offset(buffer.base, offset, buffer.dtype.bytes());
        Rows { address, stride: self.uniform(stride) }
    }

    /// Takes the last of `loops`, which runs along a row, and gives its length. Those before it run on
    /// with it, and then run once, as far as their `strides` put the rows end to end.
    pub fn join_rows(
        &mut self,
        loops: &mut Vec<(Value, Span, Tile)>,
        strides: &[Option<Index>],
    ) -> Var {
        let counters: Vec<Value> = loops.iter().map(|&(counter, ..)| counter).collect();
        let (_, row, _) = loops.pop().expect("one loop runs along the row");
        let (mut length, mut joins) = (self.length(row), self.code.constant(true.into()));
        for ((_, span, _), stride) in loops.iter_mut().zip(strides).rev() {
            let is_fixed =
                |stride: &&Index| !stride.any_value(&mut |value| counters.contains(&value));
            let Some(stride) = stride.as_ref().filter(is_fixed) else { break };
            let (stride, count) = (self.uniform(stride), self.length(*span));
            let follows = self.code.compare(Compare::Eq, stride, length);
            joins = self.code.and(joins, follows);
            let (all, one) = (self.code.mul(length, count), self.code.int(1));
            let first = self.part_of(*span, span.start, one);
            (length, span.end) = (
                self.code.select(joins, all, length),
                self.code.select(joins, first.end, span.end),
            );
        }
        length
    }
}
