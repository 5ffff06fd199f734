//! The schedule for batches of small matrices: all the elements of one lie in the lanes.

use tensor_kernel_kir::{Index, Op};

use super::choose::{Chooser, MEDIUM_BODY};
use super::survey::Access;
use super::{Kind, Tile, Version};
use crate::cost::{self, LONGEST_SHUFFLED_STRIDE};
use crate::layout::{self, LARGEST_RECORD};
use crate::query::literal_count;

impl Chooser<'_> {
    pub fn by_records(&self, base: &Version) -> Option<Version> {
        let (kernel, extents, region) = (self.survey.kernel, &self.nest.extents, &self.nest.region);
        let axes = layout::record_axes(extents);
        let (first, lanes) = (
            extents.len() - axes,
            self.target.lanes(self.survey.widest_along(*region.params.last()?)),
        );
        let count = literal_count(&extents[first..])? as usize;
        let is_plain = |op: &Op| match op {
            Op::Reduce { nest, .. } => {
                literal_count(&nest.extents).is_some_and(|terms| terms <= LARGEST_RECORD / 4)
            }
            op => {
                op.regions().is_empty()
                    && !matches!(
                        op,
                        Op::Check { .. }
                            | Op::Extern { .. }
                            | Op::Argument { .. }
                            | Op::ArgumentSize { .. }
                    )
            }
        };
        let stays_in_record = self.survey.reads.iter().all(|read| {
            let outer = read.indices.len() - layout::record_axes(&kernel.ty(read.tensor).shape);
            let moves = |index: &Index| {
                region.params[first..].iter().any(|&counter| index.mentions(counter))
            };
            read.can_be_early && !read.indices[..outer].iter().any(moves)
        });
        // One short axis is better spread over copies, unless that takes gathers from larger records.
        let is_scattered = |read: &Access| {
            let stride = first
                .checked_sub(1)
                .and_then(|batch| self.survey.stride(read, self.counter(batch)));
            stride.is_some_and(|stride| stride > LONGEST_SHUFFLED_STRIDE)
        };
        let gathers = count > 2 && self.survey.reads.iter().any(is_scattered);
        let lanes = lanes.min(count.next_power_of_two());
        let suits = matches!(self.kind, Kind::Build)
            && axes <= self.whole_axes
            && (axes > 1 || (gathers && self.survey.reductions.is_empty()))
            && lanes > 2
            && self.join.is_none()
            && stays_in_record
            && cost::code_size(region) <= MEDIUM_BODY
            && !region.any(&mut |op| !is_plain(op));
        let (tile, outer) =
            (Tile { copies: count.div_ceil(lanes), lanes }, (0..first).collect::<Vec<_>>());
        (suits && self.shuffle.tunable("records_in_lanes", true, &[true, false])).then(|| Version {
            record: Some((axes, tile)),
            shared: outer.clone(),
            inner: outer,
            ..base.clone()
        })
    }
}
