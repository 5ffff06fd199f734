//! Tokens as plain data: a flat list, so that no depth of brackets needs recursion.

use crate::source::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delimiter {
    Parenthesis,
    Bracket,
    Brace,
    /// Surrounds an expression that `macro_rules!` substituted.
    Invisible,
}

impl Delimiter {
    pub fn opening(self) -> &'static str {
        match self {
            Delimiter::Parenthesis | Delimiter::Invisible => "(",
            Delimiter::Bracket => "[",
            Delimiter::Brace => "{",
        }
    }

    pub fn closing(self) -> &'static str {
        match self {
            Delimiter::Parenthesis | Delimiter::Invisible => ")",
            Delimiter::Bracket => "]",
            Delimiter::Brace => "}",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TokenKind {
    /// A name or keyword; a raw one keeps its `r#`.
    Word(String),
    /// The text of a literal.
    Literal(String),
    /// `joint` says that the next token is punctuation and touches this one.
    Punct {
        character: char,
        joint: bool,
    },
    /// One `///` comment of a file. Those of a macro arrive as attributes.
    Doc(String),
    /// `length` counts the tokens after this one, up to and including its `Close`.
    Open {
        delimiter: Delimiter,
        length: usize,
    },
    Close(Delimiter),
}

#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub kind: TokenKind,
    pub span: Span,
}

impl Token {
    pub fn is_word(&self, word: &str) -> bool {
        matches!(&self.kind, TokenKind::Word(text) if text == word)
    }

    pub fn is_punct(&self, wanted: char) -> bool {
        matches!(self.kind, TokenKind::Punct { character, .. } if character == wanted)
    }

    /// How many tokens this one spans, with everything it encloses.
    pub fn width(&self) -> usize {
        match self.kind {
            TokenKind::Open { length, .. } => length + 1,
            _ => 1,
        }
    }

    pub fn text(&self) -> String {
        match &self.kind {
            TokenKind::Word(text) | TokenKind::Literal(text) => text.clone(),
            TokenKind::Punct { character, .. } => character.to_string(),
            TokenKind::Doc(_) => "///".into(),
            TokenKind::Open { delimiter, .. } => delimiter.opening().into(),
            TokenKind::Close(delimiter) => delimiter.closing().into(),
        }
    }
}

/// A token list under construction, which pairs up its delimiters.
#[derive(Default)]
pub(crate) struct TokenList {
    pub tokens: Vec<Token>,
    open: Vec<(usize, Delimiter)>,
}

impl TokenList {
    pub fn push(&mut self, kind: TokenKind, span: Span) {
        self.tokens.push(Token { kind, span });
    }

    pub fn open(&mut self, delimiter: Delimiter, span: Span) {
        self.open.push((self.tokens.len(), delimiter));
        self.push(TokenKind::Open { delimiter, length: 0 }, span);
    }

    /// The innermost delimiter that is still open.
    pub fn unclosed(&self) -> Option<(Delimiter, Span)> {
        let &(at, delimiter) = self.open.last()?;
        Some((delimiter, self.tokens[at].span))
    }

    pub fn close(&mut self, span: Span) {
        if let Some((at, delimiter)) = self.open.pop() {
            let length = self.tokens.len() - at;
            self.tokens[at].kind = TokenKind::Open { delimiter, length };
            self.push(TokenKind::Close(delimiter), span);
        }
    }
}

/// The contents of each `tensor_kernel!` invocation among the tokens of a Rust file.
///
/// Those that mention a `macro_rules!` variable are templates, not programs, and are left out.
pub(crate) fn macro_blocks(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    let starts = tokens.windows(3).enumerate().filter(|(_, window)| {
        window[0].is_word("tensor_kernel") && window[1].is_punct('!') && window[2].width() > 1
    });
    starts
        .map(|(at, window)| &tokens[at + 3..at + 1 + window[2].width()])
        .filter(|block| !block.iter().any(|token| token.is_punct('$')))
}
