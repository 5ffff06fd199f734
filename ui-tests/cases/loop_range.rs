tensor_kernel::tensor_kernel! {
    fn f(n: usize) { for _ in n {} }
    fn g() { for _ in (0..9).step_by(0) {} }
    fn h(x: f32[N]) -> f32 { sum[i in (0..N).step_by(2)](x[i]) }
}

fn main() {}
