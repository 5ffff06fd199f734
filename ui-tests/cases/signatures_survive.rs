use tensor_kernel::ndarray::{Array1, array};

tensor_kernel::tensor_kernel! {
    fn unparsed(x: f32[N]) -> f32[N] { x + }
    fn mistyped(x: f32[N]) -> f32 { first + second }
}

fn main() {
    let y: Array1<f32> = unparsed(&array![1.0]);
    let _: Result<f32, _> = mistyped::checked(&y);
}
