//! Hopper's bulk copies, barriers in memory and `wgmma`, as inline PTX.

use std::ops::Range;

use melior::ir::Attribute;
use tensor_kernel_plan::loops::gpu::{
    CORE_DEPTH, GroupProduct, HopperOp, LINE_BYTES, PLACE_BYTES, Tiling,
};
use tensor_kernel_plan::loops::{Binary, DType, Type};

use super::SHARED_SPACE;
use crate::mlir::builder::{Builder, Value, raw_values, scalar_type};

/// The symbol for the shared memory that a launch asks for.
pub const ROOM: &str = "room";
/// The shuffle within the lines of a slab repeats after eight of them, and follows their addresses.
pub const ROOM_ALIGNMENT: i64 = 8 * LINE_BYTES;

/// The high half of a matrix descriptor: how far apart runs of eight lines lie, and the 128-byte swizzle.
const DESCRIPTOR_HIGH: i64 = (ROOM_ALIGNMENT / PLACE_BYTES) | (1 << 30);
/// The bits of a descriptor that hold a place.
const DESCRIPTOR_PLACE: i128 = 0x3fff;

impl<'c> Builder<'c> {
    pub(super) fn hopper_op(
        &self,
        op: HopperOp,
        operands: &[Value<'c>],
        types: &[Type],
    ) -> Vec<Value<'c>> {
        let (text, places) = match op {
            HopperOp::Room => return vec![self.address_in(SHARED_SPACE, ROOM)],
            HopperOp::StartProduct(product) => return self.start_product(product, operands, types),
            HopperOp::AwaitProducts(left) => {
                return self.ptx(
                    &format!("wgmma.wait_group.sync.aligned {left};"),
                    &[],
                    operands,
                    types,
                );
            }
            HopperOp::NewSignal(arrivals) => (
                format!(
                    "mbarrier.init.shared::cta.b64 [$0], {arrivals}; fence.mbarrier_init.release.cluster;"
                ),
                1,
            ),
            HopperOp::Arrive(0) => ("mbarrier.arrive.shared::cta.b64 _, [$0];".to_owned(), 1),
            HopperOp::Arrive(bytes) => {
                (format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {bytes};"), 1)
            }
            HopperOp::AwaitSignal => {
                let text = "{ .reg .pred ended; .reg .b32 parity; and.b32 parity, $1, 1;\n\
                    again: mbarrier.try_wait.parity.shared::cta.b64 ended, [$0], parity;\n\
                    @!ended bra again; }";
                (text.to_owned(), 1)
            }
            HopperOp::CopySlab => {
                let text = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes \
                    [$0], [$2, {$3, $4, $5}], [$1];";
                (text.to_owned(), 2)
            }
        };
        let mut operands = operands.to_vec();
        for place in &mut operands[..places] {
            let offset = self.binary(Binary::Mul, *place, self.int(*place, PLACE_BYTES.into()));
            *place = self.binary(Binary::Add, offset, self.room_address());
        }
        self.ptx(&text, &operands, &[], &[])
    }

    pub(super) fn multiply_add_doubles(
        &self,
        operands: &[Value<'c>],
        types: &[Type],
    ) -> Vec<Value<'c>> {
        let text = "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 \
            {$0, $1, $2, $3}, {$4, $5}, {$6}, {$0, $1, $2, $3};";
        self.ptx(text, &operands[..3], &operands[3..], types)
    }

    /// Where the room lies in shared memory.
    fn room_address(&self) -> Value<'c> {
        let (ty, room) = (scalar_type(DType::U32), self.global(SHARED_SPACE, ROOM));
        Value { raw: self.raw("llvm.ptrtoint", &[room], &[], self.ty(ty)), ty, constant: None }
    }

