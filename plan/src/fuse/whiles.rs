//! Reshapes `while` loops that rebuild tensors. Inside the branch of such a loop's test, a new value
//! would have to be copied over the old one.

use tensor_kernel_kir::{Compare, Index, Inst, Loop, Op, Region, Unary, Update, Value};

use super::rewrite::{Goal, Rewriter};
use crate::cost::FEW_ELEMENTS;
use crate::query;

/// A loop that does `test`, and then either `body` or nothing more.
struct While<'k> {
    params: &'k [Value],
    test: &'k [Inst],
    goes_on: Value,
    body: &'k Region,
    /// What `body` makes of each carried value.
    next: Vec<Value>,
}

impl<'k> While<'k> {
    fn of(repeat: &'k Loop) -> Option<While<'k>> {
        let (region, params) = (&repeat.region, repeat.region.params.as_slice());
        let ((last, test), (&exits, next)) =
            (region.body.split_last()?, region.results.split_last()?);
        let Op::If { condition: goes_on, then: body, otherwise } = &last.op else { return None };
        let is_scalar_work = |op: &Op| {
            op.nest().is_none() && !matches!(op, Op::Loop(_) | Op::Extern { .. } | Op::Print { .. })
        };
        let in_body = |(yielded, param): (&Value, &Value)| match last
            .results
            .iter()
            .position(|own| own == yielded)
        {
            Some(which) => (otherwise.results[which] == *param).then_some(body.results[which]),
            None => (yielded == param).then_some(*param),
        };
        let next = next.iter().zip(&params[1..]).map(in_body).collect::<Option<_>>()?;
        (repeat.exits
            && repeat.extent.is_none()
            && otherwise.body.is_empty()
            && query::definition(region, exits)?.op == Op::Unary(Unary::Not, *goes_on)
            && !test.iter().any(|inst| inst.op.any(&mut |op| !is_scalar_work(op))))
        .then_some(While { params, test, goes_on: *goes_on, body, next })
    }

    /// The carried value that counts up by one, and the bound that it stays below.
    fn counter(&self) -> Option<(usize, Value)> {
        let test = self.test.iter().find(|inst| inst.results == [self.goes_on])?;
        let Op::Compare(Compare::Lt, count, bound) = test.op else { return None };
        let which = self.params[1..].iter().position(|&param| param == count)?;
        let next = &query::definition(self.body, self.next[which])?.op;
        let has_checks =
            self.test.iter().any(|inst| inst.op.any(&mut |op| matches!(op, Op::Check { .. })));
        (*next == Op::Index(Index::from(count) + 1) && bound < self.params[0] && !has_checks)
            .then_some((which, bound))
    }
}

impl<'k> Rewriter<'k> {
    /// The results of a `while` loop, from a counted loop or from one that tests at its end.
    pub fn reshaped_while(&mut self, repeat: &'k Loop, initial: &[Value]) -> Option<Vec<Value>> {
        let shape = While::of(repeat)
            .filter(|_| matches!(self.goal, Goal::Inline(_)) && !self.is_in_nest())?;
        let is_swept = |op: &Op| matches!(op, Op::Build(nest) | Op::Update(Update { nest, .. }) if query::literal_count(&nest.extents).is_none_or(|count| count > FEW_ELEMENTS));
        let carries_tensors = initial.iter().any(|&value| !self.new.ty(value).is_scalar());
        if !carries_tensors || !shape.body.body.iter().any(|inst| is_swept(&inst.op)) {
            return None;
        }
        if let Some((which, bound)) = shape.counter() {
            let [start, end] =
                [initial[which], self.value(bound)].map(|end| self.new.index_of(end));
            let extent = self.new.range_length(&start, &end);
            return Some(self.counted_loop(
                extent,
                initial.to_vec(),
                |rewriter, step, mut carried| {
                    carried[which] = rewriter.new.index(&(&start + &step));
                    rewriter.go_on(&shape, &step, &carried)
                },
            ));
        }
        let rebuilds = |&next: &Value| {
            matches!(query::definition(shape.body, next), Some(Inst { op: Op::Build(_), .. }))
        };
        shape.next.iter().any(rebuilds).then_some(())?;
        let starts = self.test(&shape, &Index::ZERO, initial);
        self.new.open_branch(starts, true);
        let then = self.fill(|rewriter| {
            rewriter.new_loop(None, initial.to_vec(), true, false, |rewriter, step, carried| {
                let mut next = rewriter.go_on(&shape, &step, &carried);
                let goes_on = rewriter.test(&shape, &(step + 1), &next);
                next.push(rewriter.new.unary(Unary::Not, goes_on));
                next
            })
        });
        self.new.open_branch(starts, false);
        let otherwise = self.fill(|_| initial.to_vec());
        Some(self.new.branch(starts, then, otherwise))
    }

    /// The next carried values, where the test is known to hold.
    fn go_on(&mut self, shape: &While<'k>, step: &Index, carried: &[Value]) -> Vec<Value> {
        let holds = self.test(shape, step, carried);
        self.new.assume(holds, true);
        self.splice(shape.body, &[]);
        self.values(&shape.next)
    }

    fn test(&mut self, shape: &While<'k>, step: &Index, carried: &[Value]) -> Value {
        let step = self.new.index(step);
        self.bind(shape.params, &[&[step], carried].concat());
        shape.test.iter().for_each(|inst| self.inst(inst));
        self.value(shape.goes_on)
    }
}
