//! Products of 16-bit floats on Hopper. The copy engine brings slabs of their factors into a ring in
//! shared memory, from which groups of four warps multiply them while the next are on their way.

mod attention;
mod band;
mod feed;
mod outlet;
mod product;
mod ring;
mod scores;
mod softmax;

pub use self::scores::Scores;
use crate::emit::Emitter;
use crate::loops::gpu::{GROUP, GROUP_ROWS, GpuOp, GroupProduct, HopperOp, PLACE_BYTES, Tiling};
use crate::loops::{DType, Op, Operand, Type, Var};

impl Emitter<'_> {
    /// An instruction whose integer operands are given as `i64`s.
    fn hopper_op(&mut self, op: HopperOp, operands: &[Var], results: &[Type]) -> Vec<Var> {
        let narrow = |&var: &Var| match self.code.dtype(var) {
            DType::I64 => self.code.cast(var, DType::U32),
            _ => var,
        };
        let operands = operands.iter().map(narrow).collect();
        self.code.push(Op::Gpu(GpuOp::Hopper(op), operands), results)
    }

    fn start_product(
        &mut self,
        product: GroupProduct,
        rows: &[Var],
        columns: Var,
        sums: &[Var],
    ) -> Vec<Var> {
        let types = vec![Type::scalar(DType::F32); product.columns.slots as usize / 2];
        self.hopper_op(HopperOp::StartProduct(product), &[rows, &[columns], sums].concat(), &types)
    }

    /// `sums`, once no more than `left` products are unfinished.
    fn await_products(&mut self, left: usize, sums: &[Var]) -> Vec<Var> {
        self.hopper_op(HopperOp::AwaitProducts(left), sums, &self.code.types_of(sums))
    }

    /// The place that lies `bytes` after another.
    fn place_after(&mut self, place: impl Operand, bytes: i64) -> Var {
        self.code.add(place, bytes / PLACE_BYTES)
    }

    /// A small number that a warp's threads agree on, so taken that the assembler knows them to.
    fn same_in_warp(&mut self, number: Var) -> Var {
        let (number, first) = (self.code.cast(number, DType::U32), self.code.int(0));
        let number = self.state_from(&[number.into()], first)[0].only();
        self.code.cast(number, DType::I64)
    }

    /// Where the rows of a thread's group lie, among those of the block at `place`.
    fn rows_of_group(&mut self, thread: Var, place: impl Operand, tiling: Tiling) -> Var {
        let [group, _] = self.divide_by_power(thread, GROUP);
        let group = self.same_in_warp(group);
        let skipped = self.code.mul(group, tiling.offset(GROUP_ROWS, 0) / PLACE_BYTES);
        self.code.add(place, skipped)
    }
}
