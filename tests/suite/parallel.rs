//! Which `#[parallel]` loops the dependence test accepts.

use std::collections::HashMap;
use std::path::Path;

use crate::harness::errors;

fn refusals(body: &str) -> Vec<String> {
    let source = format!(
        "pub fn main(x: &mut f32[L], a: &mut f32[N, N], cube: &mut f32[N, N, N], y: f32[N], keys: i64[N], k: usize, width: usize) {{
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
        "a[i / width, i % width] = 1;",
        "a[i % 7, i / 7] += a[i % 7, i / 7];",
        "let row = i / width; a[row, i - row * width] = 1;",
        "x[i % width * N + i / width] = 1;",
        "cube[i / (k * width), i / width % k, i % width] = 1;",
        "cube[i / (k * width), i % (k * width) / width, i % width] = 1;",
        "x[(i + k) % N] = y[i];",
        "a[i >> 3, i & 7] = x[i << 1]; x[(i << 1) + 1] = 0;",
        "x[i * width..minimum((i + 1) * width, L)] = y[i];",
        "for j in i * width..minimum(i * width + width, L) { x[j] *= x[j]; }",
        "let end = (i + 1) * width; x[i * width..if end < L { end } else { L }] = y[i];",
        "let mut end = i * 8 + 8; if end > L { end = L; } for j in i * 8..end { x[j] = 1; }",
        "x[i as i32] = y[i];",
        "let j = i as usize; x[2 * j] = x[2 * j + 1];",
        "x[2 * i + (y[i] > 0) as i64] = 1;",
        "x[i * L / N..(i + 1) * L / N] = y[i];",
        "for j in 0..=i { x[i * (i + 1) / 2 + j] = a[i, j]; }",
        "let p = i / width * 2 * width + i % width; (x[p], x[p + width]) = (x[p + width], x[p]);",
        "for j in (i % 2..N).step_by(2) { a[i + 1, j] = a[i, j] + a[i + 2, j]; }",
        "for j in 0..N { if (i + j) % 2 == k { a[i, j] = a[i - 1, j] + a[i, j + 1]; } }",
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
        "a[i / width, i % k] = 1;",
        "a[i / width, (i / 2) % width] = 1;",
        "x[i / width + i % width] = 1;",
        "x[i % width * k + i / width] = 1;",
        "a[i / (k * width), i % width] = 1;",
        "x[(i + 1) % width] = y[i];",
        "x[2 * i % N] = y[i];",
        "x[i * width..minimum((i + 2) * width, L)] = y[i];",
        "let end = (i + 1) * width; x[i * width..if end > L { end } else { L }] = y[i];",
        "x[i as u8] = y[i];",
        "x[i as i32 / 2] = y[i];",
        "x[255 * i + (y[i] as u8) as i64] = 1;",
        "x[i * L / N..=(i + 1) * L / N] = y[i];",
        "for j in 0..=i + 1 { x[i * (i + 1) / 2 + j] = a[i, j]; }",
        "let p = i / width * width + i % width; x[p] = x[p + width];",
        "for j in (i % 2..N).step_by(2) { a[i + 1, j] = a[i, j + 1]; }",
        "for j in 0..N { if (i + j) % 2 == k { a[i, j] = a[i - 1, j + 1]; } }",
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
        "if keys[i] > count { count = keys[i]; }",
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

/// The values of `i`, `j`, `k`, `width` and `N`.
type Point = [i64; 5];

/// An index as text, and its value unless it divides by zero.
type Formula = (String, Box<dyn Fn(Point) -> Option<i64>>);

fn formula(random: &mut fastrand::Rng, depth: usize) -> Formula {
    if depth == 0 || random.usize(..5) == 0 {
        let names = ["i", "j", "k", "width", "N"];
        return match random.choice([0, 0, 0, 0, 1, 1, 2, 3, 3, 4, 5, 6]).unwrap() {
            name @ 0..5 => (names[name].to_owned(), Box::new(move |point| Some(point[name]))),
            past => ((past - 4).to_string(), Box::new(move |_| Some(past as i64 - 4))),
        };
    }
    let op = random.choice(["+", "+", "+", "-", "*", "*", "/", "%", "minimum"]).unwrap();
    let right_depth = if matches!(op, "+" | "minimum") { depth - 1 } else { 0 };
    let ((a, left), (b, right)) = (formula(random, depth - 1), formula(random, right_depth));
    let apply = match op {
        "+" => i64::checked_add,
        "-" => i64::checked_sub,
        "*" => i64::checked_mul,
        "/" => i64::checked_div,
        "%" => i64::checked_rem,
        _ => |a: i64, b| Some(a.min(b)),
    };
    let text = if op == "minimum" { format!("{op}({a}, {b})") } else { format!("({a} {op} {b})") };
    (text, Box::new(move |point| apply(left(point)?, right(point)?)))
}

/// Whether one iteration reads or writes a place that another writes. A call that fails has none.
fn collides(places: [&[Formula]; 2], [k, width, n]: [i64; 3]) -> Option<bool> {
    let mut touches = [Vec::new(), Vec::new()];
    for (i, j) in (0..n).flat_map(|i| (0..k).map(move |j| (i, j))) {
        for (place, touches) in places.iter().zip(&mut touches) {
            let index = |(_, value): &Formula| value([i, j, k, width, n]).filter(|&at| at >= 0);
            touches.push((place.iter().map(index).collect::<Option<Vec<_>>>()?, i));
        }
    }
    let writers: HashMap<_, _> = touches[0].iter().cloned().collect();
    Some(touches.concat().iter().any(|(place, i)| writers.get(place).is_some_and(|own| own != i)))
}

#[test]
fn no_accepted_loop_has_a_collision() {
    let rounds = std::env::var("ROUNDS").map_or(250, |rounds| rounds.parse().unwrap());
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..rounds {
        let [written, other] = [(); 2].map(|()| [(); 2].map(|()| formula(&mut random, 3)));
        let places = [&written[..], if random.usize(..3) == 0 { &other } else { &written }];
        let [to, from] = places.map(|place| format!("b[{}, {}]", place[0].0, place[1].0));
        let source = format!(
            "pub fn main(b: &mut f32[R, C], y: f32[N], k: usize, width: usize) {{
                #[parallel]
                for i in 0..N {{ for j in 0..k {{ {to} = 1 - {from}; }} }}
            }}"
        );
        if tensor_kernel_frontend::compile_text(Path::new("loop.tk"), &source).has_errors() {
            continue;
        }
        accepted += 1;
        for sizes in
            (0..4 * 5 * 3).map(|case| [1 + case % 4, case / 4 % 5, [2, 5, 9][case as usize / 20]])
        {
            assert_ne!(collides(places, sizes), Some(true), "{source} with {sizes:?}");
        }
    }
    assert!(accepted > rounds / 10, "only {accepted} were accepted");
}
