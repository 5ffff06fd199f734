//! Loads that take whole vectors and rearrange them, where that beats loading just what is wanted.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Index, IndexOp, Op as KirOp, Region, Value};

use super::Emitter;
use super::buffers::Buffer;
use super::wide::Wide;
use crate::cost::{self, LONGEST_SHUFFLED_STRIDE};
use crate::loops::{Compare, DType, Op, Pure, Type, Var};

/// For each read in `region`, how far before and after it in its row others lie, which shows that all
/// between are in range.
pub fn slack_of_reads(region: &Region) -> FxHashMap<Value, [i64; 2]> {
    let mut rows: FxHashMap<_, Vec<(Value, i64)>> = FxHashMap::default();
    for inst in region
        .body
        .iter()
        .take_while(|inst| !inst.op.any(&mut |op| matches!(op, KirOp::Check { .. })))
    {
        if let KirOp::Read { tensor, indices } = &inst.op
            && let Some((last, row)) = indices.split_last()
        {
            let at = last.constant_term();
            rows.entry((tensor, row, last - at)).or_default().push((inst.results[0], at));
        }
    }
    let slack = |reads: &Vec<(Value, i64)>| {
        let (first, last) =
            reads.iter().fold((i64::MAX, i64::MIN), |(a, b), &(_, at)| (a.min(at), b.max(at)));
        let own = |&(read, at): &(Value, i64)| {
            (read, [at.saturating_sub(first), last.saturating_sub(at)])
        };
        reads.iter().map(own).collect::<Vec<_>>()
    };
    rows.values().filter(|reads| reads.len() > 1).flat_map(slack).collect()
}

impl Emitter<'_> {
    /// Every `stride`th element, from whole vectors. With the slack for it, those are the same for each
    /// field of a record; otherwise they end at the last element that is wanted.
    pub fn load_every(
        &mut self,
        stride: usize,
        slack: [i64; 2],
        address: Var,
        ty: Type,
        mask: Option<Var>,
    ) -> Var {
        let Type::Data { dtype, lanes } = ty else {
            unreachable!("addresses are not loaded in lanes")
        };
        let [before, after] = slack.map(|slack| slack as usize);
        let field = [before % stride, stride - 1]
            .into_iter()
            .find(|&field| field <= before && stride - 1 - field <= after);
        let address = self.code.offset(address, -(field.unwrap_or(0) as i64), dtype.bytes());
        let mut picked = None;
        for vector in 0..stride {
            let start = (vector * lanes).min(if field.is_some() {
                usize::MAX
            } else {
                (lanes - 1) * (stride - 1)
            });
            let at = self.code.offset(address, start as i64, dtype.bytes());
            let mask = mask.map(|mask| {
                let off = self.code.pure(Pure::Const(vec![false.into(); lanes]));
                let wanted_by = |element: usize| {
                    if field.is_some() || element.is_multiple_of(stride) {
                        element / stride
                    } else {
                        lanes
                    }
                };
                self.code.pure(Pure::Shuffle(
                    mask,
                    off,
                    (start..start + lanes).map(wanted_by).collect(),
                ))
            });
            let loaded = self.code.push(Op::Load { address: at, mask }, &[ty])[0];
            let source = |lane: usize| match (lane * stride + field.unwrap_or(0)).checked_sub(start)
            {
                Some(within) if within < lanes => lanes + within,
                _ => lane,
            };
            let sources = (0..lanes).map(source).collect();
            picked = Some(self.code.pure(Pure::Shuffle(picked.unwrap_or(loaded), loaded, sources)));
        }
        picked.expect("the stride is positive")
    }

    /// The last index apart from the others, and the lanes, if only it changes along an unmasked vector.
    fn last_in_lanes<'i>(
        &self,
        buffer: &Buffer,
        indices: &'i [Index],
    ) -> Option<(&'i [Index], &'i Index, Value, usize)> {
        let axis = self.vector_axis().filter(|axis| axis.tail.is_none() && self.mask.is_none())?;
        let ((last, row), bit) = (indices.split_last()?, self.vector_bit());
        let varies = |value: Value| self.scalars[&value].axes & bit != 0;
        let is_along = buffer.strides.last() == Some(&1.into())
            && self.abreast.is_none()
            && !row.iter().any(|index| index.any_value(&mut |value| varies(value)))
            && !last.any_value(&mut |value| value != axis.counter && varies(value));
        is_along.then_some((row, last, axis.counter, axis.lanes))
    }

    /// A vector that straddles two cache lines, from those lines, which its neighbours load too.
    pub fn load_shifted(&mut self, buffer: &Buffer, indices: &[Index]) -> Option<Wide> {
        let (row, last, _, lanes) = self.last_in_lanes(buffer, indices)?;
        let shift =
            (last - self.ends.aligns.as_ref()?.1.last()?).as_constant()?.rem_euclid(lanes as i64);
        let is_worthwhile =
            lanes as i64 == cost::line_of(buffer.dtype) && buffer.dtype.bytes() >= 4;
        if !is_worthwhile || shift == 0 || !self.aligned_bases.contains(&buffer.base) {
            return None;
        }
        let [low, high] = [-shift, lanes as i64 - shift]
            .map(|step| self.load_plainly(buffer, &[row, &[last + step]].concat()));
        let sources: Vec<usize> = (shift as usize..).take(lanes).collect();
        Some(self.zip([&low, &high], |code, [low, high]| {
            code.pure(Pure::Shuffle(low, high, sources.clone()))
        }))
    }

    /// Elements that each fill a few adjacent lanes, as in an enlarged image.
    pub fn load_repeated(&mut self, buffer: &Buffer, indices: &[Index]) -> Option<Wide> {
        let (_, last, counter, lanes) = self.last_in_lanes(buffer, indices)?;
        let quotient = last.atoms().find(|atom| atom.any_value(&mut |value| value == counter))?;
        let Some((IndexOp::Div, dividend, divisor)) = quotient.as_operation() else { return None };
        let repeats =
            divisor.as_constant().filter(|&n| (2..=LONGEST_SHUFFLED_STRIDE).contains(&n))?;
        if (last - quotient.clone()).mentions(counter)
            || dividend.linear_in(counter)?.0 != 1.into()
            || !lanes.is_multiple_of(repeats as usize)
            || lanes < 2 * repeats as usize
            || buffer.dtype == DType::Bool
        {
            return None;
        }
        let firsts = Wide { axes: self.vector_bit(), parts: self.vector_axis()?.firsts.clone() };
        let own = self.scalars.insert(counter, firsts);
        let (offset, phase) = (self.index(&buffer.at(indices).offset), self.index(dividend));
        self.scalars.extend(own.map(|own| (counter, own)));
        let is_apart = self.zip([&phase], |code, [phase]| {
            let phase = code.and(phase, repeats - 1);
            code.compare(Compare::Ne, phase, 0)
        });
        let (is_apart, dtype) = (self.any(&is_apart), buffer.dtype);
        let mut loaded = self.either(is_apart, |emitter, is_apart| {
            if is_apart {
                return vec![emitter.load_plainly(buffer, indices)];
            }
            vec![emitter.zip([&offset], |code, [offset]| {
                let address = code.offset(buffer.base, offset, dtype.bytes());
                let few = code.load(address, Type::Data { dtype, lanes: lanes / repeats as usize });
                code.pure(Pure::Shuffle(
                    few,
                    few,
                    (0..lanes).map(|lane| lane / repeats as usize).collect(),
                ))
            })]
        });
        loaded.pop()
    }
}
