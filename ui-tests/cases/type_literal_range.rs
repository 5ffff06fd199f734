tensor_kernel::tensor_kernel! {
    fn f(x: u8[N]) -> u8[N] { x + 256 }
}

fn main() {}
