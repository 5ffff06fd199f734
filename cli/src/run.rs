//! `tkc run`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use tensor_kernel_host::{print_line, tensor_text};
use tensor_kernel_jit::Device;
use tensor_kernel_kir::interpret::{self, Argument, Stop, Tensor};
use tensor_kernel_kir::{Kernel, Site};

use crate::files::has_extension;
use crate::invocation::Invocation;
use crate::source::quoted;
use crate::{files, npy};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    invocation: Invocation,
    /// Write the results to this .npy or .npz file instead of printing them
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// What runs the kernel
    #[arg(long, default_value = "cpu")]
    target: Engine,
}

#[derive(Clone, Copy, ValueEnum)]
enum Engine {
    /// Compiled code
    Cpu,
    /// Compiled code, on the first NVIDIA GPU
    Cuda,
    /// The reference interpreter, which is slow
    Interp,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let (kernel, arguments) = self.invocation.load()?;
        let names = result_names(&kernel);
        self.check_output(&names)?;
        let results = match self.target {
            Engine::Cpu => self.invocation.compile(&kernel)?.run(&arguments, &())?,
            Engine::Cuda => {
                Invocation::compile_for_gpu(&kernel)?.run(&Device::cuda(0)?, &arguments)?
            }
            Engine::Interp => interpret(&kernel, &arguments)?,
        };

        match &self.output {
            Some(path) if has_extension(path, "npy") => {
                files::write(path, &npy::encode_npy(&results[0])?)
            }
            Some(path) => files::write(path, &npy::encode_npz(&names, &results)?),
            None => names.iter().zip(&results).try_for_each(|(name, result)| {
                let label = if names.len() > 1 { format!("{name} =\n") } else { String::new() };
                Ok(writeln!(std::io::stdout(), "{label}{}", text(result))?)
            }),
        }
    }

    fn check_output(&self, names: &[String]) -> Result<()> {
        let Some(path) = self.output.as_ref().filter(|path| !has_extension(path, "npz")) else {
            return Ok(());
        };
        ensure!(has_extension(path, "npy"), "{} should end in .npy or .npz", path.display());
        let results = quoted(names);
        ensure!(names.len() == 1, "a .npy file holds one array; write a .npz for: {results}");
        Ok(())
    }
}

/// The results, then the `&mut` parameters.
fn result_names(kernel: &Kernel) -> Vec<String> {
    let written: Vec<_> =
        kernel.written().map(|(param, _)| kernel.params[param].name.clone()).collect();
    let count = kernel.results().len();
    let results = (0..count).map(|number| {
        let mut name = if count == 1 { "result".to_owned() } else { format!("result_{number}") };
        while written.contains(&name) {
            name.push('_');
        }
        name
    });
    results.chain(written.clone()).collect()
}

fn text(tensor: &Tensor) -> String {
    let shape = tensor.shape();
    let position =
        |at: &[usize]| at.iter().zip(shape).fold(0, |sum, (index, size)| sum * size + index);
    tensor_text(shape, &|at| tensor.get(position(at)))
}

fn interpret(kernel: &Kernel, arguments: &[Argument]) -> Result<Vec<Tensor>> {
    struct Printer;

    impl interpret::Host for Printer {
        fn print(&mut self, site: &Site, values: &[Tensor]) {
            let mut values = values.iter().map(text);
            print_line(&tensor_kernel_abi::render(&site.message, |_, _| {
                values.next().unwrap_or_default()
            }));
        }
    }

    interpret::run(kernel, arguments, &mut Printer).map_err(|stop| {
        let site = if let Stop::Failure { site, .. } = stop { site.0 as usize } else { 0 };
        let Site { file, line, .. } = &kernel.sites[site];
        anyhow!("kernel `{}` failed at {file}:{line}: {}", kernel.name, stop.message(kernel))
    })
}
