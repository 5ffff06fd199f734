//! What layout the code for a kernel relies on in the caller's arrays.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{Index, IndexOp, Kernel, Loop, Op, Type, Value};

use crate::query;

/// Literal trailing axes with at most this many elements are taken to lie together.
pub const LARGEST_RECORD: i64 = 64;

/// How many trailing axes of an array are in standard layout. An array that differs is copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Layout {
    pub dense_axes: usize,
}

impl Layout {
    /// Unit steps along the last axis, and between records such as the points of `f32[N, 3]`.
    pub fn usual(ty: &Type) -> Layout {
        Layout { dense_axes: (record_axes(&ty.shape) + 1).min(ty.rank()) }
    }
}

/// How many last axes make a record.
pub fn record_axes(shape: &[Index]) -> usize {
    let mut elements = 1_i64;
    let fits = |size: &&Index| {
        elements = elements.saturating_mul(size.as_constant().unwrap_or(i64::MAX));
        elements <= LARGEST_RECORD
    };
    shape.iter().rev().take_while(fits).count()
}

/// The layout for each tensor that is read. One that is read only here and there takes any strides,
/// since copying it could cost far more than using it.
pub fn demands(kernel: &Kernel, definitions: &FxHashMap<Value, Index>) -> FxHashMap<Value, Layout> {
    let mut loops: FxHashMap<Value, &Index> = FxHashMap::default();
    let mut counters: FxHashSet<Value> = FxHashSet::default();
    let mut in_nests: FxHashSet<Value> = FxHashSet::default();
    let (mut mutable, mut swept) = (Vec::new(), FxHashSet::default());
    let mut layouts: FxHashMap<Value, Layout> = FxHashMap::default();
    kernel.body.walk(&mut |inst| {
        if let Some(nest) = inst.op.nest().filter(|nest| !nest.extents.is_empty()) {
            counters.extend(&nest.region.params);
            in_nests.extend(nest.region.body.iter().flat_map(|inst| &inst.results));
        }
        if let Op::Loop(Loop { extent: Some(extent), exits: false, region, .. }) = &inst.op {
            loops.insert(region.params[0], extent);
        }
        let sweeps = |index: &Index, size: &Index| {
            // A loop may be far shorter than the axis that it indexes.
            let covers = |value: Value| {
                loops.get(&value).is_some_and(|&extent| (size - extent).as_constant().is_some())
            };
            size.as_constant().is_some_and(|size| size <= LARGEST_RECORD)
                || index.any_value(&mut |value| counters.contains(&value) || covers(value))
        };
        match &inst.op {
            Op::Update(update) => {
                let (ty, written) = (
                    kernel.ty(update.target),
                    query::resolved(&query::written_indices(update), definitions),
                );
                let is_swept = update.nest.extents.len() == ty.rank()
                    || written.iter().zip(&ty.shape).all(|(index, size)| sweeps(index, size));
                swept.extend(is_swept.then_some(ty));
            }
            Op::Argument { param, .. } if kernel.params[*param].mutable => {
                mutable.push(inst.results[0])
            }
            op => {
                let types = inst.results.iter().map(|&result| kernel.ty(result));
                swept.extend(types.filter(|ty| {
                    op.nest().is_some_and(|nest| {
                        matches!(op, Op::Build(_)) || nest.extents.len() == ty.rank()
                    })
                }));
            }
        }
        let Op::Read { tensor, indices } = &inst.op else { return };
        let ty = kernel.ty(*tensor);
        // A vector that a nest gathers from is taken to be used throughout.
        let is_gathered =
            ty.rank() == 1 && indices[0].any_value(&mut |value| in_nests.contains(&value));
        let reshapes = |index: &Index| {
            index.atoms().any(|atom| matches!(atom.as_operation(), Some((IndexOp::Rem, ..))))
        };
        let layout = if !is_gathered
            && !indices.iter().zip(&ty.shape).all(|(index, size)| sweeps(index, size))
        {
            Layout::default()
        } else if indices.iter().any(reshapes) {
            Layout { dense_axes: ty.rank() }
        } else {
            Layout::usual(ty)
        };
        layouts.entry(*tensor).and_modify(|known| *known = layout.max(*known)).or_insert(layout);
    });
    kernel.body.walk(&mut |inst| {
        let both =
            query::reshaped(kernel, inst).into_iter().flat_map(|source| [source, inst.results[0]]);
        layouts
            .extend(both.map(|tensor| (tensor, Layout { dense_axes: kernel.ty(tensor).rank() })));
    });
    // Later versions of a mutable parameter lie in its memory, and have its type.
    for param in mutable {
        let ty = kernel.ty(param);
        let read = layouts
            .iter()
            .filter(|(tensor, _)| kernel.ty(**tensor) == ty)
            .map(|(_, &layout)| layout);
        let layout = read.chain(swept.contains(ty).then(|| Layout::usual(ty))).max();
        layouts.extend(layout.map(|layout| (param, layout)));
    }
    layouts
}
