//! One call. Its arguments are laid out as they come, and their types are judged afterwards.

use smallvec::SmallVec;
use tensor_kernel_host::Arguments;
use tensor_kernel_host::gpu::Device;

use super::Instance;
use super::argument::{Argument, Kind, Slot};
use crate::{Error, ErrorKind};

/// A call whose arguments are borrowed for `'a`.
pub(super) struct Call<'a, 'k> {
    pub kinds: SmallVec<[Kind; 8]>,
    slots: &'k [Slot],
    arguments: Arguments<'k>,
    /// The number and address of each scalar that the kernel writes.
    written: SmallVec<[(usize, *mut u8); 2]>,
    device: Option<&'a Device>,
    has_two_devices: bool,
    refusal: Option<Error>,
}

impl<'a, 'k> Call<'a, 'k> {
    #[inline(always)]
    pub fn new(slots: &'k [Slot], arguments: Arguments<'k>) -> Self {
        let (kinds, written) = (SmallVec::new(), SmallVec::new());
        Call {
            kinds,
            slots,
            arguments,
            written,
            device: None,
            has_two_devices: false,
            refusal: None,
        }
    }

    #[inline(always)]
    pub fn add(&mut self, argument: &Argument<'a>) {
        let (number, kind) = (self.kinds.len(), argument.kind());
        self.kinds.push(kind);
        // One that has no room among the words fits no instance, so the call will not be made.
        let Some(slot) = self.slots.get(number).filter(|slot| slot.rank == kind.rank) else {
            return;
        };
        if let Some(device) = argument.device {
            self.has_two_devices |= !self.device.get_or_insert(device).is(device);
        }
        if let Some(bits) = argument.scalar() {
            self.arguments.scalar(bits);
            if slot.is_written {
                self.written.push((number, argument.view.data));
            }
        } else if let Err(error) = self.arguments.tensor(&slot.name, slot.rank, argument.view) {
            self.refusal.get_or_insert(error);
        }
    }

    /// Gives the GPU that it ran on, if any.
    ///
    /// # Safety
    /// `kinds` fit the instance's parameters, or all its slots.
    #[inline(always)]
    pub unsafe fn run(
        &mut self,
        instance: &Instance,
        is_for_gpu: bool,
    ) -> Result<Option<Device>, Error> {
        self.refusal.take().map_or(Ok(()), Err)?;
        let (description, entry) = (instance.jit.description(), instance.jit.entry());
        if self.has_two_devices {
            let message = "its arrays belong to more than one `Device`";
            return Err(description.error(ErrorKind::Device, message.to_owned()));
        }
        let device =
            is_for_gpu.then(|| self.device.cloned().map_or_else(implied, Ok)).transpose()?;
        let arguments = &mut self.arguments.for_kernel(&description);
        // SAFETY: the code was compiled for this processor or for a GPU, from this signature. Each
        // tensor lies where that code runs, and Rust's borrows keep the written ones apart.
        unsafe {
            match &device {
                Some(device) => device.call(entry, &instance.identity, arguments),
                None => tensor_kernel_host::call(entry, arguments),
            }
        }?;
        for &(number, place) in &self.written {
            let slot = &instance.slots[number];
            let bytes = self.words()[slot.first_word].to_le_bytes();
            // SAFETY: as the argument fits, it is a unique borrow of one such element, on the host.
            unsafe { place.copy_from(bytes.as_ptr(), slot.dtype.bytes()) };
        }
        Ok(device)
    }

    #[inline(always)]
    pub fn words(&self) -> &[u64] {
        self.arguments.words()
    }
}

/// The device for a call that has no array to say which.
fn implied() -> Result<Device, Error> {
    #[cfg(feature = "cuda")]
    return crate::cuda::Device::implied();
    #[cfg(not(feature = "cuda"))]
    unreachable!("only the `cuda` feature compiles for a GPU")
}
