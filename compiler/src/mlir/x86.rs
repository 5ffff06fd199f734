//! Vector instructions that LLVM does not choose by itself.

use melior::ir::Attribute;
use melior::ir::attribute::StringAttribute;
use tensor_kernel_plan::Target;
use tensor_kernel_plan::loops::{Compare, DType, Scalar, Type};

use super::builder::{Builder, Value, integer_attribute};

impl<'c> Builder<'c> {
    /// `b` where it is NaN or on the `order` side of `a`, and `a` elsewhere.
    pub fn extreme_instructions(
        &self,
        order: Compare,
        a: Value<'c>,
        b: Value<'c>,
    ) -> Option<Value<'c>> {
        let name = if order == Compare::Lt { "min" } else { "max" };
        if a.lanes() == 1 {
            return self.scalar_extreme(name, a, b);
        }
        self.by_registers(a, b, &|a, b| {
            let precision = precision(a);
            let name = match (width(a), a.dtype()) {
                (512, _) => format!("avx512.{name}.{precision}.512"),
                (256, _) => format!("avx.{name}.{precision}.256"),
                (_, DType::F32) => format!("sse.{name}.ps"),
                _ => format!("sse2.{name}.pd"),
            };
            let picked = self.intrinsic(&name, vec![b, a], a.ty);
            if width(a) < 512 {
                return self.select(self.is_nan(b), b, picked);
            }
            // LLVM would invert a plain comparison, which keeps it from masking the instruction.
            const ORDERED: i128 = 7;
            let predicate = self.constant(&[Scalar::from_int(DType::I32, ORDERED)]);
            let every_lane = self.constant(&vec![Scalar::from(true); a.lanes()]);
            let name = format!("avx512.mask.cmp.{precision}.512");
            let is_number = self.intrinsic(&name, vec![b, b, predicate, every_lane], every_lane.ty);
            self.select(is_number, picked, b)
        })
    }

    /// Left to itself, LLVM branches on the data or goes through a mask register.
    fn scalar_extreme(&self, name: &str, a: Value<'c>, b: Value<'c>) -> Option<Value<'c>> {
        const UNORDERED: i128 = 3;
        matches!(self.target, Target::X86V3 | Target::X86V4).then(|| {
            let (family, one) =
                if a.dtype() == DType::F32 { ("sse", "ss") } else { ("sse2", "sd") };
            let [a, b] = [a, b].map(|x| self.splat(x, 16 / x.dtype().bytes()));
            let picked = self.intrinsic(&format!("{family}.{name}.{one}"), vec![b, a], a.ty);
            let predicate = self.constant(&[Scalar::from_int(DType::U8, UNORDERED)]);
            let is_nan =
                self.intrinsic(&format!("{family}.cmp.{one}"), vec![b, b, predicate], a.ty);
            let blend = format!("sse41.blendv{}", precision(a));
            self.extract(self.intrinsic(&blend, vec![picked, b, is_nan], a.ty), self.index(0))
        })
    }

    /// `a * 2^b`
    pub fn scale_instruction(&self, a: Value<'c>, b: Value<'c>) -> Option<Value<'c>> {
        if self.target != Target::X86V4 {
            return None;
        }
        self.by_registers(a, b, &|a, b| {
            let every_lane = Scalar::highest(if a.lanes() > 8 { DType::U16 } else { DType::U8 });
            let name = format!("avx512.mask.scalef.{}.{}", precision(a), width(a));
            self.intrinsic(&name, vec![a, b, a, self.constant(&[every_lane])], a.ty)
        })
    }

    /// Stores a vector past the caches, at a multiple of its size.
    pub fn stream(&self, address: Value<'c>, value: Value<'c>) {
        let attributes = [
            ("alignment", integer_attribute(self.context, 64, width(value) as i64 / 8)),
            ("nontemporal", Attribute::unit(self.context)),
        ];
        self.effect("llvm.store", &[value.raw, address.raw], &attributes);
    }

    /// Puts all that was streamed before any later store.
    pub fn fence_streams(&self) {
        let name = StringAttribute::new(self.context, "llvm.x86.sse.sfence");
        let attributes = [
            ("intrin", name.into()),
            self.segments(&[0, 0]),
            ("op_bundle_sizes", self.i32_array(&[])),
        ];
        self.effect("llvm.call_intrinsic", &[], &attributes);
    }

    /// Applies `emit` to each register of two float vectors, if they fill whole registers.
    fn by_registers(
        &self,
        a: Value<'c>,
        b: Value<'c>,
        emit: &dyn Fn(Value<'c>, Value<'c>) -> Value<'c>,
    ) -> Option<Value<'c>> {
        let lanes = a.lanes();
        if !matches!(self.target, Target::X86V3 | Target::X86V4)
            || !lanes.is_power_of_two()
            || width(a) < 128
        {
            return None;
        } else if width(a) <= 8 * self.target.vector_bytes() {
            return Some(emit(a, b));
        }
        let [low, high] = [0..lanes / 2, lanes / 2..lanes].map(|half| {
            let [a, b] = [a, b].map(|x| self.shuffle(x, x, half.clone()));
            self.by_registers(a, b, emit)
        });
        Some(self.shuffle(low?, high?, 0..lanes))
    }

    fn intrinsic(&self, name: &str, mut operands: Vec<Value<'c>>, ty: Type) -> Value<'c> {
        const CURRENT_ROUNDING: i128 = 4;
        if width(operands[0]) == 512 {
            operands.push(self.constant(&[Scalar::from_int(DType::I32, CURRENT_ROUNDING)]));
        }
        let name = StringAttribute::new(self.context, &format!("llvm.x86.{name}"));
        self.call("llvm.call_intrinsic", &[("intrin", name.into())], &operands, ty)
    }
}

/// In bits.
fn width(vector: Value<'_>) -> usize {
    vector.lanes() * vector.dtype().bits() as usize
}

fn precision(vector: Value<'_>) -> &'static str {
    if vector.dtype() == DType::F32 { "ps" } else { "pd" }
}
