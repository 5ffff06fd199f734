tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f32 { x[0, 0] }
}

fn main() {}
