//! What wins depends on timing, so these tests record their own winners.

use std::fs;
use std::path::Path;

use tensor_kernel_compiler::{Choices, TUNING_FILE, Target, Tuning, Winner};

use crate::tkc;

const PRODUCT: &str = "pub fn product(a: f32[M, K], b: f32[K, N]) -> f32[M, N] { a @ b }";

/// Writes the program, and a tuning file that changes its register tile for AVX2.
fn tuned_product(folder: &Path) -> String {
    fs::write(folder.join("p.tk"), PRODUCT).unwrap();
    let program = tensor_kernel_frontend::compile_file(&folder.join("p.tk"));
    let winner = Winner {
        kernel: &program.kernels[0].instances[0].kir,
        source: "p.tk",
        target: Target::X86V3,
        choices: Choices::from([("register_tile (6, 2)".into(), "(3, 4)".into())]),
        measured: "\"quoted\"\nand broken".into(),
    };
    let mut tuning = Tuning::default();
    assert!(tuning.record(winner).unwrap());
    fs::write(folder.join(TUNING_FILE), tuning.to_string()).unwrap();
    tuning.to_string()
}

#[test]
fn an_entry_is_used_only_while_it_fits() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, saved) = (folder.path(), tuned_product(folder.path()));
    let is_tuned = |source: &str, tuning: &str, isa: &str| {
        fs::write(folder.join("p.tk"), source).unwrap();
        fs::write(folder.join(TUNING_FILE), tuning).unwrap();
        let line = format!("emit plan {}/p.tk --isa {isa}", folder.display());
        tkc(&line).unwrap() != tkc(&format!("{line} --untuned")).unwrap()
    };
    assert!(is_tuned(PRODUCT, &saved, "v3"));
    let from_windows = format!("\u{feff}{}", saved.replace('\n', "\r\n"));
    assert!(is_tuned(&format!("// Moved.\n{PRODUCT}"), &from_windows, "v3"));

    assert!(!is_tuned(PRODUCT, &saved, "v4"));
    assert!(!is_tuned(&PRODUCT.replace("a @ b", "relu(a @ b)"), &saved, "v3"));
    for (old, new) in
        [("planner = \"", "planner = \"0"), ("version = 1", "version = 2"), ("(3, 4)", "(0, 99)")]
    {
        assert!(!is_tuned(PRODUCT, &saved.replace(old, new), "v3"), "{new}");
    }
}

#[test]
fn a_search_keeps_the_rest_of_the_file_and_never_spoils_one() {
    let folder = tempfile::tempdir().unwrap();
    let (path, saved) = (folder.path().join(TUNING_FILE), tuned_product(folder.path()));
    let line = format!("tune kernels.tk x=40x50 by=2 --seconds 1 --tuning {}", path.display());
    let annotated = format!("# Ours.\n{saved}");
    fs::write(&path, &annotated).unwrap();
    let report = tkc(&line).unwrap();
    assert!(report.starts_with("main: ") && report.contains(" tried)"), "{report}");
    assert!(fs::read_to_string(&path).unwrap().starts_with(&annotated));

    for (text, expected) in [
        (saved.replace("version = 1", "version = 2"), "later release"),
        (saved.replace("meaning =", "meanin ="), "`meaning` is missing"),
        (format!("<<<<<<< HEAD\n{saved}"), "line 1"),
    ] {
        fs::write(&path, &text).unwrap();
        let error = tkc(&line).unwrap_err();
        assert!(error.contains(expected), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

/// The first release wrote this file. Never regenerate it: its entry may lapse, but it must open.
#[test]
fn a_file_of_version_1_opens() {
    let line = "run kernels.tk x=x.npy by=2 --tuning tuning-version-1.toml";
    assert_eq!(tkc(line).unwrap(), crate::DOUBLED);
}
