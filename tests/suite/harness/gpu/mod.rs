//! Runs kernels on a GPU, real or simulated, in place of the CPU.

mod block;
mod memory;
mod signals;
mod simulator;

use std::cell::Cell;

use tensor_kernel_jit::{Device, GpuJit, Options};
use tensor_kernel_kir::Kernel;
use tensor_kernel_kir::interpret::{Argument, Tensor};

pub use self::simulator::LAUNCHES;
use super::expected::Expected;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gpu {
    /// The checking interpreter, which finds stray accesses, races and barriers that some threads miss.
    Simulated,
    /// The first NVIDIA GPU. A test fails if there is none.
    Card,
}

thread_local! {
    static CHOSEN: Cell<Option<Gpu>> = Cell::new(std::env::var("TEST_GPU").ok().map(|name| match &*name {
        "simulated" => Gpu::Simulated,
        "card" => Gpu::Card,
        _ => panic!("TEST_GPU must be `simulated` or `card`"),
    }));
}

impl Gpu {
    /// The GPU that takes the CPU's place on this thread. `TEST_GPU` chooses one for the whole suite.
    pub fn chosen() -> Option<Gpu> {
        CHOSEN.get()
    }

    /// Runs a test with this GPU in the CPU's place.
    pub fn run(self, test: impl FnOnce()) {
        let outer = CHOSEN.replace(Some(self));
        test();
        CHOSEN.set(outer);
    }
}

/// A kernel, compiled for a GPU in one way.
pub struct OnGpu {
    jit: GpuJit,
    device: Device,
}

impl OnGpu {
    pub fn new(gpu: Gpu, kernel: &Kernel, options: &Options) -> OnGpu {
        let (jit, device) = match gpu {
            Gpu::Simulated => simulator::simulate(kernel, options),
            Gpu::Card => {
                let jit = GpuJit::compile(kernel, options)
                    .unwrap_or_else(|fault| panic!("{fault}\n{kernel}"));
                // It keeps the card's context open from one kernel to the next.
                static KEPT: std::sync::OnceLock<Device> = std::sync::OnceLock::new();
                KEPT.get_or_init(|| Device::cuda(0).unwrap());
                (jit, Device::cuda(0).unwrap())
            }
        };
        OnGpu { jit, device }
    }

    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, String> {
        let arguments: Vec<_> = inputs.iter().cloned().map(Argument::from).collect();
        let outcome = self.jit.run(&self.device, &arguments);
        // A size error may overtake a data error, which must not be left for the next call.
        let pending = self.device.synchronize();
        pending.and(outcome).map_err(|error| error.message().to_owned())
    }

    pub fn check(&self, inputs: &[Tensor], expected: &Expected) -> Result<(), String> {
        expected.judge(&self.run(inputs))
    }
}
