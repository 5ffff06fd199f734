tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f32[N] { x * (N / 2) }
    fn g(x: f32) -> f32 { x * div(1, 2) }
}

fn main() {}
