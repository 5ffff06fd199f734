//! Interprets one block of a launch. Its threads go in step, and take each side of a branch in turn.

mod hopper;

use rustc_hash::FxHashMap;
use tensor_kernel_abi::Matrix;
use tensor_kernel_kir::scalar;
use tensor_kernel_plan::loops::gpu::{GpuOp, WARP};
use tensor_kernel_plan::loops::{
    Binary, Block, DType, Function, Inst, Op, Pure, Scalar, Type, Var,
};

use super::memory::{Accessor, Memory};
use super::signals::Signals;

type Outcome<T = ()> = Result<T, String>;

fn address(bits: u64) -> Scalar {
    Scalar::from_bits(DType::U64, bits)
}

fn parts(ty: Type) -> (DType, usize) {
    match ty {
        Type::Address => (DType::U64, 1),
        Type::Data { dtype, lanes } => (dtype, lanes),
    }
}

/// What is the same for every block of a launch.
pub struct Launch<'a> {
    pub function: &'a Function,
    pub threads: usize,
    pub params: [u64; 3],
    pub room: usize,
    pub matrices: &'a [Matrix],
    pub tables: &'a [u64],
    /// The failure record, which threads may use with no order between them.
    pub unordered: std::ops::Range<u64>,
}

pub struct Interpreter<'a> {
    launch: &'a Launch<'a>,
    memory: &'a mut Memory,
    number: u64,
    /// For each variable, the lanes of each thread in turn, and how many each has.
    values: Vec<(Vec<Scalar>, usize)>,
    alignments: FxHashMap<Var, u64>,
    has_left: Vec<bool>,
    barriers: usize,
    exchanges: Vec<usize>,
    /// The memory that each `Shared` gives the block, and each `Stack` each thread.
    own: FxHashMap<(Var, usize), u64>,
    room: u64,
    signals: Signals,
}

pub fn run_block(launch: &Launch, memory: &mut Memory, number: u64) -> Outcome {
    let (function, threads) = (launch.function, launch.threads);
    let mut block = Interpreter {
        launch,
        room: memory.allocate(launch.room),
        signals: Signals::new(threads.div_ceil(WARP as usize)),
        memory,
        number,
        values: function.types.iter().map(|&ty| (Vec::new(), parts(ty).1)).collect(),
        alignments: FxHashMap::default(),
        has_left: vec![false; threads],
        barriers: 0,
        exchanges: vec![0; threads.div_ceil(WARP as usize)],
        own: FxHashMap::default(),
    };
    let all: Vec<usize> = (0..threads).collect();
    for (&param, bits) in function.body.params.iter().zip(launch.params) {
        block.define(param, &all, |_, _, _| Ok(address(bits)))?;
    }
    block.run(&function.body, all)?;
    block.own.values().chain([&block.room]).for_each(|&own| block.memory.free(own));
    block.signals.finish()
}

