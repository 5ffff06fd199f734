//! Appends MLIR operations to one function. The verifier judges them afterwards.

use std::cell::{Cell, RefCell};

use melior::Context;
use melior::ir::attribute::{
    DenseElementsAttribute, DenseI32ArrayAttribute, DenseI64ArrayAttribute, FloatAttribute,
    IntegerAttribute,
};
use melior::ir::operation::OperationBuilder;
use melior::ir::r#type::IntegerType;
use melior::ir::{self, Attribute, BlockLike, Identifier, Location, RegionLike};
use tensor_kernel_plan::Target;
use tensor_kernel_plan::loops::{DType, Scalar, Type};

pub(super) type Label<'c> = ir::BlockRef<'c, 'c>;
pub(super) type Attributes<'a, 'c> = &'a [(&'a str, Attribute<'c>)];

/// An MLIR value with what MLIR's signless types do not say.
#[derive(Clone, Copy)]
pub(super) struct Value<'c> {
    pub raw: ir::Value<'c, 'c>,
    pub ty: Type,
    /// What every lane holds, if that is known.
    pub constant: Option<Scalar>,
}

impl Value<'_> {
    pub fn dtype(self) -> DType {
        data_type(self.ty).0
    }

    pub fn lanes(self) -> usize {
        data_type(self.ty).1
    }

    /// The type with as many lanes as this value, of `dtype`.
    pub fn with(self, dtype: DType) -> Type {
        Type::Data { dtype, lanes: self.lanes() }
    }
}

pub(super) fn data_type(ty: Type) -> (DType, usize) {
    match ty {
        Type::Data { dtype, lanes } => (dtype, lanes),
        Type::Address => panic!("an address is used as data"),
    }
}

pub(super) fn scalar_type(dtype: DType) -> Type {
    Type::Data { dtype, lanes: 1 }
}

/// Starts an operation.
pub(super) fn operation<'c>(
    context: &'c Context,
    name: &str,
    attributes: Attributes<'_, 'c>,
) -> OperationBuilder<'c> {
    let mut operation = OperationBuilder::new(name, Location::unknown(context));
    for &(name, value) in attributes {
        operation = operation.add_attributes(&[(Identifier::new(context, name), value)]);
    }
    operation
}

/// Ends an operation, and puts it last in `block`.
pub(super) fn append<'c>(
    block: Label<'c>,
    operation: OperationBuilder<'c>,
) -> ir::OperationRef<'c, 'c> {
    block.append_operation(operation.build().expect("no result type is left to inference"))
}

pub(super) fn integer_attribute(context: &Context, bits: u32, value: i64) -> Attribute<'_> {
    IntegerAttribute::new(IntegerType::new(context, bits).into(), value).into()
}

pub(super) fn parsed_attribute<'c>(context: &'c Context, text: &str) -> Attribute<'c> {
    Attribute::parse(context, text).expect("the attribute is well formed")
}

/// The 16-bit floats are held as their bits, so that LLVM has nothing to call a library for.
pub(super) fn mlir_type(context: &Context, ty: Type) -> ir::Type<'_> {
    let Type::Data { dtype, lanes } = ty else {
        return melior::dialect::llvm::r#type::pointer(context, 0);
    };
    let element = match dtype {
        DType::F32 => ir::Type::float32(context),
        DType::F64 => ir::Type::float64(context),
        _ => IntegerType::new(context, dtype.bits()).into(),
    };
    with_lanes(element, lanes)
}

pub(super) fn with_lanes(element: ir::Type<'_>, lanes: usize) -> ir::Type<'_> {
    if lanes == 1 { element } else { ir::Type::vector(&[lanes as u64], element) }
}

pub(super) struct Builder<'c> {
    pub context: &'c Context,
    pub target: Target,
    /// The function's first block, which holds its frame.
    pub entry: Label<'c>,
    /// The name of the function, and the size of each piece of a GPU's shared memory that it uses.
    pub shared: RefCell<(String, Vec<usize>)>,
    region: ir::Region<'c>,
    block: Cell<Label<'c>>,
}

impl<'c> Builder<'c> {
    pub fn new(context: &'c Context, target: Target) -> Self {
        let region = ir::Region::new();
        let entry = region.append_block(ir::Block::new(&[]));
        Self { context, target, entry, shared: RefCell::default(), region, block: Cell::new(entry) }
    }

