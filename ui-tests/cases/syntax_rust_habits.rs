tensor_kernel::tensor_kernel! {
    fn f(x: &f32[N]) {}
    fn g(x: Array1<f32>) {}
    fn h(x: f32) { assert!(x > 0.0); }
    fn i(x: i32) -> i32 { match x { _ => 0 } }
}

fn main() {}
