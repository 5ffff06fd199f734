tensor_kernel::tensor_kernel! {
    fn f(x: f32[M, N], y: f32[M]) -> f32[M, N] { x + y }
}

fn main() {}
