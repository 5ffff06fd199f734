//! A kernel's function and module.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use tensor_kernel_abi::DType;
use tensor_kernel_frontend::{Element, Generic, Kernel, Type};
use tensor_kernel_prebuilt::Compiled;

use crate::marshal::{Marshal, outputs};
use crate::types::{Place, Role, Types};
use crate::{Expansion, Parts, conditions, cuda, docs_and_attributes, is_attribute, local, parse};

impl Expansion {
    /// `code` has an item for each instance, unless the kernel is only being checked.
    pub(crate) fn kernel(&self, kernel: &Kernel, code: Option<&[Compiled]>) -> Parts {
        let (runtime, module, name) = (&self.runtime, &self.module, self.ident(&kernel.name));
        let (header, text) = (&kernel.header, &kernel.name.text);
        let (conditions, visibility) = (conditions(header), parse(&header.visibility));
        let names = self.param_names(kernel);

        let types = Types {
            expansion: self,
            generics: &kernel.generics,
            module: quote!(#module),
            place: Place::Host,
        };
        let (generics, params) = self.signature(kernel, &types, &quote!(#module::#name));
        let result = (kernel.result != Type::Tuple(Vec::new()))
            .then(|| types.spell(&kernel.result, Role::Result));
        let result = result.into_iter();
        let type_names = kernel.generics.iter().map(|generic| self.ident(&generic.name));
        let signature = kernel.signature.split_whitespace().collect::<Vec<_>>().join(" ");
        let summary = format!(
            "The kernel `` {signature} ``.\n\n# Panics\n\nWhere `{text}::checked` returns an error."
        );
        let docs = docs_and_attributes(header, &summary);
        let unless_given = |name: &str| {
            let is_given = header.attributes.iter().any(|text| is_attribute(text, name));
            (!is_given).then(|| parse(&format!("#[{name}]")))
        };
        let (inline, track_caller) = (unless_given("inline"), unless_given("track_caller"));
        // The shape of a signature is the kernel's business.
        let lints = quote!(#[allow(clippy::too_many_arguments, clippy::type_complexity)]);
        let outside = quote! {
            #docs #inline #track_caller #lints
            #visibility fn #name #generics(#(#params),*) #(-> #result)* {
                #runtime::glue::or_panic(#module::#name::checked::<#(#type_names),*>(#(#names),*))
            }
            #conditions #visibility use #module::#name;
        };

        let docs = format!("Other ways to call the kernel `{text}`.");
        let (bounds, mut calls) =
            (self.custom_bounds(kernel), self.calls(kernel, Place::Host, code.is_some()));
        calls.extend(cuda::IS_ENABLED.then(|| self.calls(kernel, Place::Gpu, code.is_some())));
        let instances = kernel.instances.iter().zip(code.unwrap_or_default()).enumerate();
        let instances = instances.map(|(number, (instance, code))| {
            let mut tokens = self.instance(number, &instance.kir, code);
            tokens.extend(
                cuda::IS_ENABLED
                    .then(|| self.cuda_instance(number, &instance.kir, code.gpu.as_deref())),
            );
            tokens
        });
        let inside = quote!(#[doc = #docs] #conditions #lints pub mod #name { #bounds #calls #(#instances)* });
        Parts { inside, outside }
    }

    /// `checked` and `into`, or `cuda` and `cuda_into`.
    fn calls(&self, kernel: &Kernel, place: Place, has_code: bool) -> TokenStream {
        let runtime = &self.runtime;
        let types =
            Types { expansion: self, generics: &kernel.generics, module: quote!(super), place };
        let (generics, params) = self.signature(kernel, &types, &quote!(self));
        let result = types.spell(&kernel.result, Role::Result);
        let outputs = outputs(&kernel.result);
        let output_params = outputs.iter().map(|(name, ty)| {
            let ty = types.spell(ty, Role::MutableParameter);
            quote!(#name: #ty)
        });
        let [checked, into] = if has_code {
            let marshal = Marshal::new(&types, kernel);
            [marshal.returning(), marshal.writing()]
        } else {
            [(); 2].map(|()| quote!(#runtime::glue::tensor_kernel_was_expanded_without_code()))
        };
        if place == Place::Gpu {
            return quote! {
                /// Launches the kernel on the GPU that holds its arguments, and returns its result.
                ///
                /// # Errors
                ///
                /// On a wrong shape or a failed allocation. An error that depends on the elements of
                /// a tensor comes from the next `synchronize` or `download`, unless the call must wait.
                pub fn cuda #generics(#(#params),*) -> ::core::result::Result<#result, #runtime::Error> {
                    #checked
                }

                /// Launches the kernel on a GPU, to write each result through the `&mut` that is given for it.
                ///
                /// # Errors
                ///
                /// As `cuda`, and if an output does not have the shape of its result.
                pub fn cuda_into #generics(#(#params,)* #(#output_params),*) -> ::core::result::Result<(), #runtime::Error> {
                    #into
                }
            };
        }
        quote! {
            /// Runs the kernel, and returns its result.
            ///
            /// # Errors
            ///
            /// On a wrong shape, an index out of range, a division by zero, a failed `assert` or a
            /// failed allocation.
            #[inline]
            pub fn checked #generics(#(#params),*) -> ::core::result::Result<#result, #runtime::Error> {
                #checked
            }

            /// Runs the kernel, and writes each result through the `&mut` that is given for it.
            ///
            /// # Errors
            ///
            /// As `checked`, and if an output does not have the shape of its result.
            #[inline]
            pub fn into #generics(#(#params,)* #(#output_params),*) -> ::core::result::Result<(), #runtime::Error> {
                #into
            }
        }
    }

    pub(crate) fn param_names(&self, kernel: &Kernel) -> Vec<Ident> {
        let names = kernel.params.iter().enumerate().map(|(number, param)| {
            let text = &param.name.text;
            let is_repeat = kernel.params[..number].iter().any(|p| p.name.text == *text);
            // Rust would take `N` for the user's constant of that name, if there is one.
            match is_repeat || text.starts_with(char::is_uppercase) {
                true => local(&format!("argument_{number}")),
                false => self.ident(&param.name),
            }
        });
        names.collect()
    }

    /// The type parameters and the parameters. `own_module` is the path of the kernel's module.
    fn signature(
        &self,
        kernel: &Kernel,
        types: &Types,
        own_module: &TokenStream,
    ) -> (TokenStream, Vec<TokenStream>) {
        let runtime = &self.runtime;
        let generics = kernel.generics.iter().map(|generic| {
            let name = self.ident(&generic.name);
            match custom_bound(kernel, generic) {
                Some(bound) => quote!(#name: #own_module::#bound),
                None => quote!(#name: #runtime::Float),
            }
        });
        let params = kernel.params.iter().zip(self.param_names(kernel)).map(|(param, name)| {
            let role = if param.mutable { Role::MutableParameter } else { Role::Parameter };
            let ty = types.spell(&param.ty, role);
            quote!(#name: #ty)
        });
        (quote!(<#(#generics),*>), params.collect())
    }

    /// A sealed trait for each list of types that is not `f32 | f64`.
    fn custom_bounds(&self, kernel: &Kernel) -> TokenStream {
        let runtime = &self.runtime;
        let (mut defined, mut public, mut sealed) =
            (Vec::new(), TokenStream::new(), TokenStream::new());
        for generic in &kernel.generics {
            let Some(bound) =
                custom_bound(kernel, generic).filter(|bound| !defined.contains(bound))
            else {
                continue;
            };
            let names: Vec<_> =
                generic.choices.iter().map(|choice| format!("`{choice}`")).collect();
            let docs = format!("A type that this kernel is compiled for: {}.", names.join(", "));
            let choices: Vec<_> =
                generic.choices.iter().map(|&choice| self.element(choice)).collect();
            sealed.extend(quote!(pub trait #bound {} #(impl #bound for #choices {})*));
            public.extend(quote! {
                #[doc = #docs]
                pub trait #bound: #runtime::Element + sealed::#bound {}
                #(impl #bound for #choices {})*
            });
            defined.push(bound);
        }
        if defined.is_empty() { public } else { quote!(#public mod sealed { #sealed }) }
    }
}

/// `Element` for the first list of types that is not `f32 | f64`, and `ElementU` for a later `U`'s.
fn custom_bound(kernel: &Kernel, generic: &Generic) -> Option<Ident> {
    let same = |a: &[Element], b: &[Element]| a.len() == b.len() && a.iter().all(|x| b.contains(x));
    let is_custom = |g: &&Generic| !same(&g.choices, &[DType::F32, DType::F64].map(Element::Plain));
    let generic = Some(generic).filter(is_custom)?;
    let first = kernel.generics.iter().find(is_custom)?;
    let suffix = if same(&first.choices, &generic.choices) { "" } else { &generic.name.text };
    Some(format_ident!("Element{suffix}"))
}
