//! Builds a kernel in order, folding constants, sharing equal operations and dropping the checks
//! that it can prove.
//!
//! A region is begun with one of the `open` methods and ended with [`Builder::close`]; the result
//! goes to the method that makes the operation.

mod arithmetic;
mod control;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Combiner, Condition, DType, Facts, FailureKind, Index, Inst, Kernel, Nest, Op, Param, Region,
    Scalar, Site, SiteId, Type, Update, Value,
};

/// A kernel under construction.
#[derive(Clone)]
pub struct Builder {
    kernel: Kernel,
    /// The open regions, outermost first.
    scopes: Vec<Scope>,
    /// For each value, its operation if that has no region.
    definitions: Vec<Option<Op>>,
    /// Operations whose values are visible here.
    available: FxHashMap<Op, Value>,
    /// The `bool`s whose values are known here.
    truths: FxHashMap<Value, bool>,
    /// Checks that have been made on the way here.
    checked: FxHashSet<(Condition, Vec<Index>)>,
    site_numbers: FxHashMap<Site, SiteId>,
    facts: Facts,
    /// The line given to new instructions.
    pub line: u32,
}

/// An open region, and what to forget when it closes.
#[derive(Clone, Default)]
struct Scope {
    region: Region,
    facts_mark: usize,
    available: Vec<Op>,
    truths: Vec<Value>,
    checked: Vec<(Condition, Vec<Index>)>,
}

impl Builder {
    /// Starts a kernel that is declared at this line of this file.
    pub fn new(name: &str, file: &str, line: u32) -> Builder {
        let own_site = Site {
            file: file.to_owned(),
            line,
            kind: Some(FailureKind::Allocation),
            message: Vec::new(),
        };
        Builder::with_header(name, Vec::new(), vec![own_site], Vec::new())
    }

    /// Starts a new body for `kernel`, keeping its parameters, sites and externs.
    pub fn rebuilding(kernel: &Kernel) -> Builder {
        let Kernel { name, params, sites, externs, .. } = kernel;
        Builder::with_header(name, params.clone(), sites.clone(), externs.clone())
    }

    fn with_header(name: &str, params: Vec<Param>, sites: Vec<Site>, externs: Vec<String>) -> Self {
        let (name, body) = (name.to_owned(), Region::default());
        Builder {
            kernel: Kernel {
                name,
                params,
                body,
                types: Vec::new(),
                sites,
                externs,
                reshapes: Vec::new(),
            },
            scopes: vec![Scope::default()],
            definitions: Vec::new(),
            available: FxHashMap::default(),
            truths: FxHashMap::default(),
            checked: FxHashSet::default(),
            site_numbers: FxHashMap::default(),
            facts: Facts::default(),
            line: 0,
        }
    }

    /// Ends the kernel with its results, then the final value of each mutable parameter.
    pub fn finish(mut self, results: Vec<Value>) -> Kernel {
        assert_eq!(self.scopes.len(), 1, "a region is still open");
        self.kernel.body = self.close(results);
        self.kernel
    }

    /// The kernel so far, without its body.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The type of a value that has been made.
    pub fn ty(&self, value: Value) -> &Type {
        self.kernel.ty(value)
    }

    /// Its element type alone.
    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    /// Restates the shape of a tensor in terms that hold outside the regions that made it.
    pub fn restate_shape(&mut self, tensor: Value, shape: Vec<Index>) {
        self.kernel.types[tensor.0 as usize].shape = shape;
    }

    /// See [`Kernel::reshapes`].
    pub fn mark_reshape(&mut self, tensor: Value) {
        self.kernel.reshapes.push(tensor);
    }

    /// How many values there are; the next one gets this number.
    pub fn value_count(&self) -> usize {
        self.kernel.types.len()
    }

    /// The operation that defined `value`, unless it has regions or `value` is a region's parameter.
    pub fn definition(&self, value: Value) -> Option<&Op> {
        self.definitions[value.0 as usize].as_ref()
    }

    /// What is known here.
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// What is known here, to add what holds by construction until this region closes.
    pub fn facts_mut(&mut self) -> &mut Facts {
        &mut self.facts
    }

    /// Declares the next parameter and returns its number.
    pub fn add_param(&mut self, param: Param) -> usize {
        self.kernel.params.push(param);
        self.kernel.params.len() - 1
    }

    /// Numbers a place that fails or prints. Equal ones share a number.
    pub fn add_site(&mut self, site: Site) -> SiteId {
        let sites = &mut self.kernel.sites;
        *self.site_numbers.entry(site).or_insert_with_key(|site| {
            sites.push(site.clone());
            SiteId(sites.len() as u32 - 1)
        })
    }

    /// Declares the Rust function of this name and returns its number.
    pub fn add_extern(&mut self, name: &str) -> usize {
        let externs = &mut self.kernel.externs;
        externs.iter().position(|other| other == name).unwrap_or_else(|| {
            externs.push(name.to_owned());
            externs.len() - 1
        })
    }

    /// See [`Op::ArgumentSize`].
    pub fn argument_size(&mut self, param: usize, items: Vec<Index>, axis: usize) -> Index {
        let size = self.shared(Op::ArgumentSize { param, items, axis }, Type::scalar(DType::I64));
        self.facts.assume(&Condition::Size(size.into()));
        size.into()
    }

    /// See [`Op::Argument`].
    pub fn argument(&mut self, param: usize, items: Vec<Index>, shape: Vec<Index>) -> Value {
        let dtype = self.kernel.params[param].dtype;
        self.shared(Op::Argument { param, items }, Type { dtype, shape })
    }

