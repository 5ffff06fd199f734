//! Written types, resolved, and fitting values to them.

use tensor_kernel_kir::{Index, Scalar};

use super::infer::Ty;
use super::items::Namespace;
use super::scope::Context;
use super::solve::Unknowns;
use super::value::{Group, Operand, Tensor, Value};
use super::{Checked, Checker, Reported};
use crate::diagnostic::{Diagnostic, count};
use crate::element::Element;
use crate::source::Span;
use crate::syntax::ast::*;

/// A type with its names looked up. A size that was written `_` is absent.
#[derive(Clone)]
pub(super) enum Layout<'a> {
    /// `param` is the number in KIR, once it is part of a kernel's parameter.
    Tensor {
        ty: Ty,
        sizes: Vec<Option<Index>>,
        param: usize,
    },
    Tuple(Vec<Layout<'a>>),
    Struct(&'a Struct, Vec<Layout<'a>>),
    List {
        length: Option<Index>,
        item: Box<Layout<'a>>,
    },
    Any,
}

type SizeReader<'r, 'a> = &'r mut dyn FnMut(&mut Checker<'a>, &'a Expr) -> Checked<Index>;

impl Layout<'_> {
    /// Whether it is a scalar `usize`, which makes a parameter a size.
    pub fn is_size(&self) -> bool {
        matches!(self, Layout::Tensor { ty: Ty::Known(Element::Usize), sizes, .. } if sizes.is_empty())
    }

    /// Every size in it, depth first.
    pub fn sizes_mut(&mut self) -> Vec<&mut Option<Index>> {
        match self {
            Layout::Tensor { sizes, .. } => sizes.iter_mut().collect(),
            Layout::Tuple(parts) | Layout::Struct(_, parts) => {
                parts.iter_mut().flat_map(Layout::sizes_mut).collect()
            }
            Layout::List { length, item } => {
                std::iter::once(length).chain(item.sizes_mut()).collect()
            }
            Layout::Any => Vec::new(),
        }
    }

    pub fn sizes(&self) -> Vec<Option<Index>> {
        self.clone().sizes_mut().into_iter().map(std::mem::take).collect()
    }
}

impl<'a> Checker<'a> {
    /// A type whose sizes are expressions on the variables in scope.
    pub fn layout(&mut self, ty: &'a Type) -> Checked<Layout<'a>> {
        let mut layout = self.layout_with(ty, &mut |checker, size| {
            let operand = checker.operand(size)?;
            checker.size(&operand)
        })?;
        self.realise_layout(&mut layout, &Unknowns::default())?;
        Ok(layout)
    }

    pub fn layout_with(&mut self, ty: &'a Type, read: SizeReader<'_, 'a>) -> Checked<Layout<'a>> {
        let mut size = |checker: &mut Self, size: &'a Expr| match size.kind {
            ExprKind::Inferred => Ok(None),
            _ => read(checker, size).map(Some),
        };
        match &ty.kind {
            TypeKind::Inferred => Ok(Layout::Any),
            TypeKind::Tuple(items) => {
                Ok(Layout::Tuple(self.all(items, |checker, item| checker.layout_with(item, read))?))
            }
            TypeKind::List { item, length } => {
                let length = size(self, length)?;
                match self.layout_with(item, read)? {
                    item @ Layout::Struct(..) => Ok(Layout::List { length, item: Box::new(item) }),
                    _ => self.fail(
                        Diagnostic::error(ty.span, "only structs can be listed")
                            .help("a tensor type is written like `f32[N]`"),
                    ),
                }
            }
            TypeKind::Named { name, sizes } => {
                let definition = if self.in_library() {
                    None
                } else {
                    self.usable_item(Namespace::Type, &name.text)?
                };
                let sizes = self.all(sizes, size);
                if let Some(Item::Struct(definition)) = definition {
                    return self.struct_layout(definition, sizes?, ty.span);
                }
                let (element, sizes) = (self.element_type(name)?, sizes?);
                if sizes.len() > crate::limits::RANK {
                    self.at(ty.span);
                    self.limit_rank(sizes.len())?;
                }
                Ok(Layout::Tensor { ty: element, sizes, param: 0 })
            }
        }
    }

    pub fn struct_layout(
        &mut self,
        definition: &'a Struct,
        sizes: Vec<Option<Index>>,
        span: Span,
    ) -> Checked<Layout<'a>> {
        let name = &definition.name;
        if sizes.len() != definition.sizes.len() || sizes.contains(&None) {
            let given = sizes.iter().flatten().count();
            let message = format!(
                "`{name}` takes {}, but is given {given}",
                count(definition.sizes.len(), "size", "sizes")
            );
            return self.fail(
                Diagnostic::error(span, message).label(name.span, format!("`{name}` is defined")),
            );
        }
        // The length of a list is asked of a tensor in it, so every struct must hold one.
        let is_plain = |ty: &Type| ty.is_complete() && !matches!(ty.kind, TypeKind::Tuple(_));
        if definition.fields.is_empty()
            || !definition.fields.iter().all(|field| is_plain(&field.ty))
        {
            return self.error(
                name.span,
                "a struct needs fields, each a tensor, a scalar, a struct or a list of structs",
            );
        }
        self.spend(definition.fields.len())?;
        let mut names = Unknowns::fixed(definition.sizes.iter().zip(sizes));
        let fields = self.in_frame(Context::default(), span, |checker| {
            checker.all(&definition.fields, |checker, field| {
                checker.formula_layout(&field.ty, &mut names)
            })
        })?;
        Ok(Layout::Struct(definition, fields))
    }

    pub fn layout_text(&self, layout: &Layout<'a>) -> String {
        let size =
            |size: &Option<Index>| size.as_ref().map_or("_".into(), |size| self.size_text(size));
        match layout {
            Layout::Tensor { ty, sizes, .. } if sizes.is_empty() => self.infer.describe(*ty),
            Layout::Tensor { ty, sizes, .. } => {
                format!(
                    "{}[{}]",
                    self.infer.describe(*ty),
                    sizes.iter().map(size).collect::<Vec<_>>().join(", ")
                )
            }
            Layout::Tuple(items) => format!(
                "({})",
                items.iter().map(|item| self.layout_text(item)).collect::<Vec<_>>().join(", ")
            ),
            Layout::Struct(definition, _) => definition.name.to_string(),
            Layout::List { length, item } => {
                format!("[{}; {}]", self.layout_text(item), size(length))
            }
            Layout::Any => "_".into(),
        }
    }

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

    /// Zeros of the type `layout`, if it is complete.
    pub fn zeros_for(&mut self, layout: &Layout<'a>) -> Option<Value<'a>> {
        match layout {
            Layout::Tensor { ty, sizes, .. } => {
                let (shape, dtype) =
                    (sizes.iter().cloned().collect::<Option<Vec<_>>>()?, self.dtype(*ty));
                let id = self
                    .builder
                    .build_with(&shape, |builder, _| builder.constant(Scalar::from_int(dtype, 0)));
                Some(Tensor { id, ty: *ty }.into())
            }
            Layout::Tuple(parts) => Some(Value::tuple(
                parts.iter().map(|part| self.zeros_for(part)).collect::<Option<_>>()?,
            )),
            _ => None,
        }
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
