//! Every scalar operation of Loops, compiled for each target and vector length, against KIR's
//! definition of it.

use tensor_kernel_jit::{Target, targets};
use tensor_kernel_kir::scalar::{cast, fma};
use tensor_kernel_plan::loops::{
    Binary, Compare, DType, Op, Program, Pure, Scalar, Type, Unary, Var,
};

use crate::{Writer, compile, run};

#[derive(Clone, Copy, Debug)]
enum Case {
    Unary(Unary),
    Binary(Binary),
    /// An operand that the compiler can see: the first if the flag is set.
    WithConstant(Binary, Scalar, bool),
    Compare(Compare),
    Fma,
    Cast(DType),
}

impl Case {
    fn all(dtype: DType) -> Vec<Case> {
        use {Binary::*, Compare::*, Unary::*};
        if dtype.is_half() {
            return vec![Case::Cast(DType::F32)];
        }
        let (unary, binary): (&[_], &[_]) = match dtype {
            DType::Bool => (&[Not], &[And, Or, Xor, Min, Max]),
            DType::F32 | DType::F64 => (
                &[Neg, Abs, Sqrt, Floor, Ceil, Trunc, Round, RoundEven],
                &[Add, Sub, Mul, Div, Rem, Min, Max, CopySign, Scale],
            ),
            _ => (
                &[Neg, Not, Abs, CountOnes, LeadingZeros],
                &[Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr],
            ),
        };
        let mut cases: Vec<_> = unary.iter().map(|&op| Case::Unary(op)).collect();
        cases.extend(binary.iter().map(|&op| Case::Binary(op)));
        cases.extend([Eq, Ne, Lt, Le, Gt, Ge].map(Case::Compare));
        let casts = DType::ALL.into_iter().filter(|to| !to.is_half() || dtype == DType::F32);
        cases.extend(casts.map(Case::Cast));
        if dtype.is_float() {
            cases.push(Case::Fma);
            for (op, first) in [(Min, false), (Min, true), (Max, false), (Max, true)] {
                let constants = [0.0, -0.0, 1.5, f64::NAN].map(|x| Scalar::from_float(dtype, x));
                cases.extend(constants.map(|x| Case::WithConstant(op, x, first)));
            }
        } else if dtype.is_integer() {
            for divisor in [0, -1, 7].map(|n| Scalar::from_int(dtype, n)) {
                cases.extend([Div, Rem].map(|op| Case::WithConstant(op, divisor, false)));
            }
        }
        cases
    }

    /// `None` where the result is unspecified.
    fn expected(self, a: Scalar, b: Scalar) -> Option<Scalar> {
        Some(match self {
            Case::Binary(Binary::Scale) => {
                let limit = if a.dtype() == DType::F32 { 240.0 } else { 2000.0 };
                let (x, n) = (a.to_float().abs(), b.to_float());
                let is_defined = (0.25..=4.0).contains(&x) && n.fract() == 0.0 && n.abs() <= limit;
                return is_defined.then(|| Binary::Scale.apply(a, b));
            }
            Case::Unary(op) => op.apply(a),
            Case::Binary(op) => op.apply(a, b),
            Case::WithConstant(op, constant, true) => op.apply(constant, a),
            Case::WithConstant(op, constant, false) => op.apply(a, constant),
            Case::Compare(op) => op.apply(a, b).into(),
            Case::Fma => fma(a, b, a),
            Case::Cast(to) => cast(a, to),
        })
    }
}

/// Values at the edges of every type, and on both sides of every kind of rounding.
fn values(dtype: DType) -> Vec<Scalar> {
    let mut values = vec![Scalar::lowest(dtype), Scalar::highest(dtype)];
    let mut numbers = vec![0.0, 0.3, 0.5, 1.0, 1.5, 2.5, 3.0, 7.0, 33.0, 140.0, 240.0, 1060.0];
    numbers.extend([1.0 + 1.0 / 256.0, 1.0 + 3.0 / 2048.0, 65520.0, 1e-7, 1e-40, 1e-310, f64::NAN]);
    numbers.extend([7, 8, 15, 16, 23, 31, 32, 52, 63, 64].map(|power| 2f64.powi(power)));
    for number in numbers.into_iter().flat_map(|number| [number, -number]) {
        let value = Scalar::from_float(dtype, number);
        values.extend([value, Scalar::from_bits(dtype, value.bits().wrapping_sub(1))]);
    }
    values.sort_by_key(|value| value.bits());
    values.dedup();
    values
}

