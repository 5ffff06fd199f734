//! Allocates a kernel's results.

use tensor_kernel_abi::{FailureKind, parameter_words};

use crate::{Output, Storage};

impl Output<'_> {
    /// How many words of a call describe it.
    pub fn words(&self) -> usize {
        parameter_words(self.rank, 0)
    }

    /// Fills in `words` with a new array of these `sizes`, unless they hold an array of the caller's.
    #[inline(always)]
    pub(crate) fn allocate(&self, (words, sizes): (&mut [u64], &[u64])) -> Option<()> {
        let count = self.lay_out(words, sizes)?;
        words[0] = Storage::for_result(count, self.dtype.bytes())?.into_address();
        Some(())
    }

    /// Does all of [`Output::allocate`] but the address, and gives the number of elements. As in
    /// ndarray, the sizes other than zero must multiply to an `isize`.
    #[inline(always)]
    pub(crate) fn lay_out(&self, words: &mut [u64], sizes: &[u64]) -> Option<usize> {
        let (_, rest) = words.split_first_mut().filter(|(address, _)| **address == 0)?;
        let (shape, strides) = rest.split_at_mut(sizes.len());
        let (mut span, mut count) = (1_i64, 1_usize);
        for ((length, stride), &size) in shape.iter_mut().zip(strides).zip(sizes).rev() {
            (*length, *stride) = (size, span as u64);
            span = span.checked_mul(size.max(1).try_into().ok()?)?;
            count *= size as usize;
        }
        Some(count)
    }

    /// Why [`Output::allocate`] did not.
    #[cold]
    pub(crate) fn refusal(&self, words: &[u64], sizes: &[u64]) -> (FailureKind, String) {
        let Self { name, dtype, rank } = self;
        if words[0] == 0 {
            let message = format!("cannot allocate a result of type {dtype}{sizes:?}");
            return (FailureKind::Allocation, message);
        }
        let given = &words[1..=*rank];
        (
            FailureKind::Shape,
            format!("`{name}` has shape {given:?}, but the result has shape {sizes:?}"),
        )
    }
}

/// Frees the results that a failed call had allocated.
///
/// # Safety
/// `words` are those of `results`, and held no address before the call.
pub(crate) unsafe fn discard(results: &[Output<'_>], mut words: &[u64]) {
    for result in results {
        if result.rank > 0 && words[0] != 0 {
            let count = words[1..=result.rank].iter().product::<u64>() as usize;
            // SAFETY: the call allocated this result, and gives it to nobody.
            drop(unsafe { Storage::of_result(words[0], count, result.dtype.bytes()) });
        }
        words = &words[result.words()..];
    }
}
