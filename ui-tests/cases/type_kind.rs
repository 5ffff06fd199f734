tensor_kernel::tensor_kernel! {
    fn f(x: i32[N]) -> i32[N] { exp(x) }
    fn g(x: u32) -> u32 { -x }
    fn h(x: f32) -> f32 { x & 1 }
}

fn main() {}