/// Reads two operands of `lanes` words each, and writes as many words for each case after them.
fn program(dtype: DType, lanes: usize, cases: &[Case]) -> Program {
    let mut code = Writer::default();
    let params = vec![code.var(Type::Address), code.var(Type::Address)];
    let [a, b] = [0, lanes].map(|number| {
        let address = code.word(params[1], number);
        let words =
            code.push(Op::Load { address, mask: None }, Type::Data { dtype: DType::U64, lanes });
        let bits = code.pure(Pure::Cast(dtype.unsigned(), words), dtype.unsigned(), lanes);
        match dtype {
            DType::Bool => code.pure(Pure::Cast(dtype, bits), dtype, lanes),
            _ => code.pure(Pure::Bitcast(Type::Data { dtype, lanes }, bits), dtype, lanes),
        }
    });
    for (number, &case) in cases.iter().enumerate() {
        let (pure, to) = match case {
            Case::Unary(op) => (Pure::Unary(op, a), dtype),
            Case::Binary(op) => (Pure::Binary(op, a, b), dtype),
            Case::WithConstant(op, value, first) => {
                let value = code.pure(Pure::Const(vec![value; lanes]), dtype, lanes);
                (if first { Pure::Binary(op, value, a) } else { Pure::Binary(op, a, value) }, dtype)
            }
            Case::Compare(op) => (Pure::Compare(op, a, b), DType::Bool),
            Case::Fma => (Pure::Fma(a, b, a), dtype),
            Case::Cast(to) => (Pure::Cast(to, a), to),
        };
        let mut value = code.pure(pure, to, lanes);
        if to != DType::Bool {
            let bits = Type::Data { dtype: to.unsigned(), lanes };
            value = code.push(Op::Pure(Pure::Bitcast(bits, value)), bits);
        }
        let value = code.pure(Pure::Cast(DType::U64, value), DType::U64, lanes);
        let address = code.word(params[1], (2 + number) * lanes);
        code.effect(Op::Store { address, value, mask: None });
    }
    let status = code.number(DType::U32, 0);
    Program { functions: vec![code.finish(params, status)], ..Program::default() }
}

fn check(target: Target, dtype: DType, lanes: usize) {
    let cases = Case::all(dtype);
    let code = compile(program(dtype, lanes, &cases), target);
    let values = values(dtype);
    let pairs: Vec<_> = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).collect();

    for pairs in pairs.chunks(lanes) {
        let mut words = vec![0; (2 + cases.len()) * lanes];
        for (lane, (a, b)) in pairs.iter().enumerate() {
            (words[lane], words[lanes + lane]) = (a.bits(), b.bits());
        }
        // SAFETY: the program touches only these words.
        unsafe { run(&code, &mut words) };
        for (case, results) in cases.iter().zip(words[2 * lanes..].chunks(lanes)) {
            for (&(a, b), &bits) in pairs.iter().zip(results) {
                let Some(expected) = case.expected(a, b) else {
                    continue;
                };
                let actual = Scalar::from_bits(expected.dtype(), bits);
                assert!(
                    actual == expected
                        || (actual.to_float().is_nan() && expected.to_float().is_nan()),
                    "{case:?} of {a} and {b} ({lanes} x {dtype}, {target:?}): {actual}, not {expected}"
                );
            }
        }
    }
}

#[test]
fn operations_give_what_kir_defines() {
    for &target in targets() {
        let lanes: &[usize] = match target {
            Target::X86Baseline | Target::Cuda | Target::CudaFromAarch64 => &[1],
            Target::Neon => &[1, 2, 4],
            Target::X86V3 => &[1, 4, 8],
            Target::X86V4 => &[1, 4, 16],
        };
        for dtype in DType::ALL {
            lanes.iter().for_each(|&lanes| check(target, dtype, lanes));
        }
    }
}

#[test]
fn a_malformed_program_is_a_fault() {
    let mut undefined = program(DType::F32, 1, &[]);
    undefined.functions[0].body.body.remove(0);
    let mut mistyped = program(DType::F32, 1, &[]);
    mistyped.functions[0].body.results = vec![Var(0)];
    for (program, reason) in [(undefined, "before it is defined"), (mistyped, "could not verify")] {
        let fault = tensor_kernel_compiler::compile_loops(program, Target::X86V3).unwrap_err();
        assert!(fault.to_string().contains(reason), "{fault}");
    }
}
