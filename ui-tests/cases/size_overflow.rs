tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f32[_] { zeros([N * 4611686018427387904 * 4]) }
    fn g() -> i64 { 1 / 0 }
}

fn main() {}
