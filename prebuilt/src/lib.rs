//! Compiled kernels that are kept beside a crate's source, so that it builds without LLVM.
//!
//! `tkc prebuild` checks the crate, during which the macro leaves a [`Request`] for each [`Block`]. It
//! compiles each block, and writes one file for each architecture, which the macro then [`load`]s.
//!
//! Published crates hold these files, so every later release must find and read them. A file is
//! therefore named after the user's text, and holds all that its code refers to by number: nothing in
//! it depends on what a later frontend makes of that text, but for the kernels' signatures.

mod block;
mod format;
mod request;

use std::path::{Path, PathBuf};
use std::{fs, io};

use tensor_kernel_abi::Architecture;
use tensor_kernel_frontend::{Instance, Program};
use tensor_kernel_kir::Site;

pub use self::block::{Block, Key};
pub use self::format::encode;
pub use self::request::{REQUESTS_VARIABLE, Request};

/// Where the files are, in a crate's root.
pub const FOLDER: &str = "tensor-kernel-prebuilt";

/// The extension of each file.
pub const EXTENSION: &str = "tkp";

/// One instance of a kernel, ready to embed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compiled {
    signature: String,
    /// Its code for each of the architecture's instruction sets, from the oldest.
    pub cpu: Vec<Vec<u8>>,
    /// Its code for a GPU, if that was asked for and can run it.
    pub gpu: Option<Vec<u8>>,
    /// Whether the AVX-512 code needs VNNI as well.
    pub may_use_vnni: bool,
    /// The Rust functions that the code calls, by number.
    pub externs: Vec<String>,
    /// The places where it fails or prints, by number.
    pub sites: Vec<Site>,
}

impl Compiled {
    /// `cpu` and `gpu` are what this release has compiled `instance` to.
    pub fn new(instance: &Instance, cpu: Vec<Vec<u8>>, gpu: Option<Vec<u8>>) -> Self {
        let (kir, signature) = (&instance.kir, format::signature(instance));
        let (externs, sites) = (kir.externs.clone(), kir.sites.clone());
        Self { signature, cpu, gpu, may_use_vnni: kir.may_sum_narrow_products(), externs, sites }
    }
}

/// The name of the file for a block.
pub fn file_name(key: Key, architecture: Architecture) -> String {
    format!("{:032x}.{}.{EXTENSION}", key.0, architecture.name())
}

/// The file that holds the code of `block`, and that code, in the order of `program.instances()`.
pub fn load(
    block: &Block,
    program: &Program,
    crate_root: &Path,
    architecture: Architecture,
) -> Result<(PathBuf, Vec<Compiled>), String> {
    let key = block.key(program).map_err(|error| error.to_string())?;
    let folder = crate_root.join(FOLDER);
    let path = folder.join(file_name(key, architecture));
    let refusal = |reason: &str| {
        format!("cannot use {}: {reason}\nhelp: run `tkc prebuild` in this crate", path.display())
    };
    let bytes = fs::read(&path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => why_missing(&folder, key, architecture),
        _ => refusal(&error.to_string()),
    })?;
    let mut stored = format::decode(&bytes, block, key, architecture).map_err(refusal)?;
    let code = program.instances().map(|instance| {
        let signature = format::signature(instance);
        let found = stored.iter().position(|code| code.signature == signature);
        found.map(|at| stored.remove(at)).ok_or_else(|| refusal(&format!("it lacks `{signature}`")))
    });
    let code = code.collect::<Result<_, _>>()?;
    Ok((path, code))
}

fn why_missing(folder: &Path, key: Key, architecture: Architecture) -> String {
    let name = architecture.name();
    let exists = |other| folder.join(file_name(key, other)).exists();
    let (reason, cure) = if Architecture::ALL.into_iter().any(exists) {
        (
            format!("are not prebuilt for {name}"),
            format!("add \"{name}\" to the crate's targets and "),
        )
    } else if folder.exists() {
        ("are new or have changed since the crate was prebuilt".to_owned(), String::new())
    } else {
        (format!("are not prebuilt: the crate has no folder `{FOLDER}`"), String::new())
    };
    format!(
        "these kernels {reason}\nhelp: {cure}run `tkc prebuild` in this crate, or turn on \
         tensor-kernel's `llvm` feature to compile them"
    )
}
