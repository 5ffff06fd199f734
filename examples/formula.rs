//! Compiles a formula that is typed at run time, and applies it to an array.
//!
//! ```sh
//! scripts/with-mlir cargo run --release --example formula -- 'sin(3 * x) * exp(-x ** 2)'
//! ```
//!
//! With no argument it reads one formula from each line of its input.

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use tensor_kernel::builder::{CompileError, Expr, Program};
use tensor_kernel::jit::Kernel;
use tensor_kernel::ndarray::Array1;

const POINTS: usize = 1_000_001;

/// A kernel that gives the formula's value at each element of `x`.
fn compile(formula: &str) -> Result<Kernel, CompileError> {
    let formula: Expr = formula.parse()?;
    let mut program = Program::new();
    program.function("formula", |f| {
        let points = f.param("points", "f64[N]");
        f.returns("f64[N]");
        // One point at a time, so that a formula can choose with `if`.
        f.build(["_point"], |block, point| {
            let _x = block.bind("x", points.at(&point[0]));
            formula
        })
    });
    Kernel::compile(&program.check()?, "formula")
}

fn tabulate(formula: &str) -> Result<(), Box<dyn Error>> {
    let (x, start) = (Array1::linspace(-2.0, 2.0, POINTS), Instant::now());
    let kernel = compile(formula)?;
    let compiled = Instant::now();
    let y: Array1<f64> = kernel.call(&x)?;
    let (compiling, running) = (compiled - start, compiled.elapsed());
    for point in (0..POINTS).step_by(POINTS / 8) {
        println!("{:6.2} {:12.6}", x[point], y[point]);
    }
    println!("Compiled in {compiling:.1?}; {POINTS} points took {running:.1?}.");
    Ok(())
}

fn main() -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    let mut report = |outcome: Result<(), Box<dyn Error>>| {
        if let Err(error) = outcome {
            eprintln!("{error}");
            status = ExitCode::FAILURE;
        }
    };
    match std::env::args().nth(1) {
        Some(formula) => report(tabulate(&formula)),
        None => std::io::stdin().lines().for_each(|line| {
            report(line.map_err(Box::from).and_then(|formula| tabulate(&formula)));
        }),
    }
    status
}

#[test]
fn a_formula_agrees_with_rust_and_a_mistake_is_explained() {
    let x = Array1::linspace(-2.0_f64, 2.0, 101);
    let kernel = compile("if x > 0 { sqrt(x) } else { x ** 2 / 3 }").unwrap();
    let y: Array1<f64> = kernel.call(&x).unwrap();
    assert_eq!(y, x.mapv(|x| if x > 0.0 { x.sqrt() } else { x * x / 3.0 }));
    assert!(compile("sqrrt(x)").unwrap_err().to_string().contains("did you mean `sqrt`?"));
}
