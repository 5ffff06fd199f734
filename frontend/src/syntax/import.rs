//! Copies a macro's input into plain tokens, which can leave the compiler's thread.

use std::sync::Arc;

use proc_macro2::{Group, Spacing, TokenStream, TokenTree};

use super::token::{Delimiter, Token, TokenKind, TokenList};
use crate::source::{Position, SourceId, Sources, Span};

/// Leads from a [`Span`] back to the tokens that rustc gave the macro.
pub struct MacroSpans(Vec<proc_macro2::Span>);

impl MacroSpans {
    /// The first and last token of `span`. For a span in a file, those of the `use` that led there.
    pub fn resolve(&self, sources: &Sources, span: Span) -> [proc_macro2::Span; 2] {
        let span = sources.outermost(span);
        [span.start, span.end.saturating_sub(1)].map(|index| {
            let token = self.0.get(index as usize).filter(|_| span.source == SourceId::Macro);
            token.copied().unwrap_or_else(proc_macro2::Span::call_site)
        })
    }
}

#[derive(Default)]
struct Importer {
    list: TokenList,
    spans: Vec<proc_macro2::Span>,
    positions: Vec<Position>,
}

pub(crate) fn import(input: TokenStream) -> (Vec<Token>, Sources, MacroSpans) {
    let mut importer = Importer::default();
    let mut groups = vec![(input.into_iter(), None)];
    while let Some((trees, close)) = groups.last_mut() {
        match trees.next() {
            Some(TokenTree::Group(group)) => {
                let delimiter = delimiter(&group);
                if let Some(delimiter) = delimiter {
                    let span = importer.record(group.span_open());
                    importer.list.open(delimiter, span);
                }
                groups.push((group.stream().into_iter(), delimiter.map(|_| group.span_close())));
            }
            Some(TokenTree::Ident(word)) => {
                importer.push(TokenKind::Word(word.to_string()), word.span());
            }
            Some(TokenTree::Punct(punct)) => {
                let (character, joint) = (punct.as_char(), punct.spacing() == Spacing::Joint);
                importer.push(TokenKind::Punct { character, joint }, punct.span());
            }
            Some(TokenTree::Literal(literal)) => importer.literal(&literal),
            None => {
                if let Some(close) = *close {
                    let span = importer.record(close);
                    importer.list.close(span);
                }
                groups.pop();
            }
        }
    }
    let sources = Sources::of_macro(importer.positions);
    (importer.list.tokens, sources, MacroSpans(importer.spans))
}

impl Importer {
    fn record(&mut self, span: proc_macro2::Span) -> Span {
        let file = span.file();
        let path = match self.positions.last() {
            Some(last) if *last.path == file => last.path.clone(),
            _ => Arc::from(file),
        };
        let start = span.start();
        self.positions.push(Position {
            path,
            line: start.line as u32,
            column: start.column as u32 + 1,
        });
        self.spans.push(span);
        let end = self.spans.len() as u32;
        Span { source: SourceId::Macro, start: end - 1, end }
    }

    fn push(&mut self, kind: TokenKind, span: proc_macro2::Span) {
        let span = self.record(span);
        self.list.push(kind, span);
    }

    /// Other procedural macros can put a sign inside a literal.
    fn literal(&mut self, literal: &proc_macro2::Literal) {
        let text = literal.to_string();
        if text.starts_with('-') {
            self.push(TokenKind::Punct { character: '-', joint: false }, literal.span());
        }
        self.push(TokenKind::Literal(text.trim_start_matches('-').into()), literal.span());
    }
}

/// `macro_rules!` wraps types, items and much else in invisible groups. Only those around an
/// expression with operators matter, as they override precedence; the rest are dissolved.
fn delimiter(group: &Group) -> Option<Delimiter> {
    match group.delimiter() {
        proc_macro2::Delimiter::Parenthesis => Some(Delimiter::Parenthesis),
        proc_macro2::Delimiter::Bracket => Some(Delimiter::Bracket),
        proc_macro2::Delimiter::Brace => Some(Delimiter::Brace),
        proc_macro2::Delimiter::None => has_operators(group).then_some(Delimiter::Invisible),
    }
}

fn has_operators(group: &Group) -> bool {
    const OTHER_STARTS: [&str; 8] = ["let", "pub", "fn", "const", "struct", "use", "extern", "doc"];
    // `if c { a } else { b }` may be a statement, but `if c { a } else { b } + 1` is not.
    let ends_in_block = matches!(group.stream().into_iter().last(), Some(TokenTree::Group(last)) if last.delimiter() == proc_macro2::Delimiter::Brace);
    let mut trees = group.stream().into_iter().peekable();
    let is_other = match trees.peek() {
        Some(TokenTree::Ident(word)) if word == "for" || word == "while" || word == "if" => {
            ends_in_block
        }
        Some(TokenTree::Ident(word)) => OTHER_STARTS.iter().any(|start| word == start),
        Some(TokenTree::Punct(punct)) => "#&'".contains(punct.as_char()),
        _ => false,
    };
    !is_other
        && trees.any(|tree| match tree {
            TokenTree::Punct(punct) => punct.as_char() != ':',
            TokenTree::Ident(word) => word == "as",
            _ => false,
        })
}
