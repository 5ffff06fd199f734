//! Items, their attributes, and types.

use super::Parser;
use crate::diagnostic::{Diagnostic, Fallible};
use crate::syntax::ast::*;
use crate::syntax::token::{Delimiter, Token, TokenKind};

const ITEM_WORDS: [&str; 7] = ["pub", "fn", "func", "const", "struct", "extern", "use"];

/// Attributes that mean nothing here, and are handed on to rustc.
const RUST_ATTRIBUTES: [&str; 11] = [
    "allow",
    "cfg",
    "cfg_attr",
    "deny",
    "deprecated",
    "derive",
    "doc",
    "expect",
    "inline",
    "must_use",
    "warn",
];

/// The doc comments and attributes before an item or a statement.
#[derive(Default)]
pub(super) struct Attributes {
    header: Header,
    /// Those that are not for rustc.
    own: Vec<Name>,
}

impl Attributes {
    pub fn take(&mut self, wanted: &str) -> Option<Name> {
        let at = self.own.iter().position(|name| name.text == wanted)?;
        Some(self.own.remove(at))
    }
}

/// Tokens as text that lexes back to the same tokens.
fn spelled(tokens: &[Token]) -> String {
    let mut text = String::new();
    for (at, token) in tokens.iter().enumerate() {
        text += &token.text();
        let tight =
            |token: &Token| matches!(token.kind, TokenKind::Close(_) | TokenKind::Open { .. });
        let joint = matches!(token.kind, TokenKind::Punct { joint: true, .. });
        if !joint && !tight(token) && tokens.get(at + 1).is_some_and(|next| !tight(next)) {
            text.push(' ');
        }
    }
    text
}

