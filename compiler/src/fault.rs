//! Compiler faults, and running a compilation so that one cannot take the process down.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::sync::{Once, mpsc};
use std::{fmt, panic, thread};

/// A bug in the compiler, as opposed to a mistake in a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault(String);

impl Fault {
    /// A fault with this explanation.
    pub fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "internal error in tensor-kernel's compiler: {}", self.0)
    }
}

impl std::error::Error for Fault {}

/// The planner and LLVM recurse over nested programs. Untouched pages cost nothing.
const STACK_BYTES: usize = 256 << 20;

type Report = Box<dyn FnOnce(Fault)>;

thread_local! {
    static REPORT: RefCell<Option<Report>> = const { RefCell::new(None) };
}

/// Runs `work` on a thread of its own, and turns a panic or a fatal error of LLVM's into a fault.
pub(crate) fn isolate<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    static INSTALL: Once = Once::new();
    // SAFETY: the handler is a plain function, installed once, that never unwinds into LLVM.
    INSTALL.call_once(|| unsafe {
        inkwell::support::error_handling::install_fatal_error_handler(on_fatal_error);
    });

    let (sender, receiver) = mpsc::channel();
    let run = move || {
        let fatal = sender.clone();
        REPORT.set(Some(Box::new(move |fault| drop(fatal.send(Err(fault))))));
        let result = panic::catch_unwind(panic::AssertUnwindSafe(work)).unwrap_or_else(|payload| {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or(payload.downcast_ref::<&str>().copied());
            Err(Fault::new(text.unwrap_or("it panicked")))
        });
        drop(sender.send(result));
    };
    let builder = thread::Builder::new().name("tensor-kernel".into());
    builder.stack_size(STACK_BYTES).spawn(run).map_err(Fault::new)?;
    receiver.recv().map_err(Fault::new)?
}

/// LLVM ends the process when this returns and cannot be unwound through, so the thread stays here.
pub(crate) extern "C" fn on_fatal_error(reason: *const c_char) {
    // SAFETY: LLVM passes a terminated string that outlives the call.
    let reason = unsafe { CStr::from_ptr(reason) }.to_string_lossy();
    if let Some(report) = REPORT.take() {
        report(Fault::new(format_args!("LLVM gave up: {reason}")));
        loop {
            thread::park();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_a_fault() {
        let result = isolate::<()>(|| panic!("no schedule for stage {}", 3));
        assert_eq!(result, Err(Fault::new("no schedule for stage 3")));
    }
}
