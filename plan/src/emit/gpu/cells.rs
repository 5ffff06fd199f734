//! Scalars that come from tensors. They stay on the device, in cells, unless the host needs them.

use std::mem::offset_of;

use tensor_kernel_abi::GpuHost;
use tensor_kernel_kir::{Combiner, Index, Inst, Nest, Op, Region, Value};

use crate::emit::Emitter;
use crate::emit::buffers::Buffer;
use crate::emit::stage::{Sink, Stage};
use crate::emit::wide::Wide;
use crate::loops::Pure;
use crate::schedule::gpu::product::Product;

/// The terms of a reduction along its first axis, each of which folds the others.
fn by_rows(inst: &Inst) -> Nest {
    let Op::Reduce { nest, combiner } = &inst.op else { unreachable!("it is a reduction") };
    let mut rest = nest.clone();
    if nest.extents.len() == 1 {
        return rest;
    }
    let (extents, params) = (vec![rest.extents.remove(0)], vec![rest.region.params.remove(0)]);
    let row = Inst { op: Op::Reduce { nest: rest, combiner: combiner.clone() }, ..inst.clone() };
    Nest { extents, region: Region { params, body: vec![row], results: inst.results.clone() } }
}

impl Emitter<'_> {
    /// Makes every cell's value available in a new device function. Loads that go unused are dropped.
    pub(super) fn load_cells(&mut self) {
        let mut cells: Vec<(Value, Buffer)> = self.gpu.cells.clone().into_iter().collect();
        cells.sort_by_key(|&(value, _)| value);
        for (value, cell) in cells {
            let loaded = self.load(&cell, &[]);
            self.scalars.insert(value, loaded);
        }
    }

    /// Runs `compute`, which leaves each of `values` in the cell that it is given for it.
    pub(super) fn filling_cells(
        &mut self,
        values: &[Value],
        compute: impl FnOnce(&mut Self, &[Buffer]),
    ) {
        let cells: Vec<Buffer> = values.iter().map(|&value| self.allocate_for(value)).collect();
        compute(self, &cells.iter().map(Buffer::borrowed).collect::<Vec<_>>());
        for (&value, cell) in values.iter().zip(cells) {
            if self.gpu.wanted.contains(&value) {
                let fetched = self.fetch(&cell, &[]);
                self.scalars.insert(value, fetched);
                self.release(cell);
            } else {
                self.gpu.cells.insert(value, cell);
            }
        }
    }

    /// Runs `body`, which defines `values`, on one thread.
    pub(super) fn computing_cells(&mut self, values: &[Value], mut body: impl FnMut(&mut Self)) {
        self.filling_cells(values, |emitter, cells| {
            emitter.on_one_thread(|emitter| {
                body(emitter);
                for (&value, cell) in values.iter().zip(cells) {
                    emitter.store(cell, &[], &emitter.scalar(value));
                }
            });
        });
    }

    pub(super) fn reduce_into_cells(&mut self, inst: &Inst) {
        let Op::Reduce { nest, combiner } = &inst.op else { unreachable!("it is a reduction") };
        let has_long_terms = nest.region.any(&mut |op| op.nest().is_some());
        let is_plain = !matches!(combiner, Combiner::Custom { .. });
        let is_of_product =
            |emitter: &Self| Product::of(emitter.kernel, &by_rows(inst), true).is_some();
        self.filling_cells(&inst.results, |emitter, cells| {
            if has_long_terms
                && is_plain
                && (nest.extents.len() == 1 || is_of_product(emitter))
                && emitter.placement().fits(&inst.op)
            {
                return emitter.reduce_stored_terms(&by_rows(inst), combiner, cells);
            }
            let (body, results) = (vec![inst.clone()], inst.results.clone());
            let nest =
                Nest { extents: Vec::new(), region: Region { params: Vec::new(), body, results } };
            emitter.stage(&Stage { nest: &nest, spans: &[], sink: Sink::Store(cells.to_vec()) });
        });
    }

    /// Terms that are reductions themselves are a nest of their own, which can give each a team.
    fn reduce_stored_terms(&mut self, nest: &Nest, combiner: &Combiner, cells: &[Buffer]) {
        let fold = self.fold(nest, combiner);
        let spans = self.wholes(&nest.extents);
        let terms: Vec<Buffer> =
            nest.region.results.iter().map(|_| self.allocate(fold.dtype, &nest.extents)).collect();
        let sink = Sink::Store(terms.iter().map(Buffer::borrowed).collect());
        self.stage(&Stage { nest, spans: &spans, sink });
        let term = &mut |emitter: &mut Self, counter: Value| {
            let term = terms.iter().map(|own| emitter.load(own, &[counter.into()])).collect();
            emitter.state_of(fold, term, &emitter.scalar(counter))
        };
        self.fold_parts((&[], &[]), spans[0].end, fold, term, &mut |emitter, results| {
            cells.iter().zip(&results).for_each(|(cell, result)| emitter.store(cell, &[], result));
        });
        terms.into_iter().for_each(|terms| self.release(terms));
    }

    /// Waits for the device, and reads one element.
    pub fn fetch(&mut self, buffer: &Buffer, indices: &[Index]) -> Wide {
        let (offset, bytes) = (self.uniform(&buffer.at(indices).offset), buffer.dtype.bytes());
        let from = self.code.offset(buffer.base, offset, bytes);
        let from = self.code.pure(Pure::AddressBits(from));
        let (zero, bytes) = (self.code.int(0), self.code.int(bytes as i64));
        let word = self.code.stack_words(&[zero]);
        self.try_host(offset_of!(GpuHost, fetch), &[word, from, bytes]);
        self.decode_word(word, 0, buffer.dtype).into()
    }
}
