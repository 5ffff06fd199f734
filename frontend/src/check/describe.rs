//! How messages speak of sizes, types and values.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{self as kir, Atom, Index};

use super::Checker;
use super::value::{Amount, Value};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::Name;

/// How to speak of sizes.
#[derive(Default)]
pub(super) struct SizeNames<'a> {
    /// The names of the kernel's signature, each with its value and where that came from.
    pub signature: Vec<(&'a Name, Index, String)>,
    pub values: FxHashMap<kir::Value, &'a str>,
    /// What an atom is in terms of a name that was solved from it.
    pub solved: Vec<(Atom, Index)>,
}

impl<'a> Checker<'a> {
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
}
