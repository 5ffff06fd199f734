tensor_kernel::tensor_kernel! {
    fn scale(x, by = 2) { x * by }
    fn f(x: f32) -> f32 { scale() + scale(x, 1, 2) + scale(x, bu = 1) + scale(x, 1, by = 2) }
}

fn main() {}
