//! Checks types and shapes, and emits KIR in the same walk.
//!
//! The walk is an evaluation at compile time: an expression gives a [`value::Value`], which may be
//! a literal that has no type yet, a size, or a KIR tensor. Calls are inlined by walking the callee.

mod arguments;
mod ascribe;
mod assign;
mod block;
mod branch;
mod call;
mod convert;
mod describe;
mod entry;
mod expr;
mod free_variable;
mod habits;
mod infer;
mod inline;
mod interface;
mod intrinsics;
mod items;
mod jump;
mod layout;
mod lint;
mod literal;
mod loops;
mod names;
mod nest;
mod notation;
mod operators;
mod parallel;
mod place;
mod power;
mod ragged;
mod report;
mod require;
mod scope;
mod size;
mod size_arithmetic;
mod solve;
mod subscript;
mod value;
mod varying;
mod view;

use rustc_hash::FxHashSet;
use tensor_kernel_kir::Builder;

use self::describe::SizeNames;
use self::free_variable::FreeVariable;
use self::infer::Inference;
pub(crate) use self::interface::check;
use self::items::Items;
use self::scope::Frame;
use self::value::Value;
use crate::diagnostic::Diagnostic;
use crate::source::{Sources, Span};
use crate::syntax::ast::Expr;

/// An error has been recorded, or was a consequence of one that has.
#[derive(Clone, Copy, Debug)]
struct Reported;

type Checked<T> = Result<T, Reported>;

/// One pass over one kernel.
struct Checker<'a> {
    items: &'a Items<'a>,
    sources: &'a Sources,
    infer: Inference,
    builder: Builder,
    diagnostics: Vec<Diagnostic>,
    reported: FxHashSet<(Span, String)>,
    failed: bool,

    /// The calls being inlined, outermost first.
    frames: Vec<Frame<'a>>,
    /// The current value of every variable of every frame.
    slots: Vec<Value<'a>>,
    /// Each assignment so far, as a slot and its earlier value, so that a branch can be undone.
    journal: Vec<(usize, Value<'a>)>,
    free_variables: Vec<FreeVariable>,
    /// Operands that may jump, and so were computed before the expression around them.
    computed: Vec<(&'a Expr, Value<'a>)>,
    surroundings: Surroundings,

    /// The user's tokens that are being checked. Inside the library, those of the call.
    span: Span,
    /// The span that was current from each KIR value on.
    origins: Vec<(usize, Span)>,
    size_names: SizeNames<'a>,
    operations: usize,
    depth: usize,
}

/// What encloses the code being checked, across calls.
#[derive(Clone, Copy, Default)]
struct Surroundings {
    /// Slots below this lie outside the enclosing index notation, and cannot be assigned.
    frozen: usize,
    /// The first KIR value of that notation.
    notation_from: Option<usize>,
    /// In a branch that is known not to run, where sizes and indices need not make sense.
    dead: bool,
    /// In code that is run only to find out some sizes, and so must not print.
    is_rehearsal: bool,
    in_loop: bool,
    /// The first KIR value of the outermost `#[parallel]` loop.
    parallel_from: Option<usize>,
    /// In the second attempt at a `#[parallel]` loop: the first KIR value of that loop.
    exacting_from: Option<usize>,
}

impl<'a> Checker<'a> {
    fn new(items: &'a Items<'a>, sources: &'a Sources, infer: Inference, builder: Builder) -> Self {
        Checker {
            items,
            sources,
            infer,
            builder,
            diagnostics: Vec::new(),
            reported: FxHashSet::default(),
            failed: false,
            frames: vec![Frame::default()],
            slots: Vec::new(),
            journal: Vec::new(),
            free_variables: Vec::new(),
            computed: Vec::new(),
            surroundings: Surroundings::default(),
            span: Span::default(),
            origins: Vec::new(),
            size_names: SizeNames::default(),
            operations: 0,
            depth: 0,
        }
    }

    /// Runs `check` in changed surroundings.
    fn surrounded<T>(
        &mut self,
        change: impl FnOnce(&mut Surroundings),
        check: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = self.surroundings;
        change(&mut self.surroundings);
        let result = check(self);
        self.surroundings = outer;
        result
    }

    /// Checks every one of `inputs`, so that independent errors are all reported.
    fn all<I, T>(
        &mut self,
        inputs: impl IntoIterator<Item = I>,
        mut check: impl FnMut(&mut Self, I) -> Checked<T>,
    ) -> Checked<Vec<T>> {
        let (mut outputs, mut outcome) = (Vec::new(), Ok(()));
        for input in inputs {
            match check(self, input) {
                Ok(output) => outputs.push(output),
                Err(reported) => outcome = Err(reported),
            }
        }
        outcome.map(|()| outputs)
    }
}
