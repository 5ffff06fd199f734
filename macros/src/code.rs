//! Gets each kernel's machine code, and embeds it with what the host needs to know of it.

use std::fmt::Write;
use std::path::Path;

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use tensor_kernel_abi::{Architecture, CODE_ALIGNMENT, DType, Piece};
use tensor_kernel_frontend::{Diagnostic, Program};
use tensor_kernel_kir as kir;

use crate::marshal::output_name;
use crate::types::Place;
use crate::{Expansion, surroundings};

/// One instance's code.
#[derive(Clone)]
pub(crate) struct Variants {
    /// For each instruction set, from the oldest.
    cpu: Vec<Vec<u8>>,
    /// For a GPU, if that is asked for and can run it.
    pub gpu: Option<Vec<u8>>,
}

/// The code of each instance of each kernel. There is none if none is needed, or if there are errors,
/// which this may add to.
pub(crate) fn generate(
    program: &mut Program,
    crate_root: &Path,
    architecture: Architecture,
) -> Vec<Vec<Variants>> {
    if program.has_errors() || surroundings::wants_signatures_only() {
        return Vec::new();
    }
    let mut results = compile(program, crate_root, architecture).into_iter();
    let mut code = Vec::new();
    for kernel in &program.kernels {
        let results: Vec<_> = results.by_ref().take(kernel.instances.len()).collect();
        match results.into_iter().collect() {
            Ok(instances) => code.push(instances),
            Err(reason) => program.diagnostics.push(Diagnostic::error(kernel.name.span, reason)),
        }
    }
    if program.has_errors() { Vec::new() } else { code }
}

#[cfg(feature = "llvm")]
fn compile(
    program: &mut Program,
    crate_root: &Path,
    architecture: Architecture,
) -> Vec<Result<Variants, String>> {
    use tensor_kernel_compiler::{Cache, TUNING_FILE, Target, Tuning, compile_all};
    let instances = program.kernels.iter().flat_map(|kernel| &kernel.instances);
    let kernels = &instances.map(|instance| &instance.kir).collect::<Vec<_>>();
    let path = crate_root.join(TUNING_FILE);
    let (options, cache) = match Tuning::read(&path) {
        Ok(tuning) => (tuning, Cache::from_environment()),
        Err(reason) => return vec![Err(reason); kernels.len()],
    };
    program.files.extend(std::path::absolute(path).ok().filter(|path| path.is_file()));
    let is_for_gpu =
        |kernel: &&kir::Kernel| crate::cuda::IS_ENABLED && kernel.why_cpu_only().is_none();
    let for_gpu: Vec<_> = kernels.iter().copied().filter(is_for_gpu).collect();
    let mut for_gpu =
        compile_all(&for_gpu, &[Target::gpu(architecture)], &options, cache.as_ref()).into_iter();
    let for_cpu = compile_all(kernels, Target::variants(architecture), &options, cache.as_ref());
    let variants = kernels.iter().zip(for_cpu).map(|(kernel, cpu)| {
        let gpu = is_for_gpu(kernel).then(|| for_gpu.next()).flatten().transpose();
        let both =
            cpu.and_then(|cpu| Ok(Variants { cpu, gpu: gpu?.and_then(|mut only| only.pop()) }));
        both.map_err(|fault| fault.to_string())
    });
    variants.collect()
}

#[cfg(not(feature = "llvm"))]
fn compile(program: &mut Program, _: &Path, _: Architecture) -> Vec<Result<Variants, String>> {
    let reason = "compiling a kernel needs tensor-kernel's `llvm` feature, which is turned off";
    vec![Err(reason.to_owned()); program.kernels.iter().map(|kernel| kernel.instances.len()).sum()]
}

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
        code: &Variants,
    ) -> TokenStream {
        let runtime = &self.runtime;
        let glue = quote!(#runtime::glue);
        let (static_name, name) = (instance_name(number, Place::Host), &kernel.name);
        let sites = kernel.sites.iter().map(|site| site_tokens(&glue, site));
        let results = kernel.results().iter().enumerate().map(|(number, &result)| {
            let (name, ty) = (output_name(number, kernel.results().len()), kernel.ty(result));
            let (dtype, rank) = (dtype_path(&glue, ty.dtype), ty.rank());
            quote!(#glue::Output { name: #name, dtype: #dtype, rank: #rank })
        });
        let externs = kernel.externs.iter().map(|name| self.extern_entry(name));
        let variants: Vec<_> = (0..code.cpu.len()).map(|n| format_ident!("variant_{n}")).collect();
        let functions =
            variants.iter().zip(&code.cpu).map(|(name, code)| self.naked_function(name, code));
        let may_use_vnni = kernel.may_sum_narrow_products();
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
    text
}
