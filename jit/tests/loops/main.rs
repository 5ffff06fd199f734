//! Programs written directly in Loops, which test the compiler without the planner.

mod operations;
mod structure;

use tensor_kernel_host::{Arguments, Description, call, print_line};
use tensor_kernel_jit::{Code, Target};
use tensor_kernel_plan::loops::{
    Block, DType, Function, Inst, Op, Program, Pure, Scalar, Type, Var,
};

#[derive(Default)]
struct Writer {
    types: Vec<Type>,
    body: Vec<Inst>,
}

impl Writer {
    fn var(&mut self, ty: Type) -> Var {
        self.types.push(ty);
        Var(self.types.len() as u32 - 1)
    }

    fn push(&mut self, op: Op, ty: Type) -> Var {
        let result = self.var(ty);
        self.body.push(Inst { results: vec![result], op });
        result
    }

    fn effect(&mut self, op: Op) {
        self.body.push(Inst { results: Vec::new(), op });
    }

    fn pure(&mut self, pure: Pure, dtype: DType, lanes: usize) -> Var {
        self.push(Op::Pure(pure), Type::Data { dtype, lanes })
    }

    fn numbers(&mut self, dtype: DType, numbers: &[i128]) -> Var {
        let lanes = numbers.iter().map(|&number| Scalar::from_int(dtype, number));
        self.pure(Pure::Const(lanes.collect()), dtype, numbers.len())
    }

    fn number(&mut self, dtype: DType, number: i128) -> Var {
        self.numbers(dtype, &[number])
    }

    /// The address of a word after `base`.
    fn word(&mut self, base: Var, number: usize) -> Var {
        let number = self.number(DType::I64, number as i128);
        self.push(Op::Pure(Pure::Offset(base, number, 8)), Type::Address)
    }

    fn block(&mut self, params: Vec<Var>, fill: impl FnOnce(&mut Self) -> Vec<Var>) -> Block {
        let outer = std::mem::take(&mut self.body);
        let results = fill(self);
        Block { params, body: std::mem::replace(&mut self.body, outer), results }
    }

    fn finish(self, params: Vec<Var>, status: Var) -> Function {
        Function {
            body: Block { params, body: self.body, results: vec![status] },
            types: self.types,
        }
    }
}

fn compile(program: Program, target: Target) -> Code {
    Code::map(&tensor_kernel_compiler::compile_loops(program, target).unwrap(), target).unwrap()
}

/// The code must touch no memory of the caller's but `words`.
unsafe fn run(code: &Code, words: &mut [u64]) {
    let description =
        Description { name: "test", results: &[], sites: &[], externs: &[], print: &print_line };
    // SAFETY: the caller vouches for the code.
    unsafe { call(code.entry(), &mut Arguments::new(&description, words)) }.unwrap();
}
