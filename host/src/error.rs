//! Why a kernel gave no result.

use std::fmt;

use tensor_kernel_abi::FailureKind;

use crate::Description;

/// Why a kernel gave no result. Its text names the kernel, the source line and the values at fault.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: FailureKind,
    kernel: String,
    file: String,
    line: u32,
    message: String,
}

impl Error {
    #[cold]
    pub(crate) fn new(
        kernel: &Description,
        site: usize,
        kind: FailureKind,
        message: String,
    ) -> Self {
        let (site, kernel) = (&kernel.sites[site], kernel.name.to_owned());
        Self(Box::new(Details {
            kind,
            kernel,
            file: site.file.to_owned(),
            line: site.line,
            message,
        }))
    }

    /// An error that belongs to no kernel, and so has no name, file or line.
    #[cold]
    #[doc(hidden)]
    pub fn of_device(kind: FailureKind, message: String) -> Self {
        Self(Box::new(Details {
            kind,
            kernel: String::new(),
            file: String::new(),
            line: 0,
            message,
        }))
    }

    pub(crate) fn saying(mut self, message: String) -> Self {
        self.0.message = message;
        self
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> FailureKind {
        self.0.kind
    }

    /// The name of the kernel that was called. It is empty if the error is a GPU's own.
    pub fn kernel(&self) -> &str {
        &self.0.kernel
    }

    /// The source file of the operation that failed.
    pub fn file(&self) -> &str {
        &self.0.file
    }

    /// The source line of the operation that failed.
    pub fn line(&self) -> u32 {
        self.0.line
    }

    /// What went wrong, without the kernel's name or the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kernel, file, line, message, .. } = &*self.0;
        if kernel.is_empty() {
            return f.write_str(message);
        }
        write!(f, "kernel `{kernel}` failed at {file}:{line}: {message}")
    }
}

/// The same text, since this is what `unwrap` and a failing `main` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
