//! `tkc prebuild`

mod package;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use clap::Args;
use tensor_kernel_compiler::{Cache, TUNING_FILE, Tuning, compile_variants};
use tensor_kernel_prebuilt::{self as prebuilt, Compiled, EXTENSION, FOLDER, Request};

use self::package::Package;
use crate::files;
use crate::files::has_extension;

#[derive(Args)]
pub struct Prebuild {
    /// Write nothing, and fail unless the folder is up to date
    #[arg(long)]
    check: bool,
    /// The crate's Cargo.toml [default: that of the current folder]
    #[arg(long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
}

/// The contents of each file, by name.
type Files = BTreeMap<String, Vec<u8>>;

impl Prebuild {
    pub fn execute(self) -> Result<()> {
        let package = Package::find(self.manifest_path.as_deref())?;
        let (folder, wanted) = (package.root.join(FOLDER), compile(&package)?);
        let present =
            our_files(&folder).with_context(|| format!("cannot list {}", folder.display()))?;
        let is_outdated = |(name, bytes): &(&String, &Vec<u8>)| {
            fs::read(folder.join(name)).ok().as_ref() != Some(bytes)
        };
        let outdated: Vec<_> = wanted.iter().filter(is_outdated).collect();
        let unused: Vec<_> = present.iter().filter(|name| !wanted.contains_key(*name)).collect();

        if self.check && (outdated.len(), unused.len()) != (0, 0) {
            let problem = |name| if present.contains(name) { "differs" } else { "missing" };
            outdated.iter().for_each(|(name, _)| eprintln!("{}: {name}", problem(*name)));
            unused.iter().for_each(|name| eprintln!("unused: {name}"));
            bail!("{} is out of date; run `tkc prebuild`", folder.display());
        }
        for (name, bytes) in &outdated {
            fs::create_dir_all(&folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
            files::write(&folder.join(name), bytes)?;
        }
        for path in unused.iter().map(|name| folder.join(name)) {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        let kibibytes = wanted.values().map(Vec::len).sum::<usize>().div_ceil(1024);
        Ok(writeln!(
            std::io::stdout(),
            "{} is up to date (files: {}, {kibibytes} KiB; written: {}; removed: {})",
            folder.display(),
            wanted.len(),
            outdated.len(),
            unused.len()
        )?)
    }
}

/// The names of the files that an earlier run may have written. No other is ever removed.
fn our_files(folder: &Path) -> std::io::Result<BTreeSet<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeSet::new()),
        entries => entries?.collect::<Result<Vec<_>, _>>()?,
    };
    let names = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| has_extension(name, EXTENSION)).collect())
}

fn compile(package: &Package) -> Result<Files> {
    let tuning = Tuning::read(&package.root.join(TUNING_FILE)).map_err(Error::msg)?;
    let (requests, cache) = (package.requests()?, Cache::from_environment());
    ensure!(!requests.is_empty(), "`{}` has no kernels", package.name);
    let with_gpu = package.with_gpu.unwrap_or(requests.iter().any(|request| request.wants_gpu));

    let mut files = Files::new();
    for Request { block, .. } in &requests {
        let input = block.stream().context("a request is damaged")?;
        let (program, _) = tensor_kernel_frontend::compile_macro(input, &package.root);
        if let Some(error) = program.diagnostics.iter().find(|diagnostic| diagnostic.is_error()) {
            bail!("the kernels changed while they were being prebuilt: {}", error.message);
        }
        let (key, names) =
            (block.key(&program)?, program.kernels.iter().map(|kernel| &kernel.name.text));
        let kernels: Vec<_> = program.instances().map(|instance| &instance.kir).collect();
        for &architecture in &package.architectures {
            let name = prebuilt::file_name(key, architecture);
            if files.contains_key(&name) {
                continue;
            }
            eprintln!(
                "Compiling for {}: {}",
                architecture.name(),
                crate::source::quoted(names.clone())
            );
            let results =
                compile_variants(&kernels, architecture, with_gpu, &tuning, cache.as_ref());
            let code = program.instances().zip(results).map(|(instance, result)| {
                let variants =
                    result.with_context(|| format!("cannot compile `{}`", instance.kir.name))?;
                Ok(Compiled::new(instance, variants.cpu, variants.gpu))
            });
            files.insert(
                name,
                prebuilt::encode(code.collect::<Result<_>>()?, block, key, architecture),
            );
        }
    }
    Ok(files)
}
