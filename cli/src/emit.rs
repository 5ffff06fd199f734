//! `tkc emit`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use tensor_kernel_compiler::{self as compiler, Options};

use crate::{Isa, Processor, files, source};

#[derive(Args)]
pub struct Emit {
    /// What to show
    stage: Stage,
    /// The program
    file: PathBuf,
    /// Show only this kernel
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Show a generic kernel only at these types, such as f32 or f32,i64
    #[arg(long, value_delimiter = ',', requires = "kernel")]
    types: Vec<String>,
    /// The instruction set [default: this machine's]
    #[arg(long)]
    isa: Option<Isa>,
    /// What the code is for
    #[arg(long, default_value = "cpu")]
    target: Processor,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Stage {
    /// The program as it was parsed
    Ast,
    /// Each kernel, inlined into primitive operations
    Kir,
    /// The same after fusion, with only the tensors that are stored
    Fused,
    /// What is fused, stored, vectorised and threaded
    Plan,
    /// The loops, in MLIR
    Mlir,
    /// Optimised LLVM IR
    Llvm,
    /// Assembly
    Asm,
    /// Assembly for NVIDIA GPUs
    Ptx,
}

impl Emit {
    pub fn execute(self) -> Result<()> {
        let text = match self.stage {
            Stage::Ast => {
                let (text, program) = tensor_kernel_frontend::print_file(&self.file);
                source::accept(&self.file, program)?;
                text.into_bytes()
            }
            Stage::Kir => self.each_kernel(None)?,
            Stage::Fused => self.each_kernel(Some(compiler::Stage::Fused))?,
            Stage::Plan => self.each_kernel(Some(compiler::Stage::Plan))?,
            Stage::Mlir => self.each_kernel(Some(compiler::Stage::Mlir))?,
            Stage::Llvm => self.each_kernel(Some(compiler::Stage::Llvm))?,
            Stage::Asm | Stage::Ptx => self.each_kernel(Some(compiler::Stage::Assembly))?,
        };
        match &self.output {
            Some(path) => files::write(path, &text),
            None => Ok(std::io::stdout().write_all(&text)?),
        }
    }

    /// The text of each chosen kernel at `stage`, or as KIR.
    fn each_kernel(&self, stage: Option<compiler::Stage>) -> Result<Vec<u8>> {
        let program = source::load(&self.file)?;
        let kernels = match &self.kernel {
            Some(name) => vec![source::kernel(&program, name)?],
            None => program.kernels.iter().collect(),
        };
        ensure!(!kernels.is_empty(), "{} has no kernels", self.file.display());
        let is_for_gpu = self.target == Processor::Cuda || matches!(self.stage, Stage::Ptx);
        let comment = match self.stage {
            Stage::Llvm => ";",
            Stage::Asm if !is_for_gpu => "#",
            _ => "//",
        };
        let mut texts = Vec::new();
        for kernel in kernels {
            for instance in source::instances(kernel, &self.types)? {
                let choices: String = instance.choices.iter().map(|ty| format!(" {ty}")).collect();
                let mut text = format!("{comment} {}{choices}\n", kernel.name.text).into_bytes();
                text.extend(match stage {
                    Some(stage) => {
                        let target = if is_for_gpu {
                            crate::gpu_target(&instance.kir)?
                        } else {
                            crate::target(self.isa)
                        };
                        compiler::compile(&instance.kir, target, &Options::default(), stage)?
                    }
                    None => format!("{:#}", instance.kir).into_bytes(),
                });
                texts.push([text.trim_ascii_end(), b"\n"].concat());
            }
        }
        Ok(texts.join(&b'\n'))
    }
}
