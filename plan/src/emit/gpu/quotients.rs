//! Exact `f32` quotients and square roots for a whole tile. The assembler gives each its own branch for
//! extreme operands, and so cannot overlap them. These are its own steps for the others, behind one branch.

use tensor_kernel_kir::{Inst, Op};

use crate::emit::Emitter;
use crate::emit::wide::Wide;
use crate::loops::gpu::GpuOp;
use crate::loops::{Binary, Compare, DType, Pure, Type, Unary, Var};

/// With operands no further from one than two to this power, no step overflows or underflows.
const MODERATE: i32 = 60;

impl Emitter<'_> {
    /// The result of `inst`, if it is several such quotients or roots on a GPU.
    pub(super) fn quotients_or_roots(&mut self, inst: &Inst) -> Option<Wide> {
        let (a, divisor) = match inst.op {
            Op::Binary(Binary::Div, a, b) => (a, Some(b)),
            Op::Unary(Unary::Sqrt, a) => (a, None),
            _ => return None,
        };
        (self.is_on_gpu() && self.kernel.ty(a).dtype == DType::F32).then_some(())?;
        let operands = [a, divisor.unwrap_or(a)].map(|value| self.scalar(value));
        let (axes, parts) = self.each(operands.each_ref(), |emitter, pair| {
            let code = &mut emitter.code;
            let lanes = 0..code.lanes(pair[0]).max(code.lanes(pair[1])) as i64;
            let of_lane =
                |lane| pair.map(|var| if code.lanes(var) > 1 { code.lane(var, lane) } else { var });
            lanes.map(of_lane).collect::<Vec<_>>()
        });
        (parts.iter().flatten().count() > 1).then_some(())?;
        let [least, most] = [-MODERATE, MODERATE].map(|power| self.single(2_f64.powi(power)));
        let (code, mut are_moderate) = (&mut self.code, Vec::new());
        for &operand in parts.iter().flatten().flatten() {
            let size = divisor.map_or(operand, |_| code.pure(Pure::Unary(Unary::Abs, operand)));
            are_moderate.extend([
                code.compare(Compare::Ge, size, least),
                code.compare(Compare::Le, size, most),
            ]);
        }
        let are_moderate = are_moderate.into_iter().reduce(|a, b| code.and(a, b))?;
        let results = self.either(are_moderate, |emitter, are_moderate| {
            let part = |lanes: &Vec<[Var; 2]>| {
                let lane = |&[a, b]: &[Var; 2]| match (are_moderate, divisor) {
                    (true, Some(_)) => emitter.moderate_quotient(a, b),
                    (true, None) => emitter.moderate_root(a),
                    (false, Some(_)) => emitter.code.div(a, b),
                    (false, None) => emitter.code.pure(Pure::Unary(Unary::Sqrt, a)),
                };
                let lanes: Vec<Var> = lanes.iter().map(lane).collect();
                emitter.vector_of(&lanes)
            };
            vec![Wide { axes, parts: parts.iter().map(part).collect() }]
        });
        results.into_iter().next()
    }

    fn moderate_quotient(&mut self, a: Var, b: Var) -> Var {
        let (rough, one) =
            (self.gpu_op(GpuOp::RoughReciprocal, &[b], Type::scalar(DType::F32)), self.single(1.0));
        let reciprocal = self.corrected(rough, [b, one], rough);
        let quotient = self.code.mul(a, reciprocal);
        self.corrected(quotient, [b, a], reciprocal)
    }

    fn moderate_root(&mut self, a: Var) -> Var {
        let (rough, half) =
            (self.gpu_op(GpuOp::RoughRsqrt, &[a], Type::scalar(DType::F32)), self.single(0.5));
        let [root, slope] = [a, half].map(|factor| self.code.mul(factor, rough));
        self.corrected(root, [root, a], slope)
    }

    /// One step of Newton's method from `guess`, whose product with `factor` should be `wanted`.
    fn corrected(&mut self, guess: Var, [factor, wanted]: [Var; 2], slope: Var) -> Var {
        let negated = self.code.pure(Pure::Unary(Unary::Neg, factor));
        let shortfall = self.code.pure(Pure::Fma(negated, guess, wanted));
        self.code.pure(Pure::Fma(shortfall, slope, guess))
    }
}
