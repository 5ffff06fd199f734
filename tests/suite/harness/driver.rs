//! Runs kernels in `tests/driver`, which the macro has compiled for some other machine.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use tensor_kernel_kir::interpret::Tensor;
use tensor_kernel_kir::{Kernel, Scalar};

use super::expected::{Expected, Outcome};

pub struct Driver {
    child: Child,
    answers: BufReader<ChildStdout>,
}

thread_local! {
    static RUNNING: RefCell<Option<Driver>> = const { RefCell::new(None) };
}

fn word(from: &mut impl Read) -> u64 {
    let mut bytes = [0; 8];
    from.read_exact(&mut bytes).expect("the driver has died");
    u64::from_le_bytes(bytes)
}

impl Driver {
    /// Runs a test with the shell command in `TEST_DRIVER` in the CPU's place.
    pub fn run(test: impl FnOnce()) {
        let command = std::env::var("TEST_DRIVER").expect("TEST_DRIVER starts the driver");
        let mut shell = Command::new("sh");
        shell.args(["-c", &command]).env("RAYON_NUM_THREADS", "3");
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        RUNNING.set(Some(Driver { child, answers }));
        test();
        assert!(RUNNING.take().unwrap().child.wait().unwrap().success());
    }

    pub fn is_running() -> bool {
        RUNNING.with_borrow(Option::is_some)
    }

    /// Checks a kernel of a data file, on arrays of two layouts.
    pub fn check(kernel: &Kernel, inputs: &[Tensor], expected: &Expected) -> Result<(), String> {
        [false, true].into_iter().try_for_each(|is_turned| {
            let outcome = RUNNING
                .with_borrow_mut(|driver| driver.as_mut().unwrap().call(kernel, inputs, is_turned));
            expected.judge(&outcome).map_err(|problem| format!("turned: {is_turned}: {problem}"))
        })
    }

    fn call(&mut self, kernel: &Kernel, inputs: &[Tensor], is_turned: bool) -> Outcome {
        let file = Path::new(&kernel.sites[0].file).file_name().unwrap().to_str().unwrap();
        let mut request = Vec::new();
        for text in [file, &kernel.name] {
            request.extend(text.len().to_le_bytes().into_iter().chain(text.bytes()));
        }
        let tensors = inputs.iter().flat_map(|input| {
            let sizes = std::iter::once(input.shape().len()).chain(input.shape().iter().copied());
            sizes.map(|size| size as u64).chain(input.scalars().map(Scalar::bits))
        });
        request.extend(std::iter::once(is_turned.into()).chain(tensors).flat_map(u64::to_le_bytes));
        self.child.stdin.as_mut().unwrap().write_all(&request).unwrap();

        self.answers.skip_until(0).unwrap();
        let [message, outputs] = [(); 2].map(|()| {
            let mut bytes = vec![0; word(&mut self.answers) as usize];
            self.answers.read_exact(&mut bytes).unwrap();
            bytes
        });
        if !message.is_empty() {
            return Err(String::from_utf8(message).unwrap());
        }
        let outputs = &mut outputs.as_slice();
        let tensors = kernel.body.results.iter().map(|&result| {
            let dtype = kernel.ty(result).dtype;
            let shape: Vec<_> = (0..word(outputs)).map(|_| word(outputs) as usize).collect();
            let count: usize = shape.iter().product();
            let scalars = (0..count).map(|_| Scalar::from_bits(dtype, word(outputs)));
            Tensor::from_scalars(dtype, &shape, scalars)
        });
        Ok(tensors.collect())
    }
}
