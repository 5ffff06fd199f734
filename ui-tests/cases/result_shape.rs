tensor_kernel::tensor_kernel! {
    fn f(x: f32[M, N]) -> f32[M, N] { t(x) }
}

fn main() {}
