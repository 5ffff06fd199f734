//! The operators: Rust's own where it lets them be overloaded, and otherwise methods.

use std::ops;

use tensor_kernel_frontend::ast::Precedence;

use crate::text::text;
use crate::{Expr, Operator};

impl Expr {
    /// `self`, any operator, and `right`.
    pub fn binary(self, op: Operator, right: impl Into<Expr>) -> Expr {
        let precedence = op.precedence();
        // A long sum stays flat, and so within the limit on nesting.
        let continues = self.precedence == precedence
            && !matches!(precedence, Precedence::Power | Precedence::Comparison);
        let left = if continues { self.text } else { self.inside(precedence) };
        let text = text!(left, " ", op.symbol(), " ", right.into().inside(precedence));
        Expr { text, precedence }
    }
}

macro_rules! methods {
    ($($method:ident $op:ident $symbol:literal,)*) => {
        impl Expr {$(
            #[doc = concat!("`self ", $symbol, " right`")]
            pub fn $method(&self, right: impl Into<Expr>) -> Expr {
                self.clone().binary(Operator::$op, right)
            }
        )*}
    };
}

methods! {
    pow Power "**",
    matmul MatrixProduct "@",
    eq Equal "==",
    ne NotEqual "!=",
    lt Less "<",
    le LessOrEqual "<=",
    gt Greater ">",
    ge GreaterOrEqual ">=",
    and LogicalAnd "&&",
    or LogicalOr "||",
}

macro_rules! overloaded {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        overloaded!($trait $method $op for Expr, &Expr);
        // With one integer and one float type on the left, a literal there needs no suffix.
        overloaded!($trait $method $op for i64, f64; Expr);
        overloaded!($trait $method $op for i64, f64; &Expr);
    )*};
    ($trait:ident $method:ident $op:ident for $($left:ty),*) => {$(
        impl<E: Into<Expr>> ops::$trait<E> for $left {
            type Output = Expr;
            fn $method(self, right: E) -> Expr {
                Expr::from(self).binary(Operator::$op, right)
            }
        }
    )*};
    ($trait:ident $method:ident $op:ident for $($left:ty),*; $right:ty) => {$(
        impl ops::$trait<$right> for $left {
            type Output = Expr;
            fn $method(self, right: $right) -> Expr {
                Expr::from(self).binary(Operator::$op, right)
            }
        }
    )*};
}

overloaded! {
    Add add Add,
    Sub sub Subtract,
    Mul mul Multiply,
    Div div Divide,
    Rem rem Remainder,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl ShiftLeft,
    Shr shr ShiftRight,
}

macro_rules! prefixes {
    ($($trait:ident $method:ident $symbol:literal for $operand:ty,)*) => {$(
        impl ops::$trait for $operand {
            type Output = Expr;
            fn $method(self) -> Expr {
                Expr::from(self).after($symbol)
            }
        }
    )*};
}

prefixes! {
    Neg neg "-" for Expr,
    Neg neg "-" for &Expr,
    Not not "!" for Expr,
    Not not "!" for &Expr,
}
