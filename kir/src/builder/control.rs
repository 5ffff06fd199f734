//! Regions, branches, loops and checks.

use super::{Builder, Scope};
use crate::{
    Binary, Compare, Condition, DType, Index, IndexOp, Loop, Op, Region, SiteId, Type, Unary, Value,
};

impl Builder {
    /// Begins a region with no parameters yet.
    pub fn open(&mut self) {
        self.scopes.push(Scope { facts_mark: self.facts.mark(), ..Scope::default() });
    }

    /// Gives the innermost open region one more parameter.
    pub fn add_region_param(&mut self, ty: Type) -> Value {
        let value = self.new_value(ty);
        self.scope().region.params.push(value);
        value
    }

    /// Gives the innermost open region one more parameter, which counts through `0..extent`.
    pub fn add_counter(&mut self, extent: &Index) -> Index {
        let counter = self.add_region_param(Type::scalar(DType::I64));
        self.facts.assume_counter(counter, extent);
        counter.into()
    }

    /// Begins the region of a [`crate::Nest`], and returns its point.
    pub fn open_nest(&mut self, extents: &[Index]) -> Vec<Index> {
        self.open();
        extents.iter().map(|extent| self.add_counter(extent)).collect()
    }

    /// Begins the side of an `If` that runs when `condition` is `truth`.
    pub fn open_branch(&mut self, condition: Value, truth: bool) {
        self.open();
        self.assume(condition, truth);
    }

    /// Begins the region of a [`Loop`], and returns its counter and carried values. More can be
    /// carried by [`Builder::add_region_param`].
    pub fn open_loop(&mut self, extent: Option<&Index>, initial: &[Value]) -> (Index, Vec<Value>) {
        self.open();
        let counter = match extent {
            Some(extent) => self.add_counter(extent),
            None => self.add_region_param(Type::scalar(DType::I64)).into(),
        };
        let carried = initial.iter().map(|&value| self.add_region_param(self.ty(value).clone()));
        (counter, carried.collect())
    }

    /// Ends the innermost region.
    pub fn close(&mut self, results: Vec<Value>) -> Region {
        let scope = self.scopes.pop().expect("a region is open");
        self.facts.forget(scope.facts_mark);
        for op in &scope.available {
            self.available.remove(op);
        }
        for value in &scope.truths {
            self.truths.remove(value);
        }
        for check in &scope.checked {
            self.checked.remove(check);
        }
        Region { results, ..scope.region }
    }

    /// How many regions are open, counting the kernel's own.
    pub fn depth(&self) -> usize {
        self.scopes.len()
    }

    /// See [`Op::If`]. The results have the types that `then` yields, whose shapes must mention
    /// only values that are visible here.
    pub fn branch(&mut self, condition: Value, then: Region, otherwise: Region) -> Vec<Value> {
        let types = self.stacked_types(&[], &then);
        self.push(Op::If { condition, then, otherwise }, types)
    }

    /// See [`Loop`].
    pub fn repeat(&mut self, repeat: Loop) -> Vec<Value> {
        let types = repeat.initial.iter().map(|&value| self.ty(value).clone()).collect();
        self.push(Op::Loop(repeat), types)
    }

    /// How many integers lie in `start..end`, where both are `i64`s of any origin.
    pub fn range_length(&mut self, start: &Index, end: &Index) -> Index {
        let length = end - start;
        if self.facts.is_small(start) && self.facts.is_small(end) {
            return self.facts.operation(IndexOp::Max, length, Index::ZERO);
        }
        let [start, end, length, zero] = [start, end, &length, &Index::ZERO].map(|x| self.index(x));
        let occupied = self.compare(Compare::Lt, start, end);
        let length = self.select(occupied, length, zero);
        // A range of 2^63 or more wraps; none could be finished, so it is cut short.
        let longest = self.index(&i64::MAX.into());
        let wrapped = self.compare(Compare::Lt, length, zero);
        let length = self.select(wrapped, longest, length);
        let length = self.index_of(length);
        self.facts.assume_at_most(&Index::ZERO, &length);
        length
    }

    /// Whether a check is sure to pass here.
    pub fn proves(&self, condition: &Condition) -> bool {
        match condition {
            Condition::True(value) => self.truth(*value) == Some(true),
            _ => {
                self.checked.contains(&(condition.clone(), Vec::new()))
                    || self.facts.proves(condition)
            }
        }
    }

