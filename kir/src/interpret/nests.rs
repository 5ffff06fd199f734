//! The operations that run a region at each point of a box.

use std::rc::Rc;

use super::fold::Fold;
use super::lifetimes::Step;
use super::machine::{Held, Machine, fault};
use super::{Stop, Tensor};
use crate::{Combiner, Nest, Scalar, SiteId, Update, Value};

fn out_of_memory() -> Stop {
    Stop::Failure { site: SiteId(0), values: Vec::new() }
}

impl Machine<'_> {
    /// Gives `visit` the row-major number of each point, and what the region yields there.
    fn for_each_point(
        &mut self,
        nest: &Nest,
        step: &Step,
        mut visit: impl FnMut(&mut Self, usize, &[Held]) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let extents = self.sizes(&nest.extents)?;
        if extents.contains(&0) {
            return Ok(());
        }
        let (mut point, mut number, mut yielded) = (vec![0; extents.len()], 0, Vec::new());
        loop {
            self.set_all(
                &nest.region.params,
                point.iter().map(|&at| Held::Scalar((at as i64).into())),
            );
            self.region(&nest.region, &step.regions[0], &mut yielded)?;
            visit(self, number, &yielded)?;
            let Some(axis) = (0..point.len()).rfind(|&axis| point[axis] + 1 < extents[axis]) else {
                return Ok(());
            };
            point[axis] += 1;
            point[axis + 1..].fill(0);
            number += 1;
        }
    }

    fn allocate(&self, values: &[Value]) -> Result<Vec<Tensor>, Stop> {
        let types = values.iter().map(|&value| self.kernel.ty(value));
        types
            .map(|ty| Tensor::zeros(ty.dtype, &self.sizes(&ty.shape)?).ok_or_else(out_of_memory))
            .collect()
    }

    pub fn build(
        &mut self,
        nest: &Nest,
        results: &[Value],
        step: &Step,
    ) -> Result<Vec<Held>, Stop> {
        let mut built = self.allocate(results)?;
        self.for_each_point(nest, step, |_, number, yielded| {
            for (tensor, item) in built.iter_mut().zip(yielded) {
                match item {
                    Held::Tensor(part) if tensor.shape().ends_with(part.shape()) => {
                        tensor.set_block(number, part.bytes());
                    }
                    Held::Tensor(part) => return fault(format!("cannot stack {part:?}")),
                    _ => tensor.set(number, item.scalar()),
                }
            }
            Ok(())
        })?;
        Ok(built.into_iter().map(Held::from).collect())
    }

    fn empty_fold<'k>(&self, nest: &Nest, combiner: &'k Combiner) -> Fold<'k> {
        let dtype = self.kernel.ty(nest.region.results[0]).dtype;
        match combiner {
            &Combiner::Operator(operator) => Fold::by(operator, dtype),
            Combiner::Each(operators) => {
                Fold::Each(operators.iter().map(|&op| Fold::by(op, dtype)).collect())
            }
            &Combiner::Position(operator) => Fold::Position { operator, best: None, seen: 0 },
            Combiner::Custom { identity, function } => {
                Fold::Custom(function, identity.iter().map(|&value| self.scalar(value)).collect())
            }
        }
    }

    fn add_terms(&mut self, fold: &mut Fold, terms: &[Held], step: &Step) -> Result<(), Stop> {
        let scalars = |held: &[Held]| held.iter().map(Held::scalar).collect::<Vec<_>>();
        fold.add(&scalars(terms), &mut |function, operands| {
            let mut combined = Vec::new();
            self.set_all(&function.params, operands.iter().copied().map(Held::Scalar));
            self.region(function, &step.regions[1], &mut combined)?;
            Ok(scalars(&combined))
        })
    }

    pub fn reduce(
        &mut self,
        nest: &Nest,
        combiner: &Combiner,
        step: &Step,
    ) -> Result<Vec<Held>, Stop> {
        let mut fold = self.empty_fold(nest, combiner);
        self.for_each_point(nest, step, |machine, _, terms| {
            machine.add_terms(&mut fold, terms, step)
        })?;
        (0..nest.region.results.len())
            .map(|number| result(&fold, number).map(Held::Scalar))
            .collect()
    }

    pub fn scan(
        &mut self,
        nest: &Nest,
        axis: usize,
        combiner: &Combiner,
        results: &[Value],
        step: &Step,
    ) -> Result<Vec<Held>, Stop> {
        let mut scanned = self.allocate(results)?;
        let (extents, empty) = (self.sizes(&nest.extents)?, self.empty_fold(nest, combiner));
        // One fold for each point of the axes after the scanned one.
        let mut lanes = Vec::new();
        self.for_each_point(nest, step, |machine, number, terms| {
            let width: usize = extents[axis + 1..].iter().product();
            if number.is_multiple_of(width * extents[axis]) {
                lanes = vec![empty.clone(); width];
            }
            let fold = &mut lanes[number % width];
            machine.add_terms(fold, terms, step)?;
            for (which, tensor) in scanned.iter_mut().enumerate() {
                tensor.set(number, result(fold, which)?);
            }
            Ok(())
        })?;
        Ok(scanned.into_iter().map(Held::from).collect())
    }

    pub fn update(&mut self, update: &Update, step: &Step) -> Result<Held, Stop> {
        let mut writes = Vec::new();
        self.for_each_point(&update.nest, step, |machine, _, yielded| {
            let (element, place) = yielded.split_last().expect("verified to yield an element");
            let indices = place.iter().map(|index| index.scalar().bits() as i64);
            writes.try_reserve(1).map_err(|_| out_of_memory())?;
            writes.push((machine.position(update.target, indices)?, element.scalar()));
            Ok(())
        })?;
        if update.distinct {
            writes.sort_by_key(|&(position, _)| position);
            if writes.windows(2).any(|pair| pair[0].0 == pair[1].0) {
                return fault(format!(
                    "a distinct update writes one place of {} twice",
                    update.target
                ));
            }
        }
        let mut updated = Rc::clone(self.tensor(update.target));
        self.release(&step.late);
        let tensor = Rc::make_mut(&mut updated);
        for (position, element) in writes {
            let combined = update.combine.map(|op| op.apply(tensor.get(position), element));
            tensor.set(position, combined.unwrap_or(element));
        }
        Ok(Held::Tensor(updated))
    }
}

fn result(fold: &Fold, number: usize) -> Result<Scalar, Stop> {
    fold.result(number)
        .ok_or_else(|| Stop::Fault("the position of an extreme of nothing".to_owned()))
}
