//! That the planner fuses, and copies no more than it must. Other modules check the values.

use std::path::Path;

use tensor_kernel_plan::{Options, Report, Target, describe};

use crate::harness::compile;

fn report(source: &str) -> Report {
    let program = compile(Path::new("case.tk"), &format!("pub fn main{source}"));
    describe(&program.kernels[0].instances[0].kir, Target::X86V4, &Options::default())
}

#[test]
fn these_are_one_nest() {
    for source in [
        "(x: f32[M, N], b: f32[N]) -> f32[M, N] { gelu(x * 2 + b) - x }",
        "(a: f32[M, N], b: f32[N, M]) -> f32[M] { sum(a * b.t(), axis = 1) }",
        "(x: f32[B, K], w: f32[K, N], b: f32[N]) -> f32[B, N] { relu(x @ w + b) }",
        "(p: f32[N, D], c: f32[K, D]) -> i64[N] {
            let d[n, k] = sum[j]((p[n, j] - c[k, j]) ** 2);
            argmin(d, axis = 1)
        }",
        "(x: &mut f32[M, N], b: f32[N]) { for i in 0..M { for j in 0..N { x[i, j] += b[j]; } } }",
        "(x: f32[N], steps: usize) -> f32[N] {
            [i] => { let mut s = [x[i], 1]; for _ in 0..steps { s = [s[1], s[0] + s[1]]; } s[0] }
        }",
    ] {
        let report = report(source);
        assert_eq!((report.stages, report.copies), (1, 0), "{source}\n{report}");
    }
}

#[test]
fn updates_in_loops_copy_no_tensor() {
    for body in [
        "for i in 1..N { a[i, i] = a[i - 1, i]; }",
        "for i in 1..N { a[i] = a[i - 1] * 2; }",
        "for i in 0..N { if a[i, 0] > 0 { a[i] = 0; } else { a[0, i] = 1; } }",
        "for i in 0..N { let row = a[i]; a[i] = a[keys[i]]; a[keys[i]] = row; }",
        "for k in 0..N { a[k + 1.., k + 1..] -= outer(a[k + 1.., k], a[k, k + 1..]); }",
        "for i in 0..N { a[i, keys] += 1; }",
        "let mut i = 0; while a[i, i] > 0 { a[i, i] = 0; i += 1; if i == N { return; } }",
    ] {
        let report = report(&format!("(a: &mut f64[N, N], keys: i64[N]) {{ {body} }}"));
        assert_eq!(report.copies, 0, "{body}\n{report}");
    }
}

/// One copy may fill the spare buffer, and one come back from it after an odd number of steps.
#[test]
fn time_steps_take_turns_at_two_buffers() {
    let report = report(
        "(u: &mut f64[H, W], steps: usize) {
            for _ in 0..steps { u[1..-1, 1..-1] = u[2.., 1..-1] + u[..-2, 1..-1] + u[1..-1, 2..]; }
        }",
    );
    assert!(report.stages == 1 && report.copies <= 2, "{report}");
}
