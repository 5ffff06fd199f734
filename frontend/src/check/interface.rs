//! Checks each item of a program, and describes it for Rust.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{self as kir, Builder};

use super::infer::{Inference, Ty};
use super::items::{Items, Namespace};
use super::scope::Context;
use super::solve::Unknowns;
use super::{Checked, Checker, lint};
use crate::diagnostic::Diagnostic;
use crate::element::Element;
use crate::load::Unit;
use crate::program::{self, ElementType, Instance, Program};
use crate::source::{Sources, Span};
use crate::syntax::ast::*;

/// Each pass settles at least the guesses that the one before it exposed; two is usual.
const MOST_PASSES: usize = 16;
const MOST_INSTANCES: usize = 256;

pub(crate) fn check(unit: &Unit, program: &mut Program) {
    let items = Items::new(unit, &mut program.diagnostics);
    // Only the first item of each name counts, so that Rust does not complain of the repeat too.
    let defined = || {
        unit.items.iter().enumerate().filter(|(index, item)| {
            let spaces = [Namespace::Function, Namespace::Constant, Namespace::Type];
            item.name().is_some_and(|name| {
                spaces.iter().any(|&space| items.find(space, &name.text) == Some(*index))
            })
        })
    };
    let structs = defined().filter(|(_, item)| matches!(item, Item::Struct(_)));
    let mut describer = Describer {
        items: &items,
        sources: &program.sources,
        diagnostics: &mut program.diagnostics,
        structs: structs.map(|(index, _)| index).zip(program.structs.len()..).collect(),
    };
    for (index, item) in defined() {
        let usable = items.is_usable(index);
        match item {
            Item::Function(function) => {
                program.kernels.extend(describer.function(function, usable))
            }
            Item::Extern(function) => program.externs.extend(describer.extern_function(function)),
            Item::Struct(definition) => {
                program.structs.push(describer.structure(definition, usable))
            }
            Item::Const(constant) if usable => {
                describer.run(&constant.name, |checker| {
                    let value = checker.constant_value(constant, constant.name.span)?;
                    checker.require_rectangular(&value, constant.value.span).map(|()| Vec::new())
                });
            }
            _ => {}
        }
    }
    if program.has_errors() {
        // What an error cut short looks unused.
        program.diagnostics.retain(Diagnostic::is_error);
    }
}

struct Describer<'a> {
    items: &'a Items<'a>,
    sources: &'a Sources,
    diagnostics: &'a mut Vec<Diagnostic>,
    /// The position in `Program::structs` of each struct item.
    structs: FxHashMap<usize, usize>,
}

impl<'a> Describer<'a> {
    fn error(&mut self, span: Span, message: String) {
        self.diagnostics.push(Diagnostic::error(span, message));
    }

    /// Runs `check` until its guesses at types hold, and gives the KIR if there were no errors.
    fn run(
        &mut self,
        name: &Name,
        check: impl Fn(&mut Checker<'a>) -> Checked<Vec<kir::Value>>,
    ) -> Option<kir::Kernel> {
        let (file, line) =
            self.sources.line(name.span).map_or(("", 0), |(file, line)| (file, line));
        let mut infer = Inference::default();
        for _ in 0..MOST_PASSES {
            let mut checker =
                Checker::new(self.items, self.sources, infer, Builder::new(&name.text, file, line));
            let results = check(&mut checker);
            if checker.infer.finish_pass() || checker.is_exhausted() {
                self.diagnostics.append(&mut checker.diagnostics);
                let results = results.ok().filter(|_| !checker.failed);
                debug_assert!(
                    results.is_some() || self.diagnostics.iter().any(Diagnostic::is_error),
                    "a failure was not reported"
                );
                return results.map(|results| checker.builder.finish(results));
            }
            infer = checker.infer;
        }
        let error = Diagnostic::error(
            name.span,
            format!("cannot infer the types of the literals in `{name}`"),
        );
        self.diagnostics
            .push(error.help("annotate some variables, as in `let mut total: f32 = 0.0;`"));
        None
    }

    fn refuse_repeats<'n>(&mut self, names: impl Iterator<Item = &'n Name>) {
        let mut seen = FxHashSet::default();
        for name in names.filter(|name| name.text != "_" && !seen.insert(&name.text)) {
            self.error(name.span, format!("`{name}` is declared twice"));
        }
    }

