//! Copies of the interpreter's tensors that compiled code can read and write.

use tensor_kernel_abi::DType;
use tensor_kernel_kir::Param;
use tensor_kernel_kir::interpret::{self, Tensor};

use crate::{Argument, View};

pub(crate) enum Buffer {
    Tensor {
        dtype: DType,
        shape: Vec<usize>,
        strides: Vec<isize>,
        /// Held as words, which are aligned for any element.
        words: Vec<u64>,
        bytes: usize,
    },
    List(Vec<Buffer>),
}

impl Buffer {
    pub fn new(param: &Param, argument: &interpret::Argument) -> Self {
        let tensor = match argument {
            interpret::Argument::Tensor(tensor) => tensor,
            interpret::Argument::List(items) => {
                return Self::List(items.iter().map(|item| Self::new(param, item)).collect());
            }
        };
        let (dtype, shape, bytes) = (tensor.dtype(), tensor.shape().to_vec(), tensor.bytes());
        assert_eq!(
            (dtype, shape.len()),
            (param.dtype, param.rank),
            "the type of `{}`",
            param.name
        );
        let mut strides = vec![1_isize; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].wrapping_mul(shape[axis] as isize);
        }
        let mut words = vec![0_u64; bytes.len().div_ceil(8)];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Self::Tensor {
            dtype,
            shape,
            strides,
            words,
            bytes: bytes.len(),
        }
    }

    pub fn argument(&mut self) -> Argument<'_> {
        match self {
            Self::Tensor {
                shape,
                strides,
                words,
                ..
            } => Argument::View(View {
                data: words.as_mut_ptr().cast(),
                shape,
                strides,
            }),
            Self::List(items) => Argument::List(items.iter_mut().map(Self::argument).collect()),
        }
    }

    pub fn tensor(&self) -> Tensor {
        let Self::Tensor {
            dtype,
            shape,
            words,
            bytes,
            ..
        } = self
        else {
            unreachable!("a list is never mutable");
        };
        Tensor::from_bytes(
            *dtype,
            shape,
            bytemuck::cast_slice(words)[..*bytes].to_vec(),
        )
    }
}
