//! Scalar operations, indices and checks.

use tensor_kernel_kir::{Atom, Condition, Index, IndexOp, MAX_SIZE, Op, SiteId, Value};

use super::wide::Wide;
use super::{Emitter, Span};
use crate::loops::{self, Binary, Code, Compare, DType, Pure, Scalar, Type, Unary, Var};

/// `a + b` or `a - b`, taking in the multiplication that gave either one where the target can.
pub fn contracted(code: &mut Code, fuses: bool, op: Binary, a: Var, b: Var) -> Var {
    let [a, b] = code.spread([a, b]);
    let factors = |var| match code.definition(var) {
        Some(&Pure::Binary(Binary::Mul, x, y)) if fuses && code.dtype(var).is_float() => {
            Some((x, y))
        }
        _ => None,
    };
    let (left, right) = (factors(a), factors(b));
    if let Some(&Pure::Dot(dot, x, y, sum)) = code.definition(b) {
        let zero = code.constant(Scalar::from_int(DType::I32, 0));
        if op == Binary::Add && sum == code.splat(zero, code.lanes(sum)) {
            return code.pure(Pure::Dot(dot, x, y, a));
        }
    }
    let mut signed = |var| {
        if op == Binary::Sub { code.pure(Pure::Unary(Unary::Neg, var)) } else { var }
    };
    let fused = match (left, right) {
        (_, Some((x, y))) => Pure::Fma(signed(x), y, a),
        (Some((x, y)), _) => Pure::Fma(x, y, signed(b)),
        _ => Pure::Binary(op, a, b),
    };
    code.pure(fused)
}

/// `DotBytes` or `DotHalves`, for which only vectors have instructions.
pub fn dot(code: &mut Code, op: Binary, a: Var, b: Var) -> Var {
    let (lanes, zero) =
        (code.lanes(a).max(code.lanes(b)), code.constant(Scalar::from_int(DType::I32, 0)));
    let [a, b, zero] = [a, b, zero].map(|var| match code.lanes(var) {
        2 => code.pure(Pure::Shuffle(var, var, vec![0, 1, 2, 3])),
        _ => code.splat(var, lanes.max(4)),
    });
    let sums = code.pure(Pure::Dot(op, a, b, zero));
    match lanes {
        1 => code.lane(sums, 0),
        2 => code.pure(Pure::Shuffle(sums, sums, vec![0, 1])),
        _ => sums,
    }
}

