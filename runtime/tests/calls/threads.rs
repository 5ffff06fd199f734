//! Kernels among threads: the user's, rayon's and their own.

use std::collections::HashSet;
use std::panic;
use std::sync::Mutex;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tensor_kernel::ndarray::{Array1, Array2};
use tensor_kernel::tensor_kernel;

tensor_kernel! {
    extern fn inner_total(seed: i64) -> f64;
    extern fn explode(x: i64) -> i64;
    extern fn note_thread(x: i64) -> i64;

    /// Large enough for threads, and with an intermediate tensor.
    fn cube_total(a: f64[N, N]) -> f64 { sum((a @ a) * (a @ a).t()) }

    fn outer_totals(a: f64[N, N], seeds: i64[K]) -> f64[K] {
        let square = a @ a;
        let mut totals: f64[K] = zeros([K]);
        for k in 0..K {
            totals[k] = inner_total(seeds[k]) + sum(square * square.t());
        }
        totals
    }

    fn inner_totals(seeds: i64[K]) -> f64[K] { [k] => inner_total(seeds[k]) }
    fn fragile(x: i64[N]) -> i64[N] { [i] => explode(x[i]) }
    fn noted(x: i64[N]) -> i64[N] { [i] => note_thread(x[i]) }
    fn fetch(table: f32[N], ids: i64[M]) -> f32[M] { table[ids] }
    fn total(x: f32[N]) -> f32 { sum(x) }
}

const SIDE: u8 = 150;

fn filled(seed: i64) -> Array2<f64> {
    Array2::from_elem([usize::from(SIDE); 2], f64::from(i32::try_from(seed).unwrap()))
}

fn expected_total(seed: i64) -> f64 {
    (f64::from(SIDE) * filled(seed)[[0, 0]]).powi(4)
}

fn inner_total(seed: i64) -> f64 {
    let (total, ()) = rayon::join(|| cube_total(&filled(seed)), || ());
    total
}

fn explode(x: i64) -> i64 {
    if x < 0 { panic::resume_unwind(Box::new(x)) } else { x }
}

static THREAD_NAMES: Mutex<Option<HashSet<String>>> = Mutex::new(None);

fn note_thread(x: i64) -> i64 {
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    THREAD_NAMES.lock().unwrap().get_or_insert_default().insert(name);
    x
}

fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "ours".into()).build().unwrap()
}

#[test]
fn kernels_run_inside_par_iter_and_on_many_threads() {
    let expected: Vec<_> = (0..24).map(expected_total).collect();
    let totals = || (0..24_i64).into_par_iter().map(inner_total).collect::<Vec<_>>();
    assert_eq!(pool(5).install(totals), expected);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(totals(), expected));
            scope.spawn(|| assert_eq!((0..24).map(inner_total).collect::<Vec<_>>(), expected));
        }
    });
}

#[test]
fn an_extern_may_call_a_kernel() {
    let seeds = Array1::from_iter(0..20);
    let expected = seeds.mapv(expected_total);
    for threads in [1, 4] {
        pool(threads).install(|| {
            assert_eq!(inner_totals(&seeds), expected);
            assert_eq!(outer_totals(&filled(3), &seeds), &expected + expected_total(3));
        });
    }
}

#[test]
fn an_externs_panic_resumes_in_the_caller() {
    let mut x = Array1::from_iter(0..200_000);
    x[170_000] = -5;
    pool(4).install(|| {
        let payload = panic::catch_unwind(|| fragile::checked(&x)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&-5_i64));
        x[170_000] = 5;
        assert_eq!(fragile(&x), x);
    });
}

#[test]
fn kernels_stay_on_the_current_pool() {
    let x = Array1::from_iter(0..200_000);
    assert_eq!(pool(3).install(|| noted(&x)), x);
    assert_eq!(*THREAD_NAMES.lock().unwrap(), Some(HashSet::from(["ours".to_owned()])));
}

#[test]
fn neither_bits_nor_errors_depend_on_the_threads() {
    let x = Array1::from_iter((0..=u16::MAX).cycle().take(3_000_001).map(|n| f32::from(n).sqrt()));
    let mut ids = Array1::zeros(2_000_000);
    (ids[999_000], ids[1_001_000], ids[1_999_999]) = (-11, -22, -33);
    let outcome = || (total(&x).to_bits(), fetch::checked(&x, &ids).unwrap_err());
    let alone = pool(1).install(outcome);
    for threads in [2, 3, 8] {
        let pool = pool(threads);
        (0..5).for_each(|_| assert_eq!(pool.install(outcome), alone));
    }
}
