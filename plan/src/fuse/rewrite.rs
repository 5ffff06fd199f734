//! Builds a kernel again, computing the chosen tensors where they are read.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{
    Binary, Builder, Combiner, Condition, Index, Inst, Kernel, Nest, Op, Region, Type, Unary,
    Update, Value,
};

use super::history::Head;
use super::small::MOST_SCALARS;
use super::{Fused, LoopFacts, checks, dots, hazards, invariants, reassociate, rebuild};
use crate::query::{self, literal_count};
use crate::{Target, cost};

/// What a value of the old kernel has become.
#[derive(Clone, Copy)]
enum Binding<'k> {
    Value(Value),
    /// An index that is known not to wrap.
    Exact(Value),
    /// Result `which` of a `Build` that is computed where it is read. `visit` tells apart the
    /// copies of a region that is itself inlined.
    Inlined {
        nest: &'k Nest,
        which: usize,
        visit: usize,
    },
}

/// An element of an inlined `Build`: its visit, and the point.
type Element = (usize, Vec<Index>);

pub struct Rewriter<'k> {
    pub old: &'k Kernel,
    pub old_loops: &'k LoopFacts,
    pub new: Builder,
    pub new_loops: LoopFacts,
    pub goal: Goal<'k>,
    pub target: Target,
    /// Whether another round might find more to do.
    pub has_restructured: bool,
    /// The new tensors that a `Build` makes.
    pub built: FxHashSet<Value>,
    pub wasteful_updates: FxHashSet<Value>,
    /// Old values that are not to be computed, since these new ones stand for them.
    pub given: FxHashMap<Value, Value>,
    /// The old sums of which a part is known.
    pub heads: FxHashMap<Value, Head<'k>>,
    /// How many of the enclosing loops could run their iterations side by side.
    pub independent_loops_open: usize,
    used_whole: FxHashSet<Value>,
    exits: FxHashSet<Value>,
    bindings: Vec<Option<Binding<'k>>>,
    /// For each open region, the elements computed in it.
    elements: Vec<FxHashMap<Element, Vec<Value>>>,
    visits: usize,
    nests_open: usize,
}

#[derive(Clone, Copy)]
pub enum Goal<'k> {
    /// Remove the `Build`s with these first results, and turn loops into nests.
    Inline(&'k FxHashSet<Value>),
    /// Make updates safe to do in place.
    Settle,
}

/// The kernel, simplified, and whether its structure changed.
pub fn rewrite(old: &Fused, goal: Goal, target: Target) -> (Fused, bool) {
    let mut rewriter = Rewriter {
        old: &old.kernel,
        old_loops: &old.loops,
        new: Builder::rebuilding(&old.kernel),
        new_loops: LoopFacts::default(),
        goal,
        target,
        has_restructured: false,
        built: FxHashSet::default(),
        given: FxHashMap::default(),
        heads: FxHashMap::default(),
        independent_loops_open: 0,
        wasteful_updates: rebuild::wasteful_updates(&old.kernel),
        used_whole: query::used_whole(&old.kernel),
        exits: query::exit_conditions(&old.kernel),
        bindings: vec![None; old.kernel.types.len()],
        elements: vec![FxHashMap::default()],
        visits: 0,
        nests_open: 0,
    };
    let results = rewriter.splice(&old.kernel.body, &[]);
    (
        Fused { kernel: rewriter.new.finish(results), loops: rewriter.new_loops },
        rewriter.has_restructured,
    )
}

impl<'k> Rewriter<'k> {
    pub fn value(&self, old: Value) -> Value {
        match self.bindings[old.0 as usize] {
            Some(Binding::Value(value) | Binding::Exact(value)) => value,
            _ => unreachable!("{old} is used whole, but is not stored"),
        }
    }

    pub fn values(&self, old: &[Value]) -> Vec<Value> {
        old.iter().map(|&value| self.value(value)).collect()
    }

