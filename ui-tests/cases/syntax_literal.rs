tensor_kernel::tensor_kernel! {
    fn f() -> f32 { 1.0f33 }
    fn g() -> f64 { 1e999 }
    fn h() -> u64 { 18446744073709551616 }
    fn i() -> f32 { .5 }
    fn j() -> f32 { f32::consts::PI }
}

fn main() {}
