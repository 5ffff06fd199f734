tensor_kernel::tensor_kernel! {
    fn f(x: u8[N]) -> u8 { sum(x) }
    fn g(x: f32[N]) -> i32 { sum(x > 0) }
}

fn main() {}
