//! Programs at a limit compile, and those past it are refused.

use std::fmt::Write;

use crate::{compile, kir, result};

fn main_giving(body: &str) -> String {
    format!("fn main() -> i64 {{ {body} }}")
}

fn assert_refused(text: &str, reason: &str) {
    let messages: Vec<_> =
        compile(text).diagnostics.into_iter().map(|error| error.message).collect();
    assert!(
        !messages.is_empty() && messages.iter().all(|message| message.contains(reason)),
        "{messages:?}"
    );
}

/// `f0`, and `depth` helpers after it, each with `body` in terms of `g`, the one before.
fn tower(depth: usize, base: &str, body: &str) -> String {
    let mut text = format!("fn f0(x) {{ {base} }}\n");
    for level in 1..=depth {
        writeln!(text, "fn f{level}(x) {{ {} }}", body.replace('g', &format!("f{}", level - 1)))
            .unwrap();
    }
    text
}

#[test]
fn nesting() {
    let forms = [
        ("(", ")"),
        ("- ", ""),
        ("{", "}"),
        ("abs(", ")"),
        ("if true {", "} else { 0 }"),
        ("", " as i64"),
        ("", ".abs()"),
        ("1 ** ", ""),
    ];
    for (before, after) in forms {
        let nested =
            |depth| main_giving(&format!("{}1{}", before.repeat(depth), after.repeat(depth)));
        assert_eq!(result(&compile(&nested(128))), [1], "{before}1{after}");
        assert_refused(&nested(129), "nesting");
        assert_refused(&nested(20_000), "nesting");
    }
}

#[test]
fn a_long_chain_is_not_nesting() {
    assert_eq!(
        result(&compile(&main_giving(&format!("0{}", " + 2 * 1".repeat(20_000))))),
        [40_000]
    );
}

#[test]
fn rank() {
    let ones = |rank| main_giving(&format!("sum(ones([{}]))", "1, ".repeat(rank)));
    assert_eq!(result(&compile(&ones(16))), [1]);
    assert_refused(&ones(17), "rank");
    assert_refused(&format!("fn f(x: f32[{}]) {{}}", "N, ".repeat(17)), "rank");
    assert_refused(&main_giving(&format!("sum({}1{})", "[".repeat(17), "]".repeat(17))), "rank");
}

#[test]
fn call_depth() {
    let calls = |depth: usize| {
        tower(depth - 1, "x", "g(x) + 1") + &main_giving(&format!("f{}(1)", depth - 1))
    };
    assert_eq!(result(&compile(&calls(64))), [64]);
    assert_refused(&calls(65), "call depth");
    assert_refused(&calls(5000), "call depth");
    assert_refused("const A = f(); fn f() -> i64 { A + A }", "call depth");
    assert_refused(&main_giving("let again = |f| f(f) + f(f); again(again)"), "call depth");
}

#[test]
fn nesting_across_calls() {
    let body = format!("{}g(x){}", "abs(".repeat(127), ")".repeat(127));
    assert_refused(&(tower(63, "x", &body) + &main_giving("f63(1)")), "nesting");
}

#[test]
fn literal_elements() {
    let table = |count| main_giving(&format!("sum([{}])", "1, ".repeat(count)));
    assert_eq!(result(&compile(&table(65_536))), [65_536]);
    assert_refused(&table(65_537), "65536");
    assert_refused(
        &main_giving(&format!("let a = 1; {} a", "let a = (a, a);".repeat(60))),
        "65536",
    );
}

#[test]
fn errors_in_one_kernel() {
    let body: String = (0..5000).map(|number| format!("let a{number} = b{number};")).collect();
    assert_eq!(compile(&main_giving(&body)).diagnostics.len(), 200);
}

#[test]
fn operations() {
    let doubling = |depth, base| {
        tower(depth, base, "g(g(x))") + &format!("fn main(x: f32) -> f32 {{ f{depth}(x) }}")
    };
    assert!(kir(&compile(&doubling(12, "x * x")), "main").body.body.len() > 4096);
    assert_refused(&doubling(60, "x * x"), "operations");
    assert_refused(&doubling(16, "gelu(x)"), "operations");
}
