//! Random expressions of a given shape.

use super::program::{Generator, SMALL, Size, Variable, WILD};

/// Whole numbers up to this are exact in `f32`.
const EXACT: f64 = 16_777_216.0;

pub struct Term {
    pub text: String,
    /// As [`Variable::bound`].
    pub bound: f64,
}

fn term(text: String, bound: f64) -> Option<Term> {
    Some(Term { text, bound: if bound <= EXACT { bound } else { WILD } })
}

fn inserted(shape: &[Size], axis: usize, size: Size) -> Vec<Size> {
    [&shape[..axis], &[size], &shape[axis..]].concat()
}

impl Generator<'_> {
    pub fn tensor(&mut self, shape: &[Size], depth: usize) -> Term {
        let Some(depth) = depth.checked_sub(1) else {
            return self.leaf(shape);
        };
        let made = match self.choices.below(16) {
            0 => None,
            1..=4 => self.binary(shape, depth),
            5 => self.unary(shape, depth),
            6 => self.choice(shape, depth),
            7 | 8 => self.reduction(shape, depth),
            9 => self.product(shape, depth),
            10 => self.item(shape, depth),
            11..=13 if shape.is_empty() => self.folded(depth),
            14 if shape.is_empty() => self.empty_sum(depth).and_then(|text| term(text, 0.0)),
            _ if shape.is_empty() => self.block(depth),
            11 | 12 => self.notation(shape, depth),
            13 => self.scan(shape, depth),
            _ => self.rearranged(shape, depth),
        };
        made.unwrap_or_else(|| self.leaf(shape))
    }

    /// An expression whose sum over `count` elements is exact.
    pub fn summable(&mut self, shape: &[Size], depth: usize, count: f64) -> Term {
        let Term { text, bound } = self.tensor(shape, depth);
        match self.dtype.is_float() && bound * count.max(1.0) > EXACT {
            true => Term { text: self.tame(&text), bound: SMALL },
            false => Term { text, bound },
        }
    }

    /// Something of `x` whose sums are exact.
    pub fn tame(&self, x: &str) -> String {
        match self.dtype.is_float() {
            true => format!("clamp(trunc({x}), -{SMALL}, {SMALL})"),
            false => x.to_owned(),
        }
    }

    /// An expression that broadcasts to `shape`.
    pub fn stretching(&mut self, shape: &[Size], depth: usize) -> Term {
        match (self.choices.below(6), shape) {
            (3, [_, rest @ ..]) => self.tensor(rest, depth),
            (4, [rest @ .., _]) if !rest.is_empty() => {
                let Term { text, bound } = self.tensor(rest, depth);
                Term { text: format!("({text})[{}NewAxis]", ".., ".repeat(rest.len())), bound }
            }
            (5, _) => self.tensor(&[], depth),
            _ => self.tensor(shape, depth),
        }
    }

    pub fn condition(&mut self, shape: &[Size], depth: usize) -> String {
        let (a, b) = (self.tensor(shape, depth).text, self.stretching(shape, 0).text);
        format!("({a}) {} ({b})", self.choices.pick(&["<", ">=", "==", "!="]))
    }

    /// A variable, an element or row of one, a counter or a constant.
    fn leaf(&mut self, shape: &[Size]) -> Term {
        let made = match (self.choices.below(6), shape) {
            (0, []) => term(format!("({} as {})", 1 + self.choices.below(3), self.dtype), 3.0),
            (1, []) => self.choices.pick_any(self.counters.clone()).and_then(|(counter, size)| {
                term(format!("({counter} as {})", self.dtype), self.lengths[size] as f64)
            }),
            (2, _) => None,
            _ => {
                let fits: Vec<_> =
                    self.variables().filter(|v| v.shape.ends_with(shape)).cloned().collect();
                self.choices.pick_any(fits).and_then(|variable| self.part(variable, shape.len()))
            }
        };
        made.unwrap_or_else(|| {
            let mut sizes: Vec<_> = self.counters.iter().map(|counter| counter.1).collect();
            sizes.retain(|_| !self.choices.one_in(3));
            sizes.truncate(2_usize.saturating_sub(shape.len()));
            sizes.extend(shape);
            while sizes.len() > shape.len()
                && sizes.iter().map(|&size| self.lengths[size]).product::<usize>() > 1 << 17
            {
                sizes.remove(0);
            }
            let param = self.new_param(&sizes, false);
            let part = self.part(param, shape.len());
            part.unwrap_or_else(|| Term { text: self.new_param(shape, false).name, bound: SMALL })
        })
    }

    /// Indexes all but the last `rank` axes.
    fn part(&mut self, variable: Variable, rank: usize) -> Option<Term> {
        let outer = &variable.shape[..variable.shape.len() - rank];
        let indices: Vec<_> = outer.iter().map(|&size| self.index(size)).collect::<Option<_>>()?;
        match outer {
            [] => term(variable.name, variable.bound),
            _ => term(format!("{}[{}]", variable.name, indices.join(", ")), variable.bound),
        }
    }

    fn binary(&mut self, shape: &[Size], depth: usize) -> Option<Term> {
        let (mut a, mut b) = (self.tensor(shape, depth), self.stretching(shape, depth));
        if self.choices.one_in(3) {
            (a, b) = (b, a);
        }
        let (x, y) = (&a.text, &b.text);
        match (self.choices.below(8), self.dtype.is_float()) {
            (0 | 1, _) => term(format!("({x} + {y})"), a.bound + b.bound),
            (2, _) => term(format!("({x} - {y})"), a.bound + b.bound),
            (3 | 4, _) => term(format!("({x} * {y})"), a.bound * b.bound),
            (5, _) => term(
                format!("{}({x}, {y})", self.choices.pick(&["minimum", "maximum"])),
                a.bound.max(b.bound),
            ),
            (_, true) => term(format!("({x} / (abs({y}) + 1))"), WILD),
            (_, false) => term(
                format!("({x} {} ({y} | 1))", self.choices.pick(&["/", "%", "^", "<<", ">>"])),
                WILD,
            ),
        }
    }

    fn unary(&mut self, shape: &[Size], depth: usize) -> Option<Term> {
        let Term { text, bound } = self.tensor(shape, depth);
        match (self.choices.below(4), self.dtype.is_float()) {
            (0, _) => term(format!("(0 - {text})"), bound),
            (1, _) => {
                let by_way_of = self
                    .choices
                    .pick(&["i8", "u8", "i16", "i32", "i64", "f32", "f64", "f16", "bf16"]);
                term(format!("({text} as {by_way_of} as {})", self.dtype), WILD)
            }
            (_, true) => term(
                format!(
                    "{}({text})",
                    self.choices.pick(&["exp", "sqrt", "log", "tanh", "sin", "floor"])
                ),
                WILD,
            ),
            (_, false) => term(format!("({text} ** 2)"), WILD),
        }
    }

    fn choice(&mut self, shape: &[Size], depth: usize) -> Option<Term> {
        let (a, b) = (self.tensor(shape, depth), self.tensor(shape, depth));
        let text = match self.choices.one_in(2) {
            false => format!("select({}, {}, {})", self.condition(shape, depth), a.text, b.text),
            true => format!(
                "(if {} {{ {} }} else {{ {} }})",
                self.condition(&[], depth),
                a.text,
                b.text
            ),
        };
        term(text, a.bound.max(b.bound))
    }

    fn reduction(&mut self, shape: &[Size], depth: usize) -> Option<Term> {
        let (size, axis) = (self.extra_size(shape)?, self.choices.below(shape.len() + 1));
        let (wider, count) = (inserted(shape, axis, size), self.lengths[size] as f64);
        let name = self.choices.pick(&["sum", "sum", "max", "min", "argmax", "argmin", "any"]);
        if name == "any" {
            return term(
                format!(
                    "(any({}, axis = {axis}) as i32 as {})",
                    self.condition(&wider, depth),
                    self.dtype
                ),
                1.0,
            );
        }
        if name == "sum" || count == 0.0 {
            let Term { text, bound } = self.summable(&wider, depth, count);
            return term(format!("sum({text}, axis = {axis})"), bound * count);
        }
        let Term { text, bound } = self.tensor(&wider, depth);
        term(format!("({name}({text}, axis = {axis}) as {})", self.dtype), bound.max(count))
    }

    fn product(&mut self, shape: &[Size], depth: usize) -> Option<Term> {
        let inner = self.extra_size(shape)?;
        let (left, right) = shape.split_at(shape.len().saturating_sub(1));
        let count = self.lengths[inner] as f64;
        let a = self.summable(&[left, &[inner]].concat(), depth, count * SMALL);
        let b = self.summable(&[&[inner], right].concat(), depth, count * a.bound);
        term(format!("({} @ {})", a.text, b.text), a.bound * b.bound * count)
    }

    /// One position along an axis of something larger.
    fn item(&mut self, shape: &[Size], depth: usize) -> Option<Term> {
        let (size, axis) = (self.extra_size(shape)?, self.choices.below(shape.len() + 1));
        let index = self.index(size)?;
        let Term { text, bound } = self.tensor(&inserted(shape, axis, size), depth);
        term(format!("({text})[{}{index}]", ".., ".repeat(axis)), bound)
    }

    /// A reducer in index notation, perhaps over a range that depends on another variable.
    fn folded(&mut self, depth: usize) -> Option<Term> {
        let size = self.extra_size(&[])?;
        let (range, count) = (self.range(size), self.lengths[size] as f64);
        self.repeated(&[size], |this, names| {
            let Term { text, bound } = this.summable(&[], depth + 1, count);
            let may_be_empty = count == 0.0 || range != format!("0..{}", this.sizes[size]);
            let name = if may_be_empty { "sum" } else { this.choices.pick(&["sum", "min", "max"]) };
            term(format!("{name}[{} in {range}]({text})", names[0]), bound * count)
        })
    }

    /// Some of the positions below a size.
    pub fn range(&mut self, size: Size) -> String {
        let outer = self.counters.iter().filter(|counter| counter.1 == size);
        let (outer, end) = (self.choices.pick_any(outer), &self.sizes[size]);
        match (self.choices.below(4), outer) {
            (1, Some((i, _))) => format!("0..{i}"),
            (2, Some((i, _))) => format!("{i} + 1..{end}"),
            (3, _) => format!("1..{end}"),
            _ => format!("0..{end}"),
        }
    }

    /// A scalar that a loop computes.
    fn block(&mut self, depth: usize) -> Option<Term> {
        let size = self.extra_size(&[])?;
        let (name, start, range) = (self.name("v"), self.tensor(&[], depth).text, self.range(size));
        self.repeated(&[size], |this, names| {
            this.locals.push(Variable {
                name: name.clone(),
                shape: Vec::new(),
                bound: WILD,
                mutable: false,
            });
            let (step, exit) = (this.tensor(&[], depth).text, this.exit());
            let repeat =
                format!("for {} in {range} {{ {exit}{name} = {step} - {name}; }}", names[0]);
            term(format!("({{ let mut {name} = {start}; {repeat} {name} }})"), WILD)
        })
    }

    fn notation(&mut self, shape: &[Size], depth: usize) -> Option<Term> {
        let (outer, inner) = shape.split_at(shape.len() - self.choices.below(shape.len()));
        self.repeated(outer, |this, names| {
            let ranges = this.ranges(names, outer);
            let Term { text, bound } = this.tensor(inner, depth + 1);
            term(format!("([{ranges}] => {text})"), bound)
        })
    }

    fn scan(&mut self, shape: &[Size], depth: usize) -> Option<Term> {
        let axis = self.choices.below(shape.len());
        let count = self.lengths[shape[axis]] as f64;
        let Term { text, bound } = self.summable(shape, depth, count);
        let text = match self.choices.below(3) {
            0 => format!("cumsum({text}, axis = {axis})"),
            1 => format!("cummax({text}, axis = {axis})"),
            _ => {
                let [exclusive, reverse] = [(); 2].map(|()| self.choices.one_in(2));
                format!(
                    "scan({text}, 0, |a, b| a + b, axis = {axis}, exclusive = {exclusive}, reverse = {reverse})"
                )
            }
        };
        term(text, bound * count)
    }

    fn rearranged(&mut self, shape: &[Size], depth: usize) -> Option<Term> {
        let (kind, axis) = (self.choices.below(8), self.choices.below(shape.len()));
        let (size, skipped) = (shape[axis], ".., ".repeat(axis));
        let reversed: Vec<_> = shape.iter().rev().copied().collect();
        let Term { text, bound } = self.tensor(if kind < 3 { &reversed } else { shape }, depth);
        let text = match kind {
            0 | 1 => format!("transpose({text})"),
            2 => format!("reshape({text}, {})", self.list(shape)),
            3 => format!("flip({text}, axis = {axis})"),
            _ if self.lengths[size] == 0 => text,
            4 => format!("roll({text}, {}, axis = {axis})", self.choices.pick(&[1, -1, 5])),
            5 => format!("({text})[{skipped}keys{size} % {}]", self.sizes[size]),
            6 => {
                let other = self.leaf(shape);
                let parts = format!("({text})[{skipped}1..], {}[{skipped}..1]", other.text);
                return term(format!("concat([{parts}], axis = {axis})"), bound.max(other.bound));
            }
            _ => {
                let widths: Vec<_> =
                    (0..shape.len()).map(|k| [usize::from(k == axis); 2]).collect();
                let (mode, kept) = (
                    self.choices.pick(&["constant", "edge", "wrap"]),
                    self.choices.pick(&["2..", "..-2"]),
                );
                format!("pad({text}, {widths:?}, mode = {mode})[{skipped}{kept}]")
            }
        };
        term(text, bound)
    }
}
