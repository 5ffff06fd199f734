//! Converts arguments to the layout that a group needs, a tile at a time.

use tensor_kernel_kir::{Index, Value};

use super::buffers::Buffer;
use super::{Emitter, Span};
use crate::group::{self, Group, Source, Step};
use crate::layout::Layout;
use crate::loops::{Compare, Var};

/// An argument as the caller has it, and whether its layout differs from the one that is assumed.
#[derive(Clone)]
pub struct Unconverted {
    pub callers: Buffer,
    pub differs: Var,
}

impl Emitter<'_> {
    /// `steps`, with the arguments that they can convert themselves left to them.
    pub fn with_sources<'a>(&mut self, mut steps: Vec<Step<'a>>, kept: &[Value]) -> Vec<Step<'a>> {
        let may_tile = |tensor: Value, axis: usize| {
            let (ty, layout) = (self.kernel.ty(tensor), self.layouts.get(&tensor));
            let is_in_record =
                |layout: &Layout| layout.dense_axes > 1 && axis + layout.dense_axes > ty.rank();
            self.can_turn()
                && layout
                    .is_some_and(|layout| *layout == Layout::usual(ty) && !is_in_record(layout))
        };
        group::add_sources(self.kernel, &mut steps, kept, &may_tile);
        for step in &steps {
            if let Step::Group(group) = step {
                self.unconverted.extend(group.sources.iter().map(|source| (source.tensor, None)));
            }
        }
        steps
    }

    fn unconverted(&self, source: &Source) -> Unconverted {
        self.unconverted[&source.tensor].clone().expect("an argument comes before its uses")
    }

    /// Runs `usual`, except for a nest that folds a matrix into a vector and finds it in Fortran order.
    /// Converting that would take longer than the nest, which gets a schedule for it instead.
    pub fn unless_by_columns(&mut self, group: &Group, mut usual: impl FnMut(&mut Self)) {
        let rank = |tensor: Value| self.kernel.ty(tensor).rank();
        let ([lone], [source]) = (group.dimensions[0].as_slice(), group.sources.as_slice()) else {
            return usual(self);
        };
        if rank(source.tensor) != 2
            || rank(lone.inst.results[0]) != 1
            || self.layouts[&source.tensor].dense_axes > 1
        {
            return usual(self);
        }
        let Unconverted { mut callers, differs } = self.unconverted(source);
        let stride = self.uniform(&std::mem::replace(&mut callers.strides[0], 1.into()));
        let is_unit = self.code.compare(Compare::Eq, stride, 1);
        let by_columns = self.code.and(differs, is_unit);
        self.either(by_columns, |emitter, by_columns| {
            if !by_columns {
                usual(emitter);
                return Vec::new();
            }
            let (assumed, spans) = (
                emitter.buffers.insert(source.tensor, callers.clone()),
                emitter.wholes(&lone.nest.extents),
            );
            emitter.scheduler.by_columns = Some(source.tensor);
            // The plan describes arrays in standard layout.
            let report = emitter.report.clone();
            emitter.fill(lone.inst, &spans);
            emitter.report = report;
            emitter.scheduler.by_columns = None;
            emitter.buffers.extend(assumed.map(|assumed| (source.tensor, assumed)));
            Vec::new()
        });
    }

    /// Whether any of a group's sources must be converted.
    pub fn converts(&mut self, group: &Group) -> Var {
        group.sources.iter().fold(self.code.constant(false.into()), |any, source| {
            self.code.or(any, self.unconverted(source).differs)
        })
    }

    /// Runs `body` with the rows of each source that the members need for their `spans`.
    pub fn with_converted(
        &mut self,
        group: &Group,
        spans: &[Vec<Span>],
        body: impl FnOnce(&mut Self),
    ) {
        let mut outer = Vec::new();
        for source in &group.sources {
            let (Unconverted { callers, differs }, ty) =
                (self.unconverted(source), self.kernel.ty(source.tensor));
            let mut part = self.wholes(&ty.shape);
            part[source.axis] = self.rows_needed(
                &source.needs,
                &ty.shape[source.axis],
                &group.dimensions[0],
                spans,
            );
            let (mut scratch, assumed) = (
                self.allocate_spans_if(differs, ty.dtype, &part),
                self.buffers[&source.tensor].clone(),
            );
            let first_dense = ty.rank() - self.layouts[&source.tensor].dense_axes;
            scratch.strides[first_dense..].clone_from_slice(&assumed.strides[first_dense..]);
            self.when(differs, |emitter| {
                let corner: Vec<Index> = part.iter().map(|span| emitter.name(span.start)).collect();
                let lengths: Vec<Var> = part.iter().map(|&span| emitter.length(span)).collect();
                let shape: Vec<Index> =
                    lengths.into_iter().map(|length| emitter.name(length)).collect();
                let [to, from] = [&scratch, &callers].map(|buffer| Buffer {
                    offset: buffer.at(&corner).offset,
                    ..buffer.borrowed()
                });
                emitter.copy(&to, &from, &shape);
            });
            let working = self.one_of(differs, &scratch, &assumed);
            self.buffers.insert(source.tensor, working);
            outer.push((source.tensor, assumed, scratch));
        }
        body(self);
        for (tensor, assumed, scratch) in outer {
            self.buffers.insert(tensor, assumed);
            self.release(scratch);
        }
    }
}
