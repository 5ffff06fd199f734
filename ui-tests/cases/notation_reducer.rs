tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f32 { summ[i](x[i]) }
    fn g(x: f32[M, N]) -> i64 { argmax[i, j](x[i, j]) }
}

fn main() {}
