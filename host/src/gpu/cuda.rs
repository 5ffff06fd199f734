//! NVIDIA's driver, which is loaded when a device is first opened.

use std::ffi::{CStr, CString, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use tensor_kernel_abi::{FailureKind, LaunchHeader, gpu_function_name};

use super::Driver;
use crate::Error;

/// The first driver that takes our PTX, as `cuDriverGetVersion` gives it, and the first generation of GPU.
const OLDEST_DRIVER: i32 = 12_010;
const OLDEST_GENERATION: i32 = 8;

/// A stream and a pool of memory, in the primary context of one GPU.
pub(super) struct Cuda {
    device: sys::CUdevice,
    context: sys::CUcontext,
    /// These two are null until they have been made.
    stream: sys::CUstream,
    pool: sys::CUmemoryPool,
    modules: Mutex<Vec<sys::CUmodule>>,
}

// SAFETY: the driver's functions take its handles on any thread, and lock what they need to.
unsafe impl Send for Cuda {}
// SAFETY: as above.
unsafe impl Sync for Cuda {}

fn refusal(message: String) -> Error {
    Error::of_device(FailureKind::Device, message)
}

fn check(result: CUresult, doing: &str) -> Result<(), Error> {
    result.result().map_err(|error| {
        let reason = error.error_string().map_or("an unknown error".into(), CStr::to_string_lossy);
        refusal(format!("the NVIDIA driver could not {doing}: {reason} ({:?})", error.0))
    })
}

/// # Safety
/// `get` writes through its argument if it succeeds.
unsafe fn get<T>(doing: &str, get: impl FnOnce(*mut T) -> CUresult) -> Result<T, Error> {
    let mut value = MaybeUninit::uninit();
    check(get(value.as_mut_ptr()), doing)?;
    // SAFETY: it succeeded.
    Ok(unsafe { value.assume_init() })
}

/// The GPU with this number, if kernels can run on it.
fn find(ordinal: usize) -> Result<sys::CUdevice, Error> {
    // SAFETY: the library is NVIDIA's, and is known to be there before any function of it is called.
    // Each of those writes its first argument.
    unsafe {
        if !sys::is_culib_present() {
            return Err(refusal(
                "there is no NVIDIA driver: libcuda.so could not be loaded".into(),
            ));
        }
        let version = get("tell its version", |version| sys::cuDriverGetVersion(version))?;
        if version < OLDEST_DRIVER {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            return Err(refusal(format!(
                "the NVIDIA driver is for CUDA {major}.{minor}, but 12.1 is needed"
            )));
        }
        check(sys::cuInit(0), "start")?;
        let count = get("count its GPUs", |count| sys::cuDeviceGetCount(count))?;
        let number = i32::try_from(ordinal).ok().filter(|&number| number < count);
        let number = number
            .ok_or_else(|| refusal(format!("there is no GPU {ordinal}: the driver has {count}")))?;
        let device = get("find the GPU", |device| sys::cuDeviceGet(device, number))?;
        let attribute = Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
        let major =
            get("describe the GPU", |major| sys::cuDeviceGetAttribute(major, attribute, device))?;
        if major < OLDEST_GENERATION {
            return Err(refusal(format!(
                "GPU {ordinal} has compute capability {major}, but 8.0 is needed"
            )));
        }
        Ok(device)
    }
}

impl Cuda {
    pub fn open(ordinal: usize) -> Result<Cuda, Error> {
        let device = find(ordinal)?;
        // SAFETY: the driver is started, each function writes its first argument, and the pool's
        // properties are valid with every other field zero.
        unsafe {
            let context =
                get("open the GPU", |context| sys::cuDevicePrimaryCtxRetain(context, device))?;
            let (stream, pool, modules) = (ptr::null_mut(), ptr::null_mut(), Mutex::default());
            let mut cuda = Cuda { device, context, stream, pool, modules };
            cuda.enter()?;
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            cuda.stream = get("make a stream", |stream| sys::cuStreamCreate(stream, flags))?;
            let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
            properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
            properties.location.id = ordinal as i32;
            cuda.pool =
                get("make a pool of memory", |pool| sys::cuMemPoolCreate(pool, &properties))?;
            // By default a pool gives its free memory back at every wait.
            let (threshold, mut all) =
                (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
            check(
                sys::cuMemPoolSetAttribute(cuda.pool, threshold, (&raw mut all).cast()),
                "set up its pool",
            )?;
            Ok(cuda)
        }
    }

    fn enter(&self) -> Result<(), Error> {
        // SAFETY: the context is retained.
        check(unsafe { sys::cuCtxSetCurrent(self.context) }, "enter the GPU's context")
    }

    fn wait(&self) -> Result<(), Error> {
        // SAFETY: the stream is alive.
        check(unsafe { sys::cuStreamSynchronize(self.stream) }, "finish the GPU's work")
    }
}

// SAFETY: everything goes through one stream. The driver aligns what it allocates to 256 bytes.
unsafe impl Driver for Cuda {
    fn allocate(&self, bytes: usize) -> Result<Option<u64>, Error> {
        self.enter()?;
        // An atomic on a narrow element touches the whole word around it.
        let Some(bytes) = bytes.max(1).checked_next_multiple_of(8) else { return Ok(None) };
        let mut address = 0;
        // SAFETY: the pool and the stream are alive.
        match unsafe { sys::cuMemAllocFromPoolAsync(&mut address, bytes, self.pool, self.stream) } {
            // A size that is beyond reason counts as invalid.
            CUresult::CUDA_ERROR_OUT_OF_MEMORY | CUresult::CUDA_ERROR_INVALID_VALUE => Ok(None),
            result => check(result, "allocate").map(|()| Some(address)),
        }
    }

    unsafe fn free(&self, address: u64) {
        // A device that fails here has failed for good, and says so at the next wait.
        if self.enter().is_ok() {
            // SAFETY: the caller vouches for the address.
            unsafe { sys::cuMemFreeAsync(address, self.stream) };
        }
    }

    unsafe fn write(&self, to: u64, from: &[u8]) -> Result<(), Error> {
        self.enter()?;
        // SAFETY: the caller vouches for `to`, and `from` is borrowed until the copy is over.
        let result =
            unsafe { sys::cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), self.stream) };
        check(result, "copy to the GPU").and(self.wait())
    }

    unsafe fn clear(&self, at: u64, bytes: usize) -> Result<(), Error> {
        self.enter()?;
        // SAFETY: the caller vouches for the memory.
        check(unsafe { sys::cuMemsetD8Async(at, 0, bytes, self.stream) }, "clear memory")
    }

    unsafe fn read(&self, to: *mut u8, from: u64, bytes: usize) -> Result<(), Error> {
        self.enter()?;
        // SAFETY: the caller vouches for both sides, and the copy is over before this returns.
        let result = unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, self.stream) };
        check(result, "copy from the GPU").and(self.wait())
    }

    fn load(&self, ptx: &CStr) -> Result<u64, Error> {
        self.enter()?;
        // SAFETY: the text is terminated, and the function writes its first argument.
        let module = unsafe {
            get("load a kernel", |module| sys::cuModuleLoadData(module, ptx.as_ptr().cast()))
        }?;
        self.modules.lock().unwrap_or_else(PoisonError::into_inner).push(module);
        Ok(module.expose_provenance() as u64)
    }

    unsafe fn function(&self, module: u64, number: usize) -> Result<u64, Error> {
        self.enter()?;
        let name = CString::new(gpu_function_name(number)).expect("the name has no zero byte");
        let module = ptr::with_exposed_provenance_mut(module as usize);
        // SAFETY: the module is alive, and the function writes its first argument.
        let function = unsafe {
            get("load a kernel", |found| sys::cuModuleGetFunction(found, module, name.as_ptr()))
        };
        Ok(function?.expose_provenance() as u64)
    }

    unsafe fn launch(
        &self,
        function: u64,
        blocks: u32,
        threads: u32,
        header: &LaunchHeader,
        captures: *const u64,
    ) -> Result<(), Error> {
        self.enter()?;
        let function = ptr::with_exposed_provenance_mut(function as usize);
        let mut params: [*mut c_void; 2] =
            [ptr::from_ref(header).cast_mut().cast(), captures.cast_mut().cast()];
        let (params, stream, extra) = (params.as_mut_ptr(), self.stream, ptr::null_mut());
        // SAFETY: the caller vouches for the function and its parameters, which the driver copies now.
        let result = unsafe {
            sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, params, extra)
        };
        check(result, "launch a kernel")
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // Nothing can be done about a failure here, and each step is safe after one.
        let _ = self.enter();
        // SAFETY: each handle is this value's own, and the GPU is done with it after the wait.
        unsafe {
            if !self.stream.is_null() {
                let _ = self.wait();
                sys::cuStreamDestroy_v2(self.stream);
            }
            for &module in self.modules.get_mut().unwrap_or_else(PoisonError::into_inner).iter() {
                sys::cuModuleUnload(module);
            }
            if !self.pool.is_null() {
                sys::cuMemPoolDestroy(self.pool);
            }
            sys::cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}
