//! Compiled bytes, mapped so that they can run.

use memmap2::{Mmap, MmapMut};
use tensor_kernel_abi::Entry;

use crate::{Fault, Target};

/// A kernel's code in executable memory.
pub struct Code(Mmap);

impl Code {
    /// Maps `bytes`, which were compiled for `target`.
    pub fn map(bytes: &[u8], target: Target) -> Result<Self, Fault> {
        if target != Target::Cuda && !crate::targets().contains(&target) {
            return Err(Fault::new(format_args!("this processor cannot run code for {target:?}")));
        }
        let mut memory = MmapMut::map_anon(bytes.len()).map_err(Fault::new)?;
        memory.copy_from_slice(bytes);
        memory.make_exec().map(Self).map_err(Fault::new)
    }

    /// The entry point, which may be called only while `self` lives.
    pub fn entry(&self) -> Entry {
        // SAFETY: the address is not null, and calling an `Entry` is itself unsafe.
        unsafe { std::mem::transmute::<*const u8, Entry>(self.0.as_ptr()) }
    }
}
