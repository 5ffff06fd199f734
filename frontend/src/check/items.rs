//! The table of a program's items, and what can be told from who mentions whom: recursion, the
//! depth of calls and the size after inlining. Inlining itself would find those too slowly.

use rustc_hash::FxHashMap;

use crate::diagnostic::Diagnostic;
use crate::element::Element;
use crate::load::Unit;
use crate::source::Span;
use crate::syntax::ast::*;
use crate::{library, limits};

/// Roughly what it takes to pass a field and check its sizes.
const FIELD_OPERATIONS: usize = 32;

/// As in Rust, a constant and a function may share a name only in different roles.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Namespace {
    Function,
    Constant,
    Type,
}

pub(super) struct Items<'a> {
    pub all: &'a [Item],
    pub incomplete: bool,
    names: FxHashMap<(Namespace, &'a str), usize>,
    costs: Vec<Progress>,
}

#[derive(Clone, Copy)]
enum Progress {
    Unvisited,
    Open,
    /// It recurses or breaks a limit, or uses something that does. That has been reported.
    Refused,
    Measured {
        depth: usize,
        operations: usize,
    },
}

impl<'a> Items<'a> {
    pub fn new(unit: &'a Unit, diagnostics: &mut Vec<Diagnostic>) -> Self {
        let mut items = Items {
            all: &unit.items,
            incomplete: unit.incomplete,
            names: FxHashMap::default(),
            costs: vec![Progress::Unvisited; unit.items.len()],
        };
        for index in 0..items.all.len() {
            items.define(index, diagnostics);
        }
        for index in 0..items.all.len() {
            items.measure(index, &mut Vec::new(), diagnostics);
        }
        items
    }

    fn define(&mut self, index: usize, diagnostics: &mut Vec<Diagnostic>) {
        let item = &self.all[index];
        let Some(name) = item.name() else { return };
        let spaces: &[_] = match item {
            Item::Function(_) | Item::Extern(_) => &[Namespace::Function],
            Item::Const(_) => &[Namespace::Constant],
            Item::Struct(_) => &[Namespace::Type],
            _ => &[Namespace::Function, Namespace::Constant, Namespace::Type],
        };
        if name.text == "_"
            || matches!(item, Item::Struct(_)) && Element::named(&name.text).is_some()
        {
            diagnostics
                .push(Diagnostic::error(name.span, format!("this item cannot be named `{name}`")));
            return;
        }
        for &space in spaces {
            let first = *self.names.entry((space, &name.text)).or_insert(index);
            if let Some(earlier) =
                self.all[first].name().filter(|_| first != index && spaces.len() == 1)
            {
                let error = Diagnostic::error(name.span, format!("`{name}` is defined twice"));
                diagnostics.push(error.label(earlier.span, "it is first defined"));
            }
        }
    }

    /// The index of the item of that name.
    pub fn find(&self, space: Namespace, name: &str) -> Option<usize> {
        self.names.get(&(space, name)).copied()
    }

