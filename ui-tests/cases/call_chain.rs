tensor_kernel::tensor_kernel! {
    fn inner(a, b) { a + b }
    fn outer(a, b) { inner(a, b) * 2 }
    fn f(x: f32[M], y: f32[N]) -> f32[M] { outer(x, y) }
}

fn main() {}
