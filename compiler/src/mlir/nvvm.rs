//! GPU functions, in MLIR's NVVM dialect.

mod hopper;

use melior::dialect::llvm;
use melior::ir::attribute::{FlatSymbolRefAttribute, StringAttribute, TypeAttribute};
use melior::ir::operation::OperationBuilder;
use melior::ir::{Attribute, Module, Region};
use tensor_kernel_abi::{LaunchHeader, MOST_MATRICES, TENSOR_MAP_BYTES, gpu_function_name};
use tensor_kernel_plan::Target;
use tensor_kernel_plan::loops::gpu::{Generation, GpuFunction, GpuOp, WARP};
use tensor_kernel_plan::loops::{Binary, Compare, DType, Program, Scalar, Type, Unary};

use super::builder::{
    Builder, Value, integer_attribute, mlir_type, operation, parsed_attribute, raw_values,
    scalar_type, with_lanes,
};
use super::{Mlir, function};
use crate::Fault;

pub(super) const GLOBAL_SPACE: u32 = 1;
const SHARED_SPACE: u32 = 3;
/// LLVM's number for the ordering that promises only that an access is not torn.
const MONOTONIC: i64 = 2;

fn shared_name(function: &str, number: usize) -> String {
    format!("{function}_shared{number}")
}

impl Mlir {
    /// The GPU's part of a program for one generation, as a verified module.
    pub fn gpu_module(
        &self,
        program: &Program,
        generation: Generation,
    ) -> Result<Module<'_>, Fault> {
        let functions = program.gpu.iter().flat_map(|gpu| &gpu.functions).enumerate();
        let functions = functions.filter(|(_, function)| function.generation == generation);
        let functions =
            functions.flat_map(|(number, function)| self.gpu_function(number, function));
        let tables = program.tables.iter().enumerate();
        let tables = tables.map(|(number, bytes)| self.table(number, bytes, GLOBAL_SPACE));
        let room = (generation == Generation::Hopper)
            .then(|| self.shared(hopper::ROOM, "external", 0, hopper::ROOM_ALIGNMENT));
        self.verified(functions.chain(tables).chain(room))
    }

    /// A function, and the shared memory that it uses.
    fn gpu_function(&self, number: usize, function: &GpuFunction) -> Vec<OperationBuilder<'_>> {
        let (context, name) = (&self.context, gpu_function_name(number));
        let builder = Builder::new(context, Target::Cuda);
        builder.shared.borrow_mut().0.clone_from(&name);
        let builder = function::body(builder, &function.function);
        let mut by_value = [size_of::<LaunchHeader>() / 8, function.captures.max(1)]
            .map(|words| {
                format!("{{llvm.byval = !llvm.array<{words} x i64>, llvm.align = 8 : i64}}")
            })
            .to_vec();
        if function.generation == Generation::Hopper {
            let bytes = MOST_MATRICES * TENSOR_MAP_BYTES;
            by_value.push(format!(
                "{{llvm.byval = !llvm.array<{bytes} x i8>, llvm.align = 64 : i64, nvvm.grid_constant}}"
            ));
        }
        let params = vec![mlir_type(context, Type::Address); by_value.len()];
        let ty = llvm::r#type::function(llvm::r#type::void(context), &params, false);
        let mut attributes = self.symbol(&name, "external").to_vec();
        attributes.extend([
            ("function_type", TypeAttribute::new(ty).into()),
            ("arg_attrs", parsed_attribute(context, &format!("[{}]", by_value.join(", ")))),
            ("nvvm.kernel", Attribute::unit(context)),
            ("nvvm.maxntid", builder.i32_array(&[function.limits.threads as i32])),
        ]);
        if let Some(blocks) = function.limits.blocks {
            attributes.push(("nvvm.minctasm", integer_attribute(context, 32, blocks)));
        }
        let sizes = builder.shared.take().1.into_iter().enumerate();
        let shared = sizes
            .map(|(number, bytes)| self.shared(&shared_name(&name, number), "internal", bytes, 16));
        shared
            .chain([operation(context, "llvm.func", &attributes).add_regions([builder.finish()])])
            .collect()
    }

    fn shared(
        &self,
        name: &str,
        linkage: &str,
        bytes: usize,
        alignment: i64,
    ) -> OperationBuilder<'_> {
        let context = &self.context;
        let ty = llvm::r#type::array(mlir_type(context, scalar_type(DType::U8)), bytes as u32);
        let mut attributes = self.symbol(name, linkage).to_vec();
        attributes.extend([
            ("global_type", TypeAttribute::new(ty).into()),
            ("addr_space", integer_attribute(context, 32, SHARED_SPACE.into())),
            ("alignment", integer_attribute(context, 64, alignment)),
        ]);
        operation(context, "llvm.mlir.global", &attributes).add_regions([Region::new()])
    }
}