    pub fn index(&self, old: &Index) -> Index {
        let facts = self.new.facts();
        facts.rewrite(old, &mut |old| {
            let (value, is_exact) =
                (self.value(old), matches!(self.bindings[old.0 as usize], Some(Binding::Exact(_))));
            // What was proved of a plain `i64` is not true of a polynomial that wraps on the way to it.
            Some(self.new.index_of(value))
                .filter(|index| is_exact || facts.is_exact(index))
                .unwrap_or_else(|| value.into())
        })
    }

    pub fn indices(&self, old: &[Index]) -> Vec<Index> {
        old.iter().map(|index| self.index(index)).collect()
    }

    pub fn ty(&self, old: Value) -> Type {
        let ty = self.old.ty(old);
        Type { dtype: ty.dtype, shape: self.indices(&ty.shape) }
    }

    pub fn bind(&mut self, old: &[Value], new: &[Value]) {
        for (old, &new) in old.iter().zip(new) {
            self.bindings[old.0 as usize] = Some(Binding::Value(new));
        }
    }

    pub fn bind_point(&mut self, counters: &[Value], point: &[Index]) {
        let point: Vec<Value> = point.iter().map(|index| self.new.index(index)).collect();
        self.bind(counters, &point);
    }

    pub fn is_inlined(&self, old: Value) -> bool {
        matches!(self.bindings[old.0 as usize], Some(Binding::Inlined { .. }))
    }

    /// Adds the instructions of `region` to the open one, and returns what it yields.
    pub fn splice(&mut self, region: &'k Region, arguments: &[Value]) -> Vec<Value> {
        self.bind(&region.params, arguments);
        self.with_siblings(region);
        self.values(&region.results)
    }

    /// Computes one point of a nest in the open region.
    pub fn splice_at(&mut self, nest: &'k Nest, point: &[Index]) -> Vec<Value> {
        for ((counter, index), extent) in nest.region.params.iter().zip(point).zip(&nest.extents) {
            let in_range =
                || Condition::InRange { index: index.clone(), length: self.index(extent) };
            let is_exact = self.new.facts().is_exact(index) || self.new.facts().proves(&in_range());
            let value = self.new.index(index);
            self.bindings[counter.0 as usize] =
                Some(if is_exact { Binding::Exact(value) } else { Binding::Value(value) });
        }
        self.splice(&nest.region, &[])
    }

    /// Fills the region that was just opened, and closes it.
    pub fn fill(&mut self, body: impl FnOnce(&mut Self) -> Vec<Value>) -> Region {
        let line = self.new.line;
        self.elements.push(FxHashMap::default());
        let results = body(self);
        self.elements.pop();
        self.new.line = line;
        self.new.close(results)
    }

    /// A nest whose region `body` fills, with the checks that can be made once moved before it.
    pub fn nest(
        &mut self,
        extents: Vec<Index>,
        body: impl FnOnce(&mut Self, &[Index]) -> Vec<Value>,
    ) -> Nest {
        let first_inside = Value(self.new.value_count() as u32);
        let point = self.new.open_nest(&extents);
        self.nests_open += usize::from(!extents.is_empty());
        let mut region = self.fill(|rewriter| body(rewriter, &point));
        self.nests_open -= usize::from(!extents.is_empty());
        checks::hoist(&mut self.new, &mut region, &extents, first_inside);
        Nest { extents, region }
    }

    pub fn copy_nest(&mut self, nest: &'k Nest) -> Nest {
        self.nest(self.indices(&nest.extents), |rewriter, point| rewriter.splice_at(nest, point))
    }

    pub fn read(&mut self, tensor: Value, indices: Vec<Index>) -> Value {
        let Some(Binding::Inlined { nest, which, visit }) = self.bindings[tensor.0 as usize] else {
            return self.read_stored(self.value(tensor), indices);
        };
        let element = (visit, indices);
        if let Some(values) = self.elements.iter().find_map(|known| known.get(&element)) {
            return values[which];
        }
        let line = self.new.line;
        let values = self.splice_at(nest, &element.1);
        self.new.line = line;
        self.elements.last_mut().expect("a region is open").insert(element, values.clone());
        values[which]
    }

