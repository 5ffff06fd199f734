tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f32[N] { if x > 0 { x } else { -x } }
    fn g(n: i32) { if n {} }
    fn h(n: i32) { if n = 1 {} }
}

fn main() {}
