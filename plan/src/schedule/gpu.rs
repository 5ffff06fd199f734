//! How a kernel runs on a GPU, as data.
//!
//! The kernel's skeleton (sizes, buffers, and the loops and branches around parallel work) stays on
//! the host, and launches the rest.

pub mod attention;
pub mod exponentials;
pub mod factor;
pub mod grid;
pub mod meanings;
pub mod placement;
pub mod product;
pub mod rows;
pub mod runs;
pub mod scaling;
pub mod squares;
pub mod stencil;

use tensor_kernel_kir::{Index, Value};

use super::Tile;

/// The widest access that one thread can make, in bytes.
pub const WIDEST_ACCESS: usize = 16;

/// A loop that is spread over threads.
#[derive(Clone, Debug)]
pub struct Spread {
    pub counter: Value,
    /// The counters of outer loops that stay at zero while this one runs on through them.
    pub joined: Vec<Value>,
    pub extent: Index,
    /// What one thread takes at a time. Lanes need the extent to be a multiple of their number.
    pub tile: Tile,
    /// Whether a thread's copies are neighbours, rather than a whole round of threads apart.
    pub is_adjacent: bool,
    /// How many of its tiles neighbouring threads take, before they move along the last loop.
    pub bundle: i64,
}

impl Spread {
    pub fn new(counter: Value, extent: Index) -> Spread {
        Spread {
            counter,
            joined: Vec::new(),
            extent,
            tile: Tile::SINGLE,
            is_adjacent: false,
            bundle: 1,
        }
    }

    /// One for each of these loops.
    pub fn all(counters: &[Value], extents: &[Index]) -> Vec<Spread> {
        let loops = counters.iter().zip(extents);
        loops.map(|(&counter, extent)| Spread::new(counter, extent.clone())).collect()
    }
}
