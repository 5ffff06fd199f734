//! Written types, resolved.

use tensor_kernel_kir::{Index, Scalar};

use super::infer::Ty;
use super::items::Namespace;
use super::scope::Context;
use super::solve::Unknowns;
use super::value::{Tensor, Value};
use super::{Checked, Checker};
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
}