impl Interpreter<'_> {
    fn get(&self, var: Var, thread: usize, lane: usize) -> Scalar {
        let (values, lanes) = &self.values[var.0 as usize];
        values[thread * lanes + if *lanes == 1 { 0 } else { lane }]
    }

    fn bits(&self, var: Var, thread: usize) -> u64 {
        self.get(var, thread, 0).bits()
    }

    fn ty(&self, var: Var) -> (DType, usize) {
        parts(self.launch.function.types[var.0 as usize])
    }

    fn define(
        &mut self,
        var: Var,
        threads: &[usize],
        mut value: impl FnMut(&mut Self, usize, usize) -> Outcome<Scalar>,
    ) -> Outcome {
        let lanes = self.ty(var).1;
        if self.values[var.0 as usize].0.is_empty() {
            self.values[var.0 as usize].0 = vec![address(0); self.launch.threads * lanes];
        }
        for &thread in threads {
            for lane in 0..lanes {
                let value = value(self, thread, lane)?;
                self.values[var.0 as usize].0[thread * lanes + lane] = value;
            }
        }
        Ok(())
    }

    /// Copies all at once.
    fn pass(&mut self, to: &[Var], from: &[Var], threads: &[usize]) -> Outcome {
        let passed: Vec<_> = from.iter().map(|var| self.values[var.0 as usize].clone()).collect();
        to.iter().zip(passed).try_for_each(|(&var, (values, lanes))| {
            self.define(var, threads, |_, thread, lane| Ok(values[thread * lanes + lane]))
        })
    }

    /// Gives the threads that reach the end.
    fn run(&mut self, block: &Block, mut threads: Vec<usize>) -> Outcome<Vec<usize>> {
        for inst in &block.body {
            if threads.is_empty() {
                break;
            }
            self.inst(inst, &threads)?;
            if !matches!(inst.op, Op::Pure(_)) {
                threads.retain(|&thread| !self.has_left[thread]);
            }
        }
        Ok(threads)
    }

    fn split(&self, threads: &[usize], condition: Var) -> (Vec<usize>, Vec<usize>) {
        threads.iter().partition(|&&thread| self.bits(condition, thread) != 0)
    }

    fn inst(&mut self, inst: &Inst, threads: &[usize]) -> Outcome {
        let results = &inst.results;
        match &inst.op {
            Op::Pure(pure) => {
                if let Pure::Aligned(_, bytes) = pure {
                    self.alignments.insert(results[0], *bytes as u64);
                }
                self.define(results[0], threads, |this, thread, lane| {
                    Ok(this.pure(pure, thread, lane))
                })
            }
            Op::Load { address, mask: None } => {
                let dtype = self.ty(results[0]).0;
                self.define(results[0], threads, |this, thread, lane| {
                    let (at, by) = this.access(*address, thread, lane * dtype.bytes())?;
                    this.memory.load(at, dtype, by)
                })
            }
            Op::Store { address, value, mask: None } => threads.iter().try_for_each(|&thread| {
                let (dtype, lanes) = self.ty(*value);
                (0..lanes).try_for_each(|lane| {
                    let (at, by) = self.access(*address, thread, lane * dtype.bytes())?;
                    if let Some(byte) =
                        at.checked_sub(self.room).filter(|&byte| byte < self.launch.room as u64)
                    {
                        self.signals.overwrite(thread / WARP as usize, &(byte..byte + 1))?;
                    }
                    self.memory.store(at, self.get(*value, thread, lane), by)
                })
            }),
            Op::Stack(bytes) => self.define(results[0], threads, |this, thread, _| {
                Ok(this.own_memory(results[0], thread, *bytes))
            }),
            Op::If { condition, then, otherwise, .. } => {
                let (taken, others) = self.split(threads, *condition);
                [(then, taken), (otherwise, others)].into_iter().try_for_each(|(side, threads)| {
                    let threads = self.run(side, threads)?;
                    self.pass(results, &side.results, &threads)
                })
            }
            Op::For { start, end, step, initial, body } => {
                let (counter, carried) = (body.params[0], &body.params[1..]);
                self.pass(&body.params, &[&[*start], initial.as_slice()].concat(), threads)?;
                let mut running = threads.to_vec();
                while !running.is_empty() {
                    running.retain(|&own| {
                        (self.bits(counter, own) as i64) < self.bits(*end, own) as i64
                    });
                    running = self.run(body, running)?;
                    self.pass(carried, &body.results, &running)?;
                    self.define(counter, &running, |this, own, _| {
                        Ok((this.bits(counter, own) as i64 + this.bits(*step, own) as i64).into())
                    })?;
                }
                self.pass(results, carried, threads)
            }
            Op::DoWhile { initial, body } => {
                let (&again, next) =
                    body.results.split_last().expect("a loop yields its condition");
                self.pass(&body.params, initial, threads)?;
                let mut running = threads.to_vec();
                while !running.is_empty() {
                    let finished = self.run(body, running)?;
                    running = self.split(&finished, again).0;
                    self.pass(&body.params, next, &finished)?;
                }
                self.pass(results, &body.params, threads)
            }
            Op::ReturnIf { condition, exit } => {
                for thread in self.run(exit, self.split(threads, *condition).0)? {
                    self.has_left[thread] = true;
                }
                Ok(())
            }
            Op::Gpu(op, operands) => self.gpu_op(*op, operands, results, threads),
            op => Err(format!("a GPU should never be given {op:?}")),
        }
    }

    fn own_memory(&mut self, var: Var, thread: usize, bytes: usize) -> Scalar {
        address(*self.own.entry((var, thread)).or_insert_with(|| self.memory.allocate(bytes)))
    }

    fn access(
        &self,
        address: Var,
        thread: usize,
        offset: usize,
    ) -> Outcome<(u64, Option<Accessor>)> {
        let (first, warp) = (self.bits(address, thread), thread / WARP as usize);
        if self.alignments.get(&address).is_some_and(|&bytes| !first.is_multiple_of(bytes)) {
            return Err(format!("{first:#x} is not aligned as it is said to be"));
        }
        let (barriers, exchanges) = (self.barriers, self.exchanges[warp]);
        let by = Accessor {
            block: Some(self.number),
            warp: Some(warp),
            thread: Some(thread),
            barriers,
            exchanges,
        };
        Ok((first + offset as u64, (!self.launch.unordered.contains(&first)).then_some(by)))
    }

    /// Checks that the `size` threads around each of `threads` are all here, or have left.
    fn are_together(&self, threads: &[usize], size: usize, op: GpuOp) -> Outcome {
        let mut groups = threads.chunk_by(|a, b| a / size == b / size);
        let is_whole = groups.all(|group| {
            let all = self.has_left.iter().skip(group[0] / size * size).take(size);
            all.filter(|&&has_left| !has_left).count() == group.len()
        });
        if is_whole { Ok(()) } else { Err(format!("only some threads reach {op:?}")) }
    }

    fn gpu_op(
        &mut self,
        op: GpuOp,
        operands: &[Var],
        results: &[Var],
        threads: &[usize],
    ) -> Outcome {
        let warp = WARP as usize;
        if let GpuOp::Hopper(op) = op {
            return self.hopper_op(op, operands, results, threads);
        } else if op == GpuOp::Barrier {
            self.signals.barrier();
            self.barriers += 1;
            return self.are_together(threads, self.launch.threads, op);
        } else if let GpuOp::LoadMatrices { .. } | GpuOp::MultiplyAdd(_) = op {
            self.are_together(threads, warp, op)?;
            return (0..).zip(results).try_for_each(|(number, &result)| {
                self.define(result, threads, |this, thread, _| {
                    this.matrix_op(op, operands, thread, number)
                })
            });
        } else if let GpuOp::Exchange | GpuOp::AllOfWarp = op {
            self.are_together(threads, warp, op)?;
            threads.iter().for_each(|thread| self.exchanges[thread / warp] += 1);
        }
        let dtype = self.ty(results[0]).0;
        self.define(results[0], threads, |this, thread, lane| match op {
            GpuOp::Extreme(op) => {
                let [a, b] = [0, 1].map(|n| this.get(operands[n], thread, lane));
                let bits =
                    if op == Binary::Min { a.bits() | b.bits() } else { a.bits() & b.bits() };
                Ok(if a.to_float() == b.to_float() {
                    Scalar::from_bits(dtype, bits)
                } else {
                    op.apply(a, b)
                })
            }
            GpuOp::RoughExp2 => {
                let power = (this.get(operands[0], thread, 0).to_float() as f32).exp2();
                Ok(Scalar::from_float(dtype, if power.is_subnormal() { 0.0 } else { power.into() }))
            }
            GpuOp::RoughReciprocal | GpuOp::RoughRsqrt => {
                let x = this.get(operands[0], thread, 0).to_float();
                Ok(Scalar::from_float(
                    dtype,
                    1.0 / if op == GpuOp::RoughRsqrt { x.sqrt() } else { x },
                ))
            }
            GpuOp::Pack(narrow) => {
                let [low, high] =
                    [0, 1].map(|n| scalar::cast(this.get(operands[n], thread, 0), narrow));
                Ok(Scalar::from_bits(dtype, low.bits() | high.bits() << 16))
            }
            GpuOp::AllOfWarp => {
                let mut own = threads.iter().filter(|&other| other / warp == thread / warp);
                Ok(own.all(|&other| this.bits(operands[0], other) != 0).into())
            }
            GpuOp::Thread => Ok((thread as i64).into()),
            GpuOp::Block => Ok((this.number as i64).into()),
            GpuOp::Shared(bytes) => Ok(this.own_memory(results[0], 0, bytes)),
            GpuOp::Exchange => {
                let source = thread / warp * warp + this.bits(operands[1], thread) as usize % warp;
                let is_there = this.has_left.get(source) == Some(&false);
                Ok(if is_there { this.get(operands[0], source, 0) } else { Scalar::highest(dtype) })
            }
            _ => {
                let (at, operand) =
                    (this.bits(operands[0], thread), |n| this.get(operands[n], thread, 0));
                let given: Vec<Scalar> = (1..operands.len()).map(operand).collect();
                let old = this.memory.load(at, dtype, None)?;
                let new = match op {
                    GpuOp::Atomic(op) => op.apply(old, given[0]),
                    GpuOp::Swap => given[0],
                    GpuOp::CompareSwap if old == given[0] => given[1],
                    _ => old,
                };
                this.memory.store(at, new, None).map(|()| old)
            }
        })
    }

    /// Result number `number` of an operation that a warp does on matrices, as the PTX manual lays them out.
    fn matrix_op(
        &mut self,
        op: GpuOp,
        operands: &[Var],
        thread: usize,
        number: usize,
    ) -> Outcome<Scalar> {
        let (first, group, pair) = (thread / 32 * 32, thread % 32 / 4, thread % 4);
        if op == GpuOp::MultiplyAdd(DType::F64) {
            let factor = |operand: usize, line: usize, term| {
                self.get(operands[operand], first + 4 * line + term, 0)
            };
            let add = |sum, term| {
                scalar::fma(
                    factor(number / 2, group, term),
                    factor(2, 2 * pair + number % 2, term),
                    sum,
                )
            };
            return Ok((0..4).fold(self.get(operands[3 + number], thread, 0), add));
        }
        if let GpuOp::MultiplyAdd(dtype) = op {
            let factor = |operand: usize, line: usize, term: usize| {
                let word = self.bits(operands[operand], first + 4 * line + term % 8 / 2);
                Scalar::from_bits(dtype, word >> (16 * (term % 2))).to_float()
            };
            let product = |term| {
                factor(number / 2 + 2 * (term / 8), group, term)
                    * factor(4 + term / 8, 2 * pair + number % 2, term)
            };
            let sum = self.get(operands[6 + number], thread, 0).to_float()
                + (0..16).map(product).sum::<f64>();
            return Ok(Scalar::from_float(DType::F32, sum));
        }
        let is_turned = op == GpuOp::LoadMatrices { is_turned: true };
        let word = (0..2).try_fold(0, |word, half| {
            let (row, column) =
                if is_turned { (2 * pair + half, group) } else { (group, 2 * pair + half) };
            let (line, by) = (
                self.bits(operands[0], first + 8 * number + row),
                self.access(operands[0], thread, 0)?.1,
            );
            if !line.is_multiple_of(16) {
                return Err(format!("a matrix has a row at {line:#x}"));
            }
            Ok(word
                | self.memory.load(line + 2 * column as u64, DType::U16, by)?.bits() << (16 * half))
        });
        Ok(Scalar::from_bits(DType::U32, word?))
    }

    fn pure(&self, pure: &Pure, thread: usize, lane: usize) -> Scalar {
        let (get, bits) = (|var| self.get(var, thread, lane), |var| self.bits(var, thread));
        match *pure {
            Pure::Const(ref lanes) => lanes[lane],
            Pure::Undefined(ty) => Scalar::from_bits(parts(ty).0, 0),
            Pure::Unary(op, a) => op.apply(get(a)),
            Pure::Binary(op, a, b) => op.apply(get(a), get(b)),
            Pure::Compare(op, a, b) => op.apply(get(a), get(b)).into(),
            Pure::Fma(a, b, c) => scalar::fma(get(a), get(b), get(c)),
            Pure::Select(condition, a, b) => get(if get(condition).bits() != 0 { a } else { b }),
            Pure::Cast(dtype, a) => scalar::cast(get(a), dtype),
            Pure::Bitcast(ty, a) => Scalar::from_bits(parts(ty).0, get(a).bits()),
            Pure::Splat(a, _) | Pure::Aligned(a, _) | Pure::AddressBits(a) => get(a),
            Pure::Shuffle(a, b, ref chosen) => match chosen[lane].checked_sub(self.ty(a).1) {
                Some(within) => self.get(b, thread, within),
                None => self.get(a, thread, chosen[lane]),
            },
            Pure::Extract(vector, which) => self.get(vector, thread, bits(which) as usize),
            Pure::Insert(vector, which, a) => {
                get(if bits(which) == lane as u64 { a } else { vector })
            }
            Pure::Any(a) => {
                (0..self.ty(a).1).any(|lane| self.get(a, thread, lane).bits() != 0).into()
            }
            Pure::Offset(base, count, bytes) => {
                address(bits(base).wrapping_add(bits(count).wrapping_mul(bytes as u64)))
            }
            Pure::TableAddress(table) => address(self.launch.tables[table]),
            _ => panic!("a GPU should never be given {pure:?}"),
        }
    }
}
