//! Makes large allocations cheap to touch for the first time.

/// The size and alignment of a huge page on x86-64, and on AArch64 with 4 KiB pages.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// From this size on, glibc maps fresh pages for every allocation.
const ALWAYS_MAPPED: usize = 32 << 20;
/// Room for what an allocator keeps in front of a block.
const HEADER: usize = 64;

/// How much to allocate for `bytes`. Linux aligns a mapping to huge pages if it is a whole number of
/// them long, and the small pages at the ends of any other take a quarter of the time to touch it.
#[inline]
pub(crate) fn capacity(bytes: usize) -> usize {
    if bytes < ALWAYS_MAPPED {
        return bytes;
    }
    (bytes.saturating_add(HEADER - 1) | (HUGE_PAGE - 1)) - (HEADER - 1)
}

/// Asks for huge pages under `bytes` bytes at `start`, so that one page fault does the work of 512.
#[cfg(target_os = "linux")]
#[inline(never)]
pub(crate) fn prefer_huge(start: *mut u8, bytes: usize) {
    const MADV_COLLAPSE: libc::c_int = 25;
    let first = (start.addr() - HEADER).next_multiple_of(HUGE_PAGE);
    let end = (start.addr() + bytes + HEADER) / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: the block has bytes in each page of these ranges, and this advice changes no contents
    // and no permissions. Refusal only costs time.
    let advise =
        |length, advice| unsafe { libc::madvise(start.with_addr(first).cast(), length, advice) };
    if first < end {
        advise(end - first, libc::MADV_HUGEPAGE);
        // Writing the header has already put a small page there.
        if first < start.addr() {
            advise(HUGE_PAGE, MADV_COLLAPSE);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn prefer_huge(_start: *mut u8, _bytes: usize) {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_block_and_its_header_fill_whole_huge_pages() {
        assert_eq!(capacity(ALWAYS_MAPPED - 8), ALWAYS_MAPPED - 8);
        for pages in [17, 1000] {
            let full = pages * HUGE_PAGE - HEADER;
            assert_eq!([full - 8, full, full + 8].map(capacity), [full, full, full + HUGE_PAGE]);
        }
        assert!(capacity(usize::MAX) > isize::MAX as usize);
    }
}
