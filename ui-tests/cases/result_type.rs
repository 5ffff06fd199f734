tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f64[N] { x }
    fn g(x: f32[N]) -> f32[N] { sum(x) }
}

fn main() {}
