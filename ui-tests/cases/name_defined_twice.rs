tensor_kernel::tensor_kernel! {
    fn f() {}
    fn f() {}
    fn g(x: f32, x: f32) {}
}

fn main() {}
