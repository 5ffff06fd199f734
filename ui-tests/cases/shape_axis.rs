tensor_kernel::tensor_kernel! {
    fn f(x: f32[M, N]) -> f32[M] { sum(x, axis = 2) }
    fn g(x: f32[M, N], k: i64) -> f32[M] { sum(x, axis = k) }
    fn h(x: f32[M, N]) -> i64 { argmax(x) }
}

fn main() {}
