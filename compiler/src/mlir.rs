//! Loops to MLIR, and MLIR to LLVM IR.

mod arithmetic;
mod builder;
mod cast;
mod dot;
mod function;
mod memory;
mod nvvm;
mod x86;

use std::cell::RefCell;
use std::rc::Rc;

use melior::Context;
use melior::dialect::{DialectHandle, llvm};
use melior::ir::attribute::{DenseElementsAttribute, StringAttribute, TypeAttribute};
use melior::ir::operation::{OperationBuilder, OperationLike};
use melior::ir::r#type::RankedTensorType;
use melior::ir::{Attribute, BlockLike, Location, Module, Region};
use melior::pass::{PassManager, conversion};
use tensor_kernel_abi::CODE_ALIGNMENT;
use tensor_kernel_plan::Target;
use tensor_kernel_plan::loops::{DType, Function, Program};

use self::builder::{
    Builder, integer_attribute, mlir_type, operation, parsed_attribute, scalar_type,
};
use crate::Fault;

pub(crate) fn function_name(number: usize) -> String {
    if number == 0 { "entry".into() } else { format!("function{number}") }
}

fn table_name(number: usize) -> String {
    format!("table{number}")
}

/// An MLIR context and the errors that it has reported.
pub(crate) struct Mlir {
    context: Context,
    errors: Rc<RefCell<Vec<String>>>,
}

impl Mlir {
    pub fn new() -> Self {
        let context = Context::new_with_threading(false);
        // SAFETY: these give the handles of dialects that are linked in.
        let [math, nvvm, vector] = unsafe {
            [
                mlir_sys::mlirGetDialectHandle__math__(),
                mlir_sys::mlirGetDialectHandle__nvvm__(),
                mlir_sys::mlirGetDialectHandle__vector__(),
            ]
            .map(|handle| DialectHandle::from_raw(handle))
        };
        for dialect in
            [DialectHandle::arith(), DialectHandle::cf(), DialectHandle::llvm(), math, nvvm, vector]
        {
            dialect.load_dialect(&context);
        }
        melior::utility::register_all_llvm_translations(&context);
        let errors = Rc::new(RefCell::new(Vec::new()));
        let reported = Rc::clone(&errors);
        context.attach_diagnostic_handler(move |diagnostic| {
            reported.borrow_mut().push(diagnostic.to_string());
            true
        });
        Self { context, errors }
    }

    fn fault(&self, step: &str) -> Fault {
        Fault::new(format_args!("MLIR could not {step}: {}", self.errors.take().join("; ")))
    }

    /// The program as a verified module.
    pub fn module(&self, program: &Program, target: Target) -> Result<Module<'_>, Fault> {
        let functions = program.functions.iter().enumerate();
        let functions = functions.map(|(number, function)| self.function(number, function, target));
        let tables = program.tables.iter().enumerate();
        self.verified(functions.chain(tables.map(|(number, bytes)| self.table(number, bytes, 0))))
    }

    fn verified<'c>(
        &'c self,
        items: impl Iterator<Item = OperationBuilder<'c>>,
    ) -> Result<Module<'c>, Fault> {
        let module = Module::new(Location::unknown(&self.context));
        for item in items {
            module.body().append_operation(item.build().map_err(Fault::new)?);
        }
        if !module.as_operation().verify() {
            return Err(self.fault("verify the kernel"));
        }
        Ok(module)
    }

    fn symbol(&self, name: &str, linkage: &str) -> [(&'static str, Attribute<'_>); 2] {
        [
            ("sym_name", StringAttribute::new(&self.context, name).into()),
            ("linkage", parsed_attribute(&self.context, &format!("#llvm.linkage<{linkage}>"))),
        ]
    }

    fn function(&self, number: usize, function: &Function, target: Target) -> OperationBuilder<'_> {
        let context = &self.context;
        let params = function.body.params.iter().map(|var| function.types[var.0 as usize]);
        let params: Vec<_> = params.map(|ty| mlir_type(context, ty)).collect();
        let ty =
            llvm::r#type::function(mlir_type(context, scalar_type(DType::U32)), &params, false);
        let linkage = if number == 0 { "external" } else { "internal" };
        let mut attributes = self.symbol(&function_name(number), linkage).to_vec();
        attributes.push(("function_type", TypeAttribute::new(ty).into()));
        let body = function::body(Builder::new(context, target), function).finish();
        operation(context, "llvm.func", &attributes).add_regions([body])
    }

    fn table(&self, number: usize, bytes: &[u8], space: u32) -> OperationBuilder<'_> {
        let context = &self.context;
        let bytes = if bytes.is_empty() { &[0] } else { bytes };
        let byte = mlir_type(context, scalar_type(DType::U8));
        let shape = RankedTensorType::new(&[bytes.len() as u64], byte, None).into();
        let ty = llvm::r#type::array(byte, bytes.len() as u32);
        let mut attributes = self.symbol(&table_name(number), "internal").to_vec();
        attributes.extend([
            ("global_type", TypeAttribute::new(ty).into()),
            ("addr_space", integer_attribute(context, 32, space.into())),
            ("constant", Attribute::unit(context)),
            ("value", DenseElementsAttribute::raw_buffer(shape, bytes).into()),
            ("alignment", integer_attribute(context, 64, CODE_ALIGNMENT as i64)),
        ]);
        operation(context, "llvm.mlir.global", &attributes).add_regions([Region::new()])
    }

    /// Converts `module` to the LLVM dialect, and translates that.
    pub fn translate<'l>(
        &self,
        mut module: Module<'_>,
        llvm: &'l inkwell::context::Context,
    ) -> Result<inkwell::module::Module<'l>, Fault> {
        let passes = PassManager::new(&self.context);
        // The input was verified, and LLVM verifies the output.
        passes.enable_verifier(false);
        passes.add_pass(conversion::create_vector_to_llvm());
        passes.add_pass(conversion::create_math_to_llvm());
        passes.add_pass(conversion::create_arith_to_llvm());
        passes.add_pass(conversion::create_control_flow_to_llvm());
        passes.add_pass(conversion::create_ub_to_llvm());
        passes.run(&mut module).map_err(|_| self.fault("convert the kernel"))?;

        let operation = module.as_operation().to_raw();
        // SAFETY: the module and the LLVM context are alive, and both bindings wrap one LLVM.
        let raw = unsafe { mlir_sys::mlirTranslateModuleToLLVMIR(operation, llvm.raw().cast()) };
        if raw.is_null() {
            return Err(self.fault("translate the kernel"));
        }
        // SAFETY: the caller of the translation owns the new module, which lives in `llvm`.
        Ok(unsafe { inkwell::module::Module::new(raw.cast()) })
    }
}
