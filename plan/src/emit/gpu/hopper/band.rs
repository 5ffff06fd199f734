//! Leaves out the keys that a mask such as `j <= i` hides from all of a block's queries.

use tensor_kernel_kir::{Index, Inst, Value};

use crate::emit::buffers::Buffer;
use crate::emit::tiles::COUNTER;
use crate::emit::{Emitter, Span};
use crate::group::{self, Band, Member};
use crate::loops::gpu::GpuOp;
use crate::loops::{Binary, Compare, DType, Var};
use crate::schedule::gpu::Spread;
use crate::schedule::gpu::attention::Attention;

/// A band whose factors have been looked at.
pub struct KeyBand {
    band: Band,
    query: Value,
    /// A cell that is zero if a hidden value is infinite or NaN, which its weight of zero would spread.
    pub is_finite: Buffer,
}

impl Emitter<'_> {
    /// The band of the attention that `insts` compute, if it has one.
    pub(super) fn key_band(&mut self, attention: &Attention, insts: &[&Inst]) -> Option<KeyBand> {
        let (query, batch_axes) = (attention.queries.counter, attention.factors[0].batch.len());
        let members = insts.iter().rev().map(|&inst| {
            let nest = inst.op.nest().expect("it is a build");
            let own = nest.region.params.iter().position(|&counter| counter == query);
            let (axis, escapes) = (own.unwrap_or(batch_axes), own.is_some());
            Member { inst, nest, axis, escapes, needs: None }
        });
        let definitions = &self.scheduler.index_definitions;
        let mut band = group::band(self.kernel, definitions, &members.collect::<Vec<_>>())
            .filter(|band| band.extent == attention.factors[1].slots[0].extent)?;
        self.report.gpu_band();
        let (is_finite, yes) = (self.allocate(DType::I64, &[]), self.code.int(1));
        self.store(&is_finite, &[], &yes.into());
        for factor in std::mem::take(&mut band.factors) {
            self.clear_unless_finite(&is_finite, factor.tensor);
        }
        Some(KeyBand { band, query, is_finite })
    }

    fn clear_unless_finite(&mut self, cell: &Buffer, tensor: Value) {
        let buffer = Buffer { strides: vec![1.into()], ..self.buffers[&tensor].borrowed() };
        let all = Spread::new(self.fresh_value(), Index::product(&self.kernel.ty(tensor).shape));
        self.for_each_element(&all, buffer.dtype, &mut |emitter| {
            let element = emitter.load(&buffer, &[all.counter.into()]);
            let zero = emitter.combine(Binary::Sub, &element, &element);
            let zero = emitter.cast(&zero, DType::F32);
            let is_nan = emitter.compare(Compare::Ne, &zero, &zero);
            let (any, no) = (emitter.any(&is_nan), emitter.code.int(0));
            emitter.when(any, |emitter| {
                emitter.gpu_op(GpuOp::Swap, &[cell.base, no], COUNTER);
            });
        });
    }

    /// Those of all the `keys` that `queries` need, and at least one.
    pub(super) fn keys_in(&mut self, own: &KeyBand, queries: Span, keys: Var) -> Span {
        let is_finite = self.load(&own.is_finite, &[]).only();
        let is_finite = self.code.compare(Compare::Ne, is_finite, 0);
        let holds = self.band_holds(&own.band, is_finite);
        let [left, right] = self.masked_columns(&own.band, own.query, queries);
        let code = &mut self.code;
        let end = right.map_or(keys, |first| code.clamp(first, 1, keys));
        let (first, last) = (left.map_or(code.int(0), |last| code.add(last, 1)), code.add(end, -1));
        let start = code.clamp(first, 0, last);
        Span { start: code.select(holds, start, 0), end: code.select(holds, end, keys) }
    }
}
