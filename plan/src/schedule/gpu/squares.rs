//! The shapes in which a block can take a square of a [`Product`]. All fold a point's terms alike.

use super::product::{Product, Side};
use crate::loops::DType;
use crate::loops::gpu::{WARP, core_depth};

/// A multiple of the depth of every shape that is not for tensor cores.
pub const WHOLE_TERMS: i64 = 16;

/// Pairs are for the rows, then the columns.
#[derive(Clone, Copy)]
pub struct Shape {
    /// How many a thread has.
    pub copies: [i64; 2],
    /// How the threads of a warp lie, and the warps of a block.
    pub lanes: [i64; 2],
    pub warps: [i64; 2],
    /// How many of a thread's are neighbours.
    pub runs: [i64; 2],
    /// How many terms a step takes.
    pub depth: i64,
    /// Whether the product's vectors are used, so that they must fill their loops.
    pub has_vectors: bool,
    /// Whether a square may reach past the last row or column. If not, the last ones overlap others.
    pub may_overhang: bool,
    /// Whether the terms may be cut into parts.
    pub may_cut: bool,
    /// How many blocks should fit on a processor.
    pub resident_blocks: i64,
    /// The type of the factors, if tensor cores multiply them.
    pub cores: Option<DType>,
}

/// Where one step of a staged value lies in shared memory, in elements.
pub struct Room {
    pub slot_step: i64,
    pub term_step: i64,
    pub size: i64,
}

const SMALL: Shape = Shape {
    copies: [4, 4],
    lanes: [4, 8],
    warps: [2, 1],
    runs: [4, 4],
    depth: WHOLE_TERMS,
    has_vectors: true,
    may_overhang: true,
    may_cut: true,
    resident_blocks: 8,
    cores: None,
};
const FOR_CORES: Shape = Shape {
    copies: [8, 8],
    lanes: [8, 4],
    warps: [2, 4],
    runs: [1, 2],
    depth: 32,
    resident_blocks: 2,
    ..SMALL
};

impl Product<'_> {
    /// The shapes for any GPU, largest first. The last can always run.
    pub fn shapes(&self) -> Vec<Shape> {
        let small = Shape { runs: [self.run; 2], ..SMALL };
        let resident_blocks = match (self.is_narrow_state, self.terms.len()) {
            (true, 1) => 4,
            (true, _) => 3,
            (false, _) => 2,
        };
        let medium =
            Shape { copies: [8, 4], warps: [2, 2], may_overhang: false, resident_blocks, ..small };
        let large = Shape {
            copies: [8, 8],
            warps: [4, 2],
            depth: 8,
            may_cut: false,
            resident_blocks: 2,
            ..medium
        };
        // The threads that share a row merge their states, so they must share a warp.
        let folding = Shape { lanes: [2, 16], warps: [8, 1], resident_blocks: 2, ..small };
        let light_folding =
            Shape { copies: [8, 4], warps: [4, 1], depth: 8, resident_blocks, ..folding };
        self.with_vectors(&match (self.narrow, self.outer, self.is_light) {
            (cores @ Some(_), ..) => vec![Shape { cores, ..FOR_CORES }],
            (_, Some(_), true) => vec![light_folding],
            (_, Some(_), false) => vec![folding],
            (_, None, true) => vec![large, medium, small],
            (_, None, false) => vec![medium, small],
        })
    }

    /// The shapes for Hopper's tensor cores, if it adds products of `f64`s.
    pub fn shapes_for_doubles(&self) -> Option<Vec<Shape>> {
        let shape = Shape { cores: Some(DType::F64), depth: 8, resident_blocks: 1, ..FOR_CORES };
        self.adds_doubles.then(|| self.with_vectors(&[shape]))
    }

    /// Each of `shapes` with vectors, if there are any, and then without.
    fn with_vectors(&self, shapes: &[Shape]) -> Vec<Shape> {
        let has_vectors = self.sides.iter().any(|side| side.vector.is_some());
        let both = |&shape: &Shape| {
            let plain = Shape { has_vectors: false, depth: shape.depth.min(WHOLE_TERMS), ..shape };
            [shape, plain].into_iter().skip(usize::from(!has_vectors))
        };
        shapes.iter().flat_map(both).collect()
    }
}

impl Shape {
    /// How many rows and columns a block has.
    pub fn sizes(self) -> [i64; 2] {
        [0, 1].map(|side| self.warps[side] * self.lanes[side] * self.copies[side])
    }

    pub fn threads(self) -> i64 {
        self.warps[0] * self.warps[1] * WARP
    }

    /// How far apart the first rows or columns of neighbouring warps lie.
    pub fn warp_step(self, side: usize) -> i64 {
        self.lanes[side] * if self.cores.is_some() { self.copies[side] } else { self.runs[side] }
    }

    /// How far each of a thread's rows or columns lies from its first.
    pub fn offsets(self, side: usize) -> Vec<i64> {
        let run = self.runs[side];
        let apart =
            self.lanes[side] * run * if self.cores.is_some() { 1 } else { self.warps[side] };
        (0..self.copies[side]).map(|copy| copy / run * apart + copy % run).collect()
    }

    /// Each line ends with a gap, so that neighbouring lines start in different banks.
    pub fn room(self, number: usize, side: &Side) -> Room {
        let (gap, slots) = (
            self.cores.map_or(self.runs[number], |dtype| 8.min(core_depth(dtype))),
            self.sizes()[number],
        );
        if self.cores.is_some_and(DType::is_half) && side.runs_along_terms {
            let line = self.depth + gap;
            return Room { slot_step: line, term_step: 1, size: slots * line };
        }
        Room { slot_step: 1, term_step: slots + gap, size: self.depth * (slots + gap) }
    }
}
