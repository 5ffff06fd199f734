//! Asks for memory that the processor would not fetch in time by itself.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{DType, Index, IndexOp, Kernel, Op, Value};

use super::buffers::Buffer;
use super::{Emitter, Span};
use crate::loops::{self, Compare, Var};
use crate::schedule::{Pack, Tile};

/// How many look-ups ahead a row is asked for.
const LOOKUPS_AHEAD: i64 = 8;
/// Of so many tiles of rows, only the first few ask for the next block. Asking again costs cache.
const TILES_PER_FETCH: i64 = 64;
/// A tile of fewer vectors has no time to spare for asking.
const SMALLEST_FETCHING_TILE: usize = 20;

/// The argument and indices from which each integer was read, before any cast.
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
        Op::Cast(_, narrow) => keys.extend(keys.get(narrow).map(|&key| (inst.results[0], key))),
        _ => {}
    });
    keys
}

/// The elements that a pack will take next, in terms of those that it has just taken.
pub struct NextBlock {
    source: Buffer,
    indices: Vec<Index>,
    term: Value,
}

impl Emitter<'_> {
    /// What follows a block of so many `columns`, if the pack takes a matrix and runs through `loops`.
    pub fn next_block(
        &mut self,
        pack: &Pack,
        loops: &[(Value, Span, Tile)],
        columns: Var,
    ) -> Option<NextBlock> {
        let (&[(term, terms, _)], [(_, extent)]) = (loops, pack.loops.as_slice()) else {
            return None;
        };
        let (vector, source) = (self.version.vector?, self.buffers[&pack.tensor].clone());
        let is_plain = |index: &Index| index.atoms().all(|atom| atom.as_value().is_some());
        if self.version.band.is_some()
            || source.slot.is_some()
            || !pack.indices.iter().all(is_plain)
        {
            return None;
        }
        let (all, length) = (self.span_of(term, extent), self.length(terms));
        let code = &mut self.code;
        let (is_last, back) =
            (code.compare(Compare::Ge, terms.end, all.end), code.sub(all.start, terms.start));
        let steps = [
            (term, code.select(is_last, back, length)),
            (vector, code.select(is_last, columns, 0)),
        ];
        let indices = steps.into_iter().fold(pack.indices.clone(), |indices, (counter, step)| {
            let later = self.name(step) + counter;
            indices.iter().map(|index| index.with(counter, &later)).collect()
        });
        Some(NextBlock { source, indices, term })
    }

    /// Asks for one cache line of the next block. Between them, a few tiles of rows ask for all, whether
    /// its columns or its terms are adjacent, and so memory is read while they compute.
    pub fn fetch_next_block(&mut self, NextBlock { source, indices, term }: &NextBlock) {
        let [rows, columns] = self.axes.as_slice() else { return };
        if rows.lanes > 1
            || rows.firsts.len() * columns.firsts.len() < SMALLEST_FETCHING_TILE
            || self.scalars[term].axes != 0
        {
            return;
        }
        let (vector, lanes, term) =
            (columns.counter, columns.lanes as i64, self.scalar(*term).only());
        let (code, copies) = (&mut self.code, columns.firsts.len() as i64);
        let tile = code.div(rows.firsts[0], rows.firsts.len() as i64);
        let (copy, lane) = (code.and(tile, copies - 1), code.and(term, lanes - 1));
        let turn = code.and(tile, TILES_PER_FETCH - 1);
        let has_turn = code.compare(Compare::Lt, turn, copies);
        let column = code.mul(copy, lanes);
        let column = code.add(column, columns.firsts[0]);
        let column = code.add(column, lane);
        let offset = source.at(indices).offset.with(vector, &self.name(column));
        if let [offset] = self.index(&offset).parts[..] {
            let offset = self.code.select(has_turn, offset, 0);
            let address = self.code.offset(source.base, offset, source.dtype.bytes());
            self.code.push(loops::Op::Prefetch(address), &[]);
        }
    }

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
