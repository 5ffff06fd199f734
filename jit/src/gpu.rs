//! Compiles a kernel for a GPU at run time, and calls it.

use tensor_kernel_abi::{Architecture, DType, Scalar};
use tensor_kernel_host::gpu::{Device, Identity, Memory};
use tensor_kernel_kir::Kernel;
use tensor_kernel_kir::interpret::{self, Tensor};

use crate::described::Described;
use crate::{Argument, Call, Code, Error, Fault, Jit, Options, Target, View};

/// A kernel that is compiled for a GPU.
pub struct GpuJit {
    jit: Jit,
    identity: Identity,
}

/// What is passed for one parameter.
enum Uploaded {
    Scalar(Scalar, u64),
    Tensor(Tensor, Memory),
    List(Vec<Uploaded>),
}

impl Uploaded {
    fn new(device: &Device, argument: &interpret::Argument) -> Result<Uploaded, Error> {
        Ok(match argument {
            interpret::Argument::Tensor(scalar) if scalar.shape().is_empty() => {
                Uploaded::Scalar(scalar.get(0), scalar.get(0).bits())
            }
            interpret::Argument::Tensor(tensor) => {
                let mut memory = device.allocate(tensor.bytes().len())?;
                memory.write(tensor.bytes())?;
                Uploaded::Tensor(tensor.clone(), memory)
            }
            interpret::Argument::List(items) => Uploaded::List(
                items.iter().map(|item| Self::new(device, item)).collect::<Result<_, _>>()?,
            ),
        })
    }

    fn argument(&mut self) -> Argument<'_> {
        match self {
            Uploaded::Scalar(_, bits) => Argument::View(View {
                data: std::ptr::from_mut(bits).cast(),
                shape: &[],
                strides: &[],
            }),
            Uploaded::Tensor(tensor, memory) => Argument::View(memory.view(tensor.shape())),
            Uploaded::List(items) => Argument::List(items.iter_mut().map(Self::argument).collect()),
        }
    }

    fn download(&self) -> Result<Tensor, Error> {
        match self {
            Uploaded::Scalar(old, bits) => Ok(Scalar::from_bits(old.dtype(), *bits).into()),
            Uploaded::Tensor(old, memory) => download(memory, old.dtype(), old.shape()),
            Uploaded::List(_) => unreachable!("a list is never mutable"),
        }
    }
}

fn download(memory: &Memory, dtype: DType, shape: &[usize]) -> Result<Tensor, Error> {
    let mut bytes = vec![0; shape.iter().product::<usize>() * dtype.bytes()];
    // SAFETY: the memory holds a tensor of this type and shape.
    unsafe { memory.read(bytes.as_mut_ptr()) }?;
    Ok(Tensor::from_bytes(dtype, shape, bytes))
}

impl GpuJit {
    /// Compiles the kernel's PTX, and the host code that launches it. This needs no card.
    pub fn compile(kernel: &Kernel, options: &Options) -> Result<GpuJit, Fault> {
        let jit = Jit::compile_to(
            tensor_kernel_compiler::Stage::Code,
            kernel,
            Target::gpu(Architecture::HOST),
            options,
        )?;
        Ok(GpuJit { jit, identity: Identity::new() })
    }

    /// A kernel whose host code has been compiled already.
    ///
    /// # Safety
    /// The code is that of `kernel` for a GPU, and every device that it runs on can load its module.
    pub unsafe fn with_code(kernel: &Kernel, code: Code) -> GpuJit {
        let jit =
            Jit { described: Described::new(kernel.clone()), extern_params: Vec::new(), code };
        GpuJit { jit, identity: Identity::new() }
    }

    /// Does what [`Jit::run`] does, on `device`.
    pub fn run(
        &self,
        device: &Device,
        arguments: &[interpret::Argument],
    ) -> Result<Vec<Tensor>, Error> {
        self.repeat(device, arguments, |_| Ok(()))
    }

    /// Does what [`Jit::repeat`] does, on `device`. The function that `drive` gets only queues a run.
    pub fn repeat(
        &self,
        device: &Device,
        arguments: &[interpret::Argument],
        drive: impl FnOnce(Call<'_>) -> Result<(), Error>,
    ) -> Result<Vec<Tensor>, Error> {
        let jit = &self.jit;
        // Only for its checks of the arguments' types.
        drop(jit.buffers(arguments));
        let uploaded = arguments.iter().map(|argument| Uploaded::new(device, argument));
        let mut uploaded = uploaded.collect::<Result<Vec<_>, _>>()?;
        let words = self.invoke(device, &mut uploaded, &[], |call| call())?;
        let stored = jit.result_types().zip(&words).map(|(ty, words)| {
            let shape: Vec<usize> =
                words[1..=ty.rank()].iter().map(|&size| size as usize).collect();
            let bytes = shape.iter().product::<usize>() * ty.dtype.bytes();
            // SAFETY: the call succeeded, so it has allocated this result.
            (!ty.is_scalar())
                .then(|| (unsafe { Memory::of_result(device, words[0], bytes) }, shape))
        });
        let stored: Vec<_> = stored.collect();
        device.synchronize()?;
        let results =
            jit.result_types().zip(&words).zip(&stored).map(|((ty, words), stored)| match stored {
                Some((memory, shape)) => download(memory, ty.dtype, shape),
                None => Ok(Scalar::from_bits(ty.dtype, words[0]).into()),
            });
        let written = jit.kernel().params.iter().zip(&uploaded).filter(|(param, _)| param.mutable);
        let results =
            results.chain(written.map(|(_, lent)| lent.download())).collect::<Result<_, _>>()?;
        let none = View { data: std::ptr::null_mut(), shape: &[], strides: &[] };
        let outputs = stored
            .iter()
            .map(|own| own.as_ref().map_or(none, |(memory, shape)| memory.view(shape)));
        self.invoke(device, &mut uploaded, &outputs.collect::<Vec<_>>(), drive)?;
        Ok(results)
    }

    fn invoke(
        &self,
        device: &Device,
        arguments: &mut [Uploaded],
        outputs: &[View<'_>],
        drive: impl FnOnce(Call<'_>) -> Result<(), Error>,
    ) -> Result<Vec<Vec<u64>>, Error> {
        let arguments: Vec<_> = arguments.iter_mut().map(Uploaded::argument).collect();
        // SAFETY: the code is this kernel's. Each tensor has memory of its own on the device, of the
        // type that the kernel takes, and each scalar lies on the host.
        unsafe {
            let enter = |entry, words: &mut tensor_kernel_host::Arguments| {
                device.call(entry, &self.identity, words)
            };
            self.jit.invoke_through(&enter, &arguments, outputs, &(), drive)
        }
    }
}
