tensor_kernel::tensor_kernel! {
    fn f(x: f32[N], y: f64[N]) -> f32[N] { x + y }
}

fn main() {}
