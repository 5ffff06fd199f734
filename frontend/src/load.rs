//! Gathers the items of a program, following each `use`.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use crate::diagnostic::Diagnostic;
use crate::limits;
use crate::program::Program;
use crate::source::Span;
use crate::syntax::ast::Item;
use crate::syntax::token::{Token, macro_blocks};
use crate::syntax::{lex::lex, parse::parse};

/// The items of one namespace.
pub(crate) struct Unit {
    pub items: Vec<Item>,
    /// Whether a file was lost, so that an unknown name may be no mistake.
    pub incomplete: bool,
}

pub(crate) fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limits::FILE_BYTES {
        let limit = limits::FILE_BYTES >> 20;
        return Err(io::Error::other(format!("it is larger than the limit of {limit} MiB")));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))
}

pub(crate) fn unreadable(path: &Path, error: &io::Error, span: Span) -> Diagnostic {
    Diagnostic::error(span, format!("cannot read `{}`: {error}", path.display()))
}

impl Program {
    pub(crate) fn lex_file(
        &mut self,
        path: &Path,
        text: &str,
        used_at: Span,
    ) -> Option<Vec<Token>> {
        let (source, text) = self.sources.add(&path.to_string_lossy(), text, used_at);
        lex(source, text).map_err(|error| self.diagnostics.push(*error)).ok()
    }

    /// Parses a `.tk` file, or each macro invocation of a `.rs` file.
    pub(crate) fn parse_text(&mut self, path: &Path, text: &str) -> Vec<Vec<Item>> {
        let tokens = self.lex_file(path, text, Span::default()).unwrap_or_default();
        if is_rust(path) {
            macro_blocks(&tokens).map(|block| parse(block, &mut self.diagnostics)).collect()
        } else {
            vec![parse(&tokens, &mut self.diagnostics)]
        }
    }

    /// Adds the items of every file that `items` lead to. Each file counts once, so files may
    /// use one another. `origin` is the file that `items` came from, if any.
    pub(crate) fn follow_uses(
        &mut self,
        items: Vec<Item>,
        base: &Path,
        origin: Option<&Path>,
    ) -> Unit {
        let mut unit = Unit { items: Vec::new(), incomplete: false };
        let mut seen: FxHashSet<_> =
            origin.and_then(|path| path.canonicalize().ok()).into_iter().collect();
        let mut pending = VecDeque::from([(items, base.to_owned())]);
        while let Some((items, base)) = pending.pop_front() {
            for item in items {
                let Item::Use { path, span } = item else {
                    unit.items.push(item);
                    continue;
                };
                let path = base.join(path);
                match self.parse_used(&path, span, &mut seen) {
                    Some(items) => pending.push_back((items, folder(&path))),
                    None => unit.incomplete = true,
                }
            }
        }
        unit
    }

    fn parse_used(
        &mut self,
        path: &Path,
        span: Span,
        seen: &mut FxHashSet<PathBuf>,
    ) -> Option<Vec<Item>> {
        let found = path.canonicalize().and_then(|identity| {
            // A pipe or a device could keep the build waiting for ever.
            if !identity.is_file() {
                return Err(io::Error::other("it is not a file"));
            }
            if !seen.insert(identity) {
                return Ok(None);
            }
            let text = read(path)?;
            // Not the canonical path: a build must notice when a link is pointed elsewhere.
            self.files.push(std::path::absolute(path)?);
            Ok(Some(text))
        });
        // Relative paths read better, and keep the builder's folders out of run-time messages.
        let shown = path.strip_prefix(&self.sources.root).unwrap_or(path).to_owned();
        match found {
            Ok(None) => Some(Vec::new()),
            Ok(Some(text)) => {
                let tokens = self.lex_file(&shown, &text, span)?;
                Some(parse(&tokens, &mut self.diagnostics))
            }
            Err(error) => {
                let note =
                    "a path starts at the crate's root, or in a `.tk` file, at that file's folder";
                self.diagnostics.push(unreadable(&shown, &error, span).note(note));
                None
            }
        }
    }
}

fn is_rust(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("rs"))
}

fn folder(path: &Path) -> PathBuf {
    path.parent().unwrap_or(path).to_owned()
}

/// The folder that a `use` in this file starts from.
pub(crate) fn base_folder(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).ok().filter(|_| is_rust(path));
    let mut ancestors = absolute.iter().flat_map(|path| path.ancestors());
    let crate_root = ancestors.find(|folder| folder.join("Cargo.toml").is_file());
    crate_root.map_or_else(|| folder(path), Path::to_owned)
}
