//! Copies of the interpreter's tensors that compiled code can read and write.

use tensor_kernel_abi::DType;
use tensor_kernel_kir::Param;
use tensor_kernel_kir::interpret::{self, Tensor};

use crate::{Argument, View};

/// A tensor in row-major order.
pub(crate) struct Dense {
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<isize>,
    /// Held as words, which are aligned for any element.
    words: Vec<u64>,
    bytes: usize,
}

impl Dense {
    pub fn new(tensor: &Tensor) -> Self {
        let (shape, bytes) = (tensor.shape().to_vec(), tensor.bytes().len());
        let mut strides = vec![1_isize; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].wrapping_mul(shape[axis] as isize);
        }
        let mut words = vec![0_u64; bytes.div_ceil(8)];
        bytemuck::cast_slice_mut(&mut words)[..bytes].copy_from_slice(tensor.bytes());
        Self { dtype: tensor.dtype(), shape, strides, words, bytes }
    }

    pub fn view(&mut self) -> View<'_> {
        View { data: self.words.as_mut_ptr().cast(), shape: &self.shape, strides: &self.strides }
    }
}

/// What is passed for one parameter.
pub(crate) enum Buffer {
    Tensor(Dense),
    List(Vec<Buffer>),
}

impl Buffer {
    pub fn new(param: &Param, argument: &interpret::Argument) -> Self {
        match argument {
            interpret::Argument::Tensor(tensor) => {
                let given = (tensor.dtype(), tensor.shape().len());
                assert_eq!(given, (param.dtype, param.rank), "the type of `{}`", param.name);
                Self::Tensor(Dense::new(tensor))
            }
            interpret::Argument::List(items) => {
                Self::List(items.iter().map(|item| Self::new(param, item)).collect())
            }
        }
    }

    pub fn argument(&mut self) -> Argument<'_> {
        match self {
            Self::Tensor(dense) => Argument::View(dense.view()),
            Self::List(items) => Argument::List(items.iter_mut().map(Self::argument).collect()),
        }
    }

    pub fn tensor(&self) -> Tensor {
        let Self::Tensor(Dense { dtype, shape, words, bytes, .. }) = self else {
            unreachable!("a list is never mutable");
        };
        Tensor::from_bytes(*dtype, shape, bytemuck::cast_slice(words)[..*bytes].to_vec())
    }
}
