tensor_kernel::tensor_kernel! {
    fn f(x: f32[N], k: i64) -> f32[_] { x[..;k] }
    fn g(x: f32[N]) -> f32[_] { x[..;0] }
}

fn main() {}
