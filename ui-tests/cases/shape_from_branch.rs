tensor_kernel::tensor_kernel! {
    fn f(k: i64[N], c: bool) -> f32[_] { if c { zeros([k[0]]) } else { zeros([N]) } }
}

fn main() {}
