//! Which `#[parallel]` loops the dependence test accepts.

use std::path::Path;

use crate::harness::errors;

fn refusals(body: &str) -> Vec<String> {
    let source = format!(
        "pub fn main(x: &mut f32[L], a: &mut f32[N, N], y: f32[N], keys: i64[N], k: usize, width: usize) {{
            let mut total = 0.0;
            let mut count: i64 = 0;
            let mut small = 0.0 as f16;
            #[parallel]
            for i in 0..N {{ {body} }}
            x[0] = total + count as f32 + small as f32;
        }}"
    );
    errors(&tensor_kernel_frontend::compile_text(Path::new("loop.tk"), &source))
}

#[test]
fn independent_iterations_are_accepted() {
    for body in [
        "x[i] = x[i] * 2 + y[i];",
        "x[N - 1 - i] = 1;",
        "x[2 * i] = x[2 * i + 1]; x[2 * i + 1] = 0;",
        "x[2 * i] = x[2 * i + 3] + x[2 * keys[i] + 1];",
        "x[i] = x[i + N];",
        "x[i * width..(i + 1) * width] = y[i];",
        "for j in 0..width { x[i * width + j] = x[i * width]; }",
        "for j in 0..width { x[j * N + i] = 1; }",
        "for p in 0..k { for q in 0..width { x[(p * N + i) * width + q] = 1; } }",
        "a[i] = softmax(a[i]);",
        "a[.., i] *= sum(a[.., i]);",
        "for j in 1..N { a[i, j] += a[i, j - 1]; }",
        "for j in 0..i { a[i, j] = a[j, i]; }",
        "if i > k { a[i] -= a[k]; }",
        "if i != k { a[i] -= a[i, k] * a[k]; }",
        "if i == k { continue; } a[i] -= a[k];",
        "while x[i] > 1 { x[i] /= 2; }",
        "a[i, keys[i]] = 1;",
        "x[i] = a.t()[0, i]; a[i, 0] = 0;",
    ] {
        assert_eq!(refusals(body).join("\n"), "", "{body}");
    }
}

#[test]
fn accumulations_are_accepted() {
    for body in [
        "total += y[i]; total -= 1;",
        "total += x[i]; x[i] = 0;",
        "if y[i] > 0 { count += 1; } else { count += keys[i]; }",
        "count *= keys[i];",
        "count = maximum(count, keys[i]); count = maximum(count, i);",
        "for j in 0..i { total = minimum(total, a[i, j]); }",
        "small += y[i] as f16;",
        "x[keys[i]] += y[i];",
        "x[keys] += y[i];",
        "x[keys[i]] = maximum(x[keys[i]], y[i]);",
        "x += y[i];",
        "x = maximum(x, y[i]);",
        "x[..k] = minimum(x[..k], y[i]);",
        "a[0] += a[1] * y[i];",
        "x[0] += y[i]; x[1] *= y[i];",
    ] {
        assert_eq!(refusals(body).join("\n"), "", "{body}");
    }
}

#[test]
fn conflicts_are_refused() {
    for body in [
        "x[i] = x[i + 1];",
        "x[i + 1] = x[i];",
        "x[0] = y[i];",
        "x[keys[i]] = y[i];",
        "x[i / 2] = y[i];",
        "x[i * width] = y[i];",
        "x[2 * i] = x[2 * i + 2];",
        "x[i * width..(i + 1) * width + 1] = y[i];",
        "for j in 0..=width { x[i * width + j] = y[i]; }",
        "for j in 0..width { x[j * k + i] = y[i]; }",
        "x[i] = sum(x);",
        "x = x * 2 + 1;",
        "for j in 0..N { a[i, j] = a[j, i]; }",
        "a[i] -= a[k];",
        "if i >= k { a[i] -= a[k]; }",
        "if i != k || y[i] > 0 { a[i] -= a[k]; }",
        "total = y[i];",
        "total = y[i] - total;",
        "total += total;",
        "total += y[i]; total *= 2;",
        "total += y[i]; x[i] = total;",
        "if total < 9 { total += y[i]; }",
        "count = 2 * count + 1;",
        "x[count] = y[i]; count += 1;",
        "x[keys[i]] += x[0];",
        "x[keys[i]] /= y[i];",
        "x[0] = maximum(x[1], y[i]);",
        "x[keys] = maximum(x[keys], y);",
        "let before = x[0]; x[0] = before + 1; a[i] = before;",
    ] {
        let refusals = refusals(body);
        assert!(refusals.iter().any(|text| text.contains("parallel")), "{body}: {refusals:?}");
    }
}
