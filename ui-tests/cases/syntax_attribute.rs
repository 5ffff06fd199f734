tensor_kernel::tensor_kernel! {
    #[contracts]
    fn f() {}
    #[parallel]
    fn g() {}
    fn h() { #[cfg(test)] print("testing"); }
}

fn main() {}
