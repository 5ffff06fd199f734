tensor_kernel::tensor_kernel! {
    fn a(x) { x * x * x * x * x * x * x * x * x }
    fn b(x) { a(a(a(a(a(a(a(a(a(a(a(a(a(a(a(a(a(a(a(a(x)))))))))))))))))))) }
    fn c(x) { b(b(b(b(b(b(b(b(b(b(b(b(b(b(b(b(b(b(b(b(x)))))))))))))))))))) }
    fn d(x) { c(c(c(c(c(c(c(c(c(c(c(c(c(c(c(c(c(c(c(c(x)))))))))))))))))))) }
    fn e(x) { d(d(d(d(d(d(d(d(d(d(d(d(d(d(d(d(d(d(d(d(x)))))))))))))))))))) }
}

fn main() {}
