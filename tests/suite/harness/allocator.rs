//! The global allocator, which limits what kernels get and notices writes past their scratch memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};

use tensor_kernel_abi::SCRATCH_ALIGNMENT;

use super::guarded::FILLER;

/// Larger blocks are refused, so that a kernel which asks for one fails.
const LARGEST: usize = 1 << 30;

/// What lies on each side of a block of scratch memory. Unlike NaN or a tiny number, it is
/// changed by arithmetic in place.
const FENCE: [u8; 2048] = [0x42; 2048];

static IS_BREACHED: AtomicBool = AtomicBool::new(false);

struct Watchful;

/// The layout with room for two fences, if it may be one of scratch memory.
fn fenced(layout: Layout) -> Option<Layout> {
    let wider = Layout::from_size_align(layout.size() + 2 * FENCE.len(), layout.align());
    wider.ok().filter(|_| layout.align() == SCRATCH_ALIGNMENT)
}

// SAFETY: it forwards to `System` or reports failure, and a fence is a multiple of the alignment.
unsafe impl GlobalAlloc for Watchful {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > LARGEST {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller keeps the same contract.
        let block = unsafe { System.alloc(fenced(layout).unwrap_or(layout)) };
        let Some(wider) = fenced(layout).filter(|_| !block.is_null()) else { return block };
        // SAFETY: the block has that size. What is read before it is written now shows, too.
        unsafe {
            block.write_bytes(FENCE[0], wider.size());
            block.add(FENCE.len()).write_bytes(FILLER, layout.size());
            block.add(FENCE.len())
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some(wider) = fenced(layout) else {
            // SAFETY: `System` made this block.
            return unsafe { System.dealloc(block, layout) };
        };
        // SAFETY: `alloc` put a fence on each side, within the block that `System` made.
        unsafe {
            let fences = [block.sub(FENCE.len()), block.add(layout.size())];
            if fences.iter().any(|&fence| std::slice::from_raw_parts(fence, FENCE.len()) != FENCE) {
                IS_BREACHED.store(true, Ordering::Relaxed);
            }
            System.dealloc(fences[0], wider);
        }
    }
}

#[global_allocator]
static ALLOCATOR: Watchful = Watchful;

/// Frees all scratch memory, so that the next kernel gets no more than it asks for.
pub fn check_scratch() -> Result<(), String> {
    tensor_kernel_host::release_scratch();
    match IS_BREACHED.swap(false, Ordering::Relaxed) {
        true => Err("a write outside scratch memory, by this kernel or one run beside it".into()),
        false => Ok(()),
    }
}
