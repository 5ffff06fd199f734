//! Splits a file into Rust's tokens.
//!
//! `TokenStream::from_str` would do, except that inside a macro it forgets every position.

use super::token::{Delimiter, Token, TokenKind, TokenList};
use crate::diagnostic::{Diagnostic, Fallible};
use crate::source::{SourceId, Span};

const PUNCTUATION: &str = "+-*/%^!&|=<>@.,;:#$?~'";

pub(crate) fn lex(source: SourceId, text: &str) -> Fallible<Vec<Token>> {
    lex_from(source, text, 0)
}

/// Lexes `text[start..]`.
pub(crate) fn lex_from(source: SourceId, text: &str, start: usize) -> Fallible<Vec<Token>> {
    let mut lexer = Lexer { source, text, start, at: start, list: TokenList::default() };
    while let Some(first) = lexer.peek() {
        lexer.start = lexer.at;
        lexer.token(first)?;
    }
    match lexer.list.unclosed() {
        Some((delimiter, span)) => {
            Diagnostic::error(span, format!("this `{}` is never closed", delimiter.opening()))
                .fail()
        }
        None => Ok(lexer.list.tokens),
    }
}

struct Lexer<'a> {
    source: SourceId,
    text: &'a str,
    /// Where the current token starts.
    start: usize,
    at: usize,
    list: TokenList,
}

fn continues_word(character: char) -> bool {
    character == '_' || character.is_alphanumeric()
}

fn starts_word(character: char) -> bool {
    character == '_' || character.is_alphabetic()
}

/// Whether `text` is one identifier or keyword, with no `r#`.
pub fn is_name(text: &str) -> bool {
    text.starts_with(starts_word) && text.chars().all(continues_word)
}

impl<'a> Lexer<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    fn bump(&mut self) -> Option<char> {
        self.peek().inspect(|character| self.at += character.len_utf8())
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let found = self.rest().starts_with(prefix);
        if found {
            self.at += prefix.len();
        }
        found
    }

    fn skip_while(&mut self, test: impl Fn(char) -> bool) {
        self.at = self.text.len() - self.rest().trim_start_matches(test).len();
    }

    fn taken(&self) -> &'a str {
        &self.text[self.start..self.at]
    }

    fn span(&self) -> Span {
        Span { source: self.source, start: self.start as u32, end: self.at as u32 }
    }

    fn push(&mut self, kind: TokenKind) {
        self.list.push(kind, self.span());
    }

    fn push_literal(&mut self) {
        self.skip_while(continues_word);
        self.push(TokenKind::Literal(self.taken().into()));
    }

    fn unterminated(&mut self, what: &str) -> Fallible<()> {
        self.at = self.start + 1;
        Diagnostic::error(self.span(), format!("this {what} is never closed")).fail()
    }

    fn token(&mut self, first: char) -> Fallible<()> {
        self.bump();
        match first {
            _ if first.is_whitespace() => self.skip_while(char::is_whitespace),
            '/' if self.eat("/") => self.line_comment(),
            '/' if self.eat("*") => self.block_comment()?,
            '(' => self.list.open(Delimiter::Parenthesis, self.span()),
            '[' => self.list.open(Delimiter::Bracket, self.span()),
            '{' => self.list.open(Delimiter::Brace, self.span()),
            ')' | ']' | '}' => self.close()?,
            '"' => self.quoted('"')?,
            '\'' if self.peek() == Some('\\') || self.rest().chars().nth(1) == Some('\'') => {
                self.quoted('\'')?;
            }
            '0'..='9' => self.number(),
            _ if starts_word(first) => self.word()?,
            _ if PUNCTUATION.contains(first) => {
                let joint = self.peek().is_some_and(|next| PUNCTUATION.contains(next));
                self.push(TokenKind::Punct { character: first, joint });
            }
            _ => {
                let message = format!("unexpected character `{}`", first.escape_debug());
                return Diagnostic::error(self.span(), message).fail();
            }
        }
        Ok(())
    }

    fn line_comment(&mut self) {
        self.skip_while(|character| character != '\n');
        if let Some(doc) = self.taken().strip_prefix("///").filter(|doc| !doc.starts_with('/')) {
            self.push(TokenKind::Doc(doc.into()));
        }
    }

    fn block_comment(&mut self) -> Fallible<()> {
        let mut depth = 1;
        while depth > 0 {
            if self.eat("/*") {
                depth += 1;
            } else if self.eat("*/") {
                depth -= 1;
            } else if self.bump().is_none() {
                return self.unterminated("comment");
            }
        }
        let doc = self.taken().strip_prefix("/**").and_then(|rest| rest.strip_suffix("*/"));
        if let Some(doc) = doc.filter(|doc| !doc.is_empty() && !doc.starts_with('*')) {
            self.push(TokenKind::Doc(doc.into()));
        }
        Ok(())
    }

    fn close(&mut self) -> Fallible<()> {
        let error = Diagnostic::error(self.span(), format!("unexpected `{}`", self.taken()));
        match self.list.unclosed() {
            Some((delimiter, _)) if delimiter.closing() == self.taken() => {
                self.list.close(self.span());
                Ok(())
            }
            Some((delimiter, span)) => {
                error.label(span, format!("`{}` is opened", delimiter.opening())).fail()
            }
            None => error.fail(),
        }
    }

    fn quoted(&mut self, quote: char) -> Fallible<()> {
        loop {
            match self.bump() {
                None => return self.unterminated("quotation"),
                Some('\\') => drop(self.bump()),
                Some(character) if character == quote => break,
                Some(_) => {}
            }
        }
        self.push_literal();
        Ok(())
    }

    fn word(&mut self) -> Fallible<()> {
        self.skip_while(continues_word);
        if self.taken() == "b" && self.eat("'") {
            return self.quoted('\'');
        }
        let after_hashes = self.rest().trim_start_matches('#');
        if matches!(self.taken(), "r" | "br" | "cr") && after_hashes.starts_with('"') {
            let hashes = self.rest().len() - after_hashes.len();
            let terminator = format!("\"{}", "#".repeat(hashes));
            let Some(length) = after_hashes[1..].find(&terminator) else {
                return self.unterminated("quotation");
            };
            self.at += hashes + 1 + length + terminator.len();
            self.push_literal();
            return Ok(());
        }
        let raw_name = self.rest().strip_prefix('#').is_some_and(|r| r.starts_with(starts_word));
        if self.taken() == "r" && raw_name {
            self.bump();
            self.skip_while(continues_word);
        }
        self.push(TokenKind::Word(self.taken().into()));
        Ok(())
    }

    fn number(&mut self) {
        let digit = |character: char| character == '_' || character.is_ascii_digit();
        self.skip_while(digit);
        // In `1..2` and `1.max(x)` the dot is not part of the number.
        let fraction = self.rest().strip_prefix('.');
        if fraction.is_some_and(|rest| !rest.starts_with(|next| next == '.' || starts_word(next))) {
            self.bump();
            self.skip_while(digit);
        }
        let _signed_exponent = ["e-", "e+", "E-", "E+"].iter().any(|sign| self.eat(sign));
        self.push_literal();
    }
}
