//! How a nest is run, as data. Heuristics choose it and never emit code.

mod abreast;
mod across;
mod along;
mod choose;
mod estimate;
pub mod gpu;
mod packing;
mod product;
mod records;
mod seams;
mod slices;
mod stencil;
mod survey;
mod turned;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{Combiner, Index, Inst, Nest, Update, Value};

pub use self::abreast::{Abreast, Runner};
pub use self::choose::Scheduler;
pub use self::product::{Crossing, Product, Walk};
pub use self::slices::{Reach, Slice, carried_slice};
pub use self::stencil::shared_reads;
pub use self::turned::Turned;
use crate::interior::Interior;
use crate::query::literal_count;

/// What a nest is for.
#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Build,
    Update(&'a Update),
    Scan(usize, &'a Combiner),
}

/// How many iterations of one loop are done at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// Copies of the code, which share whatever does not depend on the loop.
    pub copies: usize,
    /// Vector lanes in each copy. Of nested loops, at most one has several.
    pub lanes: usize,
}

impl Tile {
    pub const SINGLE: Tile = Tile { copies: 1, lanes: 1 };

    pub fn size(self) -> i64 {
        (self.copies * self.lanes) as i64
    }
}

/// A condition on sizes.
#[derive(Clone, Debug)]
pub enum Guard {
    AtLeast(Index, i64),
    /// The product of these is at most this.
    AtMost(Vec<Index>, i64),
    Any(Vec<Guard>),
}

impl Guard {
    /// Whether it holds, if that is known before the call.
    pub fn truth(&self) -> Option<bool> {
        match self {
            Guard::AtLeast(extent, bound) => Some(extent.as_constant()? >= *bound),
            Guard::AtMost(extents, bound) => Some(literal_count(extents)? <= *bound),
            Guard::Any(guards) if guards.iter().any(|own| own.truth() == Some(true)) => Some(true),
            Guard::Any(guards) => guards.iter().all(|own| own.truth().is_some()).then_some(false),
        }
    }
}

/// A read that is done ahead for a whole block, into the order in which tiles use it.
#[derive(Clone, Debug)]
pub struct Pack {
    pub read: Value,
    pub tensor: Value,
    pub indices: Vec<Index>,
    /// The counter and extent of each loop inside the block that it depends on, but the vector axis.
    pub loops: Vec<(Value, Index)>,
    /// The one of `loops` along which its elements are adjacent, if not the vector axis.
    pub along: Option<Value>,
    /// The other reduction loops around it.
    pub other_loops: Vec<(Value, Index)>,
}

/// The innermost loops of a nest run as one, as far as they lie end to end in these tensors.
#[derive(Clone, Debug)]
pub struct Join {
    pub loops: usize,
    pub tensors: Vec<Value>,
    /// The reads that use those loops in other ways, and so must be packed.
    pub packed: Vec<Value>,
}

impl Join {
    /// The extent of the loops of `nest` that it joins.
    pub fn extent(&self, nest: &Nest) -> Index {
        Index::product(&nest.extents[nest.extents.len() - self.loops..])
    }
}

/// An axis runs on through the one before, as far as their rows are evenly spaced in these tensors.
#[derive(Clone, Debug)]
pub struct RowJoin {
    pub axis: usize,
    /// Each tensor that is read, with its axis that the nest's stands for.
    pub tensors: Vec<(Value, usize)>,
}

/// How a reduction takes the terms that fill no tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastTerms {
    /// For look-ups, which gain nothing from a masked vector.
    OneByOne,
    /// Under masks, so that no branch depends on the length of a short row.
    InOneTile,
}

/// How the outermost loop of a reduction is cut.
#[derive(Clone, Debug)]
pub struct Split {
    /// Where the reduction stands in the nest's region.
    pub position: usize,
    /// The most terms that are taken in one pass, and how many each pass takes if there are more.
    pub pass_terms: Option<(i64, i64)>,
    /// The length of the rows that terms come from unpacked. If they are long, a pass takes only a
    /// few, so that memory is read in order.
    pub streamed_row: Option<Index>,
    /// What else must hold for passes to be that short.
    pub streams_if: Vec<Guard>,
    /// When a pass takes no more than so many terms.
    pub brief_passes: Option<(Vec<Guard>, i64)>,
    /// With at most this many results, threads share the reduction itself.
    pub few_results: i64,
    pub part_multiple: i64,
}

/// How a nest that reads around each point is cut into its interior and its borders.
#[derive(Debug)]
pub struct Stencil {
    pub middle: Interior,
    /// The nest away from the ends of the loop that has lanes, in any row.
    pub columns: Nest,
    /// The nest away from the ends of every other loop, in any column.
    pub sides: Nest,
    /// The loop over rows, unless the version has a tile for it.
    pub rows: Option<Value>,
    /// How many rows of the interior are computed at once, to share their loads and hide latency.
    pub copies: usize,
    /// How the loop over pixels joins that over their channels, which has the lanes, in the interior.
    pub channels: Option<Join>,
    /// The lanes in which the ends of rows are computed.
    pub edge_lanes: usize,
}

