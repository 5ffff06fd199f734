//! Calls kernels that are compiled for a GPU, and serves them with memory and launches.

mod call;
mod contest;
#[cfg(feature = "cuda")]
mod cuda;
mod device;

use std::ffi::CStr;

use tensor_kernel_abi::{Launch, LaunchHeader};

pub use self::call::Identity;
pub use self::device::{Device, Memory};
use crate::Error;

/// A GPU with one queue of work. Each request takes effect after all earlier ones.
///
/// # Safety
/// Addresses are of distinct memory, aligned to 256 bytes. `read` fills in all that it is given.
pub unsafe trait Driver: Send + Sync {
    /// The address of at least `bytes`, which is never zero, or `None` if there is no room.
    fn allocate(&self, bytes: usize) -> Result<Option<u64>, Error>;

    /// # Safety
    /// `address` came from `allocate`, and no later request uses it.
    unsafe fn free(&self, address: u64);

    /// # Safety
    /// The bytes at `to` are allocated.
    unsafe fn write(&self, to: u64, from: &[u8]) -> Result<(), Error>;

    /// # Safety
    /// The bytes at `at` are allocated.
    unsafe fn clear(&self, at: u64, bytes: usize) -> Result<(), Error>;

    /// Waits for all earlier requests, then copies.
    ///
    /// # Safety
    /// The bytes at `from` are allocated, and those at `to` can be written.
    unsafe fn read(&self, to: *mut u8, from: u64, bytes: usize) -> Result<(), Error>;

    /// How many processors the GPU has if it runs code for `sm_90a`, and otherwise zero.
    fn hopper_processors(&self) -> u64;

    /// A handle to the function of `ptx` with this number, whose launches ask for `room`. It lasts as long
    /// as the driver.
    fn load(&self, ptx: &CStr, number: usize, room: u64) -> Result<u64, Error>;

    /// Queues `blocks` of the blocks of `launch`.
    ///
    /// # Safety
    /// `function` came from `load`, and `launch` is what its kernel's host code asked for.
    unsafe fn launch(
        &self,
        function: u64,
        blocks: u32,
        header: &LaunchHeader,
        launch: &Launch,
    ) -> Result<(), Error>;
}
