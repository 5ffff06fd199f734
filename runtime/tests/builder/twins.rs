//! A kernel that is built and its twin in the macro have the same KIR, and give the same results.

use std::path::Path;

use tensor_kernel::builder::{Checked, Expr, Operator, Program, Type, call, named, range, step};
use tensor_kernel::jit::Kernel;
use tensor_kernel::ndarray::{Array, Array1, Array2, array};

/// Gives the items to the macro, and the same tokens to the function that the macro checks them with.
macro_rules! twins {
    ($($item:tt)*) => {
        tensor_kernel::tensor_kernel! { $($item)* }

        fn assert_twins(built: &Program, name: &str) -> Checked {
            let tokens = stringify!($($item)*).parse().unwrap();
            let (program, _) = tensor_kernel_frontend::compile_macro(tokens, Path::new(""));
            let instances = &program.kernel(name).unwrap().instances;
            let expected: String = instances.iter().map(|instance| instance.kir.to_string()).collect();
            let checked = built.check().unwrap();
            assert!(expected.starts_with("kernel"));
            assert_eq!(checked.kir(name).unwrap(), expected, "{built}");
            assert_eq!(checked.warnings().collect::<Vec<_>>(), [""; 0]);
            checked
        }
    };
}

twins! {
    fn dense<T: f32 | f64>(x: T[B, K], w: T[K, 2], b: T[2]) -> T[B, 2] {
        relu(x @ w + b)
    }

    fn nearest(points: f32[N, D], centres: f32[K, D]) -> (i64[N], f32) {
        let d[n, k] = sum[j in 0..D]((points[n, j] - centres[k, j]) ** 2);
        (argmin(d, axis = 1), -max(d[..;-1, 1..-1]))
    }

    const LIMIT = 5;

    fn bump(cell: &mut i64, by = 1) {
        cell += by;
    }

    fn walk(codes: i32[N], seen: &mut i64[3]) -> i64 {
        let mut total: i64 = 0;
        'outer: for i in 0..N {
            let subject = codes[i];
            if subject == 0 {
                continue;
            } else if subject == -1 {
                break;
            } else {
                bump(&mut seen[subject % 3]);
            }
            let mut n = codes[i] as i64;
            while n > 1 && total < 1000 {
                n >>= 1;
                if n == LIMIT {
                    continue 'outer;
                }
                bump(&mut total, by = 2);
            }
        }
        loop {
            if total % 4 == 0 {
                return total;
            }
            total += 1;
        }
    }

    #[contract]
    fn histogram(keys: u8[N], weights: f32[N], bins: &mut f32[256]) -> f32[N] {
        assert(N > 0, "no \"keys\"");
        #[parallel]
        for i in 0..N {
            bins[keys[i]] += weights[i] * 2.0 + 1.0;
        }
        print("first", keys[0]);
        scan(weights, 0.0, |a, b| a + b, reverse = true)
    }
}

#[test]
fn a_generic_layer() {
    let mut program = Program::new();
    program.function("dense", |f| {
        let t = f.generic("T", ["f32", "f64"]);
        let x = f.param("x", "T[B, K]");
        let w = f.param("w", Type::tensor(&t, (Expr::name("K"), 2)));
        let b = f.param("b", Type::tensor(&t, [2]));
        f.returns("T[B, 2]");
        call("relu", x.matmul(w) + b)
    });
    let kernel = Kernel::compile(&assert_twins(&program, "dense"), "dense").unwrap();
    let x = Array::from_shape_fn((37, 19), |(i, j)| (i as f64 - 2.0 * j as f64).sin());
    let (w, b) = (Array::from_shape_fn((19, 2), |(i, j)| (i * j) as f64 / 7.0), array![0.1, -0.2]);
    assert_eq!(kernel.call::<Array2<f64>>((&x, &w, &b)).unwrap(), dense(&x, &w, &b));
    let (x, w, b) = (x.mapv(|x| x as f32), w.mapv(|x| x as f32), b.mapv(|x| x as f32));
    assert_eq!(kernel.call::<Array2<f32>>((&x, &w, &b)).unwrap(), dense(&x, &w, &b));
}

