//! The syntax tree. It is plain data, which a program can build without any text.

use crate::source::Span;

/// An identifier, without any `r#`.
#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

/// What the Rust twin of an item inherits from it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    /// The text of each doc comment.
    pub docs: Vec<String>,
    /// What stands inside each `#[..]` that is meant for rustc, such as `allow(dead_code)`.
    pub attributes: Vec<String>,
    /// Empty, `pub`, `pub(crate)` and so on.
    pub visibility: String,
}

/// What stands at the top level of a program.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Function(Function),
    /// `extern fn`: a function with no body.
    Extern(Function),
    Const(Const),
    Struct(Struct),
    /// `use "path";`
    Use {
        path: String,
        span: Span,
    },
    /// An item that did not parse. Uses of its name raise no further errors.
    Broken(Name),
}

/// A kernel, a helper, or the signature of an `extern`.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub header: Header,
    /// `#[contract]`
    pub contract: bool,
    /// `#[elementwise]`, in the library: a scalar function that is broadcast over tensors.
    pub elementwise: bool,
    /// `#[unchecked]`, in the library: its indices and divisors are right by construction.
    pub unchecked: bool,
    pub name: Name,
    pub generics: Vec<Generic>,
    pub params: Vec<Param>,
    pub result: Option<Type>,
    /// Absent from an `extern`, and when the body has syntax errors.
    pub body: Option<Block>,
}

/// `T: f32 | f64`
#[derive(Clone, Debug, PartialEq)]
pub struct Generic {
    pub name: Name,
    pub choices: Vec<Name>,
}

/// What a function may do to a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// `x: T`
    Value,
    /// `mut x: T`: the function's own copy can be assigned.
    Mutable,
    /// `x: &mut T`
    Lent,
}

/// `name: type = default`, where only the name is needed.
#[derive(Clone, Debug, PartialEq)]
pub struct Param {
    pub name: Name,
    pub passing: Passing,
    pub ty: Option<Type>,
    pub default: Option<Expr>,
}

/// `const NAME = value;`
#[derive(Clone, Debug, PartialEq)]
pub struct Const {
    pub header: Header,
    pub name: Name,
    pub ty: Option<Type>,
    pub value: Expr,
}

/// `struct Name[sizes] { fields }`
#[derive(Clone, Debug, PartialEq)]
pub struct Struct {
    pub header: Header,
    pub name: Name,
    pub sizes: Vec<Name>,
    pub fields: Vec<Field>,
}

/// `name: type`, in a struct.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub header: Header,
    pub name: Name,
    pub ty: Type,
}

/// A written type.
#[derive(Clone, Debug, PartialEq)]
pub struct Type {
    pub kind: TypeKind,
    pub span: Span,
}

/// The forms of a type.
#[derive(Clone, Debug, PartialEq)]
pub enum TypeKind {
    /// An element type, a type parameter or a struct, with its sizes: `f32`, `T[N]`, `Dense[K, N]`.
    Named {
        name: Name,
        sizes: Vec<Expr>,
    },
    Tuple(Vec<Type>),
    /// `[Layer[D]; L]`
    List {
        item: Box<Type>,
        length: Box<Expr>,
    },
    /// `_`
    Inferred,
}

/// `{ .. }`
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub statements: Vec<Statement>,
    /// The trailing expression.
    pub tail: Option<Box<Expr>>,
    pub span: Span,
}

/// What a block holds before its trailing expression.
#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    /// `let c[i, j] = e` is a `Let` whose value is the `Build` `[i, j] => e`.
    Let {
        pattern: Pattern,
        ty: Option<Type>,
        value: Expr,
    },
    Expr(Expr),
}

/// What a `let` or a closure binds.
#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    /// The name `_` binds nothing.
    Name {
        name: Name,
        mutable: bool,
    },
    Tuple {
        items: Vec<Pattern>,
        span: Span,
    },
    /// `[x, y, z]`: the items along the first axis.
    List {
        items: Vec<Pattern>,
        span: Span,
    },
}

/// An expression, and the tokens that it spans.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

/// The forms of an expression.
#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    Integer {
        value: u64,
        suffix: Option<String>,
    },
    /// The digits are kept, so that each type rounds them only once.
    Float {
        digits: String,
        suffix: Option<String>,
    },
    Bool(bool),
    Text(String),
    Name(Path),
    /// `_`, as a size.
    Inferred,
    Unary(UnaryOp, Box<Expr>),
    /// Operators applied from left to right. A flat list keeps long sums from being deep trees.
    Binary(Box<Expr>, Vec<Operation>),
    Cast(Box<Expr>, Name),
    /// `x.f(a)` is the call `f(x, a)`.
    Call(Path, Vec<Argument>),
    Index(Box<Expr>, Vec<Subscript>),
    /// `layer.w` or `pair.0`
    Field(Box<Expr>, Name),
    Tuple(Vec<Expr>),
    /// `[a, b, c]`
    List(Vec<Expr>),
    /// `[item; count]`
    Repeat {
        item: Box<Expr>,
        count: Box<Expr>,
    },
    /// `Dense { w: a, b }`
    Struct(Name, Vec<(Name, Expr)>),
    Range(Range),
    /// `[i, j] => body`
    Build(Vec<IndexVariable>, Box<Expr>),
    /// `sum[k](body)`
    Reduce(Name, Vec<IndexVariable>, Box<Expr>),
    Closure(Vec<Pattern>, Box<Expr>),
    /// `&mut place`
    Lend(Box<Expr>),
    Assign {
        place: Box<Expr>,
        op: Option<BinaryOp>,
        value: Box<Expr>,
    },
    Block(Block),
    If {
        condition: Box<Expr>,
        then: Block,
        otherwise: Option<Box<Expr>>,
    },
    Loop(Box<Loop>),
    Jump {
        kind: Jump,
        label: Option<Name>,
        value: Option<Box<Expr>>,
    },
}

