//! A GPU, its memory, and the failures that it has yet to report.

use std::collections::HashMap;
use std::mem::{MaybeUninit, offset_of};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tensor_kernel_abi::{FailureKind, FailureRecord, Piece, Scalar, Slot, render};

use super::Driver;
use super::contest::Class;
use crate::{Description, Error, View};

/// A GPU with one queue of work. Clones share the queue.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    driver: Box<dyn Driver>,
    /// The address of its [`FailureRecord`].
    record: u64,
    queue: Mutex<Queue>,
}

/// What a call has to itself, so that its launches follow each other.
#[derive(Default)]
pub(super) struct Queue {
    /// How many launches there have been, and how many when the record was last read.
    pub launches: u64,
    inspected: u64,
    /// The first failure that has been read from the record, until it is reported.
    failure: Option<Error>,
    pub scratch: Vec<Slot>,
    pub kernels: HashMap<u64, Loaded>,
}

// SAFETY: the addresses in `scratch` are the device's, and the host never follows them.
unsafe impl Send for Queue {}

/// A kernel whose code is on the device.
pub(super) struct Loaded {
    /// The handle of each function that has been launched, by number.
    pub functions: Vec<Option<u64>>,
    /// The fastest way to run each class of launch that has been timed.
    pub winners: HashMap<Class, u64>,
    /// For each site, its error with no message yet, and the message. They outlive the call that fails.
    sites: Vec<(Error, Vec<Piece<String>>)>,
}

impl Loaded {
    pub fn new(kernel: &Description) -> Loaded {
        let own = |piece: &Piece<&str>| match *piece {
            Piece::Text(text) => Piece::Text(text.to_owned()),
            Piece::Value { dtype, rank } => Piece::Value { dtype, rank },
        };
        let sites = kernel.sites.iter().enumerate().map(|(number, site)| {
            let kind = site.kind.unwrap_or(FailureKind::Assertion);
            (
                Error::new(kernel, number, kind, String::new()),
                site.message.iter().map(own).collect(),
            )
        });
        Loaded { functions: Vec::new(), winners: HashMap::new(), sites: sites.collect() }
    }

    fn error(&self, record: &FailureRecord) -> Error {
        let ((error, pieces), mut values) =
            (&self.sites[record.site as usize], record.values.iter());
        error.clone().saying(render(pieces, |dtype, _| {
            values.next().map_or("?".to_owned(), |&bits| Scalar::from_bits(dtype, bits).to_string())
        }))
    }
}

impl Device {
    /// The NVIDIA GPU with this number, with a stream of its own.
    #[cfg(feature = "cuda")]
    pub fn cuda(ordinal: usize) -> Result<Device, Error> {
        Device::new(Box::new(super::cuda::Cuda::open(ordinal)?))
    }

    /// The device behind a driver that is already open.
    pub fn new(driver: Box<dyn Driver>) -> Result<Device, Error> {
        let bytes = size_of::<FailureRecord>();
        let record = driver.allocate(bytes)?.ok_or_else(|| no_room(bytes))?;
        let device = Device(Arc::new(Shared { driver, record, queue: Mutex::default() }));
        // SAFETY: the record was just allocated.
        unsafe { device.driver().clear(record, bytes) }?;
        Ok(device)
    }

    /// Whether both are handles of one open device.
    pub fn is(&self, other: &Device) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Gives the device for as long as something else keeps it open.
    pub fn downgrade(&self) -> impl Fn() -> Option<Device> + use<> {
        let shared = Arc::downgrade(&self.0);
        move || shared.upgrade().map(Device)
    }

    pub(super) fn driver(&self) -> &dyn Driver {
        &*self.0.driver
    }

    pub(super) fn record(&self) -> u64 {
        self.0.record
    }

    pub(super) fn queue(&self) -> MutexGuard<'_, Queue> {
        // No code that holds the queue leaves it half changed.
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Memory whose contents are unspecified.
    pub fn allocate(&self, bytes: usize) -> Result<Memory, Error> {
        let address = self.driver().allocate(bytes)?.ok_or_else(|| no_room(bytes))?;
        Ok(Memory { device: self.clone(), address, bytes })
    }

    /// Waits for every launch, and reports the first check that has failed since the last report.
    pub fn synchronize(&self) -> Result<(), Error> {
        let mut queue = self.queue();
        self.inspect(&mut queue)?;
        queue.take_failure()
    }