#[test]
fn index_notation_and_slices() {
    let mut program = Program::new();
    program.function("nearest", |f| {
        let (points, centres) = (f.param("points", "f32[N, D]"), f.param("centres", "f32[K, D]"));
        f.returns(Type::tuple(["i64[N]", "f32"]));
        let d = f.build(["n", "k"], |block, at| {
            block.reduce("sum", [("j", range(0, Expr::name("D")))], |_, j| {
                (points.at((&at[0], &j[0])) - centres.at((&at[1], &j[0]))).pow(2)
            })
        });
        let d = f.bind("d", d);
        (call("argmin", (&d, named("axis", 1))), -call("max", d.at((step(.., -1), range(1, -1)))))
    });
    let kernel = Kernel::compile(&assert_twins(&program, "nearest"), "nearest").unwrap();
    let (points, centres) =
        (array![[4.0, 6.0], [1.0, -1.0]], array![[0.0, 0.0], [5.0, 5.0], [9.0, 9.0]]);
    let expected = nearest(&points, &centres);
    assert_eq!(kernel.call((&points, &centres)), Ok(expected));
}

#[test]
fn helpers_and_control_flow() {
    let mut program = Program::new();
    let limit = program.constant("LIMIT", 5);
    program.function("bump", |f| {
        let (cell, by) = (f.param_mut("cell", "i64"), f.param_with_default("by", 1));
        f.update(cell, Operator::Add, by);
    });
    program.function("walk", |f| {
        let (codes, seen) = (f.param("codes", "i32[N]"), f.param_mut("seen", "i64[3]"));
        f.returns("i64");
        let total = f.local_as("total", "i64", 0);
        f.for_each("i", range(0, Expr::name("N")), |block, i| {
            let outer = block.label();
            block.switch(codes.at(i), [0, -1], |block, case| match case {
                Some(0) => block.continue_(),
                Some(_) => block.break_(),
                None => block.run(call("bump", seen.at(Expr::name("subject") % 3).lend())),
            });
            let n = block.local("n", codes.at(i).cast("i64"));
            block.while_(n.gt(1).and(total.lt(1000)), |block| {
                block.update(&n, Operator::ShiftRight, 1);
                block.when(n.eq(&limit), |block| block.continue_with(outer));
                block.run(call("bump", (total.lend(), named("by", 2))));
            });
        });
        f.loop_(|block| {
            block.when((&total % 4).eq(0), |block| block.return_(&total));
            block.update(&total, Operator::Add, 1);
        });
    });
    let kernel = Kernel::compile(&assert_twins(&program, "walk"), "walk").unwrap();
    let codes = array![7, 0, 44, 100, 9, -1, 8];
    let (mut seen, mut expected) = (Array1::<i64>::zeros(3), Array1::zeros(3));
    assert_eq!(kernel.call((&codes, &mut seen)), Ok(walk(&codes, &mut expected)));
    assert_eq!((&seen, &expected), (&array![1, 2, 1], &array![1, 2, 1]));
}

#[test]
fn parallel_accumulation_and_effects() {
    let mut program = Program::new();
    program.function("histogram", |f| {
        let (keys, weights) = (f.param("keys", "u8[N]"), f.param("weights", "f32[N]"));
        let (bins, n) = (f.param_mut("bins", "f32[256]"), Expr::name("N"));
        f.returns("f32[N]");
        f.contract();
        f.assert(n.gt(0), "no \"keys\"");
        f.parallel_for("i", range(0, n), |block, i| {
            block.update(bins.at(keys.at(i)), Operator::Add, weights.at(i) * 2.0 + 1.0);
        });
        f.print(("first", keys.at([0])));
        call("scan", (weights, 0.0, f.combiner(|_, a, b| a + b), named("reverse", true)))
    });
    let kernel = Kernel::compile(&assert_twins(&program, "histogram"), "histogram").unwrap();
    let (keys, weights) = (array![3, 200, 3], array![1.0, 2.0, 4.0]);
    let (mut bins, mut expected) = (Array1::<f32>::zeros(256), Array1::zeros(256));
    let sums = histogram(&keys, &weights, &mut expected);
    assert_eq!(kernel.call((&keys, &weights, &mut bins)), Ok(sums));
    assert_eq!((bins[3], &bins), (12.0, &expected));
}
