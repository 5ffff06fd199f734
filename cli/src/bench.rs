//! `tkc bench`

use std::io::Write;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use tensor_kernel_jit::{Call, Error};
use tensor_kernel_kir::interpret::Argument;

use crate::invocation::Invocation;

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    invocation: Invocation,
    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// How long to go on calling it
    #[arg(long, value_name = "MS", default_value = "300")]
    milliseconds: u32,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let threads = self.threads.map_or(0, usize::from);
        rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;
        let (kernel, arguments) = self.invocation.load()?;
        let start = Instant::now();
        let jit = self.invocation.compile(&kernel)?;
        let compile_time = start.elapsed();

        let (budget, mut times) = (Duration::from_millis(self.milliseconds.into()), Vec::new());
        let results = jit.repeat(&arguments, |call| sample(call, budget, &mut times))?;
        times.sort();
        let (best, median) = (times[0], times[times.len() / 2]);
        let written = results.iter().map(|result| result.bytes().len());
        let bytes: usize = arguments.iter().map(bytes).chain(written).sum();
        let rate = bytes as f64 / best.as_secs_f64() / 1e9;
        let (name, threads) = (&kernel.name, rayon::current_num_threads());
        Ok(writeln!(
            std::io::stdout(),
            "{name}: best {best:.2?}, median {median:.2?}, {rate:.1} GB/s \
             (threads: {threads}; compiled in {compile_time:.0?})"
        )?)
    }
}

fn bytes(argument: &Argument) -> usize {
    match argument {
        Argument::Tensor(tensor) => tensor.bytes().len(),
        Argument::List(items) => items.iter().map(bytes).sum(),
    }
}

/// Times calls, in batches long enough that reading the clock does not count.
fn sample(call: Call<'_>, budget: Duration, times: &mut Vec<Duration>) -> Result<(), Error> {
    const SHORTEST_BATCH: Duration = Duration::from_micros(50);
    const FEWEST_SAMPLES: usize = 3;
    let (start, mut batch) = (Instant::now(), 1);
    while times.len() < FEWEST_SAMPLES || start.elapsed() < budget {
        let batch_start = Instant::now();
        (0..batch).try_for_each(|_| call())?;
        match batch_start.elapsed() {
            time if time < SHORTEST_BATCH => batch *= 2,
            time => times.push(time / batch),
        }
    }
    Ok(())
}
