//! One call of a kernel, and what each of its threads knows.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};

use tensor_kernel_abi::{Context, Entry, FailureKind, Status};

use crate::scratch::{self, Workspace};
use crate::services::HOST;
use crate::{Arguments, Description, Error, output};

pub(crate) const SUCCEEDED: Status = 0;
pub(crate) const FAILED: Status = 1;

pub(crate) enum Failure {
    Error(Error),
    /// It cannot unwind through compiled code, so it travels as a status.
    Panic(Box<dyn Any + Send>),
}

/// What an `abi::Context` is the start of.
#[repr(C)]
pub(crate) struct State<'a> {
    context: Context,
    pub kernel: &'a Description<'a>,
    /// The caller borrows one when it first needs it, so most small calls never do.
    pub workspace: Option<Box<Workspace>>,
    pub failure: Option<Box<Failure>>,
    /// Whether an enclosing parallel loop already has work for every thread.
    pub pool_is_full: bool,
    /// Whether a slot has been allocated.
    pub has_grown: bool,
}

impl<'a> State<'a> {
    #[inline]
    pub fn new(kernel: &'a Description<'a>) -> Self {
        let context = Context { host: &HOST, slots: std::ptr::null_mut(), slot_count: 0 };
        let (workspace, failure, pool_is_full, has_grown) = (None, None, false, false);
        Self { context, kernel, workspace, failure, pool_is_full, has_grown }
    }

    /// # Safety
    /// `context` came from [`State::context`], and its state is not otherwise in use.
    pub unsafe fn of<'s>(context: *mut Context) -> &'s mut Self {
        // SAFETY: the context is the state's first field, and was derived from the whole state.
        unsafe { &mut *context.cast() }
    }

    #[inline]
    pub fn context(&mut self) -> *mut Context {
        std::ptr::from_mut(self).cast()
    }

    pub fn workspace(&mut self) -> &mut Workspace {
        self.workspace.get_or_insert_with(scratch::borrow)
    }

    /// Points compiled code at the slots, which must follow any change to them.
    pub fn show_slots(&mut self) {
        let slots = &mut self.workspace().slots;
        (self.context.slots, self.context.slot_count) = (slots.as_mut_ptr(), slots.len() as u64);
    }

    #[cold]
    pub fn fail(&mut self, site: usize, kind: FailureKind, message: String) -> Status {
        self.failure = Some(Box::new(Failure::Error(Error::new(self.kernel, site, kind, message))));
        FAILED
    }

    /// Runs code that may panic.
    pub fn guard(&mut self, work: impl FnOnce(&mut Self) -> Status) -> Status {
        panic::catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|payload| {
            self.failure = Some(Box::new(Failure::Panic(payload)));
            FAILED
        })
    }
}

/// Runs a kernel. A panic in one of its `extern`s resumes here.
///
/// # Safety
/// `entry` is the code of the kernel that `arguments` are for, in an instruction set that this
/// processor has. They match its parameters and results in number and type, and their lists are
/// alive. Their tensors can be read, and those that the kernel writes can be written and overlap
/// nothing else.
#[inline(always)]
pub unsafe fn call(entry: Entry, arguments: &mut Arguments<'_>) -> Result<(), Error> {
    // What it owns is taken out of it below.
    let mut state = ManuallyDrop::new(State::new(arguments.kernel));
    // SAFETY: the caller vouches for the code and its arguments, and the state outlives the call.
    let status = unsafe { entry(state.context(), arguments.words.as_mut_ptr()) };
    if let Some(workspace) = state.workspace.take() {
        scratch::give_back(workspace);
    }
    if status == SUCCEEDED {
        return Ok(());
    }
    // SAFETY: the words that were left unfilled are the results', or there are none.
    Err(unsafe { report(&mut state, &arguments.words[arguments.filled..]) })
}

/// Frees what a failed call had made, and says why it failed.
///
/// # Safety
/// `new_results` are the words of the results that the kernel allocates, or there are none.
#[cold]
unsafe fn report(state: &mut State<'_>, new_results: &[u64]) -> Error {
    if !new_results.is_empty() {
        // SAFETY: the caller says that these are the words of results that the kernel allocates.
        unsafe { output::discard(state.kernel.results, new_results) };
    }
    match *state.failure.take().expect("a kernel that fails says why") {
        Failure::Error(error) => error,
        Failure::Panic(payload) => panic::resume_unwind(payload),
    }
}
