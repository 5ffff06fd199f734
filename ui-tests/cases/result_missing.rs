tensor_kernel::tensor_kernel! {
    fn f(x: f32) -> f32 { x * 2; }
    fn g(x: f32[N]) { x * 2 }
    fn h(x: f32[N]) -> _ { x }
}

fn main() {}
