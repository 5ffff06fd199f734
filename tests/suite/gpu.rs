//! The suite's programs on a GPU: a simulated one always, and a real one when asked for.

use std::path::Path;
use std::process::Command;

use tensor_kernel_compiler::{self as compiler, Options, Stage, Target};
use tensor_kernel_kir::interpret::{self, Tensor};
use tensor_kernel_kir::{DType, Kernel, Scalar};
use tensor_kernel_plan::describe;

use crate::harness::{Expected, Gpu, LAUNCHES, OnGpu, Subject, Tolerance, Way, compile, floats};
use crate::{generated, programs, schedules};

/// A streamed softmax rounds its weights to 16 bits before it divides them, and the interpreter after.
const ROUNDED_WEIGHTS: Tolerance = Tolerance::Scaled(1.0 / 128.0);

fn kernels_of(file: &str) -> Vec<Kernel> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("schedules").join(file);
    let program = compile(&path, &std::fs::read_to_string(&path).unwrap());
    program.kernels.iter().map(|kernel| kernel.instances[0].kir.clone()).collect()
}

const ADDED_PRODUCT: &str = "pub fn main(a: T[M, K], b: T[K, N], c: &mut T[M, N]) -> T[M, N] {
    let product = a @ b;
    c += product;
    product
}";

fn tensor(dtype: DType, shape: [usize; 2], seed: u64) -> Tensor {
    let elements = floats(shape, seed).mapv(|element| Scalar::from_float(dtype, element));
    Tensor::from_scalars(dtype, &shape, elements)
}

fn added_product(dtype: DType, [m, k, n]: [usize; 3]) -> (Kernel, Vec<Tensor>) {
    let source = ADDED_PRODUCT.replace('T', &dtype.to_string());
    let kernel = compile(Path::new("case.tk"), &source).kernels[0].instances[0].kir.clone();
    let shapes = [[m, k], [k, n], [m, n]].into_iter().zip(0..);
    (kernel, shapes.map(|(shape, seed)| tensor(dtype, shape, seed)).collect())
}

/// A first call, which times the ways to run a product, gives the bits that each gives alone.
fn compare_ways() {
    let gpu = Gpu::chosen().unwrap();
    let cases = match gpu {
        Gpu::Simulated => vec![(DType::F32, [129, 2, 128], 1..6)],
        Gpu::Card => vec![
            (DType::F32, [1100, 1204, 1032], 0..6),
            (DType::F32, [1101, 1203, 1031], 0..6),
            (DType::F32, [130, 5000, 132], 0..6),
            (DType::F64, [130, 1100, 70], 0..4),
            (DType::F64, [1100, 1203, 1031], 0..2),
            (DType::BF16, [2048, 4200, 1000], 0..3),
        ],
    };
    for (dtype, sizes, ways) in cases {
        let (kernel, inputs) = added_product(dtype, sizes);
        let run = |options: &Options| OnGpu::new(gpu, &kernel, options).run(&inputs).unwrap();
        let timed = run(&Options::default());
        // The even ways of these have vectors, which such odd sizes rule out.
        for way in ways.step_by(if gpu == Gpu::Card { 1 } else { 2 }) {
            let choices = [("gpu_way None".to_owned(), format!("Some({way})"))].into();
            let alone = run(&Options { choices, ..Options::default() });
            let is_same = alone.iter().map(Tensor::bytes).eq(timed.iter().map(Tensor::bytes));
            assert!(is_same, "way {way} differs on {dtype} {sizes:?}");
        }
    }
}

#[test]
fn only_the_first_call_of_a_class_is_timed() {
    let kernel = added_product(DType::F32, [0; 3]).0;
    let on_gpu = OnGpu::new(Gpu::Simulated, &kernel, &Options::default());
    let launches = [[64, 2, 64], [64, 2, 64], [67, 2, 65], [64, 3, 64], [20, 2, 20]].map(|sizes| {
        let (inputs, before) = (added_product(DType::F32, sizes).1, LAUNCHES.get());
        let values = interpret::run(
            &kernel,
            &Vec::from_iter(inputs.iter().cloned().map(Into::into)),
            &mut (),
        );
        on_gpu.check(&inputs, &Expected::Values(values.unwrap(), Tolerance::Scaled(1e-6))).unwrap();
        LAUNCHES.get() - before
    });
    // The smallest product has only one way to run.
    assert_eq!(
        launches.map(|count| count > launches[4]),
        [true, false, false, true, false],
        "{launches:?}"
    );
}