    /// PTX that stays in order with accesses to memory. Its float results come first, and start as
    /// `updated` unless that is empty.
    fn ptx(
        &self,
        text: &str,
        inputs: &[Value<'c>],
        updated: &[Value<'c>],
        types: &[Type],
    ) -> Vec<Value<'c>> {
        let is_double = |ty: &Type| *ty == scalar_type(DType::F64);
        let class = |input: &Value| match input.ty {
            Type::Address => "l",
            ty if is_double(&ty) => "d",
            _ => "r",
        };
        let results = types.iter().map(|ty| if is_double(ty) { "=d" } else { "=f" });
        let plain = results.chain(inputs.iter().map(class)).map(str::to_owned);
        let tied = (0..updated.len()).map(|result| result.to_string());
        let constraints: Vec<String> = plain.chain(tied).chain(["~{memory}".to_owned()]).collect();
        let mut attributes = self.ptx_attributes(text, &constraints.join(",")).to_vec();
        attributes.push(("has_side_effects", Attribute::unit(self.context)));
        let operands = raw_values(&[inputs, updated].concat());
        if types.is_empty() {
            self.effect("llvm.inline_asm", &operands, &attributes);
            return Vec::new();
        }
        self.fields_of("llvm.inline_asm", &operands, &attributes, types)
    }

    /// The low half of the descriptor of what lies at `place`: where it starts, and how far apart its slabs lie.
    fn descriptor(&self, place: Value<'c>, tiling: Tiling) -> Value<'c> {
        let with = |op, value, number: i128| self.binary(op, value, self.int(place, number));
        let room = with(Binary::Div, self.room_address(), PLACE_BYTES.into());
        let apart =
            if tiling.runs_along_terms { 1 } else { tiling.lines() * LINE_BYTES / PLACE_BYTES };
        let first =
            with(Binary::Add, with(Binary::And, room, DESCRIPTOR_PLACE), (apart << 16).into());
        self.binary(Binary::Add, place, first)
    }

    fn start_product(
        &self,
        product: GroupProduct,
        operands: &[Value<'c>],
        types: &[Type],
    ) -> Vec<Value<'c>> {
        let GroupProduct { dtype, rows, columns, starts_from_zero } = product;
        let (inputs, sums) =
            operands.split_at(operands.len() - if starts_from_zero { 0 } else { types.len() });
        let (mut inputs, last) = (inputs.to_vec(), inputs.len() - 1);
        inputs[last] = self.descriptor(inputs[last], columns);
        if let Some(rows) = rows {
            inputs[0] = self.descriptor(inputs[0], rows);
        }
        let list = |numbers: Range<usize>| {
            format!(
                "{{{}}}",
                numbers.map(|number| format!("${number}")).collect::<Vec<_>>().join(", ")
            )
        };
        let (first, results) = (types.len(), list(0..types.len()));
        let turns = rows
            .iter()
            .chain([&columns])
            .map(|tiling| if tiling.runs_along_terms { ", 0" } else { ", 1" });
        let turns: String = turns.collect();
        let mut text =
            "{ .reg .b32 low; .reg .b64 rows, columns; wgmma.fence.sync.aligned;\n".to_owned();
        for (step, term) in (0..columns.terms).step_by(CORE_DEPTH as usize).enumerate() {
            let mut describe = |name: &str, operand: usize, tiling: Tiling| {
                let skipped = tiling.offset(0, term) / PLACE_BYTES;
                text += &format!(
                    "add.u32 low, ${operand}, {skipped}; mov.b64 {name}, {{low, {DESCRIPTOR_HIGH}}};\n"
                );
                name.to_owned()
            };
            let left = match rows {
                Some(rows) => describe("rows", first, rows),
                None => list(first + 4 * step..first + 4 * step + 4),
            };
            let right = describe("columns", first + last, columns);
            let (width, adds) = (columns.slots, u8::from(step > 0 || !starts_from_zero));
            text += &format!(
                "wgmma.mma_async.sync.aligned.m64n{width}k16.f32.{dtype}.{dtype} \
                 {results}, {left}, {right}, {adds}, 1, 1{turns};\n"
            );
        }
        self.ptx(&(text + "wgmma.commit_group.sync.aligned; }"), &inputs, sums, types)
    }
}
