tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f32 { reduce(x, 0, |a| a, axis = 0) }
    fn g(x: f32[N]) -> f32 { reduce(x, 0, |a, b| a > b, axis = 0) }
}

fn main() {}
