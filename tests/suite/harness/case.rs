//! One kernel body, checked against values computed in Rust.

use ndarray::{ArrayBase, Data, Dimension};
use tensor_kernel_kir::interpret::{Number, Tensor};

use super::{Expected, Subject, Tolerance};

/// `case!("y += x;", x; mut y)`: a kernel with that body, whose parameters are those variables.
macro_rules! case {
    ($body:expr $(, $input:ident)* $(; mut $($lent:ident),+)?) => {
        $crate::harness::Case::new($body)
            $(.with(stringify!($input), &$input, false))*
            $($(.with(stringify!($lent), &$lent, true))+)?
    };
}
pub(crate) use case;

/// Arrays, scalars and tuples of them.
pub trait Values {
    fn tensors(&self) -> Vec<Tensor>;
}

impl<S: Data<Elem: Number>, D: Dimension> Values for ArrayBase<S, D> {
    fn tensors(&self) -> Vec<Tensor> {
        vec![Tensor::from_values(self.shape(), self.iter().copied())]
    }
}

macro_rules! scalar_values {
    ($($type:ty),*) => {$(
        impl Values for $type {
            fn tensors(&self) -> Vec<Tensor> {
                vec![Tensor::from_values(&[], [*self])]
            }
        }
    )*};
}
scalar_values!(bool, i8, u8, i32, i64, u64, f32, f64);

impl<V: Values> Values for &V {
    fn tensors(&self) -> Vec<Tensor> {
        V::tensors(self)
    }
}

impl<A: Values, B: Values> Values for (A, B) {
    fn tensors(&self) -> Vec<Tensor> {
        [self.0.tensors(), self.1.tensors()].concat()
    }
}

impl<A: Values, B: Values, C: Values> Values for (A, B, C) {
    fn tensors(&self) -> Vec<Tensor> {
        [self.0.tensors(), self.1.tensors(), self.2.tensors()].concat()
    }
}

/// A kernel whose signature is derived from its inputs and expected values.
///
/// An axis of length 37 gets the size `N37`, so axes agree exactly where their lengths do. The
/// expected values are the results, followed by the final value of each `&mut` parameter.
pub struct Case {
    body: String,
    params: Vec<(&'static str, bool)>,
    inputs: Vec<Tensor>,
    literal_sizes: bool,
    interpret: bool,
}

impl Case {
    pub fn new(body: impl Into<String>) -> Self {
        Case {
            body: body.into(),
            params: Vec::new(),
            inputs: Vec::new(),
            literal_sizes: false,
            interpret: true,
        }
    }

    pub fn with(mut self, name: &'static str, value: &impl Values, mutable: bool) -> Self {
        self.params.push((name, mutable));
        self.inputs.extend(value.tensors());
        self
    }

    pub fn literal_sizes(mut self) -> Self {
        self.literal_sizes = true;
        self
    }

    /// For work that would take the interpreter too long.
    pub fn compiled_only(mut self) -> Self {
        self.interpret = false;
        self
    }

    #[track_caller]
    pub fn exact(self, expected: impl Values) {
        self.check(expected.tensors(), Tolerance::Exact);
    }

    /// Each float may be off by `error` times its own magnitude or 1, whichever is more.
    #[track_caller]
    pub fn close(self, expected: impl Values, error: f64) {
        self.check(expected.tensors(), Tolerance::Scaled(error));
    }

    #[track_caller]
    fn check(self, expected: Vec<Tensor>, tolerance: Tolerance) {
        let lent = self.params.iter().filter(|(_, mutable)| *mutable).count();
        let source = self.source(&expected[..expected.len() - lent]);
        let subject = Subject::from_text(&source, self.interpret);
        if let Err(problem) = subject.check(&self.inputs, &Expected::Values(expected, tolerance)) {
            panic!("{source}\n{problem}");
        }
    }

    fn source(&self, results: &[Tensor]) -> String {
        let size = |length: usize| match length == 1 || self.literal_sizes {
            true => length.to_string(),
            false => format!("N{length}"),
        };
        let params = self.params.iter().zip(&self.inputs);
        let params: Vec<_> = params
            .map(|((name, mutable), input)| {
                let lent = if *mutable { "&mut " } else { "" };
                format!("{name}: {lent}{}", type_of(input, size))
            })
            .collect();
        let results: Vec<_> = results.iter().map(|r| type_of(r, |_| "_".into())).collect();
        let arrow = match results.as_slice() {
            [] => String::new(),
            [only] => format!("-> {only}"),
            several => format!("-> ({})", several.join(", ")),
        };
        format!("pub fn main({}) {arrow} {{\n{}\n}}", params.join(", "), self.body)
    }
}

fn type_of(tensor: &Tensor, size: impl Fn(usize) -> String) -> String {
    let sizes: Vec<_> = tensor.shape().iter().map(|&length| size(length)).collect();
    match sizes.is_empty() {
        true => tensor.dtype().to_string(),
        false => format!("{}[{}]", tensor.dtype(), sizes.join(", ")),
    }
}
