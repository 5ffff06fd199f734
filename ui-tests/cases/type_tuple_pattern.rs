tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f32[1] {
        let (values, indices, more) = topk(x, 1);
        values
    }
}

fn main() {}
