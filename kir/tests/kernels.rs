//! The verifier, the text form and the interpreter, on kernels that no frontend would make.

use tensor_kernel_kir::interpret::{self, Stop, Tensor};
use tensor_kernel_kir::{
    Binary, Builder, Combiner, DType, Index, Kernel, Op, Param, Scalar, SiteId, Value, verify,
};

/// A kernel of one `f64` vector, whose length `body` gets too.
fn kernel(line: u32, body: impl FnOnce(&mut Builder, Value, Index) -> Value) -> Kernel {
    let mut builder = Builder::new("main", "main.tk", line);
    builder.line = line;
    builder.add_param(Param {
        name: "x".into(),
        dtype: DType::F64,
        rank: 1,
        lists: 0,
        mutable: false,
    });
    let length = builder.argument_size(0, Vec::new(), 0);
    let x = builder.argument(0, Vec::new(), vec![length.clone()]);
    let result = body(&mut builder, x, length);
    builder.finish(vec![result])
}

fn sum(line: u32, offset: i64) -> Kernel {
    kernel(line, |builder, x, length| {
        let point = builder.open_nest(std::slice::from_ref(&length));
        let term = builder.read(x, vec![&point[0] + offset]);
        let region = builder.close(vec![term]);
        builder.reduce(vec![length], region, Combiner::Operator(Binary::Add))[0]
    })
}

fn run(kernel: &Kernel, x: &[f64]) -> Result<Vec<Tensor>, Stop> {
    verify(kernel).unwrap();
    interpret::run(kernel, &[Tensor::from_values(&[x.len()], x.iter().copied()).into()], &mut ())
}

#[test]
fn sums_keep_their_rounding_errors() {
    let total = |x: &[f64]| run(&sum(1, 0), x).unwrap()[0].get(0).to_float();
    assert_eq!(total(&[1.0, 1e100, 1.0, -1e100]), 2.0);
    assert_eq!(total(&[1.0, f64::INFINITY, 1.0]), f64::INFINITY);
}

#[test]
fn an_unchecked_read_out_of_range_is_a_fault() {
    assert!(matches!(run(&sum(1, 1), &[1.0, 2.0]), Err(Stop::Fault(_))));
}

#[test]
fn a_tensor_too_large_for_memory_fails_at_site_zero() {
    let huge = kernel(1, |builder, _, _| {
        builder
            .build_with(&vec![Index::from(1 << 40); 2], |builder, point| builder.index(&point[0]))
    });
    assert_eq!(run(&huge, &[]), Err(Stop::Failure { site: SiteId(0), values: Vec::new() }));
}

#[test]
fn the_verifier_refuses_wrong_scopes_types_and_arities() {
    let broken = |damage: fn(&mut Kernel)| {
        let mut kernel = sum(1, 0);
        damage(&mut kernel);
        verify(&kernel).unwrap_err().to_string()
    };
    assert!(broken(|kernel| kernel.body.results = vec![Value(3)]).contains("%3 is not visible"));
    assert!(broken(|kernel| kernel.body.body.swap(0, 1)).contains("%0 is not visible"));
    assert!(broken(|kernel| kernel.types[4].dtype = DType::F32).contains("F32"));
    assert!(broken(|kernel| kernel.body.body[2].results.clear()).contains("found types"));
    let no_indices = |kernel: &mut Kernel| {
        kernel.body.body[2].op = Op::Read { tensor: Value(1), indices: Vec::new() };
    };
    assert!(broken(no_indices).contains("one index for each axis"));
}

#[test]
fn the_text_form() {
    let expected = "\
kernel main(x: f64[_]) {
  %0: i64 = size of argument 0 x, axis 0
  %1: f64[%0] = argument 0 x
  %4: f64 = reduce add [%2 in 0..%0] {
    %3: f64 = %1[%2]
    yield %3
  }
  yield %4
}
site 0: allocation()
";
    assert_eq!(sum(1, 0).to_string(), expected);
    assert_eq!(sum(7, 0).to_string(), expected);
    assert!(format!("{:#}", sum(7, 0)).contains("\"main.tk\":7"));
}

#[test]
fn the_text_form_tells_constants_apart_by_their_bits() {
    let text = |x: f64| {
        kernel(1, |builder, _, _| builder.constant(Scalar::from_float(DType::F64, x))).to_string()
    };
    assert_ne!(text(0.0), text(-0.0));
    assert_ne!(text(f64::NAN), text(-f64::NAN));
}
