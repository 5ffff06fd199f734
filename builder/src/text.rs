//! Source under construction.

use std::fmt;

use tensor_kernel_frontend::{self as frontend, ast, limits};

use crate::CompileError;

/// Some source, or the first mistake that was made in writing it.
#[derive(Clone, PartialEq)]
pub(crate) struct Text(pub Result<String, CompileError>);

/// Joins the parts, each of which is a [`Text`] or punctuation.
macro_rules! text {
    ($first:expr $(, $part:expr)* $(,)?) => {
        $crate::text::Text::from($first)$(.then($part))*
    };
}
pub(crate) use text;

impl Text {
    pub fn mistake(message: impl fmt::Display) -> Text {
        Text(Err(CompileError::new(message)))
    }

    /// An identifier, which is made raw if it is a keyword.
    pub fn name(name: &str) -> Text {
        match frontend::is_name(name) {
            true => Text(Ok(ast::Name { text: name.into(), span: Default::default() }.to_string())),
            false => Text::mistake(format_args!("{name:?} is not a name")),
        }
    }

    /// A name, `std::name` or `T::MAX`.
    pub fn path(path: &str) -> Text {
        Text::joined(path.splitn(2, "::").map(Text::name), "::")
    }

    /// What the frontend has printed, unless it found errors.
    pub fn printed((text, program): (String, frontend::Program)) -> Text {
        Text(CompileError::of(&program).map(|()| text))
    }

    pub fn joined(parts: impl IntoIterator<Item = Text>, separator: &str) -> Text {
        parts.into_iter().reduce(|all, part| text!(all, separator, part)).unwrap_or_default()
    }

    pub fn list(parts: impl IntoIterator<Item = Text>) -> Text {
        Text::joined(parts, ", ")
    }

    pub fn tuple(parts: Vec<Text>) -> Text {
        let close = if parts.len() == 1 { ",)" } else { ")" };
        text!("(", Text::list(parts), close)
    }

    pub fn then(self, more: impl Into<Text>) -> Text {
        Text(self.0.and_then(|mut text| {
            text += &more.into().0?;
            // An expression that is used twice is written twice, which soon adds up.
            if text.len() as u64 > limits::FILE_BYTES {
                return Err(CompileError::new(format_args!(
                    "the program is larger than the limit of {} MiB; `bind` what is used many times",
                    limits::FILE_BYTES >> 20
                )));
            }
            Ok(text)
        }))
    }

    pub fn push(&mut self, more: Text) {
        *self = std::mem::take(self).then(more);
    }

    /// Lines that each start with a line break, indented within braces.
    pub fn braced(self) -> Text {
        text!("{", Text(self.0.map(|lines| lines.replace('\n', "\n    "))), "\n}")
    }

    pub fn is(&self, source: &str) -> bool {
        self.0.as_deref() == Ok(source)
    }
}

impl Default for Text {
    fn default() -> Text {
        Text(Ok(String::new()))
    }
}

impl From<&str> for Text {
    fn from(source: &str) -> Text {
        Text(Ok(source.to_owned()))
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ok(source) => f.write_str(source),
            Err(error) => error.fmt(f),
        }
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{self}`")
    }
}
