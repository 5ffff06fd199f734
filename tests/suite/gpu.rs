//! The suite's programs on a GPU: a simulated one always, and a real one when asked for.

use crate::harness::{Gpu, Tolerance};
use crate::{generated, programs, schedules};

#[test]
fn programs_when_simulated() {
    Gpu::Simulated.run(programs::run_every_file);
}

#[test]
fn schedules_when_simulated() {
    Gpu::Simulated.run(|| schedules::check("gpu.tk", 1, Tolerance::Scaled(1e-5)));
}

#[test]
fn generated_programs_when_simulated() {
    Gpu::Simulated.run(|| generated::run(0..48, 1));
}

#[test]
#[ignore = "needs an NVIDIA GPU; TEST_GPU=card runs the rest of the suite on it too"]
fn on_a_card() {
    Gpu::Card.run(|| {
        programs::run_every_file();
        schedules::check("gpu.tk", 1, Tolerance::Scaled(1e-5));
        generated::run(0..48, 1);
    });
}
