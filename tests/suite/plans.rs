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
        "(p: f32[N, D], c: f32[K, D]) -> (i64[N], f32[N]) {
            let d[n, k] = sum[j]((p[n, j] - c[k, j]) ** 2);
            (argmin(d, axis = 1), min(d, axis = 1))
        }",
        "(x: &mut f32[M, N], b: f32[N]) { for i in 0..M { for j in 0..N { x[i, j] += b[j]; } } }",
        "(a: f32[N, D]) -> f32[N] { let p = a @ a.t(); [i in 0..N] => p[minimum(i + 1, N - 1), (i + 2) % N] }",
        "(x: f32[N]) -> (f32, f32) { (min(x), max(x)) }",
        "(x: f32[M, N]) -> f32[M * N] { flatten(x.t() + 1) }",
        "(x: f32[N], c: f32[K]) -> f32[N] { let mut y = x * 2; for k in 0..K { y = y * x + c[k]; } y }",
        "(x: f32[N], steps: usize) -> f32[N] {
            [i] => { let mut s = [x[i], 1]; for _ in 0..steps { s = [s[1], s[0] + s[1]]; } s[0] }
        }",
    ] {
        let report = report(source);
        assert_eq!((report.stages, report.copies), (1, 0), "{source}\n{report}");
    }
}

#[test]
fn a_product_is_not_repeated_for_each_key_that_names_its_row() {
    let report = report("(x: f32[M, K], w: f32[K, N], ids: i64[J]) -> f32[J, N] { (x @ w)[ids] }");
    assert_eq!(report.stages, 2, "{report}");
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

#[test]
fn every_loop_of_the_sweeps_file_is_swept_without_a_copy() {
    let program = compile(Path::new("sweeps.tk"), include_str!("../schedules/sweeps.tk"));
    for kernel in &program.kernels {
        let report = describe(&kernel.instances[0].kir, Target::X86V4, &Options::default());
        assert_eq!((report.sweeps, report.copies), (1, 0), "{report}");
    }
}

#[test]
fn a_lattice_is_swept_with_one_nest_for_each_step() {
    let program = compile(Path::new("fields.tk"), include_str!("../schedules/fields.tk"));
    let lattice = &program.kernel("lattice").unwrap().instances[0].kir;
    let report = describe(lattice, Target::X86V4, &Options::default());
    // One more takes the five fields apart, and one for each puts it back.
    assert_eq!((report.sweeps, report.stages), (1, 1 + 1 + 5), "{report}");
}

#[test]
fn borders_are_run_apart_however_they_are_written() {
    for element in [
        "u[clamp(i - 1, 0, H - 1), minimum(j + 1, W - 1)]",
        "u[(i + H - 1) % H, (j + 1) % W]",
        "if j == 0 || i == H - 1 { 0.0 } else { u[i + 1, j - 1] }",
        "u[i, if j > 0 { j - 1 } else { W - 1 }]",
        "roll(u, 1, axis = 1)[i, j]",
        "pad(u, [[1, 1], [2, 2]], mode = reflect)[i, j]",
    ] {
        let report = report(&format!(
            "(u: f32[H, W]) -> f32[H, W] {{ [i in 0..H, j in 0..W] => {element} }}"
        ));
        assert!(report.stages == 1 && report.to_string().contains("borders apart"), "{report}");
    }
}

#[test]
fn these_get_the_schedule_that_suits_them() {
    for (source, choice) in [
        ("(a: f32[M, K], b: f32[K, N]) -> f32[M, N] { a @ b }", "4 terms at once"),
        ("(a: f32[12, K], b: f32[N, K]) -> f32[12, N] { a @ b.t() }", "results are turned over"),
        ("(x: f32[M, N]) -> f32[M, N] { softmax(x) }", "side by side"),
        ("(x: u8[H, W, C], m: f32[C]) -> f32[H, W, C] { x as f32 - m }", "side by side"),
        (
            "(x: &mut f32[M, N]) { for i in 0..M { for j in 1..N { x[i, j] += x[i, j - 1]; } } }",
            "side by side",
        ),
        ("(y: &mut f32[B, T]) { for t in 1..T { y[.., t] += y[.., t - 1]; } }", "side by side"),
        (
            "(u: &mut f32[H, W]) { for i in 1..H { for j in 1..W { u[i, j] = u[i - 1, j] * u[i, j - 1]; } } }",
            "each behind the last",
        ),
        ("(x: f32[N, D]) -> f32[D, D] { x.t() @ x }", "one triangle is a copy"),
        ("(a: f32[M, N], x: f32[N]) -> f32[N] { a.t() @ relu(a @ x) }", "rows are folded"),
        ("(l: f32[N, N], b: f32[N, M]) -> f32[N, M] { tril(l) @ b }", "a mask rules out"),
        (
            "(q: f32[S, D], v: f32[S, D]) -> f32[S, D] {
                softmax([i in 0..S, j in 0..S] => if j <= i { dot(q[i], q[j]) } else { -INF }) @ v
            }",
            "a mask rules out",
        ),
        ("(a: f32[B, 4, 4], b: f32[B, 4, 4]) -> f32[B, 4, 4] { a @ b }", "the last 2 axes in"),
        (
            "(x: f32[N]) -> f32 { let mut m = -INF; for i in 0..N { if x[i] > m { m = x[i]; } } m }",
            "4 x 16 lanes",
        ),
        (
            "(l: &mut f64[N, N]) { for i in 0..N { for j in 0..=i { l[i, j] -= dot(l[i, ..j], l[j, ..j]); } } }",
            "packs",
        ),
        ("(x: f32[M, N]) -> f32[M] { max(x, axis = 1) }", "axis 0 4 at a time"),
        (
            "(x: f32[N, C, H, W], w: f32[O, C, 3, 3]) -> f32[N, O, _, _] { conv2d(x, w, stride = 2) }",
            "axis 1 6 at a time; axis 3 in 4 x 16 lanes",
        ),
    ] {
        let report = report(source).to_string();
        assert!(report.contains(choice), "{source}\n{report}");
    }
}

#[test]
fn the_plan_says_what_is_fused_and_why_the_rest_is_stored() {
    let plan = report(
        "(x: f32[N], y: f32[M]) -> f32[M, N] {
            let a = exp(x);
            let b = cumsum(a * 2);
            let c = tanh(b);
            y[.., NewAxis] * c
        }",
    );
    let plan = plan.to_string();
    for (line, remark) in [
        (3, "fused with line 2; stored because each element needs the one before"),
        (4, "stored because line 5 reads each element many times"),
        (5, "stored because it is a result"),
    ] {
        let is_said = |text: &str| text.contains(&format!("line {line}:")) && text.contains(remark);
        assert!(plan.lines().any(is_said), "{remark}\n{plan}");
    }
}
