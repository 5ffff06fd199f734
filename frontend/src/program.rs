//! What the frontend hands on: Rust-facing signatures, KIR and diagnostics.

use std::path::PathBuf;

use tensor_kernel_kir as kir;

use crate::diagnostic::Diagnostic;
use crate::element::Element;
use crate::source::Sources;
use crate::syntax::ast::{Header, Name};

/// A checked program. Whatever could be understood is here, even when there are errors.
#[derive(Debug, Default)]
pub struct Program {
    /// The functions that Rust can call, in source order.
    pub kernels: Vec<Kernel>,
    /// The structs, in source order.
    pub structs: Vec<Struct>,
    /// The Rust functions that kernels may call.
    pub externs: Vec<Extern>,
    /// The absolute path of each file that a `use` read.
    pub files: Vec<PathBuf>,
    /// Errors and warnings, in source order.
    pub diagnostics: Vec<Diagnostic>,
    /// What the spans refer to.
    pub sources: Sources,
}

impl Program {
    /// Whether the program is refused.
    pub fn has_errors(&self) -> bool {
        self.diagnostics.iter().any(Diagnostic::is_error)
    }

    /// Each instance of each kernel.
    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.kernels.iter().flat_map(|kernel| &kernel.instances)
    }

    /// The kernel of that name.
    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        self.kernels.iter().find(|kernel| kernel.name.text == name)
    }
}

/// A function whose parameters all have types.
#[derive(Debug)]
pub struct Kernel {
    /// Its docs, attributes and visibility.
    pub header: Header,
    /// Its name.
    pub name: Name,
    /// Its signature as the user wrote it, such as `f(x: f32[N]) -> f32`.
    pub signature: String,
    /// Its type parameters.
    pub generics: Vec<Generic>,
    /// Its parameters.
    pub params: Vec<Param>,
    /// Its result: the empty tuple if it has none.
    pub result: Type,
    /// One for each choice of type parameters, the last varying fastest. None if it has errors.
    pub instances: Vec<Instance>,
}

/// `T: f32 | f64`
#[derive(Clone, Debug)]
pub struct Generic {
    /// `T`
    pub name: Name,
    /// The types that it stands for.
    pub choices: Vec<Element>,
}

/// A kernel at one choice of its type parameters.
///
/// The KIR takes the tensors and scalars of the parameters in the order written, depth first
/// through tuples and structs, and gives those of the result likewise.
#[derive(Debug)]
pub struct Instance {
    /// The type of each type parameter.
    pub choices: Vec<Element>,
    /// The code.
    pub kir: kir::Kernel,
}

/// A parameter of a kernel.
#[derive(Clone, Debug)]
pub struct Param {
    /// Its name.
    pub name: Name,
    /// Its type.
    pub ty: Type,
    /// Whether it is `&mut`, which only a tensor or a scalar can be.
    pub mutable: bool,
}

/// A type, as far as Rust sees it.
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// A tensor, or at rank 0 a scalar.
    Tensor {
        /// The type of its elements.
        element: ElementType,
        /// How many axes it has.
        rank: usize,
    },
    /// A tuple.
    Tuple(Vec<Type>),
    /// An index into [`Program::structs`]. Never part of a result.
    Struct(usize),
    /// A slice of the struct with that index. Never part of a result.
    List(usize),
    /// A type with an error in it.
    Unknown,
}

/// The type of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementType {
    /// One given type.
    Fixed(Element),
    /// An index into [`Kernel::generics`].
    Generic(usize),
}

/// A struct of tensors, scalars, structs and lists of structs.
#[derive(Clone, Debug)]
pub struct Struct {
    /// Its docs, attributes and visibility.
    pub header: Header,
    /// Its name.
    pub name: Name,
    /// Its fields. No struct contains itself.
    pub fields: Vec<Field>,
}

/// A field of a struct.
#[derive(Clone, Debug)]
pub struct Field {
    /// Its docs, attributes and visibility.
    pub header: Header,
    /// Its name.
    pub name: Name,
    /// Its type.
    pub ty: Type,
}

/// `extern fn bessel(x: f64) -> f64;`
#[derive(Clone, Debug)]
pub struct Extern {
    /// The name of the Rust function.
    pub name: Name,
    /// The types of its parameters.
    pub params: Vec<Element>,
    /// The type of its result, if it has one.
    pub result: Option<Element>,
}
