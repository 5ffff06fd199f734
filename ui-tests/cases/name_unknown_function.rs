tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f32[N] { softmx(x) }
    fn g(x: f32[N]) -> f32[N] { clip(x, 0, 1) }
}

fn main() {}
