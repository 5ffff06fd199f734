tensor_kernel::tensor_kernel! {
    use "missing.tk";
}

fn main() {}
