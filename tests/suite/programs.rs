//! Runs the checks written as comments in programs/*.tk, on every back end:
//!
//! ```text
//! // exact: kernel(arguments) == results, then `&mut` arguments
//! // close: kernel(arguments) == the same, to five digits
//! // fails: kernel(arguments) == "part of the message"
//! // fails first: the same, where a GPU may report another of several bad elements
//! ```
//!
//! Values are written as in Rust, with `NAN` and `INF`. A generic kernel runs at its first type.

use std::collections::HashMap;
use std::path::Path;

use syn::{Expr, Lit, UnOp};
use tensor_kernel_kir::interpret::Tensor;
use tensor_kernel_kir::{DType, Scalar};

use crate::harness::{Expected, Gpu, Subject, Tolerance, compile};

/// The shape of a literal and the text of its elements.
fn flatten(value: &Expr) -> (Vec<usize>, Vec<String>) {
    let scalar = |text| (Vec::new(), vec![text]);
    match value {
        Expr::Lit(literal) => match &literal.lit {
            Lit::Int(number) => scalar(number.to_string()),
            Lit::Float(number) => scalar(number.to_string()),
            Lit::Bool(truth) => scalar(u8::from(truth.value).to_string()),
            Lit::Str(text) => scalar(text.value()),
            _ => panic!("not a number or a string"),
        },
        Expr::Path(name) => scalar(name.path.segments[0].ident.to_string()),
        Expr::Unary(negated) if matches!(negated.op, UnOp::Neg(_)) => {
            scalar(format!("-{}", text(&negated.expr)))
        }
        Expr::Array(array) => {
            let (shapes, items): (Vec<_>, Vec<_>) = array.elems.iter().map(flatten).unzip();
            let inner = shapes.first().cloned().unwrap_or_default();
            ([vec![shapes.len()], inner].concat(), items.concat())
        }
        Expr::Repeat(repeat) => {
            let (inner, items) = flatten(&repeat.expr);
            let count = text(&repeat.len).parse().unwrap();
            ([vec![count], inner].concat(), vec![items; count].concat())
        }
        _ => panic!("not a literal"),
    }
}

fn text(value: &Expr) -> String {
    flatten(value).1.remove(0)
}

fn tensor(value: &Expr, element: DType) -> Tensor {
    let (shape, items) = flatten(value);
    let number = |item: &String| match element.is_float() {
        true => Scalar::from_float(element, item.parse().unwrap()),
        false => Scalar::from_int(element, item.parse().unwrap()),
    };
    Tensor::from_scalars(element, &shape, items.iter().map(number))
}

fn run_file(name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(name);
    let source = std::fs::read_to_string(&path).unwrap();
    let program = compile(&path, &source);
    let mut subjects = HashMap::new();
    let mut problems = Vec::new();
    for (line, number) in source.lines().zip(1..) {
        let Some((mode @ ("// exact" | "// close" | "// fails" | "// fails first"), check)) =
            line.split_once(": ")
        else {
            continue;
        };
        let Ok(Expr::Binary(check)) = syn::parse_str(check) else {
            panic!("{name}:{number}: expected `kernel(..) == ..`");
        };
        let Expr::Call(call) = *check.left else {
            panic!("{name}:{number}: expected a call");
        };
        let subject = subjects
            .entry(text(&call.func))
            .or_insert_with_key(|kernel| Subject::new(&program, kernel, true));
        let tensors = |values: Vec<&Expr>, elements: Vec<DType>| -> Vec<Tensor> {
            assert_eq!(values.len(), elements.len(), "{name}:{number}");
            values.into_iter().zip(elements).map(|(v, e)| tensor(v, e)).collect()
        };
        let values = |tolerance| {
            let values = match &*check.right {
                Expr::Tuple(tuple) => tuple.elems.iter().collect(),
                only => vec![only],
            };
            Expected::Values(tensors(values, subject.output_elements()), tolerance)
        };
        let expected = match mode {
            "// exact" => values(Tolerance::Exact),
            "// close" => values(Tolerance::Relative(1e-5)),
            "// fails first" if Gpu::chosen().is_some() => Expected::Failure(String::new()),
            _ => Expected::Failure(text(&check.right)),
        };
        let inputs = tensors(call.args.iter().collect(), subject.input_elements());
        if let Err(problem) = subject.check(&inputs, &expected) {
            problems.push(format!("{name}:{number}: {problem}"));
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
    assert_eq!(subjects.len(), program.kernels.len(), "a kernel has no check");
}

macro_rules! files {
    ($($name:ident),*) => {
        $(#[test]
        fn $name() {
            run_file(concat!(stringify!($name), ".tk"));
        })*

        pub fn run_every_file() {
            $(run_file(concat!(stringify!($name), ".tk"));)*
        }

        #[test]
        fn every_file_is_run() {
            let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/programs"));
            assert_eq!(folder.unwrap().count(), [$(stringify!($name)),*].len());
        }
    };
}
files!(assignment, cases, conformance, control, indexing, numbers, planner);
