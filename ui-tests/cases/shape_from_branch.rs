tensor_kernel::tensor_kernel! {
    fn f(k: i64[N]) -> f32[_] { loop { break zeros([k[0]]); } }
}

fn main() {}