    /// A scalar stands for the one element of a tensor that a loop uses.
    pub fn read_stored(&mut self, tensor: Value, indices: Vec<Index>) -> Value {
        if self.new.ty(tensor).is_scalar() {
            return tensor;
        }
        self.read_small(tensor, &indices).unwrap_or_else(|| self.new.read(tensor, indices))
    }

    pub fn is_in_nest(&self) -> bool {
        self.nests_open > 0
    }

    /// Whether an element of a new tensor is known to exist.
    pub fn is_in_range(&self, tensor: Value, indices: &[Index]) -> bool {
        indices.iter().zip(&self.new.ty(tensor).shape).all(|(index, length)| {
            self.new.proves(&Condition::InRange { index: index.clone(), length: length.clone() })
        })
    }

    pub fn inst(&mut self, inst: &'k Inst) {
        self.new.line = inst.line;
        if let Some(&value) = inst.results.first().and_then(|result| self.given.get(result)) {
            return self.bind(&inst.results, &[value]);
        }
        let results = match &inst.op {
            Op::Build(nest) if matches!(self.goal, Goal::Inline(inlined) if inlined.contains(&inst.results[0])) =>
            {
                self.has_restructured = true;
                self.visits += 1;
                for (which, result) in inst.results.iter().enumerate() {
                    let binding = Binding::Inlined { nest, which, visit: self.visits };
                    self.bindings[result.0 as usize] = Some(binding);
                }
                return;
            }
            Op::Build(nest) => {
                let tensors = self.build(nest, &inst.results);
                if query::reshaped(self.old, inst).is_some_and(|source| !self.is_inlined(source)) {
                    self.new.mark_reshape(tensors[0]);
                }
                tensors
            }
            Op::Reduce { nest, combiner } => match self.heads.get(&inst.results[0]).cloned() {
                Some(head) => vec![self.finish_sum(&head)],
                None => self.reduce(nest, combiner),
            },
            Op::Scan { nest, axis, combiner } => {
                let (Nest { extents, region }, combiner) =
                    (self.copy_nest(nest), self.combiner(combiner));
                self.new.scan(extents, region, *axis, combiner)
            }
            Op::Update(update) => vec![self.update(update, inst.results[0])],
            // Tensors stay where the first side leaves them, so it should be the one that goes on.
            Op::If { condition, then, otherwise }
                if self.exits.contains(condition)
                    && inst
                        .results
                        .iter()
                        .filter(|&&result| !self.old.ty(result).is_scalar())
                        .count()
                        > 1 =>
            {
                let goes_on = self.new.unary(Unary::Not, self.value(*condition));
                self.branch(goes_on, [otherwise, then], &inst.results)
            }
            Op::If { condition, then, otherwise } => {
                self.branch(self.value(*condition), [then, otherwise], &inst.results)
            }
            Op::Loop(repeat) => self.repeat(repeat),
            Op::Check { condition, unless_empty, site, shown } => {
                let condition = match condition {
                    Condition::True(value) => Condition::True(self.value(*value)),
                    _ => condition.map_indices(&mut |index| self.index(index)),
                };
                let (unless_empty, shown) = (self.indices(unless_empty), self.indices(shown));
                self.new.check_unless_empty(condition, unless_empty, *site, shown);
                return;
            }
            Op::Extern { function, arguments } => {
                let result = inst.results.first().map(|&result| self.old.ty(result).dtype);
                self.new
                    .call_extern(*function, self.values(arguments), result)
                    .into_iter()
                    .collect()
            }
            Op::Print { site, values } => return self.new.print(*site, self.values(values)),
            op => vec![self.simple(op, inst.results[0])],
        };
        // What is known inside a region may have simplified a shape in a way that is wrong outside it.
        for (&old, &new) in inst
            .results
            .iter()
            .zip(&results)
            .filter(|_| matches!(inst.op, Op::Build(_) | Op::If { .. }))
        {
            if !self.new.ty(new).is_scalar() {
                self.new.restate_shape(new, self.ty(old).shape);
            }
        }
        self.bind(&inst.results, &results);
    }

