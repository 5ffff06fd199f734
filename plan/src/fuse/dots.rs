//! Products of narrow integers take several terms to an instruction. Each operand is first packed
//! into words that hold those terms.

use tensor_kernel_kir::{
    Binary, Combiner, Compare, DType, Index, IndexOp, Inst, Kernel, Nest, Op, Scalar, Value,
};

use super::rewrite::Rewriter;
use crate::Target;
use crate::query;

/// Flips the sign bit of each byte, which adds 128 to a signed one and takes it from an unsigned one.
const SIGN_BITS: i64 = 0x8080_8080;

struct Operand<'k> {
    tensor: Value,
    indices: &'k [Index],
    dtype: DType,
    /// The axes of the nest that it moves with, and `None` for the terms, in the order of its own axes.
    axes: Vec<Option<usize>>,
}

/// An `i32` sum, over one loop, of the products of two operands that other points share.
pub struct Dot<'k> {
    sum: Value,
    terms: &'k Nest,
    operands: [Operand<'k>; 2],
    op: Binary,
}

/// The sum that `inst`, directly inside `nest`, computes, if `target` has an instruction for it.
pub fn dot<'k>(kernel: &Kernel, target: Target, nest: &Nest, inst: &'k Inst) -> Option<Dot<'k>> {
    let Op::Reduce { nest: terms, combiner: Combiner::Operator(Binary::Add) } = &inst.op else {
        return None;
    };
    let (region, counters) = (&terms.region, &nest.region.params);
    let defining = |value: Value| query::definition(region, value).map(|inst| &inst.op);
    let (&Op::Binary(Binary::Mul, a, b), [extent]) =
        (defining(region.results[0])?, terms.extents.as_slice())
    else {
        return None;
    };
    let is_inside = |index: &Index| index.any_value(&mut |value| value >= counters[0]);
    let operand = |factor: Value| {
        let &Op::Cast(DType::I32, narrow) = defining(factor)? else { return None };
        let Op::Read { tensor, indices } = defining(narrow)? else { return None };
        let axis = |index: &Index| {
            let mut loops = counters.iter().chain(&region.params);
            let axis = loops.position(|&counter| !is_inside(&(index - counter)))?;
            Some(Some(axis).filter(|&axis| axis < counters.len()))
        };
        let axes: Vec<_> =
            indices.iter().filter(|index| is_inside(index)).map(axis).collect::<Option<_>>()?;
        let is_distinct =
            axes.iter().enumerate().all(|(number, axis)| !axes[..number].contains(axis));
        let is_shared = (0..counters.len()).any(|axis| {
            !axes.contains(&Some(axis))
                && nest.extents[axis].as_constant().is_none_or(|extent| extent > 4)
        });
        let dtype = kernel.ty(narrow).dtype;
        (is_distinct
            && is_shared
            && axes.contains(&None)
            && *tensor < counters[0]
            && matches!(dtype, DType::I8 | DType::U8 | DType::I16))
        .then_some(Operand { tensor: *tensor, indices, dtype, axes })
    };
    let mut operands = [operand(a)?, operand(b)?];
    operands.sort_by_key(|operand| operand.dtype.is_signed());
    let are_bytes = operands.iter().all(|operand| operand.dtype.bytes() == 1);
    let op =
        if are_bytes && target == Target::X86V4 { Binary::DotBytes } else { Binary::DotHalves };
    let is_checked = nest.region.any(&mut query::may_be_heard);
    (target.has_dot_products() && !is_checked && !is_inside(extent)).then_some(Dot {
        sum: inst.results[0],
        terms,
        operands,
        op,
    })
}

fn constant(rewriter: &mut Rewriter, value: i64) -> Value {
    rewriter.new.constant(Scalar::from_int(DType::I32, value.into()))
}

