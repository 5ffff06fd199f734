//! Reductions whose results are not always looked at. A tile that wants none of them skips its terms.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Inst, Kernel, Op, Region, Value};

use super::Emitter;
use crate::loops::{Binary, Var};
use crate::{cost, query};

const MOST_CONDITIONS: usize = 8;

/// `bool`s, each with the value for which a `Select` takes something.
type Conditions = Vec<(Value, bool)>;

/// For the first result of each such reduction, the conditions that are computed before it.
pub type Wanted = FxHashMap<Value, Conditions>;

pub fn wanted(kernel: &Kernel) -> Wanted {
    let mut wanted = Wanted::default();
    kernel.body.walk(&mut |inst| wanted.extend(inst.op.regions().into_iter().flat_map(wanted_in)));
    wanted
}

fn wanted_in(region: &Region) -> Wanted {
    let mut wanted = Wanted::default();
    if !region.body.iter().any(|inst| cost::is_long_reduction(&inst.op)) {
        return wanted;
    }
    let mut needs: Wanted = region.results.iter().map(|&value| (value, Vec::new())).collect();
    let common =
        |a: &Conditions, b: &Conditions| a.iter().filter(|&own| b.contains(own)).copied().collect();
    for inst in region.body.iter().rev() {
        let own = inst.results.iter().filter_map(|result| needs.get(result).cloned());
        let mut when = own.reduce(|a, b| common(&a, &b)).unwrap_or_default();
        when.truncate(MOST_CONDITIONS);
        let mut need = |value: Value, when: Conditions| {
            let when = needs.get(&value).map_or(when.clone(), |other| common(&when, other));
            needs.insert(value, when);
        };
        match &inst.op {
            &Op::Select(condition, then, otherwise) => {
                need(then, [&when[..], &[(condition, true)]].concat());
                need(otherwise, [&when[..], &[(condition, false)]].concat());
                need(condition, when);
            }
            op if query::is_arithmetic(op) => {
                op.for_each_use(&mut |value| need(value, when.clone()))
            }
            op => {
                op.for_each_use(&mut |value| need(value, Vec::new()));
                if matches!(op, Op::Reduce { .. }) && !op.any(&mut query::may_be_heard) {
                    when.retain(|&(condition, _)| condition < query::first_value_inside(op));
                    wanted.insert(inst.results[0], when);
                }
            }
        }
    }
    wanted
}

impl Emitter<'_> {
    /// Whether any point of the tile looks at the results of a reduction.
    pub fn is_wanted(&mut self, reduction: &Inst) -> Var {
        let always = self.code.constant(true.into());
        // A stencil's interior may have dropped a condition.
        if self.version.stencil.is_some() || self.target.vector_bytes() == 0 {
            return always;
        }
        let conditions = self.wanted.get(&reduction.results[0]).cloned().unwrap_or_default();
        if conditions.is_empty() {
            return self.is_on_lower_side().unwrap_or(always);
        }
        let wants = conditions.into_iter().fold(always.into(), |wants, (condition, truth)| {
            let holds =
                if truth { self.scalar(condition) } else { self.not(&self.scalar(condition)) };
            self.binary(Binary::And, &wants, &holds)
        });
        let wants = self.where_active(&wants);
        self.any(&wants)
    }
}
