//! Lays arguments out as the words that a kernel reads.

use tensor_kernel_abi::{FailureKind, MAX_SIZE};

use crate::{Description, Error};

/// Where a tensor's elements lie.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    /// The element whose indices are all zero.
    pub data: *mut u8,
    /// The length of each axis.
    pub shape: &'a [usize],
    /// How many elements lie between neighbours along each axis.
    pub strides: &'a [isize],
}

/// The words of one call, filled in order: the parameters, then all the results or none. The kernel
/// allocates the results if there are none.
///
/// It owns nothing, so in an optimised caller it never reaches memory.
pub struct Arguments<'a> {
    pub(crate) kernel: &'a Description<'a>,
    pub(crate) words: &'a mut [u64],
    pub(crate) filled: usize,
}

/// Keeps the words of a call's lists, which its own words point into.
#[derive(Default)]
pub struct Lists(Vec<Vec<u64>>);

impl<'a> Arguments<'a> {
    /// Starts on `words`, which are zero and have room for every parameter and result.
    #[inline(always)]
    pub fn new(kernel: &'a Description<'a>, words: &'a mut [u64]) -> Self {
        Self { kernel, words, filled: 0 }
    }

    /// The same words, for another kernel whose parameters and results are laid out alike.
    #[inline(always)]
    pub fn for_kernel<'b>(&'b mut self, kernel: &'b Description<'b>) -> Arguments<'b> {
        Arguments { kernel, words: self.words, filled: self.filled }
    }

    /// The words, as a call has left them.
    #[inline(always)]
    pub fn words(&self) -> &[u64] {
        self.words
    }

    /// Adds a scalar's bits.
    #[inline(always)]
    pub fn scalar(&mut self, bits: u64) {
        self.words[self.filled] = bits;
        self.filled += 1;
    }

    /// Adds the tensor `name`, which should have `rank` axes.
    #[inline(always)]
    pub fn tensor(&mut self, name: &str, rank: usize, view: View<'_>) -> Result<(), Error> {
        if view.shape.len() != rank || view.shape.iter().any(|&size| size > MAX_SIZE as usize) {
            return Err(refusal(self.kernel, name, rank, view.shape));
        }
        let words = &mut self.words[self.filled..][..1 + 2 * rank];
        self.filled += words.len();
        words[0] = view.data.expose_provenance() as u64;
        for axis in 0..rank {
            words[1 + axis] = view.shape[axis] as u64;
            words[1 + rank + axis] = view.strides[axis] as u64;
        }
        Ok(())
    }

    /// Adds a list, which lasts as long as `lists`. `add` adds the `item_words` words of one item.
    pub fn list<T>(
        &mut self,
        lists: &mut Lists,
        items: &[T],
        item_words: usize,
        mut add: impl FnMut(&mut Arguments<'_>, &mut Lists, &T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut words = vec![0; items.len() * item_words];
        let mut list = Arguments::new(self.kernel, &mut words);
        items.iter().try_for_each(|item| add(&mut list, lists, item))?;
        self.scalar(words.as_ptr().expose_provenance() as u64);
        self.scalar(items.len() as u64);
        lists.0.push(words);
        Ok(())
    }
}

#[cold]
fn refusal(kernel: &Description<'_>, name: &str, rank: usize, shape: &[usize]) -> Error {
    let message = if shape.len() == rank {
        format!("`{name}` has shape {shape:?}, but no axis may be longer than {MAX_SIZE}")
    } else {
        format!("`{name}` has shape {shape:?}, but should have {rank} axes")
    };
    Error::new(kernel, 0, FailureKind::Shape, message)
}
