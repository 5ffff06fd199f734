//! Random forms of the patterns that the planner treats specially, which chance alone seldom makes.

use super::program::{Generator, Size, Variable, WILD};

impl Generator<'_> {
    pub fn idiom(&mut self) -> Option<String> {
        let shape = Some(self.shape()).filter(|shape| !shape.is_empty())?;
        match self.choices.below(25) {
            0 | 1 => Some(self.time_steps(&shape)),
            2 | 3 => Some(self.loop_nest(&shape)),
            4 => Some(self.stencil_chain(&shape)),
            5 => self.small_state(shape[0]),
            6..=9 => Some(self.row_chain(&shape)),
            10 | 11 => Some(self.sweep(&shape)),
            12 | 13 => self.factorisation(shape[0]),
            14 | 15 => self.folding_loop(&shape),
            16 => self.ragged_rows(shape[0]),
            17 | 18 => self.race(shape[0]),
            19 => self.exchange(&shape),
            20 => self.narrow_product(&shape),
            21..=23 => self.pairs(shape[0]),
            _ => self.windows(&[&shape[..], &shape, &shape].concat()[..3]),
        }
    }

    /// Something of `x` that is too dear to compute twice.
    pub fn costly(&self, x: &str) -> String {
        if self.dtype.is_float() { format!("tanh({x})") } else { format!("({x} % 1009)") }
    }

    /// Declares a mutable tensor, adding to `text` what that takes.
    pub fn state(&mut self, shape: &[Size], text: &mut String) -> String {
        if self.choices.one_in(2) {
            return self.new_param(shape, true).name;
        }
        let start = self.tensor(shape, 1).text;
        self.bind(shape, &start, true, text)
    }

    pub fn bind(
        &mut self,
        shape: &[Size],
        value: &str,
        mutable: bool,
        text: &mut String,
    ) -> String {
        let name = self.name("v");
        *text += &format!("let {}{name} = {value};\n", if mutable { "mut " } else { "" });
        self.locals.push(Variable {
            name: name.clone(),
            shape: shape.to_vec(),
            bound: WILD,
            mutable,
        });
        name
    }

    fn reaches(&mut self, shape: &[Size]) -> Vec<usize> {
        shape
            .iter()
            .map(|&size| self.choices.pick(&[1, 0, 1, 2, 3]).min(self.lengths[size] / 2))
            .collect()
    }

    /// The interior of a tensor, moved along each axis by up to its reach if `moved`.
    fn interior(&mut self, reaches: &[usize], moved: bool) -> String {
        let ranges = reaches.iter().map(|&reach| {
            let start = if moved { self.choices.below(2 * reach + 1) } else { reach };
            match 2 * reach - start {
                0 => format!("{start}.."),
                rest => format!("{start}..-{rest}"),
            }
        });
        format!("[{}]", ranges.collect::<Vec<_>>().join(", "))
    }

    fn stencil(&mut self, source: &str, reaches: &[usize]) -> String {
        let taps: Vec<_> =
            (0..3).map(|_| format!("{source}{}", self.interior(reaches, true))).collect();
        format!("({} + {} - {})", taps[0], taps[1], taps[2])
    }

    /// A stencil of the whole shape, whose indices are clamped or wrap.
    fn bounded_stencil(&mut self, source: &str, shape: &[Size]) -> String {
        self.repeated(shape, |this, names| {
            let wraps = this.choices.one_in(4);
            let taps = [(); 3].map(|()| {
                let indices = names.iter().zip(shape).map(|(i, &size)| {
                    let (offset, end) = (this.choices.pick(&[0, 1, -1, 2, -3]), &this.sizes[size]);
                    match wraps {
                        true => format!("({i} + {offset} + 3 * {end}) % {end}"),
                        false => format!("clamp({i} + {offset}, 0, {end} - 1)"),
                    }
                });
                format!("{source}[{}]", indices.collect::<Vec<_>>().join(", "))
            });
            format!("([{}] => {} + {} - {})", this.ranges(names, shape), taps[0], taps[1], taps[2])
        })
    }

    fn time_steps(&mut self, shape: &[Size]) -> String {
        let dtype = self.dtype;
        let mut text = String::new();
        let (u, reaches) = (self.state(shape, &mut text), self.reaches(shape));
        let (interior, next) = (self.interior(&reaches, false), self.stencil(&u, &reaches));
        let step = match self.choices.below(5) {
            0 => format!("{u}{interior} = {next};"),
            1 => format!(
                "{u}{interior} += {next} + step as {} + {}{interior};",
                dtype,
                self.tensor(shape, 0).text
            ),
            2 => format!("{u} = {};", self.bounded_stencil(&u, shape)),
            3 => {
                let v = self.state(shape, &mut text);
                format!("{v}{interior} -= {next}; {u}{interior} = {};", self.stencil(&v, &reaches))
            }
            _ => {
                let v = self.state(shape, &mut text);
                format!(
                    "let next = {} - {v}; {v} = {u}; {u} = next;",
                    self.bounded_stencil(&u, shape)
                )
            }
        };
        format!(
            "{text}for step in 0..{} {{ {step} }}\n",
            self.choices.pick(&["1", "2", "5", "10", "keys0.size() % 7"])
        )
    }

    fn stencil_chain(&mut self, shape: &[Size]) -> String {
        let mut text = String::new();
        let start = self.tensor(shape, 2).text;
        let mut last = self.bind(shape, &start, false, &mut text);
        for _ in 0..=self.choices.below(3) {
            let next = match self.choices.one_in(2) {
                true => self.bounded_stencil(&last, shape),
                false => {
                    let reaches = self.reaches(shape);
                    let widths: Vec<_> = reaches.iter().map(|&reach| [reach; 2]).collect();
                    format!("pad({}, {widths:?})", self.stencil(&last, &reaches))
                }
            };
            let costly = self.costly(&next);
            last = self.bind(shape, &costly, false, &mut text);
        }
        self.bind(shape, &last, true, &mut text);
        text
    }

    /// Plain loops that write one element of one or two tensors in each iteration.
    fn loop_nest(&mut self, shape: &[Size]) -> String {
        let mut text = String::new();
        let targets: Vec<_> =
            (0..=self.choices.below(2)).map(|_| self.state(shape, &mut text)).collect();
        let ranges: Vec<_> = shape.iter().map(|&size| self.range(size)).collect();
        let nest = self.repeated(shape, |this, names| {
            let places: Vec<_> =
                targets.iter().map(|name| format!("{name}[{}]", names.join(", "))).collect();
            let body: String =
                places.iter().map(|place| this.element_update(place, &places)).collect();
            let loops = names.iter().zip(&ranges).rev();
            loops.fold(body, |body, (i, range)| format!("for {i} in {range} {{\n{body}}}\n"))
        });
        text + &nest
    }

    fn element_update(&mut self, place: &str, places: &[String]) -> String {
        let operator = self.choices.pick(&["=", "+=", "*="]);
        let write = match (self.choices.below(4), self.extra_size(&[])) {
            (1, _) => format!(
                "{place} {operator} {} - {};",
                self.choices.pick(places),
                self.tensor(&[], 0).text
            ),
            (form @ (2 | 3), Some(size)) => {
                let range = self.range(size);
                self.repeated(&[size], |this, names| {
                    let (head, term) =
                        (format!("for {} in {range}", names[0]), this.tensor(&[], 1).text);
                    let step = |total| format!("{head} {{ {total} += {term}; }}");
                    match form {
                        2 => step(place),
                        _ => format!(
                            "let mut total = 0; {} {place} {operator} total;",
                            step("total")
                        ),
                    }
                })
            }
            _ => format!("{place} {operator} {};", self.tensor(&[], 2).text),
        };
        match self.choices.one_in(3) {
            true => format!("if {} {{ {write} }}\n", self.condition(&[], 0)),
            false => write + "\n",
        }
    }

    /// A short vector that each point of index notation carries through a loop.
    fn small_state(&mut self, size: Size) -> Option<String> {
        let (inner, mut text) = (self.extra_size(&[size])?, String::new());
        let value = self.repeated(&[size], |this, names| {
            let start = [(); 3].map(|()| this.tensor(&[], 0).text).join(", ");
            let repeat = this.repeated(&[inner], |this, counter| {
                let (k, term, exit) = (&counter[0], this.tensor(&[], 1).text, this.exit());
                let steps = [
                    format!("s = s * 2 - {term};"),
                    format!("s[{k} % 3] += {term};"),
                    format!("s[1..] = s[..-1] + {term};"),
                    format!("s = [s[2], s[0] + {term}, s[1]];"),
                ];
                let (step, other) = (this.choices.pick(&steps), this.choices.pick(&steps));
                let (condition, end) = (this.condition(&[], 0), &this.sizes[inner]);
                format!("for {k} in 0..{end} {{ {exit}{step} if {condition} {{ {other} }} }}")
            });
            let range = this.ranges(names, &[size]);
            format!("[{range}] => {{ let mut s = [{start}]; {repeat} s[0] + s[1] - s[2] }}")
        });
        self.bind(&[size], &value, true, &mut text);
        Some(text)
    }
}
