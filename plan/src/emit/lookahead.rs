//! Asks for memory that the processor would not fetch in time by itself.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{DType, Index, IndexOp, Kernel, Op, Value};

use super::Emitter;
use super::buffers::Buffer;

/// How many look-ups ahead a row is asked for.
const LOOKUPS_AHEAD: i64 = 8;

/// The argument and indices from which each integer was read, perhaps before it became an `i64`.
pub type Keys<'k> = FxHashMap<Value, (Value, &'k [Index])>;

pub fn keys(kernel: &Kernel) -> Keys<'_> {
    let (mut keys, mut constant) = (Keys::default(), Vec::new());
    kernel.body.walk(&mut |inst| match &inst.op {
        Op::Argument { param, .. } if !kernel.params[*param].mutable => {
            constant.push(inst.results[0])
        }
        Op::Read { tensor, indices }
            if constant.contains(tensor) && kernel.ty(*tensor).dtype.is_integer() =>
        {
            keys.insert(inst.results[0], (*tensor, indices));
        }
        Op::Cast(DType::I64, narrow) => {
            keys.extend(keys.get(narrow).map(|&key| (inst.results[0], key)))
        }
        _ => {}
    });
    keys
}

impl Emitter<'_> {
    /// Asks for what a contiguous access will want further on, if there is a lookahead. Scratch is
    /// taken to be in cache.
    pub fn prefetch_ahead(&mut self, buffer: &Buffer, indices: &[Index]) {
        let is_cached = buffer.slot.is_some() || buffer.has_spare_lanes;
        let Some((counter, distance)) = &self.lookahead.clone().filter(|_| !is_cached) else {
            return;
        };
        let moves = |index: &Index| {
            index.linear_in(*counter).is_some_and(|(slope, _)| slope != Index::ZERO)
        };
        if indices.iter().any(moves) {
            let later: Vec<Index> =
                indices.iter().map(|index| index.with(*counter, &(distance + *counter))).collect();
            self.prefetch(buffer, &later);
        }
    }

    /// If an access takes the row that a key names, asks for the row of a later key.
    pub fn prefetch_later_row(&mut self, buffer: &Buffer, indices: &[Index]) -> Option<()> {
        let ([row, .., column], vector) = (indices, self.vector_axis()?.counter) else {
            return None;
        };
        let key = row.as_value()?;
        let &(keys, place) = self.keys.get(&key)?;
        let (last, before) = place.split_last()?;
        // A stencil's interior may have dropped what the key's own indices mention.
        if self.version.stencil.is_some()
            || self.scalars[&key].axes != 0
            || !column.mentions(vector)
            || last.as_constant().is_some()
        {
            return None;
        }
        let end = self.kernel.ty(keys).shape.last()? - 1;
        let later = [before, &[Index::operation(IndexOp::Min, last + LOOKUPS_AHEAD, end)]].concat();
        let later = self.load_plainly(&self.buffers.get(&keys)?.clone(), &later);
        let later = self.cast(&later, DType::I64);
        let later = (later.axes == 0).then(|| self.name(later.only()))?;
        self.prefetch(buffer, &[&[later], &indices[1..]].concat());
        Some(())
    }
}