impl<'k> Rewriter<'k> {
    /// `nest`, with `dot` done on words.
    pub fn with_words(&mut self, nest: &'k Nest, dot: &Dot<'k>) -> Nest {
        let (extents, length) = (self.indices(&nest.extents), self.index(&dot.terms.extents[0]));
        let fields = if dot.op == Binary::DotBytes { 4 } else { 2 };
        let words = self.new.facts().operation(IndexOp::Div, &length + (fields - 1), fields.into());
        let count = &words * self.any_points(&extents);
        // One side must be unsigned and the other signed. What a flip adds to the sum is taken off again.
        let flipped = match dot.operands.each_ref().map(|operand| operand.dtype) {
            [DType::I8, _] if dot.op == Binary::DotBytes => Some(0),
            [_, DType::U8] if dot.op == Binary::DotBytes => Some(1),
            _ => None,
        };
        let shape_of = |axes: &[Option<usize>]| -> Vec<Index> {
            axes.iter().map(|axis| axis.map_or(&count, |axis| &extents[axis]).clone()).collect()
        };
        let packed = [0, 1].map(|side| {
            let operand = &dot.operands[side];
            let Nest { extents, region } = self.nest(shape_of(&operand.axes), |rewriter, own| {
                let word = rewriter.word(nest, dot, operand, own, [&words, &length], fields);
                let flip = constant(rewriter, if flipped == Some(side) { SIGN_BITS } else { 0 });
                vec![rewriter.new.binary(Binary::Xor, word, flip)]
            });
            self.new.build(extents, region)[0]
        });
        let sum_of = |rewriter: &mut Self, point: &[Index], skipped: Option<usize>| {
            let Nest { extents, region } = rewriter.nest(vec![count.clone()], |rewriter, word| {
                let [a, b] = [0, 1].map(|side| match skipped == Some(side) {
                    true => constant(rewriter, SIGN_BITS),
                    false => {
                        let at = dot.operands[side]
                            .axes
                            .iter()
                            .map(|axis| axis.map_or(&word[0], |axis| &point[axis]).clone());
                        rewriter.new.read(packed[side], at.collect())
                    }
                });
                vec![rewriter.new.binary(dot.op, a, b)]
            });
            rewriter.new.reduce(extents, region, Combiner::Operator(Binary::Add))[0]
        };
        self.has_restructured = true;
        self.nest_replacing(nest, dot.sum, |rewriter, point| {
            let excess = flipped.map(|side| sum_of(rewriter, point, Some(side)));
            let sum = sum_of(rewriter, point, None);
            excess.map_or(sum, |excess| rewriter.new.binary(Binary::Sub, sum, excess))
        })
    }

    /// The word at `own`. Its terms lie `words` apart, so that words load in lanes whichever way the
    /// operand runs; those past `length` are zero.
    fn word(
        &mut self,
        nest: &Nest,
        dot: &Dot<'k>,
        operand: &Operand<'k>,
        own: &[Index],
        [words, length]: [&Index; 2],
        fields: i64,
    ) -> Value {
        let (bits, mut first) = (32 / fields, Index::ZERO);
        for (axis, index) in operand.axes.iter().zip(own) {
            match axis {
                Some(axis) => {
                    self.bind_point(&nest.region.params[*axis..=*axis], std::slice::from_ref(index))
                }
                None => first = index.clone(),
            }
        }

        let zero = constant(self, 0);
        (0..fields).fold(zero, |word, field| {
            let term = &first + words * field;
            let [place, end] = [&term, length].map(|index| self.new.index(index));
            let exists = self.new.compare(Compare::Lt, place, end);
            let [then, otherwise] = [true, false].map(|truth| {
                self.new.open_branch(exists, truth);
                self.fill(|rewriter| {
                    if !truth {
                        return vec![zero];
                    }
                    rewriter.bind_point(&dot.terms.region.params, std::slice::from_ref(&term));
                    let element = rewriter.read(operand.tensor, rewriter.indices(operand.indices));
                    vec![rewriter.new.cast(element, DType::I32)]
                })
            });
            let element = self.new.branch(exists, then, otherwise)[0];
            let (mask, shift) = (constant(self, (1 << bits) - 1), constant(self, bits * field));
            let element = self.new.binary(Binary::And, element, mask);
            let element = self.new.binary(Binary::Shl, element, shift);
            self.new.binary(Binary::Or, word, element)
        })
    }
}
