//! Expressions that no operator joins: literals, names, calls and brackets.

use litrs::Literal;

use super::Parser;
use crate::diagnostic::{Diagnostic, Fallible};
use crate::syntax::ast::*;
use crate::syntax::token::{Delimiter, Token, TokenKind};

impl Parser<'_> {
    pub(super) fn primary(&mut self) -> Fallible<Expr> {
        let start = self.span();
        let kind = match self.peek().map(|token| &token.kind) {
            Some(TokenKind::Literal(text)) => self.literal(text)?,
            _ if self.sees_block_like() => return self.block_like(),
            Some(TokenKind::Word(word)) => self.word(word)?,
            Some(TokenKind::Open { delimiter: Delimiter::Bracket, .. }) => self.bracketed()?,
            Some(TokenKind::Open { delimiter: Delimiter::Invisible, .. }) => {
                return self.group(Delimiter::Invisible, Self::expr);
            }
            Some(TokenKind::Open { .. }) => {
                let tuple = |items, span| Expr { kind: ExprKind::Tuple(items), span };
                self.parenthesised(Self::expr, tuple)?.kind
            }
            _ if self.eat("|") => self.closure()?,
            _ => return self.expected("an expression").fail(),
        };
        Ok(Expr { kind, span: self.since(start) })
    }

    fn literal(&mut self, text: &str) -> Fallible<ExprKind> {
        let error = |message: String| Diagnostic::error(self.span(), message).fail();
        let suffix = |suffix: &str| (!suffix.is_empty()).then(|| suffix.to_owned());
        let kind = match Literal::parse(text) {
            Ok(Literal::Integer(integer)) => match integer.value() {
                Some(value) => ExprKind::Integer { value, suffix: suffix(integer.suffix()) },
                None => return error(format!("`{text}` is too large for any integer type")),
            },
            Ok(Literal::Float(float)) => ExprKind::Float {
                digits: float.number_part().replace('_', ""),
                suffix: suffix(float.suffix()),
            },
            Ok(Literal::Byte(byte)) => {
                ExprKind::Integer { value: byte.value().into(), suffix: suffix("u8") }
            }
            Ok(Literal::String(string)) => ExprKind::Text(string.value().into()),
            Ok(_) => return error(format!("`{text}` is not a number or a text")),
            Err(reason) => return error(format!("invalid literal: {reason}")),
        };
        self.skip();
        Ok(kind)
    }

    pub(super) fn text_literal(&mut self) -> Fallible<String> {
        let expected = self.expected("text in quotes");
        if let Some(Token { kind: TokenKind::Literal(text), .. }) = self.peek()
            && let ExprKind::Text(text) = self.literal(text)?
        {
            return Ok(text);
        }
        expected.fail()
    }

    fn word(&mut self, word: &str) -> Fallible<ExprKind> {
        let kind = match word {
            "true" | "false" => ExprKind::Bool(word == "true"),
            "_" => ExprKind::Inferred,
            "break" => return self.jump(Jump::Break),
            "continue" => return self.jump(Jump::Continue),
            "return" => return self.jump(Jump::Return),
            "match" => {
                let error = Diagnostic::error(self.span(), "the language has no `match`");
                return error.help("write `if` and `else if`").fail();
            }
            _ => return self.named(),
        };
        self.skip();
        Ok(kind)
    }

    fn named(&mut self) -> Fallible<ExprKind> {
        let name = self.name().map_err(|_| self.expected("an expression"))?;
        let path = match self.eat("::") {
            true if self.sees("<") => {
                return Diagnostic::error(self.span(), "a call cannot name its types")
                    .help("they follow from the arguments, or from `let x: f32[N] = ..`")
                    .fail();
            }
            true => Path { qualifier: Some(name), name: self.name()? },
            false => Path { qualifier: None, name },
        };
        if self.opens(Delimiter::Parenthesis) {
            return Ok(ExprKind::Call(path, self.arguments()?));
        }
        if self.sees("!") && self.opens_at(1, Delimiter::Parenthesis) {
            let function = if path.name.text == "println" { "print" } else { &path.name.text };
            return Diagnostic::error(path.span().to(self.span()), "the language has no macros")
                .help(format!("call a function: `{function}(..)`"))
                .fail();
        }
        let width = self.peek().map_or(0, Token::width);
        if self.opens(Delimiter::Bracket) && self.opens_at(width, Delimiter::Parenthesis) {
            let variables = self.index_variables()?;
            let body = self.group(Delimiter::Parenthesis, Self::expr)?;
            return Ok(ExprKind::Reduce(path.name, variables, Box::new(body)));
        }
        if self.opens(Delimiter::Brace) && !self.in_condition {
            return Ok(ExprKind::Struct(
                path.name,
                self.list(Delimiter::Brace, Self::field_value)?,
            ));
        }
        Ok(ExprKind::Name(path))
    }

    fn field_value(&mut self) -> Fallible<(Name, Expr)> {
        let name = self.name()?;
        if self.eat(":") {
            return Ok((name, self.expr()?));
        }
        Ok((name.clone(), name.into()))
    }

    fn bracketed(&mut self) -> Fallible<ExprKind> {
        if self.symbol_at(self.tokens[self.at].width(), "=>") {
            let variables = self.index_variables()?;
            self.eat("=>");
            return Ok(ExprKind::Build(variables, Box::new(self.nested(Self::expr)?)));
        }
        self.group(Delimiter::Bracket, |parser| {
            let (mut items, comma) = parser.separated(Self::expr)?;
            match items.pop_if(|_| !comma && parser.eat(";")) {
                Some(item) => {
                    Ok(ExprKind::Repeat { item: Box::new(item), count: Box::new(parser.expr()?) })
                }
                None => Ok(ExprKind::List(items)),
            }
        })
    }

    pub(super) fn index_variables(&mut self) -> Fallible<Vec<IndexVariable>> {
        let start = self.span();
        let variables = self.list(Delimiter::Bracket, |parser| {
            let name = parser.name().map_err(|_| parser.expected("an index variable"))?;
            let range = parser.eat_word("in").then(|| parser.expr()).transpose()?;
            Ok(IndexVariable { name, range })
        })?;
        if variables.is_empty() {
            return Diagnostic::error(self.since(start), "expected an index variable").fail();
        }
        Ok(variables)
    }

    /// `|a: f32| e` is read as `|a| { let a: f32 = a; e }`, and a result's type likewise.
    fn closure(&mut self) -> Fallible<ExprKind> {
        let (mut params, mut statements) = (Vec::new(), Vec::new());
        while !self.eat("|") {
            let pattern = self.pattern(false)?;
            if let Pattern::Name { name, .. } = &pattern
                && let ty @ Some(_) = self.annotation()?
            {
                statements.push(Statement::Let {
                    pattern: pattern.clone(),
                    ty,
                    value: name.clone().into(),
                });
            }
            params.push(pattern);
            if !self.sees("|") && !self.eat(",") {
                return self.expected("`,` or `|`").fail();
            }
        }
        let result = self.eat("->").then(|| self.ty()).transpose()?;
        let mut body = Box::new(self.nested(Self::expr)?);
        if let Some(ty) = result {
            let name = Name { text: "result".into(), span: ty.span };
            let pattern = Pattern::Name { name: name.clone(), mutable: false };
            let value = std::mem::replace(&mut *body, name.into());
            statements.push(Statement::Let { pattern, ty: Some(ty), value });
        }
        if !statements.is_empty() {
            let span = body.span;
            body = Box::new(Expr {
                kind: ExprKind::Block(Block { statements, tail: Some(body), span }),
                span,
            });
        }
        Ok(ExprKind::Closure(params, body))
    }
}
