//! Values that exist once per copy of a tile, and masks over them.

use tensor_kernel_kir::{Inst, Value};

use super::Emitter;
use crate::loops::{Binary, Code, Compare, DType, Pure, Scalar, Var};

/// A set of the current tile's axes, one bit each.
pub type Axes = u32;

/// One KIR scalar across a tile. Parts that vary along the vector axis are vectors.
#[derive(Clone, Debug)]
pub struct Wide {
    /// The axes along which it varies.
    pub axes: Axes,
    /// One for each combination of their copies, the innermost axis changing fastest.
    pub parts: Vec<Var>,
}

impl From<Var> for Wide {
    fn from(var: Var) -> Wide {
        Wide { axes: 0, parts: vec![var] }
    }
}

impl Wide {
    /// The variable of a value that is the same across the tile.
    pub fn only(&self) -> Var {
        assert_eq!(self.parts.len(), 1, "the value varies across the tile");
        self.parts[0]
    }
}

/// A loop of which a tile covers several iterations.
#[derive(Clone)]
pub struct Axis {
    pub counter: Value,
    /// One unless this is the vector axis.
    pub lanes: usize,
    /// The counter in the first lane of each copy.
    pub firsts: Vec<Var>,
    /// Which lanes of each copy lie inside the loop, if some may not.
    pub tail: Option<Vec<Var>>,
}

/// Which points of the tile run the code that is being built.
#[derive(Clone)]
pub struct Mask {
    /// It has the tail in it, if it varies along the vector axis.
    pub active: Wide,
    pub may_be_empty: bool,
}

