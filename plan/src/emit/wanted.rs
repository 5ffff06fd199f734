//! Reductions whose results are not always looked at. A tile that wants none of them skips its terms.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Inst, Kernel, Op, Region, Value};

use super::Emitter;
use crate::loops::Var;
use crate::{cost, query};

/// For the first result of each such reduction, a `bool` that is computed before it, and the value of
/// that for which a `Select` takes what comes of the reduction.
pub type Wanted = FxHashMap<Value, (Value, bool)>;

pub fn wanted(kernel: &Kernel) -> Wanted {
    let mut wanted = Wanted::default();
    kernel.body.walk(&mut |inst| {
        let regions = inst.op.nest().map(|nest| &nest.region).into_iter();
        wanted.extend(regions.flat_map(wanted_in));
    });
    wanted
}

fn wanted_in(region: &Region) -> Wanted {
    let mut wanted = Wanted::default();
    if !region.body.iter().any(|inst| cost::is_long_reduction(&inst.op)) {
        return wanted;
    }
    // `None` stands for always.
    let mut needs: FxHashMap<Value, Option<(Value, bool)>> =
        region.results.iter().map(|&value| (value, None)).collect();
    for inst in region.body.iter().rev() {
        let mut own = inst.results.iter().filter_map(|result| needs.get(result).copied());
        let when = own.next().flatten().filter(|&when| own.all(|other| other == Some(when)));
        let mut need = |value: Value, when| {
            needs
                .entry(value)
                .and_modify(|need| *need = need.filter(|_| *need == when))
                .or_insert(when);
        };
        match &inst.op {
            &Op::Select(condition, then, otherwise) if when.is_none() => {
                need(condition, None);
                need(then, Some((condition, true)));
                need(otherwise, Some((condition, false)));
            }
            op if query::is_arithmetic(op) => op.for_each_use(&mut |value| need(value, when)),
            op => {
                op.for_each_use(&mut |value| need(value, None));
                let is_pure = !op.any(&mut |op| {
                    matches!(op, Op::Extern { .. } | Op::Print { .. } | Op::Check { .. })
                });
                let when = when.filter(|&(condition, _)| {
                    matches!(op, Op::Reduce { .. })
                        && is_pure
                        && condition < query::first_value_inside(op)
                });
                wanted.extend(when.map(|when| (inst.results[0], when)));
            }
        }
    }
    wanted
}

impl Emitter<'_> {
    /// Whether any point of the tile looks at the results of a reduction.
    pub fn is_wanted(&mut self, reduction: &Inst) -> Var {
        // A stencil's interior may have dropped the condition.
        let may_skip = self.version.stencil.is_none() && self.target.vector_bytes() > 0;
        let always = self.code.constant(true.into());
        let wants = match self.wanted.get(&reduction.results[0]) {
            _ if !may_skip => return always,
            Some(&(condition, true)) => self.scalar(condition),
            Some(&(condition, false)) => self.not(&self.scalar(condition)),
            None => return self.is_on_lower_side().unwrap_or(always),
        };
        let wants = self.where_active(&wants);
        self.any(&wants)
    }
}
