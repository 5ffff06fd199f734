tensor_kernel::tensor_kernel! {
    fn f(x: i32) -> f32 { x as f32 ** 2 }
}

fn main() {}
