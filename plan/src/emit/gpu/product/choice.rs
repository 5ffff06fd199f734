//! Chooses, by its sizes, how a [`Product`] runs: in which shapes, and in how many parts.

use super::MOST_TERMS;
use crate::emit::Emitter;
use crate::emit::gpu::grid::Parts;
use crate::emit::gpu::launch::FULL_LOAD;
use crate::emit::gpu::ways::Way;
use crate::emit::stage::{Sink, Stage};
use crate::loops::{Compare, Var};
use crate::schedule::gpu::Spread;
use crate::schedule::gpu::product::Product;
use crate::schedule::gpu::squares::{Shape, WHOLE_TERMS};

/// With fewer rows or columns than this, or fewer points than this in one product, most of a block
/// would be idle.
const SHORTEST_SIDE: i64 = 3;
const FEWEST_POINTS: i64 = 256;
/// How many blocks keep a GPU busy, if each takes all the columns.
const FEWEST_FOLDING_BLOCKS: i64 = 32;
/// A shape may be taken without a trial if it has this many blocks.
const FEWEST_SUITING_BLOCKS: i64 = 128;
/// With this many blocks of a larger shape, the smallest is not worth a trial.
const PLENTY_OF_BLOCKS: i64 = 2048;
/// Products of `f64`s with a shorter side or fewer blocks than this leave tensor cores too idle to pay.
const SHORTEST_DOUBLE_SIDE: i64 = 65;
const FEWEST_DOUBLE_BLOCKS: i64 = 32;
/// The fewest terms in a part.
const TERMS_PER_PART: i64 = 256;

