tensor_kernel::tensor_kernel! {
    fn f(x: f32) -> bool { 0.0 < x < 1.0 }
}

fn main() {}
