//! Sums of products of narrow integers, a few to each lane.

use melior::ir::attribute::StringAttribute;
use tensor_kernel_plan::Target;
use tensor_kernel_plan::loops::Binary;

use super::builder::{Builder, Value};

impl<'c> Builder<'c> {
    pub fn dot(&self, op: Binary, operands: [Value<'c>; 3]) -> Value<'c> {
        let ([a, b, sum], lanes) = (operands, operands[0].lanes());
        if 4 * lanes > self.target.vector_bytes() {
            let [low, high] = [0..lanes / 2, lanes / 2..lanes]
                .map(|half| self.dot(op, operands.map(|x| self.shuffle(x, x, half.clone()))));
            return self.shuffle(low, high, 0..lanes);
        }
        // With VNNI as a feature, LLVM would also use it in kernels that are run without it.
        let (instruction, constraints, operands) = match (op, self.target) {
            (Binary::DotBytes, _) => ("vpdpbusd $2, $1, $0", "=v,v,v,0", &operands[..]),
            (_, Target::X86V4) => ("vpdpwssd $2, $1, $0", "=v,v,v,0", &operands[..]),
            _ => ("vpmaddwd $2, $1, $0", "=x,x,x", &[a, b][..]),
        };
        let attributes = [("asm_string", instruction), ("constraints", constraints)]
            .map(|(name, text)| (name, StringAttribute::new(self.context, text).into()));
        let result = self.op_with("llvm.inline_asm", operands, &attributes, sum.ty);
        if operands.len() == 3 { result } else { self.binary(Binary::Add, sum, result) }
    }
}