impl Emitter<'_> {
    /// The vector axis as a set, which may be empty.
    pub fn vector_bit(&self) -> Axes {
        self.axes.iter().position(|axis| axis.lanes > 1).map_or(0, |number| 1 << number)
    }

    pub fn every_axis(&self) -> Axes {
        (1 << self.axes.len()) - 1
    }

    pub fn vector_axis(&self) -> Option<&Axis> {
        self.axes.iter().find(|axis| axis.lanes > 1)
    }

    /// The number and count of copies of each of `axes`, innermost first.
    fn copies(&self, axes: Axes) -> impl Iterator<Item = (usize, usize)> {
        let all = self.axes.iter().map(|axis| axis.firsts.len()).enumerate().rev();
        all.filter(move |(number, _)| axes & (1 << number) != 0)
    }

    fn part_count(&self, axes: Axes) -> usize {
        self.copies(axes).map(|(_, copies)| copies).product()
    }

    /// Which part of a value over `subset` goes with part `part` of one over `axes`.
    fn part_number(&self, subset: Axes, axes: Axes, mut part: usize) -> usize {
        let (mut number, mut scale) = (0, 1);
        for (axis, copies) in self.copies(axes) {
            if subset & (1 << axis) != 0 {
                number += part % copies * scale;
                scale *= copies;
            }
            part /= copies;
        }
        number
    }

    /// Calls `combine` for each part of the union of the operands' axes.
    pub fn each<const N: usize, T>(
        &mut self,
        operands: [&Wide; N],
        mut combine: impl FnMut(&mut Self, [Var; N]) -> T,
    ) -> (Axes, Vec<T>) {
        let axes = operands.iter().fold(0, |axes, operand| axes | operand.axes);
        let results = (0..self.part_count(axes)).map(|part| {
            let vars =
                operands.map(|operand| operand.parts[self.part_number(operand.axes, axes, part)]);
            combine(self, vars)
        });
        (axes, results.collect())
    }

    pub fn zip<const N: usize>(
        &mut self,
        operands: [&Wide; N],
        mut combine: impl FnMut(&mut Code, [Var; N]) -> Var,
    ) -> Wide {
        let (axes, parts) = self.each(operands, |emitter, vars| combine(&mut emitter.code, vars));
        Wide { axes, parts }
    }

    pub fn binary(&mut self, op: Binary, a: &Wide, b: &Wide) -> Wide {
        self.zip([a, b], |code, [a, b]| code.binary(op, a, b))
    }

    pub fn select(&mut self, condition: &Wide, a: &Wide, b: &Wide) -> Wide {
        self.zip([condition, a, b], |code, [condition, a, b]| code.select(condition, a, b))
    }

    pub fn not(&mut self, condition: &Wide) -> Wide {
        self.zip([condition], |code, [condition]| code.not(condition))
    }

    /// `wide` with a part of its own for every copy of `axes`, and a lane for every lane.
    pub fn expand(&mut self, wide: &Wide, axes: Axes) -> Wide {
        let axes = axes | wide.axes;
        let lanes =
            self.vector_axis().filter(|_| axes & self.vector_bit() != 0).map(|axis| axis.lanes);
        let parts = (0..self.part_count(axes)).map(|part| {
            let var = wide.parts[self.part_number(wide.axes, axes, part)];
            lanes.map_or(var, |lanes| self.code.splat(var, lanes))
        });
        Wide { axes, parts: parts.collect() }
    }

    /// The copies of `wide` along the innermost axis, as values that do not vary along it.
    pub fn innermost_copies(&self, wide: &Wide) -> Vec<Wide> {
        let (bit, copies) =
            (1 << (self.axes.len() - 1), self.axes[self.axes.len() - 1].firsts.len());
        if wide.axes & bit == 0 {
            return vec![wide.clone(); copies];
        }
        let parts = |copy| wide.parts.iter().copied().skip(copy).step_by(copies).collect();
        (0..copies).map(|copy| Wide { axes: wide.axes & !bit, parts: parts(copy) }).collect()
    }

    /// Whether `mask` is true anywhere along the axes that are not in `axes`.
    pub fn project(&mut self, mask: &Wide, axes: Axes) -> Wide {
        let kept = mask.axes & axes;
        let mut parts: Vec<Option<Var>> = vec![None; self.part_count(kept)];
        for (part, &var) in mask.parts.iter().enumerate() {
            let so_far = &mut parts[self.part_number(kept, mask.axes, part)];
            *so_far = Some(so_far.map_or(var, |so_far| self.code.or(so_far, var)));
        }
        let keeps_lanes = axes & self.vector_bit() != 0;
        let finish = |var| {
            if keeps_lanes { var } else { self.code.pure(Pure::Any(var)) }
        };
        Wide { axes: kept, parts: parts.into_iter().flatten().map(finish).collect() }
    }

    pub fn any(&mut self, mask: &Wide) -> Var {
        self.project(mask, 0).only()
    }

    /// The tail of the vector axis, if `axes` has that axis and it has a tail.
    pub fn tail(&self, axes: Axes) -> Option<Wide> {
        let bit = self.vector_bit() & axes;
        let tail = self.vector_axis().filter(|_| bit != 0)?.tail.clone()?;
        Some(Wide { axes: bit, parts: tail })
    }

    /// `condition`, at the points that are running.
    pub fn where_active(&mut self, condition: &Wide) -> Wide {
        let limits =
            [self.mask.as_ref().map(|mask| mask.active.clone()), self.tail(condition.axes)];
        limits
            .iter()
            .flatten()
            .fold(condition.clone(), |active, limit| self.binary(Binary::And, &active, limit))
    }

    /// Where an access whose address varies along `axes` may touch memory; `None` is everywhere.
    pub fn access_mask(&mut self, axes: Axes) -> Option<Wide> {
        let control =
            self.mask.clone().filter(|mask| mask.may_be_empty || mask.active.axes & axes != 0);
        let control = control.map(|mask| self.project(&mask.active, axes));
        match (control, self.tail(axes)) {
            (Some(control), Some(tail)) => Some(self.binary(Binary::And, &control, &tail)),
            (control, tail) => control.or(tail),
        }
    }

    /// `mask` as a loop should carry it beside `data`. Without registers for masks, LLVM would pack its
    /// lanes after each iteration and spread them again, so they become integers as wide as the data.
    pub fn held_mask(&mut self, mask: &Wide, data: &[Wide]) -> Wide {
        let fills_lanes = |dtype: &DType| {
            data.iter().all(|wide| self.code.dtype(wide.parts[0]).bytes() == dtype.bytes())
        };
        let is_packed = self.code.lanes(mask.parts[0]) > 1 && !self.target.masks_are_free();
        match [DType::I32, DType::I64].into_iter().find(fills_lanes).filter(|_| is_packed) {
            Some(dtype) => {
                let all = self.code.constant(Scalar::from_int(dtype, -1)).into();
                self.narrowed_mask(&all, mask)
            }
            None => mask.clone(),
        }
    }

    /// The lanes of a held mask that are in `mask`, which has no others.
    pub fn narrowed_mask(&mut self, held: &Wide, mask: &Wide) -> Wide {
        self.zip([held, mask], |code, [held, mask]| match code.dtype(held) {
            DType::Bool => mask,
            dtype => {
                let none = code.constant(Scalar::from_int(dtype, 0));
                code.select(mask, held, none)
            }
        })
    }

    /// The reverse of [`Emitter::held_mask`].
    pub fn mask_from(&mut self, held: &Wide) -> Wide {
        self.zip([held], |code, [held]| match code.dtype(held) {
            DType::Bool => held,
            dtype => {
                let zero = code.constant(Scalar::from_int(dtype, 0));
                code.compare(Compare::Lt, held, zero)
            }
        })
    }

    pub fn masked<T>(
        &mut self,
        active: Wide,
        may_be_empty: bool,
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = self.mask.replace(Mask { active, may_be_empty });
        let result = body(self);
        self.mask = outer;
        result
    }

    /// The axes along which anything that `inst` takes from outside itself varies.
    pub fn axes_used_by(&self, inst: &Inst) -> Axes {
        if self.axes.is_empty() || self.has_tensors_in_lanes(inst) {
            return self.every_axis();
        }
        let op = &inst.op;
        let (mut axes, first_inside) = (0, crate::query::first_value_inside(op));
        op.for_each_use(&mut |value| {
            if value < first_inside {
                axes |= self.scalars.get(&value).map_or(0, |wide| wide.axes);
            }
        });
        axes
    }
}
