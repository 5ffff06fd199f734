//! Compiles the kernels that the arguments name as the macro would, with no cache. Prints one line for
//! each: its name, the seconds taken and the bytes of code, between tabs.

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use tensor_kernel_compiler::{TARGETS, Tuning, compile_all};

fn main() -> Result<(), Box<dyn Error>> {
    let names: Vec<_> = std::env::args().skip(1).collect();
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("../kernels").read_dir()? {
        let program = tensor_kernel_frontend::compile_file(&file?.path());
        for kernel in program.kernels.iter().filter(|kernel| names.contains(&kernel.name.text)) {
            let start = Instant::now();
            let kir = &kernel.instances[0].kir;
            let code = compile_all(&[kir], &TARGETS, &Tuning::default(), None).remove(0)?;
            let bytes: usize = code.iter().map(Vec::len).sum();
            println!("{}\t{:e}\t{bytes}", kernel.name.text, start.elapsed().as_secs_f64());
        }
    }
    Ok(())
}
