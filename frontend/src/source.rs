//! Where program text comes from, and positions in it.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

/// A stretch of one source: bytes of a file, or tokens of a macro's input.
///
/// The default span belongs to no source, for syntax trees that were never text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    pub(crate) source: SourceId,
    pub(crate) start: u32,
    pub(crate) end: u32,
}

impl Span {
    /// The span from the start of this one to the end of `last`.
    pub fn to(self, last: Span) -> Span {
        if self.source != last.source {
            return self;
        }
        Span { end: self.end.max(last.end), ..self }
    }

    /// The empty span just after this one.
    pub fn after(self) -> Span {
        Span { start: self.end, ..self }
    }

    pub(crate) fn contains(self, inner: Span) -> bool {
        self.source == inner.source && self.start <= inner.start && inner.end <= self.end
    }

    /// Whether the span lies in the built-in library.
    pub(crate) fn is_library(self) -> bool {
        matches!(self.source, SourceId::Library(_))
    }

    pub(crate) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum SourceId {
    #[default]
    None,
    Macro,
    File(u32),
    Library(u32),
}

/// A place as people name it. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    /// The file, as it was named to the compiler.
    pub path: Arc<str>,
    /// The line.
    pub line: u32,
    /// The column, in characters.
    pub column: u32,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.path, self.line, self.column)
    }
}

#[derive(Debug)]
pub(crate) struct File {
    pub path: Arc<str>,
    pub text: String,
    /// The `use` that brought the file in.
    pub used_at: Span,
    line_starts: Vec<u32>,
}

/// Every source of one program.
#[derive(Debug, Default)]
pub struct Sources {
    files: Vec<File>,
    /// The position of each token of the macro's input.
    tokens: Vec<Position>,
    /// The folder that the paths of `use`d files are shown relative to.
    pub(crate) root: PathBuf,
}

impl Sources {
    pub(crate) fn of_macro(tokens: Vec<Position>) -> Self {
        Sources { tokens, ..Sources::default() }
    }

    /// Adds a file, without its byte-order mark and with Unix line ends.
    pub(crate) fn add(&mut self, path: &str, text: &str, used_at: Span) -> (SourceId, &str) {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let breaks = text.match_indices('\n').map(|(at, _)| at as u32 + 1);
        let index = self.files.len();
        self.files.push(File {
            path: path.into(),
            line_starts: std::iter::once(0).chain(breaks).collect(),
            text,
            used_at,
        });
        (SourceId::File(index as u32), &self.files[index].text)
    }

    pub(crate) fn file(&self, span: Span) -> Option<&File> {
        match span.source {
            SourceId::File(index) => self.files.get(index as usize),
            _ => None,
        }
    }

    /// The file and line where `span` starts, if it lies in the user's text.
    pub(crate) fn line(&self, span: Span) -> Option<(&Arc<str>, u32)> {
        if span.source == SourceId::Macro {
            let token = self.tokens.get(span.start as usize)?;
            return Some((&token.path, token.line));
        }
        let file = self.file(span)?;
        let line = file.line_starts.partition_point(|&at| at <= span.start);
        Some((&file.path, line as u32))
    }

    /// Where `span` starts, if it lies in the user's text.
    pub fn position(&self, span: Span) -> Option<Position> {
        let (path, line) = self.line(span)?;
        let column = match self.file(span) {
            Some(file) => {
                let before = file.line_starts[line as usize - 1] as usize..span.start as usize;
                file.text[before].chars().count() as u32 + 1
            }
            None => self.tokens[span.start as usize].column,
        };
        Some(Position { path: path.clone(), line, column })
    }

    /// `span` itself, or for a span in a file, the outermost `use` that led there.
    pub(crate) fn outermost(&self, mut span: Span) -> Span {
        while let Some(file) = self.file(span) {
            span = file.used_at;
        }
        span
    }
}
