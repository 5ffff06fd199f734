tensor_kernel::tensor_kernel! {
    fn f(x: f32[N], y: f64[N]) -> f32[N] { x + y }
    fn g(x: i32[N], y: i64) -> i64 { searchsorted(x, y) }
}

fn main() {}
