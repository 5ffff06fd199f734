//! Values in a pipe. Text is its length and its bytes, and a tensor is its rank, its sizes and a word
//! for each element. Words have 64 bits, and are little-endian.

use std::io::{Read, StdinLock};

use tensor_kernel::ndarray::{Array, ArrayD, Axis, Dimension, arr0};
use tensor_kernel::{Element, glue};

pub struct Wire {
    pub request: StdinLock<'static>,
    pub answer: Vec<u8>,
    /// Whether arrays are passed in Fortran order and back to front.
    pub is_turned: bool,
}

impl Wire {
    pub fn new(request: StdinLock<'static>) -> Wire {
        Wire { request, answer: Vec::new(), is_turned: false }
    }

    pub fn word(&mut self) -> u64 {
        let mut bytes = [0; 8];
        self.request.read_exact(&mut bytes).unwrap();
        u64::from_le_bytes(bytes)
    }

    pub fn text(&mut self) -> String {
        let mut bytes = vec![0; self.word() as usize];
        self.request.read_exact(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    fn tensor<T: Element>(&mut self) -> ArrayD<T> {
        let shape: Vec<_> = (0..self.word()).map(|_| self.word() as usize).collect();
        let mut array = ArrayD::from_shape_simple_fn(shape, || glue::from_word(self.word()));
        if self.is_turned && array.ndim() > 0 {
            array.invert_axis(Axis(0));
            array = array.t().as_standard_layout().into_owned().reversed_axes();
            array.invert_axis(Axis(0));
        }
        array
    }

    pub fn scalar<T: Element>(&mut self) -> T {
        self.array().into_scalar()
    }

    pub fn array<T: Element, D: Dimension>(&mut self) -> Array<T, D> {
        self.tensor().into_dimensionality().unwrap()
    }

    fn send<T: Element>(&mut self, array: ArrayD<T>) {
        let sizes = std::iter::once(array.ndim()).chain(array.shape().iter().copied());
        let words = sizes.map(|size| size as u64).chain(array.iter().map(|&x| glue::to_word(x)));
        words.for_each(|word| self.answer.extend_from_slice(&word.to_le_bytes()));
    }
}

/// What a kernel can return.
pub trait Sent {
    fn send(self, wire: &mut Wire);
}

impl<T: Element, D: Dimension> Sent for Array<T, D> {
    fn send(self, wire: &mut Wire) {
        wire.send(self.into_dyn());
    }
}

macro_rules! scalars {
    ($($type:ty)*) => {$(
        impl Sent for $type {
            fn send(self, wire: &mut Wire) {
                arr0(self).send(wire);
            }
        }
    )*};
}
scalars!(bool i8 i16 i32 i64 u8 u16 u32 u64 usize f32 f64);
scalars!(tensor_kernel::half::f16 tensor_kernel::half::bf16);

impl Sent for () {
    fn send(self, _: &mut Wire) {}
}

macro_rules! tuples {
    () => {};
    ($first:ident $First:ident $($item:ident $Item:ident)*) => {
        impl<$First: Sent, $($Item: Sent),*> Sent for ($First, $($Item),*) {
            fn send(self, wire: &mut Wire) {
                let ($first, $($item),*) = self;
                $first.send(wire);
                $($item.send(wire);)*
            }
        }
        tuples!($($item $Item)*);
    };
}
tuples!(a A b B c C d D e E f F g G h H i I j J k K l L);
