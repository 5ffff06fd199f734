tensor_kernel::tensor_kernel! {
    fn f(x: f32) -> f32 {
        let y = x
        y
    }
}

fn main() {}
