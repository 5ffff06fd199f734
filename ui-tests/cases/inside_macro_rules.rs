macro_rules! kernel {
    ($name:ident, $element:ty, $factor:expr) => {
        tensor_kernel::tensor_kernel! {
            fn $name(x: $element[N]) -> $element[N] { x * $factor }
        }
    };
}

kernel!(halve, i32, 0.5);

fn main() {}
