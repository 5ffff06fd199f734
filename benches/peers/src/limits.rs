//! What the machine can do at best.

use std::hint::black_box;
use std::time::Instant;

/// Seconds for all threads to do `work`, once each.
fn on_all_threads(work: impl Fn(usize) + Sync) -> f64 {
    let timed = |context: rayon::BroadcastContext<'_>| {
        let start = Instant::now();
        work(context.index());
        (start, Instant::now())
    };
    let (starts, ends): (Vec<_>, Vec<_>) = rayon::broadcast(timed).into_iter().unzip();
    let (start, end) = starts.into_iter().min().zip(ends.into_iter().max()).expect("a thread");
    (end - start).as_secs_f64()
}

/// Bytes read plus bytes written each second, when the threads copy their shares of one half of
/// `memory` to the other, again and again.
pub fn copy_bandwidth(memory: &mut [u8]) -> f64 {
    const BYTES_TO_MOVE: usize = 100_000_000;
    let (bytes, repeats) = (memory.len(), BYTES_TO_MOVE.div_ceil(memory.len()));
    let share = bytes.div_ceil(rayon::current_num_threads());
    let shares: Vec<_> = memory.chunks_mut(share).map(std::sync::Mutex::new).collect();
    let seconds = on_all_threads(|thread| {
        let mut share = shares[thread].lock().expect("each share has one thread");
        let half = share.len() / 128 * 64;
        for _ in 0..repeats {
            black_box(&mut **share).copy_within(..half, half);
        }
    });
    (bytes * repeats) as f64 / seconds
}

#[cfg(target_feature = "avx512f")]
use std::arch::x86_64::{__m512 as Vector, _mm512_fmadd_ps as fused, _mm512_set1_ps as splat};

#[cfg(not(target_feature = "avx512f"))]
use std::arch::x86_64::{__m256 as Vector, _mm256_fmadd_ps as fused, _mm256_set1_ps as splat};

/// `f32` multiply-adds each second, on the widest vectors that this build may use.
pub fn peak_multiply_adds() -> f64 {
    // Enough independent chains to hide the latency, and few enough for 16 registers.
    const CHAINS: usize = 12;
    const STEPS: usize = 500_000;
    assert!(is_x86_feature_detected!("fma"), "the benchmark needs AVX2 and FMA");
    let seconds = on_all_threads(|_| {
        // SAFETY: FMA was detected above, and AVX-512 is used only if the whole build assumes it.
        unsafe {
            let half = black_box(splat(0.5));
            let mut chains = black_box([splat(1.0); CHAINS]);
            for _ in 0..STEPS {
                for chain in &mut chains {
                    *chain = fused(*chain, half, half);
                }
            }
            black_box(chains);
        }
    });
    let lanes = size_of::<Vector>() / size_of::<f32>();
    (rayon::current_num_threads() * STEPS * CHAINS * lanes) as f64 / seconds
}
