//! Programs that come as tokens, and what the macro learns of them.

use std::path::Path;

use proc_macro2::{Delimiter, Group, TokenStream};
use quote::quote;
use tensor_kernel_frontend::{Element, ElementType, Program, Type, compile_macro};
use tensor_kernel_kir::DType;

use crate::{kir, result};

fn compile(tokens: TokenStream) -> Program {
    compile_macro(tokens, Path::new(".")).0
}

/// What `macro_rules!` makes of a fragment.
fn fragment(tokens: TokenStream) -> Group {
    Group::new(Delimiter::None, tokens)
}

#[test]
fn fragments_keep_their_meaning() {
    let [visibility, ty, sum, last, range, doc, statement] = [
        quote!(pub(crate)),
        quote!(i64),
        quote!(1 + 2),
        quote!(-1),
        quote!(1..3),
        quote!(doc = " Doc."),
        quote!(let x = [5, 6, 7]),
    ]
    .map(fragment);
    let negative = proc_macro2::Literal::i64_unsuffixed(-4);
    let program = compile(quote! {
        #[#doc]
        #visibility fn main() -> #ty[#sum + 2] {
            #statement;
            [#sum * 2, #last ** 2, x[#last], sum(x[#range]), #negative]
        }
    });
    assert_eq!(result(&program), [6, 1, 7, 13, -4]);
    let header = &program.kernels[0].header;
    assert_eq!((&*header.visibility, &*header.docs[0]), ("pub(crate)", " Doc."));
}

#[test]
fn signatures_survive_errors() {
    let program = compile(quote! {
        pub fn unparsed(x: f32[N]) -> f32 { x + }
        pub fn mistyped(x: f33[N], y: &mut usize) {}
        pub fn sound() {}
    });
    assert_eq!(program.diagnostics.len(), 2);
    let instances: Vec<_> = program.kernels.iter().map(|kernel| kernel.instances.len()).collect();
    assert_eq!(instances, [0, 0, 1]);
    let params: Vec<_> =
        program.kernels[1].params.iter().map(|param| (param.ty.clone(), param.mutable)).collect();
    let usize = Type::Tensor { element: ElementType::Fixed(Element::Usize), rank: 0 };
    assert_eq!(params, [(Type::Unknown, false), (usize, true)]);
}

#[test]
fn structs_are_spread_and_generics_multiplied() {
    let program = compile(quote! {
        struct Net[D, L] { layers: [Layer[D]; L], scale: f32 }
        struct Layer[D] { w: f32[D, D] }
        fn f<T: f32 | f64, U: u8 | i8>(net: Net[D, L], x: T[D], y: U) {}
    });
    let params =
        kir(&program, "f").params.iter().map(|param| (&*param.name, param.rank, param.lists));
    assert!(params.eq([("net.layers.w", 2, 1), ("net.scale", 0, 0), ("x", 1, 0), ("y", 0, 0)]));
    assert_eq!(program.structs[0].fields[0].ty, Type::List(1));
    let types = program.kernels[0]
        .instances
        .iter()
        .map(|instance| [2, 3].map(|at| instance.kir.params[at].dtype));
    use DType::{F32, F64, I8, U8};
    assert!(types.eq([[F32, U8], [F32, I8], [F64, U8], [F64, I8]]));
}

#[test]
fn warnings_can_be_allowed() {
    let warned = |attribute: TokenStream| {
        let program = compile(quote!(#attribute fn f(x: f32) { let (y, _z) = (x, x); abs(x); }));
        program.diagnostics.into_iter().map(|warning| warning.unused_variable).collect::<Vec<_>>()
    };
    assert_eq!(warned(quote!()), [Some("y".into()), None]);
    assert_eq!(warned(quote!(#[allow(dead_code, unused_variables)])), [None]);
    assert_eq!(warned(quote!(#[allow(unused)])), []);
}