/// A part of each row, from the end of the piece before.
#[derive(Clone, Debug)]
pub struct Piece {
    /// What the nest does there.
    pub nest: Nest,
    /// Where it ends, unless it is the last.
    pub end: Option<Index>,
}

/// One way to run a nest. Loops nest in this order: blocks for threads, `outer`, strips of the
/// vector axis, passes of the split reduction, packing, `inner`.
#[derive(Clone, Debug, Default)]
pub struct Version {
    /// When it is used. The last version of a nest has none.
    pub guards: Vec<Guard>,
    /// The tile of each loop, by counter, where it is more than one iteration.
    pub tiles: FxHashMap<Value, Tile>,
    /// The nest's own counter that has lanes, if one has.
    pub vector: Option<Value>,
    /// The axes that are cut into blocks, in order of preference.
    pub shared: Vec<usize>,
    pub outer: Vec<usize>,
    pub inner: Vec<usize>,
    /// How much cache a strip may fill, if the vector axis is cut into strips.
    pub strip_bytes: Option<i64>,
    /// An axis that is cut within each strip, and into how many rows, to turn an operand over.
    pub band: Option<(usize, i64)>,
    /// Whether a band is turned over in registers, and not in a panel.
    pub in_squares: bool,
    /// The loops that run as one with the loop that has lanes, by that loop's counter.
    pub joins: FxHashMap<Value, Join>,
    pub row_join: Option<RowJoin>,
    pub split: Option<Split>,
    pub packs: Vec<Pack>,
    pub product: Option<Product>,
    /// The axes of what it stores, outermost in memory first, if that is not their own order.
    pub stored_order: Option<Vec<usize>>,
    pub turned: Option<Rc<Turned>>,
    /// The reductions that run inside tiles, by first result. Any other is a nest of its own.
    pub reductions: FxHashSet<Value>,
    /// The sums that are short enough to need no compensation.
    pub plain_sums: FxHashSet<Value>,
    /// How each loop with terms in lanes ends, by counter, unless that is a vector at a time.
    pub last_terms: FxHashMap<Value, LastTerms>,
    /// Whether the vector loop starts with a short step, to where its stores are aligned.
    pub aligns_stores: bool,
    /// Whether one masked loop covers the vector axis. That halves the code, but processors do not
    /// fetch ahead of masked loads.
    pub masks_throughout: bool,
    /// Whether the last vector of a row may overlap the one before, or if that would change the
    /// result, give way to narrower ones.
    pub overlaps: bool,
    pub stencil: Option<Rc<Stencil>>,
    /// The pieces into which the vector loop is cut, if it is.
    pub pieces: Vec<Piece>,
    /// A loop each of whose rows is swept more than once, and so can fetch the next tile of them meanwhile.
    pub rereads: Option<Value>,
    /// How many last axes, all short and literal, lie together in the lanes of this tile.
    pub record: Option<(usize, Tile)>,
    /// Whether positions fit an `i32`.
    pub short_positions: bool,
    /// Whether some points may take far longer than others.
    pub is_uneven: bool,
    /// Whether points must run in order.
    pub is_ordered: bool,
    /// Whether each point makes whole tensors.
    pub has_inner_stages: bool,
}

impl Version {
    pub fn tile(&self, counter: Value) -> Tile {
        self.tiles.get(&counter).copied().unwrap_or(Tile::SINGLE)
    }

    /// How many of the last shared axes are such that each block along them packs the same elements.
    pub fn repacking_axes(&self) -> usize {
        let rows = match self.inner.split_last() {
            Some((_, rows)) if self.product.is_some() && !self.packs.is_empty() => rows,
            _ => &[],
        };
        self.shared.iter().rev().take_while(|axis| rows.contains(axis)).count()
    }

    pub fn covers(&self, reduction: &Inst) -> bool {
        self.reductions.contains(&reduction.results[0])
    }

    /// About how many times less work it does than scalar code: lanes share instructions, and rows
    /// of a register tile share loads.
    pub fn speed_up(&self) -> f64 {
        let lanes = self
            .tiles
            .values()
            .chain(self.record.as_ref().map(|(_, tile)| tile))
            .map(|tile| tile.lanes)
            .max()
            .unwrap_or(1);
        let has_rows = self.tiles.values().any(|tile| tile.lanes == 1 && tile.copies > 4);
        lanes as f64 * if has_rows { 3.0 } else { 1.0 }
    }
}