    fn simple(&mut self, op: &Op, result: Value) -> Value {
        match *op {
            Op::Const(constant) => self.new.constant(constant),
            Op::Index(ref index) => self.new.index(&self.index(index)),
            Op::Unary(op, a) => self.new.unary(op, self.value(a)),
            Op::Binary(op, a, b) => self.new.binary(op, self.value(a), self.value(b)),
            Op::Compare(op, a, b) => self.new.compare(op, self.value(a), self.value(b)),
            Op::Fma(a, b, c) => self.new.fma(self.value(a), self.value(b), self.value(c)),
            Op::Select(a, b, c) => self.new.select(self.value(a), self.value(b), self.value(c)),
            Op::Cast(dtype, a) => self.new.cast(self.value(a), dtype),
            Op::Bitcast(dtype, a) => self.new.bitcast(self.value(a), dtype),
            Op::ArgumentSize { param, ref items, axis } => {
                let size = self.new.argument_size(param, self.indices(items), axis);
                self.new.index(&size)
            }
            Op::Argument { param, ref items } => {
                self.new.argument(param, self.indices(items), self.ty(result).shape)
            }
            Op::Table(ref elements) => self.new.table(self.ty(result), elements.clone()),
            Op::Literal(ref elements) => self.new.literal(self.ty(result), self.values(elements)),
            Op::Read { tensor, ref indices } => self.read(tensor, self.indices(indices)),
            _ => unreachable!("{op:?} has regions or effects"),
        }
    }

    fn build(&mut self, nest: &'k Nest, results: &[Value]) -> Vec<Value> {
        let extents = self.indices(&nest.extents);
        let yields_scalars =
            nest.region.results.iter().all(|&value| self.old.ty(value).is_scalar());
        if self.is_in_nest()
            && yields_scalars
            && let Some(points) = self.few_points(nest, &extents, MOST_SCALARS)
        {
            let rows: Vec<_> = points.iter().map(|point| self.splice_at(nest, point)).collect();
            let literal = |(which, &result)| {
                self.new.literal(
                    self.ty(result),
                    rows.iter().map(|row: &Vec<Value>| row[which]).collect(),
                )
            };
            return results.iter().enumerate().map(literal).collect();
        }
        let Nest { extents, region } = match self.stacked_build(nest) {
            Some((inner, prefix)) => {
                let shape = self.ty(results[0]).shape;
                self.has_restructured = true;
                self.nest(shape, |rewriter, point| {
                    let (outer, rest) = point.split_at(extents.len());
                    rewriter.bind_point(&nest.region.params, outer);
                    prefix.iter().for_each(|inst| rewriter.inst(inst));
                    rewriter.splice_at(inner, rest)
                })
            }
            None => self
                .stacked_literal(nest, results)
                .or_else(|| self.reordered(nest))
                .unwrap_or_else(|| self.copy_nest(nest)),
        };
        let tensors = self.new.build(extents, region);
        self.built.extend(&tensors);
        tensors
    }

    /// A nest that stacks literals of a few scalars, with an axis of its own for those.
    fn stacked_literal(&mut self, nest: &'k Nest, results: &[Value]) -> Option<Nest> {
        let (&[yielded], (last, before)) =
            (nest.region.results.as_slice(), nest.region.body.split_last()?)
        else {
            return None;
        };
        let Op::Literal(elements) = &last.op else { return None };
        let is_plain = |inst: &Inst| {
            !query::makes_tensors(self.old, inst) && !query::has_effects(self.old, &inst.op)
        };
        if last.results != [yielded]
            || self.old.ty(yielded).rank() > 1
            || !(1..=4).contains(&elements.len())
            || !before.iter().all(is_plain)
            || self.target.vector_bytes() == 0
        {
            return None;
        }
        self.has_restructured = true;
        Some(self.nest(self.ty(results[0]).shape, |rewriter, point| {
            let (outer, own) = point.split_at(nest.extents.len());
            let literal = rewriter.splice_at(nest, outer)[0];
            vec![rewriter.read_stored(literal, own.to_vec())]
        }))
    }

