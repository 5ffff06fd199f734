//! Finds time loops that rebuild one matrix from the elements near each point. A block can take several
//! steps on a patch of it in shared memory, at the cost of a rim that its neighbours compute too.

use tensor_kernel_kir::{Facts, Index, Inst, Kernel, Loop, Nest, Op, Value};

use crate::{cost, query};

/// How wide the rim of a patch is. Each step spoils as much more of it as the stencil reaches.
pub const RIM: i64 = 6;
/// The most instructions for one point, since a thread has a copy of them for each of several rows.
const LARGEST_BODY: usize = 96;

pub struct TimeStencil<'k> {
    /// The scalar work of a step.
    pub scalars: &'k [Inst],
    /// The next value of the matrix, and the last.
    pub nest: &'k Nest,
    pub carried: Value,
    /// How far from its own point any read lies.
    pub reach: i64,
}

impl<'k> TimeStencil<'k> {
    pub fn of(kernel: &Kernel, repeat: &'k Loop) -> Option<TimeStencil<'k>> {
        let (&[_, carried], (build, scalars)) =
            (repeat.region.params.as_slice(), repeat.region.body.split_last()?)
        else {
            return None;
        };
        let Op::Build(nest) = &build.op else { return None };
        let is_special = |op: &Op| {
            matches!(
                op,
                Op::Check { .. } | Op::Loop(_) | Op::Argument { .. } | Op::ArgumentSize { .. }
            )
        };
        let is_plain = |inst: &Inst| {
            !query::makes_tensors(kernel, inst)
                && !inst.op.any(&mut |op| is_special(op) || op.nest().is_some())
        };
        let is_suitable = repeat.extent.is_some()
            && repeat.region.results == build.results
            && kernel.ty(carried).shape == nest.extents
            && nest.extents.len() == 2
            && cost::code_size(&nest.region) <= LARGEST_BODY
            && scalars.iter().chain(&nest.region.body).all(is_plain);
        let (mut facts, mut reaches, mut uses) = (Facts::default(), Vec::new(), 0);
        let counters = nest.region.params.iter().zip(&nest.extents);
        counters.for_each(|(&counter, extent)| facts.assume_counter(counter, extent));
        let distance = |gap: Index| {
            let is_within = |&reach: &i64| {
                [&gap, &-&gap].iter().all(|side| facts.is_at_most(side, &reach.into()))
            };
            (0..=RIM / 2).find(is_within)
        };
        repeat.region.for_each_use(&mut |value| uses += usize::from(value == carried));
        nest.region.walk(&mut |inst| match &inst.op {
            Op::Read { tensor, indices } if *tensor == carried && is_suitable => {
                let along = indices.iter().zip(&nest.region.params);
                reaches.extend(along.map(|(index, &own)| distance(index - own)));
            }
            _ => {}
        });
        let reach = reaches.iter().try_fold(1, |most: i64, &reach| Some(most.max(reach?)))?;
        (is_suitable && reaches.len() == 2 * uses).then_some(TimeStencil {
            scalars,
            nest,
            carried,
            reach,
        })
    }
}
