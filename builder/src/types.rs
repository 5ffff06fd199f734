//! Types.

use std::fmt;
use std::str::FromStr;

use crate::items::collect;
use crate::text::{Text, text};
use crate::{CompileError, Expr, Items};

/// A type. Text such as `"f32[N, 3]"` converts to one.
#[derive(Clone, Debug, PartialEq)]
pub struct Type(pub(crate) Text);

impl Type {
    /// `element[a, b, ..]`, which is a scalar if there are no sizes.
    pub fn tensor(element: impl Into<Type>, sizes: impl Items<Expr>) -> Type {
        let (element, sizes) = (element.into().element(), collect(sizes, |size| size.text));
        Type(if sizes.is_empty() { element } else { text!(element, "[", Text::list(sizes), "]") })
    }

    /// `(a, b, ..)`
    pub fn tuple(items: impl Items<Type>) -> Type {
        Type(Text::tuple(collect(items, |item| item.0)))
    }

    /// The source of a type that must be a bare name.
    pub(crate) fn element(self) -> Text {
        match &self.0.0 {
            Ok(source) if !tensor_kernel_frontend::is_name(source) => {
                Text::mistake(format_args!("expected an element type, found `{source}`"))
            }
            _ => self.0,
        }
    }
}

/// A mistake in the text is reported when the program is checked.
impl From<&str> for Type {
    fn from(source: &str) -> Type {
        Type(Text::printed(tensor_kernel_frontend::print_type(source)))
    }
}

impl From<&Type> for Type {
    fn from(ty: &Type) -> Type {
        ty.clone()
    }
}

impl FromStr for Type {
    type Err = CompileError;

    fn from_str(source: &str) -> Result<Type, CompileError> {
        Type::from(source).0.0.map(|source| Type(Text(Ok(source))))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
