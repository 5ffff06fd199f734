//! Loops that change a whole matrix from one row and one column of it, as in Gaussian elimination or
//! Floyd's algorithm.
//!
//! A block of iterations reads only its own rows and columns, so only those are kept up to date. Every
//! other element then takes all the block's steps at once, in order and in a register.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{
    Binary, Index, IndexOp, Inst, Kernel, Loop, Nest, Op, Region, Scalar, Update, Value,
};

use super::rewrite::Rewriter;
use crate::query;

const BLOCK: i64 = 32;
const MOST_OPERANDS: usize = 4;

/// What a value of the step depends on: a bit for each axis, and all of them for the element itself.
type Axes = u8;
const ELEMENT: Axes = 3;

/// The last instruction of such a loop.
struct Step<'k> {
    /// Which carried tensor it changes, and the version of that which it takes.
    which: usize,
    target: Value,
    nest: &'k Nest,
    combine: Option<Binary>,
    /// Where its point zero lies.
    corner: Vec<Index>,
    /// Whether each axis starts later at each iteration.
    shrinks: [bool; 2],
    axes: FxHashMap<Value, Axes>,
    /// What it combines the element with, and the axis along which each varies.
    operands: Vec<(Value, Option<usize>)>,
    constants: Vec<&'k Inst>,
}

/// The first of some rows or columns, and how many there are.
type Range = (Index, Index);

fn step<'k>(kernel: &Kernel, body: &'k Region) -> Option<Step<'k>> {
    let (counter, last) = (body.params[0], body.body.last()?);
    let nest = last.op.nest().filter(|nest| nest.extents.len() == 2 && last.results.len() == 1)?;
    let which = body.results.iter().position(|&result| result == last.results[0])?;
    let point: Vec<Index> = nest.region.params.iter().map(|&own| own.into()).collect();
    let is_version = |tensor: Value| query::origin(body, tensor) == Some(body.params[which + 1]);
    let (target, combine, place) = match &last.op {
        Op::Update(update) if update.distinct => {
            (update.target, update.combine, query::written_indices(update))
        }
        Op::Build(_) => (body.params[which + 1], None, point.clone()),
        _ => return None,
    };
    let corner: Vec<Index> = place.iter().zip(&point).map(|(place, own)| place - own).collect();
    let is_fixed = |index: &Index| !index.any_value(&mut |value| value >= counter);
    let fits = |(start, extent): (&Index, &Index)| {
        is_fixed(&(start + extent))
            && (is_fixed(start) || matches!((start - counter).as_constant(), Some(0 | 1)))
    };
    let is_yielded_once = body
        .results
        .iter()
        .filter(|&&result| {
            result == last.results[0] || (!kernel.ty(result).is_scalar() && is_version(result))
        })
        .count()
        == 1;
    (place.len() == 2
        && is_version(target)
        && is_yielded_once
        && corner.iter().zip(&nest.extents).all(fits))
    .then_some(())?;

    let (definitions, mut strays) = (query::index_definitions(body), false);
    let is_on_pivot =
        |indices: &[Index]| indices.iter().any(|index| index.as_value() == Some(counter));
    let is_own = |inst: &Inst| matches!(&inst.op, Op::Read { tensor, indices } if *tensor == target && *indices == place);
    body.walk(&mut |inst| {
        strays |= match &inst.op {
            _ if std::ptr::eq(inst, last) => false,
            Op::Read { tensor, indices } => {
                is_version(*tensor) && !is_on_pivot(indices) && !is_own(inst)
            }
            Op::Update(update) => {
                is_version(update.target)
                    && !is_on_pivot(&query::resolved(&query::written_indices(update), &definitions))
            }
            Op::Build(stacked) => {
                stacked.region.results.iter().any(|&value| !kernel.ty(value).is_scalar())
            }
            Op::Loop(_) | Op::If { .. } => query::makes_tensors(kernel, inst),
            op => matches!(op, Op::Print { .. } | Op::Extern { .. }),
        }
    });
    (!strays).then_some(())?;

    let mut axes: FxHashMap<Value, Axes> = nest.region.params.iter().copied().zip([1, 2]).collect();
    let mut used = vec![*nest.region.results.last()?];
    for inst in &nest.region.body {
        let (mut own, is_read) = (0, matches!(inst.op, Op::Read { .. }));
        inst.op.for_each_use(&mut |value| own |= axes.get(&value).copied().unwrap_or(0));
        let is_arithmetic = query::is_arithmetic(&inst.op);
        (is_arithmetic
            || is_own(inst)
            || (own != ELEMENT && (is_read || matches!(inst.op, Op::Index(_)))))
        .then_some(())?;
        inst.op.for_each_use(&mut |value| {
            used.extend((own == ELEMENT && is_arithmetic).then_some(value))
        });
        axes.insert(inst.results[0], own);
    }
    used.sort();
    used.dedup();
    let (mut operands, mut constants) = (Vec::new(), Vec::new());
    for value in used.into_iter().filter(|&value| value >= counter) {
        let definition =
            query::definition(&nest.region, value).or_else(|| query::definition(body, value));
        match (axes.get(&value).copied().unwrap_or(0), definition) {
            (ELEMENT, _) => {}
            (_, Some(inst @ Inst { op: Op::Const(_), .. })) => constants.push(inst),
            (own, _) => operands.push((value, (own > 0).then(|| usize::from(own - 1)))),
        }
    }
    let shrinks = [0, 1].map(|axis| !is_fixed(&corner[axis]));
    let has_both = [0, 1].iter().all(|&axis| operands.iter().any(|&(_, own)| own == Some(axis)));
    (has_both && operands.len() <= MOST_OPERANDS).then_some(Step {
        which,
        target,
        nest,
        combine,
        corner,
        shrinks,
        axes,
        operands,
        constants,
    })
}

