//! Runs the kernels of schedules/*.tk, which are shaped to reach particular schedules, against the
//! interpreter. The comment before each gives sets of arguments, as shapes to fill or as numbers:
//!
//! ```text
//! // on: 37x5 5 | 3x70 70
//! ```

use std::path::Path;

use tensor_kernel_jit::targets;
use tensor_kernel_kir::interpret::Tensor;
use tensor_kernel_kir::{DType, Param, Scalar};

use crate::harness::{Expected, Gpu, Subject, Tolerance, Way, compile, floats, integers};

/// Integers are small enough to index with, and floats are small multiples of a quarter, so that
/// sums of their products are exact.
fn argument(param: &Param, text: &str, seed: u64) -> Tensor {
    let dtype = param.dtype;
    if param.rank == 0 {
        return Tensor::from_scalars(dtype, &[], [Scalar::from_int(dtype, text.parse().unwrap())]);
    }
    let shape: Vec<usize> = text.split('x').map(|size| size.parse().unwrap()).collect();
    let range = if dtype.bytes() < 4 { i64::from(i16::MIN)..i64::from(i16::MAX) } else { 0..9 };
    let element = |&number: &i64| match dtype.is_float() {
        true => Scalar::from_float(dtype, (number.rem_euclid(9) - 4) as f64 / 4.0),
        false => Scalar::from_int(dtype, number.into()),
    };
    Tensor::from_scalars(dtype, &shape, integers(shape.clone(), range, seed).iter().map(element))
}

/// Each kernel runs by its planned schedule, and by `shuffles` random ones.
pub fn check(file: &str, shuffles: u64, tolerance: Tolerance) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("schedules").join(file);
    let source = std::fs::read_to_string(&path).unwrap();
    let program = compile(&path, &source);
    let cases: Vec<&str> = source.split("// on: ").skip(1).collect();
    assert_eq!(cases.len(), source.matches("pub fn ").count());
    for (number, case) in (0..).zip(cases) {
        let (sets, rest) = case.split_once("\npub fn ").unwrap();
        let name = rest.split_once('(').unwrap().0;
        let subject = Subject::new(&program, name, false);
        let params = &program.kernel(name).unwrap().instances[0].kir.params;
        let ways = targets().iter().rev().take(2).flat_map(|&target| {
            let seeds =
                (0..shuffles).map(move |turn| Some(number + 100 * turn + 1000 * target as u64));
            [None].into_iter().chain(seeds).map(move |shuffle| Way {
                target,
                shuffle,
                is_hasty: true,
            })
        });
        // A GPU takes the place of both targets, and has only one planned schedule.
        let ways = ways
            .enumerate()
            .filter(|(at, way)| *at == 0 || way.shuffle.is_some() || Gpu::chosen().is_none());
        let variants: Vec<_> =
            ways.map(|(_, way)| way).map(|way| (way, subject.checker(way))).collect();
        for set in sets.split('|') {
            let inputs: Vec<Tensor> = (params.iter().zip(set.split_whitespace()).zip(0..))
                .map(|((param, text), seed)| argument(param, text, seed))
                .collect();
            let expected = Expected::Values(subject.interpreted(&inputs).unwrap(), tolerance);
            for (way, check) in &variants {
                if let Err(problem) = check(&inputs, &expected) {
                    panic!("{name} on {set}, {way:?}: {problem}");
                }
            }
        }
    }
}

#[test]
fn rows_abreast() {
    check("abreast.tk", 1, Tolerance::Scaled(1e-5));
}

#[test]
fn loops_rearranged() {
    check("loops.tk", 1, Tolerance::Scaled(1e-5));
}

#[test]
fn matrices_turned_over() {
    check("transposes.tk", 1, Tolerance::Scaled(1e-5));
}

#[test]
fn borders_apart() {
    check("borders.tk", 2, Tolerance::Exact);
}

#[test]
fn steps_overlapped() {
    check("sweeps.tk", 3, Tolerance::Exact);
}

#[test]
fn fields_apart() {
    check("fields.tk", 1, Tolerance::Exact);
}

#[test]
fn reductions_rearranged() {
    check("reductions.tk", 1, Tolerance::Scaled(1e-5));
}

#[test]
fn pairs_of_rows() {
    check("pairs.tk", 2, Tolerance::Scaled(1e-5));
}

#[test]
fn edges_of_products() {
    check("products.tk", 1, Tolerance::Exact);
}

#[test]
fn reshapes() {
    check("reshapes.tk", 1, Tolerance::Scaled(1e-5));
}

/// Which copy of a nest computes a row depends on how threads cut it, so all must round alike.
#[test]
fn borders_and_interiors_round_alike() {
    let source = "pub fn main(x: f32[H, W]) -> f32[H, W] {
        [i, j] => sum[a in 0..3](if i + a >= 1 && i + a <= H && j > 0 { 0.3 * x[i + a - 1, j - 1] } else { x[i, j] })
    }";
    let (subject, x) = (Subject::from_text(source, false), floats((23, 37), 1));
    let elements = x.iter().map(|&element| Scalar::from_float(DType::F32, element));
    let inputs = [Tensor::from_scalars(DType::F32, x.shape(), elements)];
    let expected = Expected::Values(subject.run_once(&inputs), Tolerance::Exact);
    for seed in 0..4 {
        let way =
            Way { target: targets()[targets().len() - 1], shuffle: Some(seed), is_hasty: true };
        subject.compiled(way).check(&inputs, &expected).unwrap();
    }
}
