//! What operations cost.

use tensor_kernel_abi::SCRATCH_ALIGNMENT;
use tensor_kernel_kir::{Atom, Binary, DType, Index, Nest, Op, Region, Unary, Value};

use crate::query::literal_count;

/// What a size that is unknown until the call is taken to be.
pub const TYPICAL_EXTENT: f64 = 256.0;

/// The longest constant stride for which whole vectors are loaded and shuffled.
pub const LONGEST_SHUFFLED_STRIDE: i64 = 4;

/// The most rows or columns of a tensor that count as its border.
pub const WIDEST_BORDER: i64 = 16;

/// The most elements across a window that is written out term by term.
pub const WIDEST_WINDOW: i64 = 17;

/// The most rows that a tile of a stencil takes.
pub const TILE_ROWS: usize = 8;

/// A tensor of at most this many elements costs next to nothing to copy.
pub const FEW_ELEMENTS: i64 = 256;

/// A matrix with this many elements lies in the second level of cache, in whatever order it is read.
pub const CACHED_ELEMENTS: i64 = 280_000;

/// Look-ups in a table of at most this many bytes seldom wait for memory, and are quickest one by one.
pub const LARGEST_CACHED_TABLE: i64 = 512 << 10;

/// With fewer terms, merging the lanes of each word costs a narrow tile more than words save.
pub const FEWEST_TERMS_IN_WORDS: i64 = 24;

/// How many elements fill a cache line.
pub fn line_of(dtype: DType) -> i64 {
    (SCRATCH_ALIGNMENT / dtype.bytes()) as i64
}

pub fn typical_extent(extent: &Index) -> f64 {
    extent.as_constant().map_or(TYPICAL_EXTENT, |extent| extent.max(0) as f64)
}

/// Whether a loop moves a window: some index steps along with it and with a loop further out.
pub fn slides(region: &Region, counter: Value) -> bool {
    let is_sum = |index: &Index| {
        let mut values = Vec::new();
        for (atoms, coefficient) in index.terms() {
            values.extend(
                atoms[0].as_value().filter(|_| atoms.len() == 1 && coefficient.unsigned_abs() <= 2),
            );
        }
        values.contains(&counter) && values.iter().any(|&other| other < counter)
    };
    fn anywhere(index: &Index, test: &dyn Fn(&Index) -> bool) -> bool {
        test(index)
            || index
                .atoms()
                .filter_map(Atom::as_operation)
                .any(|(_, a, b)| anywhere(a, test) || anywhere(b, test))
    }
    crate::query::reads(region, |_, indices| indices.iter().any(|index| anywhere(index, &is_sum)))
}

/// How many terms a reduction may have to be written out term by term. A long row is better left to
/// vectors, but a window has no long row.
pub fn most_unrolled_terms(nest: &Nest, extents: &[Index]) -> i64 {
    let are_below = |limit: i64| {
        extents.iter().all(|extent| extent.as_constant().is_some_and(|extent| extent < limit))
    };
    if are_below(WIDEST_WINDOW + 1)
        && nest.region.params.iter().all(|&own| slides(&nest.region, own))
    {
        169
    } else if are_below(8) {
        64
    } else {
        1
    }
}

/// Whether this is a reduction that stays a loop.
pub fn is_long_reduction(op: &Op) -> bool {
    matches!(op, Op::Reduce { nest, .. }
        if literal_count(&nest.extents).is_none_or(|count| count > most_unrolled_terms(nest, &nest.extents)))
}

/// Whether this is a loop, or a reduction that stays one.
pub fn is_long_loop(op: &Op) -> bool {
    is_long_reduction(op) || matches!(op, Op::Loop(_))
}

/// Whether this is a [long loop](is_long_loop) with a read of which `test` is true.
pub fn reads_in_long_loop(op: &Op, test: impl Fn(Value, &[Index]) -> bool) -> bool {
    is_long_loop(op) && crate::query::reads(op.regions()[0], test)
}

/// Roughly how many instructions `op` takes, leaving out its regions and memory accesses.
pub fn of_step(op: &Op) -> f64 {
    match op {
        Op::Binary(Binary::Div | Binary::Rem, ..) | Op::Unary(Unary::Sqrt, _) => 6.0,
        Op::Extern { .. } | Op::Print { .. } => 32.0,
        Op::Unary(..) | Op::Binary(..) | Op::Compare(..) | Op::Fma(..) | Op::Select(..) => 1.0,
        Op::If { .. } | Op::Check { .. } => 1.0,
        _ => 0.0,
    }
}

/// How many times `op` typically runs its regions.
pub fn typical_trips(op: &Op) -> f64 {
    match op {
        Op::Loop(repeat) => repeat.extent.as_ref().map_or(TYPICAL_EXTENT, typical_extent),
        // A window has literal extents, and then the named one beside them is seldom long.
        Op::Reduce { nest, .. } if literal_count(&nest.extents).is_none() => nest
            .extents
            .iter()
            .filter(|extent| extent.as_constant().is_none())
            .map(typical_extent)
            .product(),
        _ => op.nest().map_or(1.0, |nest| nest.extents.iter().map(typical_extent).product()),
    }
}

/// Roughly how many instructions `op` takes in all, leaving out memory accesses.
pub fn of_op(op: &Op) -> f64 {
    let folding =
        if matches!(op, Op::Reduce { .. } | Op::Scan { .. } | Op::Loop(_)) { 1.0 } else { 0.0 };
    of_step(op)
        + typical_trips(op) * (folding + op.regions().into_iter().map(of_region).sum::<f64>())
}

pub fn of_region(region: &Region) -> f64 {
    region.body.iter().map(|inst| of_op(&inst.op)).sum()
}

/// How many instructions are written in a region, at any depth.
pub fn code_size(region: &Region) -> usize {
    let mut size = 0;
    region.walk(&mut |inst| size += usize::from(!matches!(inst.op, Op::Const(_) | Op::Index(_))));
    size
}
