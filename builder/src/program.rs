//! A whole program, before and after it is checked.

use std::fmt;
use std::path::Path;

use tensor_kernel_frontend as frontend;

use crate::text::{Text, text};
use crate::{CompileError, Expr, Function};

/// What errors call the program's source.
const FILE: &str = "<builder>";

/// Functions and constants, in any order. It displays as the source that errors refer to.
#[derive(Clone, Debug, Default)]
pub struct Program(Text);

impl Program {
    /// A program with nothing in it.
    pub fn new() -> Program {
        Program::default()
    }

    /// Defines a function. What `define` gives, an expression or `()`, is its result.
    pub fn function<E: Into<Expr>>(
        &mut self,
        name: &str,
        define: impl FnOnce(&mut Function) -> E,
    ) -> &mut Program {
        let mut function = Function::default();
        let value = define(&mut function).into();
        self.0.push(text!(function.finish(name, value), "\n"));
        self
    }

    /// `const name = value;`
    pub fn constant(&mut self, name: &str, value: impl Into<Expr>) -> Expr {
        self.0.push(text!("const ", Text::name(name), " = ", value.into().text, ";\n"));
        Expr::atom(Text::name(name))
    }

    /// Adds items that are written in the language. A `use` among them reads a file, starting from
    /// the working directory.
    pub fn source(&mut self, items: &str) -> &mut Program {
        // On their own first, so that an unclosed bracket or comment cannot swallow what follows.
        let syntax = CompileError::of(&frontend::print_text(Path::new(FILE), items).1);
        self.0.push(Text(syntax.map(|()| format!("{}\n", items.trim_start_matches('\u{feff}')))));
        self
    }

    /// Checks the program as the macro would.
    ///
    /// # Errors
    ///
    /// The first mistake in a name, a type or some source; or else all that the checker finds.
    pub fn check(&self) -> Result<Checked, CompileError> {
        let program =
            frontend::compile_text(Path::new(FILE), self.0.0.as_ref().map_err(Clone::clone)?);
        CompileError::of(&program).map(|()| Checked(program))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A program that has no errors.
#[derive(Debug)]
pub struct Checked(frontend::Program);

impl Checked {
    /// The names of its kernels.
    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        self.0.kernels.iter().map(|kernel| &*kernel.name.text)
    }

    /// The text of each warning.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.diagnostics.iter().map(|warning| warning.render(&self.0.sources, false))
    }

    /// A kernel's intermediate form, as text, for each choice of its type parameters.
    ///
    /// # Errors
    ///
    /// If there is no kernel of that name.
    pub fn kir(&self, kernel: &str) -> Result<String, CompileError> {
        Ok(self.kernel(kernel)?.instances.iter().map(|instance| instance.kir.to_string()).collect())
    }

    #[doc(hidden)]
    pub fn kernel(&self, name: &str) -> Result<&frontend::Kernel, CompileError> {
        self.0.kernel(name).ok_or_else(|| {
            let kernels = Vec::from_iter(self.kernels());
            CompileError::new(format_args!(
                "`{name}` is not among the kernels {kernels:?}; a kernel gives each parameter a type"
            ))
        })
    }
}
