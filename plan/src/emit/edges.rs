//! Reads at clamped or wrapped indices, which are contiguous everywhere but at the edges.

use tensor_kernel_kir::Index;

use super::Emitter;
use super::buffers::Buffer;
use super::wide::Wide;
use crate::loops::{Compare, Var};
use crate::query::{self, Unclamped};

impl Emitter<'_> {
    /// Whether a clamp changes any lane of the tile. If it does, it changes the first or the last.
    fn is_held_back(&mut self, clamped: &Index, inner: &Index) -> Var {
        let axis = self.vector_axis().expect("clamps matter only in lanes").clone();
        let last = self.code.add(axis.firsts[axis.firsts.len() - 1], axis.lanes as i64 - 1);
        let [first, last] = [axis.firsts[0], last].map(|end| {
            let end = self.name(end);
            let [clamped, inner] =
                [clamped, inner].map(|index| self.index(&index.with(axis.counter, &end)));
            let differs = self.compare(Compare::Ne, &clamped, &inner);
            self.any(&differs)
        });
        self.code.or(first, last)
    }

    pub fn load(&mut self, buffer: &Buffer, indices: &[Index]) -> Wide {
        self.prefetch_ahead(buffer, indices);
        self.load_by_rows(buffer, indices).unwrap_or_else(|| self.load_row(buffer, indices))
    }

    pub fn load_row(&mut self, buffer: &Buffer, indices: &[Index]) -> Wide {
        if let Some(loaded) =
            self.load_shifted(buffer, indices).or_else(|| self.load_repeated(buffer, indices))
        {
            return loaded;
        }
        let counter = self.vector_axis().map(|axis| axis.counter);
        let clamped = indices
            .split_last()
            .zip(counter)
            .and_then(|((last, _), counter)| query::unclamped(last, counter));
        let bit = self.vector_bit();
        let is_uniform =
            |index: &Index| !index.any_value(&mut |value| self.scalars[&value].axes & bit != 0);
        match clamped {
            Some(clamped)
                if indices[..indices.len() - 1]
                    .iter()
                    .chain(clamped.edges.iter().flatten())
                    .all(is_uniform) =>
            {
                self.load_clamped(buffer, indices, &clamped)
            }
            _ => self.load_plainly(buffer, indices),
        }
    }

    /// Lanes that a clamp leaves alone are loaded together, and each edge once.
    fn load_clamped(&mut self, buffer: &Buffer, indices: &[Index], clamped: &Unclamped) -> Wide {
        let (last, row) = indices.split_last().expect("the last index is clamped");
        let position = self.index(last);
        let load_where = |emitter: &mut Self, index: &Index| {
            let own = emitter.index(index);
            let is_own = emitter.compare(Compare::Eq, &position, &own);
            let active = emitter.where_active(&is_own);
            (
                emitter.masked(active, true, |emitter| {
                    emitter.load_plainly(buffer, &[row, std::slice::from_ref(index)].concat())
                }),
                is_own,
            )
        };
        let is_at_edge = self.is_held_back(last, &clamped.inner);
        let mut loaded =
            self.either(is_at_edge, |emitter, is_at_edge| {
                if !is_at_edge {
                    return vec![emitter.load_plainly(
                        buffer,
                        &[row, std::slice::from_ref(&clamped.inner)].concat(),
                    )];
                }
                let Some(edges) = &clamped.edges else {
                    return vec![emitter.load_plainly(buffer, indices)];
                };
                let (inside, _) = load_where(emitter, &clamped.inner);
                vec![edges.iter().fold(inside, |loaded, edge| {
                    let (element, is_own) = load_where(emitter, edge);
                    emitter.select(&is_own, &element, &loaded)
                })]
            });
        loaded.remove(0)
    }
}
