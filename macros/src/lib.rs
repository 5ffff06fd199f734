//! The procedural macro behind `tensor_kernel::tensor_kernel!`: Rust wrappers around compiled code.
//!
//! A module cannot name items that are local to a function, and the macro may stand in one. So one
//! private module holds the structs and each kernel's module, which are re-exported from it, and
//! reaches the user's `extern` functions through an `impl` outside it.

mod code;
mod cuda;
mod diagnostics;
mod items;
mod kernel;
mod marshal;
mod obtain;
mod surroundings;
mod types;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{format_ident, quote};
use tensor_kernel_abi::Architecture;
use tensor_kernel_frontend::ast::{Header, Name};
use tensor_kernel_frontend::{MacroSpans, Program};
use tensor_kernel_prebuilt::{Compiled, REQUESTS_VARIABLE};

/// Takes the path of the runtime crate, as one token, the name of the target's architecture, and then the
/// user's items.
#[doc(hidden)]
#[proc_macro]
pub fn expand(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let mut input = TokenStream::from(input).into_iter();
    let runtime = input.next();
    let architecture = input.next().and_then(|name| Architecture::from_name(&name.to_string()));
    let (Some(runtime), Some(architecture)) = (runtime, architecture) else {
        return proc_macro::TokenStream::new();
    };
    let crate_root = PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    let input: TokenStream = input.collect();
    let (mut program, spans) = tensor_kernel_frontend::compile_macro(input.clone(), &crate_root);
    let (code, mut tokens) = if surroundings::wants_signatures_only() {
        obtain::answer_prebuild(&mut program, input, &crate_root);
        // Has Cargo check the crate again whenever `tkc prebuild` asks.
        (
            Vec::new(),
            quote!(
                const _: ::core::option::Option<&::core::primitive::str> =
                    ::core::option_env!(#REQUESTS_VARIABLE);
            ),
        )
    } else {
        (obtain::code(&mut program, input, &crate_root, architecture), quote!())
    };
    let module = module_name(&program);
    tokens.extend(Expansion { runtime, architecture, module, program, spans }.tokens(&code));
    tokens.into()
}

/// Differs between any two invocations that can share a scope.
fn module_name(program: &Program) -> Ident {
    let kernels = program.kernels.iter().map(|kernel| (&kernel.name, &kernel.header));
    let structs = program.structs.iter().map(|item| (&item.name, &item.header));
    let mut hasher = DefaultHasher::new();
    for (name, header) in kernels.chain(structs) {
        (&name.text, &header.attributes).hash(&mut hasher);
    }
    format_ident!("kernels_{:016x}", hasher.finish())
}

/// One invocation of the macro.
struct Expansion {
    runtime: TokenTree,
    architecture: Architecture,
    /// The private module.
    module: Ident,
    program: Program,
    spans: MacroSpans,
}

/// An item's part in the private module, and its part in the user's scope.
#[derive(Default)]
struct Parts {
    inside: TokenStream,
    outside: TokenStream,
}

impl Expansion {
    /// `code` has an item for each instance of each kernel, or none.
    fn tokens(&self, mut code: &[Compiled]) -> TokenStream {
        let Self { module, program, .. } = self;
        let mut tokens: TokenStream =
            program.diagnostics.iter().map(|d| self.diagnostic(d)).collect();
        // Including a file is the stable way to have Cargo watch it.
        for path in program.files.iter().filter_map(|path| path.to_str()) {
            tokens.extend(quote!(
                const _: &[::core::primitive::u8] = ::core::include_bytes!(#path);
            ));
        }
        if program.kernels.is_empty() && program.structs.is_empty() {
            return tokens;
        }

        let structs = program.structs.iter().map(|item| self.structure(item));
        let kernels = program.kernels.iter().map(|kernel| {
            self.kernel(
                kernel,
                code.split_off(..kernel.instances.len()).filter(|own| !own.is_empty()),
            )
        });
        let mut private = self.unknown_type().unwrap_or_default();
        private.extend(self.uploaded_structs());
        for Parts { inside, outside } in structs.chain(kernels).chain([self.externs()]) {
            private.extend(inside);
            tokens.extend(outside);
        }
        quote!(#tokens mod #module { #private })
    }

    /// The user's name, at the user's token. It counts as the macro's, which keeps Rust's lints off it.
    fn ident(&self, name: &Name) -> Ident {
        let [span, _] = self.spans.resolve(&self.program.sources, name.span);
        let span = Span::call_site().located_at(span);
        match name.text.as_str() {
            "_" | "crate" | "self" | "Self" | "super" => {
                Ident::new(&format!("{}_", name.text), span)
            }
            text => Ident::new_raw(text, span),
        }
    }
}

/// A name that none of the user's can collide with.
fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

fn parse(text: &str) -> TokenStream {
    text.parse().expect("the text was printed from tokens")
}

/// Whether the text of an attribute starts with `name`.
fn is_attribute(text: &str, name: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').next() == Some(name)
}

/// The attributes that `wanted` accepts.
fn attributes(header: &Header, wanted: impl Fn(&str) -> bool) -> TokenStream {
    let chosen = header.attributes.iter().filter(|text| wanted(text)).map(|text| parse(text));
    quote!(#(#[#chosen])*)
}

/// The `cfg` attributes, which every part of an item needs.
fn conditions(header: &Header) -> TokenStream {
    attributes(header, |text| is_attribute(text, "cfg"))
}

/// An item's docs and attributes, with `summary` as a last paragraph.
fn docs_and_attributes(header: &Header, summary: &str) -> TokenStream {
    let (docs, attributes) = (&header.docs, attributes(header, |_| true));
    quote!(#(#[doc = #docs])* #[doc = ""] #[doc = #summary] #attributes)
}
