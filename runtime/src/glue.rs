//! What the macro's output is made of. It is not a public interface.

use std::marker::PhantomData;

use ndarray::{Array, ArrayRef, Dimension};
pub use tensor_kernel_abi::{Context, DType, Entry, FailureKind, Piece, Status};
pub use tensor_kernel_host::{Arguments, Description, Extern, Output, Site, print_line};
use tensor_kernel_host::{InstructionSet, Storage, View};
pub use tensor_kernel_macros::expand;

use crate::{Element, Error};

unsafe extern "C" {
    /// The body of a kernel that was only checked. Nothing defines it, so a program that was
    /// wrongly left without code does not link.
    pub safe fn tensor_kernel_was_expanded_without_code() -> !;
}

/// A kernel at one choice of its type parameters.
pub struct Kernel {
    pub description: Description<'static>,
    /// Its code for each `InstructionSet`.
    pub variants: [Entry; 3],
}

impl Kernel {
    /// # Safety
    /// The arguments and outputs are what the kernel takes, made from references that are still live.
    #[inline(always)]
    pub unsafe fn call<const WORDS: usize>(
        &self,
        arguments: &mut Arguments<[u64; WORDS]>,
        outputs: &mut [Output<'_>],
    ) -> Result<(), Error> {
        let entry = self.variants[InstructionSet::chosen() as usize];
        // SAFETY: the processor runs this variant, and Rust's borrows keep written tensors apart.
        unsafe { tensor_kernel_host::call(entry, &self.description, arguments, outputs) }
    }
}

#[inline]
pub fn dtype<T: Element>() -> DType {
    T::DTYPE
}

#[inline]
pub fn to_word<T: Element>(value: T) -> u64 {
    value.to_word()
}

#[inline]
pub fn from_word<T: Element>(word: u64) -> T {
    T::from_word(word)
}

#[inline]
pub fn view<T: Element, D: Dimension>(array: &ArrayRef<T, D>) -> View<'_> {
    View { data: array.as_ptr().cast_mut().cast(), shape: array.shape(), strides: array.strides() }
}

#[inline]
pub fn view_mut<T: Element, D: Dimension>(array: &mut ArrayRef<T, D>) -> View<'_> {
    View { data: array.as_mut_ptr().cast(), shape: array.shape(), strides: array.strides() }
}

/// A result that the kernel is yet to allocate and fill.
pub struct NewArray<T, const RANK: usize> {
    shape: [usize; RANK],
    storage: Option<Storage>,
    element: PhantomData<T>,
}

impl<T, const RANK: usize> Default for NewArray<T, RANK> {
    #[inline]
    fn default() -> Self {
        Self { shape: [0; RANK], storage: None, element: PhantomData }
    }
}

impl<T: Element, const RANK: usize> NewArray<T, RANK> {
    #[inline]
    pub fn output(&mut self) -> Output<'_> {
        Output::New { dtype: T::DTYPE, shape: &mut self.shape, storage: &mut self.storage }
    }

    /// # Safety
    /// A kernel was given [`NewArray::output`], and succeeded.
    #[inline]
    pub unsafe fn finish<D: Dimension>(self) -> Array<T, D> {
        let mut shape = D::zeros(RANK);
        (0..RANK).for_each(|axis| shape[axis] = self.shape[axis]);
        let storage = self.storage.expect("a kernel that succeeds has placed its results");
        // SAFETY: the host allocated `T`s of this shape within ndarray's limits, and the kernel has
        // written them all.
        unsafe { Array::from_shape_vec_unchecked(shape, storage.into_vec()) }
    }
}

#[inline]
#[track_caller]
pub fn or_panic<T>(result: Result<T, Error>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
