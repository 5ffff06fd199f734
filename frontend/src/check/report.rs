//! Compile errors, with the calls that led to them.

use tensor_kernel_kir::{self as kir};

use super::value::Value;
use super::{Checked, Checker, Reported, items};
use crate::diagnostic::Diagnostic;
use crate::limits;
use crate::source::Span;

const MOST_ERRORS: usize = 200;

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
}
