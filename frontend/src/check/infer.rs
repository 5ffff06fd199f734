//! Element types that are decided by later use.
//!
//! The checker emits code as it goes, so it must sometimes guess such a type. Each guess is noted.
//! If one turns out wrong, the kernel is checked again, with what was learnt as the new guesses.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::element::{Element, Kinds};
use crate::source::Span;

/// An element type, perhaps not yet known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ty {
    Known(Element),
    Open(u32),
}

/// Names a point of the inlined program in a way that holds from one pass to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Site(u32);

/// A branch or a function's body, and whether it is within index notation.
type Paths = (Span, bool);

#[derive(Clone, Copy)]
enum Link {
    To(Ty),
    Root { kinds: Kinds, prefers_float: bool },
}

struct Variable {
    link: Link,
    site: Site,
    /// What the last pass found.
    hint: Option<Element>,
}

#[derive(Default)]
pub(super) struct Inference {
    variables: Vec<Variable>,
    guesses: Vec<(Ty, Element)>,
    /// How often each span has been met in each call, in this pass.
    visits: FxHashMap<(Site, Span), u32>,
    sites: FxHashMap<(Site, Span, u32), Site>,
    hints: FxHashMap<Site, Element>,
    /// The code whose paths give different shapes, as earlier passes and this one have found.
    varying: FxHashSet<Paths>,
    newly_varying: Vec<Paths>,
}

impl Inference {
    /// The next point at `span` within the call `within`.
    pub fn site(&mut self, within: Site, span: Span) -> Site {
        let visit = self.visits.entry((within, span)).or_default();
        *visit += 1;
        let next = Site(self.sites.len() as u32 + 1);
        *self.sites.entry((within, span, *visit)).or_insert(next)
    }

    pub fn open(&mut self, site: Site, kinds: Kinds, prefers_float: bool) -> Ty {
        let (link, hint) = (Link::Root { kinds, prefers_float }, self.hints.get(&site).copied());
        self.variables.push(Variable { link, site, hint });
        Ty::Open(self.variables.len() as u32 - 1)
    }

    fn root(&self, mut ty: Ty) -> Ty {
        while let Ty::Open(index) = ty
            && let Link::To(next) = self.variables[index as usize].link
        {
            ty = next;
        }
        ty
    }

    fn constraints(&self, ty: Ty) -> (Kinds, bool) {
        match ty {
            Ty::Known(element) => (Kinds::only(element), false),
            Ty::Open(index) => match self.variables[index as usize].link {
                Link::Root { kinds, prefers_float } => (kinds, prefers_float),
                Link::To(_) => self.constraints(self.root(ty)),
            },
        }
    }

    /// The types that `ty` may still become.
    pub fn kinds(&self, ty: Ty) -> Kinds {
        self.constraints(ty).0
    }

    /// Narrows `ty` to `kinds`, unless that would leave nothing.
    pub fn restrict(&mut self, ty: Ty, kinds: Kinds) -> bool {
        let (current, prefers_float) = self.constraints(ty);
        let kinds = current.and(kinds);
        if let (Ty::Open(index), false) = (self.root(ty), kinds.is_empty()) {
            self.variables[index as usize].link = Link::Root { kinds, prefers_float };
        }
        !kinds.is_empty()
    }

    /// Makes two types one, unless they cannot be.
    pub fn unify(&mut self, a: Ty, b: Ty) -> bool {
        let (a, b) = (self.root(a), self.root(b));
        let ((a_kinds, a_float), (b_kinds, b_float)) = (self.constraints(a), self.constraints(b));
        let kinds = a_kinds.and(b_kinds);
        match (a, b) {
            _ if kinds.is_empty() => return false,
            (Ty::Open(a), Ty::Open(b)) if a != b => {
                // Linking to the older keeps the chains of a long sum short.
                let (older, newer) = (a.min(b), a.max(b));
                self.variables[older as usize].link =
                    Link::Root { kinds, prefers_float: a_float || b_float };
                self.variables[newer as usize].link = Link::To(Ty::Open(older));
            }
            (Ty::Open(open), known @ Ty::Known(_)) | (known @ Ty::Known(_), Ty::Open(open)) => {
                self.variables[open as usize].link = Link::To(known);
            }
            _ => {}
        }
        true
    }

    /// What `ty` is if nothing more is learnt.
    fn settled(&self, ty: Ty) -> Element {
        let (kinds, prefers_float) = self.constraints(ty);
        let defaults =
            if prefers_float { [Element::F64, Element::I64] } else { [Element::I64, Element::F64] };
        let mut candidates = defaults.into_iter().chain(Element::all());
        candidates.find(|&element| kinds.contains(element)).unwrap_or(Element::I64)
    }

    /// The type to emit code for.
    pub fn element(&mut self, ty: Ty) -> Element {
        let index = match self.root(ty) {
            Ty::Known(element) => return element,
            Ty::Open(index) => index,
        };
        let hint =
            self.variables[index as usize].hint.filter(|&hint| self.kinds(ty).contains(hint));
        let guess = (Ty::Open(index), hint.unwrap_or_else(|| self.settled(ty)));
        if self.guesses.last() != Some(&guess) {
            self.guesses.push(guess);
        }
        guess.1
    }

    /// How messages name `ty`.
    pub fn describe(&self, ty: Ty) -> String {
        let kinds = self.kinds(ty);
        match self.root(ty) {
            Ty::Known(element) => element.to_string(),
            _ if kinds.is_within(Kinds::FLOAT) => "{float}".into(),
            _ if kinds.is_within(Kinds::INTEGER) => "{integer}".into(),
            _ => "{number}".into(),
        }
    }

    pub fn varies(&self, paths: Paths) -> bool {
        self.varying.contains(&paths)
    }

    pub fn note_varying(&mut self, paths: Paths) {
        self.newly_varying.push(paths);
    }

    /// Ends a pass, and says whether all its guesses were right.
    pub fn finish_pass(&mut self) -> bool {
        let right = self.newly_varying.is_empty()
            && self.guesses.iter().all(|&(ty, guess)| self.settled(ty) == guess);
        self.varying.extend(self.newly_varying.drain(..));
        if !right {
            let found = |(index, variable): (usize, &Variable)| {
                (variable.site, self.settled(Ty::Open(index as u32)))
            };
            self.hints = self.variables.iter().enumerate().map(found).collect();
        }
        self.variables.clear();
        self.guesses.clear();
        self.visits.clear();
        right
    }
}
