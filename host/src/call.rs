//! One call of a kernel, and what each of its threads knows.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};

use tensor_kernel_abi::{Context, Entry, FailureKind, Status};

use crate::scratch::{self, Workspace};
use crate::services::HOST;
use crate::{Arguments, Description, Error, Output};

pub(crate) const SUCCEEDED: Status = 0;
pub(crate) const FAILED: Status = 1;

pub(crate) enum Failure {
    Error(Error),
    /// It cannot unwind through compiled code, so it travels as a status.
    Panic(Box<dyn Any + Send>),
}

/// Where a thread's scratch memory comes from.
pub(crate) enum Lease<'a> {
    /// Borrowed when it is first needed, which keeps small calls free of locks.
    Caller(&'a mut Option<Workspace>),
    Member(&'a mut Workspace),
}

/// What an `abi::Context` is the start of.
#[repr(C)]
pub(crate) struct State<'a, 'o> {
    context: Context,
    pub kernel: &'a Description<'a>,
    pub outputs: &'a mut [Output<'o>],
    lease: Lease<'a>,
    /// Whether an enclosing parallel loop already has work for every thread.
    pub pool_is_full: bool,
    /// Whether a slot has been allocated.
    pub has_grown: bool,
    pub failure: Option<Failure>,
}

impl<'a, 'o> State<'a, 'o> {
    #[inline]
    pub fn new(
        kernel: &'a Description<'a>,
        outputs: &'a mut [Output<'o>],
        lease: Lease<'a>,
    ) -> Self {
        let context = Context { host: &HOST, slots: std::ptr::null_mut(), slot_count: 0 };
        let (pool_is_full, has_grown, failure) = (false, false, None);
        Self { context, kernel, outputs, lease, pool_is_full, has_grown, failure }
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
        match &mut self.lease {
            Lease::Caller(workspace) => workspace.get_or_insert_with(scratch::borrow),
            Lease::Member(workspace) => workspace,
        }
    }

    /// Points compiled code at the slots, which must follow any change to them.
    pub fn show_slots(&mut self) {
        let slots = &mut self.workspace().slots;
        (self.context.slots, self.context.slot_count) = (slots.as_mut_ptr(), slots.len() as u64);
    }

    #[cold]
    pub fn fail(&mut self, site: usize, kind: FailureKind, message: String) -> Status {
        self.failure = Some(Failure::Error(Error::new(self.kernel, site, kind, message)));
        FAILED
    }

    /// Runs code that may panic.
    pub fn guard(&mut self, work: impl FnOnce(&mut Self) -> Status) -> Status {
        panic::catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|payload| {
            self.failure = Some(Failure::Panic(payload));
            FAILED
        })
    }
}

/// Runs a kernel. A panic in one of its `extern`s resumes here.
///
/// # Safety
/// `entry` is the code of `kernel`, for an instruction set that this processor has. `arguments` and
/// `outputs` match its parameters and results in number and type. Their tensors can be read, and
/// those that the kernel writes can be written and overlap nothing else.
#[inline(always)]
pub unsafe fn call(
    entry: Entry,
    kernel: &Description<'_>,
    arguments: &mut Arguments<impl AsMut<[u64]>>,
    outputs: &mut [Output<'_>],
) -> Result<(), Error> {
    if let Some(message) = arguments.refusal.take() {
        return Err(Error::new(kernel, 0, FailureKind::Shape, message));
    }
    let mut workspace = None;
    let mut state = State::new(kernel, outputs, Lease::Caller(&mut workspace));
    // SAFETY: the caller vouches for the code and its arguments, and the state outlives the call.
    let status = unsafe { entry(state.context(), arguments.words.as_mut().as_mut_ptr()) };
    let failure = state.failure;
    if let Some(workspace) = workspace {
        scratch::give_back(workspace);
    }
    if status == SUCCEEDED { Ok(()) } else { Err(report(failure)) }
}

#[cold]
fn report(failure: Option<Failure>) -> Error {
    match failure.expect("a kernel that fails says why") {
        Failure::Error(error) => error,
        Failure::Panic(payload) => panic::resume_unwind(payload),
    }
}
