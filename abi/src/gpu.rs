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
    /// How many processors the GPU has if it runs code for `sm_90a`, and otherwise zero.
    pub hopper_processors: foreign!(unsafe fn(*mut Context) -> u64),
    /// Says which way to run next, for which it may wait for every launch. Since version 2.
    pub choose: foreign!(unsafe fn(*mut Context, choice: *mut Choice) -> Status),
}

/// A choice among ways to run a launch. They write the same bits, and can be repeated.
#[repr(C)]
#[derive(Default)]
pub struct Choice {
    /// Tells it from the kernel's other choices.
    pub site: u64,
    /// A bit for each way that may be chosen, of which there is at least one.
    pub ways: u64,
    /// What their times depend on.
    pub sizes: [u64; 4],
    /// The answer: the number of a way.
    pub chosen: u64,
    /// Unless this is zero, the code must ask again once it has run that way.
    pub is_trial: u64,
}

/// A request to run a function on the GPU.
#[repr(C)]
pub struct Launch {
    /// One of the kernel's PTX modules, which ends with a zero byte.
    pub module: *const u8,
    /// The number in the name of the function.
    pub function: u64,
    /// How many blocks run it, which may be none.
    pub blocks: u64,
    /// How many threads a block has.
    pub threads: u64,
    /// The function's second parameter. Its first is a [`LaunchHeader`].
    pub captures: *const u64,
    /// How many bytes of shared memory a block needs beyond what the function declares.
    pub room: u64,
    /// What the function copies in bulk. If there is any, their tensor maps are its third parameter.
    pub matrices: *const Matrix,
    /// How many those are, up to [`MOST_MATRICES`].
    pub matrix_count: u64,
}

/// The most matrices that one launch copies in bulk.
pub const MOST_MATRICES: usize = 3;
/// The size of the tensor map that describes one such matrix.
pub const TENSOR_MAP_BYTES: usize = 128;
/// A bulk copy takes this many elements from each line.
pub const SLAB_WIDTH: u64 = 64;
/// Every line of a [`Matrix`] starts at a multiple of this many elements.
pub const LINE_ALIGNMENT: u64 = 8;

/// Matrices of 16-bit elements that lie alike in one tensor. A bulk copy names a place along the lines,
/// a line, and where its matrix starts, in units of [`LINE_ALIGNMENT`]. It gets zeros outside the matrix.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// Where the tensor lies.
    pub address: u64,
    /// How many places a matrix might start at.
    pub starts: u64,
    /// How many elements a line has.
    pub length: u64,
    /// How many lines a matrix has.
    pub lines: u64,
    /// How many elements apart they start.
    pub stride: u64,
    /// How many lines one copy takes.
    pub slab_lines: u64,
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
