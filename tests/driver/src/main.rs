//! Runs the kernels of the data files for the test suite, which may be on another kind of machine.
//!
//! A request is a file's name, a kernel's name, a layout and the arguments. The answer is a zero byte,
//! which ends whatever the kernel printed, then the message of an error or else the outputs.
//! `suite/harness/driver.rs` is the other end.

mod wire;

use std::io::{BufRead, Write};

use wire::Wire;

type Run = fn(&str, &mut Wire) -> Result<(), tensor_kernel::Error>;

#[allow(unused, clippy::all, reason = "each call is written alike")]
mod kernels {
    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
}

fn main() -> std::io::Result<()> {
    let mut wire = Wire::new(std::io::stdin().lock());
    while !wire.request.fill_buf()?.is_empty() {
        let (file, kernel) = (wire.text(), wire.text());
        wire.is_turned = wire.word() != 0;
        let (_, run) = kernels::FILES.iter().find(|(name, _)| *name == file).expect(&file);
        let message = run(&kernel, &mut wire).err().map(|error| error.message().to_owned());
        let mut output = std::io::stdout().lock();
        output.write_all(&[0])?;
        for part in [message.unwrap_or_default().into_bytes(), std::mem::take(&mut wire.answer)] {
            output.write_all(&part.len().to_le_bytes())?;
            output.write_all(&part)?;
        }
        output.flush()?;
    }
    Ok(())
}