    /// A nest that does less work, with the help of a tensor that is computed before it.
    fn reordered(&mut self, nest: &'k Nest) -> Option<Nest> {
        if let Some(chain) = nest.region.body.iter().find_map(|inst| reassociate::chain(nest, inst))
        {
            return Some(self.regrouped(nest, &chain));
        }
        let dot =
            nest.region.body.iter().find_map(|inst| dots::dot(self.old, self.target, nest, inst));
        if let Some(dot) = dot.filter(|_| !self.is_in_nest()) {
            return Some(self.with_words(nest, &dot));
        }
        // Inside another nest, a stored tensor would cost that nest its lanes.
        let invariant = invariants::invariant(self.old, nest).filter(|_| !self.is_in_nest())?;
        Some(self.with_invariant_stored(nest, &invariant))
    }

    /// The `Build` that a nest stacks and the scalar work before it, if the two nests are better as one.
    fn stacked_build(&self, nest: &'k Nest) -> Option<(&'k Nest, &'k [Inst])> {
        let (last, prefix) = nest.region.body.split_last()?;
        let Op::Build(inner) = &last.op else {
            return None;
        };
        let repeats_little = literal_count(&inner.extents)
            .is_some_and(|count| (1..=4).contains(&count))
            || prefix.iter().map(|inst| cost::of_op(&inst.op)).sum::<f64>() <= 2.0;
        let plain = |inst: &Inst| {
            !query::makes_tensors(self.old, inst) && !query::has_effects(self.old, &inst.op)
        };
        let yields_scalars =
            inner.region.results.iter().all(|&value| self.old.ty(value).is_scalar());
        (last.results == nest.region.results
            && yields_scalars
            && repeats_little
            && prefix.iter().all(plain))
        .then_some((inner, prefix))
    }

    /// Every point of a nest, if there are so few that each can have its own copy of the region.
    pub fn few_points(&self, nest: &Nest, extents: &[Index], most: i64) -> Option<Vec<Vec<Index>>> {
        let count = literal_count(extents).filter(|count| (1..=most).contains(count))?;
        let size = cost::code_size(&nest.region);
        if count > 1
            && (size * count as usize > 512
                || nest
                    .region
                    .any(&mut |op| matches!(op, Op::Loop(_)) || cost::is_long_reduction(op)))
        {
            return None;
        }
        Some((0..count).map(|number| query::literal_point(extents, number)).collect())
    }

    fn reduce(&mut self, nest: &'k Nest, combiner: &'k Combiner) -> Vec<Value> {
        let extents = self.indices(&nest.extents);
        if let Combiner::Operator(op) = *combiner
            && let Some(mut points) =
                self.few_points(nest, &extents, cost::most_unrolled_terms(nest, &extents))
        {
            // What the window reads may now be better computed there.
            self.has_restructured |= points.len() > 1;
            // Down the columns of a window, what one row of results loads the next soon uses.
            points.sort_by_key(|point| point.last().and_then(Index::as_constant));
            let dtype = self.old.ty(nest.region.results[0]).dtype;
            let op = if op == Binary::Add && dtype.is_float() { Binary::ContractedAdd } else { op };
            // A sum of negative zeros is zero, however long it is.
            let mut total = op
                .identity(dtype)
                .filter(|_| op == Binary::ContractedAdd)
                .map(|zero| self.new.constant(zero));
            for point in points {
                let term = self.splice_at(nest, &point)[0];
                total = Some(total.map_or(term, |total| self.new.binary(op, total, term)));
            }
            return total.into_iter().collect();
        }
        if let Some(results) = self.reduce_in_blocks(nest, combiner) {
            return results;
        }
        // A loop of one iteration would hide what the others' indices are.
        let is_loop = |axis: &usize| {
            extents[*axis].as_constant() != Some(1)
                || (*axis == 0 && literal_count(&extents) == Some(1))
        };
        let loops: Vec<usize> = (0..extents.len()).filter(is_loop).collect();
        let Nest { extents, region } = self.nest(
            loops.iter().map(|&axis| extents[axis].clone()).collect(),
            |rewriter, counters| {
                let mut point = vec![Index::ZERO; nest.extents.len()];
                loops
                    .iter()
                    .zip(counters)
                    .for_each(|(&axis, counter)| point[axis] = counter.clone());
                rewriter.splice_at(nest, &point)
            },
        );
        let combiner = self.combiner(combiner);
        self.new.reduce(extents, region, combiner)
    }

