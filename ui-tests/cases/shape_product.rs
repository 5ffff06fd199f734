tensor_kernel::tensor_kernel! {
    fn f(a: f32[M, K], b: f32[N, K]) -> f32[M, N] { a @ b }
}

fn main() {}
