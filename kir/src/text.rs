//! The text form of a kernel.
//!
//! `{}` shows all of a kernel but its files and lines, and `{:#}` adds those. `parse` reads either.

mod cursor;
mod read;

use std::fmt::{self, Display, Formatter};

pub use self::cursor::Unreadable;
use crate::{
    Combiner, Condition, Inst, Kernel, Nest, Op, Param, Piece, Region, Scalar, Site, Type, Value,
};

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn lowercase(name: impl fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

/// NaNs differ only in their bits.
fn exact(scalar: &Scalar) -> String {
    match scalar.to_float().is_nan() {
        true => format!("NaN({:#x})", scalar.bits()),
        false => scalar.to_string(),
    }
}

fn blank_type(dtype: impl Display, rank: usize) -> String {
    match rank {
        0 => dtype.to_string(),
        _ => format!("{dtype}[{}]", list(vec!["_"; rank])),
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.is_scalar() {
            true => write!(f, "{}", self.dtype),
            false => write!(f, "{}[{}]", self.dtype, list(&self.shape)),
        }
    }
}

impl Display for Param {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (open, close) = ("[".repeat(self.lists), "]".repeat(self.lists));
        let lent = if self.mutable { "&mut " } else { "" };
        write!(f, "{}: {lent}{open}{}{close}", self.name, blank_type(self.dtype, self.rank))
    }
}

impl Display for Condition {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Condition::True(value) => write!(f, "{value}"),
            Condition::InRange { index, length } => write!(f, "0 <= {index} < {length}"),
            Condition::Equal(a, b) => write!(f, "{a} == {b}"),
            Condition::Size(size) => write!(f, "size {size}"),
            Condition::Exact(index) => write!(f, "exact {index}"),
        }
    }
}

impl Display for Site {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kind = self.kind.map_or("print".to_owned(), lowercase);
        let pieces = self.message.iter().map(|piece| match piece {
            Piece::Text(text) => format!("{text:?}"),
            Piece::Value { dtype, rank } => blank_type(dtype, *rank),
        });
        write!(f, "{kind}({})", list(pieces))?;
        if f.alternate() { write!(f, " at {:?}:{}", self.file, self.line) } else { Ok(()) }
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "kernel {}({})", self.name, list(&self.params))?;
        Printer { kernel: self, f, depth: 0 }.block(&self.body)?;
        writeln!(f)?;
        for (number, name) in self.externs.iter().enumerate() {
            writeln!(f, "extern {number}: {name}")?;
        }
        for (number, site) in self.sites.iter().enumerate() {
            match f.alternate() {
                true => writeln!(f, "site {number}: {site:#}")?,
                false => writeln!(f, "site {number}: {site}")?,
            }
        }
        Ok(())
    }
}

struct Printer<'a, 'f> {
    kernel: &'a Kernel,
    f: &'a mut Formatter<'f>,
    depth: usize,
}

