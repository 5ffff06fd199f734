tensor_kernel::tensor_kernel! {
    fn f(x: f32[2, 3]) -> f32[4, 2] { reshape(x, [4, 2]) }
}

fn main() {}
