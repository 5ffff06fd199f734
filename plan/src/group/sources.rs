//! Arguments that one step alone reads. If their layout does not suit it, it converts them a tile
//! at a time, and they are never copied whole.

use tensor_kernel_kir::{Kernel, Op, Value};

use super::{Group, Member, Need, Step, may_cut, needs_of, tileable_nest};

/// An argument, and the axis of it that follows a group's tiles.
pub struct Source {
    pub tensor: Value,
    pub axis: usize,
    pub needs: Vec<Need>,
}

/// Gives each argument for which `may_tile` holds along an axis to the step that reads it, making a
/// group of that if it is a lone nest.
pub fn add_sources(
    kernel: &Kernel,
    steps: &mut [Step],
    kept: &[Value],
    may_tile: &dyn Fn(Value, usize) -> bool,
) {
    let is_constant = |step: &Step| match step {
        Step::Single(inst) => {
            matches!(inst.op, Op::Argument { param, .. } if !kernel.params[param].mutable)
                .then(|| inst.results[0])
        }
        _ => None,
    };
    let mut readers: Vec<(Value, Vec<usize>)> =
        steps.iter().filter_map(is_constant).map(|tensor| (tensor, Vec::new())).collect();
    readers.retain(|(tensor, _)| kernel.ty(*tensor).rank() > 1 && !kept.contains(tensor));
    for (number, step) in
        steps.iter().enumerate().filter(|_| !readers.is_empty()).collect::<Vec<_>>()
    {
        for inst in step.instructions() {
            inst.op.for_each_use(&mut |value| {
                let found = readers
                    .iter_mut()
                    .find(|(tensor, steps)| *tensor == value && steps.last() != Some(&number));
                found.into_iter().for_each(|(_, steps)| steps.push(number));
            });
        }
    }
    for (tensor, readers) in readers {
        let &[reader] = readers.as_slice() else { continue };
        let source = |members: &[Member]| {
            let is_product =
                |member: &Member| member.nest.region.any(&mut |op| member.shares_matrix(op));
            let mut axes = (0..kernel.ty(tensor).rank())
                .filter(|&axis| may_tile(tensor, axis) && !members.iter().any(is_product));
            axes.find_map(|axis| {
                Some(Source { tensor, axis, needs: needs_of(members, &[tensor], axis)? })
            })
        };
        match &mut steps[reader] {
            Step::Group(Group { dimensions, sources }) if dimensions.len() == 1 => {
                sources.extend(source(&dimensions[0]))
            }
            &mut Step::Single(inst) if may_cut(inst, 0) => {
                let lone = tileable_nest(kernel, inst).map(|nest| Member {
                    inst,
                    nest,
                    axis: 0,
                    escapes: true,
                    needs: None,
                });
                let members: Vec<Member> = lone.into_iter().filter(Member::is_large).collect();
                if let Some(source) = source(&members).filter(|_| !members.is_empty()) {
                    steps[reader] =
                        Step::Group(Group { dimensions: vec![members], sources: vec![source] });
                }
            }
            _ => {}
        }
    }
}
