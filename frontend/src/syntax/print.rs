//! Prints a syntax tree as source text that parses back to the same meaning.

use std::fmt::{Display, Formatter, Result};

use super::ast::*;

fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

fn tuple<T: Display>(items: &[T]) -> String {
    let comma = if items.len() == 1 { "," } else { "" };
    format!("({}{comma})", joined(items))
}

/// `prefix` and `item`, or nothing.
fn optional(prefix: &str, item: Option<impl Display>) -> String {
    item.map_or(String::new(), |item| format!("{prefix}{item}"))
}

fn bracketed<T: Display>(items: &[T]) -> String {
    if items.is_empty() { String::new() } else { format!("[{}]", joined(items)) }
}

fn braced(f: &mut Formatter<'_>, parts: impl Iterator<Item = String>) -> Result {
    writeln!(f, "{{")?;
    for part in parts {
        part.lines().try_for_each(|line| writeln!(f, "    {line}"))?;
    }
    write!(f, "}}")
}

impl Display for Name {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let raw = if super::parse::is_reserved(&self.text) { "r#" } else { "" };
        write!(f, "{raw}{}", self.text)
    }
}

impl Display for Path {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.qualifier.iter().try_for_each(|qualifier| write!(f, "{qualifier}::"))?;
        self.name.fmt(f)
    }
}

impl Display for Header {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.docs.iter().try_for_each(|doc| writeln!(f, "#[doc = {doc:?}]"))?;
        self.attributes.iter().try_for_each(|attribute| writeln!(f, "#[{attribute}]"))?;
        if self.visibility.is_empty() { Ok(()) } else { write!(f, "{} ", self.visibility) }
    }
}

impl Display for Item {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Item::Function(function) => {
                if function.contract {
                    writeln!(f, "#[contract]")?;
                }
                let body = optional(" ", function.body.as_ref());
                write!(f, "{}fn {}{body}", function.header, function.signature())
            }
            Item::Extern(function) => write!(f, "extern fn {};", function.signature()),
            Item::Const(Const { header, name, ty, value }) => {
                write!(f, "{header}const {name}{} = {value};", optional(": ", ty.as_ref()))
            }
            Item::Struct(Struct { header, name, sizes, fields }) => {
                write!(f, "{header}struct {name}{} ", bracketed(sizes))?;
                let line = |Field { header, name, ty }: &Field| format!("{header}{name}: {ty},");
                braced(f, fields.iter().map(line))
            }
            Item::Use { path, .. } => write!(f, "use {path:?};"),
            Item::Broken(name) => write!(f, "// `{name}` has syntax errors"),
        }
    }
}

impl Function {
    /// The name, parameters and result, such as `f(x: f32[N]) -> f32`.
    pub fn signature(&self) -> String {
        let generics = self.generics.iter().map(|Generic { name, choices }| {
            format!("{name}: {}", joined(choices).replace(", ", " | "))
        });
        let generics = match self.generics.len() {
            0 => String::new(),
            _ => format!("<{}>", joined(generics)),
        };
        let result = optional(" -> ", self.result.as_ref());
        format!("{}{generics}({}){result}", self.name, joined(&self.params))
    }
}

impl Display for Param {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let (before, between) = match self.passing {
            Passing::Value => ("", ": "),
            Passing::Mutable => ("mut ", ": "),
            Passing::Lent => ("", ": &mut "),
        };
        let ty = optional(between, self.ty.as_ref());
        write!(f, "{before}{}{ty}{}", self.name, optional(" = ", self.default.as_ref()))
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match &self.kind {
            TypeKind::Named { name, sizes } => write!(f, "{name}{}", bracketed(sizes)),
            TypeKind::Tuple(items) => f.write_str(&tuple(items)),
            TypeKind::List { item, length } => write!(f, "[{item}; {length}]"),
            TypeKind::Inferred => f.write_str("_"),
        }
    }
}

impl Display for Pattern {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Pattern::Name { name, mutable: true } => write!(f, "mut {name}"),
            Pattern::Name { name, .. } => name.fmt(f),
            Pattern::Tuple { items, .. } => f.write_str(&tuple(items)),
            Pattern::List { items, .. } => write!(f, "[{}]", joined(items)),
        }
    }
}

impl Display for Block {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let statements = self.statements.iter().map(|statement| match statement {
            Statement::Let { pattern, ty, value } => {
                format!("let {pattern}{} = {value};", optional(": ", ty.as_ref()))
            }
            Statement::Expr(expr) => format!("{expr};"),
        });
        braced(f, statements.chain(self.tail.iter().map(|tail| tail.to_string())))
    }
}

impl Display for IndexVariable {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}{}", self.name, optional(" in ", self.range.as_ref()))
    }
}

impl Display for Argument {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.name.iter().try_for_each(|name| write!(f, "{name} = "))?;
        self.value.fmt(f)
    }
}

impl Display for Subscript {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}{}", self.value, optional(";", self.step.as_ref()))
    }
}

impl Display for Loop {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let LoopKind::For { parallel: true, .. } = self.kind {
            writeln!(f, "#[parallel]")?;
        }
        self.label.iter().try_for_each(|label| write!(f, "'{label}: "))?;
        match &self.kind {
            LoopKind::For { variable, range, .. } => write!(f, "for {variable} in {range} ")?,
            LoopKind::While(condition) => write!(f, "while {condition} ")?,
            LoopKind::Forever => write!(f, "loop ")?,
        }
        self.body.fmt(f)
    }
}

