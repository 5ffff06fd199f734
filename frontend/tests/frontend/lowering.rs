//! The KIR has the shapes that the planner relies on for speed.

use tensor_kernel_kir::{Binary, Op, Region};

use crate::{compile, kir};

fn ops(region: &Region) -> Vec<Op> {
    let mut ops = Vec::new();
    region.walk(&mut |inst| ops.push(inst.op.clone()));
    ops
}

/// Every operation inside the loops and nests of the kernel `f`.
fn inner_ops(text: &str) -> Vec<Op> {
    let program = compile(text);
    kir(&program, "f").body.body.iter().flat_map(|inst| inst.op.regions()).flat_map(ops).collect()
}

#[test]
fn provable_indices_are_not_checked_per_element() {
    for text in [
        "fn f(x: f32[N]) -> f32[N] { [i] => if i > 0 { x[i - 1] } else { x[i] } }",
        "fn f(x: f32[N]) -> f32[_] { let n = (N - 3) / 2 + 1; [i in 0..n] => x[2 * i + 2] }",
        "fn f(a: f32[N, N]) -> f32[N] { [i] => sum[k in 0..=i](a[i, k]) }",
        "fn f(x: f32[M], y: f32[N]) -> f32[M] { assert(M > 0 && M == N); [i in 0..M] => y[i] + x[0] }",
        "fn f(x: &mut f32[N]) { for i in (1..N).rev() { x[i] = x[i - 1]; } }",
        "fn f(x: f32[N, C, H, W], w: f32[O, C, P, Q], s: usize) -> f32[N, O, _, _] { conv2d(x, w, stride = s) }",
    ] {
        assert!(!inner_ops(text).iter().any(|op| matches!(op, Op::Check { .. })), "{text}");
    }
}

#[test]
fn a_plain_convolution_has_no_branch_or_division() {
    let ops = inner_ops(
        "fn f(x: f32[N, C, H, W], w: f32[O, C, 3, 3]) -> f32[N, O, H - 2, W - 2] { conv2d(x, w) }",
    );
    assert_eq!(ops.iter().filter(|op| matches!(op, Op::Reduce { .. })).count(), 1);
    assert!(!ops.iter().any(|op| matches!(op, Op::If { .. })));
    assert!(
        ops.iter()
            .flat_map(Op::indices)
            .flat_map(|index| index.atoms())
            .all(|atom| atom.as_value().is_some())
    );
}

#[test]
fn writes_in_loops_make_no_tensor_as_large_as_their_target() {
    let program = compile(
        "fn put(row: &mut f32[N], j) { row[j] += 1; }
        fn f(x: f32[M, N]) -> f32[M, N] {
            let mut y = x;
            for i in 0..M {
                for j in 0..N {
                    if y[i][j] < 0 { continue; }
                    if y[i, j] > 9 { return y; }
                    put(&mut y[i], j);
                }
            }
            y
        }",
    );
    let body = &kir(&program, "f").body.body;
    let ops: Vec<_> = body
        .iter()
        .filter(|inst| matches!(inst.op, Op::Loop(_)))
        .flat_map(|inst| ops(inst.op.regions()[0]))
        .collect();
    assert!(!ops.iter().any(|op| matches!(op, Op::Build(nest) if nest.extents.len() == 2)));
    let updates = ops.iter().filter_map(|op| match op {
        Op::Update(update) => Some((update.nest.extents.len(), update.combine)),
        _ => None,
    });
    assert!(updates.eq([(0, Some(Binary::Add))]));
}

#[test]
fn only_a_contracting_function_may_fuse() {
    let ops = inner_ops(
        "fn plain(x) { x * x - 1 } #[contract] fn f(x: f32[N]) -> f32[N] { plain(x) * x + 2 }",
    );
    let has = |wanted| ops.iter().any(|op| matches!(op, Op::Binary(op, ..) if *op == wanted));
    assert!(has(Binary::ContractedAdd) && has(Binary::Sub) && !has(Binary::ContractedSub));
}