    /// Waits for every launch, and gives the number of the last that failed since the last look, or zero.
    pub(super) fn last_failure(&self) -> Result<u64, Error> {
        let (mut launch, at) = ([0; 8], self.record() + offset_of!(FailureRecord, launch) as u64);
        // SAFETY: the field lies in the record, and is this long.
        unsafe { self.driver().read(launch.as_mut_ptr(), at, launch.len()) }?;
        Ok(u64::from_ne_bytes(launch))
    }

    /// As [`Device::last_failure`], but this counts as a look, and keeps the failure for its report.
    pub(super) fn inspect(&self, queue: &mut Queue) -> Result<u64, Error> {
        let (mut record, bytes) =
            (MaybeUninit::<FailureRecord>::uninit(), size_of::<FailureRecord>());
        // SAFETY: both records are this long, and any bytes make one.
        let record = unsafe {
            self.driver().read(record.as_mut_ptr().cast(), self.record(), bytes)?;
            record.assume_init()
        };
        queue.inspected = queue.launches;
        if record.launch != 0 {
            let error = queue.kernels[&record.kernel].error(&record);
            queue.failure.get_or_insert(error);
            // SAFETY: the field lies in the record.
            unsafe {
                self.driver().clear(self.record() + offset_of!(FailureRecord, launch) as u64, 8)
            }?;
        }
        Ok(record.launch)
    }

    /// Frees the memory that kernels keep for their intermediate tensors.
    pub fn release_scratch(&self) {
        self.queue().release_scratch(self.driver());
    }
}

impl Queue {
    pub fn take_failure(&mut self) -> Result<(), Error> {
        self.failure.take().map_or(Ok(()), Err)
    }

    pub fn has_uninspected(&self) -> bool {
        self.inspected < self.launches
    }

    fn release_scratch(&mut self, driver: &dyn Driver) {
        for slot in self.scratch.drain(..).filter(|slot| !slot.data.is_null()) {
            // SAFETY: only calls use scratch, and none is running.
            unsafe { driver.free(slot.data.addr() as u64) };
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.queue.get_mut().unwrap_or_else(PoisonError::into_inner).release_scratch(&*self.driver);
        // SAFETY: nothing can be launched any more.
        unsafe { self.driver.free(self.record) };
    }
}

fn no_room(bytes: usize) -> Error {
    Error::of_device(FailureKind::Allocation, format!("cannot allocate {bytes} bytes on the GPU"))
}

/// Memory on a device. Launches that were queued before it is dropped can still use it.
pub struct Memory {
    device: Device,
    address: u64,
    bytes: usize,
}

impl Memory {
    /// # Safety
    /// A successful call on `device` allocated a result of this many bytes at `address`, and nothing else
    /// takes it.
    pub unsafe fn of_result(device: &Device, address: u64, bytes: usize) -> Memory {
        Memory { device: device.clone(), address, bytes }
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// How a kernel is told of the tensor of this shape that fills it. Its strides are never read.
    pub fn view<'a>(&self, shape: &'a [usize]) -> View<'a> {
        const HIGHEST_RANK: usize = 16;
        let data = std::ptr::without_provenance_mut(self.address as usize);
        View { data, shape, strides: &[0; HIGHEST_RANK] }
    }

    /// # Panics
    /// Unless there are just enough bytes to fill it.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        assert_eq!(bytes.len(), self.bytes);
        // SAFETY: the memory is this long.
        unsafe { self.device.driver().write(self.address, bytes) }
    }

    /// Sets every byte to zero.
    pub fn clear(&mut self) -> Result<(), Error> {
        // SAFETY: the memory is this long.
        unsafe { self.device.driver().clear(self.address, self.bytes) }
    }

    /// Does what [`Device::synchronize`] does, and if that succeeds copies all the bytes.
    ///
    /// # Safety
    /// There is room for them at `to`.
    pub unsafe fn read(&self, to: *mut u8) -> Result<(), Error> {
        self.device.synchronize()?;
        // SAFETY: the memory is this long, and the caller vouches for `to`.
        unsafe { self.device.driver().read(to, self.address, self.bytes) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it owns the memory.
        unsafe { self.device.driver().free(self.address) };
    }
}
