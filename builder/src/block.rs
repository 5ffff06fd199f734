//! Statements, variables and their scopes.

use rustc_hash::FxHashSet;

use crate::control::Loops;
use crate::text::{Text, text};
use crate::{Argument, Expr, Items, Operator, Type, call};

/// Where statements are added, in order.
///
/// A new variable never hides one that is in scope: it gets a number after its name. So the [`Expr`]
/// that is given for it keeps its meaning until its block ends.
#[derive(Debug, Default)]
pub struct Block {
    /// Those of the innermost block, each after a line break.
    statements: Text,
    in_scope: FxHashSet<String>,
    /// The same names, from the oldest.
    declared: Vec<String>,
    last_suffix: usize,
    pub(crate) loops: Loops,
}

impl Block {
    pub(crate) fn add(&mut self, statement: Text) {
        self.statements.push(text!("\n", statement));
    }

    /// A variable with exactly this name.
    pub(crate) fn declare_exactly(&mut self, name: &str) -> Expr {
        if name != "_" && self.in_scope.insert(name.to_owned()) {
            self.declared.push(name.to_owned());
        }
        Expr::atom(Text::name(name))
    }

    pub(crate) fn declare(&mut self, name: &str) -> Expr {
        let mut unique = name.to_owned();
        while self.in_scope.contains(&unique) {
            self.last_suffix += 1;
            unique = format!("{name}_{}", self.last_suffix);
        }
        self.declare_exactly(&unique)
    }

    /// Runs `body` in a scope of its own, and gives the statements that it added.
    pub(crate) fn scoped<T>(&mut self, body: impl FnOnce(&mut Block) -> T) -> (Text, T) {
        let (outer, count) = (std::mem::take(&mut self.statements), self.declared.len());
        let result = body(self);
        for name in self.declared.drain(count..) {
            self.in_scope.remove(&name);
        }
        (std::mem::replace(&mut self.statements, outer), result)
    }

    /// The statements of the outermost block.
    pub(crate) fn into_statements(self) -> Text {
        self.statements
    }

    /// `body` within braces.
    pub(crate) fn braced<E: Into<Expr>>(&mut self, body: impl FnOnce(&mut Block) -> E) -> Text {
        let (statements, value) = self.scoped(body);
        braced(statements, value.into())
    }

    fn binding(&mut self, keyword: &str, name: &str, ty: Option<Type>, value: Expr) -> Expr {
        let (variable, ty) =
            (self.declare(name), ty.map(|ty| text!(": ", ty.0)).unwrap_or_default());
        self.add(text!(keyword, variable.text.clone(), ty, " = ", value.text, ";"));
        variable
    }

    /// `let name = value;`
    pub fn bind(&mut self, name: &str, value: impl Into<Expr>) -> Expr {
        self.binding("let ", name, None, value.into())
    }

    /// `let name: ty = value;`
    pub fn bind_as(&mut self, name: &str, ty: impl Into<Type>, value: impl Into<Expr>) -> Expr {
        self.binding("let ", name, Some(ty.into()), value.into())
    }

    /// `let (a, b, ..) = value;`
    pub fn bind_each<const N: usize>(
        &mut self,
        names: [&str; N],
        value: impl Into<Expr>,
    ) -> [Expr; N] {
        let variables = names.map(|name| self.declare(name));
        self.add(text!("let ", Expr::tuple(variables.clone()).text, " = ", value.into().text, ";"));
        variables
    }

    /// `let mut name = value;`
    pub fn local(&mut self, name: &str, value: impl Into<Expr>) -> Expr {
        self.binding("let mut ", name, None, value.into())
    }

    /// `let mut name: ty = value;`
    pub fn local_as(&mut self, name: &str, ty: impl Into<Type>, value: impl Into<Expr>) -> Expr {
        self.binding("let mut ", name, Some(ty.into()), value.into())
    }

    fn assignment(&mut self, place: Expr, symbol: &str, value: Expr) {
        self.add(text!(place.operand(), " ", symbol, "= ", value.text, ";"));
    }

