//! Stops the build if MLIR's bindings would, and says what to do.

#[path = "src/lib.rs"]
mod toolchain;

fn main() {
    // A failure is never remembered, and after a success the bindings watch for themselves.
    println!("cargo::rerun-if-changed=build.rs");
    if let Err(explanation) = toolchain::find_mlir() {
        explanation.lines().for_each(|line| println!("cargo::error={line}"));
    }
}
