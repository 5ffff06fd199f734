//! Builds Loops in order, folding constants and sharing equal instructions.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::scalar;

use super::{Binary, Block, Compare, DType, Inst, Op, Program, Pure, Scalar, Type, Var};

impl Type {
    /// One lane of `dtype`.
    pub const fn scalar(dtype: DType) -> Type {
        Type::Data { dtype, lanes: 1 }
    }
}

/// A program under construction. Its functions share one numbering until they are finished.
#[derive(Default)]
pub struct Code {
    pub program: Program,
    pub(super) types: Vec<Type>,
    pub(super) definitions: Vec<Option<Pure>>,
    pub(super) available: FxHashMap<Pure, Var>,
    /// The open blocks, each with what it added to `available`.
    open: Vec<(Block, Vec<Pure>)>,
}

impl Code {
    pub fn ty(&self, var: Var) -> Type {
        self.types[var.0 as usize]
    }

    pub fn lanes(&self, var: Var) -> usize {
        match self.ty(var) {
            Type::Data { lanes, .. } => lanes,
            Type::Address => 1,
        }
    }

    pub fn dtype(&self, var: Var) -> DType {
        match self.ty(var) {
            Type::Data { dtype, .. } => dtype,
            Type::Address => DType::U64,
        }
    }

    pub fn definition(&self, var: Var) -> Option<&Pure> {
        self.definitions[var.0 as usize].as_ref()
    }

    pub fn as_constant(&self, var: Var) -> Option<Scalar> {
        match self.definition(var)? {
            Pure::Const(lanes) if lanes.len() == 1 => Some(lanes[0]),
            _ => None,
        }
    }

    pub fn as_int(&self, var: Var) -> Option<i64> {
        self.as_constant(var).map(|constant| constant.bits() as i64)
    }

    /// Whether a vector is made from scalars by integer arithmetic, in at most `depth` steps.
    pub fn is_formula(&self, var: Var, depth: usize) -> bool {
        let all = |operands: &[Var]| {
            depth > 0 && operands.iter().all(|&operand| self.is_formula(operand, depth - 1))
        };
        match self.definition(var) {
            Some(Pure::Const(_) | Pure::Splat(..)) => true,
            Some(&(Pure::Unary(_, a) | Pure::Cast(_, a))) => !self.dtype(a).is_float() && all(&[a]),
            Some(&(Pure::Binary(_, a, b) | Pure::Select(_, a, b))) => all(&[a, b]),
            _ => false,
        }
    }

    /// Whether `var` puts two formulas in order, and so seldom changes along a loop.
    pub fn compares_formulas(&self, var: Var) -> bool {
        matches!(self.definition(var), Some(&Pure::Compare(Compare::Lt, a, b))
            if self.is_formula(a, 4) && self.is_formula(b, 4))
    }

    pub(super) fn new_var(&mut self, ty: Type) -> Var {
        self.types.push(ty);
        self.definitions.push(None);
        Var(self.types.len() as u32 - 1)
    }

    /// Begins a block and returns its parameters.
    pub fn open(&mut self, params: &[Type]) -> Vec<Var> {
        let params: Vec<Var> = params.iter().map(|&ty| self.new_var(ty)).collect();
        self.open.push((Block { params: params.clone(), ..Block::default() }, Vec::new()));
        params
    }

    pub fn close(&mut self, results: Vec<Var>) -> Block {
        let (block, added) = self.open.pop().expect("a block is open");
        for pure in &added {
            self.available.remove(pure);
        }
        Block { results, ..block }
    }

    pub fn types_of(&self, vars: &[Var]) -> Vec<Type> {
        vars.iter().map(|&var| self.ty(var)).collect()
    }

    pub fn push(&mut self, op: Op, types: &[Type]) -> Vec<Var> {
        let results: Vec<Var> = types.iter().map(|&ty| self.new_var(ty)).collect();
        let (block, _) = self.open.last_mut().expect("a block is open");
        block.body.push(Inst { results: results.clone(), op });
        results
    }

    pub fn pure(&mut self, pure: Pure) -> Var {
        if let Some(var) = self.fold(&pure).or_else(|| self.available.get(&pure).copied()) {
            return var;
        }
        let var = self.push(Op::Pure(pure.clone()), &[self.result_type(&pure)])[0];
        self.definitions[var.0 as usize] = Some(pure.clone());
        self.available.insert(pure.clone(), var);
        self.open.last_mut().expect("a block is open").1.push(pure);
        var
    }

