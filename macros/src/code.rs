//! Embeds a kernel's machine code with what the host needs to know of it.

use std::fmt::Write;

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use tensor_kernel_abi::{CODE_ALIGNMENT, DType, Piece};
use tensor_kernel_kir as kir;
use tensor_kernel_prebuilt::Compiled;

use crate::Expansion;
use crate::marshal::output_name;
use crate::types::Place;

pub(crate) fn instance_name(number: usize, place: Place) -> Ident {
    match place {
        Place::Host => format_ident!("INSTANCE_{number}"),
        Place::Gpu => format_ident!("GPU_INSTANCE_{number}"),
    }
}

pub(crate) fn dtype_path(glue: &TokenStream, dtype: DType) -> TokenStream {
    let variant = format_ident!("{}", format!("{dtype:?}"));
    quote!(#glue::DType::#variant)
}

impl Expansion {
    /// A `static` that holds one instance of a kernel.
    pub(crate) fn instance(
        &self,
        number: usize,
        kernel: &kir::Kernel,
        code: &Compiled,
    ) -> TokenStream {
        let runtime = &self.runtime;
        let glue = quote!(#runtime::glue);
        let (static_name, name) = (instance_name(number, Place::Host), &kernel.name);
        let sites = code.sites.iter().map(|site| site_tokens(&glue, site));
        let results = kernel.results().iter().enumerate().map(|(number, &result)| {
            let (name, ty) = (output_name(number, kernel.results().len()), kernel.ty(result));
            let (dtype, rank) = (dtype_path(&glue, ty.dtype), ty.rank());
            quote!(#glue::Output { name: #name, dtype: #dtype, rank: #rank })
        });
        let externs = code.externs.iter().map(|name| self.extern_entry(name));
        let variants: Vec<_> = (0..code.cpu.len()).map(|n| format_ident!("variant_{n}")).collect();
        let functions =
            variants.iter().zip(&code.cpu).map(|(name, code)| self.naked_function(name, code));
        let may_use_vnni = code.may_use_vnni;
        quote! {
            static #static_name: #glue::Kernel = {
                #(#functions)*
                #glue::Kernel {
                    description: #glue::Description {
                        name: #name,
                        results: &[#(#results),*],
                        sites: &[#(#sites),*],
                        externs: &[#(#externs),*],
                        print: &#glue::print_line,
                    },
                    variants: [#(#variants),*],
                    may_use_vnni: #may_use_vnni,
                }
            };
        }
    }

    /// An `abi::Entry` that is made of `code`.
    pub(crate) fn naked_function(&self, name: &Ident, code: &[u8]) -> TokenStream {
        let (runtime, convention) = (&self.runtime, self.architecture.convention());
        let (glue, assembly) = (quote!(#runtime::glue), assembly(code));
        quote! {
            #[unsafe(naked)]
            unsafe extern #convention fn #name(_: *mut #glue::Context, _: *mut ::core::primitive::u64) -> #glue::Status {
                ::core::arch::naked_asm!(#assembly)
            }
        }
    }
}

fn site_tokens(glue: &TokenStream, site: &kir::Site) -> TokenStream {
    let kir::Site { file, line, kind, message } = site;
    let kind = kind.map_or(quote!(None), |kind| {
        let variant = format_ident!("{}", format!("{kind:?}"));
        quote!(Some(#glue::FailureKind::#variant))
    });
    let pieces = message.iter().map(|piece| match piece {
        Piece::Text(text) => quote!(#glue::Piece::Text(#text)),
        Piece::Value { dtype, rank } => {
            let dtype = dtype_path(glue, *dtype);
            quote!(#glue::Piece::Value { dtype: #dtype, rank: #rank })
        }
    });
    quote! {
        #glue::Site { file: #file, line: #line, kind: ::core::option::Option::#kind, message: &[#(#pieces),*] }
    }
}

/// Directives that assemble to `bytes`, in the widest numbers so that there are few to parse.
fn assembly(bytes: &[u8]) -> String {
    let mut text = format!(".balign {CODE_ALIGNMENT}");
    for chunk in bytes.chunks(16) {
        let mut number = [0; 16];
        number[..chunk.len()].copy_from_slice(chunk);
        write!(text, "\n.octa {:#x}", u128::from_le_bytes(number))
            .expect("a string takes any text");
    }
    // This aligns the next kernel's symbol. For Mach-O, LLD keeps no other alignment within a function.
    text + &format!("\n.balign {CODE_ALIGNMENT}")
}
