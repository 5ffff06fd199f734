//! `tkc run`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use tensor_kernel_host::{print_line, tensor_text};
use tensor_kernel_jit::{Jit, Options};
use tensor_kernel_kir::interpret::{self, Argument, Stop, Tensor};
use tensor_kernel_kir::{Kernel, Site};

use crate::arguments::{Inputs, has_extension};
use crate::source::{self, quoted};
use crate::{Isa, files, npy};

#[derive(Args)]
pub struct Run {
    /// The program
    file: PathBuf,
    /// NAME=FILE.npy, NAME=FILE.npz or NAME=NUMBER for one parameter, or FILE.npz for all it names
    #[arg(value_name = "ARGUMENT")]
    inputs: Vec<String>,
    /// The kernel to run [default: the only one, or else main]
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// A generic kernel's types, such as f32 or f32,i64 [default: the first that fit the arguments]
    #[arg(long, value_delimiter = ',')]
    types: Vec<String>,
    /// Write the results to this .npy or .npz file instead of printing them
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// What runs the kernel
    #[arg(long, default_value = "cpu")]
    target: Engine,
    /// The instruction set [default: this machine's]
    #[arg(long)]
    isa: Option<Isa>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Engine {
    /// Compiled code
    Cpu,
    /// The reference interpreter, which is slow
    Interp,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let program = source::load(&self.file)?;
        let kernel = match (&self.kernel, &program.kernels[..]) {
            (None, [only]) => only,
            (name, _) => source::kernel(&program, name.as_deref().unwrap_or("main"))?,
        };
        let instances = source::instances(kernel, &self.types)?;
        let first = &instances[0].kir;
        let externs = quoted(&first.externs);
        ensure!(
            first.externs.is_empty(),
            "the kernel calls {externs} in Rust, so only Rust can run it"
        );
        let names = result_names(first);
        self.check_output(&names)?;

        let inputs = Inputs::read(&self.inputs, &first.params)?;
        let mut kernels = instances.iter().map(|instance| &instance.kir);
        let fitting = kernels.find_map(|kir| Some((kir, inputs.arguments(&kir.params).ok()?)));
        let (kernel, arguments) = match fitting {
            Some(fitting) => fitting,
            None => (first, inputs.arguments(&first.params)?),
        };
        let results = match self.target {
            Engine::Cpu => self.compile_and_run(kernel, &arguments)?,
            Engine::Interp => interpret(kernel, &arguments)?,
        };

        match &self.output {
            Some(path) if has_extension(path, "npy") => {
                files::write(path, &npy::encode_npy(&results[0])?)
            }
            Some(path) => files::write(path, &npy::encode_npz(&names, &results)?),
            None => names.iter().zip(&results).try_for_each(|(name, result)| {
                let label = if names.len() > 1 {
                    format!("{name} =\n")
                } else {
                    String::new()
                };
                Ok(writeln!(std::io::stdout(), "{label}{}", text(result))?)
            }),
        }
    }

    fn check_output(&self, names: &[String]) -> Result<()> {
        let Some(path) = self
            .output
            .as_ref()
            .filter(|path| !has_extension(path, "npz"))
        else {
            return Ok(());
        };
        ensure!(
            has_extension(path, "npy"),
            "{} should end in .npy or .npz",
            path.display()
        );
        let results = quoted(names);
        ensure!(
            names.len() == 1,
            "a .npy file holds one array; write a .npz for: {results}"
        );
        Ok(())
    }

    fn compile_and_run(&self, kernel: &Kernel, arguments: &[Argument]) -> Result<Vec<Tensor>> {
        let target = crate::target(self.isa);
        ensure!(
            tensor_kernel_jit::targets().contains(&target),
            "this processor lacks that --isa"
        );
        Ok(Jit::compile(kernel, target, &Options::default())?.run(arguments, &())?)
    }
}

/// The results, then the `&mut` parameters.
fn result_names(kernel: &Kernel) -> Vec<String> {
    let written: Vec<_> = kernel
        .written()
        .map(|(param, _)| kernel.params[param].name.clone())
        .collect();
    let count = kernel.results().len();
    let results = (0..count).map(|number| {
        let mut name = if count == 1 {
            "result".to_owned()
        } else {
            format!("result_{number}")
        };
        while written.contains(&name) {
            name.push('_');
        }
        name
    });
    results.chain(written.clone()).collect()
}

fn text(tensor: &Tensor) -> String {
    let shape = tensor.shape();
    let position = |at: &[usize]| {
        at.iter()
            .zip(shape)
            .fold(0, |sum, (index, size)| sum * size + index)
    };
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
        let site = if let Stop::Failure { site, .. } = stop {
            site.0 as usize
        } else {
            0
        };
        let Site { file, line, .. } = &kernel.sites[site];
        anyhow!(
            "kernel `{}` failed at {file}:{line}: {}",
            kernel.name,
            stop.message(kernel)
        )
    })
}