    pub fn finish(self) -> ir::Region<'c> {
        self.region
    }

    pub fn ty(&self, ty: Type) -> ir::Type<'c> {
        mlir_type(self.context, ty)
    }

    pub fn new_block(&self) -> Label<'c> {
        self.region.append_block(ir::Block::new(&[]))
    }

    pub fn add_parameter(&self, block: Label<'c>, ty: Type) -> Value<'c> {
        let raw = block.add_argument(self.ty(ty), Location::unknown(self.context));
        Value { raw, ty, constant: None }
    }

    /// Makes `block` the one that is appended to, and gives the one that was.
    pub fn switch_to(&self, block: Label<'c>) -> Label<'c> {
        self.block.replace(block)
    }

    /// An operation whose result has a type that Loops cannot name.
    pub fn raw(
        &self,
        name: &str,
        operands: &[ir::Value<'c, 'c>],
        attributes: Attributes<'_, 'c>,
        result: ir::Type<'c>,
    ) -> ir::Value<'c, 'c> {
        let operation = operation(self.context, name, attributes).add_operands(operands);
        let operation = append(self.block.get(), operation.add_results(&[result]));
        operation.result(0).expect("the operation has a result").into()
    }

    pub fn op_with(
        &self,
        name: &str,
        operands: &[Value<'c>],
        attributes: Attributes<'_, 'c>,
        ty: Type,
    ) -> Value<'c> {
        let raw = self.raw(name, &raw_values(operands), attributes, self.ty(ty));
        Value { raw, ty, constant: None }
    }

    /// An operation whose result has the type of its first operand.
    pub fn op(&self, name: &str, operands: &[Value<'c>]) -> Value<'c> {
        self.op_with(name, operands, &[], operands[0].ty)
    }

    /// The fields of the structure that an operation gives.
    pub fn fields_of(
        &self,
        name: &str,
        operands: &[ir::Value<'c, 'c>],
        attributes: Attributes<'_, 'c>,
        types: &[Type],
    ) -> Vec<Value<'c>> {
        let fields: Vec<_> = types.iter().map(|&ty| self.ty(ty)).collect();
        let whole = melior::dialect::llvm::r#type::r#struct(self.context, &fields, false);
        let whole = self.raw(name, operands, attributes, whole);
        let field = |(number, &ty): (i64, &Type)| {
            let position =
                [("position", DenseI64ArrayAttribute::new(self.context, &[number]).into())];
            Value {
                raw: self.raw("llvm.extractvalue", &[whole], &position, self.ty(ty)),
                ty,
                constant: None,
            }
        };
        (0..).zip(types).map(field).collect()
    }

    /// An operation with no result.
    pub fn effect(
        &self,
        name: &str,
        operands: &[ir::Value<'c, 'c>],
        attributes: Attributes<'_, 'c>,
    ) {
        append(self.block.get(), operation(self.context, name, attributes).add_operands(operands));
    }

    pub fn jump(&self, to: Label<'c>, arguments: &[Value<'c>]) {
        let jump = operation(self.context, "cf.br", &[]).add_operands(&raw_values(arguments));
        append(self.block.get(), jump.add_successors(&[&to]));
    }

    /// Goes to `then` if `condition` holds, which `rare` says is seldom.
    pub fn branch(
        &self,
        condition: Value<'c>,
        then: (Label<'c>, &[Value<'c>]),
        otherwise: (Label<'c>, &[Value<'c>]),
        rare: bool,
    ) {
        let mut attributes = vec![self.segments(&[1, then.1.len(), otherwise.1.len()])];
        if rare {
            attributes.push(("branch_weights", self.i32_array(&[1, 2000])));
        }
        let operands = raw_values(&[&[condition], then.1, otherwise.1].concat());
        let branch = operation(self.context, "cf.cond_br", &attributes).add_operands(&operands);
        append(self.block.get(), branch.add_successors(&[&then.0, &otherwise.0]));
    }

    /// Calls the function or intrinsic that `callee` names, or else the first operand.
    pub fn call(
        &self,
        name: &str,
        callee: Attributes<'_, 'c>,
        operands: &[Value<'c>],
        ty: Type,
    ) -> Value<'c> {
        let shape = [self.segments(&[operands.len(), 0]), ("op_bundle_sizes", self.i32_array(&[]))];
        self.op_with(name, operands, &[callee, &shape].concat(), ty)
    }

    pub fn segments(&self, sizes: &[usize]) -> (&'static str, Attribute<'c>) {
        let sizes: Vec<_> = sizes.iter().map(|&size| size as i32).collect();
        ("operandSegmentSizes", self.i32_array(&sizes))
    }

    pub fn i32_array(&self, values: &[i32]) -> Attribute<'c> {
        DenseI32ArrayAttribute::new(self.context, values).into()
    }

    /// A constant with one scalar per lane.
    pub fn constant(&self, lanes: &[Scalar]) -> Value<'c> {
        let (first, dtype) = (lanes[0], lanes[0].dtype());
        let ty = Type::Data { dtype, lanes: lanes.len() };
        let value = match (lanes.len(), dtype) {
            (1, DType::F32 | DType::F64) if first.to_float().is_nan() => {
                let bits = self.constant(&[Scalar::from_bits(dtype.unsigned(), first.bits())]);
                return self.bitcast(bits, ty);
            }
            (1, DType::F32 | DType::F64) => {
                FloatAttribute::new(self.context, self.ty(ty), first.to_float()).into()
            }
            (1, _) => {
                let unused = 64 - dtype.bits();
                let signed = ((first.bits() << unused) as i64) >> unused;
                IntegerAttribute::new(self.ty(ty), signed).into()
            }
            (_, DType::Bool) => {
                let bits: Vec<_> = lanes.iter().map(|lane| lane.bits() as i32).collect();
                DenseElementsAttribute::bool_values(self.ty(ty), &bits).into()
            }
            _ => {
                let mut bytes = Vec::new();
                for lane in lanes {
                    bytes.extend_from_slice(&lane.bits().to_le_bytes()[..dtype.bytes()]);
                }
                DenseElementsAttribute::raw_buffer(self.ty(ty), &bytes).into()
            }
        };
        let constant = lanes.iter().all(|&lane| lane == first).then_some(first);
        Value { constant, ..self.op_with("arith.constant", &[], &[("value", value)], ty) }
    }

    /// A number in every lane of `like`'s type.
    pub fn int(&self, like: Value<'c>, value: i128) -> Value<'c> {
        self.constant(&vec![Scalar::from_int(like.dtype(), value); like.lanes()])
    }

    /// A number in every lane of `like`'s type.
    pub fn float(&self, like: Value<'c>, value: f64) -> Value<'c> {
        self.constant(&vec![Scalar::from_float(like.dtype(), value); like.lanes()])
    }

    pub fn index(&self, value: usize) -> Value<'c> {
        self.constant(&[Scalar::from(value as i64)])
    }

    pub fn zero(&self, ty: Type) -> Value<'c> {
        self.op_with("llvm.mlir.zero", &[], &[], ty)
    }

    pub fn bitcast(&self, value: Value<'c>, ty: Type) -> Value<'c> {
        if self.ty(ty) == self.ty(value.ty) {
            return Value { raw: value.raw, ty, constant: None };
        }
        self.op_with("llvm.bitcast", &[value], &[], ty)
    }

    pub fn select(&self, condition: Value<'c>, then: Value<'c>, otherwise: Value<'c>) -> Value<'c> {
        self.op_with("arith.select", &[condition, then, otherwise], &[], then.ty)
    }

    pub fn splat(&self, value: Value<'c>, lanes: usize) -> Value<'c> {
        if lanes == 1 {
            return value;
        }
        let ty = Type::Data { dtype: value.dtype(), lanes };
        Value { constant: value.constant, ..self.op_with("vector.broadcast", &[value], &[], ty) }
    }

    pub fn shuffle(
        &self,
        first: Value<'c>,
        second: Value<'c>,
        lanes: impl IntoIterator<Item = usize>,
    ) -> Value<'c> {
        let lanes: Vec<_> = lanes.into_iter().map(|lane| lane as i64).collect();
        let mask = DenseI64ArrayAttribute::new(self.context, &lanes).into();
        let ty = Type::Data { dtype: first.dtype(), lanes: lanes.len() };
        self.op_with("vector.shuffle", &[first, second], &[("mask", mask)], ty)
    }

    pub fn extract(&self, vector: Value<'c>, lane: Value<'c>) -> Value<'c> {
        if vector.lanes() == 1 {
            return vector;
        }
        self.op_with("llvm.extractelement", &[vector, lane], &[], scalar_type(vector.dtype()))
    }

    pub fn insert(&self, vector: Value<'c>, lane: Value<'c>, value: Value<'c>) -> Value<'c> {
        if vector.lanes() == 1 {
            return value;
        }
        self.op("llvm.insertelement", &[vector, value, lane])
    }
}

pub(super) fn raw_values<'c>(values: &[Value<'c>]) -> Vec<ir::Value<'c, 'c>> {
    values.iter().map(|value| value.raw).collect()
}
