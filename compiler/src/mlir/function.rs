//! Turns a function of Loops into a graph of blocks, which allows its early returns.

use std::collections::HashMap;

use melior::ir::Attribute;
use melior::ir::attribute::FlatSymbolRefAttribute;
use tensor_kernel_plan::Target;
use tensor_kernel_plan::loops::{Block, Compare, DType, Function, Inst, Op, Pure, Type, Var};

use super::builder::{Builder, Label, Value, parsed_attribute, scalar_type};
use super::nvvm::GLOBAL_SPACE;
use super::{function_name, table_name};

pub(super) fn body<'c>(builder: Builder<'c>, function: &Function) -> Builder<'c> {
    let mut emitter = Emitter {
        builder,
        types: &function.types,
        values: vec![None; function.types.len()],
        alignments: HashMap::new(),
    };
    let (entry, start) = (emitter.builder.entry, emitter.builder.new_block());
    emitter.receive(entry, &function.body.params);
    emitter.returning(start, &function.body);
    emitter.builder.switch_to(entry);
    emitter.builder.jump(start, &[]);
    emitter.builder
}

struct Emitter<'c, 'f> {
    builder: Builder<'c>,
    types: &'f [Type],
    values: Vec<Option<Value<'c>>>,
    /// The addresses that are known to be aligned to more than one element, and to how many bytes.
    alignments: HashMap<Var, usize>,
}

