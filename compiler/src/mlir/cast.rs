//! Rust's `as`, lane by lane.

use std::cmp::Ordering;

use melior::ir;
use tensor_kernel_abi::Arithmetic;
use tensor_kernel_plan::Target;
use tensor_kernel_plan::loops::{Binary, Compare, DType, Scalar};

use super::arithmetic::fraction_bits;
use super::builder::{Builder, Value, with_lanes};

impl<'c> Builder<'c> {
    pub fn cast(&self, x: Value<'c>, to: DType) -> Value<'c> {
        let from = x.dtype();
        if from == to {
            return x;
        } else if from.is_half() {
            return self.cast(self.widen_half(x), to);
        } else if to.is_half() {
            assert_eq!(from, DType::F32, "a 16-bit float is made from an f32 only");
            return if to == DType::F16 { self.narrow_to_f16(x) } else { self.narrow_to_bf16(x) };
        } else if to == DType::Bool {
            return self.compare(Compare::Ne, x, self.int(x, 0));
        }
        let name = match (from.is_float(), to.is_float(), to.bits().cmp(&from.bits())) {
            (true, false, _) => return self.saturate(x, to),
            (true, true, Ordering::Greater) => "arith.extf",
            (true, true, _) => "arith.truncf",
            (false, true, _) if from.is_signed() => "arith.sitofp",
            (false, true, _) => "arith.uitofp",
            (false, false, Ordering::Equal) => return self.bitcast(x, x.with(to)),
            (false, false, Ordering::Less) => "arith.trunci",
            (false, false, Ordering::Greater) if from.is_signed() => "arith.extsi",
            (false, false, Ordering::Greater) => "arith.extui",
        };
        self.op_with(name, &[x], &[], x.with(to))
    }

    /// Clamps with comparisons, since LLVM's saturating conversion takes vectors apart.
    fn saturate(&self, x: Value<'c>, to: DType) -> Value<'c> {
        let (lowest, highest) = (Scalar::lowest(to).to_int(), Scalar::highest(to).to_int());
        let (floor, ceiling) = (self.int(x, lowest), self.int(x, highest));
        // NaN goes to the floor.
        let raised = self.select(self.compare(Compare::Gt, x, floor), x, floor);
        let fits = self.compare(Compare::Lt, raised, ceiling);
        let result = if to.bits() <= fraction_bits(x.dtype()) {
            self.truncate_in_range(self.select(fits, raised, ceiling), to)
        } else {
            // The ceiling was rounded up to a power of two, which is out of range.
            let truncated = self.truncate_in_range(raised, to);
            self.select(fits, truncated, self.int(truncated, highest))
        };
        if !to.is_signed() {
            return result;
        }
        self.select(self.is_nan(x), self.int(result, 0), result)
    }

    /// A float as an integer. A lane that is out of range must not be used.
    pub fn truncate_in_range(&self, x: Value<'c>, to: DType) -> Value<'c> {
        let wide = if to.bits() < 32 { DType::I32 } else { to };
        let name = if wide.is_signed() { "arith.fptosi" } else { "arith.fptoui" };
        self.cast(self.op_with(name, &[x], &[], x.with(wide)), to)
    }

    fn f16_type(&self, like: Value<'c>) -> ir::Type<'c> {
        with_lanes(ir::Type::float16(self.context), like.lanes())
    }

    fn widen_half(&self, x: Value<'c>) -> Value<'c> {
        let ty = x.with(DType::F32);
        if x.dtype() == DType::BF16 {
            let bits = self.cast(self.bitcast(x, x.with(DType::U16)), DType::U32);
            return self.bitcast(self.binary(Binary::Shl, bits, self.int(bits, 16)), ty);
        } else if self.target == Target::X86Baseline {
            return self.on_host(Arithmetic::F16ToF32, &[x], DType::F32);
        }
        let half = self.raw("llvm.bitcast", &[x.raw], &[], self.f16_type(x));
        Value { raw: self.raw("arith.extf", &[half], &[], self.ty(ty)), ty, constant: None }
    }

    fn narrow_to_f16(&self, x: Value<'c>) -> Value<'c> {
        if self.target == Target::X86Baseline {
            return self.on_host(Arithmetic::F16FromF32, &[x], DType::F16);
        }
        let ty = x.with(DType::F16);
        let half = self.raw("arith.truncf", &[x.raw], &[], self.f16_type(x));
        Value { raw: self.raw("llvm.bitcast", &[half], &[], self.ty(ty)), ty, constant: None }
    }

    /// Keeps the upper half, rounded to nearest even. A NaN is made quiet, so that it stays one.
    fn narrow_to_bf16(&self, x: Value<'c>) -> Value<'c> {
        if self.target == Target::Cuda {
            let (ty, narrow) = (x.with(DType::BF16), ir::Type::bfloat16(self.context));
            let half = self.raw("arith.truncf", &[x.raw], &[], with_lanes(narrow, x.lanes()));
            return Value {
                raw: self.raw("llvm.bitcast", &[half], &[], self.ty(ty)),
                ty,
                constant: None,
            };
        }
        let bits = self.bitcast(x, x.with(DType::U32));
        let with = |op, value, number| self.binary(op, value, self.int(bits, number));
        let is_odd = with(Binary::And, with(Binary::Shr, bits, 16), 1);
        let rounded = self.binary(Binary::Add, with(Binary::Add, bits, 0x7fff), is_odd);
        let wide = self.select(self.is_nan(x), with(Binary::Or, bits, 1 << 22), rounded);
        self.bitcast(self.cast(with(Binary::Shr, wide, 16), DType::U16), x.with(DType::BF16))
    }
}
