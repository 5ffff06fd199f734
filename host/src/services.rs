//! The table of functions that compiled code calls.
//!
//! Each is called only by a running kernel, with its thread's context and as `abi::Host` describes.

use std::slice;

use half::f16;
use tensor_kernel_abi::{Arithmetic, Context, FailureKind, Host, Status, foreign, parameter_words};

use crate::call::{SUCCEEDED, State};
use crate::{Output, parallel, print};

pub(crate) const HOST: Host = Host {
    scratch,
    result,
    fail,
    threads: parallel::threads,
    parallel: parallel::run,
    print,
    call_extern,
    arithmetic,
};

foreign!(
    unsafe fn scratch(context: *mut Context, slot: u64, bytes: u64, site: u64) -> Status {
        // SAFETY: compiled code passes the context that it was given.
        let state = unsafe { State::of(context) };
        let is_short = state.workspace().is_short(slot as usize, bytes);
        let has_room = !is_short || state.workspace().reserve(slot as usize, bytes).is_some();
        state.has_grown |= is_short;
        state.show_slots();
        if has_room { SUCCEEDED } else { out_of_memory(state, bytes, site) }
    }
);

#[cold]
fn out_of_memory(state: &mut State, bytes: u64, site: u64) -> Status {
    let (kind, message) = no_room_for_scratch(bytes);
    state.fail(site as usize, kind, message)
}

pub(crate) fn no_room_for_scratch(bytes: u64) -> (FailureKind, String) {
    let amount = if bytes == u64::MAX { "over 2^64".to_owned() } else { bytes.to_string() };
    (FailureKind::Allocation, format!("cannot allocate {amount} bytes for an intermediate tensor"))
}

foreign!(
    unsafe fn result(
        context: *mut Context,
        number: u64,
        tensor: *mut u64,
        sizes: *const u64,
    ) -> Status {
        // SAFETY: compiled code passes the context that it was given.
        let state = unsafe { State::of(context) };
        let output = &state.kernel.results[number as usize];
        // SAFETY: these are the result's words, and apart from them a size for each of its axes.
        let parts = |rank| unsafe {
            (
                slice::from_raw_parts_mut(tensor, parameter_words(rank, 0)),
                slice::from_raw_parts(sizes, rank),
            )
        };
        // With a known rank there are no loops, which would be a good part of a tiny call.
        let allocated = match output.rank {
            1 => output.allocate(parts(1)),
            2 => output.allocate(parts(2)),
            rank => output.allocate(parts(rank)),
        };
        allocated.map_or_else(|| refuse_result(state, output, parts(output.rank)), |()| SUCCEEDED)
    }
);

#[cold]
fn refuse_result(
    state: &mut State,
    output: &Output,
    (words, sizes): (&mut [u64], &[u64]),
) -> Status {
    let (kind, message) = output.refusal(words, sizes);
    state.fail(0, kind, message)
}

foreign!(
    unsafe fn fail(context: *mut Context, number: u64, values: *const u64) -> Status {
        // SAFETY: compiled code passes the context that it was given.
        let state = unsafe { State::of(context) };
        let site = &state.kernel.sites[number as usize];
        // SAFETY: `values` holds what the site's message shows.
        let message = unsafe { print::message(site, values) };
        state.fail(number as usize, site.kind.unwrap_or(FailureKind::Assertion), message)
    }
);

foreign!(
    unsafe fn print(context: *mut Context, site: u64, values: *const u64) -> Status {
        // SAFETY: compiled code passes the context that it was given.
        unsafe { State::of(context) }.guard(|state| {
            // SAFETY: `values` holds what the site's message shows.
            let line = unsafe { print::message(&state.kernel.sites[site as usize], values) };
            (state.kernel.print)(&line);
            SUCCEEDED
        })
    }
);

foreign!(
    unsafe fn call_extern(context: *mut Context, function: u64, words: *mut u64) -> Status {
        // SAFETY: compiled code passes the context that it was given.
        unsafe { State::of(context) }.guard(|state| {
            let function = &state.kernel.externs[function as usize];
            // SAFETY: there is a word for each argument, and always one for the result.
            unsafe { words.write((function.call)(slice::from_raw_parts(words, function.arity))) };
            SUCCEEDED
        })
    }
);

foreign!(
    fn arithmetic(operation: Arithmetic, a: u64, b: u64, c: u64) -> u64 {
        let single = |bits: u64| f32::from_bits(bits as u32);
        let double = f64::from_bits;
        match operation {
            Arithmetic::RemF32 => (single(a) % single(b)).to_bits().into(),
            Arithmetic::RemF64 => (double(a) % double(b)).to_bits(),
            Arithmetic::MulAddF32 => single(a).mul_add(single(b), single(c)).to_bits().into(),
            Arithmetic::MulAddF64 => double(a).mul_add(double(b), double(c)).to_bits(),
            Arithmetic::F16ToF32 => f16::from_bits(a as u16).to_f32().to_bits().into(),
            Arithmetic::F16FromF32 => f16::from_f32(single(a)).to_bits().into(),
        }
    }
);
