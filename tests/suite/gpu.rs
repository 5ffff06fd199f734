//! The suite's programs on a GPU: a simulated one always, and a real one when asked for.

use std::path::Path;
use std::process::Command;

use tensor_kernel_compiler::{self as compiler, Options, Stage, Target};
use tensor_kernel_kir::Kernel;
use tensor_kernel_plan::describe;

use crate::harness::{Gpu, Tolerance, compile};
use crate::{generated, programs, schedules};

/// A streamed softmax rounds its weights to 16 bits before it divides them, and the interpreter after.
const ROUNDED_WEIGHTS: Tolerance = Tolerance::Scaled(1.0 / 128.0);

fn kernels_of(file: &str) -> Vec<Kernel> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("schedules").join(file);
    let program = compile(&path, &std::fs::read_to_string(&path).unwrap());
    program.kernels.iter().map(|kernel| kernel.instances[0].kir.clone()).collect()
}

macro_rules! on_both {
    ($($name:ident: $test:expr,)*) => {
        mod simulated {
            use super::*;
            $(#[test]
            fn $name() {
                Gpu::Simulated.run(|| $test);
            })*
        }

        mod on_a_card {
            use super::*;
            $(#[test]
            #[ignore = "needs an NVIDIA GPU; TEST_GPU=card runs the rest of the suite on it too"]
            fn $name() {
                Gpu::Card.run(|| $test);
            })*
        }
    };
}

on_both! {
    data_files: programs::run_every_file(),
    each_schedule: schedules::check("gpu.tk", 1, Tolerance::Scaled(1e-5)),
    tensor_cores: schedules::check("tensor_cores.tk", 1, Tolerance::Exact),
    attention: schedules::check("attention.tk", 1, ROUNDED_WEIGHTS),
    generated_programs: generated::run(0..48, 1),
}

#[test]
fn attention_is_found_from_its_indices() {
    let is_streamed = |kernel: &Kernel| {
        describe(kernel, Target::Cuda, &Options::default()).to_string().contains("stores no scores")
    };
    for kernel in kernels_of("attention.tk") {
        assert!(is_streamed(&kernel), "{}", kernel.name);
    }
    let heads_of_one_matrix = "pub fn main(x: bf16[B, S, D], w: bf16[D, D], keeps: bool[B, S], heads: usize) -> bf16[B, S, D] {
        let split = |y| swap_axes(reshape(y, [B, S, heads, D / heads]), 1, 2);
        let scores = split(x @ w) @ swap_axes(split(x), 2, 3) / sqrt((D / heads) as bf16);
        let weights = softmax(select(keeps[.., NewAxis, NewAxis], scores, -INF));
        reshape(swap_axes(weights @ split(x @ w.t()), 1, 2), [B, S, D]) @ w
    }";
    assert!(is_streamed(
        &compile(Path::new("case.tk"), heads_of_one_matrix).kernels[0].instances[0].kir
    ));
    for body in [
        "softmax(s, axis = 0) @ v",
        "softmax(s).t() @ v",
        "softmax(s) @ v + s[.., ..1]",
        "log_softmax(s) @ v",
        "{ let w = exp2(s - max(s, axis = 1, keepdims = true)); w / sum(w, axis = 1, keepdims = true) } @ v",
        "{ let w = exp(s - max(-s, axis = 1, keepdims = true)); w / sum(w, axis = 1, keepdims = true) } @ v",
        "{ let w = exp(s - max(s, axis = 1, keepdims = true)); w / sum(w * w, axis = 1, keepdims = true) } @ v",
    ] {
        let source = format!(
            "pub fn main(q: bf16[S, D], k: bf16[S, D], v: bf16[S, D]) -> bf16[S, D] {{
                let s = q @ k.t();
                let y = {body};
                y
            }}"
        );
        assert!(
            !is_streamed(&compile(Path::new("case.tk"), &source).kernels[0].instances[0].kir),
            "{body}"
        );
    }
}

/// NVIDIA's assembler must take the PTX of every schedule, for the oldest GPU and for a recent one.
#[test]
#[ignore = "needs NVIDIA's assembler, whose path PTXAS gives"]
fn ptx_assembles() {
    let (ptxas, folder) =
        (std::env::var_os("PTXAS").expect("PTXAS is not set"), tempfile::tempdir().unwrap());
    let mut kernels = kernels_of("gpu.tk");
    kernels.push(kernels_of("attention.tk").remove(0));
    for (kernel, portable) in kernels.iter().zip(["sm_80", "sm_90"].iter().cycle()) {
        let ptx =
            compiler::compile(kernel, Target::Cuda, &Options::default(), Stage::Assembly).unwrap();
        for module in String::from_utf8(ptx).unwrap().split("\n.version").skip(1) {
            let architecture = if module.contains(".target sm_90a") { "sm_90a" } else { portable };
            let file = folder.path().join(&kernel.name);
            std::fs::write(&file, format!(".version{module}")).unwrap();
            let mut command = Command::new(&ptxas);
            command
                .args(["-O0", "-arch", architecture, "-o"])
                .arg(folder.path().join("cubin"))
                .arg(&file);
            let output = command.output().unwrap();
            let complaint = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "ptxas refuses `{}`: {complaint}", kernel.name);
        }
    }
}