impl<'c> Emitter<'c, '_> {
    fn get(&self, var: Var) -> Value<'c> {
        self.values[var.0 as usize]
            .unwrap_or_else(|| panic!("{var:?} is used before it is defined"))
    }

    fn get_all(&self, vars: &[Var]) -> Vec<Value<'c>> {
        vars.iter().map(|&var| self.get(var)).collect()
    }

    /// Defines `vars` as the parameters of `label`.
    fn receive(&mut self, label: Label<'c>, vars: &[Var]) {
        for var in vars {
            let value = self.builder.add_parameter(label, self.types[var.0 as usize]);
            self.values[var.0 as usize] = Some(value);
        }
    }

    /// Emits `block` from `label` on, and gives what it yields.
    fn block(&mut self, label: Label<'c>, block: &Block) -> Vec<Value<'c>> {
        self.builder.switch_to(label);
        for inst in &block.body {
            self.inst(inst);
        }
        self.get_all(&block.results)
    }

    fn returning(&mut self, label: Label<'c>, block: &Block) {
        let status = self.block(label, block)[0];
        let results = if self.builder.target == Target::Cuda { &[] } else { &[status.raw][..] };
        self.builder.effect("llvm.return", results, &[]);
    }

    /// Emits control flow that starts with a new block and ends in one that receives the results.
    fn control(&mut self, results: &[Var], emit: impl FnOnce(&mut Self, Label<'c>, Label<'c>)) {
        let (inside, after) = (self.builder.new_block(), self.builder.new_block());
        emit(self, inside, after);
        self.receive(after, results);
        self.builder.switch_to(after);
    }

    fn inst(&mut self, inst: &Inst) {
        if let Op::Pure(Pure::Aligned(_, bytes)) = inst.op {
            self.alignments.insert(inst.results[0], bytes);
        }
        match &inst.op {
            Op::Load { address, mask: None } if self.alignments.contains_key(address) => self
                .define(inst, |this, ty| {
                    this.builder.load_aligned(this.get(*address), this.alignments[address], ty)
                }),
            Op::Store { address, value, mask: None } if self.alignments.contains_key(address) => {
                self.builder.store_aligned(
                    self.get(*address),
                    self.alignments[address],
                    self.get(*value),
                );
            }
            Op::If { condition, then, otherwise, rare } => {
                self.control(&inst.results, |this, first, after| {
                    let second = this.builder.new_block();
                    this.builder.branch(this.get(*condition), (first, &[]), (second, &[]), *rare);
                    for (label, block) in [(first, then), (second, otherwise)] {
                        let results = this.block(label, block);
                        this.builder.jump(after, &results);
                    }
                });
            }
            Op::For { start, end, step, initial, body } => {
                let [start, end, step] = [start, end, step].map(|&var| self.get(var));
                self.control(&inst.results, |this, head, after| {
                    let go_on = |builder: &Builder<'c>, counter, carried: &[Value<'c>]| {
                        let more = builder.compare(Compare::Lt, counter, end);
                        let arguments = [&[counter], carried].concat();
                        builder.branch(more, (head, &arguments), (after, carried), false);
                    };
                    go_on(&this.builder, start, &this.get_all(initial));
                    this.receive(head, &body.params);
                    let carried = this.block(head, body);
                    let next = this.step(this.get(body.params[0]), step);
                    go_on(&this.builder, next, &carried);
                });
            }
            Op::DoWhile { initial, body } => self.control(&inst.results, |this, head, after| {
                this.builder.jump(head, &this.get_all(initial));
                this.receive(head, &body.params);
                let results = this.block(head, body);
                let (again, carried) = results.split_last().expect("a loop yields its condition");
                this.builder.branch(*again, (head, carried), (after, carried), false);
            }),
            Op::ReturnIf { condition, exit } => self.control(&[], |this, leave, after| {
                this.builder.branch(this.get(*condition), (leave, &[]), (after, &[]), true);
                this.returning(leave, exit);
            }),
            Op::Store { address, value, mask } => {
                self.builder.store(self.get(*address), self.get(*value), self.mask(*mask));
            }
            Op::Scatter { base, offsets, value, mask } => {
                let [base, offsets, value] = [base, offsets, value].map(|&var| self.get(var));
                self.builder.scatter(base, offsets, value, self.mask(*mask));
            }
            Op::Gpu(op, operands) => {
                let types: Vec<Type> =
                    inst.results.iter().map(|var| self.types[var.0 as usize]).collect();
                let results = self.builder.gpu_op(*op, &self.get_all(operands), &types);
                inst.results
                    .iter()
                    .zip(results)
                    .for_each(|(var, value)| self.values[var.0 as usize] = Some(value));
            }
            Op::Stream { address, value } => {
                self.builder.stream(self.get(*address), self.get(*value))
            }
            Op::Fence => self.builder.fence_streams(),
            Op::Prefetch(address) => self.builder.prefetch(self.get(*address)),
            Op::Pure(pure) => self.define(inst, |this, _| this.pure(pure)),
            Op::Load { address, mask } => self.define(inst, |this, ty| {
                this.builder.load(this.get(*address), this.mask(*mask), ty)
            }),
            Op::Gather { base, offsets, mask } => self.define(inst, |this, ty| {
                this.builder.gather(this.get(*base), this.get(*offsets), this.mask(*mask), ty)
            }),
            Op::Stack(bytes) => self.define(inst, |this, _| this.builder.stack(*bytes)),
            Op::Call { function, arguments } => self.define(inst, |this, ty| {
                let callee = [("callee", this.symbol(&function_name(*function)))];
                this.builder.call("llvm.call", &callee, &this.get_all(arguments), ty)
            }),
            Op::CallAddress { address, arguments } => self.define(inst, |this, ty| {
                let operands = this.get_all(&[&[*address], &arguments[..]].concat());
                this.builder.call("llvm.call", &[], &operands, ty)
            }),
        }
    }

    /// Defines the one result of `inst`.
    fn define(&mut self, inst: &Inst, emit: impl FnOnce(&Self, Type) -> Value<'c>) {
        let result = inst.results[0].0 as usize;
        let value = emit(self, self.types[result]);
        assert_eq!(value.ty, self.types[result], "the type of {inst:?}");
        self.values[result] = Some(value);
    }

    fn mask(&self, mask: Option<Var>) -> Option<Value<'c>> {
        mask.map(|var| self.get(var))
    }

    /// A counter never wraps, and LLVM simplifies addresses better for knowing it.
    fn step(&self, counter: Value<'c>, step: Value<'c>) -> Value<'c> {
        let flags = parsed_attribute(self.builder.context, "#arith.overflow<nsw>");
        self.builder.op_with("arith.addi", &[counter, step], &[("overflowFlags", flags)], step.ty)
    }

    fn symbol(&self, name: &str) -> Attribute<'c> {
        FlatSymbolRefAttribute::new(self.builder.context, name).into()
    }

    fn address_of(&self, name: &str) -> Value<'c> {
        let symbol = [("global_name", self.symbol(name))];
        self.builder.op_with("llvm.mlir.addressof", &[], &symbol, Type::Address)
    }

    fn pure(&self, pure: &Pure) -> Value<'c> {
        let (builder, get) = (&self.builder, |var| self.get(var));
        match *pure {
            Pure::Const(ref lanes) => builder.constant(lanes),
            // Unlike poison, a zero cannot spoil the lanes that are used.
            Pure::Undefined(ty) => builder.zero(ty),
            Pure::Unary(op, x) => builder.unary(op, get(x)),
            Pure::Binary(op, a, b) => builder.binary(op, get(a), get(b)),
            Pure::Compare(order, a, b) => builder.compare(order, get(a), get(b)),
            Pure::Fma(a, b, c) => builder.fma([a, b, c].map(get)),
            Pure::Dot(op, a, b, c) => builder.dot(op, [a, b, c].map(get)),
            Pure::Select(condition, a, b) => builder.select(get(condition), get(a), get(b)),
            Pure::Cast(dtype, x) => builder.cast(get(x), dtype),
            Pure::Bitcast(ty, x) => builder.bitcast(get(x), ty),
            Pure::Splat(x, lanes) => builder.splat(get(x), lanes),
            Pure::Shuffle(a, b, ref lanes) => builder.shuffle(get(a), get(b), lanes.clone()),
            Pure::Extract(vector, lane) => builder.extract(get(vector), get(lane)),
            Pure::Insert(vector, lane, x) => builder.insert(get(vector), get(lane), get(x)),
            Pure::Any(mask) if get(mask).lanes() == 1 => get(mask),
            Pure::Any(mask) => {
                let kind = [("kind", parsed_attribute(builder.context, "#vector.kind<or>"))];
                builder.op_with("vector.reduction", &[get(mask)], &kind, scalar_type(DType::Bool))
            }
            Pure::Offset(base, count, bytes) => builder.offset(get(base), get(count), bytes),
            Pure::AddressBits(address) => {
                builder.op_with("llvm.ptrtoint", &[get(address)], &[], scalar_type(DType::U64))
            }
            Pure::Aligned(address, _) => get(address),
            Pure::TableAddress(table) if builder.target == Target::Cuda => {
                builder.address_in(GLOBAL_SPACE, &table_name(table))
            }
            Pure::TableAddress(table) => self.address_of(&table_name(table)),
            Pure::FunctionAddress(function) => self.address_of(&function_name(function)),
        }
    }
}