impl Printer<'_, '_> {
    fn typed(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| format!("{value}: {}", self.kernel.ty(value))))
    }

    fn new_line(&mut self) -> fmt::Result {
        write!(self.f, "\n{}", "  ".repeat(self.depth))
    }

    fn block(&mut self, region: &Region) -> fmt::Result {
        self.f.write_str(" {")?;
        self.depth += 1;
        for inst in &region.body {
            self.new_line()?;
            self.instruction(inst)?;
        }
        if !region.results.is_empty() {
            self.new_line()?;
            write!(self.f, "yield {}", list(&region.results))?;
        }
        self.depth -= 1;
        self.new_line()?;
        self.f.write_str("}")
    }

    fn instruction(&mut self, inst: &Inst) -> fmt::Result {
        if !inst.results.is_empty() {
            write!(self.f, "{} = ", self.typed(&inst.results))?;
        }
        if inst.results.first().is_some_and(|first| self.kernel.reshapes.contains(first)) {
            self.f.write_str("reshaping ")?;
        }
        self.f.write_str(&self.head(&inst.op))?;
        for (number, region) in inst.op.regions().into_iter().enumerate() {
            match (number, &inst.op) {
                (0, _) => {}
                (_, Op::If { .. }) => self.f.write_str(" else")?,
                _ => write!(self.f, " by ({})", self.typed(&region.params))?,
            }
            self.block(region)?;
        }
        if self.f.alternate() && inst.line != 0 {
            write!(self.f, "  // line {}", inst.line)?;
        }
        Ok(())
    }

    /// All of an operation that comes before its regions.
    fn head(&self, op: &Op) -> String {
        let argument = |param: usize, items: &[_]| {
            let picks: Vec<_> = items.iter().map(|item| format!("[{item}]")).collect();
            format!("{param} {}{}", self.kernel.params[param].name, picks.concat())
        };
        let flag = |set: bool, text: &'static str| if set { text } else { "" };
        match op {
            Op::Const(constant) => exact(constant),
            Op::Index(index) => format!("index {index}"),
            Op::Unary(op, x) => format!("{} {x}", lowercase(op)),
            Op::Binary(op, a, b) => format!("{} {a}, {b}", lowercase(op)),
            Op::Compare(op, a, b) => format!("{} {a}, {b}", lowercase(op)),
            Op::Fma(a, b, c) => format!("fma {a}, {b}, {c}"),
            Op::Select(condition, a, b) => format!("select {condition}, {a}, {b}"),
            Op::Cast(_, x) => format!("cast {x}"),
            Op::Bitcast(_, x) => format!("bitcast {x}"),
            Op::ArgumentSize { param, items, axis } => {
                format!("size of argument {}, axis {axis}", argument(*param, items))
            }
            Op::Argument { param, items } => format!("argument {}", argument(*param, items)),
            Op::Table(scalars) => format!("table [{}]", list(scalars.iter().map(exact))),
            Op::Literal(values) => format!("[{}]", list(values)),
            Op::Build(nest) => format!("build {}", points(nest)),
            Op::Read { tensor, indices } => format!("{tensor}[{}]", list(indices)),
            Op::Reduce { nest, combiner } => format!("reduce {} {}", fold(combiner), points(nest)),
            Op::Scan { nest, axis, combiner } => {
                format!("scan {} along {axis} {}", fold(combiner), points(nest))
            }
            Op::Update(update) => {
                let by =
                    update.combine.map(|op| format!(" by {}", lowercase(op))).unwrap_or_default();
                let distinct = flag(update.distinct, " distinct");
                format!("update {}{by}{distinct} {}", update.target, points(&update.nest))
            }
            Op::If { condition, .. } => format!("if {condition}"),
            Op::Loop(repeat) => {
                let (counter, carried) =
                    repeat.region.params.split_at(repeat.region.params.len().min(1));
                let extent = repeat.extent.as_ref().map(ToString::to_string).unwrap_or_default();
                let starts = carried
                    .iter()
                    .zip(&repeat.initial)
                    .map(|(&a, b)| format!("{} = {b}", self.typed(&[a])));
                let (parallel, exits) =
                    (flag(repeat.parallel, "parallel "), flag(repeat.exits, " with exit"));
                format!(
                    "{parallel}loop {} in 0..{extent} carrying ({}){exits}",
                    list(counter),
                    list(starts)
                )
            }
            Op::Check { condition, unless_empty, site, shown } => {
                let unless = match unless_empty.as_slice() {
                    [] => String::new(),
                    extents => format!(" unless empty [{}]", list(extents)),
                };
                format!("check {condition}{unless} else site {}({})", site.0, list(shown))
            }
            Op::Extern { function, arguments } => {
                format!("extern {function}({})", list(arguments))
            }
            Op::Print { site, values } => format!("print site {}({})", site.0, list(values)),
        }
    }
}

fn points(nest: &Nest) -> String {
    let ranges = nest.region.params.iter().zip(&nest.extents);
    format!("[{}]", list(ranges.map(|(counter, extent)| format!("{counter} in 0..{extent}"))))
}

fn fold(combiner: &Combiner) -> String {
    match combiner {
        Combiner::Operator(op) => lowercase(op),
        Combiner::Each(ops) => format!("each {}", list(ops.iter().map(lowercase))),
        Combiner::Position(op) => format!("arg{}", lowercase(op)),
        Combiner::Custom { identity, .. } => format!("from ({})", list(identity)),
    }
}