    /// `place = value;`
    pub fn assign(&mut self, place: impl Into<Expr>, value: impl Into<Expr>) {
        self.assignment(place.into(), "", value.into());
    }

    /// `place += value;`, or the like for another operator. In a parallel loop this accumulates.
    pub fn update(&mut self, place: impl Into<Expr>, op: Operator, value: impl Into<Expr>) {
        match op.has_assignment() {
            true => self.assignment(place.into(), op.symbol(), value.into()),
            false => self.add(Text::mistake(format_args!("`{}` cannot assign", op.symbol()))),
        }
    }

    /// `value;`, for the effects of a call.
    pub fn run(&mut self, value: impl Into<Expr>) {
        self.add(text!(value.into().text, ";"));
    }

    /// `print(..);`, of text and values.
    pub fn print(&mut self, items: impl Items<Argument>) {
        self.run(call("print", items));
    }

    /// `assert(condition, "message");`
    pub fn assert(&mut self, condition: impl Into<Expr>, message: &str) {
        self.run(call("assert", (condition.into(), message)));
    }

    /// What `body` gives for some new variables, and how those are written, each with its range.
    fn with_variables<E: Into<Expr>>(
        &mut self,
        variables: impl Items<Variable>,
        body: impl FnOnce(&mut Block, &[Expr]) -> E,
    ) -> (Text, Text) {
        let (statements, (heads, value)) = self.scoped(|block| {
            let (mut heads, mut handles) = (Vec::new(), Vec::new());
            variables.each(|Variable { name, range }| {
                let handle = block.declare(&name);
                let range = range.map(|range| text!(" in ", range.text)).unwrap_or_default();
                heads.push(text!(handle.text.clone(), range));
                handles.push(handle);
            });
            (heads, body(block, &handles).into())
        });
        (Text::list(heads), if statements.is("") { value.text } else { braced(statements, value) })
    }

    /// `[i, j] => body`: the tensor of what `body` gives at each point.
    pub fn build<E: Into<Expr>>(
        &mut self,
        variables: impl Items<Variable>,
        body: impl FnOnce(&mut Block, &[Expr]) -> E,
    ) -> Expr {
        let (variables, body) = self.with_variables(variables, body);
        Expr::loose(text!("[", variables, "] => ", body))
    }

    /// `sum[k](body)`, or the like for another reducer.
    pub fn reduce<E: Into<Expr>>(
        &mut self,
        reducer: &str,
        variables: impl Items<Variable>,
        body: impl FnOnce(&mut Block, &[Expr]) -> E,
    ) -> Expr {
        let (variables, body) = self.with_variables(variables, body);
        Expr::atom(text!(Text::name(reducer), "[", variables, "](", body, ")"))
    }

    /// `|a, b| body`, for the library's `reduce` and `scan`.
    pub fn combiner<E: Into<Expr>>(
        &mut self,
        body: impl FnOnce(&mut Block, &Expr, &Expr) -> E,
    ) -> Expr {
        let (params, body) =
            self.with_variables(["a", "b"], |block, ab| body(block, &ab[0], &ab[1]));
        Expr::loose(text!("|", params, "| ", body))
    }
}

/// Statements and a trailing expression, within braces.
pub(crate) fn braced(statements: Text, value: Expr) -> Text {
    if value.text.is("()") { statements } else { text!(statements, "\n", value.text) }.braced()
}

/// A variable of index notation: a name, or a name and a range, as in `("k", range(0, n))`.
#[derive(Clone, Debug)]
pub struct Variable {
    name: String,
    range: Option<Expr>,
}

impl From<&str> for Variable {
    fn from(name: &str) -> Variable {
        Variable { name: name.to_owned(), range: None }
    }
}

impl<E: Into<Expr>> From<(&str, E)> for Variable {
    fn from((name, range): (&str, E)) -> Variable {
        Variable { name: name.to_owned(), range: Some(range.into()) }
    }
}