    /// A constant tensor from its elements in row-major order.
    pub fn table(&mut self, ty: Type, elements: impl Into<std::sync::Arc<[Scalar]>>) -> Value {
        self.push_one(Op::Table(elements.into()), ty)
    }

    /// A tensor of literal shape from its scalars in row-major order.
    pub fn literal(&mut self, ty: Type, elements: Vec<Value>) -> Value {
        match elements.iter().map(|&value| self.as_constant(value)).collect::<Option<Vec<_>>>() {
            Some(constants) => self.table(ty, constants),
            None => self.push_one(Op::Literal(elements), ty),
        }
    }

    /// One element, with no check. A scalar reads as itself.
    pub fn read(&mut self, tensor: Value, indices: Vec<Index>) -> Value {
        if indices.is_empty() {
            return tensor;
        }
        match (self.constant_position(tensor, &indices), self.definition(tensor)) {
            (Some(position), Some(Op::Literal(elements))) => elements[position],
            (Some(position), Some(Op::Table(elements))) => self.constant(elements[position]),
            _ => self.shared(Op::Read { tensor, indices }, Type::scalar(self.dtype(tensor))),
        }
    }

    /// The row-major position of an element, if it is constant and in range.
    fn constant_position(&self, tensor: Value, indices: &[Index]) -> Option<usize> {
        indices.iter().zip(&self.ty(tensor).shape).try_fold(0_usize, |position, (index, size)| {
            let (index, size) = (index.as_constant()?, size.as_constant()?);
            let start =
                position.checked_mul(size as usize).filter(|_| (0..size).contains(&index))?;
            start.checked_add(index as usize)
        })
    }

    /// See [`Op::Build`]. There is at least one extent.
    pub fn build(&mut self, extents: Vec<Index>, region: Region) -> Vec<Value> {
        let types = self.stacked_types(&extents, &region);
        self.push(Op::Build(Nest { extents, region }), types)
    }

    /// The tensor of this shape, or the scalar if it is empty, whose elements `element` makes.
    pub fn build_with(
        &mut self,
        shape: &[Index],
        element: impl FnOnce(&mut Builder, &[Index]) -> Value,
    ) -> Value {
        if shape.is_empty() {
            return element(self, &[]);
        }
        let point = self.open_nest(shape);
        let value = element(self, &point);
        let region = self.close(vec![value]);
        self.build(shape.to_vec(), region)[0]
    }

    /// See [`Op::Reduce`]. There is at least one extent.
    pub fn reduce(
        &mut self,
        extents: Vec<Index>,
        region: Region,
        combiner: Combiner,
    ) -> Vec<Value> {
        let position = matches!(combiner, Combiner::Position(_)).then(|| Type::scalar(DType::I64));
        let types = position.into_iter().chain(self.stacked_types(&[], &region)).collect();
        self.push(Op::Reduce { nest: Nest { extents, region }, combiner }, types)
    }

    /// See [`Op::Scan`].
    pub fn scan(
        &mut self,
        extents: Vec<Index>,
        region: Region,
        axis: usize,
        combiner: Combiner,
    ) -> Vec<Value> {
        let types = self.stacked_types(&extents, &region);
        self.push(Op::Scan { nest: Nest { extents, region }, axis, combiner }, types)
    }

    /// See [`Update`].
    pub fn update(&mut self, update: Update) -> Value {
        let ty = self.ty(update.target).clone();
        self.push_one(Op::Update(update), ty)
    }

    /// See [`Op::Extern`].
    pub fn call_extern(
        &mut self,
        function: usize,
        arguments: Vec<Value>,
        result: Option<DType>,
    ) -> Option<Value> {
        let types = result.map(Type::scalar).into_iter().collect();
        self.push(Op::Extern { function, arguments }, types).pop()
    }

    /// See [`Op::Print`].
    pub fn print(&mut self, site: SiteId, values: Vec<Value>) {
        self.push(Op::Print { site, values }, Vec::new());
    }

    fn stacked_types(&self, extents: &[Index], region: &Region) -> Vec<Type> {
        let stack = |ty: &Type| Type { dtype: ty.dtype, shape: [extents, &ty.shape].concat() };
        region.results.iter().map(|&value| stack(self.ty(value))).collect()
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the kernel's own region stays open")
    }

    fn new_value(&mut self, ty: Type) -> Value {
        self.kernel.types.push(ty);
        self.definitions.push(None);
        Value(self.kernel.types.len() as u32 - 1)
    }

    fn push(&mut self, op: Op, types: Vec<Type>) -> Vec<Value> {
        let results: Vec<Value> = types.into_iter().map(|ty| self.new_value(ty)).collect();
        if let (&[value], true) = (results.as_slice(), op.regions().is_empty()) {
            self.definitions[value.0 as usize] = Some(op.clone());
        }
        let inst = Inst { results: results.clone(), op, line: self.line };
        self.scope().region.body.push(inst);
        results
    }

    fn push_one(&mut self, op: Op, ty: Type) -> Value {
        self.push(op, vec![ty])[0]
    }

    /// The value of `op`, which is added only if no equal one is visible.
    fn shared(&mut self, op: Op, ty: Type) -> Value {
        if let Some(&value) = self.available.get(&op) {
            return value;
        }
        let value = self.push_one(op.clone(), ty);
        self.available.insert(op.clone(), value);
        self.scope().available.push(op);
        value
    }
}
