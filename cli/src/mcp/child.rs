//! Runs `tkc` on an agent's source in a process of its own, within limits.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rlimit::Resource;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::Answer;

/// What the source is saved as, in a temporary folder.
pub const FILE: &str = "source.tk";

const MOST_OUTPUT: u64 = 64 << 10;
/// This includes the stacks that the compiler reserves.
const MOST_MEMORY: u64 = 4 << 30;

pub async fn tkc(source: &str, words: &[String], limit: Duration) -> Answer {
    match tokio::time::timeout(limit, run(source, words)).await {
        Ok(answer) => answer.map_err(|error| format!("{error:#}")),
        Err(_) => Err(format!("stopped at the time limit of {limit:?}")),
    }
}

async fn run(source: &str, words: &[String]) -> Result<String> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join(FILE), source)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(words).current_dir(&folder).env("NO_COLOR", "1").kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let most = Resource::DATA.get()?.0.min(MOST_MEMORY);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Resource::DATA.set(most, most)) };
    let mut child = command.spawn().context("cannot start the compiler with these arguments")?;

    let (output, errors) = (beginning(child.stdout.take()), beginning(child.stderr.take()));
    let (output, errors, status) = tokio::try_join!(output, errors, child.wait())?;
    if status.code().is_none() {
        bail!("{errors}{output}the compiler's process ended with {status}");
    }
    ensure!(status.success(), "{output}{errors}");
    Ok(errors + &output)
}

/// Reads to the end, and keeps what an agent has room for.
async fn beginning(stream: Option<impl AsyncRead + Unpin>) -> std::io::Result<String> {
    let (mut stream, mut bytes) = (stream.expect("the stream is piped"), Vec::new());
    (&mut stream).take(MOST_OUTPUT).read_to_end(&mut bytes).await?;
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    let rest = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    if rest > 0 {
        text += &format!("\n[{rest} more bytes are left out]\n");
    }
    Ok(text)
}