impl Parser<'_> {
    pub(super) fn items(&mut self) -> Vec<Item> {
        let mut items = Vec::new();
        while !self.at_end() {
            if self.eat(";") {
                continue;
            }
            let start = self.at;
            match self.item() {
                Ok(item) => items.push(item),
                Err(error) => {
                    self.diagnostics.push(*error);
                    items.extend(self.skip_broken_item(start).map(Item::Broken));
                }
            }
        }
        items
    }

    /// Moves on to the next item, and returns the name of the one that began at `start`.
    fn skip_broken_item(&mut self, start: usize) -> Option<Name> {
        let failed_at = self.at.max(start + 1);
        let mut name = None;
        self.at = start;
        while !self.at_end() {
            let word = self.word_at(0).unwrap_or_default();
            if self.at >= failed_at && (ITEM_WORDS.contains(&word) || self.sees_attribute()) {
                break;
            }
            self.skip();
            if name.is_none() && matches!(word, "fn" | "func" | "const" | "struct") {
                name = self.name().ok();
            }
        }
        name
    }

    fn item(&mut self) -> Fallible<Item> {
        let mut attributes = self.attributes()?;
        attributes.header.visibility = self.visibility();
        let keyword = self.word_at(0).unwrap_or_default();
        if !ITEM_WORDS[1..].contains(&keyword) {
            let error = self.expected("`fn`, `const`, `struct`, `extern` or `use`");
            return error.suggest(keyword, ITEM_WORDS.into_iter()).fail();
        }
        let is_function = matches!(keyword, "fn" | "func");
        let contract = is_function && attributes.take("contract").is_some();
        let elementwise = self.span().is_library() && attributes.take("elementwise").is_some();
        let unchecked = self.span().is_library() && attributes.take("unchecked").is_some();
        let header = self.finish(attributes);
        self.skip();
        match keyword {
            "const" => self.constant(header).map(Item::Const),
            "struct" => self.structure(header).map(Item::Struct),
            "use" => self.use_item(),
            "extern" => self.extern_function(header).map(Item::Extern),
            _ => {
                let signature = self.signature(header)?;
                let body = self.body();
                Ok(Item::Function(Function { contract, elementwise, unchecked, body, ..signature }))
            }
        }
    }

    fn sees_attribute(&self) -> bool {
        self.sees("#") || matches!(self.peek(), Some(Token { kind: TokenKind::Doc(_), .. }))
    }

    pub(super) fn attributes(&mut self) -> Fallible<Attributes> {
        let mut attributes = Attributes::default();
        while self.sees_attribute() {
            self.at += 1;
            if let TokenKind::Doc(doc) = &self.tokens[self.at - 1].kind {
                attributes.header.docs.push(doc.clone());
            } else if self.eat("!") {
                // `//!` describes the surrounding module, of which there is none.
                self.group(Delimiter::Bracket, |p| p.attribute(&mut Attributes::default()))?;
            } else {
                self.group(Delimiter::Bracket, |parser| parser.attribute(&mut attributes))?;
            }
        }
        Ok(attributes)
    }

    fn attribute(&mut self, attributes: &mut Attributes) -> Fallible<()> {
        let start = self.at;
        let name = self.name()?;
        if name.text == "doc" && self.eat("=") && self.at + 1 == self.end {
            attributes.header.docs.push(self.text_literal()?);
        } else if RUST_ATTRIBUTES.contains(&&*name.text) {
            attributes.header.attributes.push(spelled(&self.tokens[start..self.end]));
        } else {
            attributes.own.push(name);
        }
        self.at = self.end;
        Ok(())
    }

    /// Reports the attributes that nothing took.
    pub(super) fn finish(&mut self, attributes: Attributes) -> Header {
        for Name { text, span } in attributes.own {
            let error = match &*text {
                "parallel" => Diagnostic::error(span, "`#[parallel]` belongs on a `for` loop"),
                "contract" => Diagnostic::error(span, "`#[contract]` belongs on a function"),
                _ => Diagnostic::error(span, format!("unknown attribute `{text}`"))
                    .suggest(&text, RUST_ATTRIBUTES.into_iter().chain(["parallel", "contract"])),
            };
            self.diagnostics.push(error);
        }
        attributes.header
    }

    fn visibility(&mut self) -> String {
        let start = self.at;
        if self.eat_word("pub") && self.opens(Delimiter::Parenthesis) {
            self.skip();
        }
        spelled(&self.tokens[start..self.at])
    }

    fn use_item(&mut self) -> Fallible<Item> {
        let span = self.span();
        let path = self.text_literal().map_err(|error| {
            error.help("`use` takes the path of a file, as in `use \"kernels/common.tk\";`")
        })?;
        self.expect(";")?;
        Ok(Item::Use { path, span })
    }

    fn constant(&mut self, header: Header) -> Fallible<Const> {
        let name = self.name()?;
        let ty = self.annotation()?;
        self.expect("=")?;
        let value = self.expr()?;
        self.expect(";")?;
        Ok(Const { header, name, ty, value })
    }

    fn structure(&mut self, header: Header) -> Fallible<Struct> {
        let name = self.name()?;
        let sizes = self.optional_brackets(Self::name)?;
        let fields = self.list(Delimiter::Brace, |parser| {
            let mut attributes = parser.attributes()?;
            attributes.header.visibility = parser.visibility();
            let (header, name) = (parser.finish(attributes), parser.name()?);
            parser.expect(":")?;
            Ok(Field { header, name, ty: parser.ty()? })
        })?;
        Ok(Struct { header, name, sizes, fields })
    }

    fn extern_function(&mut self, header: Header) -> Fallible<Function> {
        if !self.eat_word("fn") && !self.eat_word("func") {
            return self.expected("`fn`").fail();
        }
        let function = self.signature(header)?;
        self.expect(";")?;
        Ok(function)
    }

    fn signature(&mut self, header: Header) -> Fallible<Function> {
        let name = self.name()?;
        let generics = if self.eat("<") { self.generics()? } else { Vec::new() };
        let params = self.list(Delimiter::Parenthesis, Self::param)?;
        let result = self.eat("->").then(|| self.ty()).transpose()?;
        Ok(Function {
            header,
            contract: false,
            elementwise: false,
            unchecked: false,
            name,
            generics,
            params,
            result,
            body: None,
        })
    }

    /// The body of a function, unless it has errors: checking what is left would only add noise.
    fn body(&mut self) -> Option<Block> {
        let errors = self.diagnostics.len();
        match self.block() {
            Ok(block) => (self.diagnostics.len() == errors).then_some(block),
            Err(error) => {
                self.diagnostics.push(*error);
                self.skip_broken_item(self.at - 1);
                None
            }
        }
    }

    fn generics(&mut self) -> Fallible<Vec<Generic>> {
        let mut generics = Vec::new();
        while !self.eat(">") {
            let name = self.name()?;
            if !self.eat(":") {
                let help = format!("list the types that it stands for: `{name}: f32 | f64`");
                return self.expected("`:`").help(help).fail();
            }
            let mut choices = vec![self.name()?];
            while self.eat("|") {
                choices.push(self.name()?);
            }
            generics.push(Generic { name, choices });
            if !self.sees(">") && !self.eat(",") {
                return self.expected("`|`, `,` or `>`").fail();
            }
        }
        Ok(generics)
    }

    fn param(&mut self) -> Fallible<Param> {
        let attributes = self.attributes()?;
        self.finish(attributes);
        let mut passing = if self.eat_word("mut") { Passing::Mutable } else { Passing::Value };
        let name = self.name()?;
        let typed = self.eat(":");
        if typed && self.sees("&") && self.word_at(1) == Some("mut") {
            self.at += 2;
            passing = Passing::Lent;
        }
        let ty = typed.then(|| self.ty()).transpose()?;
        let default = self.eat("=").then(|| self.expr()).transpose()?;
        Ok(Param { name, passing, ty, default })
    }

    fn optional_brackets<T>(&mut self, parse: fn(&mut Self) -> Fallible<T>) -> Fallible<Vec<T>> {
        if self.opens(Delimiter::Bracket) {
            self.list(Delimiter::Bracket, parse)
        } else {
            Ok(Vec::new())
        }
    }

    /// An optional `: Type`.
    pub(super) fn annotation(&mut self) -> Fallible<Option<Type>> {
        self.eat(":").then(|| self.ty()).transpose()
    }

    pub(super) fn ty(&mut self) -> Fallible<Type> {
        let start = self.span();
        let kind = if self.opens(Delimiter::Parenthesis) {
            let tuple = |items, span| Type { kind: TypeKind::Tuple(items), span };
            return self.parenthesised(Self::ty, tuple);
        } else if self.opens(Delimiter::Bracket) {
            self.group(Delimiter::Bracket, |parser| {
                let item = Box::new(parser.ty()?);
                parser.expect(";")?;
                Ok(TypeKind::List { item, length: Box::new(parser.expr()?) })
            })?
        } else if self.sees("&") {
            let help = "tensors are values, so leave out the `&`; only a parameter can be `&mut`";
            return self.expected("a type").help(help).fail();
        } else {
            let name = self.name().map_err(|_| self.expected("a type"))?;
            if self.sees("<") {
                return self
                    .expected("`[`")
                    .help("a tensor type is written like `f32[M, N]`")
                    .fail();
            }
            let sizes = self.optional_brackets(Self::expr)?;
            if name.text == "_" && sizes.is_empty() {
                TypeKind::Inferred
            } else {
                TypeKind::Named { name, sizes }
            }
        };
        Ok(Type { kind, span: self.since(start) })
    }
}
