//! Other machines. `scripts/test-platforms` runs the tests that need a driver.

use std::path::Path;

use tensor_kernel_compiler::{Options, Stage, Target};
use tensor_kernel_kir::interpret::Tensor;

use crate::harness::{Driver, Expected, Subject, Tolerance, compile};
use crate::{programs, schedules};

const AARCH64_RETURN: u32 = 0xd65f_03c0;

#[test]
#[ignore = "needs TEST_DRIVER"]
fn programs_in_a_driver() {
    Driver::run(programs::run_every_file);
}

#[test]
#[ignore = "needs TEST_DRIVER, built with `everything`"]
fn schedules_in_a_driver() {
    Driver::run(|| {
        for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("schedules").read_dir().unwrap() {
            schedules::check(
                file.unwrap().file_name().to_str().unwrap(),
                0,
                Tolerance::Scaled(1e-5),
            );
        }
        // Only its signature matters here; the driver's `build.rs` has the tables.
        let source = "pub fn far(at: i64) -> (i64, i64, i64, i64) { (at, at, at, at) }";
        let far = Subject::new(&compile(Path::new("far.tk"), source), "far", false);
        let scalar = |value: i64| Tensor::from_values(&[], [value]);
        for at in [0, 777, 65_535] {
            let values = (0..4).map(|number| scalar(at * (number + 2) + number)).collect();
            far.check(&[scalar(at)], &Expected::Values(values, Tolerance::Exact)).unwrap();
        }
    });
}

/// A kernel that keeps so many values at once that it uses every register, and pages of stack.
fn crowded_assembly(target: Target) -> String {
    let lines = |line: fn(usize) -> String| (0..600).map(line).collect::<String>();
    let reads = lines(|n| format!("let v{n} = x[{n}] * k;"));
    let writes = lines(|n| format!("x[{n}] += v{};", 599 - n));
    let source = format!("pub fn main(x: &mut i64[600], k: i64) {{ {reads} print(k); {writes} }}");
    assembly(&source, target)
}

fn assembly(source: &str, target: Target) -> String {
    let kernel = &compile(Path::new("case.tk"), source).kernels[0].instances[0].kir;
    let text =
        tensor_kernel_compiler::compile(kernel, target, &Options::default(), Stage::Assembly);
    String::from_utf8(text.unwrap()).unwrap().replace('\t', " ")
}

#[test]
fn aarch64_code_keeps_the_rules_of_macos_and_windows() {
    let text = crowded_assembly(Target::Neon);
    assert!(text.contains(" x17,") && text.contains(" x19,"), "it should be short of registers");
    assert!(!text.contains("x18") && !text.contains("w18"), "the system's register is used");
    assert!(
        text.contains("mov x29, sp") || text.contains("add x29, sp"),
        "there is no frame record"
    );
    assert!(text.contains("sub sp, sp, #2048\n str xzr, [sp]"), "the stack is not probed");
}

#[test]
fn a_gpu_can_be_launched_from_either_family() {
    let program = compile(Path::new("case.tk"), "pub fn main(x: f32[N]) -> f32 { sum(x) }");
    let [x86, arm] = [Target::Cuda, Target::CudaFromAarch64].map(|target| {
        let kernel = &program.kernels[0].instances[0].kir;
        let code =
            tensor_kernel_compiler::compile(kernel, target, &Options::default(), Stage::Code);
        let mut code = code.unwrap();
        let ptx = code.split_off(code.windows(8).position(|bytes| bytes == b".version").unwrap());
        (code.chunks(4).any(|word| word == AARCH64_RETURN.to_le_bytes()), ptx)
    });
    let text = |ptx: &[u8]| ptx.split(|&byte| byte == 0).next().unwrap().to_vec();
    assert_eq!((x86.0, arm.0, text(&x86.1)), (false, true, text(&arm.1)));
}

#[test]
fn x86_code_keeps_the_rules_of_windows() {
    let text = crowded_assembly(Target::X86V3);
    assert!(text.contains("sub rsp, 4096\n mov qword ptr [rsp], 0"), "the stack is not probed");
    // A function that calls nothing, and has a little on the stack.
    let leaf =
        "pub fn main(x: f32[4], i: u8) -> f32 { let mut y = x * 2; y[i % 4] = 0; y[i / 64] }";
    let text = assembly(leaf, Target::X86V3);
    assert!(text.contains("[rsp") && !text.contains("[rsp - "), "the red zone is used:\n{text}");
}
