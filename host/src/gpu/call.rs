//! One call of a GPU kernel's host code, and the services that it calls back for.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{ptr, slice};

use tensor_kernel_abi::{
    Choice, Context, Entry, FailureKind, GpuHost, Host, Launch, LaunchHeader, Slot, Status, foreign,
};

use super::contest::{Class, Contest};
use super::device::{Device, Loaded, Queue};
use crate::call::{FAILED, SUCCEEDED};
use crate::services::{HOST, no_room_for_scratch};
use crate::{Arguments, Description, Error, print};

/// The most blocks that a GPU takes in one launch.
const MOST_BLOCKS: u64 = i32::MAX as u64;

static SERVICES: GpuHost = GpuHost {
    common: Host { scratch, result, fail, ..HOST },
    launch,
    fetch,
    hopper_processors,
    choose,
};

/// Tells one compiled kernel from every other, even one that later lies at its address.
#[derive(Default)]
pub struct Identity(OnceLock<u64>);

impl Identity {
    /// An identity that gets its number when it is first used.
    pub const fn new() -> Identity {
        Identity(OnceLock::new())
    }

    fn number(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        *self.0.get_or_init(|| NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// What an `abi::Context` is the start of.
#[repr(C)]
struct State<'a> {
    context: Context,
    kernel: &'a Description<'a>,
    device: &'a Device,
    queue: &'a mut Queue,
    header: LaunchHeader,
    /// The results that the call has allocated.
    results: Vec<u64>,
    contest: Option<Contest>,
    failure: Option<Error>,
}

impl Device {
    /// Queues a kernel's launches. It waits for them only where the host needs a value that they compute.
    ///
    /// # Safety
    /// `entry` is the GPU code of the kernel that `arguments` are for, and `identity` is its own. They
    /// match its parameters and results in number and type, and their lists are alive. Their tensors
    /// fill [`Memory`](super::Memory) of this device, and those that the kernel writes are all distinct.
    pub unsafe fn call(
        &self,
        entry: Entry,
        identity: &Identity,
        arguments: &mut Arguments<'_>,
    ) -> Result<(), Error> {
        let queue = &mut *self.queue();
        let (record, kernel, launch) = (self.record(), identity.number(), queue.launches + 1);
        let mut state = State {
            context: Context {
                host: (&raw const SERVICES).cast(),
                slots: ptr::null_mut(),
                slot_count: 0,
            },
            kernel: arguments.kernel,
            device: self,
            queue,
            header: LaunchHeader { record, launch, first_launch: launch, kernel, first_block: 0 },
            results: Vec::new(),
            contest: None,
            failure: None,
        };
        state.show_slots();
        // SAFETY: the caller vouches for the code and its arguments, and the state outlives the call.
        unsafe { entry((&raw mut state).cast(), arguments.words.as_mut_ptr()) };
        let Some(error) = state.failure else { return Ok(()) };
        for address in state.results {
            // SAFETY: the call allocated this result, and gives it to nobody.
            unsafe { self.driver().free(address) };
        }
        Err(error)
    }
}

impl State<'_> {
    fn show_slots(&mut self) {
        let slots = &mut self.queue.scratch;
        (self.context.slots, self.context.slot_count) = (slots.as_mut_ptr(), slots.len() as u64);
    }

    fn error(&self, site: u64, (kind, message): (FailureKind, String)) -> Error {
        Error::new(self.kernel, site as usize, kind, message)
    }

    fn allocate(&self, bytes: u64) -> Result<Option<u64>, Error> {
        let bytes = isize::try_from(bytes).ok();
        bytes.map_or(Ok(None), |bytes| self.device.driver().allocate(bytes as usize))
    }

    fn loaded(&mut self) -> &mut Loaded {
        self.queue.kernels.entry(self.header.kernel).or_insert_with(|| Loaded::new(self.kernel))
    }

    /// # Safety
    /// `launch` comes from this kernel's code.
    unsafe fn function(&mut self, launch: &Launch) -> Result<u64, Error> {
        let (driver, number) = (self.device.driver(), launch.function as usize);
        let functions = &mut self.loaded().functions;
        functions.resize(functions.len().max(number + 1), None);
        if let Some(function) = functions[number] {
            return Ok(function);
        }
        // SAFETY: the PTX ends with a zero byte.
        let function =
            driver.load(unsafe { CStr::from_ptr(launch.module.cast()) }, number, launch.room)?;
        functions[number] = Some(function);
        // Loading is no part of a trial.
        self.contest.iter_mut().for_each(|contest| contest.start = Instant::now());
        Ok(function)
    }

    /// The way to run next, and whether that is a trial.
    fn choose(&mut self, choice: &Choice) -> Result<(u64, bool), Error> {
        if choice.ways.is_power_of_two() {
            return Ok((choice.ways.ilog2().into(), false));
        }
        let class = Class::of(choice);
        if let Some(&winner) = self.loaded().winners.get(&class) {
            return Ok((winner, false));
        }
        // After a failure, which is left for the next wait to report, this call's launches do nothing.
        if self.device.last_failure()? >= self.header.first_launch {
            self.contest = None;
            return Ok((choice.ways.ilog2().into(), false));
        }
        let finish = |contest: &mut Contest| contest.finish_trial(contest.start.elapsed());
        if let Some(winner) = self.contest.as_mut().and_then(finish) {
            self.contest = None;
            self.loaded().winners.insert(class, winner);
            return Ok((winner, false));
        }
        let contest = self.contest.get_or_insert_with(|| Contest::new(choice.ways));
        contest.start = Instant::now();
        Ok((contest.current(), true))
    }
}

/// # Safety
/// `context` is the one that [`Device::call`] gave to the code that is now calling back.
unsafe fn serve(
    context: *mut Context,
    work: impl FnOnce(&mut State) -> Result<(), Error>,
) -> Status {
    // SAFETY: the context is the state's first field, and was derived from the whole state.
    let state = unsafe { &mut *context.cast::<State>() };
    state.failure = work(state).err();
    if state.failure.is_some() { FAILED } else { SUCCEEDED }
}

foreign!(
    unsafe fn scratch(context: *mut Context, slot: u64, bytes: u64, site: u64) -> Status {
        const EMPTY: Slot = Slot { data: ptr::null_mut(), capacity: 0 };
        let work = |state: &mut State| {
            let (slots, slot) = (&mut state.queue.scratch, slot as usize);
            slots.resize(slots.len().max(slot + 1), EMPTY);
            let old = std::mem::replace(&mut slots[slot], EMPTY).data;
            state.show_slots();
            if !old.is_null() {
                // SAFETY: the slot's contents are dead to every later launch.
                unsafe { state.device.driver().free(old.addr() as u64) };
            }
            let address = state
                .allocate(bytes)?
                .ok_or_else(|| state.error(site, no_room_for_scratch(bytes)))?;
            state.queue.scratch[slot] =
                Slot { data: ptr::without_provenance_mut(address as usize), capacity: bytes };
            state.show_slots();
            Ok(())
        };
        // SAFETY: compiled code passes the context that it was given.
        unsafe { serve(context, work) }
    }
);

foreign!(
    unsafe fn result(
        context: *mut Context,
        number: u64,
        tensor: *mut u64,
        sizes: *const u64,
    ) -> Status {
        let work = |state: &mut State| {
            let output = &state.kernel.results[number as usize];
            // SAFETY: these are the result's words, and apart from them a size for each of its axes.
            let (words, sizes) = unsafe {
                (
                    slice::from_raw_parts_mut(tensor, output.words()),
                    slice::from_raw_parts(sizes, output.rank),
                )
            };
            let bytes = output
                .lay_out(words, sizes)
                .and_then(|count| count.checked_mul(output.dtype.bytes()));
            let address = bytes.map_or(Ok(None), |bytes| state.allocate(bytes as u64))?;
            words[0] = address.ok_or_else(|| state.error(0, output.refusal(words, sizes)))?;
            state.results.push(words[0]);
            Ok(())
        };
        // SAFETY: compiled code passes the context that it was given.
        unsafe { serve(context, work) }
    }
);

foreign!(
    unsafe fn fail(context: *mut Context, number: u64, values: *const u64) -> Status {
        let work = |state: &mut State| {
            let site = &state.kernel.sites[number as usize];
            // SAFETY: `values` holds what the site's message shows, and a check shows only scalars.
            let message = unsafe { print::message(site, values) };
            Err(state.error(number, (site.kind.unwrap_or(FailureKind::Assertion), message)))
        };
        // SAFETY: compiled code passes the context that it was given.
        unsafe { serve(context, work) }
    }
);

foreign!(
    unsafe fn launch(context: *mut Context, launch: *const Launch) -> Status {
        // SAFETY: compiled code passes a request that lasts for this call.
        let launch = unsafe { &*launch };
        let work = |state: &mut State| {
            for first_block in (0..launch.blocks).step_by(MOST_BLOCKS as usize) {
                state.queue.launches += 1;
                let header =
                    LaunchHeader { launch: state.queue.launches, first_block, ..state.header };
                let blocks = MOST_BLOCKS.min(launch.blocks - first_block) as u32;
                // SAFETY: all of this comes from the kernel's own code.
                unsafe {
                    let function = state.function(launch)?;
                    state.device.driver().launch(function, blocks, &header, launch)?;
                }
            }
            Ok(())
        };
        // SAFETY: compiled code passes the context that it was given.
        unsafe { serve(context, work) }
    }
);

foreign!(
    unsafe fn fetch(context: *mut Context, to: *mut u8, from: u64, bytes: u64) -> Status {
        let work = |state: &mut State| {
            // After a failure the value may never have been written.
            if state.queue.has_uninspected()
                && state.device.inspect(state.queue)? >= state.header.first_launch
            {
                return state.queue.take_failure();
            }
            // SAFETY: compiled code names an element of one of its tensors, and a place for it.
            unsafe { state.device.driver().read(to, from, bytes as usize) }
        };
        // SAFETY: compiled code passes the context that it was given.
        unsafe { serve(context, work) }
    }
);

foreign!(
    unsafe fn hopper_processors(context: *mut Context) -> u64 {
        // SAFETY: compiled code passes the context that it was given, which is the state's first field.
        unsafe { &*context.cast::<State>() }.device.driver().hopper_processors()
    }
);

foreign!(
    unsafe fn choose(context: *mut Context, choice: *mut Choice) -> Status {
        // SAFETY: compiled code passes a choice that lasts for this call.
        let choice = unsafe { &mut *choice };
        let work = |state: &mut State| {
            let (chosen, is_trial) = state.choose(choice)?;
            (choice.chosen, choice.is_trial) = (chosen, is_trial.into());
            Ok(())
        };
        // SAFETY: compiled code passes the context that it was given.
        unsafe { serve(context, work) }
    }
);
