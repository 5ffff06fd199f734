//! The same simulation over MPI. Each rank owns a band of rows, and also holds some of its
//! neighbours'. A step spoils one more of those, so they are fetched again every so many steps.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use mpi::point_to_point::send_receive_into;
use mpi::topology::{Process, Rank, SimpleCommunicator};
use mpi::traits::{Communicator, Destination, Source};
use tensor_kernel::ndarray::{Array3, s};

use crate::{Channel, SPEED, advance, stream};

const MOST_BORROWED_ROWS: usize = 32;

/// The last field, on rank 0.
pub fn simulate(channel: &Channel) -> Result<Option<Array3<f32>>> {
    // Kernels have threads, but only this one calls MPI.
    let (universe, _) =
        mpi::initialize_with_threading(mpi::Threading::Funneled).context("cannot start MPI")?;
    let world = universe.world();
    // Returning would leave the other ranks waiting for this one.
    Ok(simulate_band(channel, &world).unwrap_or_else(|error| {
        eprintln!("Error on rank {}: {error:?}", world.rank());
        world.abort(1)
    }))
}

fn simulate_band(channel: &Channel, world: &SimpleCommunicator) -> Result<Option<Array3<f32>>> {
    let (rank, ranks, height) = (world.rank(), world.size(), channel.height);
    let start = |rank: Rank| height * rank as usize / ranks as usize;
    let depth = start(1).min(MOST_BORROWED_ROWS);
    ensure!(depth > 1, "{ranks} ranks need a height of at least {}", 2 * ranks);
    let held = start(rank).saturating_sub(depth)..height.min(start(rank + 1) + depth);
    let (top, bottom) = (start(rank) - held.start, start(rank + 1) - held.start);

    let solid = channel.solid(&held)?;
    let mut f = stream::checked(held.len(), channel.width, SPEED)?;
    for done in (0..channel.steps).step_by(depth) {
        advance::checked(&mut f, &solid, channel.viscosity(), depth.min(channel.steps - done))?;
        // Neighbours meet in pairs: first 0 with 1 and 2 with 3, then 1 with 2.
        for other in if rank % 2 == 0 { [rank + 1, rank - 1] } else { [rank - 1, rank + 1] } {
            if (0..rank).contains(&other) {
                trade(&mut f, top..top + depth, 0..top, &world.process_at_rank(other))?;
            } else if (rank..ranks).contains(&other) {
                let borrowed = bottom..held.len();
                trade(&mut f, bottom - depth..bottom, borrowed, &world.process_at_rank(other))?;
            }
        }
    }

    if rank > 0 {
        world.process_at_rank(0).send(&elements(&f, top..bottom));
        return Ok(None);
    }
    let mut whole = stream::checked(height, channel.width, SPEED)?;
    store(&mut whole, 0..bottom, elements(&f, 0..bottom))?;
    for other in 1..ranks {
        let (band, _) = world.process_at_rank(other).receive_vec();
        store(&mut whole, start(other)..start(other + 1), band)?;
    }
    Ok(Some(whole))
}

/// Sends the rows `given` to `other`, and takes as many from it in return.
fn trade(
    f: &mut Array3<f32>,
    given: Range<usize>,
    taken: Range<usize>,
    other: &Process,
) -> Result<()> {
    let sent = elements(f, given);
    let mut received = vec![0.0; sent.len()];
    send_receive_into(&sent, other, &mut received, other);
    store(f, taken, received)
}

fn elements(f: &Array3<f32>, rows: Range<usize>) -> Vec<f32> {
    f.slice(s![.., rows, ..]).as_standard_layout().into_owned().into_raw_vec_and_offset().0
}

fn store(f: &mut Array3<f32>, rows: Range<usize>, elements: Vec<f32>) -> Result<()> {
    let band = f.slice_mut(s![.., rows, ..]);
    Array3::from_shape_vec(band.dim(), elements)?.assign_to(band);
    Ok(())
}
