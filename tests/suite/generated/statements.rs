//! Random bindings, assignments and control flow.

use super::program::{Generator, Variable, WILD};
use crate::harness::Gpu;

impl Generator<'_> {
    pub fn statement(&mut self, depth: usize) -> String {
        let made = match (self.choices.below(11), depth) {
            (0..=2, _) => None,
            (3..=5, _) | (_, 0) => self.assignment(),
            (6 | 7, _) => self.repetition(depth - 1),
            (8, _) => self.parallel_loop(),
            (9, _) => self.dead_code(),
            _ => {
                let (condition, then, otherwise) =
                    (self.condition(&[], 1), self.body(depth - 1), self.body(0));
                Some(format!("if {condition} {{\n{then}}} else {{\n{otherwise}}}\n"))
            }
        };
        made.unwrap_or_else(|| self.binding())
    }

    pub fn body(&mut self, depth: usize) -> String {
        self.repeated(&[], |this, _| {
            let others: String =
                (0..this.choices.below(3)).map(|_| this.statement(depth)).collect();
            others + &this.assignment().unwrap_or_default()
        })
    }

    fn binding(&mut self) -> String {
        let (name, shape, mutable) = (self.name("v"), self.shape(), self.choices.one_in(2));
        let value = self.tensor(&shape, 2);
        let text = format!("let {}{name} = {};\n", if mutable { "mut " } else { "" }, value.text);
        let bound = if mutable { WILD } else { value.bound };
        self.locals.push(Variable { name, shape, bound, mutable });
        text
    }

    fn target(&mut self) -> Variable {
        let mutable: Vec<_> =
            self.variables().filter(|variable| variable.mutable).cloned().collect();
        self.choices.pick_any(mutable).filter(|_| !self.choices.one_in(6)).unwrap_or_else(|| {
            let mut shape = self.shape();
            if let (Some(&(_, size)), 0 | 1) = (self.counters.last(), shape.len()) {
                shape.insert(0, size);
            }
            self.new_param(&shape, true)
        })
    }

    fn assignment(&mut self) -> Option<String> {
        let Variable { name, mut shape, .. } = self.target();
        let mut fixed = String::new();
        while !shape.is_empty() && (self.choices.one_in(3) || !self.affords(&shape)) {
            fixed += &format!("{}, ", self.index(shape.remove(0))?);
        }
        let operator = self.choices.pick(&["=", "=", "+=", "-=", "*="]);
        let whole = if fixed.is_empty() { name.clone() } else { format!("{name}[{fixed}]") };
        let axis = self.choices.below(shape.len().max(1));
        let skipped = ".., ".repeat(axis);
        let size = shape.get(axis).copied().filter(|&size| self.lengths[size] > 1);
        let (place, part) = match (self.choices.below(6), size) {
            (1 | 2, Some(_)) => {
                let pairs = [
                    ("1..", "..-1"),
                    ("..-1", "1.."),
                    ("..;2", "..;-2"),
                    ("1..-1", "2.."),
                    ("..;-1", ".."),
                ];
                let (place, part) = self.choices.pick(&pairs);
                (place.to_owned(), part.to_owned())
            }
            (3, Some(size)) => (format!("keys{size} % {}", self.sizes[size]), "..".to_owned()),
            (4, Some(size)) => {
                let split = self.index(size)?;
                let part = self.choices.pick(&[format!("{split}.."), format!("..{split}")]);
                (part.clone(), part)
            }
            (5, Some(_)) if fixed.is_empty() => {
                return Some(format!(
                    "{name}[{}] = {};\n",
                    self.condition(&shape, 1),
                    self.tensor(&[], 1).text
                ));
            }
            _ => {
                return Some(format!("{whole} {operator} {};\n", self.stretching(&shape, 2).text));
            }
        };
        let (mut value, mut first) = (self.tensor(&shape, 2).text, String::new());
        // A GPU may accumulate into computed places in any order, so there every order must be exact.
        let accumulates_floats =
            place.starts_with("keys") && operator != "=" && self.dtype.is_float();
        if accumulates_floats && Gpu::chosen().is_some() {
            first = format!("{whole} = {};\n", self.tame(&whole));
            value = self.tame(&value);
            if operator == "*=" {
                value = format!("clamp({value}, -1, 1)");
            }
        }
        let target = format!("{name}[{fixed}{skipped}{place}]");
        Some(format!("{first}{target} {operator} ({value})[{skipped}{part}];\n"))
    }

    /// Sometimes, a way out of the iteration.
    pub fn exit(&mut self) -> String {
        match self.choices.pick(&["", "", "", "break", "continue"]) {
            "" => String::new(),
            word => format!("if {} {{ {word}; }} ", self.condition(&[], 0)),
        }
    }

    fn repetition(&mut self, depth: usize) -> Option<String> {
        let size = self.extra_size(&[])?;
        let (range, order) =
            (self.range(size), self.choices.pick(&["", "", ".rev()", ".step_by(2)"]));
        self.repeated(&[size], |this, names| {
            Some(format!(
                "for {} in ({range}){order} {{\n{}{}}}\n",
                names[0],
                this.exit(),
                this.body(depth)
            ))
        })
    }

    /// Fills a new vector, by accumulating into computed places or by writing each place once.
    fn parallel_loop(&mut self) -> Option<String> {
        let (size, bins) = (self.extra_size(&[])?, self.extra_size(&[])?);
        let (name, count) = (self.name("v"), self.lengths[size] as f64);
        self.is_parallel = true;
        let (shape, repeat) = self.repeated(&[size], |this, names| {
            let value = this.summable(&[], 2, count).text;
            let (shape, write) = match (this.choices.below(3), this.index(bins)) {
                (1, Some(at)) => (bins, format!("{name}[{at}] += {value}")),
                (2, Some(at)) => (bins, format!("{name}[{at}] = maximum({name}[{at}], {value})")),
                _ => (size, format!("{name}[{}] = {value}", names[0])),
            };
            (vec![shape], format!("for {} in 0..{} {{ {write}; }}", names[0], this.sizes[size]))
        });
        self.is_parallel = false;
        let text = format!(
            "let mut {name}: {} = zeros({});\n#[parallel]\n{repeat}\n",
            self.ty(&shape),
            self.list(&shape)
        );
        self.locals.push(Variable { name, shape, bound: WILD, mutable: true });
        Some(text)
    }
}
