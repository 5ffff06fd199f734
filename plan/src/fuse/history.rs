//! Sums over what a loop's earlier iterations left, as in a factorisation or a triangular solve.
//!
//! The loop is cut into blocks. Terms from before a block are final, so they are summed for all its
//! iterations at once, which turns many matrix-vector products into one matrix product.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Binary, Combiner, Index, Inst, Kernel, Loop, Nest, Op, Region, Value};

use super::rewrite::Rewriter;
use crate::query;

const BLOCK: i64 = 32;

/// A sum, for each point of a row, with a term for each earlier iteration.
#[derive(Clone)]
pub struct History<'k> {
    row: &'k Nest,
    terms: &'k Nest,
    /// Whether the row loses its first point at each iteration.
    shrinks: bool,
    /// Whether its points lie side by side in an operand.
    is_contiguous: bool,
    /// The versions of carried tensors that it reads, each with its number.
    versions: Vec<(Value, usize)>,
}

/// What has been summed ahead of the current iteration.
#[derive(Clone)]
pub struct Head<'k> {
    history: History<'k>,
    sums: Value,
    /// How many iterations of the block came before.
    step: Index,
}

impl History<'_> {
    /// The axes of the sums, in order.
    fn arranged(&self, step: Index, point: Index) -> Vec<Index> {
        if self.is_contiguous { vec![step, point] } else { vec![point, step] }
    }

    /// How many points the row has lost after `step` iterations.
    fn lost(&self, step: &Index) -> Index {
        step * i64::from(self.shrinks)
    }
}

fn history<'k>(
    kernel: &Kernel,
    body: &Region,
    row: &'k Nest,
    sum: &'k Inst,
) -> Option<History<'k>> {
    let Op::Reduce { nest: terms, combiner: Combiner::Operator(Binary::Add) } = &sum.op else {
        return None;
    };
    let (counter, [length], [count]) =
        (body.params[0], row.extents.as_slice(), terms.extents.as_slice())
    else {
        return None;
    };
    let (point, term) = (row.region.params[0], terms.region.params[0]);
    let is_fixed = |index: &Index| !index.any_value(&mut |value| value >= counter);
    let shrinks = !is_fixed(length);
    if !is_fixed(&(length + Index::from(counter) * i64::from(shrinks)))
        || (count - counter).as_constant()? < 0
    {
        return None;
    }
    let (mut versions, mut is_contiguous, mut is_shared) = (Vec::new(), false, false);
    for inst in &terms.region.body {
        let mut is_foreign = !inst.op.regions().is_empty()
            || query::may_be_heard(&inst.op)
            || matches!(inst.op, Op::Literal(_));
        inst.op.for_each_use(&mut |value| {
            is_foreign |=
                value > counter && value < term && value != point && kernel.ty(value).is_scalar()
        });
        (!is_foreign).then_some(())?;
        let Op::Read { tensor, indices } = &inst.op else { continue };
        if *tensor > counter {
            let which = body.params[1..]
                .iter()
                .position(|&param| query::origin(body, *tensor) == Some(param))?;
            let axis = indices.iter().position(|index| index.as_value() == Some(term))?;
            writes_from(body, body.params[which + 1], axis, count).then_some(())?;
            versions.push((*tensor, which));
        }
        is_contiguous |= indices[indices.len() - 1].mentions(point);
        // A matrix that all iterations read alike is what makes this a product.
        let in_place = |index: &Index| {
            !index
                .with(point, &(Index::from(point) - Index::from(counter) * i64::from(shrinks)))
                .mentions(counter)
        };
        is_shared |=
            indices.iter().any(|index| index.mentions(point)) && indices.iter().all(in_place);
    }
    is_shared.then_some(History { row, terms, shrinks, is_contiguous, versions })
}

/// Whether each write to a carried tensor lies at `first` or later along `axis`.
fn writes_from(body: &Region, param: Value, axis: usize, first: &Index) -> bool {
    let definitions = query::index_definitions(body);
    body.body.iter().all(|inst| match &inst.op {
        Op::Update(update) if query::origin(body, update.target) == Some(param) => {
            let ahead =
                &query::resolved(&query::written_indices(update), &definitions)[axis] - first;
            let counters = &update.nest.region.params;
            ahead.constant_term() >= 0
                && ahead.terms().all(|(atoms, scale)| {
                    scale == 1
                        && Index::term(atoms, 1)
                            .as_value()
                            .is_some_and(|value| counters.contains(&value))
                })
        }
        _ => true,
    })
}