/// On a card, every significand is a divisor and has its root taken, with both parities of exponent.
fn divide_and_take_roots() {
    let source =
        "pub fn main(a: f32[N], b: f32[N]) -> (f32[N], f32[N], f32[N]) { (a / b, 1 / b, sqrt(b)) }";
    let (mut rng, step) =
        (fastrand::Rng::with_seed(1), if Gpu::chosen() == Some(Gpu::Card) { 1 } else { 1 << 14 });
    let moderate = (0..1 << 24)
        .step_by(step)
        .map(|bits| [rng.u32(..) & !(7 << 28) | 1 << 30, (127 << 23) + bits]);
    let mut pairs: Vec<_> = moderate.map(|pair| pair.map(f32::from_bits)).collect();
    pairs.extend((0..(1 << 22) / step).map(|_| [(); 2].map(|()| f32::from_bits(rng.u32(..)))));
    let ends = [0.0, -0.0, 1.0, 1e-45, 1e-19, 1e-18, 1e18, 2e18, f32::MAX, f32::INFINITY];
    pairs.extend(ends.iter().flat_map(|&a| ends.iter().flat_map(move |&b| [[a, b]; 4])));
    let column = |of: fn([f32; 2]) -> f32| {
        let bytes = pairs.iter().flat_map(|&pair| of(pair).to_ne_bytes());
        Tensor::from_bytes(DType::F32, &[pairs.len()], bytes.collect())
    };
    let wanted = vec![column(|[a, b]| a / b), column(|[_, b]| 1.0 / b), column(|[_, b]| b.sqrt())];
    let inputs = [column(|[a, _]| a), column(|[_, b]| b)];
    Subject::from_text(source, false)
        .check(&inputs, &Expected::Values(wanted, Tolerance::Exact))
        .unwrap();
}

/// A value that only masked keys reach is multiplied by zero, so its infinity gives NaN.
fn attend_past_an_infinity() {
    let source = "pub fn main(q: bf16[S, D], k: bf16[T, D]) -> bf16[S, D] {
        let (s, mut v) = (q @ k.t(), k);
        v[-1, 0] = INF;
        softmax([i, j] => if j <= i { s[i, j] } else { -INF }) @ v
    }";
    let subject = Subject::from_text(source, false);
    let inputs = [tensor(DType::BF16, [3, 8], 0), tensor(DType::BF16, [140, 8], 1)];
    let values = subject.interpreted(&inputs).unwrap();
    assert!(values[0].get(0).to_float().is_nan() && values[0].get(1).to_float().is_finite());
    let way = Way { target: Target::X86Baseline, shuffle: None, is_hasty: false };
    subject.checker(way)(&inputs, &Expected::Values(values, ROUNDED_WEIGHTS)).unwrap();
}

macro_rules! on_both {
    ($($name:ident: $test:expr,)*) => {
        mod simulated {
            use super::*;
            $(#[test]
            fn $name() {
                Gpu::Simulated.run(|| $test);
            })*
        }

        mod on_a_card {
            use super::*;
            $(#[test]
            #[ignore = "needs an NVIDIA GPU; TEST_GPU=card runs the rest of the suite on it too"]
            fn $name() {
                Gpu::Card.run(|| $test);
            })*
        }
    };
}

on_both! {
    data_files: programs::run_every_file(),
    each_schedule: schedules::check("gpu.tk", 1, Tolerance::Scaled(1e-5)),
    tensor_cores: schedules::check("tensor_cores.tk", 1, Tolerance::Exact),
    attention: schedules::check("attention.tk", 1, ROUNDED_WEIGHTS),
    ways_give_the_same_bits: compare_ways(),
    masked_keys_hide_no_nan: attend_past_an_infinity(),
    quotients_and_roots_are_exact: divide_and_take_roots(),
    generated_programs: generated::run(0..48, 1),
}