    fn rust_type(&self, ty: &Type, generics: &[Generic]) -> program::Type {
        match &ty.kind {
            TypeKind::Tuple(items) => program::Type::Tuple(
                items.iter().map(|item| self.rust_type(item, generics)).collect(),
            ),
            TypeKind::List { item, .. } => match self.rust_type(item, generics) {
                program::Type::Struct(position) => program::Type::List(position),
                _ => program::Type::Unknown,
            },
            TypeKind::Named { name, sizes } => {
                let generic = generics
                    .iter()
                    .position(|generic| generic.name.text == name.text)
                    .map(ElementType::Generic);
                let element =
                    generic.or_else(|| Element::named(&name.text).map(ElementType::Fixed));
                match (self.items.find(Namespace::Type, &name.text), element) {
                    (Some(item), _)
                        if self.items.is_usable(item) && self.structs.contains_key(&item) =>
                    {
                        program::Type::Struct(self.structs[&item])
                    }
                    (None, Some(element)) if sizes.len() <= crate::limits::RANK => {
                        program::Type::Tensor { element, rank: sizes.len() }
                    }
                    _ => program::Type::Unknown,
                }
            }
            TypeKind::Inferred => program::Type::Unknown,
        }
    }

    fn generic(&mut self, generic: &Generic) -> program::Generic {
        self.refuse_repeats(generic.choices.iter());
        let mut choices = Vec::new();
        for choice in &generic.choices {
            match Element::named(&choice.text) {
                Some(element) => choices.extend((!choices.contains(&element)).then_some(element)),
                None => {
                    let error = Diagnostic::error(
                        choice.span,
                        format!("`{choice}` is not an element type"),
                    );
                    self.diagnostics.push(error.help(format!(
                        "list the types that `{}` stands for, as in `f32 | f64`",
                        generic.name
                    )));
                }
            }
        }
        program::Generic { name: generic.name.clone(), choices }
    }

    /// The type of a kernel's result, which Rust must be able to name and own.
    fn result_type(&mut self, ty: &Type, generics: &[Generic]) -> program::Type {
        match (&ty.kind, self.rust_type(ty, generics)) {
            (TypeKind::Tuple(items), _) => {
                return program::Type::Tuple(
                    items.iter().map(|item| self.result_type(item, generics)).collect(),
                );
            }
            (_, program::Type::Struct(_) | program::Type::List(_)) => {
                self.diagnostics.push(
                    Diagnostic::error(ty.span, "a kernel cannot return a struct").help(
                        "return a tuple of its tensors, or drop the `pub` to make it a helper",
                    ),
                );
            }
            _ if !ty.is_complete() => {
                let error = Diagnostic::error(
                    ty.span,
                    "a kernel's result needs an element type and a rank",
                );
                self.diagnostics.push(error.help("only sizes can be inferred, as in `f32[_, _]`"));
            }
            (_, described) => return described,
        }
        program::Type::Unknown
    }

    /// Whether `function` is private and gives or changes a struct, as only a helper can.
    fn is_inner(&self, function: &Function) -> bool {
        fn has_struct(ty: &program::Type) -> bool {
            match ty {
                program::Type::Tuple(items) => items.iter().any(has_struct),
                ty => matches!(ty, program::Type::Struct(_) | program::Type::List(_)),
            }
        }
        let lent = function.params.iter().filter(|param| param.passing == Passing::Lent);
        let mut outputs = lent.flat_map(|param| &param.ty).chain(&function.result);
        function.header.visibility.is_empty()
            && outputs.any(|ty| has_struct(&self.rust_type(ty, &function.generics)))
    }

