tensor_kernel::tensor_kernel! {
    fn f(x: f32[N], c: bool) -> f32[N] { if c { x } else { 0.0 } }
    fn g(x: f32, c: bool) -> f32 { if c { x } }
}

fn main() {}
