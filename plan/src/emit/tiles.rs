//! Branches and loops that carry wide values, and the making of one tile.

use tensor_kernel_kir::Value;

use super::wide::{Axes, Axis, Wide};
use super::{Emitter, Span};
use crate::loops::{Compare, DType, Op, Operand, Pure, Scalar, Type, Var};
use crate::schedule::Tile;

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
        self.on_axis(Axis { counter, lanes, firsts, tail }, parts, body)
    }

    /// Builds `body` for whole copies of a loop that start at each of `firsts`.
    pub fn with_copies<T>(
        &mut self,
        counter: Value,
        firsts: Vec<Var>,
        lanes: usize,
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let ramp = self.code.ramp(DType::I64, lanes, 1);
        let parts = firsts.iter().map(|&first| self.code.add(first, ramp)).collect();
        self.on_axis(Axis { counter, lanes, firsts, tail: None }, parts, body)
    }

    /// `parts` has the counter of each copy.
    fn on_axis<T>(&mut self, axis: Axis, parts: Vec<Var>, body: impl FnOnce(&mut Self) -> T) -> T {
        self.scalars.insert(axis.counter, Wide { axes: 1 << self.axes.len(), parts });
        self.axes.push(axis);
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
}
