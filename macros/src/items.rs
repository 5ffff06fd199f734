//! Structs, and the way to the user's `extern` functions.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use tensor_kernel_frontend::{Extern, Struct};

use crate::types::{Place, Role, Types};
use crate::{Expansion, Parts, conditions, docs_and_attributes, is_attribute, local, parse};

impl Expansion {
    pub(crate) fn structure(&self, item: &Struct) -> Parts {
        let types =
            Types { expansion: self, generics: &[], module: quote!(self), place: Place::Host };
        let fields = item.fields.iter().map(|field| {
            let summary = format!("`{}` in a kernel.", field.name.text);
            let header = docs_and_attributes(&field.header, &summary);
            let (name, ty) = (self.ident(&field.name), types.spell(&field.ty, Role::Field));
            quote!(#header pub #name: #ty)
        });
        let lifetime =
            item.fields.iter().any(|field| self.borrows(&field.ty)).then(|| quote!(<'a>));
        let copy = item.fields.iter().all(|field| self.is_copy(&field.ty)).then(|| quote!(Copy));
        let has_derives = item.header.attributes.iter().any(|text| is_attribute(text, "derive"));
        let derives = (!has_derives).then(|| quote!(#[derive(Clone, Debug, #copy)]));
        let header = docs_and_attributes(&item.header, "An argument for kernels.");
        let (module, name) = (&self.module, self.ident(&item.name));
        let (conditions, visibility) = (conditions(&item.header), parse(&item.header.visibility));
        Parts {
            inside: quote!(#header #derives pub struct #name #lifetime { #(#fields,)* }),
            outside: quote!(#conditions #visibility use #module::#name;),
        }
    }

    pub(crate) fn externs(&self) -> Parts {
        if self.program.externs.is_empty() {
            return Parts::default();
        }
        let module = &self.module;
        let functions = self.program.externs.iter().map(|function| self.forward(function));
        let names = self.program.externs.iter().map(|function| self.ident(&function.name));
        Parts {
            inside: quote!(
                pub(super) struct __Externs;
            ),
            outside: quote! {
                impl #module::__Externs { #(#functions)* }
                // Keeps the user's functions from seeming dead when no code is generated.
                const _: () = { #(let _ = #module::__Externs::#names;)* };
            },
        }
    }

    /// Calls the user's function from safe code, with the declared types.
    fn forward(&self, function: &Extern) -> TokenStream {
        let [span, _] = self.spans.resolve(&self.program.sources, function.name.span);
        let (name, mut callee) = (self.ident(&function.name), self.ident(&function.name));
        callee.set_span(span);
        let params: Vec<_> = (0..function.params.len())
            .map(|n| Ident::new(&format!("x{n}"), Span::mixed_site().located_at(span)))
            .collect();
        let types = function.params.iter().map(|&element| self.element(element));
        let result = function.result.map(|element| self.element(element)).into_iter();
        let call = quote_spanned!(span=> #callee(#(#params),*));
        quote!(#[inline] fn #name(#(#params: #types),*) #(-> #result)* { #call })
    }

    /// The `glue::Extern` for the function of this name, as a kernel's module spells it.
    pub(crate) fn extern_entry(&self, name: &str) -> TokenStream {
        let function = self.program.externs.iter().find(|function| function.name.text == name);
        let function = function.expect("a kernel calls only declared externs");
        let (runtime, name, words) = (&self.runtime, self.ident(&function.name), local("words"));
        let (arity, positions) = (function.params.len(), 0..function.params.len());
        let call =
            quote!(super::__Externs::#name(#(#runtime::glue::from_word(#words[#positions])),*));
        let body = match function.result {
            Some(_) => quote!(#runtime::glue::to_word(#call)),
            None => quote!({ #call; 0 }),
        };
        quote!(#runtime::glue::Extern { arity: #arity, call: &|#words| #body })
    }
}
