//! Reporting: compile errors with their call chain, and checks that are left to run time.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{self as kir, Atom, Condition, DType, FailureKind, Index, Piece};

use super::value::{Amount, Value};
use super::{Checked, Checker, Reported, items};
use crate::diagnostic::Diagnostic;
use crate::limits;
use crate::source::Span;
use crate::syntax::ast::Name;

const MOST_ERRORS: usize = 200;

/// How to speak of sizes.
#[derive(Default)]
pub(super) struct SizeNames<'a> {
    /// The names of the kernel's signature, each with its value and where that came from.
    pub signature: Vec<(&'a Name, Index, String)>,
    pub values: FxHashMap<kir::Value, &'a str>,
    /// What an atom is in terms of a name that was solved from it.
    pub solved: Vec<(Atom, Index)>,
}

/// Splits `template` at its first `{}`s, one for each of `values`.
pub(super) fn fill(
    template: &str,
    values: impl IntoIterator<Item = Piece<String>>,
) -> Vec<Piece<String>> {
    let (mut pieces, mut rest) = (Vec::new(), template);
    for value in values {
        let Some((before, after)) = rest.split_once("{}") else {
            break;
        };
        pieces.extend([Piece::Text(before.to_owned()), value]);
        rest = after;
    }
    pieces.push(Piece::Text(rest.to_owned()));
    pieces
}

impl<'a> Checker<'a> {
    /// Attributes what is emitted from now on to `span`.
    pub fn at(&mut self, span: Span) {
        if span.is_library() || span == self.span {
            return;
        }
        self.span = span;
        self.builder.line = self.sources.line(span).map_or(0, |(_, line)| line);
        let next = self.builder.value_count();
        self.origins.pop_if(|last| last.0 == next);
        self.origins.push((next, span));
    }

    /// The tokens that `value` was emitted for.
    pub fn origin(&self, value: kir::Value) -> Span {
        let after = self.origins.partition_point(|&(first, _)| first <= value.0 as usize);
        self.origins[..after].last().map_or(self.span, |&(_, span)| span)
    }

    pub fn report(&mut self, mut diagnostic: Diagnostic) -> Reported {
        self.failed = true;
        if diagnostic.span.is_library() {
            diagnostic.span = self.span;
        }
        // A helper that is inlined many times fails as often.
        if !self.reported.insert((diagnostic.span, diagnostic.message.clone())) {
            return Reported;
        }
        if self.reported.len() == MOST_ERRORS {
            self.operations = limits::OPERATIONS + 1;
            diagnostic.notes.push("there are too many errors in this kernel to go on".into());
        }
        diagnostic.labels.retain(|label| !label.span.is_library());
        for frame in
            self.frames.iter().rev().filter(|frame| !frame.call.is_library() && !frame.is_closure)
        {
            match frame.context.function {
                Some(function) if frame.context.library => {
                    diagnostic.notes.push(format!("in the library's `{}`", function.signature()));
                }
                Some(function)
                    if frame.call != function.name.span
                        && !frame.call.contains(diagnostic.span) =>
                {
                    diagnostic = diagnostic
                        .label(frame.call, format!("in `{}`, which is called", function.name));
                }
                _ => {}
            }
        }
        self.diagnostics.push(diagnostic);
        Reported
    }

    pub fn fail<T>(&mut self, diagnostic: Diagnostic) -> Checked<T> {
        Err(self.report(diagnostic))
    }

    pub fn error<T>(&mut self, span: Span, message: impl Into<String>) -> Checked<T> {
        self.fail(Diagnostic::error(span, message))
    }

    /// Fails for a reason that only matters if the code can run.
    pub fn fail_if_live<T>(&mut self, diagnostic: Diagnostic) -> Checked<T> {
        if self.surroundings.dead { Err(Reported) } else { self.fail(diagnostic) }
    }

    /// Fails for a reason that has been reported at another item.
    pub fn fail_silently<T>(&mut self) -> Checked<T> {
        self.failed = true;
        Err(Reported)
    }

    pub fn expected<T>(&mut self, span: Span, what: &str, found: &Value<'a>) -> Checked<T> {
        self.error(span, format!("expected {what}, found {}", self.describe(found)))
    }

    /// Fails, and gives up on the kernel: going on could take very long.
    pub fn abort<T>(&mut self, span: Span, message: impl Into<String>) -> Checked<T> {
        if !self.is_exhausted() {
            self.operations = limits::OPERATIONS + 1;
            let span = if span.is_library() { self.span } else { span };
            self.diagnostics.push(Diagnostic::error(span, message));
        }
        self.fail_silently()
    }

    pub fn is_exhausted(&self) -> bool {
        self.operations > limits::OPERATIONS
    }

    /// Counts operations towards the limit.
    pub fn spend(&mut self, operations: usize) -> Checked<()> {
        let was_exhausted = self.is_exhausted();
        self.operations += operations;
        if !self.is_exhausted() {
            return Ok(());
        }
        let kernel = self.frames.get(1).map_or(self.span, |frame| frame.call);
        self.diagnostics.extend((!was_exhausted).then(|| items::too_large(kernel)));
        self.fail_silently()
    }

