//! Turns blocks into functions.

use rustc_hash::{FxHashMap, FxHashSet};

use super::gpu::{Generation, GpuFunction, Limits};
use super::{Block, Code, Compare, DType, Function, Inst, Op, Pure, Scalar, Type, Var};

/// A function that is being built in the midst of its caller.
pub struct OpenFunction {
    pub params: Vec<Var>,
    /// What the caller had computed: it is cheaper to compute again than to pass.
    hidden: FxHashMap<Pure, Var>,
}

impl Code {
    pub fn open_function(&mut self, params: &[Type]) -> OpenFunction {
        OpenFunction { hidden: std::mem::take(&mut self.available), params: self.open(params) }
    }

    /// Ends a function that uses nothing of its caller's, and returns its number.
    pub fn close_function(&mut self, open: OpenFunction, status: Var) -> usize {
        let body = self.close(vec![status]);
        self.add_function(open, body)
    }

    fn add_function(&mut self, open: OpenFunction, body: Block) -> usize {
        self.available = open.hidden;
        self.program.functions.push(self.function(body));
        self.program.functions.len() - 1
    }

    /// Begins an `abi::Task`, in which the caller's scalars and addresses stay usable.
    pub fn open_task(&mut self) -> OpenFunction {
        let counter = Type::scalar(DType::I64);
        self.open_function(&[Type::Address, Type::Address, counter, counter])
    }

    /// Ends a task, and returns its function's number and the address of its captures.
    pub fn close_task(&mut self, task: OpenFunction, status: Var) -> (usize, Var) {
        let (body, captured) = self.close_capturing(status);
        (self.add_function(task, body), self.stack_captures(&captured))
    }

    /// Ends a GPU function, and returns its number and what it captures.
    pub fn close_gpu_function(
        &mut self,
        open: OpenFunction,
        status: Var,
        limits: Limits,
        generation: Generation,
    ) -> (usize, Vec<Var>) {
        let (body, captured) = self.close_capturing(status);
        self.available = open.hidden;
        let function = GpuFunction {
            function: self.function(body),
            captures: captured.len(),
            limits,
            generation,
        };
        let functions = &mut self.program.gpu.get_or_insert_default().functions;
        functions.push(function);
        (functions.len() - 1, captured)
    }

    pub fn gpu_module_address(&mut self, generation: Generation) -> Var {
        let (tables, module) = (&mut self.program.tables, self.program.gpu.get_or_insert_default());
        let table = *module.tables.entry(generation).or_insert_with(|| {
            tables.push([].into());
            tables.len() - 1
        });
        self.pure(Pure::TableAddress(table))
    }

    /// A variable with no definition, for a function to capture before its caller has the real one.
    pub fn stand_in(&mut self, ty: Type) -> Var {
        self.new_var(ty)
    }

    /// Ends a body, which now loads what it takes from its caller from its second parameter.
    fn close_capturing(&mut self, status: Var) -> (Block, Vec<Var>) {
        let mut body = self.close(vec![status]);
        remove_unused(&mut body, &mut FxHashSet::default());
        let mut seen = FxHashSet::default();
        let mut free = Vec::new();
        visit(&mut body, &mut |var, defines| {
            if seen.insert(*var) && !defines {
                free.push(*var);
            }
        });
        let mut captured = Vec::new();
        let mut prologue = Vec::new();
        for var in free {
            let op = match self.definition(var) {
                Some(pure @ (Pure::Const(_) | Pure::TableAddress(_))) => Op::Pure(pure.clone()),
                _ => {
                    let (word, address) =
                        (self.new_var(Type::scalar(DType::I64)), self.new_var(Type::Address));
                    let number = Pure::Const(vec![(captured.len() as i64).into()]);
                    for (result, pure) in
                        [(word, number), (address, Pure::Offset(body.params[1], word, 8))]
                    {
                        prologue.push(Inst { results: vec![result], op: Op::Pure(pure) });
                    }
                    captured.push(var);
                    if self.dtype(var) == DType::Bool {
                        let byte = self.new_var(Type::scalar(DType::U8));
                        prologue.push(Inst {
                            results: vec![byte],
                            op: Op::Load { address, mask: None },
                        });
                        let zero = self.new_var(Type::scalar(DType::U8));
                        let constant = Pure::Const(vec![Scalar::from_int(DType::U8, 0)]);
                        prologue.push(Inst { results: vec![zero], op: Op::Pure(constant) });
                        Op::Pure(Pure::Compare(Compare::Ne, byte, zero))
                    } else {
                        Op::Load { address, mask: None }
                    }
                }
            };
            prologue.push(Inst { results: vec![var], op });
        }
        body.body.splice(..0, prologue);
        (body, captured)
    }

