//! The Rust types of parameters, fields and results.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use tensor_kernel_frontend::{Element, ElementType, Generic, Type};

use crate::Expansion;

/// The highest rank that ndarray has a type for.
const HIGHEST_FIXED_RANK: usize = 6;

/// Where a type stands, which decides how its tensors are held.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Parameter,
    MutableParameter,
    Field,
    Result,
}

/// Whose memory holds the tensors.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Host,
    Gpu,
}

/// Spells types for one place in the output.
pub(crate) struct Types<'a> {
    pub expansion: &'a Expansion,
    pub generics: &'a [Generic],
    /// The path from that place to the private module.
    pub module: TokenStream,
    pub place: Place,
}

impl Expansion {
    pub(crate) fn element(&self, element: Element) -> TokenStream {
        let (runtime, name) = (&self.runtime, format_ident!("{}", element.name()));
        if element.dtype().is_half() {
            quote!(#runtime::half::#name)
        } else {
            quote!(::core::primitive::#name)
        }
    }

    /// Whether `test` is true of a part of `ty`, or of a field of a struct that it holds by value.
    pub(crate) fn holds(&self, ty: &Type, test: &dyn Fn(&Type) -> bool) -> bool {
        match ty {
            Type::Tuple(items) => items.iter().any(|item| self.holds(item, test)),
            Type::Struct(number) => {
                self.program.structs[*number].fields.iter().any(|field| self.holds(&field.ty, test))
            }
            _ => test(ty),
        }
    }

    /// Whether a field of this type needs a lifetime.
    pub(crate) fn borrows(&self, ty: &Type) -> bool {
        self.holds(ty, &|part| matches!(part, Type::Tensor { rank: 1.., .. } | Type::List(_)))
    }

    pub(crate) fn is_copy(&self, ty: &Type) -> bool {
        !self.holds(
            ty,
            &|part| matches!(part, Type::Tensor { rank, .. } if *rank > HIGHEST_FIXED_RANK),
        )
    }
}

impl Types<'_> {
    pub fn element(&self, element: ElementType) -> TokenStream {
        match element {
            ElementType::Fixed(element) => self.expansion.element(element),
            ElementType::Generic(number) => {
                let name = self.expansion.ident(&self.generics[number].name);
                quote!(#name)
            }
        }
    }

    pub fn spell(&self, ty: &Type, role: Role) -> TokenStream {
        let runtime = &self.expansion.runtime;
        match *ty {
            Type::Tensor { element, rank: 0 } => {
                let element = self.element(element);
                if role == Role::MutableParameter { quote!(&mut #element) } else { element }
            }
            Type::Tensor { element, rank } => {
                let axes = if rank > HIGHEST_FIXED_RANK { "Dyn".into() } else { rank.to_string() };
                let (element, axes) = (self.element(element), format_ident!("Ix{axes}"));
                let arguments = quote!(#element, #runtime::ndarray::#axes);
                let on_gpu = quote!(#runtime::cuda::CudaArray<#arguments>);
                match role {
                    Role::Parameter if self.place == Place::Gpu => quote!(&#on_gpu),
                    Role::MutableParameter if self.place == Place::Gpu => quote!(&mut #on_gpu),
                    _ if self.place == Place::Gpu => on_gpu,
                    Role::Parameter => quote!(&#runtime::ndarray::ArrayRef<#arguments>),
                    Role::MutableParameter => quote!(&mut #runtime::ndarray::ArrayRef<#arguments>),
                    // This is `ArrayView`, but that alias would make the struct invariant in `'a`.
                    Role::Field => quote! {
                        #runtime::ndarray::ArrayBase<
                            #runtime::ndarray::ViewRepr<&'a #element>, #runtime::ndarray::#axes, #element
                        >
                    },
                    Role::Result => quote!(#runtime::ndarray::Array<#arguments>),
                }
            }
            Type::Tuple(ref items) => {
                let items = items.iter().map(|item| self.spell(item, role));
                quote!((#(#items,)*))
            }
            Type::Struct(number) | Type::List(number) if self.place == Place::Gpu => {
                let (module, name) = (&self.module, &self.expansion.program.structs[number].name);
                let name = self.expansion.ident(name);
                let path = quote!(#module::__uploaded::#name);
                match (ty, role) {
                    (Type::List(_), Role::Field) => quote!(::std::vec::Vec<#path>),
                    (Type::List(_), _) => quote!(&[#path]),
                    (_, Role::Field) => path,
                    _ => quote!(&#path),
                }
            }
            Type::Struct(number) | Type::List(number) => {
                let (module, is_field) = (&self.module, role == Role::Field);
                let name = self.expansion.ident(&self.expansion.program.structs[number].name);
                let lifetime = if is_field { quote!('a) } else { quote!('_) };
                let generics =
                    self.expansion.borrows(&Type::Struct(number)).then(|| quote!(<#lifetime>));
                let path = quote!(#module::#name #generics);
                match ty {
                    Type::List(_) => quote!(&#lifetime [#path]),
                    _ if is_field => path,
                    _ => quote!(&#path),
                }
            }
            Type::Unknown => {
                let module = &self.module;
                quote!(#module::__Unknown)
            }
        }
    }
}
