//! `tkc emit`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use tensor_kernel_compiler as compiler;

use crate::files::has_extension;
use crate::tuning_file::{self, TuningFile};
use crate::{Isa, Processor, files, object, source};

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
    #[command(flatten)]
    tuning: TuningFile,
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
    /// An object file, with a C header beside it
    Obj,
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
            Stage::Obj => return self.write_object(),
        };
        match &self.output {
            Some(path) => files::write(path, &text),
            None => Ok(std::io::stdout().write_all(&text)?),
        }
    }

    fn write_object(&self) -> Result<()> {
        let path = self.output.as_ref().context("give the object file a name, with -o NAME.o")?;
        ensure!(has_extension(path, "o"), "{} should end in .o", path.display());
        let is_plain = self.isa.is_none() && self.target == Processor::Cpu;
        ensure!(
            is_plain,
            "an object file holds every CPU variant, so it takes no --isa or --target"
        );
        let program = source::load(&self.file)?;
        let mut functions = Vec::new();
        for kernel in source::kernels(&program, self.kernel.as_deref())? {
            for instance in source::instances(kernel, &self.types)? {
                functions.push(object::Function::new(kernel, instance)?);
            }
        }
        let tuning = self.tuning.read(&self.file)?;
        let (code, header) = (object::code(&functions, &tuning)?, object::header(&functions));
        files::write(path, &code)?;
        files::write(&path.with_extension("h"), header.as_bytes())
    }

    /// The text of each chosen kernel at `stage`, or as KIR.
    fn each_kernel(&self, stage: Option<compiler::Stage>) -> Result<Vec<u8>> {
        let program = source::load(&self.file)?;
        let kernels = source::kernels(&program, self.kernel.as_deref())?;
        let is_for_gpu = self.target == Processor::Cuda || matches!(self.stage, Stage::Ptx);
        let comment = match self.stage {
            Stage::Llvm => ";",
            Stage::Asm if !is_for_gpu => "#",
            _ => "//",
        };
        let (tuning, mut texts) = (self.tuning.read(&self.file)?, Vec::new());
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
                        let options = tuning_file::options(&tuning, &instance.kir, target);
                        compiler::compile(&instance.kir, target, &options, stage)?
                    }
                    None => format!("{:#}", instance.kir).into_bytes(),
                });
                texts.push([text.trim_ascii_end(), b"\n"].concat());
            }
        }
        Ok(texts.join(&b'\n'))
    }
}
