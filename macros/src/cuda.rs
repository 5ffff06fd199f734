//! What the `cuda` feature adds: each kernel's calls on a GPU, and each struct's form there.

use proc_macro2::TokenStream;
use quote::quote;
use tensor_kernel_frontend::{Struct, Type};
use tensor_kernel_kir as kir;

use crate::code::instance_name;
use crate::types::{Place, Role, Types};
use crate::{Expansion, conditions, local};

pub(crate) const IS_ENABLED: bool = cfg!(feature = "cuda");

const NOT_PREBUILT: &str = "its crate was prebuilt for CPUs only; add \"cuda\" to its targets and run \
    `tkc prebuild`, or turn on tensor-kernel's `llvm` feature";

impl Expansion {
    /// A `static` that holds one instance of a kernel for a GPU. It has `code` unless it is for CPUs only,
    /// or was prebuilt for them alone.
    pub(crate) fn cuda_instance(
        &self,
        number: usize,
        kernel: &kir::Kernel,
        code: Option<&[u8]>,
    ) -> TokenStream {
        let runtime = &self.runtime;
        let [on_host, name] = [Place::Host, Place::Gpu].map(|place| instance_name(number, place));
        let (entry, reason) = (local("entry"), kernel.why_cpu_only().unwrap_or(NOT_PREBUILT));
        let entry = code.map_or(quote!(::core::result::Result::Err(#reason)), |code| {
            let function = self.naked_function(&entry, code);
            quote!({ #function ::core::result::Result::Ok(#entry) })
        });
        quote! {
            static #name: #runtime::cuda::glue::Kernel = #runtime::cuda::glue::Kernel {
                description: &#on_host.description,
                entry: #entry,
                identity: #runtime::cuda::glue::Identity::new(),
            };
        }
    }

    /// A module of what the structs become on a GPU, under their own names.
    pub(crate) fn uploaded_structs(&self) -> Option<TokenStream> {
        let structs = self.program.structs.iter().map(|item| self.uploaded_struct(item));
        (IS_ENABLED && !self.program.structs.is_empty())
            .then(|| quote!(pub mod __uploaded { #(#structs)* }))
    }

    fn uploaded_struct(&self, item: &Struct) -> TokenStream {
        let types =
            Types { expansion: self, generics: &[], module: quote!(super), place: Place::Gpu };
        let (runtime, name, conditions) =
            (&self.runtime, self.ident(&item.name), conditions(&item.header));
        let names: Vec<_> = item.fields.iter().map(|field| self.ident(&field.name)).collect();
        let docs = item.fields.iter().map(|field| format!("`{}` on the GPU.", field.name.text));
        let spelled = item.fields.iter().map(|field| types.spell(&field.ty, Role::Field));
        let uploads = item
            .fields
            .iter()
            .zip(&names)
            .map(|(field, name)| self.upload(&field.ty, &quote!(self.#name)));
        let lifetime =
            item.fields.iter().any(|field| self.borrows(&field.ty)).then(|| quote!(<'_>));
        let device = local("device");
        quote! {
            /// An argument for kernels, on a GPU.
            #conditions
            #[derive(Debug)]
            pub struct #name { #(#[doc = #docs] pub #names: #spelled,)* }

            #conditions
            impl #runtime::cuda::Upload for super::#name #lifetime {
                type Uploaded = #name;

                fn upload(&self, #device: &#runtime::cuda::Device) -> ::core::result::Result<#name, #runtime::Error> {
                    let _ = #device;
                    ::core::result::Result::Ok(#name { #(#names: #uploads,)* })
                }
            }
        }
    }

    /// The form on a GPU of the value at `place`.
    fn upload(&self, ty: &Type, place: &TokenStream) -> TokenStream {
        match ty {
            Type::Tensor { rank: 0, .. } | Type::Unknown => place.clone(),
            Type::Tuple(items) => {
                let positions = (0..).map(proc_macro2::Literal::usize_unsuffixed);
                let items = items
                    .iter()
                    .zip(positions)
                    .map(|(item, at)| self.upload(item, &quote!(#place.#at)));
                quote!((#(#items,)*))
            }
            _ => {
                let device = local("device");
                quote!(#device.upload(&#place)?)
            }
        }
    }
}
