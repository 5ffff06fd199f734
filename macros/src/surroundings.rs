//! Finds out whether the tool that expands the macro has any use for machine code.

use std::env;

/// True only on positive evidence that nothing will be linked: an editor, rustdoc, or a compiler
/// that was asked for metadata alone, as by `cargo check`.
pub(crate) fn wants_signatures_only() -> bool {
    let program = env::current_exe().unwrap_or_default();
    let program = program.file_stem().unwrap_or_default().to_string_lossy();
    let arguments = env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    program.starts_with("rust-analyzer") || program == "rustdoc" || emits_metadata_only(arguments)
}

fn emits_metadata_only(mut arguments: impl Iterator<Item = String>) -> bool {
    let mut lists = Vec::new();
    while let Some(argument) = arguments.next() {
        if argument == "--emit" {
            lists.extend(arguments.next());
        } else if let Some(list) = argument.strip_prefix("--emit=") {
            lists.push(list.to_owned());
        } else if argument.starts_with('@') {
            // A file of further arguments, which may ask for anything.
            return false;
        }
    }
    let mut outputs = lists.iter().flat_map(|list| list.split(','));
    !lists.is_empty()
        && outputs.all(|output| matches!(output.split('=').next(), Some("metadata" | "dep-info")))
}

#[cfg(test)]
mod tests {
    use super::emits_metadata_only;

    #[test]
    fn only_a_request_for_metadata_alone_skips_code() {
        for (line, expected) in [
            ("rustc --emit=dep-info,metadata lib.rs", true),
            ("rustc --emit metadata=out.rmeta lib.rs", true),
            ("rustc --emit=dep-info,metadata,link lib.rs", false),
            ("rustc --emit=metadata --emit asm lib.rs", false),
            ("rustc --emit=metadata @more", false),
            ("rustc lib.rs", false),
        ] {
            assert_eq!(emits_metadata_only(line.split(' ').map(String::from)), expected, "{line}");
        }
    }
}
