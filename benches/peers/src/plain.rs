//! Plain ndarray: whole-array operations on one thread.

mod elementwise;
mod irregular;
mod pairwise;
mod products;
mod reductions;
mod stencils;

use self::{elementwise::*, irregular::*, pairwise::*, products::*, reductions::*, stencils::*};

include!(concat!(env!("OUT_DIR"), "/plain.rs"));
