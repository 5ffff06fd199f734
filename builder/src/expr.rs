//! Expressions, other than literals and operators.

use std::fmt;
use std::str::FromStr;

use tensor_kernel_frontend::ast::Precedence;

use crate::items::collect;
use crate::text::{Text, text};
use crate::{CompileError, Items, Type};

/// An expression. Rust's operators work on it, and numbers, tuples, arrays and ranges convert to it.
///
/// It is evaluated wherever it is used, each time that it is. [`Block::bind`](crate::Block::bind)
/// fixes a value.
#[derive(Clone, Debug)]
#[must_use = "an expression does nothing until a block uses it"]
pub struct Expr {
    pub(crate) text: Text,
    pub(crate) precedence: Precedence,
}

impl Expr {
    pub(crate) fn atom(text: Text) -> Expr {
        Expr { text, precedence: Precedence::Postfix }
    }

    /// One that needs parentheses next to any operator.
    pub(crate) fn loose(text: Text) -> Expr {
        Expr { text, precedence: Precedence::Assignment }
    }

    /// The source, in parentheses unless it binds more tightly than `context`.
    pub(crate) fn inside(self, context: Precedence) -> Text {
        if self.precedence > context { self.text } else { text!("(", self.text, ")") }
    }

    /// The source, for a place where a block or an assignment cannot stand bare.
    pub(crate) fn operand(self) -> Text {
        self.inside(Precedence::Assignment)
    }

    /// Whatever has this name where it is used: a size, a constant, `PI`, `NewAxis` or `T::MAX`.
    pub fn name(name: &str) -> Expr {
        Expr::atom(Text::path(name))
    }

    /// `(a, b, ..)`
    pub fn tuple(items: impl Items<Expr>) -> Expr {
        Expr::atom(Text::tuple(collect(items, |item| item.text)))
    }

    /// `[a, b, ..]`: a tensor, a shape, or a list of axes.
    pub fn list(items: impl Items<Expr>) -> Expr {
        Expr::atom(text!("[", Text::list(collect(items, |item| item.text)), "]"))
    }

    /// `self[a, b, ..]`, to read or to assign to.
    pub fn at(&self, subscripts: impl Items<Subscript>) -> Expr {
        let subscripts = Text::list(collect(subscripts, |subscript| subscript.0));
        Expr::atom(text!(self.clone().inside(Precedence::Power), "[", subscripts, "]"))
    }

    /// `self.name`
    pub fn field(&self, name: &str) -> Expr {
        Expr::atom(text!(self.clone().inside(Precedence::Power), ".", Text::name(name)))
    }

    /// `self.0`, and so on.
    pub fn item(&self, position: usize) -> Expr {
        Expr::atom(text!(self.clone().inside(Precedence::Power), &*format!(".{position}")))
    }

    /// `self as element`
    pub fn cast(&self, element: impl Into<Type>) -> Expr {
        let text =
            text!(self.clone().inside(Precedence::Product), " as ", element.into().element());
        Expr { text, precedence: Precedence::Cast }
    }

    /// `&mut self`, for a `&mut` parameter.
    pub fn lend(&self) -> Expr {
        self.clone().after("&mut ")
    }

    pub(crate) fn after(self, prefix: &str) -> Expr {
        Expr { text: text!(prefix, self.inside(Precedence::Cast)), precedence: Precedence::Prefix }
    }

    pub(crate) fn range(start: Option<Expr>, dots: &str, end: Option<Expr>) -> Expr {
        let [start, end] = [start, end]
            .map(|bound| bound.map(|bound| bound.inside(Precedence::Range)).unwrap_or_default());
        Expr { text: text!(start, dots, end), precedence: Precedence::Range }
    }
}

/// Reads one expression of the language, such as `sin(x) / x`. Its names are looked up where it is used.
impl FromStr for Expr {
    type Err = CompileError;

    fn from_str(source: &str) -> Result<Expr, CompileError> {
        let printed = Text::printed(tensor_kernel_frontend::print_expression(source));
        printed.0.map(|source| Expr::loose(Text(Ok(source))))
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

/// Calls a function of the library or of the program.
pub fn call(function: &str, arguments: impl Items<Argument>) -> Expr {
    let arguments = Text::list(collect(arguments, |argument| argument.0));
    Expr::atom(text!(Text::path(function), "(", arguments, ")"))
}

/// An argument of a [`call`]: an expression, or one that is [`named`].
#[derive(Clone, Debug)]
pub struct Argument(Text);

impl<E: Into<Expr>> From<E> for Argument {
    fn from(value: E) -> Argument {
        Argument(value.into().text)
    }
}

/// The argument `name = value`.
pub fn named(name: &str, value: impl Into<Expr>) -> Argument {
    Argument(text!(Text::name(name), " = ", value.into().text))
}

/// `start..end`, whose bounds need not be of one Rust type.
pub fn range(start: impl Into<Expr>, end: impl Into<Expr>) -> Expr {
    (start.into()..end.into()).into()
}

/// One position within [`Expr::at`]: an index, a range, or a range with a [`step`].
#[derive(Clone, Debug)]
pub struct Subscript(Text);

impl<E: Into<Expr>> From<E> for Subscript {
    fn from(value: E) -> Subscript {
        Subscript(value.into().text)
    }
}

/// The subscript `range;by`.
pub fn step(range: impl Into<Expr>, by: impl Into<Expr>) -> Subscript {
    Subscript(text!(range.into().text, ";", by.into().text))
}