impl<'k> Rewriter<'k> {
    /// The results of a loop, as a loop over blocks.
    pub fn with_history(
        &mut self,
        repeat: &'k Loop,
        extent: &Index,
        initial: &[Value],
    ) -> Option<Vec<Value>> {
        let (kernel, body) = (self.old, &repeat.region);
        let only_updates = body
            .body
            .iter()
            .all(|inst| inst.op.nest().is_some() || !query::makes_tensors(kernel, inst));
        let is_in_place = |which: usize| {
            kernel.ty(repeat.initial[which]).is_scalar()
                || query::is_changed_in_place(repeat, which)
        };
        if repeat.parallel || !only_updates || !(0..initial.len()).all(is_in_place) {
            return None;
        }
        let rows = body
            .body
            .iter()
            .filter(|inst| matches!(inst.op, Op::Build(_) | Op::Update(_)))
            .filter_map(|inst| inst.op.nest());
        let sums = rows.flat_map(|row| row.region.body.iter().map(move |sum| (row, sum)));
        let mut histories: Vec<_> = sums
            .filter_map(|(row, sum)| Some((history(kernel, body, row, sum)?, sum.results[0])))
            .collect();
        histories.retain(|(history, _)| self.can_sum_ahead(repeat, history, extent, initial));
        if histories.is_empty() {
            return None;
        }
        self.in_blocks(repeat, extent, initial, BLOCK, |rewriter, first, count, carried| {
            let sums: Vec<Value> = histories
                .iter()
                .map(|(history, _)| rewriter.sum_ahead(repeat, history, first, count, carried))
                .collect();
            let histories = histories.clone();
            move |rewriter: &mut Self, step: &Index| {
                let head = |((history, result), sums)| {
                    (result, Head { history, sums, step: step.clone() })
                };
                rewriter.heads =
                    histories.into_iter().zip(sums).map(head).collect::<FxHashMap<_, _>>();
            }
        })
    }

    /// Whether all that a block would read ahead is known to be in range.
    fn can_sum_ahead(
        &mut self,
        repeat: &'k Loop,
        history: &History<'k>,
        extent: &Index,
        carried: &[Value],
    ) -> bool {
        let mut is_safe = true;
        let first = self.new.open_nest(std::slice::from_ref(extent)).remove(0);
        self.fill(|rewriter| {
            let step = rewriter.new.add_counter(&(extent - &first));
            rewriter.bind_point(&repeat.region.params[..1], std::slice::from_ref(&first));
            let [length, count] =
                [history.row, history.terms].map(|nest| rewriter.index(&nest.extents[0]));
            is_safe = rewriter.new.facts().is_non_negative(&length);
            let [point, term] = [length, count].map(|extent| rewriter.new.add_counter(&extent));
            rewriter.bind_ahead(repeat, history, [&first, &step, &point], carried);
            rewriter.bind_point(&history.terms.region.params, &[term]);
            for inst in &history.terms.region.body {
                rewriter.inst(inst);
                if let Op::Read { tensor, indices } = &inst.op {
                    is_safe &=
                        rewriter.is_in_range(rewriter.value(*tensor), &rewriter.indices(indices));
                }
            }
            Vec::new()
        });
        is_safe
    }

    /// Binds what the terms use, for a point of the row as it is at the block's first iteration.
    fn bind_ahead(
        &mut self,
        repeat: &Loop,
        history: &History,
        [first, step, point]: [&Index; 3],
        carried: &[Value],
    ) {
        self.bind_point(
            &[repeat.region.params[0], history.row.region.params[0]],
            &[first + step, point - history.lost(step)],
        );
        history
            .versions
            .iter()
            .for_each(|&(version, which)| self.bind(&[version], &[carried[which]]));
    }

    /// For `count` iterations from `first`, the sums of the terms that are final.
    fn sum_ahead(
        &mut self,
        repeat: &'k Loop,
        history: &History<'k>,
        first: &Index,
        count: &Index,
        carried: &[Value],
    ) -> Value {
        self.bind_point(&repeat.region.params[..1], std::slice::from_ref(first));
        let [length, finished] =
            [history.row, history.terms].map(|nest| self.index(&nest.extents[0]));
        let Nest { extents, region } =
            self.nest(history.arranged(count.clone(), length), |rewriter, own| {
                let own = history.arranged(own[0].clone(), own[1].clone());
                rewriter.bind_ahead(repeat, history, [first, &own[0], &own[1]], carried);
                vec![rewriter.sum_of_terms(history.terms, &Index::ZERO, finished)]
            });
        self.new.build(extents, region)[0]
    }

    /// A sum whose head is known.
    pub fn finish_sum(&mut self, Head { history, sums, step }: &Head<'k>) -> Value {
        let point = self.index(&history.row.region.params[0].into()) + history.lost(step);
        let head = self.new.read(*sums, history.arranged(step.clone(), point));
        let rest = self.sum_of_terms(
            history.terms,
            &(self.index(&history.terms.extents[0]) - step),
            step.clone(),
        );
        self.new.binary(Binary::Add, head, rest)
    }

    fn sum_of_terms(&mut self, terms: &'k Nest, first: &Index, count: Index) -> Value {
        let Nest { extents, region } =
            self.nest(vec![count], |rewriter, term| rewriter.splice_at(terms, &[first + &term[0]]));
        self.new.reduce(extents, region, Combiner::Operator(Binary::Add))[0]
    }
}
