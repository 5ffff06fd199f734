//! Finds the tuning file that belongs to a program.

use std::path::{Path, PathBuf};

use anyhow::{Error, Result};
use clap::Args;
use tensor_kernel_compiler::{Fit, Options, TUNING_FILE, Target, Tuning};
use tensor_kernel_kir::Kernel;

#[derive(Args)]
pub struct TuningFile {
    /// The tuned schedules [default: tensor-kernel-tuning.toml in the root of FILE's crate, or
    /// beside FILE if it is in none]
    #[arg(long, value_name = "PATH")]
    tuning: Option<PathBuf>,
    /// Ignore what has been tuned
    #[arg(long)]
    untuned: bool,
}

impl TuningFile {
    pub fn path(&self, program: &Path) -> Result<PathBuf> {
        if let Some(path) = &self.tuning {
            return Ok(path.clone());
        }
        let program = program.canonicalize()?;
        let root = program.ancestors().find(|folder| folder.join("Cargo.toml").is_file());
        Ok(root.map_or_else(|| program.with_file_name(TUNING_FILE), |root| root.join(TUNING_FILE)))
    }

    pub fn read(&self, program: &Path) -> Result<Tuning> {
        // A program that comes through a pipe has no folder.
        if self.untuned || (self.tuning.is_none() && !program.is_file()) {
            return Ok(Tuning::default());
        }
        Tuning::read(&self.path(program)?).map_err(Error::msg)
    }
}

/// How to compile `kernel`. Says so if its entry is passed over.
pub fn options(tuning: &Tuning, kernel: &Kernel, target: Target) -> Options {
    let fit = tuning.fit(kernel, target, None);
    if let Fit::Outdated(reason) = fit {
        eprintln!("note: the tuning of `{}` is passed over: {reason}", kernel.name);
    }
    fit.options()
}
