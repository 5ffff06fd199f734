//! What a failed call says, and what it leaves alone.

use std::panic;
use std::sync::{Arc, Mutex};

use tensor_kernel::ndarray::{Array1, Array2, array};
use tensor_kernel::{ErrorKind, tensor_kernel};

const FIRST_LINE: u32 = line!() + 2;
tensor_kernel! {
    fn add_both(a: f32[N], b: f32[N]) -> (f32[N], f32[N]) { (a + b, a - b) }
    fn look_up(table: f32[N], i: i64) -> f32 { table[i] }
    fn ratio(a: i32, b: i32) -> i32 { a / b }
    fn positive(x: f32) { assert(x > 0, "x {must} be \"positive\""); }
    fn accumulate(total: &mut f32[N], x: f32[N]) -> f32[N] { total += x; 2 * x }
    fn square(n: usize) -> f32[n, n] { ones([n, n]) }
    fn median(n: usize) -> i64 { sort(arange(n) * 7 % 5)[n / 2] }
}

#[test]
fn each_failure_names_its_kind_kernel_line_and_values() {
    let (three, four) = (Array1::zeros(3), Array1::zeros(4));
    let cases: [(_, _, _, _, &[&str]); 6] = [
        (
            add_both::checked(&three, &four).err(),
            ErrorKind::Shape,
            "add_both",
            0,
            &["`b`", "3", "4"],
        ),
        (look_up::checked(&three, 17).err(), ErrorKind::Index, "look_up", 1, &["17", "3"]),
        (ratio::checked(1, 0).err(), ErrorKind::Arithmetic, "ratio", 2, &["zero"]),
        (
            positive::checked(-1.0).err(),
            ErrorKind::Assertion,
            "positive",
            3,
            &["x {must} be \"positive\""],
        ),
        (square::checked(1 << 30).err(), ErrorKind::Allocation, "square", 5, &["1073741824"]),
        (median::checked(1 << 46).err(), ErrorKind::Allocation, "median", 6, &["bytes"]),
    ];
    for (error, kind, kernel, line, words) in cases {
        let error = error.unwrap();
        assert_eq!((error.kind(), error.kernel(), error.line()), (kind, kernel, FIRST_LINE + line));
        assert!(words.iter().all(|word| error.message().contains(word)), "{error}");
        let place = format!("kernel `{kernel}` failed at {}:{}: ", file!(), error.line());
        assert!(error.to_string().starts_with(&place), "{error}");
    }
}

#[test]
fn a_wrong_shape_writes_nothing() {
    let x = array![1.0, 2.0, 3.0];
    let (mut fits, mut short) = (Array1::zeros(3), Array1::zeros(2));
    let error = add_both::into(&x, &x, &mut fits, &mut short).unwrap_err();
    assert_eq!(error.message(), "`out_1` has shape [2], but the result has shape [3]");
    assert!(accumulate::into(&mut fits, &x, &mut short).is_err());
    assert!(accumulate::checked(&mut short, &x).is_err());
    assert_eq!((fits, short), (Array1::zeros(3), Array1::zeros(2)));
}

#[test]
fn sizes_past_the_limit_are_refused() {
    let one = array![1.0];
    let error = look_up::checked(&one.broadcast(1 << 60).unwrap(), 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Shape);
    assert!(square::into(usize::MAX, &mut Array2::zeros((1, 1))).is_err());
}

#[test]
fn the_plain_call_panics_at_the_callers_line() {
    let place = Arc::new(Mutex::new(None));
    let (seen, this_thread) = (Arc::clone(&place), std::thread::current().id());
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| match info.location() {
        Some(at) if std::thread::current().id() == this_thread => {
            *seen.lock().unwrap() = Some((at.file().to_owned(), at.line()));
        }
        _ => previous(info),
    }));
    let (result, line) = (panic::catch_unwind(|| ratio(1, 0)), line!());
    let place = place.lock().unwrap().clone();
    assert_eq!(place, Some((file!().to_owned(), line)));
    let text = result.unwrap_err().downcast::<String>().unwrap();
    assert_eq!(*text, ratio::checked(1, 0).unwrap_err().to_string());
}