#[test]
fn attention_is_found_from_its_indices() {
    let plan = |kernel: &Kernel| describe(kernel, Target::Cuda, &Options::default()).to_string();
    let is_streamed = |kernel: &Kernel| plan(kernel).contains("stores no scores");
    for kernel in kernels_of("attention.tk") {
        let (plan, has_band) = (plan(&kernel), ["causal", "window"].contains(&&*kernel.name));
        assert!(plan.contains("stores no scores"), "{}", kernel.name);
        assert_eq!(plan.contains("skips the keys"), has_band, "{}", kernel.name);
    }
    let heads_of_one_matrix = "pub fn main(x: bf16[B, S, D], w: bf16[D, D], keeps: bool[B, S], heads: usize) -> bf16[B, S, D] {
        let split = |y| swap_axes(reshape(y, [B, S, heads, D / heads]), 1, 2);
        let scores = split(x @ w) @ swap_axes(split(x), 2, 3) / sqrt((D / heads) as bf16);
        let weights = softmax(select(keeps[.., NewAxis, NewAxis], scores, -INF));
        reshape(swap_axes(weights @ split(x @ w.t()), 1, 2), [B, S, D]) @ w
    }";
    assert!(is_streamed(
        &compile(Path::new("case.tk"), heads_of_one_matrix).kernels[0].instances[0].kir
    ));
    for body in [
        "softmax(s, axis = 0) @ v",
        "softmax(s).t() @ v",
        "softmax(s) @ v + s[.., ..1]",
        "log_softmax(s) @ v",
        "{ let w = exp2(s - max(s, axis = 1, keepdims = true)); w / sum(w, axis = 1, keepdims = true) } @ v",
        "{ let w = exp(s - max(-s, axis = 1, keepdims = true)); w / sum(w, axis = 1, keepdims = true) } @ v",
        "{ let w = exp(s - max(s, axis = 1, keepdims = true)); w / sum(w * w, axis = 1, keepdims = true) } @ v",
    ] {
        let source = format!(
            "pub fn main(q: bf16[S, D], k: bf16[S, D], v: bf16[S, D]) -> bf16[S, D] {{
                let s = q @ k.t();
                let y = {body};
                y
            }}"
        );
        assert!(
            !is_streamed(&compile(Path::new("case.tk"), &source).kernels[0].instances[0].kir),
            "{body}"
        );
    }
}

/// NVIDIA's assembler must take the PTX of every schedule, for the oldest GPU and for a recent one.
#[test]
#[ignore = "needs NVIDIA's assembler, whose path PTXAS gives"]
fn ptx_assembles() {
    let (ptxas, folder) =
        (std::env::var_os("PTXAS").expect("PTXAS is not set"), tempfile::tempdir().unwrap());
    let mut kernels = kernels_of("gpu.tk");
    // The last of each has the most kinds of instruction.
    kernels
        .extend(["attention.tk", "tensor_cores.tk"].iter().flat_map(|file| kernels_of(file).pop()));
    for (kernel, portable) in kernels.iter().zip(["sm_80", "sm_90"].iter().cycle()) {
        let ptx =
            compiler::compile(kernel, Target::Cuda, &Options::default(), Stage::Assembly).unwrap();
        for module in String::from_utf8(ptx).unwrap().split("\n.version").skip(1) {
            let architecture = if module.contains(".target sm_90a") { "sm_90a" } else { portable };
            let file = folder.path().join(&kernel.name);
            std::fs::write(&file, format!(".version{module}")).unwrap();
            let mut command = Command::new(&ptxas);
            command
                .args(["-O0", "-arch", architecture, "-o"])
                .arg(folder.path().join("cubin"))
                .arg(&file);
            let output = command.output().unwrap();
            let complaint = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "ptxas refuses `{}`: {complaint}", kernel.name);
        }
    }
}