/// `name`, `std::name` or `T::MAX`.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    pub qualifier: Option<Name>,
    pub name: Name,
}

/// One operator of a chain, with its right operand.
#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    pub op: BinaryOp,
    /// The operator's own tokens.
    pub span: Span,
    pub right: Expr,
}

/// `value` or `name = value`, in a call.
#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    pub name: Option<Name>,
    pub value: Expr,
}

/// An index, a range with an optional `;step`, or `NewAxis`.
#[derive(Clone, Debug, PartialEq)]
pub struct Subscript {
    pub value: Expr,
    pub step: Option<Expr>,
}

/// `a..b` or `a..=b`; either end may be missing.
#[derive(Clone, Debug, PartialEq)]
pub struct Range {
    pub start: Option<Box<Expr>>,
    pub end: Option<Box<Expr>>,
    pub inclusive: bool,
}

/// `i` or `i in a..b`
#[derive(Clone, Debug, PartialEq)]
pub struct IndexVariable {
    pub name: Name,
    pub range: Option<Expr>,
}

/// A loop of any kind, perhaps with a label.
#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    pub label: Option<Name>,
    pub kind: LoopKind,
    pub body: Block,
}

/// What decides how often a loop runs.
#[derive(Clone, Debug, PartialEq)]
pub enum LoopKind {
    For { variable: Name, range: Expr, parallel: bool },
    While(Expr),
    Forever,
}

/// A way to leave an iteration, a loop or a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jump {
    Break,
    Continue,
    Return,
}

/// `-` or `!`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOp {
    Negate,
    Not,
}

/// An operator between two operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    MatrixProduct,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    LogicalAnd,
    LogicalOr,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    Assignment,
    Range,
    LogicalOr,
    LogicalAnd,
    Comparison,
    Or,
    Xor,
    And,
    Shift,
    Sum,
    Product,
    Cast,
    Prefix,
    Power,
    Postfix,
}

impl BinaryOp {
    /// Every operator, each before those whose symbol starts its own.
    pub(crate) const ALL: [BinaryOp; 20] = {
        use BinaryOp::*;
        [
            Add,
            Subtract,
            Power,
            Multiply,
            Divide,
            Remainder,
            MatrixProduct,
            Equal,
            NotEqual,
            ShiftLeft,
            ShiftRight,
            LessOrEqual,
            Less,
            GreaterOrEqual,
            Greater,
            LogicalAnd,
            LogicalOr,
            And,
            Or,
            Xor,
        ]
    };

    /// How it is written.
    pub fn symbol(self) -> &'static str {
        self.describe().0
    }

    /// Whether it can stand before `=`.
    pub fn has_assignment(self) -> bool {
        self.precedence() != Precedence::Comparison
    }

    /// How tightly it binds.
    pub fn precedence(self) -> Precedence {
        self.describe().1
    }

    fn describe(self) -> (&'static str, Precedence) {
        match self {
            BinaryOp::Add => ("+", Precedence::Sum),
            BinaryOp::Subtract => ("-", Precedence::Sum),
            BinaryOp::Multiply => ("*", Precedence::Product),
            BinaryOp::Divide => ("/", Precedence::Product),
            BinaryOp::Remainder => ("%", Precedence::Product),
            BinaryOp::Power => ("**", Precedence::Power),
            BinaryOp::MatrixProduct => ("@", Precedence::Product),
            BinaryOp::Equal => ("==", Precedence::Comparison),
            BinaryOp::NotEqual => ("!=", Precedence::Comparison),
            BinaryOp::Less => ("<", Precedence::Comparison),
            BinaryOp::LessOrEqual => ("<=", Precedence::Comparison),
            BinaryOp::Greater => (">", Precedence::Comparison),
            BinaryOp::GreaterOrEqual => (">=", Precedence::Comparison),
            BinaryOp::LogicalAnd => ("&&", Precedence::LogicalAnd),
            BinaryOp::LogicalOr => ("||", Precedence::LogicalOr),
            BinaryOp::And => ("&", Precedence::And),
            BinaryOp::Or => ("|", Precedence::Or),
            BinaryOp::Xor => ("^", Precedence::Xor),
            BinaryOp::ShiftLeft => ("<<", Precedence::Shift),
            BinaryOp::ShiftRight => (">>", Precedence::Shift),
        }
    }
}
