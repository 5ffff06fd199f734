//! What built kernels compute, and how they are called.

use tensor_kernel::ErrorKind;
use tensor_kernel::builder::{Expr, Function, Operator, Program, call, range};
use tensor_kernel::jit::{Argument, Kernel};
use tensor_kernel::ndarray::{Array1, Array2, ArrayD, arr0, array, s};

use crate::compile;

fn built<E: Into<Expr>>(define: impl FnOnce(&mut Function) -> E) -> Kernel {
    Kernel::compile(&Program::new().function("main", define).check().unwrap(), "main").unwrap()
}

/// A random tree of operators, and its value by Rust's.
fn tree(random: &mut fastrand::Rng, leaves: &[(Expr, i64)], depth: u32) -> (Expr, i64) {
    if depth == 0 {
        return leaves[random.usize(..leaves.len())].clone();
    }
    let ((a, x), (b, y)) = (tree(random, leaves, depth - 1), tree(random, leaves, depth / 2));
    let ((a, x), (b, y)) = if random.bool() { ((a, x), (b, y)) } else { ((b, y), (a, x)) };
    match random.u8(..16) {
        0 => (a + b, x.wrapping_add(y)),
        1 | 2 => (a - b, x.wrapping_sub(y)),
        3 => (a * b, x.wrapping_mul(y)),
        4 => (a / (b | 1), x.wrapping_div(y | 1)),
        5 => (a % (b | 1), x.wrapping_rem(y | 1)),
        6 => (a & b, x & y),
        7 => (a ^ b, x ^ y),
        8 => (a << b, x.wrapping_shl(y as u32)),
        9 => (a >> b, x.wrapping_shr(y as u32)),
        10 => (-a, x.wrapping_neg()),
        11 => (!a, !x),
        12 => (a.pow(2), x.wrapping_mul(x)),
        13 => (-3 - a.cast("u8").cast("i64"), -3 - i64::from(x as u8)),
        14 => {
            (a.lt(&b).ne(a.ge(3).or(b.le(0))).cast("i64"), ((x < y) != (x >= 3 || y <= 0)).into())
        }
        _ => (a.gt(&b).and(!a.eq(1)).cast("i64"), (x > y && x != 1).into()),
    }
}

#[test]
fn operators_group_as_they_were_built() {
    let (values, mut expected) = (array![7_i64, -3, 1234], Vec::new());
    let kernel = built(|f| {
        let (x, mut random) = (f.param("x", "i64[3]"), fastrand::Rng::with_seed(3));
        let leaves: Vec<_> = (0..3).map(|i| (x.at([i]), values[i])).collect();
        f.returns("i64[_]");
        let trees;
        (trees, expected) =
            (0..60).map(|_| tree(&mut random, &leaves, 4)).unzip::<_, _, Vec<_>, _>();
        trees
    });
    assert_eq!(kernel.call(&values), Ok(Array1::from(expected)));
}

#[test]
fn literals_keep_their_bits() {
    let doubles = [0.1, -0.0, 5e-324, f64::MAX, -1e21, f64::NEG_INFINITY, 1.0 / 3.0];
    let singles = [0.1, 1e-45, f32::MIN, 16777215.0];
    let kernel = built(|f| {
        f.returns("(f64[_], f32[_], i64, u64, f32)");
        (doubles, singles, i64::MIN, u64::MAX, f32::NAN)
    });
    let (a, b, lowest, highest, nan): (Array1<f64>, Array1<f32>, i64, u64, f32) =
        kernel.call(()).unwrap();
    assert_eq!(a.mapv(f64::to_bits).to_vec(), doubles.map(f64::to_bits));
    assert_eq!((b.to_vec(), lowest, highest), (singles.to_vec(), i64::MIN, u64::MAX));
    assert!(nan.is_nan());
}

#[test]
fn variables_of_one_name_stay_apart() {
    let kernel = built(|f| {
        let (t, keyword) = (f.param("t", "i64"), f.param("loop", "i64"));
        f.returns("i64");
        let (first, second) = (f.local("t", &t * 10), f.bind("t", &t * 100));
        let [third, fourth] = f.bind_each(["t", "t_1"], (1000, 10_000));
        f.for_each("i", 0..3, |block, outer| {
            block.for_each("i", 0..2, |block, inner| {
                block.update(&first, Operator::Add, outer * 100_000 - inner);
            });
        });
        t + first + second + third + fourth + keyword
    });
    assert_eq!(kernel.call((2_i64, 3_i64)), Ok(611_222_i64));
}

#[test]
fn a_switch_of_any_length_runs_one_case() {
    for count in [0, 3, 150] {
        let kernel = built(|f| {
            let x = f.param_mut("x", "i64[N]");
            f.for_each("i", range(0, Expr::name("N")), |block, i| {
                block.switch(x.at(i), (0..count).map(|case| 2 * case - 2), |block, case| {
                    block.assign(x.at(i), case.map_or(-99, |case| case + 2));
                });
            });
        });
        let mut x = Array1::from_iter(-4..310_i64);
        let expected =
            x.mapv(|x| if x % 2 == 0 && (-2..2 * count - 2).contains(&x) { x + 2 } else { -99 });
        kernel.call::<()>(&mut x).unwrap();
        assert_eq!(x, expected);
    }
}

