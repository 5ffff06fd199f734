tensor_kernel::tensor_kernel! {
    fn f(x: f32) -> f32 { x + 1.e-5 }
}

fn main() {}
