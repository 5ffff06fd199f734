//! The bodies of `checked` and `into`: from Rust's values to the words of a call, and back.

use std::ops::Range;

use proc_macro2::{Ident, Literal, TokenStream};
use quote::quote;
use tensor_kernel_abi::parameter_words;
use tensor_kernel_frontend::{Kernel, Type};
use tensor_kernel_kir as kir;

use crate::code::{dtype_path, instance_name};
use crate::local;
use crate::types::{Place, Types};

/// The name and type of each tensor or scalar in a result, as `into` takes them.
pub(crate) fn outputs(result: &Type) -> Vec<(Ident, &Type)> {
    fn leaves(ty: &Type) -> Vec<&Type> {
        match ty {
            Type::Tuple(items) => items.iter().flat_map(leaves).collect(),
            _ => vec![ty],
        }
    }
    let leaves = leaves(result);
    let name = |number| local(&output_name(number, leaves.len()));
    leaves.iter().enumerate().map(|(number, &ty)| (name(number), ty)).collect()
}

pub(crate) fn output_name(number: usize, count: usize) -> String {
    if count == 1 { "out".to_owned() } else { format!("out_{number}") }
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
            let lists = local("lists");
            let place = if self.is_for_gpu() { quote!(&#place[..]) } else { place };
            return quote! {
                #arguments.list(#lists, #place, #words, |#arguments, #lists, #item| {
                    #add_item
                    ::core::result::Result::Ok(())
                })?;
            };
        }
        match (rank, leaf.mutable) {
            (0, false) => quote!(#arguments.scalar(#glue::to_word(#place));),
            (0, true) => quote!(#arguments.scalar(#glue::to_word(*#place));),
            (_, is_mutable) => self.add_tensor(name, rank, &place, is_mutable),
        }
    }

    fn is_for_gpu(&self) -> bool {
        self.types.place == Place::Gpu
    }

    fn add_tensor(
        &self,
        name: &str,
        rank: usize,
        place: &TokenStream,
        is_mutable: bool,
    ) -> TokenStream {
        let (Self { glue, arguments, .. }, call) = (self, local("call"));
        let view = match is_mutable {
            _ if self.is_for_gpu() => quote!(#call.view(#name, &#place)?),
            false => quote!(#glue::view(&#place)),
            true => quote!(#glue::view_mut(#place)),
        };
        quote!(#arguments.tensor(#name, #rank, #view)?;)
    }

    /// The scalar in a word of the arguments.
    fn word(&self, position: usize) -> TokenStream {
        let (glue, words) = (&self.glue, local("words"));
        quote!(#glue::from_word(#words[#position]))
    }

    /// The instance for the caller's type parameters.
    fn instance(&self) -> TokenStream {
        let (glue, expansion) = (&self.glue, self.types.expansion);
        if self.kernel.generics.is_empty() {
            let name = instance_name(0, self.types.place);
            return quote!(&#name);
        }
        let generics = self.kernel.generics.iter().map(|generic| expansion.ident(&generic.name));
        let arms = self.kernel.instances.iter().enumerate().map(|(number, instance)| {
            let choices = instance.choices.iter().map(|choice| dtype_path(glue, choice.dtype()));
            let name = instance_name(number, self.types.place);
            quote!((#(#choices,)*) => &#name,)
        });
        quote!(match (#(#glue::dtype::<#generics>(),)*) { #(#arms)* _ => ::core::unreachable!() })
    }

    /// The name, rank and words of each output.
    fn output_words(&self) -> Vec<(Ident, usize, Range<usize>)> {
        let mut end = self.param_words;
        let outputs = outputs(&self.kernel.result).into_iter().map(|(name, ty)| {
            let rank = if let Type::Tensor { rank, .. } = *ty { rank } else { 0 };
            let start = end;
            end += parameter_words(rank, 0);
            (name, rank, start..end)
        });
        outputs.collect()
    }

    /// Makes the call, after `add_outputs`.
    fn call(&self, add_outputs: &TokenStream) -> TokenStream {
        let Self { glue, arguments, fill, write_back, .. } = self;
        let count = self.output_words().last().map_or(self.param_words, |(.., words)| words.end);
        let [instance, words, lists] = ["instance", "words", "lists"].map(local);
        let chosen = self.instance();
        let has_lists = self.kernel.instances[0].kir.params.iter().any(|param| param.lists > 0);
        let lists = has_lists.then(
            || quote!(let #lists = &mut <#glue::Lists as ::core::default::Default>::default();),
        );
        let (runtime, call) = (&self.types.expansion.runtime, local("call"));
        let (prepare, enter) = match self.types.place {
            Place::Host => (quote!(), quote!(#instance.call)),
            Place::Gpu => (
                quote!(let mut #call = #runtime::cuda::glue::Call::new(#instance);),
                quote!(#call.launch),
            ),
        };
        quote! {
            let (#instance, mut #words) = (#chosen, [0; #count]);
            let #arguments = &mut #glue::Arguments::new(&#instance.description, &mut #words);
            #lists
            #prepare
            #fill
            #add_outputs
            // SAFETY: the words follow the signature that the code was compiled from.
            unsafe { #enter(#arguments) }?;
            #write_back
        }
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
        let (glue, words, call) = (&self.glue, local("words"), self.call(&quote!()));
        let on_gpu = local("call");
        let new_array =
            if self.is_for_gpu() { quote!(#on_gpu.new_array) } else { quote!(#glue::new_array) };
        let mut values = self.output_words().into_iter().map(|(_, rank, Range { start, end })| {
            match rank {
                0 => self.word(start),
                // SAFETY: the `?` in the call has returned unless the kernel succeeded.
                _ => quote!(unsafe { #new_array(&#words[#start..#end]) }),
            }
        });
        let result = nest(&self.kernel.result, &mut values);
        quote!(#call ::core::result::Result::Ok(#result))
    }

    /// The body of `into`.
    pub fn writing(&self) -> TokenStream {
        let arguments = &self.arguments;
        let (mut add_outputs, mut stores) = (TokenStream::new(), TokenStream::new());
        for (name, rank, words) in self.output_words() {
            if rank == 0 {
                let value = self.word(words.start);
                add_outputs.extend(quote!(#arguments.scalar(0);));
                stores.extend(quote!(*#name = #value;));
            } else {
                add_outputs.extend(self.add_tensor(&name.to_string(), rank, &quote!(#name), true));
            }
        }
        let call = self.call(&add_outputs);
        quote!(#call #stores ::core::result::Result::Ok(()))
    }
}