    pub fn names(&self, space: Namespace) -> impl Iterator<Item = &'a str> {
        self.names.keys().filter(move |key| key.0 == space).map(|key| key.1)
    }

    /// Whether the item can be inlined in bounded time.
    pub fn is_usable(&self, index: usize) -> bool {
        matches!(self.costs[index], Progress::Measured { .. })
    }

    /// The items that this one mentions, and its own number of operations.
    fn mentions(&self, item: &'a Item) -> (Vec<(usize, Span)>, usize) {
        let (mut names, mut operations) = (Vec::new(), 0);
        // Inside a function a name may be a variable, so only constants are searched for constants.
        let in_constant = matches!(item, Item::Const(_));
        let mut visit = |expr: &'a Expr| {
            operations += expr.own_operations();
            match &expr.kind {
                ExprKind::Call(..) if expr.is_range() => {}
                ExprKind::Call(Path { qualifier: None, name }, _)
                    if self.find(Namespace::Function, &name.text).is_some() =>
                {
                    names.push((Namespace::Function, name));
                }
                ExprKind::Call(path, _) => {
                    operations += library::operations(&path.name.text, false)
                }
                ExprKind::Name(path) if in_constant => {
                    operations += 1;
                    names.push((Namespace::Constant, &path.name));
                }
                _ => {}
            }
        };
        match item {
            Item::Function(function) => {
                let defaults = function.params.iter().flat_map(|param| &param.default);
                defaults.for_each(|default| default.walk(&mut visit));
                function.body.iter().for_each(|body| body.walk(&mut visit));
            }
            Item::Const(constant) => constant.value.walk(&mut visit),
            Item::Struct(structure) => {
                operations = structure.fields.len() * FIELD_OPERATIONS;
                structure.fields.iter().for_each(|field| type_names(&field.ty, &mut names));
            }
            _ => {}
        }
        let found = names
            .iter()
            .filter_map(|(space, name)| Some((self.find(*space, &name.text)?, name.span)));
        (found.collect(), operations)
    }

    fn measure(&mut self, index: usize, path: &mut Vec<usize>, diagnostics: &mut Vec<Diagnostic>) {
        let (Progress::Unvisited, Some(name)) = (self.costs[index], self.all[index].name()) else {
            return;
        };
        if path.len() > limits::CALL_DEPTH {
            // Stop here, or a very long chain would exhaust the stack. The root takes the blame.
            return;
        }
        self.costs[index] = Progress::Open;
        path.push(index);
        let (mentions, mut operations) = self.mentions(&self.all[index]);
        let (mut depth, mut refused) = (0, false);
        for (callee, span) in mentions {
            self.measure(callee, path, diagnostics);
            match self.costs[callee] {
                Progress::Measured { depth: below, operations: more } => {
                    depth = depth.max(below + 1);
                    operations = operations.saturating_add(more);
                    continue;
                }
                Progress::Open => diagnostics.push(self.recursion(callee, span, path)),
                Progress::Unvisited => diagnostics.extend(self.all[path[0]].name().map(too_deep)),
                Progress::Refused => {}
            }
            refused = true;
        }
        path.pop();
        let error = if depth > limits::CALL_DEPTH {
            Some(too_deep(name))
        } else {
            (operations > limits::OPERATIONS).then(|| too_large(name.span))
        };
        self.costs[index] = match refused || error.is_some() {
            true => Progress::Refused,
            false => Progress::Measured { depth, operations },
        };
        diagnostics.extend(error);
    }

    fn recursion(&self, callee: usize, span: Span, path: &[usize]) -> Diagnostic {
        let cycle = path.iter().skip_while(|&&index| index != callee).chain([&callee]);
        let names: Vec<_> = cycle
            .filter_map(|&index| self.all[index].name())
            .map(|name| format!("`{name}`"))
            .collect();
        let (message, help) = match &self.all[callee] {
            Item::Struct(_) => (format!("the struct {} contains itself", names[0]), None),
            Item::Function(Function { name, .. }) => {
                let help = match library::lookup(&name.text, false) {
                    [] => "write a loop instead".into(),
                    _ => format!("the library's function is `std::{name}`"),
                };
                (format!("`{name}` calls itself, and recursion is not supported"), Some(help))
            }
            _ => (format!("the constant {} depends on itself", names[0]), None),
        };
        let mut error = Diagnostic::error(span, message).maybe_help(help);
        error
            .notes
            .extend((names.len() > 2).then(|| format!("the cycle is {}", names.join(" -> "))));
        error
    }
}

fn type_names<'a>(ty: &'a Type, names: &mut Vec<(Namespace, &'a Name)>) {
    match &ty.kind {
        TypeKind::Named { name, .. } => names.push((Namespace::Type, name)),
        TypeKind::Tuple(items) => items.iter().for_each(|item| type_names(item, names)),
        TypeKind::List { item, .. } => type_names(item, names),
        TypeKind::Inferred => {}
    }
}

fn too_deep(name: &Name) -> Diagnostic {
    let limit = limits::CALL_DEPTH;
    Diagnostic::error(
        name.span,
        format!("the call depth under `{name}` is over the limit of {limit}"),
    )
}

pub(super) fn too_large(span: Span) -> Diagnostic {
    let limit = limits::OPERATIONS;
    Diagnostic::error(span, format!("this is over the limit of {limit} operations after inlining"))
        .help("repeat work with a loop, or split it among kernels")
}
