//! Code that tempts the planner into a transformation that would be wrong for it.

use tensor_kernel_kir::interpret::Tensor;

use super::program::{Generator, Size};

/// Scalar parameters, which the compiler cannot see through.
pub const SCALARS: [(&str, &str, i64); 5] = [
    ("none", "usize", 0),
    ("two", "usize", 2),
    ("far", "usize", 1 << 40),
    // The square of one more than this wraps to zero.
    ("root", "usize", (1 << 32) - 1),
    // Three times this wraps to one.
    ("third", "i64", -6_148_914_691_236_517_205),
];

pub fn scalar_input(ty: &str, value: i64) -> Tensor {
    match ty {
        "usize" => Tensor::from_values(&[], [value as u64]),
        _ => Tensor::from_values(&[], [value]),
    }
}

impl Generator<'_> {
    /// An index that equals `index`, but only because it wraps on the way.
    pub fn wrapped(&mut self, index: &str, counter: &str) -> String {
        match self.choices.below(3) {
            0 => format!("{index} + {counter} * (root + 1) * (root + 1)"),
            1 => format!("({index}) * 3 * third"),
            _ => format!("{index} + ({counter} + 1) * (3 * third - 1)"),
        }
    }

    /// Statements that never run, and whose indices are far out of range.
    pub fn dead_code(&mut self) -> Option<String> {
        let size = self.extra_size(&[])?;
        let was_dead = std::mem::replace(&mut self.is_dead, true);
        let text = self.repeated(&[size], |this, names| {
            let (i, end, body) = (&names[0], this.sizes[size].clone(), this.body(1));
            let head = this.choices.pick(&[
                format!("for {i} in 0..none {{"),
                format!("for {i} in {end}..two - 3 {{"),
                format!("for _ in 0..none {{ for {i} in 0..far {{"),
                format!("for {i} in 0..{end} {{ for _ in two..none {{"),
                format!("for {i} in 0..{end} {{ if {i} > far {{"),
                format!("for {i} in 0..{end} {{ if none == 0 {{ break; }}"),
            ]);
            let open = head.matches('{').count() - head.matches('}').count();
            format!("{head}\n{body}{}\n", "}".repeat(open))
        });
        self.is_dead = was_dead;
        Some(text)
    }

    /// A sum with no terms, around one whose terms are out of range.
    pub fn empty_sum(&mut self, depth: usize) -> Option<String> {
        let size = self.extra_size(&[])?;
        let was_dead = std::mem::replace(&mut self.is_dead, true);
        let text = self.repeated(&[size], |this, names| {
            let (k, term) = (&names[0], this.tensor(&[], depth + 1).text);
            this.choices.pick(&[
                format!("sum[{k} in 0..none]({term})"),
                format!("sum[_r in 0..none](sum[{k} in 0..far]({term}))"),
                format!("sum[{k} in two..1]({term})"),
            ])
        });
        self.is_dead = was_dead;
        Some(text)
    }

    /// A loop whose iterations may or may not meet in the places that they touch.
    pub fn race(&mut self, size: Size) -> Option<String> {
        let (inner, mut text) = (self.extra_size(&[size])?, String::new());
        let (n, m) = (self.sizes[size].clone(), self.sizes[inner].clone());
        let (flat, start) = (self.name("flat"), self.tensor(&[size, inner], 0).text);
        let repeat = self.repeated(&[size, inner], |this, names| {
            let (i, j) = (&names[0], &names[1]);
            let places = [
                format!("{i} * {m} + {j}"),
                format!("{j} * {n} + {i}"),
                format!("{i} * {m} + {j} + 1"),
                format!("{i} * {m}"),
                format!("({n} - 1 - {i}) * {m} + {j}"),
                format!("{i} + {j}"),
                format!("{i} * none + {j}"),
                format!("{i} * (root + 1) * (root + 1) + {j}"),
                format!("({i} * {m} + {j}) / two"),
                format!("({i} * {m} + {j}) % {m} * {n} + ({i} * {m} + {j}) / {m}"),
                format!("{i} / 2 * {m} + {j}"),
                format!("{i} % 2 * {m} + {j}"),
                format!("keys{size}[{i}] % {n} * {m} + {j}"),
                j.clone(),
            ];
            let written = this.choices.pick(&places);
            let read =
                if this.choices.one_in(2) { this.choices.pick(&places) } else { written.clone() };
            let (operator, term) = (this.choices.pick(&["=", "+="]), this.tensor(&[], 0).text);
            let value = this.choices.pick(&[format!("{flat}[{read}] - {term}"), term]);
            let write = format!("{flat}[{written}] {operator} {value};");
            format!("for {i} in 0..{n} {{ for {j} in 0..{m} {{ {write} }} }}\n")
        });
        text += &format!("let mut {flat} = pad(flatten({start}), [[0, 1]]);\n{repeat}");
        let result = format!("reshape({flat}[..-1], [{n}, {m}])");
        self.bind(&[size, inner], &result, true, &mut text);
        Some(text)
    }

    /// Tensors or rows that change places, and views that outlive a write to their source.
    pub fn exchange(&mut self, shape: &[Size]) -> Option<String> {
        let (size, mut text) = (self.extra_size(shape)?, String::new());
        let (a, b) = (self.state(shape, &mut text), self.state(shape, &mut text));
        let repeat = self.repeated(&[size], |this, names| {
            let (p, q) = (this.index(shape[0])?, this.index(shape[0])?);
            let (condition, term) = (this.condition(&[], 0), this.tensor(&[], 0).text);
            let steps = [
                format!("let r = {a}[{p}]; {a}[{p}] = {a}[{q}]; {a}[{q}] = r;"),
                format!("({a}[{p}], {b}[{q}]) = ({b}[{q}], {a}[{p}] + {term});"),
                format!("({a}, {b}) = ({b}, {a});"),
                format!("{}({a}, {b}) = ({b}, {a});", this.exit()),
                format!("let old = {a}; {a}[{p}] += {term}; {b}[{q}] -= old[{p}];"),
                format!("let r = {a}[{p}]; for _ in 0..two {{ {a}[{q}] += r; }}"),
                format!("let r = {a}[{p}] * 2; if {condition} {{ {a}[{q}] = {term}; }} {b}[{q}] += r;"),
                format!("{a}[{p}] -= {b}[{q}] + {term};"),
            ];
            let [first, second, third] = [(); 3].map(|()| this.choices.pick(&steps));
            let third = if this.choices.one_in(3) { third } else { String::new() };
            let (i, end) = (&names[0], &this.sizes[size]);
            Some(format!(
                "for {i} in 0..{end} {{ {first} if {condition} {{ {second} }} else {{ {third} }} }}\n"
            ))
        });
        Some(text + &repeat.unwrap_or_default())
    }
}