impl<'c> Builder<'c> {
    /// The address of a global within `space`.
    fn global(&self, space: u32, name: &str) -> melior::ir::Value<'c, 'c> {
        let symbol = [("global_name", FlatSymbolRefAttribute::new(self.context, name).into())];
        self.raw("llvm.mlir.addressof", &[], &symbol, llvm::r#type::pointer(self.context, space))
    }

    /// The plain address of a global that lies in `space`.
    pub fn address_in(&self, space: u32, name: &str) -> Value<'c> {
        let own = self.global(space, name);
        let raw = self.raw("llvm.addrspacecast", &[own], &[], self.ty(Type::Address));
        Value { raw, ty: Type::Address, constant: None }
    }

    /// One PTX instruction that only computes.
    fn pure_ptx(
        &self,
        text: &str,
        constraints: &str,
        operands: &[Value<'c>],
        ty: Type,
    ) -> Value<'c> {
        self.op_with("llvm.inline_asm", operands, &self.ptx_attributes(text, constraints), ty)
    }

    fn ptx_attributes(&self, text: &str, constraints: &str) -> [(&'static str, Attribute<'c>); 2] {
        [("asm_string", text), ("constraints", constraints)]
            .map(|(name, value)| (name, StringAttribute::new(self.context, value).into()))
    }

