//! `tkc doctor`

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tensor_kernel_compiler::Cache;
use tensor_kernel_host::InstructionSet;
use tensor_kernel_jit::{Jit, Options};
use tensor_kernel_kir::interpret::Tensor;

/// What to call a check, whether kernels need it to pass, and what it finds.
type Examination = (&'static str, bool, fn() -> Result<String>);

const EXAMINATIONS: [Examination; 7] = [
    ("Rust", true, rust),
    ("MLIR", true, mlir),
    ("Compiler", true, compiler),
    ("Processor", true, processor),
    ("Cache", false, cache),
    ("Huge pages", false, huge_pages),
    ("GPU", false, gpu),
];

pub fn execute() -> Result<()> {
    let mut failures = Vec::new();
    for (name, is_needed, examine) in EXAMINATIONS {
        let (verdict, text) = match examine() {
            Ok(text) => ("ok", text),
            Err(error) if is_needed => {
                failures.push(name);
                ("error", format!("{error:#}"))
            }
            Err(error) => ("warning", format!("{error:#}")),
        };
        writeln!(
            std::io::stdout(),
            "{verdict:8}{name:12}{}",
            text.replace('\n', &format!("\n{:20}", ""))
        )?;
    }
    ensure!(
        failures.is_empty(),
        "crates with kernels cannot be built here: {}",
        failures.join(", ")
    );
    Ok(())
}

fn rust() -> Result<String> {
    const OLDEST: &str = env!("CARGO_PKG_RUST_VERSION");
    let numbers =
        |text: &str| text.split('.').map_while(|part| part.parse().ok()).collect::<Vec<u32>>();
    let output = Command::new("rustc").arg("--version").output().context("cannot run rustc")?;
    ensure!(output.status.success(), "rustc --version failed");
    let line = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    let version = line.split(' ').nth(1).unwrap_or_default();
    ensure!(numbers(version) >= numbers(OLDEST), "found {line}, but {OLDEST} or later is needed");
    Ok(line)
}

fn mlir() -> Result<String> {
    tensor_kernel_toolchain::find_mlir().map_err(anyhow::Error::msg)
}

fn compiler() -> Result<String> {
    let source = "fn total(x: i64[N]) -> i64 { sum(x * x) }";
    let program = tensor_kernel_frontend::compile_text(Path::new("doctor.tk"), source);
    let kernel = &crate::source::kernel(&program, "total")?.instances[0].kir;
    let (x, squares) = (Tensor::from_values(&[1000], 0..1000_i64), (0..1000_i64).map(|x| x * x));
    let (arguments, expected) = ([x.into()], [Tensor::from_values(&[], [squares.sum::<i64>()])]);
    for &target in tensor_kernel_jit::targets() {
        let results = Jit::compile(kernel, target, &Options::default())?.run(&arguments, &())?;
        ensure!(results == expected, "the code for {target:?} gave a wrong result");
    }
    Ok("compiled a kernel, and ran each variant that this processor can".to_owned())
}

fn processor() -> Result<String> {
    let name = |set| match set {
        InstructionSet::Baseline => "baseline",
        InstructionSet::V3 => "v3 (AVX2)",
        InstructionSet::V4 => "v4 (AVX-512)",
        InstructionSet::V4Vnni => "v4 (AVX-512, with VNNI)",
    };
    let (supported, chosen) = (name(InstructionSet::supported()), name(InstructionSet::chosen()));
    Ok(format!("has {supported}, and runs {chosen}; threads: {}", rayon::current_num_threads()))
}

fn cache() -> Result<String> {
    let cache =
        Cache::from_environment().context("there is none, so every build compiles every kernel")?;
    let folder = cache.folder();
    let written = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(folder.display().to_string())
}

fn gpu() -> Result<String> {
    tensor_kernel_jit::Device::cuda(0)?;
    Ok("opened the first CUDA device".to_owned())
}

fn huge_pages() -> Result<String> {
    const SETTING: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
    let setting = fs::read_to_string(SETTING).with_context(|| format!("cannot read {SETTING}"))?;
    ensure!(!setting.contains("[never]"), "they are off in {SETTING}, which slows large results");
    Ok("available".to_owned())
}
