//! The text of messages and of tensors.

use std::slice;

use tensor_kernel_abi::{DType, Scalar, parameter_words, render};

use crate::Site;

/// Writes a line to standard output, where the test harness can capture it.
pub fn print_line(line: &str) {
    println!("{line}");
}

/// A tensor as nested lists, with each row on a line. `element` takes an index for each axis.
pub fn tensor_text(shape: &[usize], element: &dyn Fn(&[usize]) -> Scalar) -> String {
    /// A larger tensor shows only the ends of each axis.
    const SHOWN_IN_FULL: usize = 1000;
    const SHOWN_AT_EACH_END: usize = 3;

    fn nested(
        shape: &[usize],
        at: &[usize],
        ends: usize,
        element: &dyn Fn(&[usize]) -> Scalar,
    ) -> String {
        let Some(&size) = shape.get(at.len()) else {
            return element(at).to_string();
        };
        let item = |index| nested(shape, &[at, &[index]].concat(), ends, element);
        let items: Vec<_> = if size.saturating_sub(ends) <= ends {
            (0..size).map(item).collect()
        } else {
            let (first, last) = ((0..ends).map(item), (size - ends..size).map(item));
            first.chain(["...".to_owned()]).chain(last).collect()
        };
        let is_row = at.len() + 1 == shape.len();
        let gap = if is_row { ", ".to_owned() } else { format!(",\n {}", " ".repeat(at.len())) };
        format!("[{}]", items.join(&gap))
    }

    let count = shape.iter().fold(1_usize, |count, &size| count.saturating_mul(size.max(1)));
    let ends = if count <= SHOWN_IN_FULL { count } else { SHOWN_AT_EACH_END };
    nested(shape, &[], ends, element)
}

/// # Safety
/// `values` holds the message's values, laid out as arguments are.
pub(crate) unsafe fn message(site: &Site<'_>, mut values: *const u64) -> String {
    render(site.message, |dtype, rank| {
        // SAFETY: the caller vouches for these words, and for the tensor that they describe.
        unsafe {
            let words = slice::from_raw_parts(values, parameter_words(rank, 0));
            values = values.add(words.len());
            value_text(dtype, rank, words)
        }
    })
}

/// # Safety
/// `words` describes a scalar, or a tensor that can be read.
unsafe fn value_text(dtype: DType, rank: usize, words: &[u64]) -> String {
    if rank == 0 {
        return Scalar::from_bits(dtype, words[0]).to_string();
    }
    let data = std::ptr::with_exposed_provenance::<u8>(words[0] as usize);
    let (sizes, strides) = words[1..].split_at(rank);
    let shape: Vec<_> = sizes.iter().map(|&size| size as usize).collect();
    tensor_text(&shape, &|indices| {
        let steps =
            indices.iter().zip(strides).map(|(&index, &stride)| index as isize * stride as isize);
        let offset = steps.sum::<isize>() * dtype.bytes() as isize;
        let mut bytes = [0; 8];
        // SAFETY: the indices are in range, so this is one of the tensor's elements.
        unsafe { data.offset(offset).copy_to(bytes.as_mut_ptr(), dtype.bytes()) };
        Scalar::from_bits(dtype, u64::from_le_bytes(bytes))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tensors_are_nested_lists_and_large_ones_show_their_ends() {
        let text = |shape| tensor_text(shape, &|at| Scalar::from(at.iter().sum::<usize>() as i64));
        assert_eq!(text(&[]), "0");
        assert_eq!(text(&[0]), "[]");
        assert_eq!(text(&[2, 3]), "[[0, 1, 2],\n [1, 2, 3]]");
        assert_eq!(text(&[2000]), "[0, 1, 2, ..., 1997, 1998, 1999]");
    }
}