    /// Checks `condition` unless it is proved, and relies on it from here on. `shown` has the
    /// values of the site's message; [`Builder::shown`] makes one from any scalar.
    pub fn check(&mut self, condition: Condition, site: SiteId, shown: Vec<Index>) {
        self.check_unless_empty(condition, Vec::new(), site, shown);
    }

    /// See [`Op::Check`].
    pub fn check_unless_empty(
        &mut self,
        condition: Condition,
        mut unless_empty: Vec<Index>,
        site: SiteId,
        shown: Vec<Index>,
    ) {
        unless_empty.retain(|extent| !self.facts.is_at_most(&1.into(), extent));
        let mark = self.facts.mark();
        unless_empty.iter().for_each(|extent| self.facts.assume_at_most(&1.into(), extent));
        let proved = self.proves(&condition);
        self.facts.forget(mark);
        let never_runs = unless_empty.iter().any(|extent| extent.as_constant().is_some());
        let key = (condition.clone(), unless_empty.clone());
        if proved || never_runs || !self.checked.insert(key.clone()) {
            return;
        }
        self.scope().checked.push(key);
        let always_made = unless_empty.is_empty();
        let op = Op::Check { condition: condition.clone(), unless_empty, site, shown };
        self.push(op, Vec::new());
        match condition {
            Condition::True(value) if always_made => self.assume(value, true),
            _ if always_made => self.facts.assume(&condition),
            _ => {}
        }
    }

    /// The bits of a scalar, for the message of a check.
    pub fn shown(&mut self, value: Value) -> Index {
        let dtype = self.dtype(value);
        let bits = if dtype.is_float() { self.bitcast(value, dtype.unsigned()) } else { value };
        let word = self.cast(bits, DType::I64);
        self.index_of(word)
    }

    /// The value of a `bool`, if it is known here.
    pub fn truth(&self, condition: Value) -> Option<bool> {
        let constant = self.as_constant(condition).map(|constant| constant.bits() != 0);
        constant.or_else(|| self.truths.get(&condition).copied())
    }

    /// Relies on a `bool` being `truth` until the innermost region closes.
    pub fn assume(&mut self, condition: Value, truth: bool) {
        let mut pending = vec![(condition, truth)];
        while let Some((condition, truth)) = pending.pop() {
            if self.truth(condition).is_some() {
                continue;
            }
            self.truths.insert(condition, truth);
            self.scope().truths.push(condition);
            match (self.definition(condition), truth) {
                (Some(&Op::Unary(Unary::Not, inner)), _) => pending.push((inner, !truth)),
                (Some(&Op::Binary(Binary::And, a, b)), true)
                | (Some(&Op::Binary(Binary::Or, a, b)), false) => {
                    pending.extend([(b, truth), (a, truth)]);
                }
                (Some(&Op::Compare(op, a, b)), _) if self.dtype(a) == DType::I64 => {
                    self.assume_order(if truth { op } else { op.opposite() }, a, b);
                }
                _ => {}
            }
        }
    }

    fn assume_order(&mut self, op: Compare, a: Value, b: Value) {
        let (a, b) = (self.index_of(a), self.index_of(b));
        if self.facts.is_exact(&a) && self.facts.is_exact(&b) {
            // Unequal values that are already in order are strictly so.
            let op = match op {
                Compare::Eq => return self.facts.assume(&Condition::Equal(a, b)),
                Compare::Ne if self.facts.is_at_most(&a, &b) => Compare::Lt,
                Compare::Ne if self.facts.is_at_most(&b, &a) => Compare::Gt,
                op => op,
            };
            for (low, high) in op.bounds(&a, &b) {
                self.facts.assume_at_most(&low, &high);
            }
        }
    }
}

impl Compare {
    /// The pairs `low <= high` that together say `a op b` of exact integers; none can say `Ne`.
    pub fn bounds(self, a: &Index, b: &Index) -> Vec<(Index, Index)> {
        let (a, b) = (a.clone(), b.clone());
        match self {
            Compare::Eq => vec![(a.clone(), b.clone()), (b, a)],
            Compare::Ne => Vec::new(),
            Compare::Lt => vec![(a + 1, b)],
            Compare::Le => vec![(a, b)],
            Compare::Gt => vec![(b + 1, a)],
            Compare::Ge => vec![(b, a)],
        }
    }
}
