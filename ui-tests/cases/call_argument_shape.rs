tensor_kernel::tensor_kernel! {
    fn add3(a: f32[3], b: f32[3]) -> f32[3] { a + b }
    fn f(x: f32[3], y: f32[4]) -> f32[3] { add3(x, y) }
}

fn main() {}
