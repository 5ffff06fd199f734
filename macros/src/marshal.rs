//! The bodies of `checked` and `into`: from Rust's values to the words of a call, and back.

use proc_macro2::{Ident, Literal, TokenStream};
use quote::quote;
use tensor_kernel_abi::parameter_words;
use tensor_kernel_frontend::{Kernel, Type};
use tensor_kernel_kir as kir;

use crate::code::{dtype_path, instance_name};
use crate::local;
use crate::types::Types;

/// The name and type of each tensor or scalar in a result, as `into` takes them.
pub(crate) fn outputs(result: &Type) -> Vec<(Ident, &Type)> {
    fn leaves(ty: &Type) -> Vec<&Type> {
        match ty {
            Type::Tuple(items) => items.iter().flat_map(leaves).collect(),
            _ => vec![ty],
        }
    }
    let leaves = leaves(result);
    let name = |n| {
        if leaves.len() == 1 { local("out") } else { local(&format!("out_{n}")) }
    };
    leaves.iter().enumerate().map(|(number, &ty)| (name(number), ty)).collect()
}

/// The way from a parameter to one of its tensors or scalars: the fields that lead to each list, then
/// those that lead from the last list's item.
type Route = Vec<TokenStream>;

pub(crate) struct Marshal<'a> {
    types: &'a Types<'a>,
    kernel: &'a Kernel,
    glue: TokenStream,
    arguments: Ident,
    /// Fills `arguments`.
    fill: TokenStream,
    /// Stores the final values of mutable scalars.
    write_back: TokenStream,
    param_words: usize,
}

