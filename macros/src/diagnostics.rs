//! Has rustc report the frontend's errors and warnings at the user's tokens.

use proc_macro2::{Ident, TokenStream};
use quote::{quote, quote_spanned};
use tensor_kernel_frontend::Diagnostic;

use crate::Expansion;

impl Expansion {
    pub(crate) fn diagnostic(&self, diagnostic: &Diagnostic) -> TokenStream {
        if diagnostic.is_error() { self.error(diagnostic) } else { self.warning(diagnostic) }
    }

    /// rustc underlines from the first token of the invocation to its last.
    fn error(&self, diagnostic: &Diagnostic) -> TokenStream {
        let message = diagnostic.macro_message(&self.program.sources);
        let [first, last] = self.spans.resolve(&self.program.sources, diagnostic.span);
        let (name, body) =
            (quote_spanned!(first=> ::core::compile_error!), quote_spanned!(last=> { #message }));
        quote!(#name #body)
    }

    /// Stable Rust lets a macro warn only by provoking a lint.
    fn warning(&self, diagnostic: &Diagnostic) -> TokenStream {
        let message = diagnostic.macro_message(&self.program.sources);
        let [first, last] = self.spans.resolve(&self.program.sources, diagnostic.span);
        // rustc can point at the variable itself, unless that is in a `use`d file.
        let is_in_macro = |name: &&String| {
            first.source_text().is_some_and(|text| text.trim_start_matches("r#") == *name)
        };
        if let Some(name) = diagnostic.unused_variable.as_ref().filter(is_in_macro) {
            let name = Ident::new_raw(name, first);
            return quote!(const _: () = { let #name = 0; };);
        }
        let (name, fields) = (Ident::new("Value", first), quote_spanned!(last=> {};));
        quote! {
            const _: () = {
                #[must_use = #message]
                struct Value {}
                #name #fields
            };
        }
    }

    /// Defines `__Unknown`, for types with an error in them. No use of a type that rustc cannot find
    /// raises another error, it reports no missing name in a module that holds a `compile_error!`, and
    /// it shows a repeated error once.
    pub(crate) fn unknown_type(&self) -> Option<TokenStream> {
        let error =
            self.error(self.program.diagnostics.iter().find(|diagnostic| diagnostic.is_error())?);
        Some(quote!(#error pub type __Unknown = __Missing;))
    }
}