    /// An instruction whose results have these types.
    pub fn gpu_op(&self, op: GpuOp, operands: &[Value<'c>], types: &[Type]) -> Vec<Value<'c>> {
        let mut raw = raw_values(operands);
        let name = match op {
            GpuOp::Barrier => {
                self.effect("nvvm.barrier0", &[], &[]);
                return Vec::new();
            }
            GpuOp::Hopper(op) => return self.hopper_op(op, operands, types),
            GpuOp::LoadMatrices { is_turned } => {
                let shared = llvm::r#type::pointer(self.context, SHARED_SPACE);
                raw[0] = self.raw("llvm.addrspacecast", &raw, &[], shared);
                format!(
                    "ldmatrix.sync.aligned.m8n8.x4{}.b16",
                    if is_turned { ".trans" } else { "" }
                )
            }
            GpuOp::MultiplyAdd(DType::F64) => return self.multiply_add_doubles(operands, types),
            GpuOp::MultiplyAdd(DType::BF16) => "mma.m16n8k16.row.col.bf16".to_owned(),
            GpuOp::MultiplyAdd(_) => {
                let pair = with_lanes(melior::ir::Type::float16(self.context), 2);
                raw[..6]
                    .iter_mut()
                    .for_each(|word| *word = self.raw("llvm.bitcast", &[*word], &[], pair));
                "mma.m16n8k16.row.col.f32.f32".to_owned()
            }
            _ => return vec![self.single_gpu_op(op, operands, types[0])],
        };
        let attributes = [
            ("intrin", StringAttribute::new(self.context, &format!("llvm.nvvm.{name}")).into()),
            self.segments(&[raw.len(), 0]),
            ("op_bundle_sizes", self.i32_array(&[])),
        ];
        self.fields_of("llvm.call_intrinsic", &raw, &attributes, types)
    }

    fn single_gpu_op(&self, op: GpuOp, operands: &[Value<'c>], ty: Type) -> Value<'c> {
        let number = |name, value| (name, integer_attribute(self.context, 64, value));
        let register =
            |name| self.cast(self.op_with(name, &[], &[], scalar_type(DType::U32)), DType::I64);
        let word = |value: i64| self.constant(&[Scalar::from_int(DType::U32, value.into())]);
        let modify = |code| {
            let attributes =
                [number("bin_op", code), number("ordering", MONOTONIC), self.device_scope()];
            self.op_with("llvm.atomicrmw", operands, &attributes, ty)
        };
        match op {
            GpuOp::Thread => register("nvvm.read.ptx.sreg.tid.x"),
            GpuOp::Block => register("nvvm.read.ptx.sreg.ctaid.x"),
            GpuOp::Shared(bytes) => {
                let (function, sizes) = &mut *self.shared.borrow_mut();
                sizes.push(bytes);
                self.address_in(SHARED_SPACE, &shared_name(function, sizes.len() - 1))
            }
            GpuOp::Exchange => {
                let kind = [("kind", parsed_attribute(self.context, "#nvvm<shfl_kind idx>"))];
                self.op_with(
                    "nvvm.shfl.sync",
                    &[word(-1), operands[0], operands[1], word(WARP - 1)],
                    &kind,
                    ty,
                )
            }
            GpuOp::AllOfWarp => {
                let kind = [("kind", parsed_attribute(self.context, "#nvvm<vote_sync_kind all>"))];
                self.op_with("nvvm.vote.sync", &[word(-1), operands[0]], &kind, ty)
            }
            GpuOp::Peek => self.op_with(
                "llvm.load",
                operands,
                &[("volatile_", Attribute::unit(self.context))],
                ty,
            ),
            GpuOp::Extreme(Binary::Min) => self.op("arith.minimumf", operands),
            GpuOp::Extreme(_) => self.op("arith.maximumf", operands),
            GpuOp::RoughExp2 => self.pure_ptx("ex2.approx.ftz.f32 $0, $1;", "=f,f", operands, ty),
            GpuOp::RoughReciprocal => {
                self.pure_ptx("rcp.approx.ftz.f32 $0, $1;", "=f,f", operands, ty)
            }
            GpuOp::RoughRsqrt => {
                self.pure_ptx("rsqrt.approx.ftz.f32 $0, $1;", "=f,f", operands, ty)
            }
            GpuOp::Pack(dtype) => {
                self.pure_ptx(&format!("cvt.rn.{dtype}x2.f32 $0, $2, $1;"), "=r,f,f", operands, ty)
            }
            GpuOp::Swap => modify(0),
            GpuOp::Atomic(op) => modify(atomic_code(op, operands[1].dtype())),
            GpuOp::CompareSwap => {
                let attributes = [
                    number("success_ordering", MONOTONIC),
                    number("failure_ordering", MONOTONIC),
                    self.device_scope(),
                ];
                self.fields_of(
                    "llvm.cmpxchg",
                    &raw_values(operands),
                    &attributes,
                    &[ty, scalar_type(DType::Bool)],
                )[0]
            }
            _ => unreachable!("{op:?} does not give one value"),
        }
    }

    fn device_scope(&self) -> (&'static str, Attribute<'c>) {
        ("syncscope", parsed_attribute(self.context, "\"device\""))
    }

    /// The exact remainder of floats. LLVM's own rounds the quotient, and so is wrong for large ones.
    pub fn remainder_by_halving(&self, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        (0..a.lanes()).fold(a, |result, lane| {
            let lane = self.index(lane);
            self.insert(
                result,
                lane,
                self.scalar_remainder(self.extract(a, lane), self.extract(b, lane)),
            )
        })
    }

    /// Doubles the divisor as far as it fits, then takes it away wherever it does while halving it back.
    fn scalar_remainder(&self, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        let [size, divisor] = [a, b].map(|x| self.unary(Unary::Abs, x));
        let is_finite = self.compare(Compare::Lt, size, self.float(a, f64::INFINITY));
        let is_defined = self.binary(
            Binary::And,
            is_finite,
            self.compare(Compare::Gt, divisor, self.float(a, 0.0)),
        );
        let [doubling, halving, done] = [(); 3].map(|()| self.new_block());
        self.branch(is_defined, (doubling, &[divisor]), (done, &[self.float(a, f64::NAN)]), false);

        self.switch_to(doubling);
        let multiple = self.add_parameter(doubling, a.ty);
        let doubled = self.binary(Binary::Add, multiple, multiple);
        self.branch(
            self.compare(Compare::Le, doubled, size),
            (doubling, &[doubled]),
            (halving, &[size, multiple]),
            false,
        );

        self.switch_to(halving);
        let [left, multiple] = [(); 2].map(|()| self.add_parameter(halving, a.ty));
        let left = self.select(
            self.compare(Compare::Ge, left, multiple),
            self.binary(Binary::Sub, left, multiple),
            left,
        );
        let halved = self.binary(Binary::Mul, multiple, self.float(a, 0.5));
        self.branch(
            self.compare(Compare::Gt, multiple, divisor),
            (halving, &[left, halved]),
            (done, &[left]),
            false,
        );

        self.switch_to(done);
        self.binary(Binary::CopySign, self.add_parameter(done, a.ty), a)
    }
}

/// The number of an operator in MLIR's `LLVM::AtomicBinOp`.
fn atomic_code(op: Binary, dtype: DType) -> i64 {
    match (op, dtype.is_signed()) {
        (Binary::Add, _) if dtype.is_float() => 11,
        (Binary::Add, _) => 1,
        (Binary::And, _) => 3,
        (Binary::Or, _) => 5,
        (Binary::Xor, _) => 6,
        (Binary::Max, true) => 7,
        (Binary::Min, true) => 8,
        (Binary::Max, false) => 9,
        (Binary::Min, false) => 10,
        _ => panic!("no atomic instruction does {op:?}"),
    }
}
