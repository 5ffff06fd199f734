//! Fingerprints the sources that decide what code a kernel gets, for the cache's keys.

use std::path::Path;

use walkdir::WalkDir;
use xxhash_rust::xxh3::Xxh3;

fn main() -> std::io::Result<()> {
    let mut hasher = Xxh3::new();
    hasher.update(env!("CARGO_PKG_VERSION").as_bytes());
    // A published package has no siblings, but then its version pins theirs.
    let folders = ["src", "../abi/src", "../kir/src", "../plan/src"].map(Path::new);
    for folder in folders.into_iter().filter(|folder| folder.is_dir()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        for entry in WalkDir::new(folder).sort_by_file_name() {
            let entry = entry?;
            if entry.file_type().is_file() {
                hasher.update(&std::fs::read(entry.path())?);
            }
        }
    }
    println!("cargo::rustc-env=SOURCE_FINGERPRINT={:032x}", hasher.digest128());
    Ok(())
}
