//! `tkc` from the outside. NumPy wrote the arrays in `data`: each is `arange(6).reshape(2, 3)`.

mod agents;
mod from_c;
mod tuning;

use std::fs;
use std::process::Command;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");
const DOUBLED: &str = "[[0.0, 2.0, 4.0],\n [6.0, 8.0, 10.0]]\n";

/// Runs a command line in the data folder, and gives its output or its error text.
fn tkc(line: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tkc"));
    let output = command.args(line.split(' ')).current_dir(DATA).output().unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("tkc {line}: {output:?}"),
    }
}

#[test]
fn every_form_of_input_gives_the_same_result() {
    for target in ["cpu", "interp"] {
        for inputs in [
            "x=x.npy by=2",
            "x=fortran.npy by=2.0",
            "x=big_endian.npy by=all.npz",
            "all.npz",
            "x=[[0,1,2],[3,4,5.0]] by=2",
        ] {
            assert_eq!(
                tkc(&format!("run kernels.tk {inputs} --target {target}")).unwrap(),
                DOUBLED
            );
        }
    }
}

#[test]
fn both_targets_print_and_fail_alike() {
    for (arguments, expected) in
        [("i=1", "row 1 of [[0.0, 1.0"), ("i=2", "failed at kernels.tk:11")]
    {
        let line = format!("run kernels.tk --kernel row x=x.npy {arguments}");
        let compiled = tkc(&line);
        assert_eq!(compiled, tkc(&format!("{line} --target interp")));
        let (Ok(text) | Err(text)) = compiled;
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn results_are_written_as_numpy_writes_them() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().display();
    tkc(&format!("run kernels.tk x=fortran.npy by=1 -o {out}/y.npy")).unwrap();
    let (ours, numpys) =
        (fs::read(format!("{out}/y.npy")).unwrap(), fs::read(format!("{DATA}/x.npy")).unwrap());
    assert_eq!(ours[ours.len() - 24..], numpys[numpys.len() - 24..]);
    assert_eq!(tkc(&format!("run kernels.tk x={out}/y.npy by=2")).unwrap(), DOUBLED);

    tkc(&format!("run kernels.tk --kernel extremes x=doubles.npy -o {out}/y.npz")).unwrap();
    let reader =
        "pub fn show(result_0: f64, result_1: f64[N]) -> (f64[N], f64) { (result_1, result_0) }";
    fs::write(format!("{out}/show.tk"), reader).unwrap();
    let shown = tkc(&format!("run {out}/show.tk {out}/y.npz")).unwrap();
    assert_eq!(shown, "result_0 =\n[3.0, 4.0, 5.0]\nresult_1 =\n0.0\n");
}

#[test]
fn bad_input_is_named_and_damages_no_output() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().display();
    let whole = fs::read(format!("{DATA}/x.npy")).unwrap();
    fs::write(format!("{out}/cut.npy"), &whole[..whole.len() - 1]).unwrap();
    fs::write(format!("{out}/text.npy"), "1, 2, 3").unwrap();
    fs::write(format!("{out}/y.npy"), "precious").unwrap();
    for (arguments, expected) in [
        ("x=x.npy", "`by: f32`"),
        ("x=x.npy by=2 y=1", "no parameter `y`"),
        ("x=x.npy by=two", "cannot be `two`"),
        ("x=[[1,2],[3]] by=2", "its rows differ in length"),
        ("x=[1,2] by=2", "the brackets should be 2 deep"),
        ("x=[[true]] by=2", "true is not of type f32"),
        ("x=3 by=2", "needs a .npy"),
        ("x=doubles.npy by=2", "doubles.npy holds f64[2, 3]"),
        ("x=absent.npy by=2", "cannot read absent.npy"),
        (&format!("x={out}/cut.npy by=2"), "cut.npy: it is cut off"),
        (&format!("x={out}/text.npy by=2"), "text.npy: it has no valid .npy header"),
        ("--kernel row x=x.npy i=256", "cannot be `256`"),
        ("--kernel row x=x.npy i=5", "kernel `row` failed"),
        ("--kernel extremes x=x.npy", "write a .npz"),
        ("--kernel mian", "`main`, `extremes`, `row`"),
    ] {
        let error = tkc(&format!("run kernels.tk {arguments} -o {out}/y.npy")).unwrap_err();
        assert!(error.contains(expected), "{arguments}: {error}");
    }
    assert_eq!(fs::read(format!("{out}/y.npy")).unwrap(), b"precious");
}

