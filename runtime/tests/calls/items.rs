//! Every kind of item, parameter and result.

use tensor_kernel::half::{bf16, f16};
use tensor_kernel::ndarray::{Array, Array1, ArrayD, IxDyn, array};
use tensor_kernel::{Float, tensor_kernel};

tensor_kernel! {
    use "tests/calls/kernels/common.tk";

    struct Dense[K, N] { w: f32[K, N], b: f32[N] }
    struct Gain { by: f32 }
    struct Block[D] { gain: Gain, layers: [Dense[D, D]; 2] }

    fn triple(x: f32[N]) -> f32[N] { scaled(x) }

    fn layer(x: f32[K], layer: Dense[K, N]) -> f32[N] { x @ layer.w + layer.b }

    fn network(x: f32[D], blocks: [Block[D]; L]) -> f32[D] {
        let mut y = x;
        for i in 0..L {
            for j in 0..2 {
                y = blocks[i].gain.by * layer(y, blocks[i].layers[j]);
            }
        }
        y
    }

    fn squares<T: f32 | f64>(x: T[N]) -> T { sum(x * x) }

    fn convert<T: i32 | u8, U: f64 | i64>(x: T[N], offset: U) -> U[N] { x as U + offset }

    fn summary(x: i32[N]) -> (i32, (i32[N], bool)) { (sum(x), (-x, any(x < 0))) }

    fn tally(total: &mut f64, counts: &mut u32[K], sample: (usize, f64)) {
        let (key, weight) = sample;
        counts[key] += 1;
        total += weight;
    }

    fn halves(x: f16[N], y: bf16) -> (f32[N], bf16) { (x as f32 * 2, -y) }

    fn seven(x: i8[A, B, C, D, E, F, G]) -> i8[G, F, E, D, C, B, A] { transpose(x) }

    #[cfg(any())]
    fn absent(x: f32) -> f32 { x }

    fn into(r#type: f32, out: f32, arguments: f32) -> f32 { r#type + out * arguments }
}

#[test]
fn a_used_file_gives_helpers_constants_and_kernels() {
    assert_eq!(triple(&array![1.0, 2.0]), array![3.0, 6.0]);
    let error = pick::checked(&array![1.0], 4).unwrap_err();
    assert!(error.file().ends_with("tests/calls/kernels/common.tk"), "{error}");
    assert_eq!(error.line(), 8);
}

#[test]
fn structs_and_lists_of_structs() {
    let (w, b) = (array![[1.0, 2.0], [3.0, 4.0]], array![1.0, -1.0]);
    let (first, second) = (Dense { w: w.view(), b: b.view() }, Dense { w: w.t(), b: b.view() });
    let x = array![1.0, 1.0];
    assert_eq!(layer(&x, &first), array![5.0, 5.0]);

    let (forward, backward) = ([first, second], [second, first]);
    let blocks = [
        Block { gain: Gain { by: 2.0 }, layers: &forward },
        Block { gain: Gain { by: -1.0 }, layers: &backward },
    ];
    let mut expected = x.clone();
    for block in &blocks {
        for dense in block.layers {
            expected = block.gain.by * (expected.dot(&dense.w) + dense.b);
        }
    }
    assert_eq!(network(&x, &blocks), expected);
    assert_eq!(network(&x, &[]), x);
    assert!(network::checked(&x, &[Block { layers: &forward[..1], ..blocks[0] }]).is_err());
}

#[test]
fn a_list_can_be_borrowed_for_less_long_than_its_tensors() {
    fn block<'a>(layers: &'a [Dense<'_>]) -> Block<'a> {
        Block { gain: Gain { by: 2.0 }, layers }
    }
    let (w, b) = (array![[3.0]], array![1.0]);
    let layers = [Dense { w: w.view(), b: b.view() }; 2];
    assert_eq!(network(&array![1.0], &[block(&layers)]), array![50.0]);
}

#[test]
fn generic_kernels_serve_generic_callers() {
    fn twice<T: Float>(x: &Array1<T>) -> T {
        squares(x) + squares(x)
    }
    fn from_zero<T: convert::Element, U: convert::ElementU>(x: &Array1<T>) -> Array1<U> {
        convert(x, U::default())
    }
    assert_eq!(twice(&array![1.0_f32, 2.0]).to_bits(), 10.0_f32.to_bits());
    assert_eq!(twice(&array![0.5_f64]).to_bits(), 0.5_f64.to_bits());
    assert_eq!(convert(&array![200_u8], 0.5), array![200.5]);
    assert_eq!(convert(&array![-7_i32], 1_i64), array![-6]);
    assert_eq!(from_zero::<u8, i64>(&array![255]), array![255]);
}

#[test]
fn tuples_nest_and_into_takes_their_parts() {
    let x = array![4, -6];
    assert_eq!(summary(&x), (-2, (array![-4, 6], true)));
    let (mut total, mut negated, mut any_negative) = (0, Array1::zeros(2), false);
    summary::into(&x, &mut total, &mut negated, &mut any_negative).unwrap();
    assert_eq!((total, negated, any_negative), (-2, array![-4, 6], true));
}

#[test]
fn mutable_scalars_and_tensors_are_written() {
    let (mut total, mut counts) = (1.0, array![0, 0, 5]);
    tally(&mut total, &mut counts, (2, 0.5));
    tally::into(&mut total, &mut counts, (0, 2.0)).unwrap();
    assert_eq!((total, counts), (3.5, array![1, 0, 6]));
}

#[test]
fn sixteen_bit_floats() {
    let results = halves(&array![f16::from_f32(1.5), f16::MAX], bf16::ONE);
    assert_eq!(results, (array![3.0, 131_008.0], bf16::NEG_ONE));
}

#[test]
fn ranks_above_six_are_dynamic_and_checked() {
    let x = Array::from_iter(0..48).into_shape_with_order(IxDyn(&[2, 1, 3, 2, 1, 2, 2])).unwrap();
    assert_eq!(seven(&x), x.t());
    let mut flat = ArrayD::zeros(IxDyn(&[48]));
    assert_eq!(
        seven::checked(&flat).unwrap_err().message(),
        "`x` has shape [48], but should have 7 axes"
    );
    assert!(seven::into(&x, &mut flat).is_err());
}

#[test]
fn the_users_names_never_collide_with_the_macros() {
    let mut result = 0.0;
    into::into(1.0, 2.0, 3.0, &mut result).unwrap();
    assert_eq!((result, into(1.0, 2.0, 3.0)), (7.0, 7.0));
}

#[test]
fn a_parameter_may_be_named_as_a_constant_in_scope() {
    const N: usize = 2;
    tensor_kernel! { fn count(N: usize) -> i64[N] { arange(N) } }
    assert_eq!(count(N), array![0, 1]);
}

#[test]
fn a_function_body_can_hold_structs_and_externs() {
    fn digits(number: u64, padded: bool) -> i32 {
        (number.ilog10() + 1 + u32::from(padded)).cast_signed()
    }
    tensor_kernel! {
        extern fn digits(number: u64, padded: bool) -> i32;
        struct Numbers[N] { values: u64[N] }
        fn widths(numbers: Numbers[N]) -> i32[N] { [i] => digits(numbers.values[i], i == 0) }
    }
    let values = array![7, 12_345, u64::MAX];
    assert_eq!(widths(&Numbers { values: values.view() }), array![2, 5, 20]);
}

#[test]
fn macro_rules_can_generate_kernels() {
    macro_rules! affine {
        ($visibility:vis $name:ident, $type:ty, $factor:expr) => {
            tensor_kernel! { $visibility fn $name(x: $type[N]) -> $type[N] { x * $factor } }
        };
    }
    affine!(double, i64, 1 + 1);
    affine!(halve, f64, 0.5);
    affine!(triple, i64, if true { 2 } else { 0 } + 1);
    assert_eq!(double(&array![4]), array![8]);
    assert_eq!(halve(&array![4.0]), array![2.0]);

    assert_eq!(triple(&array![4]), array![12]);
}
