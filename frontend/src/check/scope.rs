//! Frames, variables, and the slots that hold their values.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::infer::{Site, Ty};
use super::layout::Layout;
use super::value::Value;
use super::varying::Paths;
use super::view::Selection;
use super::{Checked, Checker};
use crate::element::Kinds;
use crate::limits;
use crate::source::Span;
use crate::syntax::ast::{Function, Name};

/// What a closure shares with the function that it is written in.
#[derive(Clone, Default)]
pub(super) struct Context<'a> {
    pub function: Option<&'a Function>,
    pub library: bool,
    pub generics: Vec<(&'a str, Ty)>,
}

/// One inlined call.
#[derive(Default)]
pub(super) struct Frame<'a> {
    pub context: Context<'a>,
    pub call: Span,
    pub site: Site,
    pub is_closure: bool,
    /// The declared type of the result.
    pub result: Option<Layout<'a>>,
    /// What happens to the value of each `return`.
    pub returns: Paths,
    /// The function itself, then each loop that is open.
    pub targets: Vec<Target<'a>>,
    /// Targets below this lie outside the current operand, and cannot be jumped to.
    pub reachable: usize,
    bindings: FxHashMap<&'a str, Vec<Binding>>,
    order: Vec<&'a str>,
}

/// Something to jump out of. KIR has no jumps, so a jump sets flags that guard what follows.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub label: Option<&'a Name>,
    pub takes_value: bool,
    /// The slot that says to skip the rest of the body.
    pub skip: usize,
    /// The slot that says not to start another iteration.
    pub stop: usize,
    /// The slot of what `break` or `return` gave.
    pub value: usize,
}

/// A variable, or a part of one.
#[derive(Clone)]
pub(super) struct Place {
    pub slot: usize,
    /// Positions in nested tuples and structs.
    pub fields: Vec<usize>,
    pub selections: Vec<Selection>,
}

#[derive(Clone)]
pub(super) struct Binding {
    pub place: Place,
    pub role: Role,
    pub span: Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Immutable,
    Mutable,
    Parameter,
    /// A `&mut` parameter, whose place is the caller's.
    Lent,
    Size,
    Counter,
    /// An index variable with no range: a position in `Checker::free_variables`.
    Free(usize),
    Captured,
}

impl<'a> Checker<'a> {
    pub fn frame(&self) -> &Frame<'a> {
        self.frames.last().expect("the outermost frame stays")
    }

    pub fn frame_mut(&mut self) -> &mut Frame<'a> {
        self.frames.last_mut().expect("the outermost frame stays")
    }

    pub fn in_library(&self) -> bool {
        self.frame().context.library
    }

    /// Runs `check` in a new frame, which sees none of the variables so far.
    pub fn in_frame<T>(
        &mut self,
        context: Context<'a>,
        call: Span,
        check: impl FnOnce(&mut Self) -> Checked<T>,
    ) -> Checked<T> {
        // Functions cannot recurse by name, but could through a constant or a closure.
        if self.frames.len() > 2 * limits::CALL_DEPTH {
            return self.abort(
                call,
                format!("the call depth is over the limit of {}", limits::CALL_DEPTH),
            );
        }
        let (site, span) = (self.infer.site(self.frame().site, call), self.span);
        self.frames.push(Frame { context, call, site, ..Frame::default() });
        self.push_target(None, true);
        let result = check(self);
        self.frames.pop();
        self.at(span);
        result
    }

    /// Runs `check`, and then forgets the variables that it declared.
    pub fn scoped<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.frame().order.len();
        let result = check(self);
        let frame = self.frame_mut();
        for name in frame.order.drain(mark..) {
            frame.bindings.get_mut(name).and_then(Vec::pop);
        }
        result
    }

    /// A type that later use will decide.
    pub fn open_type(&mut self, span: Span, kinds: Kinds, prefers_float: bool) -> Ty {
        let site = self.infer.site(self.frame().site, span);
        self.infer.open(site, kinds, prefers_float)
    }

    pub fn new_slot(&mut self, value: Value<'a>) -> usize {
        self.slots.push(value);
        self.slots.len() - 1
    }

    pub fn set_slot(&mut self, slot: usize, value: Value<'a>) {
        let earlier = std::mem::replace(&mut self.slots[slot], value);
        self.journal.push((slot, earlier));
    }

    /// Undoes the journal back to `mark`, and gives the latest value of each slot below `limit`
    /// that had changed.
    pub fn undo(&mut self, mark: usize, limit: usize) -> BTreeMap<usize, Value<'a>> {
        let mut changes = BTreeMap::new();
        for (slot, earlier) in self.journal.drain(mark..).rev().filter(|&(slot, _)| slot < limit) {
            let later = std::mem::replace(&mut self.slots[slot], earlier);
            changes.entry(slot).or_insert(later);
        }
        changes
    }

    pub fn declare(&mut self, name: &'a str, span: Span, value: Value<'a>, role: Role) {
        let place =
            Place { slot: self.new_slot(value), fields: Vec::new(), selections: Vec::new() };
        self.bind(name, Binding { place, role, span });
    }

    pub fn bind(&mut self, name: &'a str, binding: Binding) {
        let frame = self.frame_mut();
        frame.bindings.entry(name).or_default().push(binding);
        frame.order.push(name);
    }

    pub fn binding(&self, name: &str) -> Option<&Binding> {
        self.frame().bindings.get(name)?.last()
    }

    pub fn variable_names(&self) -> impl Iterator<Item = &'a str> {
        self.frame().order.iter().copied()
    }

    /// The value that a place selects from.
    pub fn holder(&self, place: &Place) -> &Value<'a> {
        let field =
            |value, &field: &usize| Value::group(value).map_or(value, |group| &group.items[field]);
        place.fields.iter().fold(&self.slots[place.slot], field)
    }
}