    fn combiner(&mut self, combiner: &'k Combiner) -> Combiner {
        let Combiner::Custom { identity, function } = combiner else {
            return combiner.clone();
        };
        self.new.open();
        let params: Vec<Value> = function
            .params
            .iter()
            .map(|&param| self.new.add_region_param(self.ty(param)))
            .collect();
        let function = self.fill(|rewriter| rewriter.splice(function, &params));
        Combiner::Custom { identity: self.values(identity), function }
    }

    fn update(&mut self, update: &'k Update, result: Value) -> Value {
        let target = self.value(update.target);
        if self.new.ty(target).is_scalar() {
            let yielded = self.splice(&update.nest.region, &[]);
            let element = yielded[yielded.len() - 1];
            return update.combine.map_or(element, |op| self.new.binary(op, target, element));
        }
        if let Some(literal) = self.update_small(target, update) {
            return literal;
        }
        if let Some(result) = self.as_build(target, update) {
            self.has_restructured = true;
            return result;
        }
        if let Some(result) =
            self.scatter_as_loop(target, update).or_else(|| self.rebuilt(update, result))
        {
            return result;
        }
        let mut update = Update { target, nest: self.copy_nest(&update.nest), ..*update };
        let is_unsafe = matches!(self.goal, Goal::Settle)
            && hazards::reads_other_writes(&mut self.new, &update);
        if is_unsafe {
            update = hazards::through_temporaries(
                &mut self.new,
                update.nest,
                &[(target, update.combine)],
                update.distinct,
            )
            .remove(0);
        }
        self.new.update(update)
    }

    fn branch(
        &mut self,
        condition: Value,
        sides: [&'k Region; 2],
        results: &[Value],
    ) -> Vec<Value> {
        if let Some(truth) = self.new.truth(condition) {
            return self.splice(sides[usize::from(!truth)], &[]);
        }
        if let ([result], [true, true]) = (results, sides.map(|side| side.body.is_empty()))
            && !self.old.ty(*result).is_scalar()
            && !self.used_whole.contains(result)
        {
            // Only elements of the chosen tensor are wanted, so they are chosen instead.
            let Nest { extents, region } = self.nest(self.ty(*result).shape, |rewriter, point| {
                let [then, otherwise] =
                    [(sides[0], true), (sides[1], false)].map(|(side, truth)| {
                        rewriter.new.open_branch(condition, truth);
                        rewriter
                            .fill(|rewriter| vec![rewriter.read(side.results[0], point.to_vec())])
                    });
                rewriter.new.branch(condition, then, otherwise)
            });
            self.has_restructured = true;
            return self.new.build(extents, region);
        }
        // Types are taken out here, since either side may know more of sizes than the other.
        let mut types: Vec<Type> = results.iter().map(|&result| self.ty(result)).collect();
        let [then, otherwise] = [(sides[0], true), (sides[1], false)].map(|(side, truth)| {
            self.new.open_branch(condition, truth);
            self.fill(|rewriter| {
                let yielded = rewriter.splice(side, &[]);
                for (ty, _) in types
                    .iter_mut()
                    .zip(&yielded)
                    .filter(|(_, value)| rewriter.new.ty(**value).is_scalar())
                {
                    ty.shape.clear();
                }
                rewriter.spread(&yielded, &types)
            })
        });
        let spread = self.new.branch(condition, then, otherwise);
        self.gather(&spread, &types)
    }
}
