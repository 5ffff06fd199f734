//! `tkc mcp`, through the protocol's own client.

use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;
use rmcp::transport::TokioChildProcess;
use serde_json::{Value, json};
use tokio::process::Command;

const SCALE: &str = "fn scale(x: f32[M, N], by: f32) -> f32[M, N] { x * by }";
const ENDLESS: &str = "fn main(n: i64) { loop { print(n); } }";
const GREEDY: &str = "fn main(n: usize) -> f32[n] { ones([n]) }";

#[tokio::test]
async fn an_agent_reads_checks_and_runs() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tkc"));
    command.arg("mcp").current_dir(&folder).env("TMPDIR", folder.path());
    let client = ().serve(TokioChildProcess::new(command).unwrap()).await.unwrap();
    assert_eq!(client.list_all_tools().await.unwrap().len(), 5);

    let run = |source, arguments: Value| json!({ "source": source, "arguments": arguments });
    for (tool, arguments, expected) in [
        ("search_manual", json!({ "query": "ULP of gelu" }), Ok("### Accuracy")),
        ("search_manual", json!({ "query": "zebra" }), Err("no section mentions `zebra`")),
        ("read_manual", json!({}), Ok("library: ")),
        ("read_manual", json!({ "page": "rust", "section": "threads" }), Ok("rayon")),
        ("read_manual", json!({ "page": "ruts" }), Err("the contents are")),
        ("check", json!({ "source": SCALE }), Ok("No errors.")),
        ("check", json!({ "source": "fn f(x: f32[3]) -> f32[4] { x }" }), Err("source.tk:1:")),
        ("emit", json!({ "source": SCALE, "stage": "plan" }), Ok("lanes")),
        ("emit", json!({ "source": SCALE, "stage": "obj" }), Err("-o NAME.o")),
        (
            "run",
            json!({ "source": ENDLESS, "arguments": { "n": 1 }, "seconds": 0.5 }),
            Err("time limit"),
        ),
        ("run", run(GREEDY, json!({ "n": 2_000_000_000 })), Err("cannot allocate")),
        ("run", run(SCALE, json!({ "x": [[1, 2.5]], "by": -2 })), Ok("[[-2.0, -5.0]]")),
        ("run", run(SCALE, json!({ "x": "2x1:3..3", "by": 1 })), Ok("[[3.0],\n [3.0]]")),
        ("run", run(SCALE, json!({ "x": [[1]] })), Err("`by: f32`")),
    ] {
        let request =
            CallToolRequestParams::new(tool).with_arguments(arguments.as_object().unwrap().clone());
        let answer = client.call_tool(request).await.unwrap();
        let (text, Ok(part) | Err(part)) = (&answer.content[0].as_text().unwrap().text, expected);
        let is_error = answer.is_error == Some(true);
        assert!(is_error == expected.is_err() && text.contains(part), "{tool} {arguments}: {text}");
    }
    client.cancel().await.unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
