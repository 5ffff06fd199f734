tensor_kernel::tensor_kernel! {
    fun f() {}
    fn g() { fn inner() {} }
}

fn main() {}
