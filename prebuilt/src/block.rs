//! The input of one `tensor_kernel!`, in a form that is the same for every release and every rustc.
//!
//! Which tokens are kept, their order, and how a key is made of them are part of the format.

use std::{fs, io};

use proc_macro2::{Delimiter, Group, Ident, Punct, Spacing, Span, TokenStream, TokenTree};
use tensor_kernel_frontend::Program;
use xxhash_rust::xxh3::xxh3_128;

/// A token's kind, and its text.
pub(crate) type Token = (u8, String);

const WORD: u8 = 0;
const LITERAL: u8 = 1;
const PUNCT: u8 = 2;
/// Punctuation that touches the next. No two valid programs differ in this alone.
const JOINT: u8 = 3;
const OPEN: u8 = 4;
const CLOSE: u8 = 5;

const DELIMITERS: [(Delimiter, &str); 4] = [
    (Delimiter::Parenthesis, "("),
    (Delimiter::Bracket, "["),
    (Delimiter::Brace, "{"),
    (Delimiter::None, ""),
];

/// Identifies a block's source, whatever its layout, comments and documentation, and the text of each
/// file that it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub(crate) u128);

/// The tokens of a block, but for its documentation.
#[derive(Default)]
pub struct Block {
    pub(crate) tokens: Vec<Token>,
    spans: Vec<Span>,
}

impl Block {
    /// `input` is one that the frontend accepts, which bounds its depth.
    pub fn new(input: TokenStream) -> Self {
        let mut block = Self::default();
        block.extend(input);
        block
    }

    /// A block whose tokens each stand on a line of their own, so that a line identifies a token.
    pub(crate) fn numbered(tokens: Vec<Token>) -> Self {
        let lines: TokenStream = "x\n".repeat(tokens.len()).parse().expect("these are words");
        Self { tokens, spans: lines.into_iter().map(|tree| tree.span()).collect() }
    }

    fn push(&mut self, kind: u8, text: impl ToString, span: Span) {
        self.tokens.push((kind, text.to_string()));
        self.spans.push(span);
    }

    fn extend(&mut self, input: TokenStream) {
        let mut trees = input.into_iter().peekable();
        while let Some(tree) = trees.next() {
            match tree {
                TokenTree::Punct(punct)
                    if punct.as_char() == '#' && trees.next_if(is_documentation).is_some() => {}
                TokenTree::Punct(punct) => {
                    let kind = if punct.spacing() == Spacing::Joint { JOINT } else { PUNCT };
                    self.push(kind, &punct, punct.span());
                }
                TokenTree::Ident(word) => self.push(WORD, &word, word.span()),
                TokenTree::Literal(literal) => self.push(LITERAL, &literal, literal.span()),
                // What `macro_rules!` wraps round a single token groups nothing.
                TokenTree::Group(group)
                    if group.delimiter() == Delimiter::None
                        && group.stream().into_iter().nth(1).is_none() =>
                {
                    self.extend(group.stream());
                }
                TokenTree::Group(group) => {
                    let found =
                        DELIMITERS.iter().find(|(delimiter, _)| *delimiter == group.delimiter());
                    let (_, text) = found.expect("all are listed");
                    self.push(OPEN, text, group.span_open());
                    self.extend(group.stream());
                    self.push(CLOSE, text, group.span_close());
                }
            }
        }
    }

    /// The tokens again, for the frontend.
    pub fn stream(&self) -> Option<TokenStream> {
        let (mut open, mut trees) = (Vec::new(), Vec::new());
        for ((kind, text), mut span) in self.tokens.iter().zip(self.spans.iter().copied()) {
            let mut tree: TokenTree = match *kind {
                OPEN => {
                    open.push((std::mem::take(&mut trees), span));
                    continue;
                }
                CLOSE => {
                    let (delimiter, _) = DELIMITERS.iter().find(|(_, opening)| opening == text)?;
                    let group = Group::new(*delimiter, trees.into_iter().collect());
                    (trees, span) = open.pop()?;
                    group.into()
                }
                PUNCT => Punct::new(text.parse().ok()?, Spacing::Alone).into(),
                JOINT => Punct::new(text.parse().ok()?, Spacing::Joint).into(),
                LITERAL => TokenTree::Literal(text.parse().ok()?),
                _ => match text.strip_prefix("r#") {
                    Some(raw) => Ident::new_raw(raw, span).into(),
                    // An attribute may hold `$crate`, which only rustc can make.
                    None => Ident::new(text.trim_start_matches('$'), span).into(),
                },
            };
            tree.set_span(span);
            trees.push(tree);
        }
        Some(trees.into_iter().collect())
    }

    /// `program` is what the frontend made of this block.
    pub fn key(&self, program: &Program) -> io::Result<Key> {
        let tokens = self
            .tokens
            .iter()
            .map(|(kind, text)| (if *kind == JOINT { PUNCT } else { *kind }, text));
        // Git and editors change line ends and byte-order marks.
        let plain = |text: String| text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let texts = program.files.iter().map(|path| fs::read_to_string(path).map(plain));
        let mut texts = texts.collect::<io::Result<Vec<_>>>()?;
        texts.sort();
        Ok(Key(xxh3_128(&borsh::to_vec(&(tokens.collect::<Vec<_>>(), texts))?)))
    }

    /// The file and line of the token with this number.
    pub(crate) fn place(&self, token: u32) -> Option<(String, u32)> {
        let span = self.spans.get(token as usize)?;
        Some((span.file(), span.start().line as u32))
    }

    /// The number of the token at this place, if it lies in a [`numbered`](Self::numbered) block.
    pub(crate) fn token_at(&self, file: &str, line: u32) -> Option<u32> {
        line.checked_sub(1).filter(|&token| self.place(token).is_some_and(|place| place.0 == file))
    }
}

/// Whether this is the `[doc ..]` of an attribute.
fn is_documentation(tree: &TokenTree) -> bool {
    fn starts_with_doc(group: &Group) -> bool {
        match group.stream().into_iter().next() {
            Some(TokenTree::Group(inner)) => starts_with_doc(&inner),
            first => first.is_some_and(|word| word.to_string() == "doc"),
        }
    }
    matches!(tree, TokenTree::Group(group) if starts_with_doc(group))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(input: TokenStream) -> Key {
        Block::new(input).key(&Program::default()).unwrap()
    }

    #[test]
    fn a_key_follows_meaning_and_not_layout() {
        let of_text = |text: &str| key(text.parse().unwrap());
        let plain = of_text("fn f(x: f32) -> f32 { x * -2 }");
        assert_eq!(plain, of_text("/// Docs.\nfn f(x:f32)->f32 {\n x*-2 // Note.\n}"));
        assert_ne!(plain, of_text("fn f(x: f32) -> f32 { x * -3 }"));
        assert_ne!(plain, of_text("#[contract] fn f(x: f32) -> f32 { x * -2 }"));

        let substituted = |text: &str| {
            let group = TokenTree::from(Group::new(Delimiter::None, text.parse().unwrap()));
            key([group.into(), "* c".parse::<TokenStream>().unwrap()].into_iter().collect())
        };
        assert_eq!(substituted("a"), of_text("a * c"));
        assert_ne!(substituted("a + b"), of_text("a + b * c"));
    }
}