    fn result_type(&self, pure: &Pure) -> Type {
        let data = |dtype, lanes| Type::Data { dtype, lanes };
        match *pure {
            Pure::Const(ref lanes) => data(lanes[0].dtype(), lanes.len()),
            Pure::Undefined(ty) | Pure::Bitcast(ty, _) => ty,
            Pure::Unary(_, a)
            | Pure::Binary(_, a, _)
            | Pure::Fma(a, ..)
            | Pure::Dot(_, a, ..)
            | Pure::Select(_, a, _)
            | Pure::Insert(a, ..) => self.ty(a),
            Pure::Compare(_, a, _) => data(DType::Bool, self.lanes(a)),
            Pure::Cast(dtype, a) => data(dtype, self.lanes(a)),
            Pure::Splat(a, lanes) => data(self.dtype(a), lanes),
            Pure::Shuffle(a, _, ref chosen) => data(self.dtype(a), chosen.len()),
            Pure::Extract(a, _) | Pure::Any(a) => data(self.dtype(a), 1),
            Pure::AddressBits(_) => data(DType::U64, 1),
            Pure::Offset(..)
            | Pure::Aligned(..)
            | Pure::TableAddress(_)
            | Pure::FunctionAddress(_) => Type::Address,
        }
    }

    fn fold(&mut self, pure: &Pure) -> Option<Var> {
        let constant = match *pure {
            Pure::Binary(op, a, b) => match (self.as_constant(a), self.as_constant(b)) {
                (Some(a), Some(b)) => op.apply(a, b),
                _ => return self.fold_integers(op, a, b),
            },
            Pure::Compare(op, a, b) => op.apply(self.as_constant(a)?, self.as_constant(b)?).into(),
            Pure::Cast(dtype, a) if dtype == self.dtype(a) => return Some(a),
            Pure::Cast(dtype, a) => scalar::cast(self.as_constant(a)?, dtype),
            Pure::Select(condition, a, b) => {
                return Some(if self.as_int(condition)? != 0 { a } else { b });
            }
            Pure::Splat(a, lanes) if lanes == self.lanes(a) => return Some(a),
            Pure::Splat(a, lanes) => {
                return Some(self.pure(Pure::Const(vec![self.as_constant(a)?; lanes])));
            }
            Pure::Any(a) if self.lanes(a) == 1 => return Some(a),
            Pure::Offset(address, count, bytes) => match self.split_constant(count) {
                (None, 0) => return Some(address),
                (Some(variable), constant) if constant != 0 => {
                    let (base, constant) =
                        (self.offset(address, variable, bytes), self.int(constant));
                    return Some(self.offset(base, constant, bytes));
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(self.constant(constant))
    }

    /// Drops identities, and moves constants outwards so that they end up in addressing modes.
    fn fold_integers(&mut self, op: Binary, a: Var, b: Var) -> Option<Var> {
        if self.ty(a) == Type::scalar(DType::Bool) {
            let (known, other) = if self.as_int(a).is_some() { (a, b) } else { (b, a) };
            return match (op, self.as_int(known)?) {
                (Binary::And, 1) | (Binary::Or, 0) => Some(other),
                (Binary::And | Binary::Or, _) => Some(known),
                _ => None,
            };
        }
        if self.ty(a) != Type::scalar(DType::I64) {
            return None;
        }
        let (variable, constant) = match (op, self.split_constant(a), self.split_constant(b)) {
            (Binary::Sub, (x, c), (y, d)) if x == y => return Some(self.int(c.wrapping_sub(d))),
            (Binary::Add | Binary::Sub, _, (None, 0)) => return Some(a),
            (Binary::Mul | Binary::Div, _, (None, 1)) => return Some(a),
            (Binary::Mul, _, (None, 0)) => return Some(b),
            (Binary::Add | Binary::Mul, (None, _), _) => return Some(self.binary(op, b, a)),
            (Binary::Add, (_, 0), (None, _) | (_, 0)) => return None,
            (Binary::Add, (Some(x), c), (None, d)) => (x, c.wrapping_add(d)),
            (Binary::Add, (Some(x), c), (Some(y), d)) => (self.add(x, y), c.wrapping_add(d)),
            (Binary::Mul, (Some(x), c), (None, d)) if c != 0 => (self.mul(x, b), c.wrapping_mul(d)),
            _ => return None,
        };
        Some(self.add(variable, constant))
    }

    fn split_constant(&self, var: Var) -> (Option<Var>, i64) {
        match (self.as_int(var), self.definition(var)) {
            (Some(constant), _) => (None, constant),
            (_, Some(&Pure::Binary(Binary::Add, a, b))) => {
                self.as_int(b).map_or((Some(var), 0), |constant| (Some(a), constant))
            }
            _ => (Some(var), 0),
        }
    }

    /// An address as another, and a constant number of elements past it.
    pub fn split_address(&self, address: Var) -> (Var, i64) {
        match self.definition(address) {
            Some(&Pure::Offset(base, count, _)) => {
                self.as_int(count).map_or((address, 0), |count| (base, count))
            }
            _ => (address, 0),
        }
    }

    pub fn constant(&mut self, value: Scalar) -> Var {
        self.pure(Pure::Const(vec![value]))
    }

    pub fn int(&mut self, value: i64) -> Var {
        self.constant(value.into())
    }

    /// The vector `0, step, 2 * step, ..`.
    pub fn ramp(&mut self, dtype: DType, lanes: usize, step: i64) -> Var {
        let lane = |lane| Scalar::from_int(dtype, lane as i128 * i128::from(step));
        self.pure(Pure::Const((0..lanes).map(lane).collect()))
    }

    pub fn splat(&mut self, var: Var, lanes: usize) -> Var {
        self.pure(Pure::Splat(var, lanes))
    }

    /// The operands with equal numbers of lanes.
    pub fn spread<const N: usize>(&mut self, vars: [Var; N]) -> [Var; N] {
        let lanes = vars.iter().map(|&var| self.lanes(var)).max().unwrap_or(1);
        vars.map(|var| self.splat(var, lanes))
    }

    pub fn binary(&mut self, op: Binary, a: impl Operand, b: impl Operand) -> Var {
        let operands = [a.var(self), b.var(self)];
        let [a, b] = self.spread(operands);
        self.pure(Pure::Binary(op, a, b))
    }

    pub fn compare(&mut self, op: Compare, a: impl Operand, b: impl Operand) -> Var {
        let operands = [a.var(self), b.var(self)];
        let [a, b] = self.spread(operands);
        self.pure(Pure::Compare(op, a, b))
    }

    pub fn select(&mut self, condition: Var, a: impl Operand, b: impl Operand) -> Var {
        let operands = [condition, a.var(self), b.var(self)];
        let [_, a, b] = self.spread(operands);
        self.pure(Pure::Select(condition, a, b))
    }

    pub fn cast(&mut self, var: Var, dtype: DType) -> Var {
        self.pure(Pure::Cast(dtype, var))
    }

    pub fn not(&mut self, condition: Var) -> Var {
        let truth = self.constant(true.into());
        self.binary(Binary::Xor, condition, truth)
    }

    pub fn lane(&mut self, vector: Var, lane: impl Operand) -> Var {
        let lane = lane.var(self);
        if self.lanes(vector) == 1 { vector } else { self.pure(Pure::Extract(vector, lane)) }
    }

    pub fn offset(&mut self, address: Var, count: impl Operand, bytes: usize) -> Var {
        let count = count.var(self);
        self.pure(Pure::Offset(address, count, bytes))
    }

    /// `a / b` rounded up, for `a >= 0` and `b > 0`.
    pub fn div_ceil(&mut self, a: impl Operand, b: impl Operand) -> Var {
        let below = self.add(b, -1);
        let padded = self.add(a, below);
        self.div(padded, b)
    }

    pub fn round_up(&mut self, a: impl Operand, multiple: impl Operand) -> Var {
        let count = self.div_ceil(a, multiple);
        self.mul(count, multiple)
    }

    pub fn clamp(&mut self, a: impl Operand, low: impl Operand, high: impl Operand) -> Var {
        let raised = self.max(a, low);
        self.min(raised, high)
    }

    pub fn load(&mut self, address: Var, ty: Type) -> Var {
        self.push(Op::Load { address, mask: None }, &[ty])[0]
    }

    pub fn store(&mut self, address: Var, value: Var) {
        self.push(Op::Store { address, value, mask: None }, &[]);
    }

    /// Loads word number `word` after `base`.
    pub fn load_word(&mut self, base: Var, word: usize, ty: Type) -> Var {
        let address = self.offset(base, word as i64, 8);
        self.load(address, ty)
    }

    /// The address of a copy of `values`, one to a word, in the function's frame.
    pub fn stack_words(&mut self, values: &[Var]) -> Var {
        let words = self.push(Op::Stack(8 * values.len().max(1)), &[Type::Address])[0];
        for (word, &value) in values.iter().enumerate() {
            let address = self.offset(words, word as i64, 8);
            self.store(address, value);
        }
        words
    }
}

macro_rules! shorthands {
    ($($name:ident $op:ident),*) => {
        impl Code {$(
            pub fn $name(&mut self, a: impl Operand, b: impl Operand) -> Var {
                self.binary(Binary::$op, a, b)
            }
        )*}
    };
}

shorthands!(add Add, sub Sub, mul Mul, div Div, rem Rem, min Min, max Max, and And, or Or);

/// A variable, or a constant that becomes one.
pub trait Operand: Copy {
    fn var(self, code: &mut Code) -> Var;
}

impl Operand for Var {
    fn var(self, _: &mut Code) -> Var {
        self
    }
}

impl Operand for i64 {
    fn var(self, code: &mut Code) -> Var {
        code.int(self)
    }
}

impl Operand for f64 {
    fn var(self, code: &mut Code) -> Var {
        code.constant(Scalar::from_float(DType::F64, self))
    }
}
