//! Builds a kernel again, computing the chosen tensors where they are read.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{
    Builder, Condition, Index, Inst, Kernel, Nest, Op, Region, Type, Unary, Update, Value,
};

use super::fields::Fields;
use super::history::Head;
use super::{Fused, LoopFacts, checks, hazards, rebuild};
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
    /// Old tensors that have become the part of a new one at these first indices.
    pub slices: FxHashMap<Value, (Value, Vec<Index>)>,
    /// The old sums of which a part is known.
    pub heads: FxHashMap<Value, Head<'k>>,
    /// How many of the enclosing loops could run their iterations side by side.
    pub independent_loops_open: usize,
    pub fields: Fields,
    pub used_whole: FxHashSet<Value>,
    exits: FxHashSet<Value>,
    bindings: Vec<Option<Binding<'k>>>,
    /// For each open region, the elements computed in it.
    elements: Vec<FxHashMap<Element, Vec<Value>>>,
    visits: usize,
    nests_open: usize,
}

#[derive(Clone, Copy)]
pub enum Goal<'k> {
    /// Take apart the grids that the loops with these counters change.
    Split(&'k FxHashSet<Value>),
    /// Remove the `Build`s with these first results, and turn loops into nests.
    Inline(&'k FxHashSet<Value>),
    /// Make updates safe to do in place.
    Settle,
}

impl Goal<'_> {
    fn inlines(self, build: Value) -> bool {
        matches!(self, Goal::Inline(inlined) if inlined.contains(&build))
    }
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
        slices: FxHashMap::default(),
        heads: FxHashMap::default(),
        independent_loops_open: 0,
        wasteful_updates: rebuild::wasteful_updates(&old.kernel),
        fields: Fields::default(),
        used_whole: query::used_whole(&old.kernel),
        exits: query::exit_conditions(&old.kernel),
        bindings: vec![None; old.kernel.types.len()],
        elements: vec![FxHashMap::default()],
        visits: 0,
        nests_open: 0,
    };
    let results = rewriter.splice(&old.kernel.body, &[]);
    let has_changed = rewriter.has_restructured && !rewriter.fields.has_failed;
    (Fused { kernel: rewriter.new.finish(results), loops: rewriter.new_loops }, has_changed)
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
            || self.slices.contains_key(&old)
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
        if let Some((whole, outer)) = self.slices.get(&tensor) {
            return self.new.read(*whole, [outer.clone(), indices].concat());
        }
        if let Some(element) = self.read_field(tensor, &indices) {
            return element;
        }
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

    /// A scalar, or a short row, stands for the one that a loop uses of a larger tensor.
    pub fn read_stored(&mut self, tensor: Value, mut indices: Vec<Index>) -> Value {
        indices.drain(..indices.len() - self.new.ty(tensor).rank());
        if indices.is_empty() {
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
        if self.with_fields(inst) {
            self.has_restructured = true;
            return;
        }
        let results = match &inst.op {
            Op::Build(_) if self.slices.contains_key(&inst.results[0]) => return,
            Op::Build(nest) if self.goal.inlines(inst.results[0]) => {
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
        if let Some(results) = self.speculated(condition, sides) {
            return results;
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
