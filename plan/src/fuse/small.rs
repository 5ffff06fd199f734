//! Inside a nest, a tensor of a few elements becomes that many scalars. It then needs no memory, and
//! so does not stop the nest's points from going in lanes.

use tensor_kernel_kir::{Compare, Index, Op, Type, Update, Value};

use super::rewrite::Rewriter;
use crate::query::{self, literal_count};

/// The most elements that such a tensor may have.
pub const MOST_SCALARS: i64 = 16;

impl<'k> Rewriter<'k> {
    fn is_small(&self, ty: &Type) -> bool {
        self.is_in_nest()
            && !ty.is_scalar()
            && literal_count(&ty.shape).is_some_and(|count| (1..=MOST_SCALARS).contains(&count))
    }

    fn elements_of(&mut self, tensor: Value, shape: &[Index]) -> Vec<Value> {
        let count = literal_count(shape).unwrap_or(0);
        (0..count)
            .map(|number| self.new.read(tensor, query::literal_point(shape, number)))
            .collect()
    }

    /// `values`, with the elements of each small tensor in its place. Any beyond `types` are scalars.
    pub fn spread(&mut self, values: &[Value], types: &[Type]) -> Vec<Value> {
        let spread = |(number, &value): (usize, &Value)| match types.get(number) {
            Some(ty) if self.is_small(ty) => self.elements_of(value, &ty.shape),
            _ => vec![value],
        };
        values.iter().enumerate().flat_map(spread).collect()
    }

    /// Undoes [`Rewriter::spread`].
    pub fn gather(&mut self, spread: &[Value], types: &[Type]) -> Vec<Value> {
        let mut spread = spread.iter().copied();
        let gather = |ty: &Type| match literal_count(&ty.shape).filter(|_| self.is_small(ty)) {
            Some(count) => {
                self.new.literal(ty.clone(), spread.by_ref().take(count as usize).collect())
            }
            None => spread.next().expect("there is a value for each"),
        };
        types.iter().map(gather).collect()
    }

    /// Whether element `number` of `tensor` is the one at `indices`.
    fn is_at(&mut self, tensor: Value, indices: &[Index], number: usize) -> Value {
        let position = indices
            .iter()
            .zip(&self.new.ty(tensor).shape)
            .fold(Index::ZERO, |sum, (index, size)| sum * size + index);
        let (position, number) =
            (self.new.index(&position), self.new.index(&(number as i64).into()));
        self.new.compare(Compare::Eq, position, number)
    }

    /// An element of a small literal, chosen among its scalars.
    pub fn read_small(&mut self, tensor: Value, indices: &[Index]) -> Option<Value> {
        let Some(Op::Literal(elements)) = self.new.definition(tensor) else { return None };
        let elements = Some(elements)
            .filter(|elements| (1..=MOST_SCALARS).contains(&(elements.len() as i64)))?
            .clone();
        Some(elements.iter().enumerate().skip(1).fold(elements[0], |chosen, (number, &element)| {
            let here = self.is_at(tensor, indices, number);
            self.new.select(here, element, chosen)
        }))
    }

    /// The result of an update of a small tensor, as a new literal.
    pub fn update_small(&mut self, target: Value, update: &'k Update) -> Option<Value> {
        let ty = Some(self.new.ty(target).clone()).filter(|ty| self.is_small(ty))?;
        let points =
            self.few_points(&update.nest, &self.indices(&update.nest.extents), MOST_SCALARS)?;
        let mut elements = self.elements_of(target, &ty.shape);
        for point in points {
            let mut yielded = self.splice_at(&update.nest, &point);
            let written = yielded.pop().expect("an update yields its element");
            let indices: Vec<Index> =
                yielded.iter().map(|&index| self.new.index_of(index)).collect();
            for (number, element) in elements.iter_mut().enumerate() {
                let here = self.is_at(target, &indices, number);
                if self.new.truth(here) != Some(false) {
                    let changed =
                        update.combine.map_or(written, |op| self.new.binary(op, *element, written));
                    *element = self.new.select(here, changed, *element);
                }
            }
        }
        Some(self.new.literal(ty, elements))
    }
}
