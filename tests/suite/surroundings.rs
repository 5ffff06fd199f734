//! Lists of structs, externs, `print` and failures: the interpreter and compiled code must meet their
//! caller in the same way.

use std::path::Path;
use std::sync::Mutex;

use tensor_kernel_jit::Environment;
use tensor_kernel_kir::interpret::{self, Argument, Host, Stop, Tensor};
use tensor_kernel_kir::{Scalar, Site};

use crate::harness::{Subject, compile};

/// Has the extern `twice`, and keeps what is printed.
#[derive(Default)]
struct Caller(Mutex<Vec<String>>);

impl Environment for Caller {
    fn print(&self, line: &str) {
        self.0.lock().unwrap().push(line.to_owned());
    }

    fn call_extern(&self, name: &str, arguments: &[Scalar]) -> Option<Scalar> {
        assert_eq!(name, "twice");
        Some((arguments[0].to_int() as i64 * 2).into())
    }
}

impl Host for Caller {
    fn print(&mut self, _: &Site, values: &[Tensor]) {
        Environment::print(self, &values[0].get(0).to_string());
    }

    fn call_extern(&mut self, name: &str, arguments: &[Scalar]) -> Result<Option<Scalar>, Stop> {
        Ok(Environment::call_extern(self, name, arguments))
    }
}

/// The first result or the line and message of the failure, and what was printed.
type Observed = (Result<Vec<i64>, (u32, String)>, Vec<String>);

fn observe(source: &str, arguments: &[Argument]) -> Observed {
    let program = compile(Path::new("case.tk"), source);
    let kernel = &program.kernel("main").unwrap().instances[0].kir;
    let first = |results: Vec<Tensor>| results[0].values().collect();
    let mut caller = Caller::default();
    let outcome =
        interpret::run(kernel, arguments, &mut caller).map(first).map_err(|stop| match stop {
            Stop::Failure { site, .. } => {
                (kernel.sites[site.0 as usize].line, stop.message(kernel))
            }
            Stop::Fault(reason) => panic!("{reason}"),
        });
    let interpreted = (outcome, caller.0.into_inner().unwrap());
    for compiled in Subject::new(&program, "main", false).variants() {
        let caller = Caller::default();
        let outcome = compiled.jit.run(arguments, &caller).map(first);
        let outcome = outcome.map_err(|error| (error.line(), error.message().to_owned()));
        assert_eq!((outcome, caller.0.into_inner().unwrap()), interpreted, "{}", compiled.name);
    }
    interpreted
}

fn vector(values: &[i64]) -> Argument {
    Tensor::from_values(&[values.len()], values.iter().copied()).into()
}

#[test]
fn lists_of_structs() {
    let source = "struct Layer[N] { gain: i64[N], bias: i64[N] }
        struct Network[N, L] { layers: [Layer[N]; L] }
        pub fn main(start: i64[N], network: Network[N, L]) -> i64[N] {
            let mut x = start;
            for l in 0..L { x = x * network.layers[l].gain + network.layers[l].bias; }
            x
        }";
    let run = |last_bias: &[i64]| {
        let gains = Argument::List(vec![vector(&[2, 3]), vector(&[10, 100])]);
        let biases = Argument::List(vec![vector(&[1, 1]), vector(last_bias)]);
        observe(source, &[vector(&[1, 2]), gains, biases]).0
    };
    assert_eq!(run(&[4, 5]), Ok(vec![34, 705]));
    assert!(run(&[4, 5, 6]).unwrap_err().1.contains("bias"));
}

#[test]
fn prints_keep_their_order_around_externs() {
    let source = "extern fn twice(x: i64) -> i64;
        pub fn main(x: i64[N]) -> i64[N] {
            let y[i] = twice(x[i]);
            for i in 0..N { if y[i] % 1000 == 0 { print(y[i]); } }
            y
        }";
    let (result, printed) = observe(source, &[vector(&Vec::from_iter(0..70_001))]);
    assert_eq!(result, Ok(Vec::from_iter((0..140_001).step_by(2))));
    assert_eq!(printed, Vec::from_iter((0..140_001).step_by(1000).map(|n| n.to_string())));
}

#[test]
fn one_bad_index_among_many_is_reported_with_its_line_and_value() {
    let source = "pub fn main(table: i64[T], keys: i64[N]) -> i64[N] {
        let doubled = table * 2;
        doubled[keys]
    }";
    for (position, key) in [(0, 3), (150_001, -77), (200_002, 1 << 32)] {
        let mut keys = vec![1; 200_003];
        keys[position] = key;
        let (line, message) = observe(source, &[vector(&[1, 2, 3]), vector(&keys)]).0.unwrap_err();
        assert_eq!(line, 3);
        assert!(message.contains(&key.to_string()), "{message}");
    }
}
