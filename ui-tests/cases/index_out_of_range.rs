tensor_kernel::tensor_kernel! {
    fn f(x: f32[3]) -> f32 { x[3] }
    fn g(x: f32[3]) -> f32[_] { x[1..5] }
}

fn main() {}