    pub fn size_text(&self, size: &Index) -> String {
        let names = &self.size_names;
        let solved = |atom: &Atom| names.solved.iter().find(|(other, _)| other == atom);
        let size = size.map_atoms(&mut |atom| {
            solved(atom).map_or_else(|| atom.clone().into(), |(_, size)| size.clone())
        });
        let text =
            size.display(&|value| names.values.get(&value).copied().unwrap_or("_").to_owned());
        let bare = size.as_atom().and_then(|_| text.strip_prefix('(')?.strip_suffix(')'));
        bare.unwrap_or(&text).to_owned()
    }

    pub fn shape_text(&self, shape: &[Index]) -> String {
        let sizes: Vec<_> = shape.iter().map(|size| self.size_text(size)).collect();
        format!("[{}]", sizes.join(", "))
    }

    /// The type of `value`, as a program would write it.
    pub fn type_text(&self, value: &Value<'a>) -> String {
        match value {
            Value::Tensor(tensor) => match self.shape(*tensor) {
                [] => self.infer.describe(tensor.ty),
                shape => self.infer.describe(tensor.ty) + &self.shape_text(shape),
            },
            Value::Size(_) => "{integer}".into(),
            Value::Float { .. } => "{float}".into(),
            Value::List(group) => {
                let item = group.items.first().map_or("_".into(), |item| self.type_text(item));
                format!("[{item}; {}]", group.items.len())
            }
            Value::Tuple(group) => {
                let items: Vec<_> = group.items.iter().map(|item| self.type_text(item)).collect();
                format!("({})", items.join(", "))
            }
            Value::Struct(definition, _) => definition.name.to_string(),
            Value::Records(list) => {
                format!("[{}; {}]", self.layout_text(&list.item), self.size_text(&list.length))
            }
            Value::Function(_) => "{function}".into(),
            Value::Text(_) => "{text}".into(),
            Value::Word(word) => (*word).into(),
            Value::Never | Value::Error => "_".into(),
        }
    }

    /// `value` as a noun in a message.
    pub fn describe(&self, value: &Value<'a>) -> String {
        match value {
            Value::Size(size) if matches!(size.amount, Amount::Literal(_)) => "an integer".into(),
            Value::Size(_) => "a size".into(),
            Value::Float { .. } => "a float".into(),
            Value::Function(callee) => callee
                .function()
                .map_or("a closure".into(), |function| format!("the function `{}`", function.name)),
            Value::Text(_) => "a text".into(),
            _ if value.is_unit() => "no value".into(),
            _ => format!("`{}`", self.type_text(value)),
        }
    }

    /// Shows where each name in `sizes` got its value.
    pub fn explain_sizes(&self, mut diagnostic: Diagnostic, sizes: [&Index; 2]) -> Diagnostic {
        for (name, value, source) in &self.size_names.signature {
            if value.any_value(&mut |value| sizes.iter().any(|size| size.mentions(value))) {
                diagnostic = diagnostic.label(name.span, format!("`{name}` is bound by {source}"));
            }
        }
        diagnostic
    }

    /// A place in the running kernel that fails, or with no `kind`, prints.
    pub fn site(&mut self, kind: Option<FailureKind>, message: Vec<Piece<String>>) -> kir::SiteId {
        let (file, line) = self
            .sources
            .line(self.span)
            .map_or((String::new(), 0), |(file, line)| (file.to_string(), line));
        self.builder.add_site(kir::Site { file, line, kind, message })
    }

    /// Checks `condition` when the kernel runs. Each `{}` of `template` shows one of `values`.
    pub fn require(
        &mut self,
        condition: Condition,
        kind: FailureKind,
        template: &str,
        values: &[&Index],
    ) {
        if !self.builder.proves(&condition) {
            let pieces = values.iter().map(|_| Piece::Value { dtype: DType::I64, rank: 0 });
            let site = self.site(Some(kind), fill(template, pieces));
            self.builder.check(
                condition,
                site,
                values.iter().map(|&value| value.clone()).collect(),
            );
        }
    }

    /// As [`Checker::require`], but a condition on constants is decided now.
    pub fn demand(
        &mut self,
        condition: Condition,
        kind: FailureKind,
        template: &str,
        values: &[&Index],
    ) -> Checked<()> {
        let is_constant = match &condition {
            Condition::True(value) => self.builder.as_constant(*value).is_some(),
            _ => condition.indices().iter().all(|index| index.as_constant().is_some()),
        };
        if is_constant && !self.builder.proves(&condition) {
            return self.fail_if_live(self.static_failure(template, values));
        }
        self.require(condition, kind, template, values);
        Ok(())
    }

    /// The message of a check, as a compile error.
    pub fn static_failure(&self, template: &str, values: &[&Index]) -> Diagnostic {
        let show = |text: String, value: &&Index| text.replacen("{}", &self.size_text(value), 1);
        Diagnostic::error(self.span, values.iter().fold(template.to_owned(), show))
    }

    /// Whether this is library code that vouches for its own indices and divisors.
    pub fn is_unchecked(&self) -> bool {
        self.frame().context.function.is_some_and(|function| function.unchecked)
    }
}