impl Emitter<'_> {
    pub fn product_or_grid(&mut self, stage: &Stage) {
        let is_build = matches!(stage.sink, Sink::Store(_));
        let Some(product) = Product::of(self.kernel, stage.nest, is_build) else {
            return self.grid(stage);
        };
        self.report.gpu_stage(match product.narrow {
            Some(_) => "if large, a product on tensor cores; otherwise:",
            None => "if large, rows and columns meet in shared memory; otherwise:",
        });
        let portable = |emitter: &mut Self| emitter.portable_product(stage, &product);
        match product.shapes_for_doubles() {
            Some(shapes) => self.doubles_on_hopper(stage, &product, &shapes, portable),
            None => self.product_on_hopper(stage, &product, portable),
        }
    }

    /// Runs a large product of `f64`s on tensor cores if the GPU is a Hopper, and `otherwise` if not.
    fn doubles_on_hopper(
        &mut self,
        stage: &Stage,
        product: &Product,
        shapes: &[Shape],
        otherwise: impl Fn(&mut Self),
    ) {
        let ([_, rows, columns, terms], processors) =
            (self.sizes_of(product), self.hopper_processors());
        let (shortest, fewest) =
            self.scheduler.shuffle.pick((SHORTEST_DOUBLE_SIDE, FEWEST_DOUBLE_BLOCKS), &[(1, 1)]);
        let (squares, spare) =
            (self.squares(product, shapes[0])[2], self.code.sub(MOST_TERMS, terms));
        let applies = self.are_at_least(&[
            (processors, 1),
            (rows, shortest),
            (columns, shortest),
            (squares, fewest),
            (terms, 1),
            (spare, 0),
        ]);
        self.either(applies, |emitter, applies| {
            match applies {
                true => emitter.product_in_squares(stage, product, shapes),
                false => otherwise(emitter),
            }
            Vec::new()
        });
    }

    fn portable_product(&mut self, stage: &Stage, product: &Product) {
        let shapes = product.shapes();
        let counts = product.sides.each_ref().map(|side| self.count_of(&side.loops));
        let (least, fewest) = self
            .scheduler
            .shuffle
            .pick((SHORTEST_SIDE, FEWEST_POINTS), &[(1, 1), (SHORTEST_SIDE, FEWEST_POINTS)]);
        let (points, terms) = (self.code.mul(counts[0], counts[1]), self.count_of(&product.terms));
        let spare = self.code.sub(MOST_TERMS, terms);
        let mut lower_bounds =
            vec![(counts[0], least), (counts[1], least), (points, fewest), (terms, 1), (spare, 0)];
        if product.outer.is_some() {
            let fewest = self.scheduler.shuffle.pick(FEWEST_FOLDING_BLOCKS, &[1]);
            let room = self.code.sub(i64::from(i32::MAX), counts[1]);
            lower_bounds.extend([(self.squares(product, shapes[0])[2], fewest), (room, 0)]);
        }
        let applies = self.are_at_least(&lower_bounds);
        self.either(applies, |emitter, applies| {
            match applies {
                true => emitter.product_in_squares(stage, product, &shapes),
                false => emitter.grid(stage),
            }
            Vec::new()
        });
    }

    pub fn are_at_least(&mut self, bounds: &[(Var, i64)]) -> Var {
        bounds.iter().fold(self.code.constant(true.into()), |all, &(value, least)| {
            let holds = self.code.compare(Compare::Ge, value, least);
            self.code.and(all, holds)
        })
    }

    /// How many products there are, and how many rows, columns and terms each has.
    pub fn sizes_of(&mut self, product: &Product) -> [Var; 4] {
        let [rows, columns] = &product.sides;
        [&product.batch, &rows.loops, &columns.loops, &product.terms].map(|own| self.count_of(own))
    }

    fn product_in_squares(&mut self, stage: &Stage, product: &Product, shapes: &[Shape]) {
        let (sizes, smallest) = (self.sizes_of(product), shapes[shapes.len() - 1]);
        let parts = product.outer.is_none().then(|| {
            // Each block counts as its share of a full load.
            let (squares, full) = (
                self.squares(product, smallest)[2],
                FEWEST_SUITING_BLOCKS * smallest.resident_blocks,
            );
            let squares = self.code.min(squares, full);
            let threads = self.code.mul(squares, FULL_LOAD / full);
            let fewest = self.code.int(self.scheduler.shuffle.pick(TERMS_PER_PART, &[1, 8]));
            let points = Spread::all(&stage.nest.region.params, &stage.nest.extents);
            let depth = shapes[0].depth.max(WHOLE_TERMS);
            self.cut_into_parts(product.reduction, &points, [threads, sizes[3], fewest], depth)
        });
        let ways = self.ways_of(product, shapes, parts.as_ref());
        self.fastest_way(stage, sizes, &ways, |emitter, number| {
            let shape = shapes[number];
            emitter.product(stage, product, shape, parts.as_ref().filter(|_| shape.may_cut))
        });
        if let Some(parts) = parts {
            self.finish_parts(stage, product.reduction, parts);
        }
    }

    fn ways_of(&mut self, product: &Product, shapes: &[Shape], parts: Option<&Parts>) -> Vec<Way> {
        let [_, rows, columns, _] = self.sizes_of(product);
        let parts = parts.map_or(self.code.int(1), |parts| parts.count);
        let mut has_vectors = self.code.constant(shapes[0].has_vectors.into());
        for vector in product.vectors() {
            let is_whole = self.is_whole_vectors(vector);
            has_vectors = self.code.and(has_vectors, is_whole);
        }
        let mut lacks_blocks = self.code.constant(true.into());
        let way = |shape: &Shape| {
            let squares = self.squares(product, *shape)[2];
            let code = &mut self.code;
            let is_of_kind = if shape.has_vectors { has_vectors } else { code.not(has_vectors) };
            if shape.may_overhang {
                return Way { competes: code.and(is_of_kind, lacks_blocks), suits: is_of_kind };
            }
            let (blocks, [height, width]) = (code.mul(squares, parts), shape.sizes());
            let uncut = if shape.may_cut { code.int(0) } else { code.sub(1, parts) };
            let fits = self.are_at_least(&[(rows, height), (columns, width), (uncut, 0)]);
            let competes = self.code.and(fits, is_of_kind);
            let [suits, has_plenty] = [FEWEST_SUITING_BLOCKS, PLENTY_OF_BLOCKS].map(|fewest| {
                let has_enough = self.code.compare(Compare::Ge, blocks, fewest);
                self.code.and(competes, has_enough)
            });
            let lacks = self.code.not(has_plenty);
            lacks_blocks = self.code.and(lacks_blocks, lacks);
            Way { competes, suits }
        };
        shapes.iter().map(way).collect()
    }
}