#[test]
fn random_arguments_have_their_shape_and_range_and_can_be_timed() {
    assert_eq!(tkc("run kernels.tk x=1x2:3..3 by=2").unwrap(), "[[6.0, 6.0]]\n");
    let report = tkc("bench kernels.tk x=30x20 by=2 --threads 3 --milliseconds 0").unwrap();
    assert!(report.starts_with("main: best ") && report.contains("threads: 3"), "{report}");
    let error = tkc("bench kernels.tk --kernel row x=2x2 i=9").unwrap_err();
    assert!(error.contains("kernel `row` failed"), "{error}");
}

#[test]
fn every_stage_is_shown() {
    for (stage, expected) in [
        ("ast", "x * by"),
        ("kir", "mul"),
        ("fused", "mul"),
        ("plan", "main"),
        ("mlir", "arith.mulf"),
        ("llvm", "fmul"),
        ("asm --isa baseline", "\tmulss"),
        ("asm --isa v3", "ymm"),
        ("asm --isa v4", "zmm"),
    ] {
        let text = tkc(&format!("emit {stage} kernels.tk --kernel main")).unwrap();
        assert!(text.contains(expected), "{stage}: {text}");
    }
}

#[test]
fn check_shows_the_source_of_each_error_in_a_rust_file() {
    assert_eq!(tkc("check kernels.tk").unwrap(), "");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lib.rs");
    let source = "\u{feff}fn main() {}\r\ntensor_kernel! {\r\n    fn f(x: f32) -> f32 { y }\r\n    \
                  fn g(x: f32[3]) -> f32[4] { x }\r\n}\r\n";
    fs::write(&path, source).unwrap();
    let report = tkc(&format!("check {}", path.display())).unwrap_err();
    for expected in ["lib.rs:3:27", "fn g(x: f32[3]) -> f32[4] { x }", "has 2 errors"] {
        assert!(report.contains(expected), "{report}");
    }
}

#[test]
fn check_gives_each_diagnostic_as_a_line_of_json() {
    let folder = tempfile::tempdir().unwrap();
    let source = "\u{feff}fn f(width: f32) -> f32 {\r\n    /* é */ widht\r\n}\r\n";
    fs::write(folder.path().join("f.tk"), source).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tkc"));
    let command = command.args(["check", "f.tk", "--message-format", "json"]).current_dir(&folder);
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let lines = String::from_utf8(output.stdout).unwrap();
    let mut found =
        lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let error = found.find(|diagnostic| diagnostic["level"] == "error").unwrap();
    let span = serde_json::json!({ "file": "f.tk", "line": 2, "column": 13, "end_line": 2, "end_column": 18 });
    assert_eq!((&error["span"], &error["helps"][0]), (&span, &"did you mean `width`?".into()));
}

#[test]
fn arithmetic_is_counted_where_sizes_decide_it() {
    for (arguments, expected) in [
        ("product a=10x20 b=20x30", Some(12_000.0)),
        ("triangle a=640x640", Some(640.0 * 639.0 / 2.0)),
        ("squares x=50 steps=7", Some(350.0)),
        ("halvings x=100", None),
    ] {
        let report =
            tkc(&format!("bench counted.tk --milliseconds 0 --kernel {arguments}")).unwrap();
        let count = report.split_once("GFLOP/s of ").and_then(|(_, rest)| rest.split(' ').next());
        let error = count
            .zip(expected)
            .map(|(count, expected)| count.parse::<f64>().unwrap() / expected - 1.0);
        assert!(
            count.is_some() == expected.is_some() && error.unwrap_or(0.0).abs() < 0.01,
            "{report}"
        );
    }
}

#[test]
fn the_doctor_tells_a_missing_toolchain_from_a_missing_cache() {
    let examine = |variable, value| {
        let output = Command::new(env!("CARGO_BIN_EXE_tkc"))
            .arg("doctor")
            .env(variable, value)
            .output()
            .unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let (code, report) = examine("TENSOR_KERNEL_CACHE", "");
    assert!(code == Some(0) && report.contains("warning Cache"), "{report}");
    let (code, report) = examine("MLIR_SYS_220_PREFIX", DATA);
    assert!(code == Some(1) && report.contains("error   MLIR"), "{report}");
}

#[test]
fn completions_name_the_options() {
    assert!(tkc("completions bash").unwrap().contains("--message-format"));
}
