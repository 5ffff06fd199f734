//! Lays arguments out as the words that a kernel reads.

use tensor_kernel_abi::MAX_SIZE;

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

/// The words of one call, held in an array or a vector `W` and filled in order.
pub struct Arguments<W> {
    pub(crate) words: W,
    filled: usize,
    /// The words of lists, which `words` points into.
    lists: Vec<Vec<u64>>,
    /// Why the kernel must not see these arguments.
    pub(crate) refusal: Option<String>,
}

impl<W: AsMut<[u64]>> Arguments<W> {
    /// Starts on `words`, which has room for every parameter and scalar result.
    #[inline]
    pub fn new(words: W) -> Self {
        Self { words, filled: 0, lists: Vec::new(), refusal: None }
    }

    /// Adds a scalar's bits.
    #[inline]
    pub fn scalar(&mut self, bits: u64) {
        self.words.as_mut()[self.filled] = bits;
        self.filled += 1;
    }

    /// Adds the parameter `name`, which should have `rank` axes.
    #[inline(always)]
    pub fn tensor(&mut self, name: &str, rank: usize, view: View<'_>) {
        let words = &mut self.words.as_mut()[self.filled..][..1 + 2 * rank];
        self.filled += words.len();
        if view.shape.len() != rank || view.shape.iter().any(|&size| size > MAX_SIZE as usize) {
            return refuse(&mut self.refusal, name, rank, view.shape);
        }
        words[0] = view.data.expose_provenance() as u64;
        for axis in 0..rank {
            words[1 + axis] = view.shape[axis] as u64;
            words[1 + rank + axis] = view.strides[axis] as u64;
        }
    }

    /// Adds a list. `add` adds the `item_words` words of one item.
    pub fn list<T>(
        &mut self,
        items: &[T],
        item_words: usize,
        mut add: impl FnMut(&mut Arguments<Vec<u64>>, &T),
    ) {
        let mut list = Arguments::new(vec![0; items.len() * item_words]);
        items.iter().for_each(|item| add(&mut list, item));
        self.scalar(list.words.as_ptr().expose_provenance() as u64);
        self.scalar(items.len() as u64);
        self.lists.push(list.words);
        self.lists.append(&mut list.lists);
        self.refusal = self.refusal.take().or(list.refusal);
    }

    /// A word as the kernel left it: a scalar result, or the final value of a mutable scalar.
    #[inline]
    pub fn word(&mut self, position: usize) -> u64 {
        self.words.as_mut()[position]
    }
}

#[cold]
fn refuse(refusal: &mut Option<String>, name: &str, rank: usize, shape: &[usize]) {
    refusal.get_or_insert(if shape.len() == rank {
        format!("`{name}` has shape {shape:?}, but no axis may be longer than {MAX_SIZE}")
    } else {
        format!("`{name}` has shape {shape:?}, but should have {rank} axes")
    });
}