#[test]
fn helpers_take_any_type_by_value_or_by_reference() {
    let mut program = Program::new();
    program.function("raise", |f| {
        let (x, floor) = (f.param_mut("x", "_"), f.param_untyped("floor"));
        f.branch(call("any", x.lt(&floor)), |block| block.assign(&x, &floor), |_| ());
    });
    program.function("main", |f| {
        let (x, n) = (f.param_mut("x", "f32[N]"), f.param_mut("n", "i32"));
        f.run(call("raise", (x.lend(), 0.5)));
        f.run(call("raise", (n.lend(), 4)));
    });
    let kernel = Kernel::compile(&program.check().unwrap(), "main").unwrap();
    let (mut x, mut n) = (array![1.0_f32, 0.0], 3);
    kernel.call::<()>((&mut x, &mut n)).unwrap();
    assert_eq!((x, n), (array![0.5, 0.5], 4));
}

#[test]
fn arguments_and_results_take_many_forms() {
    let kernel = compile(
        "struct Line[N] { slope: f32, offset: f32[N] }
         pub fn main(x: f32[M, N], line: Line[N]) -> (f32[M, N], f32) { (x * line.slope + line.offset, max(x)) }",
    );
    let (whole, offset) = (array![[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]], array![0.5_f32, 0.0]);
    let x = whole.slice(s![..;-1, ..;2]);
    let expected = &x * 2.0 + &offset;
    assert_eq!(kernel.call((&x, 2.0_f32, &offset)), Ok((expected.clone(), 6.0_f32)));

    let (slope, dynamic) = (arr0(2.0_f32), x.into_dyn());
    let arguments = vec![Argument::from(&dynamic), (&slope).into(), (&*offset).into()];
    let results: Vec<ArrayD<f32>> = kernel.call(arguments).unwrap();
    assert_eq!(results, [expected.clone().into_dyn(), arr0(6.0).into_dyn()]);

    let (mut y, mut largest) = (Array2::<f32>::zeros((2, 2)).into_shared(), 0.0_f32);
    let sharer = y.clone();
    kernel.call_into((&x, 2.0_f32, &offset), (&mut y, &mut largest)).unwrap();
    assert_eq!((y.to_owned(), largest, sharer.sum()), (expected, 6.0, 0.0));

    std::thread::scope(|scope| {
        let run = || kernel.call::<(Array2<f32>, f32)>((&x, 1.0_f32, &offset)).unwrap().1;
        assert_eq!([scope.spawn(run), scope.spawn(run)].map(|run| run.join().unwrap()), [6.0; 2]);
    });
}

#[test]
fn a_call_that_does_not_fit_is_refused_before_it_writes() {
    let kernel =
        compile("pub fn main(x: &mut f32[N], i: i64) -> f32[N] {\n    x[i] += 1;\n    x\n}");
    let (mut x, mut short) = (array![1.0_f32, 2.0], array![0.0_f32]);
    let takes = "it takes (&mut f32[_], i64), but was given";
    for (error, expected) in [
        (kernel.call::<()>((&x, 0_i64)), format!("{takes} (f32[_], i64)")),
        (kernel.call((&mut x, 0)), format!("{takes} (&mut f32[_], i32)")),
        (kernel.call(&mut x), format!("{takes} (&mut f32[_])")),
        (kernel.call((&mut array![[1.0_f32]], 0_i64)), format!("{takes} (&mut f32[_, _], i64)")),
        (kernel.call((&mut x, 0_i64)), "it returns (f32[_]), which cannot be taken as `()`".into()),
        (kernel.call::<Vec<()>>((&mut x, 0_i64)).map(drop), "it returns".into()),
        (kernel.call::<Array2<f32>>((&mut x, 0_i64)).map(drop), "it returns".into()),
        (kernel.call::<Array1<i32>>((&mut x, 0_i64)).map(drop), "it returns".into()),
        (
            kernel.call_into((&mut x, 0_i64), &short),
            "it writes (&mut f32[_]), but was given (f32[_])".into(),
        ),
        (kernel.call_into(&mut x, (0_i64, &mut short)), takes.into()),
        (kernel.call_into((&mut x, 0_i64), &mut short), "`out` has shape [1], but".into()),
    ] {
        let error = error.unwrap_err();
        assert!(error.message().starts_with(&expected), "{error}");
        assert_eq!(error.kind(), ErrorKind::Shape);
    }
    assert_eq!(x, array![1.0, 2.0]);
    let error = kernel.call::<Array1<f32>>((&mut x, 2_i64)).unwrap_err();
    assert_eq!((error.kind(), error.file(), error.line()), (ErrorKind::Index, "<builder>", 2));
}
