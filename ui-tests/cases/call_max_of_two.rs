tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f32[N] { max(x, 1) }
}

fn main() {}
