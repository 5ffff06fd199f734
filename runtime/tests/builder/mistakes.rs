//! Mistakes are errors, in the macro's words.

use std::path::Path;

use tensor_kernel::builder::{Expr, Function, Operator, Program, Type, call, range};
use tensor_kernel::jit::Kernel;

type Body = fn(&mut Function, Expr, Expr);

fn messages(body: Body) -> Vec<String> {
    let mut program = Program::new();
    program.function("main", |f| {
        let (x, y) = (f.param_mut("x", "f32[N]"), f.param("y", "f64[3]"));
        body(f, x, y);
    });
    program.check().unwrap_err().messages().to_vec()
}

#[test]
fn the_checker_says_what_it_says_in_the_macro() {
    let cases: [(Body, &str); 7] = [
        (|f, x, y| f.assign(x, y), "x = y;"),
        (|f, x, y| f.assign(x, y.cast("f32")), "x = y as f32;"),
        (|f, _, y| f.assign(y.at([0]), 1), "y[0] = 1;"),
        (|f, x, _| f.assign(&x, call("max", (&x, 1))), "x = max(x, 1);"),
        (|f, x, _| f.assign(&x, call("sinn", x.at((0, 0)))), "x = sinn(x[0, 0]);"),
        (|f, _, _| f.break_(), "break;"),
        (
            |f, x, _| {
                f.parallel_for("i", range(1, Expr::name("N")), |b, i| {
                    b.assign(x.at(i), x.at(i - 1))
                })
            },
            "#[parallel] for i in 1..N { x[i] = x[i - 1]; }",
        ),
    ];
    for (body, source) in cases {
        let tokens = format!("fn main(x: &mut f32[N], y: f64[3]) {{ {source} }}").parse().unwrap();
        let (program, _) = tensor_kernel_frontend::compile_macro(tokens, Path::new(""));
        let errors = program.diagnostics.into_iter().filter(|diagnostic| diagnostic.is_error());
        assert_eq!(messages(body), errors.map(|error| error.message).collect::<Vec<_>>());
    }
}

#[test]
fn the_builder_refuses_what_has_no_source_or_passes_a_limit() {
    let cases: [(Body, &str); 10] = [
        (|f, x, _| drop(f.bind("a = 1; let b", x)), "\"a = 1; let b\" is not a name"),
        (|f, x, _| f.run(call("", x)), "\"\" is not a name"),
        (|f, _, _| f.returns("f32 { } fn g()"), "expected the end of the input, found `{`"),
        (|f, _, _| f.returns(""), "expected a type, found the end of the input"),
        (|f, x, _| f.run(x.cast("f32[N]")), "expected an element type, found `f32[N]`"),
        (|f, x, _| f.update(x, Operator::Less, 1), "`<` cannot assign"),
        (|f, _, _| f.switch(1, [4, 4], |_, _| ()), "a `switch` has the case 4 twice"),
        (|f, x, _| f.run((0..100).fold(x, |x, _| &x * &x)), "the program is larger than the limit"),
        (
            |f, x, _| f.run((0..20_000).fold(x, |x, _| -x)),
            "nesting is deeper than the limit of 128",
        ),
        (
            |f, _, _| {
                let outside = f.label();
                f.loop_(|block| block.break_from(outside));
            },
            "loop_1",
        ),
    ];
    for (body, expected) in cases {
        assert!(messages(body)[0].contains(expected), "{:?}", messages(body));
    }
}

#[test]
fn parsed_text_stays_within_its_place() {
    for formula in ["x } fn g() { 1", "x; y", "x) + (y", "x /* open", "", "1 +"] {
        assert!(formula.parse::<Expr>().is_err(), "{formula}");
    }
    let formula: Expr = "\u{feff}a +\r\n b // rest".parse().unwrap();
    assert_eq!((formula * 2).to_string(), "(a + b) * 2");
    assert_eq!("f32[ N,3 ]".parse(), Ok(Type::tensor("f32", (Expr::name("N"), 3))));
    assert!(Program::new().source("/* open").source("*/").check().is_err());
}

#[test]
fn a_kernel_that_cannot_be_compiled_says_why() {
    let source = "fn helper(x) { x }
        extern fn outside(x: f32) -> f32;
        struct Item { w: f32 }
        fn calls(x: f32) -> f32 { outside(helper(x)) }
        fn lists(items: [Item; N]) -> f32 { items[0].w }";
    let checked = Program::new().source(source).check().unwrap();
    for (name, expected) in [
        ("helper", "`helper` is not among the kernels [\"calls\", \"lists\"]"),
        ("calls", "it calls an `extern` function"),
        ("lists", "it takes a list of structs"),
    ] {
        let error = Kernel::compile(&checked, name).unwrap_err();
        assert!(error.messages()[0].contains(expected), "{error}");
    }
}
