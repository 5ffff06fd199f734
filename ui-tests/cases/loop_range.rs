tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) { for _ in x {} }
    fn g() { for _ in (0..9).step_by(0) {} }
}

fn main() {}
