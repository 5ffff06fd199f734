//! Random forms of the loops that people port from other languages.

use super::program::{Generator, Size};

impl Generator<'_> {
    /// A loop whose iterations each read what earlier ones wrote.
    pub fn sweep(&mut self, shape: &[Size]) -> String {
        let mut text = String::new();
        let u = self.state(shape, &mut text);
        let looped = &shape[..=self.choices.below(shape.len())];
        let nest = self.repeated(looped, |this, names| {
            let taps = [(); 2].map(|()| {
                let moved = names
                    .iter()
                    .map(|i| format!("{i}{}", this.choices.pick(&[" - 1", "", " + 1"])));
                format!("{u}[{}]", moved.collect::<Vec<_>>().join(", "))
            });
            let (term, place) = (this.tensor(&[], 0).text, names.join(", "));
            let value = this.choices.pick(&[
                format!("{} - {} + {term}", taps[0], taps[1]),
                format!("minimum({}, {} + {term})", taps[0], taps[1]),
            ]);
            let mut loops: Vec<_> = names.iter().zip(looped).collect();
            if this.choices.one_in(2) {
                loops.reverse();
            }
            loops.into_iter().fold(format!("{u}[{place}] = {value};"), |body, (i, &size)| {
                let order = this.choices.pick(&["", "", ".rev()", ".step_by(2)", ".step_by(two)"]);
                format!("for {i} in (1..{} - 1){order} {{ {body} }}\n", this.sizes[size])
            })
        });
        text + &nest
    }

    /// The steps of a factorisation, whose slices shrink or grow with the loop.
    pub fn factorisation(&mut self, size: Size) -> Option<String> {
        let mut text = String::new();
        if !self.affords(&[size; 3]) {
            return None;
        }
        let (a, n) = (self.state(&[size; 2], &mut text), self.sizes[size].clone());
        let [row, column, left, block, above] =
            ["k, k + 1..", "k + 1.., k", "k, ..k", "k + 1.., ..k", "j, ..j"]
                .map(|part| self.tame(&format!("{a}[{part}]")));
        let steps = [
            format!("{a}[k + 1.., k + 1..] -= outer({column}, {row});"),
            format!("{a}[k + 1.., k] -= {a}[k, k];"),
            format!("{a}[k + 1.., k] -= {block} @ {left};"),
            format!("{a}[k, k] -= {left} @ {left};"),
            format!(
                "for j in 0..k {{ {a}[k, j] -= {above} @ {}; }}",
                self.tame(&format!("{a}[k, ..j]"))
            ),
            format!("for i in k + 1..{n} {{ {a}[i, k..] -= {a}[i, k] * {a}[k, k..]; }}"),
            format!(
                "for i in k + 1..{n} {{ for j in k..{n} {{ {a}[i, j] -= {a}[i, k] * {a}[k, j]; }} }}"
            ),
            format!("for i in 0..{n} {{ if i != k {{ {a}[i] -= {a}[k]; }} }}"),
            format!("{a} = minimum({a}, {a}[.., k, NewAxis] + {a}[k]);"),
            format!("let p = k + argmax({a}[k.., k]); ({a}[k], {a}[p]) = ({a}[p], {a}[k]);"),
            format!("{a}[k, k..] = {a}[k.., k];"),
            format!("{a}[k, ..=k] += {a}[k, ..=k;-1];"),
        ];
        let body: Vec<_> = (0..=self.choices.below(3)).map(|_| self.choices.pick(&steps)).collect();
        let order = self.choices.pick(&["", "", ".rev()"]);
        Some(format!("{text}for k in (0..{n}){order} {{\n{}\n}}\n", body.join("\n")))
    }

    /// Reductions that are spelled as loops over one or two accumulators.
    pub fn folding_loop(&mut self, shape: &[Size]) -> Option<String> {
        let (inner, mut text) = (self.extra_size(shape)?, String::new());
        let (out, dtype) = (self.state(shape, &mut text), self.dtype);
        let nest = self.repeated(shape, |this, names| {
            let (range, start) = (this.range(inner), this.tensor(&[], 0).text);
            let fold = this.repeated(&[inner], |this, counter| {
                let (k, term) = (&counter[0], this.tensor(&[], 1).text);
                let condition = this.condition(&[], 0);
                let steps = [
                    format!("first += {term};"),
                    format!("first = maximum(first, {term});"),
                    format!("let t = {term}; first += t; second += t * t;"),
                    format!(
                        "let t = {term}; if t < first {{ first = t; second = {k} as {dtype}; }}"
                    ),
                    format!(
                        "let t = {term}; if t >= first {{ first = t; second = {k} as {dtype}; }}"
                    ),
                    format!("if {term} > first {{ first = {term}; }}"),
                    format!("if {condition} {{ second += {term}; }}"),
                    format!("second += {term} - first;"),
                    format!("if {condition} {{ second = {term}; break; }}"),
                ];
                let loops = (0..=this.choices.below(2))
                    .map(|_| format!("for {k} in {range} {{ {} }}\n", this.choices.pick(&steps)));
                loops.collect::<String>()
            });
            let body = format!(
                "let mut first = {start}; let mut second = 0;\n{fold}{out}[{}] = first - second;\n",
                names.join(", ")
            );
            this.loops_around(body, names, shape)
        });
        Some(text + &nest)
    }

    /// Sums over rows of uneven length, which gather from a vector.
    pub fn ragged_rows(&mut self, size: Size) -> Option<String> {
        let (inner, mut text) = (self.extra_size(&[size])?, String::new());
        let (count, end) = (self.lengths[inner] as f64, self.sizes[inner].clone());
        let value = self.repeated(&[size], |this, rows| {
            let bound = |shift: &str| format!("keys{size}[{}]{shift} % ({end} + 1)", rows[0]);
            let range = format!("{}..{}", bound(" / 7"), bound(""));
            let sum = this.repeated(&[inner], |this, names| {
                format!("sum[{} in {range}]({})", names[0], this.summable(&[], 2, count).text)
            });
            format!("[{}] => {sum}", this.ranges(rows, &[size]))
        });
        self.bind(&[size], &value, true, &mut text);
        Some(text)
    }
}
