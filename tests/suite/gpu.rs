//! The suite's programs on a GPU: a simulated one always, and a real one when asked for.

use std::path::Path;
use std::process::Command;

use tensor_kernel_compiler::{self as compiler, Options, Stage, Target};

use crate::harness::{Gpu, Tolerance, compile};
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

/// NVIDIA's assembler must take the PTX of every schedule, for the oldest GPU and for a recent one.
#[test]
#[ignore = "needs NVIDIA's assembler, whose path PTXAS gives"]
fn ptx_assembles() {
    let (ptxas, folder) =
        (std::env::var_os("PTXAS").expect("PTXAS is not set"), tempfile::tempdir().unwrap());
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("schedules/gpu.tk");
    let program = compile(&path, &std::fs::read_to_string(&path).unwrap());
    for (kernel, architecture) in program.kernels.iter().zip(["sm_80", "sm_90"].iter().cycle()) {
        let (kir, file) = (&kernel.instances[0].kir, folder.path().join(&kernel.name.text));
        let ptx =
            compiler::compile(kir, Target::Cuda, &Options::default(), Stage::Assembly).unwrap();
        std::fs::write(&file, ptx).unwrap();
        let mut command = Command::new(&ptxas);
        command
            .args(["-O0", "-arch", architecture, "-o"])
            .arg(folder.path().join("cubin"))
            .arg(&file);
        assert!(command.status().unwrap().success(), "ptxas refuses `{}`", kernel.name.text);
    }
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
