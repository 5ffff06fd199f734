//! Why a program was refused.

use std::fmt;
use std::sync::Arc;

use tensor_kernel_frontend as frontend;

/// Why a program was refused. Its text shows each error as rustc would, with the program's lines.
#[derive(Clone, PartialEq, Eq)]
pub struct CompileError(Arc<Details>);

#[derive(PartialEq, Eq)]
struct Details {
    messages: Vec<String>,
    text: String,
}

impl CompileError {
    /// An error that belongs to no line.
    #[doc(hidden)]
    pub fn new(message: impl fmt::Display) -> Self {
        let (messages, text) = (vec![message.to_string()], format!("error: {message}"));
        CompileError(Arc::new(Details { messages, text }))
    }

    /// Fails if `program` has errors.
    pub(crate) fn of(program: &frontend::Program) -> Result<(), Self> {
        let errors = program.diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
        let (messages, texts): (Vec<_>, Vec<_>) = errors
            .map(|error| (error.message.clone(), error.render(&program.sources, false)))
            .unzip();
        match messages.is_empty() {
            true => Ok(()),
            false => Err(CompileError(Arc::new(Details { messages, text: texts.join("\n\n") }))),
        }
    }

    /// The headline of each error, as the macro words it.
    pub fn messages(&self) -> &[String] {
        &self.0.messages
    }
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

/// The same text, since this is what `unwrap` and a failing `main` show.
impl fmt::Debug for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for CompileError {}
