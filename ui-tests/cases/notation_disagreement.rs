tensor_kernel::tensor_kernel! {
    fn f(a: f32[M], b: f32[N]) -> f32 { sum[k](a[k] * b[k]) }
}

fn main() {}
