//! Loops fused by hand, over slices, written for the auto-vectoriser and threaded with rayon.
//! Large float products are left to faer.

mod elementwise;
mod irregular;
pub(crate) mod loops;
mod pairwise;
pub(crate) mod reductions;
mod stencils;

use self::{elementwise::*, irregular::*, pairwise::*, reductions::*, stencils::*};

include!(concat!(env!("OUT_DIR"), "/fused.rs"));
