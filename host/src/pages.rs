//! Makes large allocations cheap to touch for the first time.

/// The size and alignment of a huge page on x86-64, and on AArch64 with 4 KiB pages.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages under the whole ones that fit in `bytes` bytes at `start`, so that one page
/// fault does the work of 512.
#[cfg(target_os = "linux")]
#[inline]
pub(crate) fn prefer_huge(start: *mut u8, bytes: usize) {
    if bytes < HUGE_PAGE {
        return;
    }
    let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
    let whole = (bytes - skipped) / HUGE_PAGE * HUGE_PAGE;
    if whole > 0 {
        // SAFETY: this advice changes no contents and no permissions. Refusal only costs time.
        unsafe { libc::madvise(start.wrapping_add(skipped).cast(), whole, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn prefer_huge(_start: *mut u8, _bytes: usize) {}