    fn function(&mut self, function: &'a Function, usable: bool) -> Option<program::Kernel> {
        self.diagnostics.extend(lint::unused_variables(function));
        let reported = self.diagnostics.len();
        self.refuse_repeats(function.params.iter().map(|param| &param.name));
        self.refuse_repeats(function.generics.iter().map(|generic| &generic.name));
        let generics: Vec<_> =
            function.generics.iter().map(|generic| self.generic(generic)).collect();
        if !function.is_kernel() || self.is_inner(function) {
            return None;
        }
        let param = |param: &Param| program::Param {
            name: param.name.clone(),
            ty: param
                .ty
                .as_ref()
                .map_or(program::Type::Unknown, |ty| self.rust_type(ty, &function.generics)),
            mutable: param.passing == Passing::Lent,
        };
        let params = function.params.iter().map(param).collect();
        let result = function.result.as_ref().map_or(program::Type::Tuple(Vec::new()), |ty| {
            self.result_type(ty, &function.generics)
        });
        let is_sound = usable && self.diagnostics.len() == reported;
        Some(program::Kernel {
            header: function.header.clone(),
            name: function.name.clone(),
            signature: function.signature(),
            instances: is_sound
                .then(|| self.instances(function, &generics))
                .flatten()
                .unwrap_or_default(),
            generics,
            params,
            result,
        })
    }

    fn instances(
        &mut self,
        function: &'a Function,
        generics: &[program::Generic],
    ) -> Option<Vec<Instance>> {
        let mut combinations = vec![Vec::new()];
        for generic in generics {
            let extend = |earlier: &Vec<Element>| {
                generic
                    .choices
                    .iter()
                    .map(|&choice| [&earlier[..], &[choice]].concat())
                    .collect::<Vec<_>>()
            };
            combinations = combinations.iter().flat_map(extend).collect();
            if combinations.len() > MOST_INSTANCES {
                self.error(
                    generic.name.span,
                    format!("the type parameters make more than {MOST_INSTANCES} combinations"),
                );
                return None;
            }
        }
        let instance = |choices: Vec<Element>| {
            let chosen =
                || function.generics.iter().map(|generic| &*generic.name.text).zip(&choices);
            let context = Context {
                function: Some(function),
                library: false,
                generics: chosen().map(|(name, &choice)| (name, Ty::Known(choice))).collect(),
            };
            let reported = self.diagnostics.len();
            let kir = self.run(&function.name, |checker| checker.kernel(function, context.clone()));
            for error in
                self.diagnostics[reported..].iter_mut().filter(|diagnostic| diagnostic.is_error())
            {
                error
                    .notes
                    .extend(chosen().map(|(name, choice)| format!("where `{name}` is `{choice}`")));
            }
            Some(Instance { kir: kir?, choices })
        };
        combinations.into_iter().map(instance).collect()
    }

    fn extern_function(&mut self, function: &Function) -> Option<program::Extern> {
        let signature = function.scalar_signature();
        if signature.is_none() {
            self.error(
                function.name.span,
                "the parameters and the result of an `extern` must be scalars of given types"
                    .into(),
            );
        }
        signature.map(|(params, result)| program::Extern {
            name: function.name.clone(),
            params,
            result,
        })
    }

    fn structure(&mut self, definition: &'a Struct, usable: bool) -> program::Struct {
        self.refuse_repeats(definition.fields.iter().map(|field| &field.name));
        self.refuse_repeats(definition.sizes.iter());
        if usable {
            self.run(&definition.name, |checker| {
                checker
                    .struct_layout(
                        definition,
                        Unknowns::open(&definition.sizes).1,
                        definition.name.span,
                    )
                    .map(|_| Vec::new())
            });
        }
        let field = |field: &Field| program::Field {
            header: field.header.clone(),
            name: field.name.clone(),
            ty: self.rust_type(&field.ty, &[]),
        };
        program::Struct {
            header: definition.header.clone(),
            name: definition.name.clone(),
            fields: definition.fields.iter().map(field).collect(),
        }
    }
}
