tensor_kernel::tensor_kernel! {
    fn f(x: f32[M * N]) {}
    fn g(x: f32[_]) {}
}

fn main() {}
