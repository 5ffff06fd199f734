//! Runs one kernel in every way that it can be run.

mod allocator;
mod case;
mod compiled;
mod driver;
mod expected;
mod gpu;
mod guarded;
mod inputs;

use std::cell::OnceCell;
use std::path::Path;

use tensor_kernel_frontend::Program;
use tensor_kernel_jit::Options;
use tensor_kernel_jit::targets;
use tensor_kernel_kir::interpret::{self, Argument, Stop, Tensor};
use tensor_kernel_kir::{DType, Kernel};

pub use case::Case;
pub(crate) use case::case;
use compiled::Compiled;
pub use compiled::Way;
pub use driver::Driver;
use expected::Outcome;
pub use expected::{Expected, Tolerance};
pub use gpu::{Gpu, LAUNCHES, OnGpu};
pub use inputs::{floats, integers, whole};

/// The rendered errors of a program.
pub fn errors(program: &Program) -> Vec<String> {
    let errors = program.diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
    errors.map(|error| error.render(&program.sources, false)).collect()
}

/// Panics on any error.
pub fn compile(path: &Path, source: &str) -> Program {
    let program = tensor_kernel_frontend::compile_text(path, source);
    assert!(!program.has_errors(), "{}", errors(&program).join("\n"));
    program
}

type Checker = dyn Fn(&[Tensor], &Expected) -> Result<(), String>;

/// A kernel under test.
pub struct Subject {
    kernel: Kernel,
    interpret: bool,
    variants: OnceCell<Vec<Compiled>>,
    on_gpu: OnceCell<OnGpu>,
}

impl Subject {
    pub fn new(program: &Program, name: &str, interpret: bool) -> Subject {
        let kernel = program.kernel(name).expect(name).instances[0].kir.clone();
        if let Err(fault) = tensor_kernel_kir::verify(&kernel) {
            panic!("{fault}\n{kernel}");
        }
        Subject { kernel, interpret, variants: OnceCell::new(), on_gpu: OnceCell::new() }
    }

    /// The kernel `main`.
    pub fn from_text(source: &str, interpret: bool) -> Subject {
        Subject::new(&compile(Path::new("case.tk"), source), "main", interpret)
    }

    pub fn input_elements(&self) -> Vec<DType> {
        self.kernel.params.iter().map(|param| param.dtype).collect()
    }

    pub fn output_elements(&self) -> Vec<DType> {
        self.kernel.body.results.iter().map(|&value| self.kernel.ty(value).dtype).collect()
    }

    pub fn interpreted(&self, inputs: &[Tensor]) -> Outcome {
        let arguments: Vec<_> = inputs.iter().cloned().map(Argument::from).collect();
        interpret::run(&self.kernel, &arguments, &mut ()).map_err(|stop| {
            assert!(!matches!(stop, Stop::Fault(_)), "{stop:?}\n{}", self.kernel);
            stop.message(&self.kernel)
        })
    }

    pub fn check(&self, inputs: &[Tensor], expected: &Expected) -> Result<(), String> {
        if Driver::is_running() {
            return Driver::check(&self.kernel, inputs, expected);
        }
        if let Some(gpu) = Gpu::chosen() {
            return self
                .on_gpu
                .get_or_init(|| OnGpu::new(gpu, &self.kernel, &Options::default()))
                .check(inputs, expected);
        }
        if self.interpret {
            let verdict = expected.judge(&self.interpreted(inputs));
            verdict.map_err(|problem| format!("interpreter: {problem}"))?;
        }
        self.variants().iter().try_for_each(|compiled| {
            let verdict = compiled.check(inputs, expected);
            verdict.map_err(|problem| format!("{}: {problem}", compiled.name))
        })
    }

    pub fn compiled(&self, way: Way) -> Compiled {
        Compiled::new(&self.kernel, way)
    }

    /// What checks the kernel when it is compiled in one way. A driver or a GPU takes the target's place.
    pub fn checker(&self, way: Way) -> Box<Checker> {
        if Driver::is_running() {
            let kernel = self.kernel.clone();
            return Box::new(move |inputs, expected| Driver::check(&kernel, inputs, expected));
        }
        if let Some(gpu) = Gpu::chosen() {
            let options = Options { shuffle: way.shuffle, ..Options::default() };
            let compiled = OnGpu::new(gpu, &self.kernel, &options);
            return Box::new(move |inputs, expected| compiled.check(inputs, expected));
        }
        let compiled = self.compiled(way);
        Box::new(move |inputs, expected| compiled.check(inputs, expected))
    }

    /// The code for each instruction set that this processor has, from the oldest.
    pub fn variants(&self) -> &[Compiled] {
        let compile = |&target| self.compiled(Way { target, shuffle: None, is_hasty: false });
        self.variants.get_or_init(|| targets().iter().map(compile).collect())
    }

    /// The outputs on the best instruction set.
    pub fn run_once(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        let arguments: Vec<_> = inputs.iter().cloned().map(Argument::from).collect();
        self.variants().last().unwrap().jit.run(&arguments, &()).unwrap()
    }

    /// The outputs, which must have the same bits however the kernel is run.
    #[track_caller]
    pub fn agreed(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        let outputs = self.run_once(inputs);
        if let Err(problem) =
            self.check(inputs, &Expected::Values(outputs.clone(), Tolerance::Exact))
        {
            panic!("{problem}");
        }
        outputs
    }
}
