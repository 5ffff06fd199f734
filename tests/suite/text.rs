//! KIR's text form reads back, for every program in the repository.

use std::path::Path;

use tensor_kernel_kir::{Kernel, Value};
use tensor_kernel_plan::{Target, fused};

use crate::harness::compile;

const FOLDERS: [&str; 4] =
    ["programs", "schedules", "../frontend/tests/programs", "../benches/kernels"];

fn kernels(folder: &str) -> Vec<Kernel> {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
    let mut paths: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let programs = paths.iter().map(|path| compile(path, &std::fs::read_to_string(path).unwrap()));
    let instances = programs.flat_map(|program| program.kernels).flat_map(|k| k.instances);
    instances.map(|instance| instance.kir).collect()
}

fn assert_reads_back(kernel: &Kernel) {
    let text = format!("{kernel:#}");
    let read: Kernel = text.parse().unwrap_or_else(|error| panic!("{error}\n{text}"));
    let parts = |k: &Kernel| (k.name.clone(), k.params.clone(), k.sites.clone(), k.externs.clone());
    assert!(parts(&read) == parts(kernel) && read.body == kernel.body, "{text}");
    let mut defined: Vec<Value> = Vec::new();
    kernel.body.walk(&mut |inst| {
        defined.extend(&inst.results);
        defined.extend(inst.op.regions().into_iter().flat_map(|region| &region.params));
    });
    for value in defined {
        let facts = |k: &Kernel| (k.ty(value).clone(), k.reshapes.contains(&value));
        assert_eq!(facts(&read), facts(kernel), "{value} of\n{text}");
    }
}

#[test]
fn every_program_reads_back() {
    let kernels: Vec<_> = FOLDERS.into_iter().flat_map(kernels).collect();
    assert!(kernels.len() > 300, "only {} kernels were found", kernels.len());
    kernels.iter().for_each(assert_reads_back);
}

/// Fusion makes operations that no source has.
#[test]
fn fused_programs_read_back() {
    for kernel in kernels("schedules").iter().filter(|kernel| kernel.types.len() < 150) {
        assert_reads_back(&fused(kernel, Target::X86V4));
    }
}

#[test]
fn messages_and_odd_constants_read_back_however_the_text_is_saved() {
    let source = r#"pub fn größe(x: f16[N], n: i64) -> (f16[N], f32, i64) {
        assert(n > -9223372036854775807, "a \"quote\", a \\, {f32} and\n\u{7}\t// line 3");
        print("x = ", x);
        (x * 0.1 + 65504.0, -NAN + 1e-45 * INF, n / 3 - 9223372036854775807)
    }"#;
    let kernel = &compile(Path::new("a \"b\".tk"), source).kernels[0].instances[0].kir;
    assert_reads_back(kernel);
    let saved = format!("\u{feff}{}", kernel.to_string().replace('\n', "\r\n"));
    assert_eq!(saved.parse::<Kernel>().unwrap().to_string(), kernel.to_string());
}

#[test]
fn damaged_text_is_an_error_or_a_valid_kernel() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for kernel in kernels("programs").iter().filter(|kernel| kernel.types.len() < 60) {
        let text = format!("{kernel:#}");
        for _ in 0..8 {
            let mut words: Vec<_> = text.split_inclusive([' ', '\n', '[', '(']).collect();
            let (at, other) = (random.usize(..words.len()), random.usize(..words.len()));
            match random.u8(..3) {
                0 => words.truncate(at),
                1 => words[at] = "",
                _ => words[at] = words[other],
            }
            match words.concat().parse::<Kernel>() {
                Ok(read) => assert_reads_back(&read),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 300, "only {refused} were refused");

    let error = |body: &str| format!("kernel f() {{\n{body}").parse::<Kernel>().unwrap_err();
    for (body, expected) in [
        ("%0: u8 = 256", "line 2: expected an operation, or a constant of type u8, found `256`"),
        ("%4000000000: u8 = 1", "values must be numbered below"),
        ("%0: i64 = index (%1 + 1) * (%2 + 1)", "must be multiplied out"),
        (&"if %0 {".repeat(100_000), "nesting is deeper"),
        (&format!("%0: i64 = index {}", "(".repeat(100_000)), "nesting is deeper"),
        ("yield %0 }\nsite 0: shape()", "%0 is not visible"),
    ] {
        assert!(error(body).to_string().contains(expected), "{}", error(body));
    }
}
