//! Programs that come from files.

use std::fs;

use tempfile::TempDir;
use tensor_kernel_frontend::{Program, compile_file};

use crate::{rendered, result};

/// Writes the files, and compiles the first.
fn compile_files(files: &[(&str, &[u8])]) -> Program {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    compile_file(&folder.path().join(files[0].0))
}

#[test]
fn paths_are_relative_to_the_using_file_and_each_counts_once() {
    let program = compile_files(&[
        ("main.tk", br#"use "lib/a.tk"; use "lib/b.tk"; fn main() -> i64 { a() + B }"#),
        ("lib/a.tk", br#"use "b.tk"; use "../main.tk"; fn a() -> i64 { B * 10 }"#),
        ("lib/b.tk", b"const B = 4;"),
    ]);
    assert_eq!(result(&program), [44]);
    assert_eq!(program.files.len(), 2);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let text = "/// Doc.\nfn main() -> i64 {\n    é + oops\n}\n";
    let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for text in [text, &saved, &text.replace('\n', "\r")] {
        let program = compile_files(&[("main.tk", text.as_bytes())]);
        let position = program.sources.position(program.diagnostics[1].span).unwrap();
        assert_eq!((position.line, position.column), (3, 9));
        assert_eq!(program.kernels[0].header.docs, [" Doc."]);
    }
}

#[test]
fn a_file_that_cannot_be_read_is_the_only_error() {
    let main = br#"use "other.tk"; fn main() -> i64 { from_other(SIZE) }"#;
    let missing = compile_files(&[("main.tk", main)]);
    let utf16 = compile_files(&[("main.tk", main), ("other.tk", b"\xff\xfef\0n\0")]);
    for (program, reason) in [(missing, "other.tk`: "), (utf16, "other.tk`: it is not UTF-8 text")]
    {
        assert_eq!(program.diagnostics.len(), 1, "{}", rendered(&program));
        assert!(program.diagnostics[0].message.contains(reason), "{}", rendered(&program));
        assert!(program.kernels[0].instances.is_empty());
    }
}

#[test]
fn a_rust_file_gives_its_blocks() {
    let source = r##"
        // tensor_kernel! { in a comment }
        const TEXT: &str = r#"tensor_kernel! { in a "text" }"#;
        fn quotes<'a>(_: &'a u8) -> [char; 3] { ['}', '\'', b'"' as char] }
        macro_rules! template { ($name:ident) => { tensor_kernel! { fn $name() {} } } }
        tensor_kernel::tensor_kernel! { use "common.tk"; fn main() -> i64 { SIZE } }
        mod inner { tensor_kernel!(const SIZE = 1; fn other() {}); }
    "##;
    let program = compile_files(&[
        ("src/lib.rs", source.as_bytes()),
        ("Cargo.toml", b""),
        ("common.tk", b"const SIZE = 7;"),
    ]);
    assert_eq!(result(&program), [7]);
    assert_eq!(program.kernels.len(), 2);
}
