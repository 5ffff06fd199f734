//! Calls a compiled kernel with arguments whose types are known only at run time.

use tensor_kernel_abi::{DType, Entry, Scalar, parameter_words};
use tensor_kernel_host::{self as host, Arguments, Description, Extern, Lists, Storage};
use tensor_kernel_kir::interpret::{self, Tensor};
use tensor_kernel_kir::{Param, Type};

use crate::buffer::{Buffer, Dense};
use crate::{Error, Jit, View};

/// What is passed for one parameter.
#[derive(Clone, Debug)]
pub enum Argument<'a> {
    /// A tensor, or at rank 0 the address of a scalar.
    View(View<'a>),
    /// This parameter's field of each item of a list of structs.
    List(Vec<Argument<'a>>),
}

/// The world outside a kernel, which any thread may call. `()` prints to standard output and has no
/// externs.
pub trait Environment: Sync {
    /// Shows a line.
    fn print(&self, line: &str) {
        host::print_line(line);
    }

    /// Calls the function of this name. A panic resumes in the kernel's caller.
    fn call_extern(&self, name: &str, _arguments: &[Scalar]) -> Option<Scalar> {
        panic!("there is no extern function `{name}`")
    }
}

impl Environment for () {}

/// A call whose arguments are laid out already.
pub type Call<'a> = &'a mut dyn FnMut() -> Result<(), Error>;

impl Jit {
    /// Does what [`interpret::run`] does: gives the results, then the final value of each mutable
    /// parameter.
    ///
    /// # Panics
    /// If the arguments are not of the number and the types that the kernel takes.
    pub fn run(
        &self,
        arguments: &[interpret::Argument],
        environment: &dyn Environment,
    ) -> Result<Vec<Tensor>, Error> {
        let mut buffers = self.buffers(arguments);
        let views: Vec<_> = buffers.iter_mut().map(Buffer::argument).collect();
        // SAFETY: each buffer is a separate, aligned copy whose type was checked.
        let mut results = unsafe { self.call(&views, environment) }?;
        let written = self.kernel().params.iter().zip(&buffers).filter(|(param, _)| param.mutable);
        results.extend(written.map(|(_, buffer)| buffer.tensor()));
        Ok(results)
    }

    /// Runs the kernel once, then gives `drive` a function that runs it again on the same memory, at
    /// the cost of a call through the macro's `into`. Mutable parameters keep what each run leaves.
    ///
    /// # Panics
    /// As [`Jit::run`].
    pub fn repeat(
        &self,
        arguments: &[interpret::Argument],
        drive: impl FnOnce(Call<'_>) -> Result<(), Error>,
    ) -> Result<Vec<Tensor>, Error> {
        let results = self.run(arguments, &())?;
        let mut buffers = self.buffers(arguments);
        let views: Vec<_> = buffers.iter_mut().map(Buffer::argument).collect();
        let mut storage: Vec<_> =
            results[..self.kernel().results().len()].iter().map(Dense::new).collect();
        let outputs: Vec<_> = storage.iter_mut().map(Dense::view).collect();
        // SAFETY: each buffer is a separate, aligned copy of an argument or a result.
        unsafe { self.invoke(&views, &outputs, &(), drive) }?;
        Ok(results)
    }

    pub(crate) fn buffers(&self, arguments: &[interpret::Argument]) -> Vec<Buffer> {
        assert_eq!(arguments.len(), self.kernel().params.len(), "the number of arguments");
        self.kernel().params.iter().zip(arguments).map(|(p, a)| Buffer::new(p, a)).collect()
    }

    pub(crate) fn result_types(&self) -> impl Iterator<Item = &Type> {
        self.kernel().results().iter().map(|&result| self.kernel().ty(result))
    }

    /// Gives the results as new tensors. Mutable parameters are written where they lie.
    ///
    /// # Safety
    /// There is an argument for each parameter. Each view holds aligned elements of its parameter's
    /// type; that of a mutable one can be written, and overlaps neither itself nor another.
    pub unsafe fn call(
        &self,
        arguments: &[Argument<'_>],
        environment: &dyn Environment,
    ) -> Result<Vec<Tensor>, Error> {
        // SAFETY: the caller vouches for the arguments.
        let results = unsafe { self.invoke(arguments, &[], environment, |call| call()) }?;
        let tensors = self.result_types().zip(results).map(|(ty, words)| {
            if ty.is_scalar() {
                return Scalar::from_bits(ty.dtype, words[0]).into();
            }
            let shape: Vec<_> = words[1..=ty.rank()].iter().map(|&size| size as usize).collect();
            let (count, each) = (shape.iter().product(), ty.dtype.bytes());
            // SAFETY: the kernel succeeded, so it has allocated this result and written every element.
            let bytes = unsafe {
                let storage = Storage::of_result(words[0], count, each);
                std::slice::from_raw_parts(storage.data(), count * each).to_vec()
            };
            Tensor::from_bytes(ty.dtype, &shape, bytes)
        });
        Ok(tensors.collect())
    }

    /// Writes each result, scalars too, into its view in `outputs`.
    ///
    /// # Safety
    /// As for [`Jit::call`]; and there is an output for each result, on the terms of a mutable
    /// parameter.
    pub unsafe fn call_into(
        &self,
        arguments: &[Argument<'_>],
        outputs: &[View<'_>],
        environment: &dyn Environment,
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for the arguments and the outputs.
        let results = unsafe { self.invoke(arguments, outputs, environment, |call| call()) }?;
        for ((ty, view), words) in self.result_types().zip(outputs).zip(results) {
            if ty.is_scalar() {
                // SAFETY: the caller gave a scalar of this type that can be written.
                unsafe { write_scalar(view, ty.dtype, words[0]) };
            }
        }
        Ok(())
    }

    /// Gives the words of each result. With no `outputs`, the kernel allocates them.
    ///
    /// # Safety
    /// As for [`Jit::call`], or with `outputs`, [`Jit::call_into`].
    unsafe fn invoke(
        &self,
        arguments: &[Argument<'_>],
        outputs: &[View<'_>],
        environment: &dyn Environment,
        drive: impl FnOnce(Call<'_>) -> Result<(), Error>,
    ) -> Result<Vec<Vec<u64>>, Error> {
        // SAFETY: the code is this kernel's, `Code` checked the processor, and the caller vouches for
        // the rest.
        unsafe {
            let enter = |entry, words: &mut Arguments| host::call(entry, words);
            self.invoke_through(&enter, arguments, outputs, environment, drive)
        }
    }

    /// [`Jit::invoke`], where `enter` calls the code.
    ///
    /// # Safety
    /// As for that; and each tensor lies where `enter` runs the code.
    pub(crate) unsafe fn invoke_through(
        &self,
        enter: &impl Fn(Entry, &mut Arguments) -> Result<(), Error>,
        arguments: &[Argument<'_>],
        outputs: &[View<'_>],
        environment: &dyn Environment,
        drive: impl FnOnce(Call<'_>) -> Result<(), Error>,
    ) -> Result<Vec<Vec<u64>>, Error> {
        let mut end = 0;
        let params = self.kernel().params.iter().zip(arguments).map(|(param, argument)| {
            let start = end;
            end += parameter_words(param.rank, param.lists);
            (param, argument, start)
        });
        let params: Vec<_> = params.collect();
        let lengths: Vec<_> = self.result_types().map(|ty| parameter_words(ty.rank(), 0)).collect();
        let mut words = vec![0; end + lengths.iter().sum::<usize>()];
        self.describe(environment, |description| {
            let (mut filled, mut lists) =
                (Arguments::new(description, &mut words), Lists::default());
            for &(param, argument, _) in &params {
                // SAFETY: the caller vouches for the arguments.
                unsafe { add(&mut filled, &mut lists, param, param.lists, argument) }?;
            }
            for (result, &view) in description.results.iter().zip(outputs) {
                match result.rank {
                    0 => filled.scalar(0),
                    rank => filled.tensor(result.name, rank, view)?,
                }
            }
            drive(&mut || enter(self.code.entry(), &mut filled))
        })?;
        for (param, argument, start) in params {
            if let (true, 0, Argument::View(view)) = (param.mutable, param.rank, argument) {
                // SAFETY: the caller gave a scalar of this type that can be written.
                unsafe { write_scalar(view, param.dtype, words[start]) };
            }
        }
        let mut results = words.into_iter().skip(end);
        Ok(lengths.into_iter().map(|length| results.by_ref().take(length).collect()).collect())
    }

    fn describe<T>(
        &self,
        environment: &dyn Environment,
        then: impl FnOnce(&Description) -> T,
    ) -> T {
        let calls = self.kernel().externs.iter().zip(&self.extern_params).map(|(name, params)| {
            move |words: &[u64]| {
                let scalars =
                    params.iter().zip(words).map(|(&ty, &bits)| Scalar::from_bits(ty, bits));
                environment.call_extern(name, &scalars.collect::<Vec<_>>()).map_or(0, Scalar::bits)
            }
        });
        let calls: Vec<_> = calls.collect();
        let externs = calls.iter().zip(&self.extern_params);
        then(&Description {
            externs: &externs
                .map(|(call, params)| Extern { arity: params.len(), call })
                .collect::<Vec<_>>(),
            print: &|line| environment.print(line),
            ..self.described.description()
        })
    }
}

/// Adds `argument`, which lies in `depth` more lists.
///
/// # Safety
/// A scalar's view holds a value of the parameter's type.
unsafe fn add(
    words: &mut Arguments,
    lists: &mut Lists,
    param: &Param,
    depth: usize,
    argument: &Argument,
) -> Result<(), Error> {
    match (argument, depth) {
        (Argument::View(view), 0) if param.rank > 0 => words.tensor(&param.name, param.rank, *view),
        (Argument::View(view), 0) => {
            let mut bytes = [0; 8];
            // SAFETY: the view holds a scalar of this type.
            unsafe { view.data.copy_to(bytes.as_mut_ptr(), param.dtype.bytes()) };
            words.scalar(u64::from_le_bytes(bytes));
            Ok(())
        }
        (Argument::List(items), 1..) => {
            let item_words = parameter_words(param.rank, depth - 1);
            // SAFETY: what holds for the list holds for its items.
            words.list(lists, items, item_words, |words, lists, item| unsafe {
                add(words, lists, param, depth - 1, item)
            })
        }
        _ => panic!("`{}` lies in {} lists", param.name, param.lists),
    }
}

/// # Safety
/// `view` holds a scalar of this type, which can be written.
unsafe fn write_scalar(view: &View, dtype: DType, word: u64) {
    // SAFETY: the caller says that the view holds a scalar of this type.
    unsafe { view.data.copy_from(word.to_le_bytes().as_ptr(), dtype.bytes()) };
}
