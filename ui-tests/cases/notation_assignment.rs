tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f32[N] {
        let mut total = 0.0;
        [i] => { total += x[i]; total }
    }
}

fn main() {}
