//! Fits values to written types.

use super::layout::Layout;
use tensor_kernel_kir::Index;

use super::items::Namespace;
use super::solve::Unknowns;
use super::value::{Group, Operand, Value};
use super::{Checked, Checker, Reported};
use crate::diagnostic::Diagnostic;
use crate::source::Span;
use crate::syntax::ast::*;

impl<'a> Checker<'a> {
    /// The sizes of `value`, in the order of [`Layout::sizes`].
    pub fn sizes_of(&self, value: &Value<'a>) -> Vec<Index> {
        match value {
            Value::Tensor(tensor) => self.shape(*tensor).to_vec(),
            Value::Records(list) => std::iter::once(list.length.clone())
                .chain(list.item.sizes().into_iter().flatten())
                .collect(),
            _ => value
                .group()
                .iter()
                .flat_map(|group| &group.items)
                .flat_map(|item| self.sizes_of(item))
                .collect(),
        }
    }

    /// `operand` as a value of the type `layout`. `what` names it.
    pub fn ascribe(
        &mut self,
        operand: &Operand<'a>,
        layout: &Layout<'a>,
        what: &str,
    ) -> Checked<Value<'a>> {
        let (value, span) = (&operand.value, operand.span);
        let mismatch = |checker: &Self, found: &Value<'a>| {
            format!(
                "{what} should be `{}`, but is {}",
                checker.layout_text(layout),
                checker.describe(found)
            )
        };
        let agree = |checker: &mut Self, found: &Value<'a>| {
            let wanted = layout.sizes().into_iter().zip(checker.sizes_of(found));
            let agreed = wanted.map(|(wanted, size)| {
                let wanted = wanted.unwrap_or_else(|| size.clone());
                checker.at(span);
                checker
                    .agree(&wanted, &size, |checker| mismatch(checker, found) + ": {} is not {}")
                    .map(|()| wanted)
            });
            agreed.collect::<Checked<Vec<_>>>()
        };
        let mut ascribe_parts = |parts: &[Layout<'a>], group: &Group<'a>| {
            let pairs = group.items.iter().zip(parts);
            let what = format!("part of {what}");
            Ok(value.with_items(self.all(pairs, |checker, (item, part)| {
                checker.ascribe(&item.clone().at(span), part, &what)
            })?))
        };
        let mut help = None;
        match (layout, value) {
            (_, Value::Error) => return Err(Reported),
            (Layout::Any, _) | (_, Value::Never) => return Ok(value.clone()),
            (Layout::Tuple(parts), Value::Tuple(group)) if parts.len() == group.items.len() => {
                return ascribe_parts(parts, group);
            }
            (Layout::Struct(wanted, parts), Value::Struct(found, group))
                if std::ptr::eq(*wanted, *found) =>
            {
                return ascribe_parts(parts, group);
            }
            (Layout::List { item, .. }, Value::Records(list))
                if self.layout_text(item) == self.layout_text(&list.item) =>
            {
                return agree(self, value).map(|_| value.clone());
            }
            (Layout::Tensor { ty, .. }, Value::Tensor(tensor))
                if !self.infer.unify(*ty, tensor.ty) =>
            {
                help = Some(format!(
                    "nothing converts implicitly; cast it: `.. as {}`",
                    self.infer.kinds(*ty).typical()
                ));
            }
            (
                Layout::Tensor { ty, sizes, .. },
                Value::Tensor(_) | Value::Size(_) | Value::Float { .. } | Value::List(_),
            ) => {
                let tensor = self.tensor_as(operand, *ty)?;
                if self.rank(tensor) == sizes.len() {
                    let shape =
                        if sizes.is_empty() { Vec::new() } else { agree(self, &tensor.into())? };
                    return Ok(self.broadcast_to(tensor, &shape)?.into());
                }
                help = (self.rank(tensor) == 0)
                    .then(|| "to fill a tensor with it, write `full([..], value)`".into());
            }
            _ => {}
        }
        self.fail(Diagnostic::error(span, mismatch(self, value)).maybe_help(help))
    }

    pub fn struct_literal(
        &mut self,
        name: &Name,
        fields: &'a [(Name, Expr)],
        span: Span,
    ) -> Checked<Value<'a>> {
        let Some(Item::Struct(definition)) = self.usable_item(Namespace::Type, &name.text)? else {
            let error = Diagnostic::error(name.span, format!("cannot find the struct `{name}`"));
            return self.fail(error.suggest(&name.text, self.items.names(Namespace::Type)));
        };
        let written = definition
            .fields
            .iter()
            .map(|field| fields.iter().find(|(name, _)| name.text == field.name.text));
        let Some(written) =
            written.collect::<Option<Vec<_>>>().filter(|written| written.len() == fields.len())
        else {
            let names: Vec<_> =
                definition.fields.iter().map(|field| format!("`{}`", field.name)).collect();
            return self
                .error(span, format!("`{name}` needs exactly the fields {}", names.join(", ")));
        };
        let group = Group::new(self.all(written, |checker, (_, value)| checker.expr(value))?);
        self.limit_group(&group, span)?;
        let (mut unknowns, sizes) = Unknowns::open(&definition.sizes);
        let mut layout = self.struct_layout(definition, sizes, span)?;
        let literal = self.measure(
            &Value::Struct(definition, group).at(span),
            &layout,
            "the struct",
            &mut unknowns,
        )?;
        self.solve(&mut unknowns)?;
        self.realise_layout(&mut layout, &unknowns)?;
        self.ascribe(&literal, &layout, "the struct")
    }
}
