//! The language of tensor-kernel, from tokens to KIR.
//!
//! [`ast`] is what the parser makes. The checker walks it once for each kernel, inlining every call
//! and emitting KIR as it goes. Most library functions are written in the language, under `library/`.

mod check;
mod diagnostic;
mod element;
mod library;
pub mod limits;
mod load;
mod program;
mod source;
mod syntax;

use std::path::Path;

pub use diagnostic::{Diagnostic, Label, Severity};
pub use element::Element;
pub use library::public_names as library_functions;
pub use program::*;
pub use source::{Position, Sources, Span};
pub use syntax::ast;
pub use syntax::import::MacroSpans;
pub use syntax::lex::is_name;

/// Enough for the deepest program within the limits, unoptimised. Only what is used is touched.
const STACK_BYTES: usize = 256 << 20;

/// Checks the input of `tensor_kernel!`. The path of a `use` starts at `crate_root`.
pub fn compile_macro(input: proc_macro2::TokenStream, crate_root: &Path) -> (Program, MacroSpans) {
    let (tokens, sources, spans) = syntax::import::import(input);
    let program = isolated(|program| {
        program.sources = sources;
        program.sources.root = crate_root.to_owned();
        let items = syntax::parse::parse(&tokens, &mut program.diagnostics);
        let unit = program.follow_uses(items, crate_root, None);
        check::check(&unit, program);
    });
    (program, spans)
}

/// Checks a `.tk` file, or each `tensor_kernel!` block of a `.rs` file.
pub fn compile_file(path: &Path) -> Program {
    load::read(path).map_or_else(|error| unreadable(path, &error), |text| compile_text(path, &text))
}

/// Checks `text` as if it were the contents of the file `path`.
pub fn compile_text(path: &Path, text: &str) -> Program {
    isolated(|program| {
        let base = load::base_folder(path);
        for items in program.parse_text(path, text) {
            let unit = program.follow_uses(items, &base, Some(path));
            check::check(&unit, program);
        }
    })
}

/// The syntax tree of a file, printed as source. The program holds only the syntax errors.
pub fn print_file(path: &Path) -> (String, Program) {
    load::read(path).map_or_else(
        |error| (String::new(), unreadable(path, &error)),
        |text| print_text(path, &text),
    )
}

/// As [`print_file`], for a file whose contents are `text`.
pub fn print_text(path: &Path, text: &str) -> (String, Program) {
    let mut printed = String::new();
    let program = isolated(|program| {
        let items = program.parse_text(path, text).into_iter().flatten();
        printed = items.map(|item| format!("{item}\n")).collect::<Vec<_>>().join("\n");
    });
    (printed, program)
}

/// As [`print_text`], for text that is one expression.
pub fn print_expression(text: &str) -> (String, Program) {
    print_part("<expression>", text, syntax::parse::expression)
}

/// As [`print_text`], for text that is one type.
pub fn print_type(text: &str) -> (String, Program) {
    print_part("<type>", text, syntax::parse::ty)
}

fn print_part<T: ToString>(
    name: &str,
    text: &str,
    parse: fn(&[syntax::token::Token], &mut Vec<Diagnostic>) -> diagnostic::Fallible<T>,
) -> (String, Program) {
    let mut printed = String::new();
    let program = isolated(|program| {
        let tokens = program.lex_file(Path::new(name), text, Span::default());
        match tokens.map(|tokens| parse(&tokens, &mut program.diagnostics)) {
            Some(Ok(part)) => printed = part.to_string(),
            Some(Err(error)) => program.diagnostics.push(*error),
            None => {}
        }
    });
    (printed, program)
}

fn unreadable(path: &Path, error: &std::io::Error) -> Program {
    Program {
        diagnostics: vec![load::unreadable(path, error, Span::default())],
        ..Program::default()
    }
}

/// Fills a program on a thread with a large stack, where a fault of ours becomes an error.
fn isolated(fill: impl FnOnce(&mut Program) + Send) -> Program {
    let mut program = Program::default();
    let fault = std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("tensor-kernel".into()).stack_size(STACK_BYTES);
        match thread.spawn_scoped(scope, || fill(&mut program)) {
            Ok(worker) => {
                worker.join().err().map(|_| "the checker panicked; please report this".to_owned())
            }
            Err(error) => Some(format!("cannot start a thread: {error}")),
        }
    });
    let fault =
        fault.map(|reason| Diagnostic::error(Span::default(), format!("internal error: {reason}")));
    program.diagnostics.extend(fault);
    diagnostic::tidy(&mut program.diagnostics);
    program
}
