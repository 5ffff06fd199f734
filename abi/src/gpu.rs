//! How a kernel for a GPU is called.
//!
//! Its entry point is host code, called as any other. Tensors are in standard layout, and their
//! addresses, like those of scratch memory and results, are the device's, aligned to 256 bytes. Its
//! context points to a [`GpuHost`].

use crate::{Context, Host, Status, foreign};

/// The most values of a failed check that a GPU reports.
pub const MOST_REPORTED: usize = 61;

/// The runtime's services to the host code of a GPU kernel.
#[repr(C)]
pub struct GpuHost {
    /// Of these, only `scratch`, `result`, `fail` and `arithmetic` are called.
    pub common: Host,
    /// Queues a launch after all earlier ones.
    pub launch: foreign!(unsafe fn(*mut Context, launch: *const Launch) -> Status),
    /// Waits for every launch, then copies `bytes` from the device. Fails if one of this call's has.
    pub fetch: foreign!(unsafe fn(*mut Context, to: *mut u8, from: u64, bytes: u64) -> Status),
}

/// A request to run a function on the GPU.
#[repr(C)]
pub struct Launch {
    /// The kernel's PTX, which ends with a zero byte.
    pub module: *const u8,
    /// The number in the name of the function.
    pub function: u64,
    /// How many blocks run it, which may be none.
    pub blocks: u64,
    /// How many threads a block has.
    pub threads: u64,
    /// The function's second parameter. Its first is a [`LaunchHeader`].
    pub captures: *const u64,
}

/// The name of a function in a kernel's PTX.
pub fn gpu_function_name(number: usize) -> String {
    format!("launch{number}")
}

/// What the runtime tells each launch.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct LaunchHeader {
    /// The address of the device's [`FailureRecord`].
    pub record: u64,
    /// Launches are numbered from one, in the order in which they run.
    pub launch: u64,
    /// The number of this call's first launch. After one has failed, the call's others do nothing.
    pub first_launch: u64,
    /// Identifies the kernel.
    pub kernel: u64,
    /// What to add to the number of a block, since a long launch is cut up.
    pub first_block: u64,
}

/// Where a GPU notes failed checks, until the host looks.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct FailureRecord {
    /// The last launch that failed, or zero. The other fields tell of the first failure.
    pub launch: u64,
    /// As in the launch's header.
    pub kernel: u64,
    /// The number of the check's site.
    pub site: u64,
    /// One word for each value of the site's message.
    pub values: [u64; MOST_REPORTED],
}
