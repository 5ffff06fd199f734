//! What the macro's output is made of. It is not a public interface.

use ndarray::{Array, ArrayRef, Dimension};
use tensor_kernel_abi::Architecture;
pub use tensor_kernel_abi::{Context, DType, Entry, FailureKind, Piece, Status};
pub use tensor_kernel_host::{Arguments, Description, Extern, Lists, Output, Site, print_line};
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
    pub variants: [Entry; Architecture::HOST.variant_count()],
    pub may_use_vnni: bool,
}

impl Kernel {
    /// # Safety
    /// The arguments are what the kernel takes, made from references that are still live.
    #[inline(always)]
    pub unsafe fn call(&self, arguments: &mut Arguments<'_>) -> Result<(), Error> {
        let entry = self.variants[InstructionSet::chosen().variant(self.may_use_vnni)];
        // SAFETY: the processor runs this variant, and Rust's borrows keep written tensors apart.
        unsafe { tensor_kernel_host::call(entry, arguments) }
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

/// The shape of the tensor that `words` describe.
#[inline(always)]
pub(crate) fn shape_of<D: Dimension>(words: &[u64]) -> D {
    let rank = words.len() / 2;
    let mut shape = D::zeros(rank);
    (0..rank).for_each(|axis| shape[axis] = words[1 + axis] as usize);
    shape
}

/// # Safety
/// `words` are those of a result of `T`s that a successful call allocated. Nothing else takes it.
#[inline(always)]
pub unsafe fn new_array<T: Element, D: Dimension>(words: &[u64]) -> Array<T, D> {
    let shape: D = shape_of(words);
    let count = shape.size();
    // SAFETY: the host allocated `T`s of this shape within ndarray's limits, and the kernel has
    // written them all.
    unsafe {
        let elements = Storage::of_result(words[0], count, size_of::<T>()).into_vec(count);
        Array::from_shape_vec_unchecked(shape, elements)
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
