//! A recursive-descent parser. After an error it resumes at the next statement or item.

mod expr;
mod item;
mod primary;
mod statement;

use super::ast::{Expr, Item, Name, Type};
use super::token::{Delimiter, Token, TokenKind};
use crate::diagnostic::{Diagnostic, Fallible};
use crate::limits;
use crate::source::Span;

/// Parses a list of items, adding each syntax error to `diagnostics`.
pub(crate) fn parse(tokens: &[Token], diagnostics: &mut Vec<Diagnostic>) -> Vec<Item> {
    Parser::new(tokens, diagnostics).items()
}

/// Parses tokens that are one expression.
pub(crate) fn expression(tokens: &[Token], diagnostics: &mut Vec<Diagnostic>) -> Fallible<Expr> {
    Parser::new(tokens, diagnostics).all_of(Parser::expr)
}

/// Parses tokens that are one type.
pub(crate) fn ty(tokens: &[Token], diagnostics: &mut Vec<Diagnostic>) -> Fallible<Type> {
    Parser::new(tokens, diagnostics).all_of(Parser::ty)
}

/// Whether `word` is a keyword, here or in Rust, and so cannot be a name.
pub(crate) fn is_reserved(word: &str) -> bool {
    matches!(
        word,
        "as" | "break"
            | "const"
            | "continue"
            | "crate"
            | "else"
            | "enum"
            | "extern"
            | "false"
            | "fn"
            | "for"
            | "if"
            | "impl"
            | "in"
            | "let"
            | "loop"
            | "match"
            | "mod"
            | "mut"
            | "pub"
            | "return"
            | "self"
            | "Self"
            | "static"
            | "struct"
            | "super"
            | "trait"
            | "true"
            | "unsafe"
            | "use"
            | "while"
    )
}

struct Parser<'a> {
    tokens: &'a [Token],
    at: usize,
    /// The index of the token that closes the current group.
    end: usize,
    depth: usize,
    /// Before the block of an `if` or a loop, where `name {` starts no struct literal.
    in_condition: bool,
    diagnostics: &'a mut Vec<Diagnostic>,
}

impl<'a> Parser<'a> {
    fn new(tokens: &'a [Token], diagnostics: &'a mut Vec<Diagnostic>) -> Self {
        Parser { tokens, at: 0, end: tokens.len(), depth: 0, in_condition: false, diagnostics }
    }

    fn all_of<T>(mut self, parse: fn(&mut Self) -> Fallible<T>) -> Fallible<T> {
        let parsed = parse(&mut self)?;
        if self.at_end() { Ok(parsed) } else { self.expected("the end of the input").fail() }
    }

