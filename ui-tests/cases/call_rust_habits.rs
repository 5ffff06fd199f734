tensor_kernel::tensor_kernel! {
    fn f(x: f32[N], k: i32) -> f32[N] { x ** k as f32 }
    fn g(x: f32) -> f32 { x.max(0.0) }
    fn h(x: f32[N]) -> f32 { reduce(x, -INF, max) }
    fn i(n: usize) -> f32[n] { zeros::<f32>([n]) }
}

fn main() {}
