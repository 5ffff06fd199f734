//! Memory for intermediate tensors, kept between calls.
//!
//! A call borrows a workspace from its thread's shelf when it first needs one. It cannot simply use
//! a thread-local one, since an `extern` may call another kernel meanwhile.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tensor_kernel_abi::{SCRATCH_ALIGNMENT, Slot};

use crate::Storage;
use crate::pages::HUGE_PAGE;
use crate::team::Apart;

/// The scratch memory of one thread of one call.
#[derive(Default)]
pub(crate) struct Workspace {
    /// What compiled code sees of `storage`.
    pub slots: Vec<Slot>,
    storage: Vec<Option<Storage>>,
    /// One for each member of a parallel loop. They stay with the caller, so they are warm
    /// whichever threads come to help.
    pub crew: Vec<Member>,
    /// The next on the shelf.
    below: Option<Box<Workspace>>,
}

// SAFETY: the addresses in `slots` point into `storage`, which moves with them.
unsafe impl Send for Workspace {}

pub(crate) type Member = Apart<Mutex<Option<Box<Workspace>>>>;

const EMPTY: Slot = Slot { data: std::ptr::without_provenance_mut(SCRATCH_ALIGNMENT), capacity: 0 };

impl Workspace {
    #[inline]
    pub fn is_short(&self, slot: usize, bytes: u64) -> bool {
        self.slots.get(slot).is_none_or(|slot| slot.capacity < bytes)
    }

    /// Makes a slot hold at least `bytes`, unless memory has run out.
    pub fn reserve(&mut self, slot: usize, bytes: u64) -> Option<()> {
        if slot >= self.slots.len() {
            self.slots.resize(slot + 1, EMPTY);
            self.storage.resize_with(slot + 1, || None);
        }
        if bytes <= self.slots[slot].capacity {
            return Some(());
        }
        (self.slots[slot], self.storage[slot]) = (EMPTY, None);
        // Rounding up spares a tensor that grows in a loop from being allocated anew each time.
        let step = (bytes.checked_next_power_of_two()? / 16).max(SCRATCH_ALIGNMENT as u64);
        let capacity = bytes.next_multiple_of(step);
        let size = usize::try_from(capacity).ok()?;
        let alignment = if size >= HUGE_PAGE { HUGE_PAGE } else { SCRATCH_ALIGNMENT };
        let storage = self.storage[slot].insert(Storage::allocate(size, alignment)?);
        self.slots[slot] = Slot { data: storage.data(), capacity };
        Some(())
    }

    /// Gives each of the first `members` what any has needed, so that one that joins a later call
    /// allocates nothing.
    pub fn level_crew(&self, members: usize) {
        let crew = &self.crew[..members];
        let mut needs = Vec::new();
        for member in crew {
            let mut workspace = lock(member);
            let slots = &workspace.get_or_insert_default().slots;
            needs.resize(needs.len().max(slots.len()), 0);
            needs.iter_mut().zip(slots).for_each(|(need, slot)| *need = slot.capacity.max(*need));
        }
        for member in crew {
            for (slot, &bytes) in needs.iter().enumerate() {
                // If memory is short, the member reports it when it needs the slot.
                let _ = lock(member).get_or_insert_default().reserve(slot, bytes);
            }
        }
    }
}

/// No code that runs under these locks leaves its data half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A stack of workspaces. Any thread may empty it, but only its own puts anything on it, so a call
/// pays for one atomic exchange.
#[derive(Default)]
struct Shelf(AtomicPtr<Workspace>);

impl Shelf {
    fn take_all(&self) -> Option<Box<Workspace>> {
        if self.0.load(Relaxed).is_null() {
            return None;
        }
        let top = self.0.swap(std::ptr::null_mut(), Acquire);
        // SAFETY: the pointer came from `Box::into_raw`, and the exchange gave it to this thread alone.
        (!top.is_null()).then(|| unsafe { Box::from_raw(top) })
    }

    fn push(&self, mut workspace: Box<Workspace>) {
        workspace.below = self.take_all();
        self.0.store(Box::into_raw(workspace), Release);
    }

    fn pop(&self) -> Option<Box<Workspace>> {
        let mut top = self.take_all()?;
        if let Some(rest) = top.below.take() {
            self.0.store(Box::into_raw(rest), Release);
        }
        Some(top)
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        self.take_all();
    }
}

static SHELVES: Mutex<Vec<Weak<Shelf>>> = Mutex::new(Vec::new());

thread_local! {
    static SHELF: Arc<Shelf> = {
        let shelf = Arc::default();
        let mut shelves = lock(&SHELVES);
        shelves.retain(|shelf| shelf.strong_count() > 0);
        shelves.push(Arc::downgrade(&shelf));
        shelf
    };
}

pub(crate) fn borrow() -> Box<Workspace> {
    SHELF.try_with(|shelf| shelf.pop()).ok().flatten().unwrap_or_default()
}

pub(crate) fn give_back(workspace: Box<Workspace>) {
    // A thread that is ending has no shelf, and the memory is freed instead.
    let _ = SHELF.try_with(|shelf| shelf.push(workspace));
}

/// Frees the memory that kernels keep for their intermediate tensors, on every thread.
///
/// Later calls allocate it again. What running kernels hold stays.
pub fn release_scratch() {
    for shelf in lock(&SHELVES).iter().filter_map(Weak::upgrade) {
        shelf.take_all();
    }
}
