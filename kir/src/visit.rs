//! Walks over operations, and what they use.

use crate::{Combiner, Condition, Index, Inst, Nest, Op, Region, Value};

impl Condition {
    /// The indices that it compares.
    pub fn indices(&self) -> Vec<&Index> {
        match self {
            Condition::True(_) => Vec::new(),
            Condition::InRange { index: a, length: b } | Condition::Equal(a, b) => vec![a, b],
            Condition::Size(size) | Condition::Exact(size) => vec![size],
        }
    }

    /// The same condition on other indices.
    pub fn map_indices(&self, replace: &mut dyn FnMut(&Index) -> Index) -> Condition {
        match self {
            Condition::True(value) => Condition::True(*value),
            Condition::InRange { index, length } => {
                Condition::InRange { index: replace(index), length: replace(length) }
            }
            Condition::Equal(a, b) => Condition::Equal(replace(a), replace(b)),
            Condition::Size(size) => Condition::Size(replace(size)),
            Condition::Exact(index) => Condition::Exact(replace(index)),
        }
    }
}

impl Op {
    /// The nest of a `Build`, `Reduce`, `Scan` or `Update`.
    pub fn nest(&self) -> Option<&Nest> {
        match self {
            Op::Build(nest) | Op::Reduce { nest, .. } | Op::Scan { nest, .. } => Some(nest),
            Op::Update(update) => Some(&update.nest),
            _ => None,
        }
    }

    /// The regions directly inside it.
    pub fn regions(&self) -> Vec<&Region> {
        match self {
            Op::Reduce { nest, combiner: Combiner::Custom { function, .. } }
            | Op::Scan { nest, combiner: Combiner::Custom { function, .. }, .. } => {
                vec![&nest.region, function]
            }
            Op::If { then, otherwise, .. } => vec![then, otherwise],
            Op::Loop(repeat) => vec![&repeat.region],
            _ => self.nest().map(|nest| &nest.region).into_iter().collect(),
        }
    }

    /// The regions directly inside it, to change.
    pub fn regions_mut(&mut self) -> Vec<&mut Region> {
        match self {
            Op::Reduce { nest, combiner: Combiner::Custom { function, .. } }
            | Op::Scan { nest, combiner: Combiner::Custom { function, .. }, .. } => {
                vec![&mut nest.region, function]
            }
            Op::Build(nest) | Op::Reduce { nest, .. } | Op::Scan { nest, .. } => {
                vec![&mut nest.region]
            }
            Op::Update(update) => vec![&mut update.nest.region],
            Op::If { then, otherwise, .. } => vec![then, otherwise],
            Op::Loop(repeat) => vec![&mut repeat.region],
            _ => Vec::new(),
        }
    }

    /// The indices that it holds itself, outside its regions.
    pub fn indices(&self) -> Vec<&Index> {
        match self {
            Op::Index(index) => vec![index],
            Op::ArgumentSize { items: indices, .. }
            | Op::Argument { items: indices, .. }
            | Op::Read { indices, .. } => indices.iter().collect(),
            Op::Loop(repeat) => repeat.extent.iter().collect(),
            Op::Check { condition, unless_empty, shown, .. } => {
                condition.indices().into_iter().chain(unless_empty).chain(shown).collect()
            }
            _ => self.nest().map_or(Vec::new(), |nest| nest.extents.iter().collect()),
        }
    }

    /// Visits the values that it names itself, outside its regions, those in indices included.
    pub fn for_each_operand(&self, visit: &mut dyn FnMut(Value)) {
        let direct: &[Value] = match self {
            Op::Unary(_, a) | Op::Cast(_, a) | Op::Bitcast(_, a) => &[*a],
            Op::Binary(_, a, b) | Op::Compare(_, a, b) => &[*a, *b],
            Op::Fma(a, b, c) | Op::Select(a, b, c) => &[*a, *b, *c],
            Op::Read { tensor: a, .. }
            | Op::If { condition: a, .. }
            | Op::Check { condition: Condition::True(a), .. } => &[*a],
            Op::Update(update) => &[update.target],
            Op::Loop(repeat) => &repeat.initial,
            Op::Literal(values)
            | Op::Extern { arguments: values, .. }
            | Op::Print { values, .. }
            | Op::Reduce { combiner: Combiner::Custom { identity: values, .. }, .. }
            | Op::Scan { combiner: Combiner::Custom { identity: values, .. }, .. } => values,
            _ => &[],
        };
        direct.iter().for_each(|&value| visit(value));
        self.indices().into_iter().for_each(|index| index.for_each_value(visit));
    }

    /// Visits every value that it or its regions use, with repeats, those that they define included.
    pub fn for_each_use(&self, visit: &mut dyn FnMut(Value)) {
        self.for_each_operand(visit);
        self.regions().into_iter().for_each(|region| region.for_each_use(visit));
    }

    /// Whether `test` is true of it or of any operation inside it.
    pub fn any(&self, test: &mut dyn FnMut(&Op) -> bool) -> bool {
        test(self) || self.regions().into_iter().any(|region| region.any(test))
    }
}

impl Region {
    /// Visits every value that it uses or yields, at any depth, with repeats.
    pub fn for_each_use(&self, visit: &mut dyn FnMut(Value)) {
        self.body.iter().for_each(|inst| inst.op.for_each_use(visit));
        self.results.iter().for_each(|&value| visit(value));
    }

    /// Visits every instruction at any depth, each before those inside it.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Inst)) {
        for inst in &self.body {
            visit(inst);
            inst.op.regions().into_iter().for_each(|region| region.walk(visit));
        }
    }

    /// Whether `test` is true of any operation at any depth.
    pub fn any(&self, test: &mut dyn FnMut(&Op) -> bool) -> bool {
        self.body.iter().any(|inst| inst.op.any(test))
    }
}
