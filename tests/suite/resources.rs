//! How much work and memory kernels take, and how far they can reach.

use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::{Array1, Array2};
use region::Protection;
use tensor_kernel_jit::{Argument, Environment, View};
use tensor_kernel_kir::interpret::Tensor;
use tensor_kernel_kir::{Scalar, interpret};

use crate::harness::{Expected, Subject, case, whole};

#[test]
fn a_result_too_large_for_memory_is_an_error() {
    let subject = Subject::from_text("pub fn main(n: usize) -> f32[n, n] { ones([n, n]) }", true);
    for n in [17_011_u64, 1 << 40] {
        let expected = Expected::Failure(String::new());
        subject.check(&[Tensor::from_values(&[], [n])], &expected).unwrap();
    }
}

/// The pairs would take more than the tests' allocator allows.
#[test]
fn a_broadcast_that_is_reduced_is_never_stored() {
    let (x, y) = (whole(17_011, 1), whole(17_021, 2));
    let by_value = Array1::from_shape_fn(17, |v| (&y - (v as f32 - 8.0)).abs().sum());
    let inputs = [&x, &y].map(|v| Tensor::from_values(v.shape(), v.iter().copied()).into());
    let source =
        "pub fn main(x: f32[M], y: f32[N]) -> f32[M] { sum(abs(x[.., NewAxis] - y), axis = 1) }";
    for compiled in Subject::from_text(source, false).variants() {
        let sums = compiled.jit.run(&inputs, &()).unwrap();
        assert!(sums[0].values::<f32>().eq(x.iter().map(|v| by_value[(v + 8.0) as usize])));
    }
}

/// An extern that gives back its argument, and counts its calls.
#[derive(Default)]
struct Counter(AtomicUsize);

impl Environment for Counter {
    fn call_extern(&self, _: &str, arguments: &[Scalar]) -> Option<Scalar> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Some(arguments[0])
    }
}

#[test]
fn costly_work_is_not_repeated_across_a_broadcast() {
    let source = "extern fn counted(x: f32) -> f32;
        pub fn main(column: f32[M, 1], a: f32[M, N]) -> f32[M, N] {
            let costly[i, j] = exp(counted(column[i, j]));
            costly + a
        }";
    let inputs: [interpret::Argument; 2] =
        [1, 517].map(|width| Tensor::from_values(&[409, width], vec![0.0_f32; 409 * width]).into());
    for compiled in Subject::from_text(source, false).variants() {
        let counter = Counter::default();
        let sums = compiled.jit.run(&inputs, &counter).unwrap();
        assert!(sums[0].values::<f32>().all(|v| v == 1.0));
        assert_eq!(counter.0.into_inner(), 409, "{}", compiled.name);
    }
}

#[test]
fn offsets_past_32_bits() {
    const ROWS: usize = 5_000_000;
    // Only the pages that are touched take memory.
    let mut table = region::alloc(ROWS * 1000, Protection::READ_WRITE).unwrap();
    let last_row: Vec<u8> = (0..1000).map(|j| (j % 251 + 1) as u8).collect();
    let data = table.as_mut_ptr::<u8>();
    // SAFETY: the last row lies inside the allocation.
    unsafe { data.add((ROWS - 1) * 1000).copy_from(last_row.as_ptr(), 1000) };
    let source = "pub fn main(table: u8[R, C]) -> (u8[C], u8[C]) {
        let rows = full([C], R as u32 - 1);
        (table[-1], [j] => table[rows[j], j])
    }";
    let view = View { data, shape: &[ROWS, 1000], strides: &[1000, 1] };
    for compiled in Subject::from_text(source, false).variants() {
        // SAFETY: the view holds bytes, and covers the allocation.
        let rows = unsafe { compiled.jit.call(&[Argument::View(view)], &()) }.unwrap();
        assert_eq!([rows[0].bytes(), rows[1].bytes()], [last_row.as_slice(); 2]);
    }
}

/// A copy of the tensor for each update would take hours.
#[test]
fn updating_an_element_costs_one_element() {
    let x = Array1::<i64>::ones(500_009);
    case!("for i in 1..dim(x, 0) { if x[i] > 0 { x[i] += x[i - 1]; } }"; mut x)
        .exact(Array1::from_iter(1..=500_009_i64));
}

#[test]
fn updating_a_row_costs_one_row() {
    let x = Array2::<i64>::ones((200_003, 5));
    let expected = Array2::from_shape_fn(x.dim(), |(i, _)| i as i64 + 1);
    case!("for i in 1..dim(x, 0) { x[i] = x[i - 1] + flip(x[i], axis = 0); }"; mut x)
        .compiled_only()
        .exact(expected);
}

/// A copy of both tensors at each step would take minutes.
#[test]
fn swapping_after_a_way_out_moves_no_element() {
    let (a, b) = (Array1::<i64>::ones(500_009), Array1::<i64>::zeros(500_009));
    let counts = |first: i64| {
        Array1::from_iter(
            (0..500_009).map(|i| first + 2 * i64::from(i % 2 != first && i < 500_008)),
        )
    };
    case!("for i in 0..dim(a, 0) { if i + 1 == dim(b, 0) { break; } a[i] += 2; (a, b) = (b, a); }"; mut a, b)
        .compiled_only()
        .exact((counts(1), counts(0)));
}
