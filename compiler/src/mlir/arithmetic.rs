//! Arithmetic with KIR's exact results, from instructions that the target has.

use std::mem::offset_of;

use melior::ir::BlockLike;
use tensor_kernel_abi::{Arithmetic, Context, Host};
use tensor_kernel_plan::Target;
use tensor_kernel_plan::loops::{Binary, Compare, DType, Scalar, Type, Unary};

use super::builder::{Builder, Value, integer_attribute, scalar_type};

/// How many bits of an `f32` or `f64` follow the binary point.
pub(super) fn fraction_bits(dtype: DType) -> u32 {
    (if dtype == DType::F32 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS }) - 1
}

impl<'c> Builder<'c> {
    pub fn unary(&self, op: Unary, x: Value<'c>) -> Value<'c> {
        let dtype = x.dtype();
        if dtype.is_half() {
            return self.cast(self.unary(op, self.cast(x, DType::F32)), dtype);
        }
        let name = match op {
            Unary::Neg if dtype.is_float() => "arith.negf",
            Unary::Neg => return self.binary(Binary::Sub, self.int(x, 0), x),
            Unary::Not => return self.binary(Binary::Xor, x, self.int(x, -1)),
            Unary::Abs if dtype.is_float() => "math.absf",
            Unary::Abs if dtype.is_signed() => "math.absi",
            Unary::Abs => return x,
            Unary::Sqrt => "math.sqrt",
            Unary::CountOnes => "math.ctpop",
            Unary::LeadingZeros => "math.ctlz",
            Unary::Round => {
                // Just under a half, so that the float below one half is not carried up to one.
                let half = 0.5 - 0.5f64.powi(fraction_bits(dtype) as i32 + 2);
                let half = self.binary(Binary::CopySign, self.float(x, half), x);
                return self.unary(Unary::Trunc, self.binary(Binary::Add, x, half));
            }
            _ if self.target == Target::X86Baseline => return self.round_by_adding(op, x),
            Unary::Floor => "math.floor",
            Unary::Ceil => "math.ceil",
            Unary::Trunc => "math.trunc",
            Unary::RoundEven => "math.roundeven",
        };
        self.op(name, &[x])
    }

    /// Rounds with no rounding instruction: adding a large number pushes the fraction out.
    fn round_by_adding(&self, op: Unary, x: Value<'c>) -> Value<'c> {
        let large = self.float(x, 2f64.powi(fraction_bits(x.dtype()) as i32));
        let magnitude = self.unary(Unary::Abs, x);
        let nearest = self.binary(Binary::Sub, self.binary(Binary::Add, magnitude, large), large);
        let signed = self.binary(Binary::CopySign, nearest, x);
        let step_if = |order, rounded, exact, step| {
            let stepped = self.binary(Binary::Add, rounded, self.float(x, step));
            self.select(self.compare(order, rounded, exact), stepped, rounded)
        };
        let rounded = match op {
            Unary::Floor => step_if(Compare::Gt, signed, x, -1.0),
            Unary::Ceil => step_if(Compare::Lt, signed, x, 1.0),
            Unary::Trunc => step_if(Compare::Gt, nearest, magnitude, -1.0),
            _ => nearest,
        };
        let has_fraction = self.compare(Compare::Lt, magnitude, large);
        self.select(has_fraction, self.binary(Binary::CopySign, rounded, x), x)
    }

    pub fn binary(&self, op: Binary, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        let dtype = a.dtype();
        if dtype.is_half() {
            let [a, b] = [a, b].map(|x| self.cast(x, DType::F32));
            return self.cast(self.binary(op, a, b), dtype);
        }
        if dtype.is_float() { self.float_binary(op, a, b) } else { self.integer_binary(op, a, b) }
    }

    fn float_binary(&self, op: Binary, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        let name = match op {
            Binary::Add => "arith.addf",
            Binary::Sub => "arith.subf",
            Binary::Mul => "arith.mulf",
            Binary::Div => "arith.divf",
            Binary::CopySign => "math.copysign",
            Binary::Rem if self.target == Target::Cuda => return self.remainder_by_halving(a, b),
            Binary::Rem => {
                let is_single = a.dtype() == DType::F32;
                let operation = if is_single { Arithmetic::RemF32 } else { Arithmetic::RemF64 };
                return self.on_host(operation, &[a, b], a.dtype());
            }
            Binary::Min | Binary::Max => return self.float_extreme(op.strict_order(), a, b),
            Binary::Scale => return self.scale(a, b),
            _ => panic!("{op:?} of floats"),
        };
        self.op(name, &[a, b])
    }

    /// One instruction picks its second operand on a tie or a NaN, which suffices against a number.
    fn float_extreme(&self, order: Compare, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        let pick = |first, second| self.select(self.compare(order, first, second), first, second);
        let number = |x: Value| x.constant.map(Scalar::to_float).filter(|x| !x.is_nan());
        // A GPU's own instruction passes NaN on, and differs only in which of two zeros it picks.
        if (self.target, a.dtype()) == (Target::Cuda, DType::F32)
            && [a, b].into_iter().filter_map(number).any(|x| x != 0.0)
        {
            self.op(if order == Compare::Lt { "arith.minimumf" } else { "arith.maximumf" }, &[a, b])
        } else if number(b).is_some() {
            pick(b, a)
        } else if number(a).is_some_and(|a| a != 0.0) {
            pick(a, b)
        } else {
            self.extreme_instructions(order, a, b)
                .unwrap_or_else(|| self.select(self.is_nan(b), b, pick(b, a)))
        }
    }

    pub fn is_nan(&self, x: Value<'c>) -> Value<'c> {
        self.compare(Compare::Ne, x, x)
    }

    fn scale(&self, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        if let Some(scaled) = self.scale_instruction(a, b) {
            return scaled;
        }
        let dtype = a.dtype();
        // The sum's low bits hold `b` plus twice the exponent's bias; each half makes one factor.
        let shift = fraction_bits(dtype);
        let bias = if dtype == DType::F32 { f32::MAX_EXP } else { f64::MAX_EXP } - 1;
        let offset = 1.5 * 2f64.powi(shift as i32) + f64::from(2 * bias);
        let sum = self.binary(Binary::Add, b, self.float(b, offset));
        let whole = self.bitcast(sum, b.with(dtype.unsigned()));
        let half = self.binary(Binary::Shr, whole, self.int(whole, 1));
        [half, self.binary(Binary::Sub, whole, half)].into_iter().fold(a, |product, exponent| {
            let factor = self.binary(Binary::Shl, exponent, self.int(whole, shift.into()));
            self.binary(Binary::Mul, product, self.bitcast(factor, a.ty))
        })
    }

    fn integer_binary(&self, op: Binary, a: Value<'c>, mut b: Value<'c>) -> Value<'c> {
        if let Binary::Shl | Binary::Shr = op {
            b = self.op("arith.andi", &[b, self.int(b, (a.dtype().bits() - 1).into())]);
        }
        let name = match (op, a.dtype().is_signed()) {
            (Binary::Add, _) => "arith.addi",
            (Binary::Sub, _) => "arith.subi",
            (Binary::Mul, _) => "arith.muli",
            (Binary::Div | Binary::Rem, _) => return self.divide(op, a, b),
            (Binary::Min, true) => "arith.minsi",
            (Binary::Min, false) => "arith.minui",
            (Binary::Max, true) => "arith.maxsi",
            (Binary::Max, false) => "arith.maxui",
            (Binary::And, _) => "arith.andi",
            (Binary::Or, _) => "arith.ori",
            (Binary::Xor, _) => "arith.xori",
            (Binary::Shl, _) => "arith.shli",
            (Binary::Shr, true) => "arith.shrsi",
            (Binary::Shr, false) => "arith.shrui",
            _ => panic!("{op:?} of integers"),
        };
        self.op(name, &[a, b])
    }

    /// The divisors that would trap, 0 and -1, give a quotient of `a * b` and no remainder.
    fn divide(&self, op: Binary, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        if b.constant.is_some_and(|divisor| divisor.to_int() > 0) {
            return self.divide_unguarded(op, a, b);
        }
        let mut traps = self.compare(Compare::Eq, b, self.int(b, 0));
        if a.dtype().is_signed() {
            traps = self.binary(Binary::Or, traps, self.compare(Compare::Eq, b, self.int(b, -1)));
        }
        let result = self.divide_unguarded(op, a, self.select(traps, self.int(b, 1), b));
        if op == Binary::Rem {
            return result;
        }
        self.select(traps, self.binary(Binary::And, self.unary(Unary::Neg, a), b), result)
    }

    fn divide_unguarded(&self, op: Binary, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        let dtype = a.dtype();
        if self.target != Target::Cuda
            && a.lanes() > 1
            && dtype.bits() <= 32
            && b.constant.is_none()
        {
            // Vectors divide only floats. With this many spare digits, truncating is exact.
            let float = if dtype.bits() <= 16 { DType::F32 } else { DType::F64 };
            let ratio = self.binary(Binary::Div, self.cast(a, float), self.cast(b, float));
            let quotient = self.truncate_in_range(ratio, dtype);
            return match op {
                Binary::Div => quotient,
                _ => self.binary(Binary::Sub, a, self.binary(Binary::Mul, quotient, b)),
            };
        }
        let name = match (op, dtype.is_signed()) {
            (Binary::Div, true) => "arith.divsi",
            (Binary::Div, false) => "arith.divui",
            (_, true) => "arith.remsi",
            (_, false) => "arith.remui",
        };
        self.op(name, &[a, b])
    }

    pub fn compare(&self, order: Compare, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        use melior::dialect::arith::{CmpfPredicate as Float, CmpiPredicate as Integer};
        let dtype = a.dtype();
        if dtype.is_half() {
            return self.compare(order, self.cast(a, DType::F32), self.cast(b, DType::F32));
        }
        let (float, signed, unsigned) = match order {
            Compare::Eq => (Float::Oeq, Integer::Eq, Integer::Eq),
            Compare::Ne => (Float::Une, Integer::Ne, Integer::Ne),
            Compare::Lt => (Float::Olt, Integer::Slt, Integer::Ult),
            Compare::Le => (Float::Ole, Integer::Sle, Integer::Ule),
            Compare::Gt => (Float::Ogt, Integer::Sgt, Integer::Ugt),
            Compare::Ge => (Float::Oge, Integer::Sge, Integer::Uge),
        };
        let (name, predicate) = match dtype {
            _ if dtype.is_float() => ("arith.cmpf", float as i64),
            _ if dtype.is_signed() => ("arith.cmpi", signed as i64),
            _ => ("arith.cmpi", unsigned as i64),
        };
        let predicate = [("predicate", integer_attribute(self.context, 64, predicate))];
        self.op_with(name, &[a, b], &predicate, a.with(DType::Bool))
    }

    pub fn fma(&self, operands: [Value<'c>; 3]) -> Value<'c> {
        match operands[0].dtype() {
            _ if self.target.has_fma() => self.op("math.fma", &operands),
            DType::F32 => self.on_host(Arithmetic::MulAddF32, &operands, DType::F32),
            dtype => self.on_host(Arithmetic::MulAddF64, &operands, dtype),
        }
    }

    /// Has the runtime compute each lane, where LLVM would call a library.
    pub fn on_host(&self, operation: Arithmetic, operands: &[Value<'c>], to: DType) -> Value<'c> {
        let raw = self.entry.argument(0).expect("a function takes a context").into();
        let context = Value { raw, ty: Type::Address, constant: None };
        let host = self.load_field(context, offset_of!(Context, host));
        let function = self.load_field(host, offset_of!(Host, arithmetic));
        let operation = self.constant(&[Scalar::from_bits(DType::U32, operation as u64)]);
        let word = scalar_type(DType::U64);

        (0..operands[0].lanes()).fold(self.zero(operands[0].with(to)), |result, lane| {
            let lane = self.index(lane);
            let mut arguments = vec![function, operation];
            arguments.extend(operands.iter().map(|&operand| {
                let bits = scalar_type(operand.dtype().unsigned());
                self.cast(self.bitcast(self.extract(operand, lane), bits), DType::U64)
            }));
            arguments.resize_with(5, || self.zero(word));
            let bits = self.cast(self.call("llvm.call", &[], &arguments, word), to.unsigned());
            self.insert(result, lane, self.bitcast(bits, scalar_type(to)))
        })
    }
}
