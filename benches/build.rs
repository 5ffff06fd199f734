//! Lists each Rust contestant's functions, so that only the files in `kernels/` say what there is.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    println!("cargo::rerun-if-changed={}", folder.display());
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == "tk" || ending == "rs"));
    files.sort();
    Ok(files)
}

/// The name of each `pub fn` that starts a line.
fn public_functions(files: &[PathBuf]) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for file in files {
        let text = fs::read_to_string(file)?;
        let heads = text.lines().filter_map(|line| line.strip_prefix("pub fn ")?.split_once('('));
        names.extend(heads.map(|(name, _)| name.to_owned()));
    }
    Ok(names)
}

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo names a folder"));
    let sources = files(Path::new("../kernels"))?;
    let kernels = public_functions(&sources)?;
    let export = |names: &[String]| format!("bench_harness::export! {{ {} }}", names.join(", "));

    if env!("CARGO_PKG_NAME") == "bench-ours" {
        let uses: String = sources.iter().map(|file| format!("use {file:?};")).collect();
        let text = format!("tensor_kernel::tensor_kernel! {{ {uses} }} {}", export(&kernels));
        return fs::write(out.join("ours.rs"), text);
    }
    println!("cargo::rerun-if-changed=src");
    for (peer, files) in [
        ("fused.rs", files(Path::new("src/fused"))?),
        ("plain.rs", files(Path::new("src/plain"))?),
        ("faer.rs", vec!["src/faer.rs".into()]),
    ] {
        let mut names = public_functions(&files)?;
        names.retain(|name| kernels.contains(name));
        fs::write(out.join(peer), export(&names))?;
    }
    Ok(())
}
