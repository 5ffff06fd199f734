//! Random and damaged programs never panic, and those that are accepted give sound KIR.
//!
//! `FUZZ_SEEDS=1000..2000000 cargo test -p tensor-kernel-frontend fuzz` runs other seeds.

mod grammar;
mod mutate;

use std::path::Path;

use fastrand::Rng;
use tensor_kernel_frontend::{compile_text, print_text};
use tensor_kernel_kir::interpret::{self, Argument, Host, Stop, Tensor};
use tensor_kernel_kir::{Kernel, Param, Scalar, verify};

/// Gives back the argument of an extern.
struct Echo;

impl Host for Echo {
    fn call_extern(&mut self, _name: &str, arguments: &[Scalar]) -> Result<Option<Scalar>, Stop> {
        Ok(arguments.first().copied())
    }
}

/// Runs the kernel of a generated program, in which the interpreter catches unchecked accesses.
fn run(kernel: &Kernel, rng: &mut Rng) -> Result<(), String> {
    let (n, m) = (rng.usize(..5), rng.usize(..4));
    let mut argument = |param: &Param| {
        let shape = match &*param.name {
            "m" => vec![n, m],
            "q" => vec![3, 3],
            "image" => vec![1, 2, n, m],
            "h" | "ids" => vec![m],
            _ => vec![n; param.rank],
        };
        let scalars: Vec<_> = (0..shape.iter().product())
            .map(|_| Scalar::from_int(param.dtype, rng.i128(0..3)))
            .collect();
        let tensor = Argument::from(Tensor::from_scalars(param.dtype, &shape, scalars));
        if param.lists > 0 { Argument::List(vec![tensor; 2]) } else { tensor }
    };
    let arguments: Vec<_> = kernel.params.iter().map(&mut argument).collect();
    match interpret::run(kernel, &arguments, &mut Echo) {
        Err(Stop::Fault(fault)) => Err(fault),
        _ => Ok(()),
    }
}

/// Says whether the program was accepted, or what is wrong with the frontend.
fn examine(path: &Path, text: &str, may_run: bool, rng: &mut Rng) -> Result<bool, String> {
    let program = compile_text(path, text);
    let messages = crate::rendered(&program);
    if messages.contains("internal error") {
        return Err(messages);
    }
    for instance in program.kernels.iter().flat_map(|kernel| &kernel.instances) {
        verify(&instance.kir).map_err(|fault| fault.to_string())?;
        if may_run && instance.kir.name == "main" {
            run(&instance.kir, rng)?;
        }
    }
    let (printed, parsed) = print_text(path, text);
    if !parsed.has_errors() && print_text(path, &printed).0 != printed {
        return Err(format!("it does not read back from\n{printed}"));
    }
    Ok(!program.has_errors())
}

#[test]
fn no_program_breaks_the_frontend() {
    let seeds = std::env::var("FUZZ_SEEDS").unwrap_or("0..600".into());
    let (start, end) = seeds.split_once("..").expect("FUZZ_SEEDS is a range");
    let seeds = start.parse::<u64>().unwrap()..end.parse().unwrap();
    let files = crate::program_files();
    let (mut accepted, mut faults) = (0, 0);
    for seed in seeds.clone() {
        let rng = &mut Rng::with_seed(seed);
        let path = &files[rng.usize(..files.len())];
        let (text, is_intact) = match seed % 4 {
            0 => (mutate::mutated(&std::fs::read_to_string(path).unwrap(), rng), false),
            1 => (mutate::mutated(&grammar::program(rng), rng), false),
            _ => (grammar::program(rng), true),
        };
        match examine(path, &text, is_intact && grammar::ends_soon(&text), rng) {
            Ok(was_accepted) => accepted += usize::from(was_accepted),
            Err(fault) => {
                eprintln!("seed {seed}: {fault}\n{text}\n");
                faults += 1;
            }
        }
    }
    assert_eq!(faults, 0);
    assert!(accepted * 8 > seeds.count(), "only {accepted} programs got through the checker");
}
