//! Kernels for C: an object file of their code, and a header that calls it.

mod header;

use std::collections::HashSet;

use anyhow::{Result, ensure};
use object::write::{Object, StandardSection, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, SectionKind, SymbolFlags, SymbolKind, SymbolScope,
};
use tensor_kernel_abi::CODE_ALIGNMENT;
use tensor_kernel_compiler::{Cache, TARGETS, Tuning, compile_all};
use tensor_kernel_frontend::{Instance, Kernel};
use tensor_kernel_kir as kir;

pub use self::header::header;

/// One instance of a kernel, which C can call.
pub struct Function<'a> {
    name: String,
    signature: &'a str,
    kir: &'a kir::Kernel,
}

impl<'a> Function<'a> {
    pub fn new(kernel: &'a Kernel, Instance { choices, kir }: &'a Instance) -> Result<Self> {
        let name = &kernel.name.text;
        for (is_used, what) in [
            (!kir.externs.is_empty(), "calls an `extern` function"),
            (kir.sites.iter().any(|site| site.kind.is_none()), "prints"),
            (kir.params.iter().any(|param| param.lists > 0), "takes a list of structs"),
        ] {
            ensure!(
                !is_used,
                "C cannot call `{name}`, since it {what}; choose another with --kernel"
            );
        }
        let types: String = choices.iter().map(|choice| format!("_{choice}")).collect();
        Ok(Self { name: format!("tk_{name}{types}"), signature: &kernel.signature, kir })
    }

    fn symbol(&self, variant: usize) -> String {
        format!("{}__variant_{variant}", self.name)
    }
}

/// An ELF object with a symbol for each variant of each function.
pub fn code(functions: &[Function], tuning: &Tuning) -> Result<Vec<u8>> {
    let mut names = HashSet::new();
    for Function { name, .. } in functions {
        ensure!(names.insert(name), "two kernels would be `{name}` in C; choose one with --kernel");
    }
    let kernels: Vec<_> = functions.iter().map(|function| function.kir).collect();
    let compiled = compile_all(&kernels, &TARGETS, tuning, Cache::from_environment().as_ref());

    let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    // Without this note, a linker takes the code to need an executable stack.
    object.add_section(Vec::new(), b".note.GNU-stack".to_vec(), SectionKind::Other);
    let text = object.section_id(StandardSection::Text);
    for (function, variants) in functions.iter().zip(compiled) {
        for (variant, bytes) in variants?.iter().enumerate() {
            let symbol = object.add_symbol(Symbol {
                name: function.symbol(variant).into_bytes(),
                value: 0,
                size: 0,
                kind: SymbolKind::Text,
                scope: SymbolScope::Dynamic,
                weak: false,
                section: SymbolSection::Undefined,
                flags: SymbolFlags::None,
            });
            object.add_symbol_data(symbol, text, bytes, CODE_ALIGNMENT as u64);
        }
    }
    Ok(object.write()?)
}
