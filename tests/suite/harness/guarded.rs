//! Strided views between pages that cannot be touched, with a known pattern between their items.

use region::{Allocation, Protection};
use tensor_kernel_jit::View;
use tensor_kernel_kir::DType;
use tensor_kernel_kir::interpret::Tensor;

/// Fills the gaps, and any output before it is written. As a float it is NaN, which spreads.
pub const FILLER: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// Row-major, ending at the upper guard page.
    Standard,
    /// Row-major with a gap after each row, starting at the lower guard page.
    PaddedRows,
    Fortran,
    /// Every stride is negative.
    Reversed,
    /// A gap after each element.
    Spaced,
    /// A zero stride for each axis along which the elements repeat. Only inputs can have this.
    Broadcast,
}

impl Layout {
    pub const ALL: [Layout; 6] = {
        use Layout::*;
        [Standard, PaddedRows, Fortran, Reversed, Spaced, Broadcast]
    };

    fn strides(self, shape: &[usize], repeats: impl Fn(usize) -> bool) -> Vec<isize> {
        let mut fastest_first: Vec<_> = (0..shape.len()).rev().collect();
        if self == Layout::Fortran {
            fastest_first.reverse();
        }
        let mut strides = vec![0; shape.len()];
        let mut stride = match self {
            Layout::Spaced => 2,
            Layout::Reversed => -1,
            _ => 1,
        };
        for axis in fastest_first {
            if self != Layout::Broadcast || !repeats(axis) {
                strides[axis] = stride;
                stride *= shape[axis] as isize + if self == Layout::PaddedRows { 3 } else { 0 };
            }
        }
        strides
    }
}

fn repeats_along(tensor: &Tensor, axis: usize) -> bool {
    let item = tensor.shape()[axis + 1..].iter().product::<usize>() * tensor.dtype().bytes();
    let mut lanes = tensor.bytes().chunks((item * tensor.shape()[axis]).max(1));
    lanes.all(|lane| lane[item..] == lane[..lane.len() - item])
}

pub struct Guarded {
    dtype: DType,
    shape: Vec<usize>,
    /// In elements.
    strides: Vec<isize>,
    pages: Allocation,
    /// Where the first element lies, in bytes past the lower guard page.
    origin: usize,
}

impl Guarded {
    /// Room for a result.
    pub fn blank(dtype: DType, shape: &[usize], layout: Layout) -> Guarded {
        Guarded::allocate(dtype, shape, layout.strides(shape, |_| false), layout)
    }

    pub fn holding(tensor: &Tensor, layout: Layout, mutable: bool) -> Guarded {
        let strides =
            layout.strides(tensor.shape(), |axis| !mutable && repeats_along(tensor, axis));
        let mut view = Guarded::allocate(tensor.dtype(), tensor.shape(), strides, layout);
        let (offsets, length) = view.runs();
        let memory = view.memory();
        for (offset, run) in offsets.into_iter().zip(tensor.bytes().chunks(length)) {
            memory[offset..offset + length].copy_from_slice(run);
        }
        if !mutable {
            // SAFETY: these pages belong to the view, which is only read from now on.
            unsafe { region::protect(memory.as_ptr(), memory.len(), Protection::READ) }.unwrap();
        }
        view
    }

    fn allocate(dtype: DType, shape: &[usize], strides: Vec<isize>, layout: Layout) -> Guarded {
        let steps = shape.iter().zip(&strides);
        let reach: usize =
            steps.map(|(size, stride)| size.saturating_sub(1) * stride.unsigned_abs()).sum();
        let span = if shape.contains(&0) { 0 } else { (reach + 1) * dtype.bytes() };
        let page = region::page::size();
        let usable = span.max(1).next_multiple_of(page);
        let pages = region::alloc(usable + 2 * page, Protection::NONE).unwrap();
        // SAFETY: the range lies inside the new allocation, which nothing else uses.
        unsafe { region::protect(pages.as_ptr::<u8>().add(page), usable, Protection::READ_WRITE) }
            .unwrap();
        let origin = match layout {
            Layout::PaddedRows => 0,
            Layout::Reversed => span.saturating_sub(dtype.bytes()),
            _ => usable - span,
        };
        let mut view = Guarded { dtype, shape: shape.to_vec(), strides, pages, origin };
        let memory = view.memory();
        memory.copy_from_slice(&vec![FILLER; memory.len()]);
        view
    }

    fn memory(&mut self) -> &mut [u8] {
        let (page, length) = (region::page::size(), self.pages.len());
        // SAFETY: all but the first and last page is mapped for writing, and borrowed with `self`.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.pages.as_mut_ptr::<u8>().add(page),
                length - 2 * page,
            )
        }
    }

    pub fn view(&mut self) -> View<'_> {
        let data = self.pages.as_mut_ptr::<u8>().wrapping_add(region::page::size() + self.origin);
        View { data, shape: &self.shape, strides: &self.strides }
    }

    /// Where each run of adjacent elements lies in [`Guarded::memory`], in row-major order, and the
    /// length of one.
    fn runs(&self) -> (Vec<usize>, usize) {
        let (mut axes, mut run) = (self.shape.len(), 1);
        while axes > 0 && self.strides[axes - 1] == run as isize && self.shape[axes - 1] > 0 {
            axes -= 1;
            run *= self.shape[axes];
        }
        let width = self.dtype.bytes();
        let mut offsets = vec![self.origin];
        for (&size, stride) in self.shape[..axes].iter().zip(&self.strides) {
            for mut offset in std::mem::take(&mut offsets) {
                for _ in 0..size {
                    offsets.push(offset);
                    offset = offset.wrapping_add_signed(stride * width as isize);
                }
            }
        }
        (offsets, run * width)
    }

    /// The elements of a mutable view, unless something was written between them.
    pub fn into_tensor(mut self) -> Option<Tensor> {
        let (offsets, length) = self.runs();
        let (memory, mut bytes) = (self.memory(), Vec::new());
        let filler = vec![FILLER; memory.len()];
        for offset in offsets {
            let run = &mut memory[offset..offset + length];
            bytes.extend_from_slice(run);
            run.copy_from_slice(&filler[..length]);
        }
        (*memory == *filler).then(|| Tensor::from_bytes(self.dtype, &self.shape, bytes))
    }
}