fn between(start: Index, end: Index) -> Range {
    let count = Index::operation(IndexOp::Max, end - &start, Index::ZERO);
    (start, count)
}

/// The part of `range` that lies in `block`.
fn inside((start, count): &Range, (first, length): &Range) -> Range {
    let end = Index::operation(IndexOp::Min, start + count, first + length);
    between(Index::operation(IndexOp::Max, start.clone(), first.clone()), end)
}

impl<'k> Rewriter<'k> {
    /// The results of a loop, as a loop over blocks.
    pub fn with_pivots(
        &mut self,
        repeat: &'k Loop,
        extent: &Index,
        initial: &[Value],
    ) -> Option<Vec<Value>> {
        let (body, step) =
            (&repeat.region, &step(self.old, &repeat.region).filter(|_| !repeat.parallel)?);
        let shape = self.new.ty(initial[step.which]).shape.clone();
        self.over_blocks(repeat, extent, initial, BLOCK, |rewriter, first, count, carried| {
            let block = (first.clone(), count.clone());
            let kept = step.operands.iter().map(|&(operand, axis)| {
                let zero =
                    rewriter.new.constant(Scalar::from_int(rewriter.old.ty(operand).dtype, 0));
                let Nest { extents, region } = rewriter.nest(
                    [BLOCK.into()]
                        .into_iter()
                        .chain(axis.map(|axis| shape[axis].clone()))
                        .collect(),
                    |_, _| vec![zero],
                );
                rewriter.new.build(extents, region)[0]
            });
            let carried = [carried, kept.collect()].concat();
            let mut last =
                rewriter.counted_loop(count.clone(), carried, |rewriter, number, carried| {
                    let (counter, (own, kept)) =
                        (rewriter.new.index(&(first + &number)), carried.split_at(initial.len()));
                    rewriter.bind(&body.params, &[&[counter], own].concat());
                    body.body[..body.body.len() - 1].iter().for_each(|inst| rewriter.inst(inst));
                    let [rows, columns] = rewriter.ranges(step);
                    let kept = rewriter.keep_operands(step, kept, &number);
                    let steps = (number, 1.into());
                    let mut next: Vec<Value> = (body.results.iter().zip(own).enumerate())
                        .map(
                            |(which, (&result, &same))| {
                                if which == step.which { same } else { rewriter.value(result) }
                            },
                        )
                        .collect();
                    let matrix = rewriter.take_steps(
                        step,
                        rewriter.value(step.target),
                        [inside(&rows, &block), columns.clone()],
                        &kept,
                        &steps,
                    );
                    next[step.which] =
                        rewriter.outside(step, 0, &block, matrix, &mut |rewriter, rows, matrix| {
                            rewriter.take_steps(
                                step,
                                matrix,
                                [rows, inside(&columns, &block)],
                                &kept,
                                &steps,
                            )
                        });
                    [next, kept].concat()
                });
            let (kept, steps) = (last.split_off(initial.len()), (Index::ZERO, count.clone()));
            last[step.which] = rewriter.outside(
                step,
                0,
                &block,
                last[step.which],
                &mut |rewriter, rows, matrix| {
                    rewriter.outside(step, 1, &block, matrix, &mut |rewriter, columns, matrix| {
                        rewriter.take_steps(step, matrix, [rows.clone(), columns], &kept, &steps)
                    })
                },
            );
            last
        })
    }

