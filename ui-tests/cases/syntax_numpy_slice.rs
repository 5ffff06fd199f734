tensor_kernel::tensor_kernel! {
    fn f(x: f32[M, N]) -> f32[M] { x[:, 0] }
    fn g(x: f32[N]) -> f32[2] { x[0:2] }
    fn h(x: f32[M, N]) -> f32[M] { x[..., 0] }
}

fn main() {}
