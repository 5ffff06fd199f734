//! How the macro shows `tkc prebuild` a block, which may be the work of other macros.

use std::path::{Path, PathBuf};
use std::{fs, io, process};

use borsh::BorshDeserialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::Block;

/// Names the folder in which to leave requests.
pub const REQUESTS_VARIABLE: &str = "TENSOR_KERNEL_PREBUILD";

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// A block that a crate needs the code of.
pub struct Request {
    /// Whether the `cuda` feature is on.
    pub wants_gpu: bool,
    /// The block.
    pub block: Block,
}

impl Request {
    /// Leaves the request in `folder`. In every release it starts with the release and the crate's root.
    pub fn write(&self, folder: &Path, crate_root: &Path) -> io::Result<()> {
        let sender = (RELEASE, &*crate_root.to_string_lossy());
        let bytes = borsh::to_vec(&(sender, self.wants_gpu, &self.block.tokens))?;
        fs::write(folder.join(format!("{}-{:x}", process::id(), xxh3_64(&bytes))), bytes)
    }

    /// The requests in `folder` that came from this crate, and not from its dependencies.
    pub fn read_all(folder: &Path, crate_root: &Path) -> io::Result<Vec<Self>> {
        let mut requests = Vec::new();
        for entry in fs::read_dir(folder)? {
            let bytes = fs::read(entry?.path())?;
            let mut rest = bytes.as_slice();
            let (release, sender) = <(String, String)>::deserialize(&mut rest)?;
            if PathBuf::from(sender).canonicalize()? != crate_root.canonicalize()? {
                continue;
            }
            if release != RELEASE {
                return Err(io::Error::other(format!(
                    "the crate uses tensor-kernel {release}, so it needs that release of tkc, not {RELEASE}"
                )));
            }
            let (wants_gpu, tokens) = borsh::from_slice(rest)?;
            requests.push(Self { wants_gpu, block: Block::numbered(tokens) });
        }
        Ok(requests)
    }
}