    pub fn stack_captures(&mut self, captured: &[Var]) -> Var {
        let as_word = |&var: &Var| {
            if self.dtype(var) == DType::Bool { self.cast(var, DType::U8) } else { var }
        };
        let words: Vec<Var> = captured.iter().map(as_word).collect();
        self.stack_words(&words)
    }

    /// A function with this body, and its own numbering of variables.
    pub fn function(&self, mut body: Block) -> Function {
        remove_unused(&mut body, &mut FxHashSet::default());
        let mut numbers = FxHashMap::default();
        let mut types = Vec::new();
        visit(&mut body, &mut |var, _| {
            *var = *numbers.entry(*var).or_insert_with(|| {
                types.push(self.ty(*var));
                Var(types.len() as u32 - 1)
            });
        });
        Function { body, types }
    }
}

fn remove_unused(block: &mut Block, used: &mut FxHashSet<Var>) {
    used.extend(&block.results);
    let mut kept = Vec::new();
    for mut inst in std::mem::take(&mut block.body).into_iter().rev() {
        let optional =
            matches!(inst.op, Op::Pure(_) | Op::Load { .. } | Op::Gather { .. } | Op::Stack(_));
        if optional && !used.contains(&inst.results[0]) {
            continue;
        }
        let (operands, blocks) = parts(&mut inst.op);
        used.extend(operands.into_iter().map(|var| *var));
        blocks.into_iter().for_each(|block| remove_unused(block, used));
        kept.push(inst);
    }
    kept.reverse();
    block.body = kept;
}

/// Visits every mention of a variable in order, saying whether it is the definition.
fn visit(block: &mut Block, visitor: &mut dyn FnMut(&mut Var, bool)) {
    block.params.iter_mut().for_each(|var| visitor(var, true));
    for inst in &mut block.body {
        let (operands, blocks) = parts(&mut inst.op);
        operands.into_iter().for_each(|var| visitor(var, false));
        blocks.into_iter().for_each(|block| visit(block, visitor));
        inst.results.iter_mut().for_each(|var| visitor(var, true));
    }
    block.results.iter_mut().for_each(|var| visitor(var, false));
}

/// The operands and blocks of an instruction.
fn parts(op: &mut Op) -> (Vec<&mut Var>, Vec<&mut Block>) {
    let operands = match op {
        Op::If { condition, then, otherwise, .. } => {
            return (vec![condition], vec![then, otherwise]);
        }
        Op::For { start, end, step, initial, body } => {
            return ([start, end, step].into_iter().chain(initial).collect(), vec![body]);
        }
        Op::DoWhile { initial, body } => return (initial.iter_mut().collect(), vec![body]),
        Op::ReturnIf { condition, exit } => return (vec![condition], vec![exit]),
        Op::Load { address, mask } => [address].into_iter().chain(mask).collect(),
        Op::Store { address: a, value: b, mask } | Op::Gather { base: a, offsets: b, mask } => {
            [a, b].into_iter().chain(mask).collect()
        }
        Op::Scatter { base, offsets, value, mask } => {
            [base, offsets, value].into_iter().chain(mask).collect()
        }
        Op::Prefetch(address) => vec![address],
        Op::Stream { address, value } => vec![address, value],
        Op::Fence => Vec::new(),
        Op::Stack(_) => Vec::new(),
        Op::Call { arguments, .. } | Op::Gpu(_, arguments) => arguments.iter_mut().collect(),
        Op::CallAddress { address, arguments } => [address].into_iter().chain(arguments).collect(),
        Op::Pure(pure) => match pure {
            Pure::Const(_)
            | Pure::Undefined(_)
            | Pure::TableAddress(_)
            | Pure::FunctionAddress(_) => Vec::new(),
            Pure::Unary(_, a)
            | Pure::Cast(_, a)
            | Pure::Bitcast(_, a)
            | Pure::Splat(a, _)
            | Pure::Any(a)
            | Pure::Aligned(a, _)
            | Pure::AddressBits(a) => vec![a],
            Pure::Binary(_, a, b)
            | Pure::Compare(_, a, b)
            | Pure::Shuffle(a, b, _)
            | Pure::Extract(a, b)
            | Pure::Offset(a, b, _) => vec![a, b],
            Pure::Fma(a, b, c)
            | Pure::Dot(_, a, b, c)
            | Pure::Select(a, b, c)
            | Pure::Insert(a, b, c) => vec![a, b, c],
        },
    };
    (operands, Vec::new())
}
