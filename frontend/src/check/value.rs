//! What an expression stands for while it is checked.

use std::cell::Cell;
use std::rc::Rc;

use tensor_kernel_kir::{self as kir, Index};

use super::call::Callee;
use super::infer::Ty;
use super::layout::Layout;
use super::scope::Context;
use crate::element::Element;
use crate::source::Span;
use crate::syntax::ast::{BinaryOp, Expr, Pattern, Struct};

#[derive(Clone)]
pub(super) enum Value<'a> {
    /// A tensor or a scalar.
    Tensor(Tensor),
    /// An integer literal or a size, which takes its type from each use.
    Size(Size),
    /// A float literal, rounded once to each width.
    Float {
        double: f64,
        single: f32,
    },
    /// `[a, b]`: a tensor literal, a shape or the parts of a `concat`, as its use decides.
    List(Rc<Group<'a>>),
    Tuple(Rc<Group<'a>>),
    Struct(&'a Struct, Rc<Group<'a>>),
    Records(Rc<Records<'a>>),
    /// A closure, or the name of a function.
    Function(Rc<Callee<'a>>),
    Text(&'a str),
    /// One of [`WORDS`].
    Word(&'a str),
    /// What a jump gives: control does not get here.
    Never,
    /// A variable whose definition had an error.
    Error,
}

/// The names that library functions take as settings.
pub(super) const WORDS: [&str; 5] = ["all", "constant", "edge", "reflect", "wrap"];

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tensor {
    pub id: kir::Value,
    pub ty: Ty,
}

impl Tensor {
    pub fn of(id: kir::Value, element: Element) -> Tensor {
        Tensor { id, ty: Ty::Known(element) }
    }
}

#[derive(Clone)]
pub(super) struct Size {
    pub amount: Amount,
    /// The division that went into it, which makes it ambiguous as a float.
    pub quotient: Option<Rc<Quotient>>,
    /// It has a division whose operands may be negative. That is an error in the length of an axis
    /// and truncates elsewhere, so the use decides what is emitted.
    pub deferred: bool,
    /// A negative literal that was divided on the way.
    pub negative_dividend: Option<i64>,
    /// It comes from a shift, which may reach the sign bit.
    pub is_shifted: bool,
}

#[derive(Clone)]
pub(super) enum Amount {
    Literal(i128),
    /// Never a constant.
    Symbolic(Index),
}

pub(super) struct Quotient {
    pub span: Span,
    pub left: String,
    pub symbol: &'static str,
    pub right: String,
    /// It has served as a size or an index, so the integer reading is the one meant.
    pub is_integer: Cell<bool>,
}

pub(super) struct Group<'a> {
    pub items: Vec<Value<'a>>,
    /// How many values it holds at any depth, not counting other groups unless they are empty.
    pub leaves: usize,
    pub depth: usize,
}

/// A list of structs that the caller passed.
pub(super) struct Records<'a> {
    pub length: Index,
    pub item: Layout<'a>,
    /// Its place in each enclosing list.
    pub within: Vec<Index>,
}

pub(super) struct Closure<'a> {
    pub params: &'a [Pattern],
    pub body: &'a Expr,
    pub context: Context<'a>,
    pub captured: Vec<(&'a str, Span, Value<'a>)>,
}

/// A value, and the tokens to blame if it is wrong.
#[derive(Clone)]
pub(super) struct Operand<'a> {
    pub value: Value<'a>,
    pub span: Span,
}

impl<'a> Group<'a> {
    pub fn new(items: Vec<Value<'a>>) -> Rc<Self> {
        let measures =
            items.iter().map(|item| item.group().map_or((1, 0), |g| (g.leaves.max(1), g.depth)));
        let (leaves, depth) = measures
            .fold((0, 0), |(sum, deepest), (leaves, depth)| (sum + leaves, depth.max(deepest)));
        Rc::new(Group { items, leaves, depth: depth + 1 })
    }
}

impl<'a> Value<'a> {
    pub fn tuple(items: Vec<Value<'a>>) -> Self {
        Value::Tuple(Group::new(items))
    }

    pub fn unit() -> Self {
        Value::tuple(Vec::new())
    }

    pub fn is_unit(&self) -> bool {
        matches!(self, Value::Tuple(group) if group.items.is_empty())
    }

    pub fn at(self, span: Span) -> Operand<'a> {
        Operand { value: self, span }
    }

    pub fn group(&self) -> Option<&Group<'a>> {
        match self {
            Value::List(group) | Value::Tuple(group) | Value::Struct(_, group) => Some(group),
            _ => None,
        }
    }

    /// The same kind of group with other items.
    pub fn with_items(&self, items: Vec<Value<'a>>) -> Self {
        match self {
            Value::List(_) => Value::List(Group::new(items)),
            Value::Struct(definition, _) => Value::Struct(definition, Group::new(items)),
            _ => Value::tuple(items),
        }
    }

    /// Its tensors, depth first.
    pub fn tensors(&self) -> Vec<Tensor> {
        match self {
            Value::Tensor(tensor) => vec![*tensor],
            _ => self
                .group()
                .iter()
                .flat_map(|group| &group.items)
                .flat_map(Value::tensors)
                .collect(),
        }
    }

    pub fn ids(&self) -> Vec<kir::Value> {
        self.tensors().iter().map(|tensor| tensor.id).collect()
    }

    /// The same structure and types around the next of `ids`.
    pub fn with_ids(&self, ids: &mut dyn Iterator<Item = kir::Value>) -> Self {
        match (self, self.group()) {
            (Value::Tensor(tensor), _) => {
                Tensor { id: ids.next().expect("one id for each tensor"), ..*tensor }.into()
            }
            (_, Some(group)) => {
                self.with_items(group.items.iter().map(|item| item.with_ids(ids)).collect())
            }
            _ => self.clone(),
        }
    }

    /// The element type, if the value or any item of it has one.
    pub fn ty(&self) -> Option<Ty> {
        match self {
            Value::Tensor(tensor) => Some(tensor.ty),
            Value::List(group) => group.items.iter().find_map(Value::ty),
            _ => None,
        }
    }

    /// If the value is a size, notes that it is the result of `op` on what `operands` spells.
    pub fn note_quotient(
        &mut self,
        span: Span,
        op: BinaryOp,
        operands: impl FnOnce() -> [String; 2],
    ) {
        if let Value::Size(Size { quotient: quotient @ None, .. }) = self {
            let ([left, right], is_integer) = (operands(), Cell::new(false));
            *quotient =
                Some(Rc::new(Quotient { span, left, symbol: op.symbol(), right, is_integer }));
        }
    }

    /// Whether a float literal is, or is in, the value.
    pub fn has_float_literal(&self) -> bool {
        match self {
            Value::List(group) => group.items.iter().any(Value::has_float_literal),
            _ => matches!(self, Value::Float { .. }),
        }
    }
}

impl From<Tensor> for Value<'_> {
    fn from(tensor: Tensor) -> Self {
        Value::Tensor(tensor)
    }
}

impl From<Amount> for Value<'_> {
    fn from(amount: Amount) -> Self {
        Value::Size(Size {
            amount,
            quotient: None,
            deferred: false,
            negative_dividend: None,
            is_shifted: false,
        })
    }
}

impl From<Index> for Amount {
    fn from(index: Index) -> Self {
        index
            .as_constant()
            .map_or(Amount::Symbolic(index), |constant| Amount::Literal(constant.into()))
    }
}

impl From<Index> for Value<'_> {
    fn from(index: Index) -> Self {
        Amount::from(index).into()
    }
}