    fn ahead(&self, offset: usize) -> Option<&'a Token> {
        self.tokens[..self.end].get(self.at + offset)
    }

    fn peek(&self) -> Option<&'a Token> {
        self.ahead(0)
    }

    fn at_end(&self) -> bool {
        self.at >= self.end
    }

    /// Steps over one token or one whole group.
    fn skip(&mut self) {
        self.at += self.peek().map_or(0, Token::width);
    }

    /// The span of the next token, or failing that, of the last.
    fn span(&self) -> Span {
        let token = self.tokens.get(self.at).or(self.tokens.last());
        token.map_or(Span::default(), |token| token.span)
    }

    fn previous_span(&self) -> Span {
        self.tokens[self.at.saturating_sub(1)].span
    }

    fn since(&self, start: Span) -> Span {
        start.to(self.previous_span())
    }

    fn word_at(&self, offset: usize) -> Option<&'a str> {
        match &self.ahead(offset)?.kind {
            TokenKind::Word(word) => Some(word),
            _ => None,
        }
    }

    fn eat_word(&mut self, word: &str) -> bool {
        let found = self.word_at(0) == Some(word);
        self.at += usize::from(found);
        found
    }

    /// Whether the punctuation at `offset` spells `symbol`, with no gaps in it.
    fn symbol_at(&self, offset: usize, symbol: &str) -> bool {
        symbol.bytes().enumerate().all(|(index, wanted)| {
            matches!(
                self.ahead(offset + index),
                Some(&Token { kind: TokenKind::Punct { character, joint }, .. })
                    if character == char::from(wanted) && (joint || index + 1 == symbol.len())
            )
        })
    }

    fn sees(&self, symbol: &str) -> bool {
        self.symbol_at(0, symbol)
    }

    /// Whether the token at `offset` is `=`, and not the start of `==` or `=>`.
    fn assigns_at(&self, offset: usize) -> bool {
        self.symbol_at(offset, "=")
            && !self.symbol_at(offset, "==")
            && !self.symbol_at(offset, "=>")
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let found = self.sees(symbol);
        if found {
            self.at += symbol.len();
        }
        found
    }

    fn expect(&mut self, symbol: &str) -> Fallible<()> {
        if self.eat(symbol) { Ok(()) } else { self.expected(&format!("`{symbol}`")).fail() }
    }

    fn expected(&self, what: &str) -> Diagnostic {
        let found = match self.tokens.get(self.at) {
            Some(token) => format!("`{}`", token.text()),
            None => "the end of the input".into(),
        };
        let help = match self.word_at(0) {
            Some("and") => Some("here it is written `&&`"),
            Some("or") => Some("here it is written `||`"),
            Some("if") if what.contains('`') && !what.contains("`;`") => {
                Some("a choice is written `if c { a } else { b }`")
            }
            _ if self.sees(".")
                && matches!(self.ahead(1), Some(Token { kind: TokenKind::Literal(_), .. })) =>
            {
                Some("a float starts with a digit, as in `0.5`")
            }
            _ if self.sees("::") && self.word_at(2).is_some() => {
                Some("the library's names need no path, as in `PI` and `sqrt(x)`")
            }
            _ if self.sees("~") => Some("here it is written `!`"),
            _ if self.sees("!")
                && self.tokens[..self.at].last().is_some_and(|last| last.text() == "s") =>
            {
                Some("a slice needs no macro: `x[1.., ..;2]`")
            }
            _ => None,
        };
        Diagnostic::error(self.span(), format!("expected {what}, found {found}")).maybe_help(help)
    }

    fn name(&mut self) -> Fallible<Name> {
        match self.word_at(0) {
            Some(word) if !is_reserved(word) => {
                let span = self.span();
                self.at += 1;
                Ok(Name { text: word.trim_start_matches("r#").into(), span })
            }
            _ => self.expected("a name").fail(),
        }
    }

    fn opens_at(&self, offset: usize, wanted: Delimiter) -> bool {
        let kind = self.ahead(offset).map(|token| &token.kind);
        matches!(kind, Some(&TokenKind::Open { delimiter, .. }) if delimiter == wanted)
    }

    fn opens(&self, delimiter: Delimiter) -> bool {
        self.opens_at(0, delimiter)
    }

    /// Counts one more level of nesting. A function's own braces are not one.
    fn deepen(&mut self) -> Fallible<()> {
        self.depth += 1;
        if self.depth <= limits::NESTING + 1 {
            return Ok(());
        }
        let message = format!("nesting is deeper than the limit of {}", limits::NESTING);
        Diagnostic::error(self.span(), message).help("give the inner parts names with `let`").fail()
    }

    /// Runs `parse`, and then forgets the levels of nesting that it counted.
    fn keeping_depth<T>(&mut self, parse: impl FnOnce(&mut Self) -> Fallible<T>) -> Fallible<T> {
        let depth = self.depth;
        let result = parse(self);
        self.depth = depth;
        result
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Fallible<T>) -> Fallible<T> {
        self.keeping_depth(|parser| parser.deepen().and_then(|()| parse(parser)))
    }

    /// Parses the whole of a group, and steps past it even on an error.
    fn group<T>(
        &mut self,
        delimiter: Delimiter,
        parse: impl FnOnce(&mut Self) -> Fallible<T>,
    ) -> Fallible<T> {
        if !self.opens(delimiter) {
            return self.expected(&format!("`{}`", delimiter.opening())).fail();
        }
        let after = self.at + self.tokens[self.at].width();
        let outside = (self.end, self.in_condition);
        let result = self.nested(|parser| {
            (parser.at, parser.end, parser.in_condition) = (parser.at + 1, after - 1, false);
            let contents = parse(parser)?;
            if !parser.at_end() {
                return parser.expected(&format!("`,` or `{}`", delimiter.closing())).fail();
            }
            Ok(contents)
        });
        (self.end, self.in_condition) = outside;
        self.at = after;
        result
    }

    /// Parses items between commas, and says whether there was any comma.
    fn separated<T>(
        &mut self,
        mut parse: impl FnMut(&mut Self) -> Fallible<T>,
    ) -> Fallible<(Vec<T>, bool)> {
        let (mut items, mut comma) = (Vec::new(), false);
        while !self.at_end() {
            items.push(parse(self)?);
            if !self.eat(",") {
                break;
            }
            comma = true;
        }
        Ok((items, comma))
    }

    fn list<T>(
        &mut self,
        delimiter: Delimiter,
        parse: impl FnMut(&mut Self) -> Fallible<T>,
    ) -> Fallible<Vec<T>> {
        self.group(delimiter, |parser| Ok(parser.separated(parse)?.0))
    }

    /// Parses `(a)`, which is just `a`, or a tuple, which `tuple` puts together.
    fn parenthesised<T>(
        &mut self,
        parse: impl FnMut(&mut Self) -> Fallible<T>,
        tuple: impl FnOnce(Vec<T>, Span) -> T,
    ) -> Fallible<T> {
        let start = self.span();
        let (mut items, comma) = self.group(Delimiter::Parenthesis, |p| p.separated(parse))?;
        match items.pop_if(|_| !comma) {
            Some(only) => Ok(only),
            None => Ok(tuple(items, self.since(start))),
        }
    }
}
