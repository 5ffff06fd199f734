tensor_kernel::tensor_kernel! {
    fn f() -> f32 { f32::EPSILOM }
}

fn main() {}
