//! The loops that the fused peers are built from.

use ndarray::prelude::*;
use ndarray::{Dimension, IntoDimension};
use rayon::prelude::*;

pub const LANES: usize = 16;

/// The fewest elements that are worth a task.
pub const GRAIN: usize = 16_384;

pub fn flat<T, D: Dimension>(x: &ArrayRef<T, D>) -> &[T] {
    x.as_slice().expect("the peers' inputs are contiguous")
}

pub fn flat_mut<T, D: Dimension>(x: &mut ArrayRef<T, D>) -> &mut [T] {
    x.as_slice_mut().expect("results are contiguous")
}

#[inline]
pub fn row<T>(x: &[T], width: usize, index: usize) -> &[T] {
    &x[index * width..][..width]
}

/// A new array, whose zeroed runs of `length` elements are filled in parallel. `cost` is the work
/// per element.
pub fn fill<T: Clone + Default + Send, S: IntoDimension>(
    shape: S,
    length: usize,
    cost: usize,
    body: impl Fn(usize, &mut [T]) + Sync,
) -> Array<T, S::Dim> {
    let mut y = Array::from_elem(shape.into_dimension(), T::default());
    flat_mut(&mut y)
        .par_chunks_mut(length)
        .with_min_len(GRAIN.div_ceil(length * cost))
        .enumerate()
        .for_each(|(index, run)| body(index, run));
    y
}

/// Reduces `term` of each pair in separate lanes, since the compiler may not reorder floats.
#[inline]
pub fn reduce_pairs(
    xs: &[f32],
    ys: &[f32],
    identity: f32,
    combine: impl Fn(f32, f32) -> f32,
    term: impl Fn(f32, f32) -> f32,
) -> f32 {
    let ((x_blocks, x_rest), (y_blocks, y_rest)) =
        (xs.as_chunks::<LANES>(), ys.as_chunks::<LANES>());
    let rest =
        x_rest.iter().zip(y_rest).fold(identity, |total, (&x, &y)| combine(total, term(x, y)));
    if x_blocks.is_empty() {
        return rest;
    }
    let mut lanes = [identity; LANES];
    for (x, y) in x_blocks.iter().zip(y_blocks) {
        lanes = std::array::from_fn(|l| combine(lanes[l], term(x[l], y[l])));
    }
    lanes.into_iter().fold(rest, combine)
}

#[inline]
pub fn sum_of(xs: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    reduce_pairs(xs, xs, 0.0, |a, b| a + b, |x, _| term(x))
}

/// One instruction, unlike `f32::max`, because it ignores NaN.
#[inline]
pub fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline]
pub fn peak(xs: &[f32]) -> f32 {
    reduce_pairs(xs, xs, f32::NEG_INFINITY, larger, |x, _| x)
}

/// Updates each of `ys` from the element of `xs` in the same place.
#[inline]
pub fn update<Y: Copy, X: Copy>(ys: &mut [Y], xs: &[X], step: impl Fn(Y, X) -> Y) {
    for (y, &x) in ys.iter_mut().zip(xs) {
        *y = step(*y, x);
    }
}

/// Gives each thread one share of `0..count` and an accumulator of `length`, and merges those.
pub fn accumulate<T: Copy + Send + Sync>(
    count: usize,
    length: usize,
    identity: T,
    merge: impl Fn(T, T) -> T + Sync,
    step: impl Fn(&mut [T], std::ops::Range<usize>) + Sync,
) -> Vec<T> {
    let share = count.div_ceil(rayon::current_num_threads());
    let partial = |start: usize| {
        let mut totals = vec![identity; length];
        step(&mut totals, start..count.min(start + share));
        totals
    };
    let merged = (0..count).into_par_iter().step_by(share).map(partial).reduce_with(|mut a, b| {
        update(&mut a, &b, &merge);
        a
    });
    merged.unwrap_or_else(|| vec![identity; length])
}