impl Expr {
    fn precedence(&self) -> Precedence {
        match &self.kind {
            ExprKind::Binary(first, rest) => {
                rest.last().map_or_else(|| first.precedence(), |last| last.op.precedence())
            }
            ExprKind::Cast(..) => Precedence::Cast,
            ExprKind::Unary(..) | ExprKind::Lend(_) => Precedence::Prefix,
            ExprKind::Range(_) => Precedence::Range,
            ExprKind::Assign { .. }
            | ExprKind::Build(..)
            | ExprKind::Closure(..)
            | ExprKind::Block(_)
            | ExprKind::If { .. }
            | ExprKind::Loop(_)
            | ExprKind::Jump { .. } => Precedence::Assignment,
            _ => Precedence::Postfix,
        }
    }

    /// The expression, in parentheses unless it binds more tightly than `context`.
    pub(crate) fn inside(&self, context: Precedence) -> String {
        if self.precedence() > context { self.to_string() } else { format!("({self})") }
    }
}

/// The text of `first` with the operations of `rest` applied in turn.
pub(crate) fn chain(first: &Expr, rest: &[Operation]) -> String {
    let (mut text, mut left) = (first.to_string(), first.precedence());
    for Operation { op, right, .. } in rest {
        let this = op.precedence();
        if left < this || left == this && matches!(this, Precedence::Power | Precedence::Comparison)
        {
            text = format!("({text})");
        }
        text += &format!(" {} {}", op.symbol(), right.inside(this));
        left = this;
    }
    text
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match &self.kind {
            ExprKind::Integer { value, suffix } => {
                write!(f, "{value}{}", optional("_", suffix.as_ref()))
            }
            ExprKind::Float { digits, suffix } => {
                let zero = if digits.ends_with('.') { "0" } else { "" };
                write!(f, "{digits}{zero}{}", optional("_", suffix.as_ref()))
            }
            ExprKind::Bool(value) => value.fmt(f),
            ExprKind::Text(text) => write!(f, "{text:?}"),
            ExprKind::Name(path) => path.fmt(f),
            ExprKind::Inferred => f.write_str("_"),
            ExprKind::Unary(UnaryOp::Negate, inner) => {
                write!(f, "-{}", inner.inside(Precedence::Cast))
            }
            ExprKind::Unary(UnaryOp::Not, inner) => {
                write!(f, "!{}", inner.inside(Precedence::Cast))
            }
            ExprKind::Lend(place) => write!(f, "&mut {}", place.inside(Precedence::Cast)),
            ExprKind::Binary(first, rest) => f.write_str(&chain(first, rest)),
            ExprKind::Cast(inner, ty) => write!(f, "{} as {ty}", inner.inside(Precedence::Product)),
            ExprKind::Call(path, arguments) => write!(f, "{path}({})", joined(arguments)),
            ExprKind::Index(base, subscripts) => {
                write!(f, "{}[{}]", base.inside(Precedence::Power), joined(subscripts))
            }
            ExprKind::Field(base, name) => write!(f, "{}.{name}", base.inside(Precedence::Power)),
            ExprKind::Tuple(items) => f.write_str(&tuple(items)),
            ExprKind::List(items) => write!(f, "[{}]", joined(items)),
            ExprKind::Repeat { item, count } => write!(f, "[{item}; {count}]"),
            ExprKind::Struct(name, fields) => {
                let fields = fields.iter().map(|(name, value)| format!("{name}: {value}"));
                write!(f, "({name} {{ {} }})", joined(fields))
            }
            ExprKind::Range(Range { start, end, inclusive }) => {
                let [start, end] = [start, end]
                    .map(|bound| optional("", bound.as_ref().map(|b| b.inside(Precedence::Range))));
                write!(f, "{start}{}{end}", if *inclusive { "..=" } else { ".." })
            }
            ExprKind::Build(variables, body) => write!(f, "[{}] => {body}", joined(variables)),
            ExprKind::Reduce(name, variables, body) => {
                write!(f, "{name}[{}]({body})", joined(variables))
            }
            ExprKind::Closure(params, body) => write!(f, "|{}| {body}", joined(params)),
            ExprKind::Assign { place, op, value } => {
                let place = place.inside(Precedence::Assignment);
                write!(f, "{place} {}= {value}", op.map_or("", BinaryOp::symbol))
            }
            ExprKind::Block(block) => block.fmt(f),
            ExprKind::If { condition, then, otherwise } => {
                write!(f, "if {condition} {then}{}", optional(" else ", otherwise.as_ref()))
            }
            ExprKind::Loop(looped) => looped.fmt(f),
            ExprKind::Jump { kind, label, value } => {
                let (label, value) =
                    (optional(" '", label.as_ref()), optional(" ", value.as_ref()));
                write!(f, "{}{label}{value}", kind.keyword())
            }
        }
    }
}

impl Jump {
    /// How it is written.
    pub fn keyword(self) -> &'static str {
        match self {
            Jump::Break => "break",
            Jump::Continue => "continue",
            Jump::Return => "return",
        }
    }
}
