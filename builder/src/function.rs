//! A function's signature.

use std::ops::{Deref, DerefMut};

use crate::block::braced;
use crate::items::collect;
use crate::text::{Text, text};
use crate::{Block, Expr, Items, Type};

/// A function that is being defined: its signature, and through `Deref`, its outermost [`Block`].
///
/// It is a kernel if every parameter has a type, and otherwise a helper that is checked at each call.
#[derive(Debug, Default)]
pub struct Function {
    contracts: bool,
    generics: Vec<Text>,
    params: Vec<Text>,
    result: Option<Type>,
    body: Block,
}

impl Function {
    fn add_param(&mut self, name: &str, rest: Text) -> Expr {
        let param = self.body.declare_exactly(name);
        self.params.push(text!(param.text.clone(), rest));
        param
    }

    /// `name: ty`
    pub fn param(&mut self, name: &str, ty: impl Into<Type>) -> Expr {
        self.add_param(name, text!(": ", ty.into().0))
    }

    /// `name: &mut ty`. A helper may give the type `_`.
    pub fn param_mut(&mut self, name: &str, ty: impl Into<Type>) -> Expr {
        self.add_param(name, text!(": &mut ", ty.into().0))
    }

    /// A helper's parameter, of any type and rank.
    pub fn param_untyped(&mut self, name: &str) -> Expr {
        self.add_param(name, Text::default())
    }

    /// `name = default`, a helper's parameter that a call may leave out.
    pub fn param_with_default(&mut self, name: &str, default: impl Into<Expr>) -> Expr {
        self.add_param(name, text!(" = ", default.into().text))
    }

    /// `<name: f32 | f64>`, a type parameter with these choices.
    pub fn generic(&mut self, name: &str, choices: impl Items<Type>) -> Type {
        let choices = Text::joined(collect(choices, Type::element), " | ");
        self.generics.push(text!(Text::name(name), ": ", choices));
        Type(Text::name(name))
    }

    /// `-> ty`
    pub fn returns(&mut self, ty: impl Into<Type>) {
        self.result = Some(ty.into());
    }

    /// `#[contract]`, which allows fused multiply-add.
    pub fn contract(&mut self) {
        self.contracts = true;
    }

    pub(crate) fn finish(self, name: &str, value: Expr) -> Text {
        let attribute = if self.contracts { "#[contract]\n" } else { "" };
        let generics =
            (!self.generics.is_empty()).then(|| text!("<", Text::list(self.generics), ">"));
        text!(
            attribute,
            "pub fn ",
            Text::name(name),
            generics.unwrap_or_default(),
            text!("(", Text::list(self.params), ") "),
            self.result.map(|ty| text!("-> ", ty.0, " ")).unwrap_or_default(),
            braced(self.body.into_statements(), value),
        )
    }
}

impl Deref for Function {
    type Target = Block;

    fn deref(&self) -> &Block {
        &self.body
    }
}

impl DerefMut for Function {
    fn deref_mut(&mut self) -> &mut Block {
        &mut self.body
    }
}
