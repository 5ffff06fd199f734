//! `tkc check`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use tensor_kernel_frontend::{Diagnostic, Sources, Span};

use crate::source;

#[derive(Args)]
pub struct Check {
    /// The program
    file: PathBuf,
    /// How to report
    #[arg(long, value_name = "FORMAT", default_value = "human")]
    message_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// With source lines, on standard error
    Human,
    /// One JSON object to a line, on standard output
    Json,
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let program = tensor_kernel_frontend::compile_file(&self.file);
        if let Format::Human = self.message_format {
            return source::accept(&self.file, program).map(drop);
        }
        for diagnostic in &program.diagnostics {
            writeln!(std::io::stdout(), "{}", to_json(diagnostic, &program.sources))?;
        }
        source::without_errors(&self.file, program).map(drop)
    }
}

fn to_json(diagnostic: &Diagnostic, sources: &Sources) -> Value {
    let place = |span: Span| {
        let (start, end) = sources.position(span).zip(sources.position(span.after()))?;
        Some(json!({
            "file": &*start.path,
            "line": start.line,
            "column": start.column,
            "end_line": end.line,
            "end_column": end.column,
        }))
    };
    let labels = diagnostic.labels.iter();
    let labels = labels.map(|label| json!({ "message": label.message, "span": place(label.span) }));
    json!({
        "level": if diagnostic.is_error() { "error" } else { "warning" },
        "message": diagnostic.message,
        "span": place(diagnostic.span),
        "labels": labels.collect::<Vec<_>>(),
        "notes": diagnostic.notes,
        "helps": diagnostic.helps,
        "rendered": diagnostic.render(sources, false),
    })
}
