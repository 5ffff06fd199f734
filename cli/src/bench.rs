//! `tkc bench`

use std::io::Write;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use tensor_kernel_jit::{Call, Device, Error};
use tensor_kernel_kir::interpret::Argument;

use crate::invocation::Invocation;
use crate::{Processor, operations};

/// Batches this long make reading the clock, or waiting for a GPU, not count.
pub const SHORTEST_BATCH: Duration = Duration::from_micros(50);
const SHORTEST_GPU_BATCH: Duration = Duration::from_millis(5);

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    invocation: Invocation,
    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// What runs the kernel
    #[arg(long, default_value = "cpu")]
    target: Processor,
    /// How long to go on calling it
    #[arg(long, value_name = "MS", default_value = "300")]
    milliseconds: u32,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let threads = self.threads.map_or(0, usize::from);
        rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;
        let (kernel, arguments) = self.invocation.load()?;
        let (budget, mut times) = (Duration::from_millis(self.milliseconds.into()), Vec::new());
        let (start, compile_time, place);
        let results = if self.target == Processor::Cuda {
            let device = Device::cuda(0)?;
            start = Instant::now();
            let jit = Invocation::compile_for_gpu(&kernel)?;
            (compile_time, place) = (start.elapsed(), "on the GPU".to_owned());
            let wait = || device.synchronize();
            jit.repeat(&device, &arguments, |call| {
                sample(call, &wait, SHORTEST_GPU_BATCH, budget, &mut times)
            })?
        } else {
            start = Instant::now();
            let jit = self.invocation.compile(&kernel)?;
            (compile_time, place) =
                (start.elapsed(), format!("threads: {}", rayon::current_num_threads()));
            jit.repeat(&arguments, |call| {
                sample(call, &|| Ok(()), SHORTEST_BATCH, budget, &mut times)
            })?
        };
        times.sort();
        let (best, median) = (times[0], times[times.len() / 2]);
        let written = results.iter().map(|result| result.bytes().len());
        let bytes: usize = arguments.iter().map(bytes).chain(written).sum();
        let rate = bytes as f64 / best.as_secs_f64() / 1e9;
        let arithmetic = match operations::count(&kernel, &arguments) {
            Some(count) if count > 0.0 => {
                format!(", {:.1} GFLOP/s of {count:.3e}", count / best.as_secs_f64() / 1e9)
            }
            _ => String::new(),
        };
        let name = &kernel.name;
        Ok(writeln!(
            std::io::stdout(),
            "{name}: best {best:.2?}, median {median:.2?}, {rate:.1} GB/s{arithmetic} \
             ({place}; compiled in {compile_time:.0?})"
        )?)
    }
}

fn bytes(argument: &Argument) -> usize {
    match argument {
        Argument::Tensor(tensor) => tensor.bytes().len(),
        Argument::List(items) => items.iter().map(bytes).sum(),
    }
}

/// Times calls, in batches that last at least `shortest` up to the end of `wait`.
pub fn sample(
    call: Call<'_>,
    wait: &dyn Fn() -> Result<(), Error>,
    shortest: Duration,
    budget: Duration,
    times: &mut Vec<Duration>,
) -> Result<(), Error> {
    const FEWEST_SAMPLES: usize = 3;
    let (start, mut batch) = (Instant::now(), 1);
    while times.len() < FEWEST_SAMPLES || start.elapsed() < budget {
        let batch_start = Instant::now();
        (0..batch).try_for_each(|_| call())?;
        wait()?;
        match batch_start.elapsed() {
            time if time < shortest => batch *= 2,
            time => times.push(time / batch),
        }
    }
    Ok(())
}
