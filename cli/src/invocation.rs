//! The part of a command line that names a kernel and its arguments.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use tensor_kernel_jit::{GpuJit, Jit, Options, Target};
use tensor_kernel_kir::Kernel;
use tensor_kernel_kir::interpret::Argument;

use crate::Isa;
use crate::arguments::Inputs;
use crate::source::{self, quoted};
use crate::tuning_file::{self, TuningFile};

#[derive(Args)]
pub struct Invocation {
    /// The program
    pub file: PathBuf,
    /// x=FILE.npy, x=FILE.npz, n=3, x=[[1,2],[3,4]], or x=100x50 for random data of that shape; or FILE.npz for
    /// every parameter that it names
    #[arg(value_name = "ARGUMENT")]
    inputs: Vec<String>,
    /// The kernel to run [default: the only one, or else main]
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// A generic kernel's types, such as f32 or f32,i64 [default: the first that fit the arguments]
    #[arg(long, value_delimiter = ',')]
    types: Vec<String>,
    /// The instruction set [default: this machine's]
    #[arg(long)]
    isa: Option<Isa>,
    #[command(flatten)]
    pub tuning: TuningFile,
}

impl Invocation {
    pub fn load(&self) -> Result<(Kernel, Vec<Argument>)> {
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

        let inputs = Inputs::read(&self.inputs, &first.params)?;
        let mut kernels = instances.iter().map(|instance| &instance.kir);
        match kernels.find_map(|kir| Some((kir, inputs.arguments(&kir.params).ok()?))) {
            Some((kernel, arguments)) => Ok((kernel.clone(), arguments)),
            None => Ok((first.clone(), inputs.arguments(&first.params)?)),
        }
    }

    pub fn compile_for_gpu(kernel: &Kernel) -> Result<GpuJit> {
        crate::gpu_target(kernel)?;
        Ok(GpuJit::compile(kernel, &Options::default())?)
    }

    pub fn target(&self) -> Result<Target> {
        let target = crate::target(self.isa);
        ensure!(tensor_kernel_jit::targets().contains(&target), "this processor lacks that --isa");
        Ok(target)
    }

    pub fn options(&self, kernel: &Kernel, target: Target) -> Result<Options> {
        Ok(tuning_file::options(&self.tuning.read(&self.file)?, kernel, target))
    }

    pub fn compile(&self, kernel: &Kernel) -> Result<Jit> {
        let target = self.target()?;
        Ok(Jit::compile(kernel, target, &self.options(kernel, target)?)?)
    }
}