    fn ranges(&self, step: &Step) -> [Range; 2] {
        [0, 1].map(|axis| (self.index(&step.corner[axis]), self.index(&step.nest.extents[axis])))
    }

    /// Applies `change` to `matrix` for what the step covers of `axis` before `block`, and after it.
    fn outside(
        &mut self,
        step: &Step,
        axis: usize,
        (first, length): &Range,
        matrix: Value,
        change: &mut dyn FnMut(&mut Self, Range, Value) -> Value,
    ) -> Value {
        let end = self.index(&(&step.corner[axis] + &step.nest.extents[axis]));
        if step.shrinks[axis] {
            return change(self, between(first + length, end), matrix);
        }
        let start = self.index(&step.corner[axis]);
        let before =
            between(start.clone(), Index::operation(IndexOp::Min, first.clone(), end.clone()));
        let after = between(Index::operation(IndexOp::Max, first + length, start), end);
        self.counted_loop(2.into(), vec![matrix], |rewriter, side, carried| {
            let [start, count] = [(&before.0, &after.0), (&before.1, &after.1)]
                .map(|(before, after)| before + &side * (after - before));
            vec![change(rewriter, (start, count), carried[0])]
        })[0]
    }

    /// Writes this iteration's operands to row `number` of the tensors that keep them.
    fn keep_operands(&mut self, step: &Step<'k>, kept: &[Value], number: &Index) -> Vec<Value> {
        let (ranges, region) = (self.ranges(step), &step.nest.region);
        let any = self.any_points(ranges.iter().map(|(_, count)| count));
        let keep = |(&(operand, axis), &target): (&(Value, Option<usize>), &Value)| {
            let count = axis.map_or(any.clone(), |axis| &ranges[axis].1 * &any);
            let nest = self.nest(vec![count], |rewriter, point| {
                let own: Axes = axis.map_or(0, |axis| 1 << axis);
                axis.into_iter()
                    .for_each(|axis| rewriter.bind_point(&region.params[axis..=axis], point));
                region
                    .body
                    .iter()
                    .filter(|inst| step.axes[&inst.results[0]] & !own == 0)
                    .for_each(|inst| rewriter.inst(inst));
                let place = [number.clone()]
                    .into_iter()
                    .chain(axis.map(|axis| &ranges[axis].0 + &point[0]));
                let operand = rewriter.value(operand);
                place.map(|index| rewriter.new.index(&index)).chain([operand]).collect()
            });
            self.new.update(Update { target, nest, combine: None, distinct: true })
        };
        step.operands.iter().zip(kept).map(keep).collect()
    }

    /// `matrix` after these `steps` of the block, on a rectangle of it.
    fn take_steps(
        &mut self,
        step: &Step<'k>,
        matrix: Value,
        ranges: [Range; 2],
        kept: &[Value],
        (first, steps): &Range,
    ) -> Value {
        let nest = self.nest(
            ranges.iter().map(|(_, count)| count.clone()).collect(),
            |rewriter, point| {
                let place: Vec<Index> =
                    ranges.iter().zip(point).map(|((start, _), own)| start + own).collect();
                let take_step = |rewriter: &mut Self, number: Index, element: Vec<Value>| {
                    for (&(operand, axis), &tensor) in step.operands.iter().zip(kept) {
                        let at = [first + &number]
                            .into_iter()
                            .chain(axis.map(|axis| place[axis].clone()));
                        let value = rewriter.new.read(tensor, at.collect());
                        rewriter.bind(&[operand], &[value]);
                    }
                    vec![rewriter.changed(step, element[0])]
                };
                let element = vec![rewriter.new.read(matrix, place.clone())];
                let last = match steps.as_constant() {
                    Some(1) => take_step(rewriter, Index::ZERO, element),
                    _ => rewriter.counted_loop(steps.clone(), element, take_step),
                };
                place.iter().map(|index| rewriter.new.index(index)).chain(last).collect()
            },
        );
        self.new.update(Update { target: matrix, nest, combine: None, distinct: true })
    }

    /// What one step makes of `element`, once its operands are bound.
    fn changed(&mut self, step: &Step<'k>, element: Value) -> Value {
        let region = &step.nest.region;
        step.constants.iter().for_each(|inst| self.inst(inst));
        for inst in region.body.iter().filter(|inst| step.axes[&inst.results[0]] == ELEMENT) {
            match inst.op {
                Op::Read { .. } => self.bind(&inst.results, &[element]),
                _ => self.inst(inst),
            }
        }
        let yielded = self.value(region.results[region.results.len() - 1]);
        step.combine.map_or(yielded, |op| self.new.binary(op, element, yielded))
    }
}
