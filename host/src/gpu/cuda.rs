//! NVIDIA's driver, which is loaded when a device is first opened.

use std::ffi::{CStr, CString, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use tensor_kernel_abi::{
    FailureKind, LINE_ALIGNMENT, Launch, LaunchHeader, MOST_MATRICES, Matrix, SLAB_WIDTH,
    gpu_function_name,
};

use super::Driver;
use crate::Error;

/// The first driver that takes our PTX, as `cuDriverGetVersion` gives it, and the first generation of GPU.
const OLDEST_DRIVER: i32 = 12_010;
const OLDEST_GENERATION: i32 = 8;

/// A stream and a pool of memory, in the primary context of one GPU.
pub(super) struct Cuda {
    device: sys::CUdevice,
    context: sys::CUcontext,
    hopper_processors: u64,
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

fn attribute(device: sys::CUdevice, which: Attribute) -> Result<i32, Error> {
    // SAFETY: there is a driver, since it gave the device, and the function writes its first argument.
    unsafe { get("describe the GPU", |value| sys::cuDeviceGetAttribute(value, which, device)) }
}

/// Code for `sm_90a` runs on compute capability 9.0, and on nothing later.
fn hopper_processors(device: sys::CUdevice) -> Result<u64, Error> {
    let major = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let count = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    Ok(if (major, minor) == (9, 0) { count as u64 } else { 0 })
}

/// The tensor map of `matrix`. Its third axis steps through the places where one may start.
fn tensor_map(matrix: &Matrix) -> Result<sys::CUtensorMap, Error> {
    let sizes = [matrix.length, matrix.lines, matrix.starts];
    let byte_strides = [matrix.stride, LINE_ALIGNMENT].map(|stride| 2 * stride);
    let (slab, steps) = ([SLAB_WIDTH as u32, matrix.slab_lines as u32, 1], [1; 3]);
    // SAFETY: only a launch asks, so there is a driver. The function writes its first argument, and
    // reads three of each setting but the strides, of which it reads two.
    unsafe {
        get("describe a matrix", |map| {
            sys::cuTensorMapEncodeTiled(
                map,
                sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
                3,
                ptr::without_provenance_mut(matrix.address as usize),
                sizes.as_ptr(),
                byte_strides.as_ptr(),
                slab.as_ptr(),
                steps.as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        })
    }
}

/// A module without its other functions. The driver assembles all that it is given, and a call uses few
/// of a kernel's many. They follow its data, and call nothing.
fn with_one_function(ptx: &str, name: &str) -> String {
    const START: &str = "\n.visible .entry ";
    let is_wanted = |text: &str| text.split_once('(').is_some_and(|(own, _)| own == name);
    let parts = ptx.split(START).enumerate().filter(|&(at, text)| at == 0 || is_wanted(text));
    parts.map(|(_, text)| text).collect::<Vec<_>>().join(START)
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
        let major = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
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
        let hopper_processors = hopper_processors(device)?;
        // SAFETY: the driver is started, each function writes its first argument, and the pool's
        // properties are valid with every other field zero.
        unsafe {
            let context =
                get("open the GPU", |context| sys::cuDevicePrimaryCtxRetain(context, device))?;
            let (stream, pool, modules) = (ptr::null_mut(), ptr::null_mut(), Mutex::default());
            let mut cuda = Cuda { device, context, hopper_processors, stream, pool, modules };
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

    fn hopper_processors(&self) -> u64 {
        self.hopper_processors
    }

    fn load(&self, ptx: &CStr, number: usize, room: u64) -> Result<u64, Error> {
        self.enter()?;
        let name = gpu_function_name(number);
        let [ptx, name] = [with_one_function(&ptx.to_string_lossy(), &name), name]
            .map(|text| CString::new(text).expect("it has no zero byte"));
        // SAFETY: the text is terminated, and the function writes its first argument.
        let module = unsafe {
            get("load a kernel", |module| sys::cuModuleLoadData(module, ptx.as_ptr().cast()))
        }?;
        self.modules.lock().unwrap_or_else(PoisonError::into_inner).push(module);
        // SAFETY: the module is alive, and the function writes its first argument.
        let function = unsafe {
            get("load a kernel", |found| sys::cuModuleGetFunction(found, module, name.as_ptr()))
        }?;
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is alive.
        check(unsafe { sys::cuFuncSetAttribute(function, limit, room as i32) }, "load a kernel")?;
        Ok(function.expose_provenance() as u64)
    }

    unsafe fn launch(
        &self,
        function: u64,
        blocks: u32,
        header: &LaunchHeader,
        launch: &Launch,
    ) -> Result<(), Error> {
        self.enter()?;
        let function = ptr::with_exposed_provenance_mut(function as usize);
        let mut maps = [sys::CUtensorMap { opaque: [0; 16] }; MOST_MATRICES];
        for (number, map) in maps.iter_mut().enumerate().take(launch.matrix_count as usize) {
            // SAFETY: the launch has this many matrices.
            *map = tensor_map(unsafe { &*launch.matrices.add(number) })?;
        }
        let mut params: [*mut c_void; 3] = [
            ptr::from_ref(header).cast_mut().cast(),
            launch.captures.cast_mut().cast(),
            maps.as_mut_ptr().cast(),
        ];
        let (params, stream, extra) = (params.as_mut_ptr(), self.stream, ptr::null_mut());
        let (threads, room) = (launch.threads as u32, launch.room as u32);
        // SAFETY: the caller vouches for the function and its parameters, which the driver copies now.
        let result = unsafe {
            sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, room, stream, params, extra)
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

#[test]
fn a_module_is_cut_down_to_its_data_and_one_function() {
    let function = |name: &str| format!("\n.visible .entry {name}(\n) {{ ret; }}");
    let module =
        ["data".to_owned(), function("launch1"), function("launch10"), function("launch2")];
    assert_eq!(with_one_function(&module.concat(), "launch1"), module[..2].concat());
    assert_eq!(with_one_function(&module.concat(), "launch2"), module[0].clone() + &module[3]);
}
