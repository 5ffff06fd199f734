//! Compiled bytes, mapped so that they can run.

use memmap2::{Mmap, MmapMut};
use tensor_kernel_abi::{Architecture, Entry};

use crate::{Fault, Target};

/// A kernel's code in executable memory.
pub struct Code(Mmap);

impl Code {
    /// Maps `bytes`, which were compiled for `target`.
    pub fn map(bytes: &[u8], target: Target) -> Result<Self, Fault> {
        if target != Target::gpu(Architecture::HOST) && !crate::targets().contains(&target) {
            return Err(Fault::new(format_args!("this processor cannot run code for {target:?}")));
        }
        let mut memory = MmapMut::map_anon(bytes.len()).map_err(Fault::new)?;
        memory.copy_from_slice(bytes);
        let code = memory.make_exec().map_err(Fault::new)?;
        show_to_processor(&code);
        Ok(Self(code))
    }

    /// The entry point, which may be called only while `self` lives.
    #[inline]
    pub fn entry(&self) -> Entry {
        // SAFETY: the address is not null, and calling an `Entry` is itself unsafe.
        unsafe { std::mem::transmute::<*const u8, Entry>(self.0.as_ptr()) }
    }
}

/// AArch64 does not keep its instruction cache up to date by itself. Linux does that for pages
/// that become executable.
fn show_to_processor(_code: &[u8]) {
    #[cfg(all(target_arch = "aarch64", target_os = "macos"))]
    {
        unsafe extern "C" {
            fn sys_icache_invalidate(start: *const u8, length: usize);
        }
        // SAFETY: these bytes are mapped.
        unsafe { sys_icache_invalidate(_code.as_ptr(), _code.len()) };
    }
}
