//! What the host needs to know of a kernel, worked out once so that calls are cheap.

use tensor_kernel_abi::Piece;
use tensor_kernel_host::{Description, Output, Site, print_line};
use tensor_kernel_kir::Kernel;

/// A kernel, and tables that borrow from it. Their `'static` stands for as long as this lives.
pub(crate) struct Described {
    results: Vec<Output<'static>>,
    sites: Vec<Site<'static>>,
    _messages: Vec<Vec<Piece<&'static str>>>,
    kernel: Kernel,
}

/// # Safety
/// The result is not used once what it refers to has been changed, moved or freed.
unsafe fn lasting<T: ?Sized>(borrowed: &T) -> &'static T {
    // SAFETY: the caller vouches for every use.
    unsafe { &*std::ptr::from_ref(borrowed) }
}

impl Described {
    pub fn new(kernel: Kernel) -> Self {
        let results = kernel.results().iter().map(|&result| kernel.ty(result));
        let results = results.map(|ty| Output { name: "out", dtype: ty.dtype, rank: ty.rank() });
        let (mut sites, mut messages) = (Vec::new(), Vec::new());
        for site in &kernel.sites {
            // SAFETY: these lie on the heap, and belong to fields that never change and are dropped
            // after those that refer to them. `description` lends them for no longer than `self`.
            unsafe {
                let pieces = site.message.iter().map(|piece| match *piece {
                    Piece::Text(ref text) => Piece::Text(lasting(text.as_str())),
                    Piece::Value { dtype, rank } => Piece::Value { dtype, rank },
                });
                let pieces: Vec<_> = pieces.collect();
                let (file, message) = (lasting(site.file.as_str()), lasting(pieces.as_slice()));
                sites.push(Site { file, line: site.line, kind: site.kind, message });
                messages.push(pieces);
            }
        }
        Described { results: results.collect(), sites, _messages: messages, kernel }
    }

    #[inline]
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// It has no externs, and prints to standard output.
    #[inline]
    pub fn description(&self) -> Description<'_> {
        let Described { results, sites, kernel, .. } = self;
        Description { name: &kernel.name, results, sites, externs: &[], print: &print_line }
    }
}
