//! Loads, stores and addresses. Addresses carry no promises, since strides may be negative and
//! masked lanes may point anywhere.

use melior::ir::attribute::TypeAttribute;
use melior::ir::{self, Attribute};
use tensor_kernel_plan::loops::{DType, Scalar, Type};

use super::builder::{Builder, Value, data_type, integer_attribute, scalar_type, with_lanes};

impl<'c> Builder<'c> {
    /// `base` plus each lane of `count`, in units of `bytes`.
    fn addresses(&self, base: Value<'c>, count: Value<'c>, bytes: usize) -> ir::Value<'c, 'c> {
        /// Stands in `rawConstantIndices` for an index that is an operand.
        const OPERAND: i32 = i32::MIN;
        let unit = melior::dialect::llvm::r#type::array(self.byte_type(), bytes as u32);
        let attributes = [
            ("rawConstantIndices", self.i32_array(&[OPERAND])),
            ("elem_type", TypeAttribute::new(unit).into()),
        ];
        let result = with_lanes(self.ty(Type::Address), count.lanes());
        self.raw("llvm.getelementptr", &[base.raw, count.raw], &attributes, result)
    }

    fn byte_type(&self) -> ir::Type<'c> {
        self.ty(scalar_type(DType::U8))
    }

    pub fn offset(&self, base: Value<'c>, count: Value<'c>, bytes: usize) -> Value<'c> {
        Value { raw: self.addresses(base, count, bytes), ty: Type::Address, constant: None }
    }

    /// MLIR's plain accesses take a 64-bit attribute, and its masked ones a 32-bit one.
    fn alignment(&self, ty: Type, attribute_bits: u32) -> [(&'static str, Attribute<'c>); 1] {
        let bytes = if ty == Type::Address { 8 } else { data_type(ty).0.bytes() };
        [("alignment", integer_attribute(self.context, attribute_bits, bytes as i64))]
    }

    pub fn load(&self, address: Value<'c>, mask: Option<Value<'c>>, ty: Type) -> Value<'c> {
        let Some(mask) = mask else {
            return self.op_with("llvm.load", &[address], &self.alignment(ty, 64), ty);
        };
        let operands = [address, mask, self.zero(ty)];
        self.op_with("llvm.intr.masked.load", &operands, &self.alignment(ty, 32), ty)
    }

    pub fn store(&self, address: Value<'c>, value: Value<'c>, mask: Option<Value<'c>>) {
        let Some(mask) = mask else {
            let alignment = self.alignment(value.ty, 64);
            return self.effect("llvm.store", &[value.raw, address.raw], &alignment);
        };
        let operands = [value.raw, address.raw, mask.raw];
        self.effect("llvm.intr.masked.store", &operands, &self.alignment(value.ty, 32));
    }

    pub fn load_aligned(&self, address: Value<'c>, bytes: usize, ty: Type) -> Value<'c> {
        let alignment = [("alignment", integer_attribute(self.context, 64, bytes as i64))];
        self.op_with("llvm.load", &[address], &alignment, ty)
    }

    pub fn store_aligned(&self, address: Value<'c>, bytes: usize, value: Value<'c>) {
        let alignment = [("alignment", integer_attribute(self.context, 64, bytes as i64))];
        self.effect("llvm.store", &[value.raw, address.raw], &alignment);
    }

    fn mask_or_all(&self, mask: Option<Value<'c>>, lanes: usize) -> ir::Value<'c, 'c> {
        mask.unwrap_or_else(|| self.constant(&vec![Scalar::from(true); lanes])).raw
    }

    pub fn gather(
        &self,
        base: Value<'c>,
        offsets: Value<'c>,
        mask: Option<Value<'c>>,
        ty: Type,
    ) -> Value<'c> {
        let addresses = self.addresses(base, offsets, data_type(ty).0.bytes());
        let operands = [addresses, self.mask_or_all(mask, offsets.lanes()), self.zero(ty).raw];
        let alignment = self.alignment(ty, 32);
        let raw = self.raw("llvm.intr.masked.gather", &operands, &alignment, self.ty(ty));
        Value { raw, ty, constant: None }
    }

    pub fn scatter(
        &self,
        base: Value<'c>,
        offsets: Value<'c>,
        value: Value<'c>,
        mask: Option<Value<'c>>,
    ) {
        let addresses = self.addresses(base, offsets, value.dtype().bytes());
        let operands = [value.raw, addresses, self.mask_or_all(mask, offsets.lanes())];
        self.effect("llvm.intr.masked.scatter", &operands, &self.alignment(value.ty, 32));
    }

    /// Fetches data, for reading, into every level of cache.
    pub fn prefetch(&self, address: Value<'c>) {
        let settings = [("rw", 0), ("hint", 3), ("cache", 1)];
        let settings = settings.map(|(name, n)| (name, integer_attribute(self.context, 32, n)));
        self.effect("llvm.intr.prefetch", &[address.raw], &settings);
    }

    pub fn stack(&self, bytes: usize) -> Value<'c> {
        let resume = self.switch_to(self.entry);
        let attributes = [
            ("elem_type", TypeAttribute::new(self.byte_type()).into()),
            ("alignment", integer_attribute(self.context, 64, if bytes >= 64 { 64 } else { 8 })),
        ];
        let address = self.op_with("llvm.alloca", &[self.index(bytes)], &attributes, Type::Address);
        self.switch_to(resume);
        address
    }

    /// The address that is stored `offset` bytes into a structure.
    pub fn load_field(&self, structure: Value<'c>, offset: usize) -> Value<'c> {
        self.load(self.offset(structure, self.index(offset), 1), None, Type::Address)
    }
}
