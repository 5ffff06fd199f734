//! Loops that only keep the greatest or least of their terms, and perhaps where that was. One iteration
//! decides each result. A reduction finds it in lanes, and then it alone runs.

use rustc_hash::FxHashSet;
use tensor_kernel_kir::{Binary, Combiner, Compare, Index, Loop, Op, Region, Value};

use super::rewrite::Rewriter;
use crate::query;

const FEWEST_TERMS: i64 = 32;
/// Each search takes a copy of the loop's body.
const MOST_SEARCHES: usize = 4;

/// Which iteration decides a carried value.
#[derive(Clone, Copy, PartialEq)]
struct Search {
    op: Binary,
    term: Value,
    /// Whether a comparison picks the term, so that NaN never wins.
    skips_nan: bool,
    /// Whether the last of equal terms wins, which tells in the sign of a zero.
    takes_last: bool,
}

/// `carried` has the values that depend on earlier iterations.
fn search(region: &Region, carried: &FxHashSet<Value>, which: usize) -> Option<Search> {
    let op_of = |value: Value| query::definition(region, value).map(|inst| &inst.op);
    let own = region.params[which + 1];
    let search = match *op_of(region.results[which])? {
        Op::Binary(op @ (Binary::Min | Binary::Max), a, b) if a == own || b == own => Search {
            op,
            term: if a == own { b } else { a },
            skips_nan: false,
            takes_last: b == own,
        },
        Op::Select(wins, new, old) if old == own && !carried.contains(&new) => {
            let &Op::Compare(order @ (Compare::Lt | Compare::Gt), a, b) = op_of(wins)? else {
                return None;
            };
            let (term, holder) = if carried.contains(&a) { (b, a) } else { (a, b) };
            let held = region.params[1..].iter().position(|&param| param == holder)?;
            (*op_of(region.results[held])? == Op::Select(wins, term, holder)).then_some(())?;
            let op = if (order == Compare::Gt) == (term == a) { Binary::Max } else { Binary::Min };
            Search { op, term, skips_nan: true, takes_last: false }
        }
        _ => return None,
    };
    (!carried.contains(&search.term)).then_some(search)
}

/// The search for each carried value, if the loop does nothing else.
fn searches(repeat: &Loop) -> Option<Vec<Search>> {
    let region = &repeat.region;
    let mut carried: FxHashSet<Value> = region.params[1..].iter().copied().collect();
    for inst in &region.body {
        let mut is_carried = false;
        inst.op.for_each_use(&mut |value| is_carried |= carried.contains(&value));
        let is_free_read = matches!(inst.op, Op::Read { .. } | Op::Index(_)) && !is_carried;
        (is_free_read || query::is_arithmetic(&inst.op)).then_some(())?;
        carried.extend(inst.results.iter().filter(|_| is_carried));
    }
    (0..repeat.initial.len()).map(|which| search(region, &carried, which)).collect()
}

impl<'k> Rewriter<'k> {
    /// The results of a loop, from the iterations that decide them.
    pub fn by_extremes(
        &mut self,
        repeat: &'k Loop,
        extent: &Index,
        initial: &[Value],
    ) -> Option<Vec<Value>> {
        let is_long = extent.as_constant().is_none_or(|extent| extent >= FEWEST_TERMS);
        let searches = searches(repeat).filter(|_| is_long && !repeat.exits && !repeat.parallel)?;
        let is_first = |&(which, search): &(usize, &Search)| !searches[..which].contains(search);
        let distinct: Vec<Search> =
            searches.iter().enumerate().filter(is_first).map(|(_, &own)| own).collect();
        if !(1..=MOST_SEARCHES).contains(&distinct.len()) || !self.new.facts().is_small(extent) {
            return None;
        }
        let [count, none] = [extent, &Index::ZERO].map(|index| self.new.index(index));
        let runs = self.new.compare(Compare::Gt, count, none);
        self.new.open_branch(runs, true);
        let then = self.fill(|rewriter| {
            let mut results = initial.to_vec();
            for search in distinct {
                let decisive = rewriter.decisive(repeat, extent, initial, search);
                let next = rewriter.iteration_from(repeat, &decisive, initial);
                for which in (0..results.len()).filter(|&which| searches[which] == search) {
                    results[which] = next[which];
                }
            }
            results
        });
        self.new.open_branch(runs, false);
        let otherwise = self.fill(|_| initial.to_vec());
        Some(self.new.branch(runs, then, otherwise))
    }

    /// The counter of the iteration that `search` finds.
    fn decisive(
        &mut self,
        repeat: &'k Loop,
        extent: &Index,
        initial: &[Value],
        search: Search,
    ) -> Index {
        let counter_at =
            |place: &Index| if search.takes_last { extent - place - 1 } else { place.clone() };
        let terms = self.nest(vec![extent.clone()], |rewriter, place| {
            rewriter.iteration_from(repeat, &counter_at(&place[0]), initial);
            let (term, new) = (rewriter.value(search.term), &mut rewriter.new);
            let Some(loser) = search.op.identity(new.dtype(term)).filter(|_| search.skips_nan)
            else {
                return vec![term];
            };
            let (is_nan, loser) = (new.compare(Compare::Ne, term, term), new.constant(loser));
            vec![new.select(is_nan, loser, term)]
        });
        let place = self.new.reduce(terms.extents, terms.region, Combiner::Position(search.op))[0];
        counter_at(&place.into())
    }
}