impl Emitter<'_> {
    pub fn scalar(&self, value: Value) -> Wide {
        self.scalars[&value].clone()
    }

    pub fn scalars_of(&self, values: &[Value]) -> Vec<Wide> {
        values.iter().map(|&value| self.scalar(value)).collect()
    }

    pub fn bind(&mut self, values: &[Value], wides: Vec<Wide>) {
        self.scalars.extend(values.iter().copied().zip(wides));
    }

    /// An operation from `Const` to `Bitcast`.
    pub fn arithmetic(&mut self, op: &Op) -> Wide {
        let mut operands = Vec::new();
        op.for_each_operand(&mut |value| operands.push(self.scalar(value)));
        match (op, operands.as_slice()) {
            (&Op::Const(constant), _) => self.code.constant(constant).into(),
            (Op::Index(index), _) => self.index(index),
            (&Op::Unary(op, _), [a]) => self.zip([a], |code, [a]| code.pure(Pure::Unary(op, a))),
            (&Op::Binary(op, ..), [a, b]) => self.combine(op, a, b),
            (&Op::Compare(op, ..), [a, b]) => self.compare(op, a, b),
            (Op::Fma(..), [a, b, c]) => self.zip([a, b, c], |code, operands| {
                let [a, b, c] = code.spread(operands);
                code.pure(Pure::Fma(a, b, c))
            }),
            (Op::Select(..), [condition, a, b]) => {
                let chosen = self.select(condition, a, b);
                self.rounded(&chosen)
            }
            (&Op::Cast(dtype, _), [a]) => self.cast(a, dtype),
            (&Op::Bitcast(dtype, _), [a]) => self.zip([a], |code, [a]| {
                code.pure(Pure::Bitcast(Type::Data { dtype, lanes: code.lanes(a) }, a))
            }),
            _ => unreachable!("{op:?} is not arithmetic"),
        }
    }

    /// `chosen`, in a form that no addition fuses with. Otherwise rounding would depend on whether the
    /// choice was known while compiling, which differs between the copies of a nest.
    pub fn rounded(&mut self, chosen: &Wide) -> Wide {
        self.zip([chosen], |code, [chosen]| match code.definition(chosen) {
            Some(Pure::Binary(Binary::Mul, ..)) if code.dtype(chosen).is_float() => {
                code.pure(Pure::Bitcast(code.ty(chosen), chosen))
            }
            _ => chosen,
        })
    }

    pub fn compare(&mut self, op: Compare, a: &Wide, b: &Wide) -> Wide {
        self.zip([a, b], |code, [a, b]| code.compare(op, a, b))
    }

    pub fn cast(&mut self, a: &Wide, dtype: DType) -> Wide {
        self.zip([a], |code, [a]| code.cast(a, dtype))
    }

    /// Terms are added oldest first, so that what an inner loop does not change comes out of it.
    pub fn index(&mut self, index: &Index) -> Wide {
        let mut sum: Wide = self.code.int(0).into();
        for (atoms, coefficient) in index.terms() {
            let mut term: Wide = self.code.int(coefficient).into();
            for atom in atoms.iter().rev() {
                let factor = self.atom(atom);
                term = self.binary(Binary::Mul, &factor, &term);
            }
            sum = self.binary(Binary::Add, &sum, &term);
        }
        let constant = self.code.int(index.constant_term());
        self.binary(Binary::Add, &sum, &constant.into())
    }

    fn atom(&mut self, atom: &Atom) -> Wide {
        let Some((op, a, b)) = atom.as_operation() else {
            return self.scalar(atom.as_value().expect("an atom is a value or an operation"));
        };
        let (divisor, a, b) = (b.as_constant(), self.index(a), self.index(b));
        if let IndexOp::Min | IndexOp::Max = op {
            return self.binary(if op == IndexOp::Min { Binary::Min } else { Binary::Max }, &a, &b);
        }
        let divide = |emitter: &mut Self, dtype: DType| {
            let [a, b] = [&a, &b].map(|side| emitter.cast(side, dtype));
            let quotient = emitter.binary(Binary::Div, &a, &b);
            let quotient = emitter.cast(&quotient, DType::U64);
            emitter.cast(&quotient, DType::I64)
        };
        // Neither side is negative. No instruction divides integers in lanes, but an `f64` quotient
        // rounds down to the right one while the dividend is exact.
        let in_lanes = (a.axes | b.axes) & self.vector_bit() != 0 && self.target.masks_are_free();
        let quotient = if in_lanes && divisor.is_none_or(|divisor| divisor.count_ones() != 1) {
            let is_huge = self.zip([&a], |code, [a]| code.compare(Compare::Ge, a, 1_i64 << 52));
            let is_huge = self.any(&is_huge);
            self.either(is_huge, |emitter, is_huge| {
                vec![divide(emitter, if is_huge { DType::U64 } else { DType::F64 })]
            })
            .remove(0)
        } else {
            divide(self, DType::U64)
        };
        if op == IndexOp::Div {
            return quotient;
        }
        let whole = self.binary(Binary::Mul, &quotient, &b);
        self.binary(Binary::Sub, &a, &whole)
    }

    /// An index that is the same across the tile.
    pub fn uniform(&mut self, index: &Index) -> Var {
        self.index(index).only()
    }

    /// The sum of the magnitudes of an index's terms, as an `f64`, which cannot wrap.
    fn magnitude(&mut self, index: &Index) -> Wide {
        let number = |emitter: &mut Self, number: i64| {
            Wide::from(loops::Operand::var(number.unsigned_abs() as f64, &mut emitter.code))
        };
        let mut sum = number(self, index.constant_term());
        for (atoms, coefficient) in index.terms() {
            let mut term = number(self, coefficient);
            for atom in atoms {
                let factor = self.atom(atom);
                term = self.zip([&term, &factor], |code, [term, factor]| {
                    let factor = code.cast(factor, DType::F64);
                    let factor = code.pure(Pure::Unary(Unary::Abs, factor));
                    code.mul(term, factor)
                });
            }
            sum = self.binary(Binary::Add, &sum, &term);
        }
        sum
    }

    fn is_below(&mut self, index: &Index, length: &Index) -> Wide {
        let [index, length] = [index, length].map(|side| {
            let side = self.index(side);
            self.cast(&side, DType::U64)
        });
        self.compare(Compare::Lt, &index, &length)
    }

    fn holds(&mut self, condition: &Condition) -> Wide {
        match condition {
            Condition::True(value) => self.scalar(*value),
            Condition::InRange { index, length } => self.is_below(index, length),
            Condition::Equal(a, b) => {
                let (a, b) = (self.index(a), self.index(b));
                self.compare(Compare::Eq, &a, &b)
            }
            Condition::Size(size) => {
                let in_range = self.is_below(size, &(MAX_SIZE + 1).into());
                if size.as_atom().is_some() {
                    return in_range;
                }
                let exact = self.has_magnitude_below(size, 62);
                self.binary(Binary::And, &in_range, &exact)
            }
            Condition::Exact(index) => self.has_magnitude_below(index, 63),
        }
    }

    fn has_magnitude_below(&mut self, index: &Index, bits: i32) -> Wide {
        let magnitude = self.magnitude(index);
        self.zip([&magnitude], |code, [sum]| code.compare(Compare::Lt, sum, 2_f64.powi(bits)))
    }

    pub fn check(
        &mut self,
        condition: &Condition,
        unless_empty: &[Index],
        site: SiteId,
        shown: &[Index],
    ) {
        let holds = self.holds(condition);
        let fails = self.not(&holds);
        if fails.axes == 0 && !unless_empty.is_empty() && self.target.vector_bytes() > 0 {
            return self.rarely(fails.only(), |own| {
                own.fail_where(fails.clone(), unless_empty, site, shown)
            });
        }
        self.fail_where(fails, unless_empty, site, shown)
    }

    fn fail_where(
        &mut self,
        mut fails: Wide,
        unless_empty: &[Index],
        site: SiteId,
        shown: &[Index],
    ) {
        for extent in unless_empty {
            let extent = self.index(extent);
            let runs = self.zip([&extent], |code, [extent]| code.compare(Compare::Gt, extent, 0));
            fails = self.binary(Binary::And, &fails, &runs);
        }
        let fails = self.where_active(&fails);
        let failed = self.any(&fails);
        self.return_if(failed, |emitter| {
            let values: Vec<Var> = (shown.iter())
                .map(|index| {
                    let value = emitter.index(index);
                    emitter.first_where(&fails, &value)
                })
                .collect();
            emitter.report_failure(site, &values)
        });
    }

    /// `value` at the first point of the tile where `condition` holds.
    fn first_where(&mut self, condition: &Wide, value: &Wide) -> Var {
        let mut chosen = self.code.int(0);
        for [condition, value] in self.each([condition, value], |_, pair| pair).1.into_iter().rev()
        {
            let lanes = self.code.lanes(condition) as i64;
            let all = Span { start: self.code.int(0), end: self.code.int(lanes) };
            let picked = self.carry(all, 1, &[chosen.into()], |emitter, from_end, later| {
                let code = &mut emitter.code;
                let lane = code.sub(lanes - 1, from_end);
                let (holds, value) = (code.lane(condition, lane), code.lane(value, lane));
                vec![code.select(holds, value, later[0].only()).into()]
            });
            chosen = picked[0].only();
        }
        chosen
    }
}
