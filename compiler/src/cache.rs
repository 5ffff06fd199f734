//! Compiled code on disk, shared by every build of one user.
//!
//! Entries appear by an atomic rename and carry a checksum, so parallel and killed builds need no
//! lock. The cache only saves time: one that cannot be read or written behaves as an empty one.

use std::fs::{self, File};
use std::hash::Hash;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

const DEFAULT_CAPACITY: u64 = 256 << 20;
/// Each shard is trimmed alone, so that storing an entry never lists the whole cache.
const SHARDS: u64 = 32;
/// Marks entries and their temporary files. No other file is ever deleted.
const SUFFIX: &str = ".tkcode";

/// Names what was compiled, for what, and by which compiler.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Key(u128);

impl Key {
    pub(crate) fn new(input: impl Hash) -> Self {
        let mut hasher = Xxh3::new();
        let compiler = (env!("SOURCE_FINGERPRINT"), inkwell::support::get_llvm_version());
        (compiler, input).hash(&mut hasher);
        Self(hasher.digest128())
    }

    fn checksum(self, data: &[u8]) -> [u8; 8] {
        xxh3_64_with_seed(data, self.0 as u64).to_le_bytes()
    }
}

/// A folder of compiled code, of bounded size.
#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
    capacity: u64,
}

impl Cache {
    /// A cache in `folder`, which is created when first written to.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), capacity: DEFAULT_CAPACITY }
    }

    /// The folder named by `TENSOR_KERNEL_CACHE`, or else `tensor-kernel` in the user's cache
    /// folder. There is none if the variable is empty.
    pub fn from_environment() -> Option<Self> {
        match std::env::var_os("TENSOR_KERNEL_CACHE") {
            Some(folder) if folder.is_empty() => None,
            Some(folder) => Some(Self::new(folder)),
            None => Some(Self::new(dirs::cache_dir()?.join("tensor-kernel"))),
        }
    }

    /// Where it is.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn shard(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{:02x}", key.0 as u64 % SHARDS))
    }

    fn path(&self, key: Key) -> PathBuf {
        self.shard(key).join(format!("{:032x}{SUFFIX}", key.0))
    }

    pub(crate) fn load(&self, key: Key) -> Option<Vec<u8>> {
        let path = self.path(key);
        let contents = fs::read(&path).ok()?;
        let (checksum, data) = contents.split_first_chunk()?;
        if *checksum != key.checksum(data) {
            return None;
        }
        // Eviction goes by this time; a read-only cache evicts nothing.
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(data.to_vec())
    }

    fn begin_entry(&self, key: Key) -> io::Result<tempfile::NamedTempFile> {
        fs::create_dir_all(self.shard(key))?;
        tempfile::Builder::new().suffix(SUFFIX).tempfile_in(self.shard(key))
    }

    /// Stores `data` if it can. A cache that cannot be written only makes the next build slower.
    pub(crate) fn offer(&self, key: Key, data: &[u8]) {
        let _ = self.store(key, data);
    }

    fn store(&self, key: Key, data: &[u8]) -> io::Result<()> {
        let mut file = self.begin_entry(key)?;
        file.write_all(&key.checksum(data))?;
        file.write_all(data)?;
        file.persist(self.path(key))?;
        trim(&self.shard(key), self.capacity / SHARDS)
    }
}

/// Deletes the least recently used entries until the rest fit.
fn trim(shard: &Path, capacity: u64) -> io::Result<()> {
    const BLOCK_BYTES: u64 = 4096;
    let mut entries: Vec<_> = fs::read_dir(shard)?
        .filter_map(|entry| {
            let entry = entry.ok()?;
            let metadata = entry.metadata().ok()?;
            let size = metadata.len().max(1).next_multiple_of(BLOCK_BYTES);
            let is_ours = entry.file_name().to_str()?.ends_with(SUFFIX);
            is_ours.then_some((metadata.modified().ok()?, size, entry.path()))
        })
        .collect();
    entries.sort();
    let mut kept = 0;
    for (_, size, path) in entries.into_iter().rev() {
        kept += size;
        if kept > capacity {
            // Another build may have deleted it first.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_damaged_entry_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, key) = (Cache::new(folder.path()), Key::new("kernel"));
        assert_eq!(cache.load(key), None);
        cache.store(key, b"some machine code").unwrap();
        assert_eq!(cache.load(key).unwrap(), b"some machine code");
        assert_eq!(cache.load(Key::new("another kernel")), None);

        let whole = fs::read(cache.path(key)).unwrap();
        for length in [0, 5, whole.len() - 1] {
            fs::write(cache.path(key), &whole[..length]).unwrap();
            assert_eq!(cache.load(key), None);
        }
    }

    #[test]
    fn the_least_recently_used_entry_goes_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: folder.path().into(), capacity: SHARDS * 2 * 4096 };
        let [used, unused, new] = [1, 2, 3].map(|n| Key(u128::from(n * SHARDS)));
        for (key, age) in [(used, 20), (unused, 10)] {
            cache.store(key, b"code").unwrap();
            let file = File::open(cache.path(key)).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        }
        let notes = cache.shard(new).join("notes.txt");
        fs::write(&notes, [0; 20_000]).unwrap();

        cache.load(used).unwrap();
        cache.store(new, b"code").unwrap();
        assert_eq!([used, unused, new].map(|key| cache.load(key).is_some()), [true, false, true]);
        assert!(notes.exists());
    }

    #[test]
    fn what_a_killed_build_was_writing_is_evicted_in_time() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, key) =
            (Cache { folder: folder.path().into(), capacity: SHARDS * 4096 }, Key(0));
        let (file, abandoned) = cache.begin_entry(key).unwrap().keep().unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(10)).unwrap();
        assert_eq!(cache.load(key), None);
        cache.store(key, b"code").unwrap();
        assert!(cache.load(key).is_some() && !abandoned.exists());
    }

    #[test]
    fn readers_never_see_half_an_entry() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, key) = (Cache::new(folder.path()), Key::new(0));
        let code = vec![7; 50_000];
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..10 {
                        cache.store(key, &code).unwrap();
                        assert_eq!(cache.load(key).as_ref(), Some(&code));
                    }
                });
            }
        });
    }
}
