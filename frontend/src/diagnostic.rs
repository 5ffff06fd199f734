//! Errors and warnings, and their text.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::source::{Sources, Span};

/// Keeps a generated program with many errors from taking quadratic time.
const MOST_CANDIDATES: usize = 1000;

/// Whether a diagnostic stops the build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Severity {
    /// The program is refused.
    Error,
    /// The program compiles, but probably not to what was meant.
    Warning,
}

/// A remark about another place that explains a diagnostic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// The place.
    pub span: Span,
    /// What happens there. It reads on when followed by "at FILE:LINE".
    pub message: String,
}

/// One error or warning.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    /// Error or warning.
    pub severity: Severity,
    /// The headline.
    pub message: String,
    /// The offending tokens.
    pub span: Span,
    /// Related places.
    pub labels: Vec<Label>,
    /// Explanations.
    pub notes: Vec<String>,
    /// Ways to fix it.
    pub helps: Vec<String>,
    /// The name, if this warns of an unused variable, for which rustc has a lint of its own.
    pub unused_variable: Option<String>,
}

/// The result of a step that gives up at its first error.
pub(crate) type Fallible<T> = Result<T, Box<Diagnostic>>;

impl Diagnostic {
    /// An error with nothing but a headline.
    pub fn error(span: Span, message: impl Into<String>) -> Self {
        Diagnostic {
            severity: Severity::Error,
            message: message.into(),
            span,
            labels: Vec::new(),
            notes: Vec::new(),
            helps: Vec::new(),
            unused_variable: None,
        }
    }

    pub(crate) fn warning(span: Span, message: impl Into<String>) -> Self {
        Diagnostic { severity: Severity::Warning, ..Diagnostic::error(span, message) }
    }

    pub(crate) fn label(mut self, span: Span, message: impl Into<String>) -> Self {
        let message = message.into();
        self.labels.push(Label { span, message });
        self
    }

    pub(crate) fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.helps.push(help.into());
        self
    }

    pub(crate) fn maybe_help(mut self, help: Option<impl Into<String>>) -> Self {
        self.helps.extend(help.map(Into::into));
        self
    }

    /// Offers the candidate that `name` is most likely a misspelling of.
    pub(crate) fn suggest<'a>(self, name: &str, candidates: impl Iterator<Item = &'a str>) -> Self {
        let allowed = name.chars().count().max(3) / 3;
        let nearest = candidates
            .take(MOST_CANDIDATES)
            .filter(|candidate| *candidate != name && candidate.len().abs_diff(name.len()) <= 4)
            .map(|candidate| {
                let distance =
                    strsim::osa_distance(&name.to_lowercase(), &candidate.to_lowercase());
                (distance, candidate)
            })
            .filter(|&(distance, _)| distance <= allowed && distance < name.chars().count())
            .min();
        self.maybe_help(nearest.map(|(_, candidate)| format!("did you mean `{candidate}`?")))
    }

    pub(crate) fn fail<T>(self) -> Fallible<T> {
        Err(Box::new(self))
    }

    /// Whether the diagnostic stops the build.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// The diagnostic as rustc would print it, with source lines where they are known.
    pub fn render(&self, sources: &Sources, colour: bool) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let mut group = Group::with_title(level.primary_title(&self.message));
        let primary = std::iter::once((self.span, AnnotationKind::Primary, ""));
        let context = self.labels.iter();
        let marks: Vec<_> = primary
            .chain(context.map(|label| (label.span, AnnotationKind::Context, &*label.message)))
            .collect();
        let mut shown = Vec::new();
        for &(span, ..) in &marks {
            let Some(file) = sources.file(span).filter(|_| !shown.contains(&span.source)) else {
                continue;
            };
            shown.push(span.source);
            let here = marks.iter().filter(|mark| mark.0.source == span.source);
            let annotations = here.map(|&(span, kind, text)| {
                kind.span(span.range()).label((!text.is_empty()).then_some(text))
            });
            let snippet = Snippet::source(&file.text).path(&*file.path);
            group = group.element(snippet.annotations(annotations));
        }
        let unshown = self.labels.iter().filter(|l| !shown.contains(&l.span.source));
        let notes = unshown.map(|label| label.in_words(sources)).chain(self.notes.clone());
        let group = group
            .elements(notes.map(|note| Level::NOTE.message(note)))
            .elements(self.helps.iter().map(|help| Level::HELP.message(help)));
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[group])
    }

    /// The text for a `compile_error!`, which has one span and no labels.
    ///
    /// An error in a `use`d file carries its source lines, as rustc can only point at the `use`.
    pub fn macro_message(&self, sources: &Sources) -> String {
        if sources.file(self.span).is_some() {
            let rendered = self.render(sources, false);
            let (_level, text) = rendered.split_once(": ").unwrap_or_default();
            return text.to_owned();
        }
        let labels = self.labels.iter().map(|label| label.in_words(sources));
        let notes = labels.chain(self.notes.clone()).map(|note| format!("\nnote: {note}"));
        let helps = self.helps.iter().map(|help| format!("\nhelp: {help}"));
        std::iter::once(self.message.clone()).chain(notes).chain(helps).collect()
    }
}

impl Label {
    fn in_words(&self, sources: &Sources) -> String {
        // rust-analyzer gives tokens no file or line.
        match sources.position(self.span).filter(|position| !position.path.is_empty()) {
            Some(position) => format!("{} at {position}", self.message),
            None => self.message.clone(),
        }
    }
}

/// "1 axis", "2 axes".
pub(crate) fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// Sorts by place and drops repeats: a function is checked once for each call and each type.
pub(crate) fn tidy(diagnostics: &mut Vec<Diagnostic>) {
    diagnostics.sort_by_key(|diagnostic| (diagnostic.span, diagnostic.labels.len()));
    let mut seen = rustc_hash::FxHashSet::default();
    diagnostics.retain(|diagnostic| seen.insert((diagnostic.span, diagnostic.message.clone())));
}
