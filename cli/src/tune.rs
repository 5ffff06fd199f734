//! `tkc tune`

mod results;
mod search;

use std::fs::File;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Error, Result, ensure};
use clap::Args;
use tensor_kernel_compiler::{Choices, Tuning, Winner};
use tensor_kernel_kir::Kernel;
use tensor_kernel_kir::interpret::Argument;

use self::search::Search;
use crate::files;
use crate::invocation::Invocation;

#[derive(Args)]
pub struct Tune {
    #[command(flatten)]
    invocation: Invocation,
    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// How long to search for
    #[arg(long, value_name = "S", default_value = "30")]
    seconds: u32,
}

impl Tune {
    pub fn execute(self) -> Result<()> {
        let Self { invocation, threads, seconds } = &self;
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads.map_or(0, usize::from))
            .build_global()?;
        let (kernel, arguments) = invocation.load()?;
        let (name, target) = (&kernel.name, invocation.target()?);
        let prints = kernel.sites.iter().any(|site| site.kind.is_none());
        ensure!(!prints, "`{name}` prints, which would be all that is timed");

        let path = invocation.tuning.path(&invocation.file)?;
        read_to_change(&path)?;
        let earlier = invocation.options(&kernel, target)?.choices;
        let budget = Duration::from_secs((*seconds).into());
        let outcome = Search::new(&kernel, &arguments, target, budget)?.run(earlier)?;

        let (usual, tuned) = (outcome.usual, outcome.tuned);
        let measured = format!(
            "{usual:.2?} to {tuned:.2?} with {}; threads: {}",
            sizes(&kernel, &arguments),
            rayon::current_num_threads()
        );
        let verdict = match outcome.choices.is_empty() {
            true => format!("the usual schedule stays, at {usual:.2?}"),
            false => format!(
                "{:.2}x as fast, from {usual:.2?} to {tuned:.2?}, with {}",
                usual.div_duration_f64(tuned),
                listed(&outcome.choices)
            ),
        };
        let (source, choices) = (source_name(&invocation.file, &path), outcome.choices);
        let saved = save(
            Winner { kernel: &kernel, source: &source, target, choices, measured },
            &path,
            &invocation.file,
        );
        // The outcome is shown even if it cannot be saved.
        writeln!(std::io::stdout(), "{name}: {verdict} ({} tried)", outcome.tried)?;
        if saved? {
            writeln!(std::io::stdout(), "wrote {}", path.display())?;
        }
        Ok(())
    }
}

fn read_to_change(path: &Path) -> Result<Tuning> {
    let tuning = Tuning::read(path).map_err(Error::msg)?;
    tuning.check_writable().map_err(Error::msg)?;
    Ok(tuning)
}

/// Says whether the file needed changing.
fn save(winner: Winner, path: &Path, program: &Path) -> Result<bool> {
    // It may have been edited during the search.
    let (mut tuning, is_new) = (read_to_change(path)?, !path.exists());
    if !tuning.record(winner)? {
        return Ok(false);
    }
    files::write(path, tuning.to_string().as_bytes())?;
    // Cargo cannot watch for a file to appear, so make it rebuild the program.
    if is_new && File::open(program).and_then(|file| file.set_modified(SystemTime::now())).is_err()
    {
        eprintln!("note: Cargo will see the new file when it next rebuilds the crate");
    }
    Ok(true)
}

fn listed(choices: &Choices) -> String {
    let each: Vec<_> = choices.iter().map(|(key, value)| format!("{key} -> {value}")).collect();
    each.join(", ")
}

fn sizes(kernel: &Kernel, arguments: &[Argument]) -> String {
    fn size(argument: &Argument) -> String {
        match argument {
            Argument::List(items) => format!("{} items", items.len()),
            Argument::Tensor(tensor) if tensor.shape().is_empty() => tensor.get(0).to_string(),
            Argument::Tensor(tensor) => {
                tensor.shape().iter().map(usize::to_string).collect::<Vec<_>>().join("x")
            }
        }
    }
    let params = kernel.params.iter().zip(arguments);
    let each: Vec<_> =
        params.map(|(param, given)| format!("{}={}", param.name, size(given))).collect();
    each.join(" ")
}

/// The program's path from the tuning file's folder, or its name if it lies elsewhere.
fn source_name(program: &Path, tuning: &Path) -> String {
    let relative = || {
        let folder = std::path::absolute(tuning).ok()?.parent()?.canonicalize().ok()?;
        Some(program.canonicalize().ok()?.strip_prefix(folder).ok()?.to_owned())
    };
    let name = relative().unwrap_or_else(|| program.file_name().unwrap_or_default().into());
    name.to_string_lossy().into_owned()
}
