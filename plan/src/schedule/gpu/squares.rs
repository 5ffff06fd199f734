//! The shapes in which a block can take a square of a [`Product`].

use super::product::{Product, Side};

/// The threads of a block form a square with this many on a side.
pub const ACROSS: i64 = 16;
/// How many neighbouring rows or columns a thread takes from shared memory at once.
const QUAD: i64 = 4;

#[derive(Clone, Copy)]
pub struct Shape {
    /// How many rows a thread has, and how many columns.
    pub copies: i64,
    /// How many terms a step takes.
    pub depth: i64,
    /// Whether the product's vectors are used, so that they must fill their loops.
    pub has_vectors: bool,
    /// How many blocks should fit on a processor.
    pub resident_blocks: i64,
    is_for_cores: bool,
}

/// Where one step of a staged value lies in shared memory, in elements.
pub struct Room {
    pub slot_step: i64,
    pub term_step: i64,
    pub size: i64,
}

impl Product<'_> {
    /// The shapes to try, in order. The last always suits.
    pub fn shapes(&self) -> Vec<Shape> {
        let large = Shape {
            copies: 8,
            depth: 16,
            has_vectors: true,
            resident_blocks: 2,
            is_for_cores: false,
        };
        let small =
            Shape { copies: 4, resident_blocks: if self.is_light { 3 } else { 2 }, ..large };
        let cores = Shape { depth: 32, is_for_cores: true, ..large };
        let plain = |shape| Shape { has_vectors: false, ..shape };
        let mut shapes = match self.narrow {
            Some(_) => vec![cores, Shape { depth: 16, ..plain(cores) }],
            None if self.is_light && self.outer.is_none() => {
                vec![large, Shape { depth: 8, ..plain(large) }, plain(small)]
            }
            None => vec![small, plain(small)],
        };
        shapes.retain(|shape| {
            !shape.has_vectors || self.sides.iter().any(|side| side.vector.is_some())
        });
        shapes
    }
}

impl Shape {
    pub fn side(self) -> i64 {
        ACROSS * self.copies
    }

    /// How many of a thread's rows or columns are neighbours.
    pub fn run(self, side: usize) -> i64 {
        if self.is_for_cores { [1, 2][side] } else { QUAD }
    }

    /// How far each of a thread's rows or columns lies from its first.
    pub fn offsets(self, side: usize) -> Vec<i64> {
        let (run, apart) = (self.run(side), if self.is_for_cores { 8 } else { ACROSS * QUAD });
        (0..self.copies).map(|copy| copy / run * apart + copy % run).collect()
    }

    /// Each line ends with a gap of 16 bytes, so that neighbouring lines start in different banks.
    pub fn room(self, side: &Side) -> Room {
        let gap = if self.is_for_cores { 8 } else { QUAD };
        if self.is_for_cores && side.runs_along_terms {
            let line = self.depth + gap;
            return Room { slot_step: line, term_step: 1, size: self.side() * line };
        }
        Room { slot_step: 1, term_step: self.side() + gap, size: self.depth * (self.side() + gap) }
    }
}
