//! Branches and loops that carry wide values, and loops that go a tile at a time.

use tensor_kernel_kir::{Nest, Value};

use super::buffers::Buffer;
use super::wide::{Axes, Axis, Wide};
use super::{Emitter, Span};
use crate::loops::{Binary, Compare, DType, Op, Operand, Pure, Scalar, Type, Var};
use crate::schedule::Tile;

/// The fewest vectors in a row for which aligning them is worth one more.
const SHORTEST_ALIGNED: i64 = 8;

pub const COUNTER: Type = Type::scalar(DType::I64);

fn flatten(wides: &[Wide]) -> Vec<Var> {
    wides.iter().flat_map(|wide| wide.parts.iter().copied()).collect()
}

/// Deals `vars` out into values laid out as `like`.
fn regroup(vars: &[Var], like: &[Wide]) -> Vec<Wide> {
    let mut vars = vars.iter().copied();
    like.iter()
        .map(|wide| Wide { axes: wide.axes, parts: vars.by_ref().take(wide.parts.len()).collect() })
        .collect()
}

impl Emitter<'_> {
    /// The variables of `wides`, laid out as `like`.
    fn conform(&mut self, wides: &[Wide], like: &[Wide]) -> Vec<Var> {
        let mut vars = Vec::new();
        for (wide, like) in wides.iter().zip(like) {
            let conformed =
                self.zip([wide, like], |code, [var, like]| code.splat(var, code.lanes(like)));
            assert_eq!(
                conformed.parts.len(),
                like.parts.len(),
                "a carried value varies more than it did"
            );
            vars.extend(conformed.parts);
        }
        vars
    }

    pub fn expand_all(&mut self, wides: &[Wide], axes: Axes) -> Vec<Wide> {
        wides.iter().map(|wide| self.expand(wide, axes)).collect()
    }

    /// What `side` gives when told whether `condition` holds. What it gives when the condition is
    /// false varies along no more axes than when it is true.
    pub fn either(
        &mut self,
        condition: Var,
        mut side: impl FnMut(&mut Self, bool) -> Vec<Wide>,
    ) -> Vec<Wide> {
        if let Some(known) = self.code.as_int(condition) {
            return side(self, known != 0);
        }
        self.code.open(&[]);
        let like = side(self, true);
        let then = self.code.close(flatten(&like));
        self.code.open(&[]);
        let other = side(self, false);
        let other = self.conform(&other, &like);
        let otherwise = self.code.close(other);
        let types = self.code.types_of(&then.results);
        regroup(&self.code.push(Op::If { condition, then, otherwise, rare: false }, &types), &like)
    }

    /// What `then` gives if `condition` holds, and otherwise `fallback`.
    pub fn unless_skipped(
        &mut self,
        condition: Var,
        fallback: &[Wide],
        mut then: impl FnMut(&mut Self) -> Vec<Wide>,
    ) -> Vec<Wide> {
        self.either(condition, |emitter, holds| {
            if !holds {
                return fallback.to_vec();
            }
            let values = then(emitter);
            regroup(&emitter.conform(&values, fallback), fallback)
        })
    }

    pub fn when(&mut self, condition: Var, mut then: impl FnMut(&mut Self)) {
        self.unless_skipped(condition, &[], |emitter| {
            then(emitter);
            Vec::new()
        });
    }

    /// [`Emitter::either`] for plain variables.
    pub fn either_vars(
        &mut self,
        condition: Var,
        mut side: impl FnMut(&mut Self, bool) -> Vec<Var>,
    ) -> Vec<Var> {
        flatten(&self.either(condition, |emitter, holds| {
            side(emitter, holds).into_iter().map(Wide::from).collect()
        }))
    }

    pub fn undefined(&mut self, dtype: DType, axes: Axes) -> Wide {
        let undefined = self.code.pure(Pure::Undefined(Type::scalar(dtype)));
        self.expand(&undefined.into(), axes)
    }

    /// Steps through `span`, carrying values that keep the layout of `initial`.
    pub fn carry(
        &mut self,
        span: Span,
        step: impl Operand,
        initial: &[Wide],
        mut body: impl FnMut(&mut Self, Var, Vec<Wide>) -> Vec<Wide>,
    ) -> Vec<Wide> {
        let (step, length) = (step.var(&mut self.code), self.length(span));
        let known = self.code.as_int(span.start).and(self.code.as_int(span.end)).is_some()
            || span.start == span.end;
        match (self.code.as_int(length), self.code.as_int(step)) {
            (Some(length), _) if known && length <= 0 => return initial.to_vec(),
            (Some(length), Some(step)) if (1..=step).contains(&length) => {
                let values = body(self, span.start, initial.to_vec());
                return regroup(&self.conform(&values, initial), initial);
            }
            _ => {}
        }
        let types = self.code.types_of(&flatten(initial));
        let params = self.code.open(&[&[COUNTER], types.as_slice()].concat());
        let next = body(self, params[0], regroup(&params[1..], initial));
        let next = self.conform(&next, initial);
        let body = self.code.close(next);
        let op =
            Op::For { start: span.start, end: span.end, step, initial: flatten(initial), body };
        regroup(&self.code.push(op, &types), initial)
    }

    /// Runs `body`, which gives the next values and whether to go on, at least once.
    pub fn do_while(
        &mut self,
        initial: &[Wide],
        body: impl FnOnce(&mut Self, Vec<Wide>) -> (Vec<Wide>, Var),
    ) -> Vec<Wide> {
        let types = self.code.types_of(&flatten(initial));
        let params = self.code.open(&types);
        let (next, again) = body(self, regroup(&params, initial));
        let mut next = self.conform(&next, initial);
        next.push(again);
        let body = self.code.close(next);
        regroup(&self.code.push(Op::DoWhile { initial: flatten(initial), body }, &types), initial)
    }

    pub fn step_through(
        &mut self,
        span: Span,
        step: impl Operand,
        mut body: impl FnMut(&mut Self, Var),
    ) {
        self.carry(span, step, &[], |emitter, at, none| {
            body(emitter, at);
            none
        });
    }

    /// Cuts `span` into pieces of `length`, the last of which may be shorter.
    pub fn pieces(&mut self, span: Span, length: Var, mut body: impl FnMut(&mut Self, Span)) {
        self.step_through(span, length, |emitter, start| {
            let piece = emitter.part_of(span, start, length);
            body(emitter, piece);
        });
    }

    /// Builds `body` for the tile of `counter` that starts at `at`. If the tile may pass `limit`,
    /// lanes beyond it are masked, and copies beyond it repeat the last iteration.
    pub fn in_tile<T>(
        &mut self,
        counter: Value,
        tile: Tile,
        at: Var,
        limit: Option<Var>,
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let Tile { copies, lanes } = tile;
        if tile == Tile::SINGLE {
            self.scalars.insert(counter, at.into());
            return body(self);
        }
        let code = &mut self.code;
        let mut firsts: Vec<Var> =
            (0..copies).map(|copy| code.add(at, (copy * lanes) as i64)).collect();
        let (mut parts, mut tail) = (firsts.clone(), None);
        if lanes > 1 {
            let ramp = code.ramp(DType::I64, lanes, 1);
            parts.iter_mut().for_each(|part| *part = code.add(*part, ramp));
            tail = limit.map(|limit| {
                let left = code.sub(limit, at);
                let left = code.min(left, tile.size());
                let (ramp, left) = (code.ramp(DType::I32, lanes, 1), code.cast(left, DType::I32));
                let inside = |copy: usize| {
                    let first = code.constant(Scalar::from_int(DType::I32, (copy * lanes) as i128));
                    let numbers = code.add(ramp, first);
                    code.compare(Compare::Lt, numbers, left)
                };
                (0..copies).map(inside).collect()
            });
        } else if let Some(limit) = limit {
            let last = code.add(limit, -1);
            firsts[1..].iter_mut().for_each(|first| *first = code.min(*first, last));
            parts = firsts.clone();
        }
        self.scalars.insert(counter, Wide { axes: 1 << self.axes.len(), parts });
        self.axes.push(Axis { counter, lanes, firsts, tail });
        let result = body(self);
        self.axes.pop();
        result
    }

    /// The end of `span`, unless whole tiles are known to fill it.
    pub fn limit_of(&mut self, span: Span, tile: Tile) -> Option<Var> {
        let length = self.length(span);
        self.code.as_int(length).is_none_or(|length| length % tile.size() != 0).then_some(span.end)
    }

    /// Splits `span` into what whole tiles cover, and the rest.
    pub fn whole_tiles(&mut self, span: Span, tile: Tile) -> (Span, Span) {
        let length = self.length(span);
        let covered = match (tile.size() as u64).is_power_of_two() {
            true => self.code.and(length, -tile.size()),
            false => {
                let count = self.code.div(length, tile.size());
                self.code.mul(count, tile.size())
            }
        };
        let middle = self.code.add(span.start, covered);
        (Span { end: middle, ..span }, Span { start: middle, ..span })
    }

    /// The spans of a nest, with the last running on through each that lies end to end with it, in
    /// what the nest reads and in `written`.
    pub fn joined(&mut self, nest: &Nest, spans: &[Span], written: &[Buffer]) -> Vec<Span> {
        let mut spans = spans.to_vec();
        let Some(join) =
            nest.region.params.last().and_then(|last| self.version.joins.get(last)).cloned()
        else {
            return spans;
        };
        let buffers: Vec<Buffer> = join
            .tensors
            .iter()
            .map(|tensor| &self.buffers[tensor])
            .chain(written)
            .cloned()
            .collect();
        let (last, mut joins, mut step) =
            (spans.len() - 1, self.are_occupied(&spans), self.code.int(1));
        for back in 0..join.loops {
            for buffer in &buffers {
                let stride = self.uniform(&buffer.strides[buffer.strides.len() - 1 - back]);
                let fits = self.code.compare(Compare::Eq, stride, step);
                joins = self.code.and(joins, fits);
            }
            let (own, length) = (spans[last - back], self.length(spans[last - back]));
            step = self.code.mul(step, length);
            if back > 0 {
                let (one_row, whole) =
                    (self.code.add(own.start, 1), self.code.add(spans[last].start, step));
                spans[last - back].end = self.code.select(joins, one_row, own.end);
                spans[last].end = self.code.select(joins, whole, spans[last].end);
            }
        }
        spans
    }

    /// Builds `body` so that it covers `span`, which is not negative, a tile at a time.
    pub fn tiles(
        &mut self,
        counter: Value,
        span: Span,
        tile: Tile,
        body: &mut dyn FnMut(&mut Self),
    ) {
        let mut run = |emitter: &mut Self, span: Span, tile: Tile, limit: Option<Var>| {
            emitter.step_through(span, tile.size(), |emitter, at| {
                emitter.in_tile(counter, tile, at, limit, &mut *body)
            });
        };
        let limit = self.limit_of(span, tile);
        if tile.lanes == 1 || limit.is_none() || (tile.copies == 1 && self.target.masks_are_free())
        {
            return run(self, span, tile, limit);
        }
        // Where other loops are tiled too, masks are rare beside the work, and a tile that is over
        // half full beats several narrow ones.
        let rest = if !self.axes.is_empty()
            && !self.panels.is_empty()
            && tile.copies > 2
            && self.target.masks_are_free()
        {
            let padded = Span { end: self.code.add(span.end, tile.size() / 2 - 1), ..span };
            let (wide, rest) = self.whole_tiles(padded, tile);
            run(self, wide, tile, limit);
            Span { end: span.end, ..rest }
        } else if let Some(head) = self.head_before_alignment(counter, span, tile) {
            let start = self.code.add(span.start, head);
            let (whole, rest) = self.whole_tiles(Span { start, ..span }, tile);
            // The head and the rest share one copy of the masked loop.
            let (is_aligned, both) = (self.code.compare(Compare::Eq, head, 0), self.code.int(2));
            let phases = Span { start: self.code.cast(is_aligned, DType::I64), end: both };
            return self.step_through(phases, 1, |emitter, phase| {
                let is_rest = emitter.code.compare(Compare::Eq, phase, 1);
                emitter.when(is_rest, |emitter| run(emitter, whole, tile, None));
                let part = Span {
                    start: emitter.code.select(is_rest, rest.start, span.start),
                    end: emitter.code.select(is_rest, rest.end, start),
                };
                run(emitter, part, Tile { copies: 1, ..tile }, Some(part.end));
            });
        } else {
            let (whole, rest) = self.whole_tiles(span, tile);
            run(self, whole, tile, None);
            rest
        };
        let single = Tile { copies: 1, ..tile };
        let limit = self.limit_of(rest, single);
        run(self, rest, single, limit);
    }

    /// How many iterations to take apart so that the stores of the others do not straddle cache lines.
    fn head_before_alignment(&mut self, counter: Value, span: Span, tile: Tile) -> Option<Var> {
        let (buffer, indices) = self.stored.clone().filter(|_| self.axes.is_empty())?;
        let offset = buffer.at(&indices).offset;
        let (length, bytes) = (self.length(span), buffer.dtype.bytes());
        if offset.linear_in(counter)?.0 != 1.into()
            || self
                .code
                .as_int(length)
                .is_some_and(|length| length < SHORTEST_ALIGNED * tile.lanes as i64)
        {
            return None;
        }
        self.bind(&[counter], vec![span.start.into()]);
        let offset = self.uniform(&offset);
        let code = &mut self.code;
        let address = code.offset(buffer.base, offset, bytes);
        let address = code.pure(Pure::AddressBits(address));
        let address = code.cast(address, DType::I64);
        let element = code.binary(Binary::Shr, address, i64::from(bytes.ilog2()));
        let ahead = code.sub(0, element);
        let (head, is_long) = (
            code.and(ahead, tile.lanes as i64 - 1),
            code.compare(Compare::Ge, length, SHORTEST_ALIGNED * tile.lanes as i64),
        );
        Some(code.select(is_long, head, 0))
    }

    /// [`Emitter::tiles`] for nested loops, outermost first.
    pub fn nested_tiles(&mut self, loops: &[(Value, Span, Tile)], body: &mut dyn FnMut(&mut Self)) {
        match loops.split_first() {
            Some((&(counter, span, tile), inner)) => {
                self.tiles(counter, span, tile, &mut |emitter| emitter.nested_tiles(inner, body));
            }
            None => body(self),
        }
    }
}
