//! Arithmetic on `bf16` rounds an `f32` and widens it again at each step. Packing it above a zero does both
//! at once, and several times faster than a GPU converts one alone.

use tensor_kernel_kir::{Inst, Op};

use crate::emit::Emitter;
use crate::emit::wide::Wide;
use crate::loops::gpu::GpuOp;
use crate::loops::{DType, Pure, Scalar, Type, Var};

/// How many choices are followed back to their roundings.
const DEEPEST_CHOICE: usize = 3;

impl Emitter<'_> {
    /// The result of `inst`, if it widens a `bf16` on a GPU.
    pub(super) fn widened_bf16(&mut self, inst: &Inst) -> Option<Wide> {
        let Op::Cast(DType::F32, narrow) = inst.op else { return None };
        (self.is_on_gpu() && self.kernel.ty(narrow).dtype == DType::BF16).then_some(())?;
        let (axes, parts) =
            self.each([&self.scalar(narrow)], |emitter, [part]| emitter.widen(part, 0));
        Some(Wide { axes, parts })
    }

    fn widen(&mut self, narrow: Var, depth: usize) -> Var {
        match self.code.definition(narrow).filter(|_| self.code.lanes(narrow) == 1) {
            Some(&Pure::Cast(_, wide)) if self.gpu.rounded.contains(&wide) => wide,
            Some(&Pure::Cast(_, wide)) => {
                let zero = self.code.constant(Scalar::from_int(DType::F32, 0));
                let bits =
                    self.gpu_op(GpuOp::Pack(DType::BF16), &[zero, wide], Type::scalar(DType::U32));
                let rounded = self.code.pure(Pure::Bitcast(Type::scalar(DType::F32), bits));
                self.gpu.rounded.insert(rounded);
                rounded
            }
            Some(&Pure::Select(condition, a, b)) if depth < DEEPEST_CHOICE => {
                let [a, b] = [a, b].map(|side| self.widen(side, depth + 1));
                self.code.select(condition, a, b)
            }
            _ => self.code.cast(narrow, DType::F32),
        }
    }
}
