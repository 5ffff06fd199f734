//! Writes random programs that parse. Enough of them also check for the deep paths to be reached.

use fastrand::Rng;

const SIGNATURE: &str = "
const TABLE = [[1, 2, 3], [4, 5, 6]];
struct Layer[D] { w: f32[D, D], gain: f32 }
struct Net[D, L] { layers: [Layer[D]; L], head: Layer[D] }
fn i_of(x) { x as i64 }
extern fn outside(x: f32) -> f32;
fn bump(x: &mut f32[N], by = 1) { x += by; }
pub fn main(
    a: f32[N], b: &mut f32[N], m: f32[N, M], q: f32[3, 3], image: f32[1, 2, N, M], h: f16[M],
    ids: i32[K], mask: bool[N], s: f32, k: i64, n: usize, net: Net[N, L],
) {
    let (mut acc, mut v, mut w, mut count) = (0.0, a, m, 0);
    let (i, j) = (k, k + 1);";

/// For each symbol, what it may stand for. The first choice leads to no other symbol.
const RULES: &[(&str, &[&str])] = &[
    (
        "$F",
        &[
            "s",
            "acc",
            "1.5",
            "2",
            "N",
            "INF",
            "a[$I]",
            "b[$I]",
            "m[$I, $I]",
            "$V[$I]",
            "($F $op $F)",
            "-$F",
            "$map($F)",
            "($I as f32)",
            "$red($V)",
            "$red[i]($F * a[i])",
            "$red[j in $I..$I]($F)",
            "($V @ $V)",
            "(if $B { $F } else { $F })",
            "{ $S $F }",
            "outside($F)",
            "net.layers[$I].gain",
            "det(q)",
            "sum(if $B { $V[..$I] } else { $S $V[$I..] })",
            "sum(prefix($V, $I))",
            "reduce($V, 0, $any)",
            "helper($F)",
            "$F ** $I",
            "sample(m, $F, $F)",
            "(sum(h) as f32)",
            "reduce($V, 0, |s, acc| $F)",
            "loop { $S break $F; }",
            "$X",
        ],
    ),
    (
        "$I",
        &[
            "k",
            "i",
            "j",
            "0",
            "1",
            "-1",
            "N",
            "M",
            "n",
            "count",
            "($I $op $I)",
            "($I $bit $I)",
            "i_of(ids[$I])",
            "argmax($V)",
            "dim($M, 1)",
            "minimum($I, $I)",
            "TABLE[1, $I]",
            "(($F) as i64)",
            "9223372036854775807",
            "argmin[i](a[i])",
            "searchsorted($V, $F)",
            "(if $B { $I } else { $I })",
            "$X",
        ],
    ),
    (
        "$B",
        &[
            "mask[0]",
            "true",
            "$F < $F",
            "$I == $I",
            "$I < $I",
            "($B && $B)",
            "($B || $B)",
            "!($B)",
            "any($V > $F)",
        ],
    ),
    (
        "$V",
        &[
            "a",
            "b",
            "v",
            "zeros([N])",
            "($V $op $V)",
            "($V $op $F)",
            "$map($V)",
            "$row($V)",
            "$M[.., $I]",
            "$red($M, axis = 1)",
            "([i] => a[i] * $F)",
            "([i in 0..N] => $F)",
            "select(mask, $V, $V)",
            "$V[..;-1]",
            "roll($V, $I, axis = 0)",
            "(if $B { $V } else { $V })",
            "(net.layers[$I].w @ $V)",
            "rand([N], $I)",
            "helper($V)",
            "scan($V, 0, |s, acc| $F, reverse = true)",
            "{ $S $V }",
            "pad($V, [[$I, 0]], mode = $mode)[..N]",
            "$X",
        ],
    ),
    (
        "$M",
        &[
            "m",
            "w",
            "($M $op $M)",
            "outer($V, m[0])",
            "$row($M, axis = 0)",
            "([i, j] => m[i, j] + $F)",
            "([i in 0..N] => m[i] * $F)",
            "reshape(t($M), [N, M])",
            "tril($M)",
            "max_pool2d(image, 3, stride = 1, padding = 1)[0, 0]",
            "$X",
        ],
    ),
    (
        "$X",
        &[
            "q",
            "$F",
            "$I",
            "$B",
            "$V",
            "$M",
            "image",
            "h",
            "ids",
            "mask",
            "net",
            "net.layers",
            "($X, $X)",
            "[$X, $X]",
            "[]",
            "$X[$I..$I]",
            "$X[ids]",
            "$X[NewAxis, ..;2]",
            "$any($X)",
            "$any($X, $X)",
            "$any($X, $X, $X)",
            "$any($X, axis = $X)",
            "($X $op $X)",
            "($X as u8)",
            "concat([$V, $V])",
            "zeros([$I, $I])",
            "topk($V, $I).0",
            "[$X; $I]",
            "conv2d(image, ones([2, 2, 3, 1]), stride = $I, padding = [$I, 1])",
            "(|s| $X)",
            "\"text\"",
            "()",
        ],
    ),
    (
        "$S",
        &[
            "acc += s;",
            "$S $S",
            "acc $set $F;",
            "count $set $I;",
            "v $set $V;",
            "b[$I] $set $F;",
            "w[$I] $set $F;",
            "w[$I, $I..] $set $F;",
            "b[ids] $set $F;",
            "v[mask] $set $V;",
            "v = maximum(v, $V);",
            "let s = $F;",
            "let a = $V;",
            "let n = $I;",
            "let _ = $X;",
            "let [s, _, acc] = $X;",
            "for s in $X { $S $J }",
            "#[parallel] for i in (0..$I).step_by($I) { w[$I / $I, i % $I] = $F; }",
            "if $B { $S }",
            "if $B { $S } else { $S }",
            "for i in $I..$I { $S $J $S }",
            "for j in (0..=$I).rev().step_by($I) { $S $J }",
            "#[parallel] for i in 0..N { $S }",
            "while $B { $J $S }",
            "'outer: for i in 0..N { loop { if $B { continue 'outer; } $S break; } $S }",
            "if $B { $S return; }",
            "assert($B);",
            "print(\"x\", $X);",
            "bump(&mut v, by = $F);",
            "bump(&mut w[$I]);",
            "(v, b) = ($V, v);",
            "$X = $X;",
        ],
    ),
    (
        "$J",
        &[
            "",
            "if $B { break; }",
            "if $B { $S continue; }",
            "if $B { return; }",
            "let s = if $B { break } else { $F };",
            "acc += $F * if $B { continue } else { $F };",
        ],
    ),
    ("$op", &["+", "-", "*", "/", "%"]),
    ("$bit", &["&", "|", "^", "<<", ">>", "**"]),
    ("$set", &["=", "+=", "*=", "-="]),
    ("$map", &["abs", "sqrt", "exp", "relu", "sign", "floor", "tanh"]),
    ("$red", &["sum", "prod", "mean", "max", "min"]),
    ("$row", &["softmax", "cumsum", "cummax", "sort", "normalize", "flip"]),
    ("$mode", &["constant", "edge", "reflect", "wrap"]),
];

pub fn program(rng: &mut Rng) -> String {
    let depth = rng.u32(1..6);
    let template = format!(
        "{SIGNATURE} $S $S b += v + w[.., 0] + acc + count as f32; }}
        fn helper(x) {{ for i in 0..3 {{ if sum(x) > i as f32 {{ return x * 2; }} }} x }}
        fn prefix(x, n) {{ for i in 0..n {{ if x[i] > 1 {{ return x[..i]; }} }} x }}"
    );
    let mut text = String::new();
    expand(&template, depth, rng, &mut text);
    text
}

fn expand(template: &str, depth: u32, rng: &mut Rng, text: &mut String) {
    let mut rest = template;
    while let Some(at) = rest.find('$') {
        *text += &rest[..at];
        rest = &rest[at..];
        if let Some(after) = rest.strip_prefix("$any") {
            let mut names: Vec<_> = tensor_kernel_frontend::library_functions().collect();
            names.sort_unstable();
            *text += names[rng.usize(..names.len())];
            rest = after;
            continue;
        }
        let (symbol, choices) =
            RULES.iter().find(|(symbol, _)| rest.starts_with(symbol)).expect("a rule");
        let choice = choices[rng.usize(..choices.len())];
        let choice = if depth == 0 && choice.contains('$') { choices[0] } else { choice };
        expand(choice, depth.saturating_sub(1), rng, text);
        rest = &rest[symbol.len()..];
    }
    *text += rest;
}

/// Whether the program has nothing that could keep a loop going for long.
pub fn ends_soon(text: &str) -> bool {
    !["while", "922337", "<<", "**", ") as i64"].iter().any(|risk| text.contains(risk))
}
