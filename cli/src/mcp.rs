//! `tkc mcp`: the manual and the compiler, as tools of the Model Context Protocol.

mod child;
mod manual;

use std::collections::BTreeMap;
use std::time::Duration;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::schemars::{self, JsonSchema};
use rmcp::{ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use serde::Deserialize;

use self::child::{FILE, tkc};
use crate::arguments::unquoted;

const USUAL_SECONDS: f64 = 20.0;
const MOST_SECONDS: f64 = 120.0;
const USUAL_LIMIT: Duration = Duration::from_secs(USUAL_SECONDS as u64);

/// What a tool found, or why it failed. The agent reads either.
type Answer = Result<String, String>;

pub fn serve() -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        Server.serve(rmcp::transport::stdio()).await?.waiting().await?;
        Ok(())
    })
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// A few words, such as "softmax axis".
    query: String,
}

#[derive(Deserialize, JsonSchema)]
struct Reading {
    /// The page, such as "language" or "library". Without it, the contents are listed.
    page: Option<String>,
    /// One heading of the page. Without it, the whole page is given.
    section: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Source {
    /// What would stand inside `tensor_kernel! { .. }`.
    source: String,
}

#[derive(Deserialize, JsonSchema)]
struct Emission {
    #[serde(flatten)]
    source: Source,
    /// One of ast, kir, fused, plan, mlir, llvm and asm.
    stage: String,
    /// Show only this kernel.
    kernel: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Invocation {
    #[serde(flatten)]
    source: Source,
    /// The kernel to run; by default the only one, or else `main`.
    kernel: Option<String>,
    /// Each parameter by name: a number, a boolean, nested lists, or a shape such as "100x50" for
    /// random elements. A struct is given field by field, as "layer.w".
    #[serde(default)]
    arguments: BTreeMap<String, serde_json::Value>,
    /// The time limit in seconds, at most 120; by default 20.
    seconds: Option<f64>,
}

fn kernel_option(kernel: Option<String>) -> Option<String> {
    kernel.map(|name| format!("--kernel={name}"))
}

#[derive(Clone)]
struct Server;

#[tool_router]
impl Server {
    /// Finds the sections of tensor-kernel's manual that best match some words.
    #[tool(annotations(read_only_hint = true))]
    fn search_manual(Parameters(Search { query }): Parameters<Search>) -> Answer {
        manual::search(&query)
    }

    /// Gives a page of the manual, one section of it, or the contents.
    #[tool(annotations(read_only_hint = true))]
    fn read_manual(Parameters(Reading { page, section }): Parameters<Reading>) -> Answer {
        page.map_or_else(|| Ok(manual::contents()), |page| manual::read(&page, section.as_deref()))
    }

    /// Reports every error and warning in some kernels, with source lines and ways to fix them.
    #[tool(annotations(read_only_hint = true))]
    async fn check(Parameters(Source { source }): Parameters<Source>) -> Answer {
        let warnings = tkc(&source, &["check".into(), FILE.into()], USUAL_LIMIT).await?;
        Ok(warnings + "No errors.")
    }

    /// Shows a stage of compilation. `plan` says what is fused, stored, vectorised and threaded.
    #[tool(annotations(read_only_hint = true))]
    async fn emit(Parameters(request): Parameters<Emission>) -> Answer {
        let mut words = vec!["emit".to_owned()];
        words.extend(kernel_option(request.kernel));
        words.extend(["--".into(), request.stage, FILE.into()]);
        tkc(&request.source.source, &words, USUAL_LIMIT).await
    }

    /// Compiles a kernel, runs it on small inputs, and gives its results and what it printed.
    #[tool(annotations(read_only_hint = true))]
    async fn run(Parameters(request): Parameters<Invocation>) -> Answer {
        let seconds = request.seconds.unwrap_or(USUAL_SECONDS);
        if !(seconds > 0.0 && seconds <= MOST_SECONDS) {
            return Err(format!("`seconds` must be above 0 and at most {MOST_SECONDS}"));
        }
        let mut words = vec!["run".to_owned()];
        words.extend(kernel_option(request.kernel));
        words.extend(["--".into(), FILE.into()]);
        words.extend(
            request.arguments.iter().map(|(name, value)| format!("{name}={}", unquoted(value))),
        );
        tkc(&request.source.source, &words, Duration::from_secs_f64(seconds)).await
    }
}

#[tool_handler(
    name = "tensor-kernel",
    instructions = "tensor-kernel compiles tensor mathematics that is written inside a Rust macro. \
                    Read the manual's `language` page before writing a kernel, then check and run it."
)]
impl ServerHandler for Server {}
