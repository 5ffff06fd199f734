tensor_kernel::tensor_kernel! {
    fn f() { break; }
    fn g(x: f32[N]) -> f32[N] { [i] => if x[i] < 0 { return x } else { x[i] } }
    fn h() { loop { continue 'outer; } }
}

fn main() {}
