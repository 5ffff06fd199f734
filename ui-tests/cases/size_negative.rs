tensor_kernel::tensor_kernel! {
    fn f() -> f32[_] { zeros([2 - 3]) }
    fn g() -> f32[(4 - 5) / 2 + 1] { zeros([1]) }
}

fn main() {}
