//! Each file in `cases/` must fail to compile, with the text in its `.stderr` twin.
//!
//! After changing a message, run with `TRYBUILD=overwrite` and read the difference.

#[test]
fn diagnostics() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}