impl<'a> Marshal<'a> {
    pub fn new(types: &'a Types<'a>, kernel: &'a Kernel) -> Self {
        let runtime = &types.expansion.runtime;
        let (fill, write_back, arguments) = (quote!(), quote!(), local("arguments"));
        let glue = quote!(#runtime::glue);
        let mut this = Self { types, kernel, glue, arguments, fill, write_back, param_words: 0 };

        // Every instance has the same parameters, but for their element types.
        let mut leaves = kernel.instances[0].kir.params.iter();
        for (param, name) in kernel.params.iter().zip(types.expansion.param_names(kernel)) {
            for (route, leaf) in this.routes(&param.ty).iter().zip(&mut leaves) {
                this.fill.extend(this.add(&name, route, leaf));
                if leaf.mutable && leaf.rank == 0 {
                    let value = this.word(this.param_words);
                    this.write_back.extend(quote!(*#name = #value;));
                }
                this.param_words += parameter_words(leaf.rank, leaf.lists);
            }
        }
        this
    }

    fn routes(&self, ty: &Type) -> Vec<Route> {
        let expansion = self.types.expansion;
        let through = |step: TokenStream, ty| {
            self.routes(ty).into_iter().map(move |mut route| {
                let rest = &route[0];
                route[0] = quote!(.#step #rest);
                route
            })
        };
        match ty {
            Type::Tensor { .. } | Type::Unknown => vec![vec![quote!()]],
            Type::Tuple(items) => {
                let positions = (0..).map(Literal::usize_unsuffixed).map(|number| quote!(#number));
                positions.zip(items).flat_map(|(step, ty)| through(step, ty)).collect()
            }
            Type::Struct(number) => {
                let fields = expansion.program.structs[*number].fields.iter();
                let steps = fields.map(|field| (expansion.ident(&field.name), &field.ty));
                steps.flat_map(|(name, ty)| through(quote!(#name), ty)).collect()
            }
            Type::List(number) => {
                let routes = self.routes(&Type::Struct(*number)).into_iter();
                routes.map(|route| [vec![quote!()], route].concat()).collect()
            }
        }
    }

    /// Adds to the arguments the `leaf` that `route` leads to from the variable `start`.
    fn add(&self, start: &Ident, route: &[TokenStream], leaf: &kir::Param) -> TokenStream {
        let Self { glue, arguments, .. } = self;
        let (fields, rest, name, rank) = (&route[0], &route[1..], &leaf.name, leaf.rank);
        let place = quote!(#start #fields);
        if !rest.is_empty() {
            let (item, words) = (local("item"), parameter_words(rank, rest.len() - 1));
            let add_item = self.add(&item, rest, leaf);
            return quote!(#arguments.list(#place, #words, |#arguments, #item| { #add_item }););
        }
        match (rank, leaf.mutable) {
            (0, false) => quote!(#arguments.scalar(#glue::to_word(#place));),
            (0, true) => quote!(#arguments.scalar(#glue::to_word(*#place));),
            (_, false) => quote!(#arguments.tensor(#name, #rank, #glue::view(&#place));),
            (_, true) => quote!(#arguments.tensor(#name, #rank, #glue::view_mut(#place));),
        }
    }

    /// The scalar in a word of the arguments.
    fn word(&self, position: usize) -> TokenStream {
        let Self { glue, arguments, .. } = self;
        quote!(#glue::from_word(#arguments.word(#position)))
    }

    /// The instance for the caller's type parameters.
    fn instance(&self) -> TokenStream {
        let (glue, expansion) = (&self.glue, self.types.expansion);
        if self.kernel.generics.is_empty() {
            let name = instance_name(0);
            return quote!(#name);
        }
        let generics = self.kernel.generics.iter().map(|generic| expansion.ident(&generic.name));
        let arms = self.kernel.instances.iter().enumerate().map(|(number, instance)| {
            let choices = instance.choices.iter().map(|choice| dtype_path(glue, choice.dtype()));
            let name = instance_name(number);
            quote!((#(#choices,)*) => &#name,)
        });
        quote!((match (#(#glue::dtype::<#generics>(),)*) { #(#arms)* _ => ::core::unreachable!() }))
    }

    /// Makes the call. `tensor_output` gives the `Output` for a tensor. The result is the call, then
    /// each output's name, with its value if it is a scalar.
    fn call(
        &self,
        mut tensor_output: impl FnMut(&Ident, TokenStream, usize) -> TokenStream,
    ) -> (TokenStream, Vec<(Ident, Option<TokenStream>)>) {
        let Self { glue, arguments, fill, write_back, .. } = self;
        let (mut words, mut places, mut values) = (self.param_words, Vec::new(), Vec::new());
        for (name, ty) in outputs(&self.kernel.result) {
            if let Type::Tensor { element, rank: rank @ 1.. } = *ty {
                places.push(tensor_output(&name, self.types.element(element), rank));
                values.push((name, None));
            } else {
                places.push(quote!(#glue::Output::Scalar));
                values.push((name, Some(self.word(words))));
                words += 1;
            }
        }
        let instance = self.instance();
        let call = quote! {
            let mut #arguments = #glue::Arguments::new([0; #words]);
            #fill
            // SAFETY: the words and outputs follow the signature that the code was compiled from.
            unsafe { #instance.call(&mut #arguments, &mut [#(#places),*]) }?;
            #write_back
        };
        (call, values)
    }

    /// The body of `checked`.
    pub fn returning(&self) -> TokenStream {
        fn nest(ty: &Type, leaves: &mut dyn Iterator<Item = TokenStream>) -> Option<TokenStream> {
            let Type::Tuple(items) = ty else {
                return leaves.next();
            };
            let items = items.iter().map(|item| nest(item, leaves));
            Some(quote!((#(#items,)*)))
        }
        let (glue, mut arrays) = (&self.glue, TokenStream::new());
        let (call, values) = self.call(|name, element, rank| {
            arrays.extend(quote! {
                let mut #name: #glue::NewArray<#element, #rank> = ::core::default::Default::default();
            });
            quote!(#name.output())
        });
        let mut values = values.into_iter().map(|(name, scalar)| {
            // SAFETY: the `?` in the call has returned unless the kernel succeeded.
            scalar.unwrap_or_else(|| quote!(unsafe { #name.finish() }))
        });
        let result = nest(&self.kernel.result, &mut values);
        quote!(#arrays #call ::core::result::Result::Ok(#result))
    }

    /// The body of `into`.
    pub fn writing(&self) -> TokenStream {
        let glue = &self.glue;
        let (call, values) = self.call(|name, _, rank| {
            let text = name.to_string();
            quote!(#glue::Output::Given { name: #text, rank: #rank, view: #glue::view_mut(#name) })
        });
        let stores =
            values.into_iter().filter_map(|(name, scalar)| scalar.map(|x| quote!(*#name = #x;)));
        quote!(#call #(#stores)* ::core::result::Result::Ok(()))
    }
}
