//! What calls allocate. The counter is global, so this is the only test in its program.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tensor_kernel::ndarray::{Array1, Array2};
use tensor_kernel::{release_scratch, tensor_kernel};

/// Anything smaller is rayon's bookkeeping, not a tensor.
const SMALLEST_COUNTED: usize = 4096;

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);
static FREED: AtomicUsize = AtomicUsize::new(0);

struct Counting;

fn count(counter: &AtomicUsize, layout: Layout) {
    if layout.size() >= SMALLEST_COUNTED {
        counter.fetch_add(layout.size(), Relaxed);
    }
}

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(&ALLOCATED, layout);
        // SAFETY: the caller keeps `alloc`'s contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, data: *mut u8, layout: Layout) {
        count(&FREED, layout);
        // SAFETY: the caller keeps `dealloc`'s contract.
        unsafe { System.dealloc(data, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How many bytes `work` allocates, and how many it frees.
fn bytes(work: impl FnOnce()) -> (usize, usize) {
    let before = (ALLOCATED.load(Relaxed), FREED.load(Relaxed));
    work();
    (ALLOCATED.load(Relaxed) - before.0, FREED.load(Relaxed) - before.1)
}

tensor_kernel! {
    fn fourth_power(a: f32[N, N]) -> f32[N, N] {
        let square = a @ a;
        square @ square
    }

    fn pick(x: f32[N], ids: i64[M]) -> (f32, f32[N], f32[M]) {
        (sum(x), x * 2, x[ids])
    }

    fn nearest(points: f32[N, D], centres: f32[K, D]) -> i64[N] {
        let d[n, k] = sum[j]((points[n, j] - centres[k, j]) ** 2);
        argmin(d, axis = 1)
    }
}

#[test]
fn scratch_is_kept_until_it_is_released_and_nothing_leaks() {
    rayon::broadcast(|_| ());
    let (a, mut power) = (Array2::<f32>::eye(400) * 2.0, Array2::zeros((400, 400)));
    let mut call = || fourth_power::into(&a, &mut power).unwrap();

    let (cold, freed) = bytes(&mut call);
    assert!(cold >= 400 * 400 * 4);
    assert_eq!(bytes(|| (0..10).for_each(|_| call())), (0, 0));
    assert_eq!(bytes(release_scratch), (0, cold - freed));
    assert!(bytes(&mut call).0 > 0);
    assert_eq!(power, 8.0 * &a);

    release_scratch();
    let (points, centres) = (Array2::zeros((20_000, 8)), Array2::zeros((1000, 8)));
    let mut labels = Array1::ones(20_000);
    let (cold, _) = bytes(|| nearest::into(&points, &centres, &mut labels).unwrap());
    assert!(cold < 20_000 * 1000 * 4 / 10, "{cold} bytes look like a table of distances");
    assert_eq!(labels.sum(), 0);

    let (x, ids) = (Array1::zeros(2000), Array1::from_elem(3000, 2000));
    let fail = || assert!(pick::checked(&x, &ids).is_err());
    fail();
    assert_eq!(bytes(fail), (20_000, 20_000), "a failed call frees its results");
}
