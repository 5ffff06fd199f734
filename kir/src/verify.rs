//! Checks that a kernel is well formed: its scopes, types and arities.
//!
//! Sizes may be equal by a check without being written alike, so two types agree here if their
//! elements and ranks do. The interpreter confirms the sizes.

use std::fmt;

use crate::{
    Binary, Combiner, Condition, DType, Index, Inst, Kernel, Nest, Op, Param, Piece, Region,
    SiteId, Unary, Value,
};

/// A rule of KIR that a kernel breaks, which is a fault of whatever made it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Malformed(String);

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "malformed KIR: {}", self.0)
    }
}

impl std::error::Error for Malformed {}

/// An element type and a rank.
type Kind = (DType, usize);
type Verdict<T = ()> = Result<T, Malformed>;

const INDEX: Kind = (DType::I64, 0);
const BOOL: Kind = (DType::Bool, 0);

/// Finds the first rule that `kernel` breaks.
pub fn verify(kernel: &Kernel) -> Result<(), Malformed> {
    require(!kernel.sites.is_empty(), "site 0 is missing")?;
    let mut verifier = Verifier { kernel, states: vec![State::Undefined; kernel.types.len()] };
    let yielded = verifier.region(&kernel.body, &[])?;
    let mutable: Vec<_> = kernel.params.iter().filter(|param| param.mutable).collect();
    require(mutable.iter().all(|param| param.lists == 0), "a list is mutable")?;
    let written: Vec<_> = mutable.iter().map(|param| (param.dtype, param.rank)).collect();
    require(yielded.ends_with(&written), "the kernel does not yield its mutable parameters")
}

fn require(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(Malformed(otherwise.to_owned())) }
}

fn agree(found: &[Kind], wanted: &[Kind]) -> Verdict {
    match found == wanted {
        true => Ok(()),
        false => Err(Malformed(format!("found types and ranks {found:?}, not {wanted:?}"))),
    }
}

fn unary_takes(op: Unary, dtype: DType) -> bool {
    match op {
        _ if dtype.is_half() => false,
        Unary::Neg | Unary::Abs => dtype != DType::Bool,
        Unary::Not => !dtype.is_float(),
        Unary::CountOnes | Unary::LeadingZeros => dtype.is_integer(),
        _ => dtype.is_float(),
    }
}

fn binary_takes(op: Binary, dtype: DType) -> bool {
    use Binary::*;
    match op {
        Min | Max => true,
        Add | Sub | Mul | Div | Rem => dtype != DType::Bool,
        And | Or | Xor => !dtype.is_float(),
        Shl | Shr => dtype.is_integer(),
        DotBytes | DotHalves => dtype == DType::I32,
        CopySign | Scale | ContractedAdd | ContractedSub => dtype.is_float(),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undefined,
    Visible,
    Closed,
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    states: Vec<State>,
}

impl Verifier<'_> {
    fn expect_state(&self, value: Value, state: State, otherwise: &str) -> Verdict<Kind> {
        if self.states.get(value.0 as usize) != Some(&state) {
            return Err(Malformed(format!("{value} {otherwise}")));
        }
        let ty = self.kernel.ty(value);
        Ok((ty.dtype, ty.rank()))
    }

    fn kind(&self, value: Value) -> Verdict<Kind> {
        self.expect_state(value, State::Visible, "is not visible")
    }

    fn kinds(&self, values: &[Value]) -> Verdict<Vec<Kind>> {
        values.iter().map(|&value| self.kind(value)).collect()
    }

    /// The one type of some scalars.
    fn common(&self, values: &[Value]) -> Verdict<DType> {
        let kinds = self.kinds(values)?;
        agree(&kinds, &vec![(kinds[0].0, 0); kinds.len()])?;
        Ok(kinds[0].0)
    }

    fn index(&self, index: &Index) -> Verdict {
        let mut values = Vec::new();
        index.for_each_value(&mut |value| values.push(value));
        agree(&self.kinds(&values)?, &vec![INDEX; values.len()])
    }

    fn define(&mut self, values: &[Value], wanted: &[Kind]) -> Verdict {
        let mut found = Vec::new();
        for &value in values {
            found.push(self.expect_state(
                value,
                State::Undefined,
                "is defined twice or has no type",
            )?);
            self.kernel.ty(value).shape.iter().try_for_each(|size| self.index(size))?;
            self.states[value.0 as usize] = State::Visible;
        }
        agree(&found, wanted)
    }

    /// What a region with these parameters yields.
    fn region(&mut self, region: &Region, params: &[Kind]) -> Verdict<Vec<Kind>> {
        self.define(&region.params, params)?;
        for inst in &region.body {
            self.instruction(inst).map_err(|Malformed(reason)| {
                Malformed(format!(
                    "{reason}\n  in the definition of {:?}, line {}",
                    inst.results, inst.line
                ))
            })?;
        }
        let yielded = self.kinds(&region.results)?;
        for value in region.body.iter().flat_map(|inst| &inst.results).chain(&region.params) {
            self.states[value.0 as usize] = State::Closed;
        }
        Ok(yielded)
    }

    fn instruction(&mut self, inst: &Inst) -> Verdict {
        inst.op.indices().into_iter().try_for_each(|index| self.index(index))?;
        let mut in_order = true;
        inst.op
            .for_each_operand(&mut |used| in_order &= inst.results.iter().all(|&new| used < new));
        require(in_order, "a value is numbered before one that it uses")?;
        let wanted = self.results(inst)?;
        self.define(&inst.results, &wanted)
    }

    /// What an instruction must define.
    fn results(&mut self, inst: &Inst) -> Verdict<Vec<Kind>> {
        let scalar = |dtype: DType, allowed: bool| {
            require(allowed, "the operation does not take that type").map(|()| vec![(dtype, 0)])
        };
        let declared =
            inst.results.first().and_then(|value| self.kernel.types.get(value.0 as usize));
        let literal = |elements: Vec<Kind>| {
            let ty = declared.ok_or_else(|| Malformed("a literal has no result".to_owned()))?;
            let count = Index::product(&ty.shape).as_constant();
            require(count == Some(elements.len() as i64), "a literal does not fill its shape")?;
            agree(&elements, &vec![(ty.dtype, 0); elements.len()])?;
            Ok(vec![(ty.dtype, ty.rank())])
        };
        match &inst.op {
            Op::Const(constant) => Ok(vec![(constant.dtype(), 0)]),
            Op::Index(_) => Ok(vec![INDEX]),
            &Op::Unary(op, x) => {
                self.common(&[x]).and_then(|dtype| scalar(dtype, unary_takes(op, dtype)))
            }
            &Op::Binary(op, a, b) => {
                let dtype = self.common(&[a, b])?;
                scalar(dtype, binary_takes(op, dtype) && !dtype.is_half())
            }
            &Op::Compare(_, a, b) => scalar(DType::Bool, !self.common(&[a, b])?.is_half()),
            &Op::Fma(a, b, c) => {
                let dtype = self.common(&[a, b, c])?;
                scalar(dtype, matches!(dtype, DType::F32 | DType::F64))
            }
            &Op::Select(condition, a, b) => {
                scalar(self.common(&[a, b])?, self.kind(condition)? == BOOL)
            }
            &Op::Cast(to, x) => {
                let ends = [self.common(&[x])?, to];
                scalar(to, ends.contains(&DType::F32) || !ends.iter().any(|end| end.is_half()))
            }
            &Op::Bitcast(to, x) => scalar(to, self.common(&[x])?.bits() == to.bits()),
            Op::ArgumentSize { param, items, axis } => {
                let param = self.param(*param)?;
                let exists =
                    items.len() < param.lists || (items.len() == param.lists && *axis < param.rank);
                require(exists, "the parameter has no such size").map(|()| vec![INDEX])
            }
            Op::Argument { param, items } => {
                let param = self.param(*param)?;
                require(items.len() == param.lists, "not one item for each list")?;
                Ok(vec![(param.dtype, param.rank)])
            }
            Op::Table(scalars) => {
                literal(scalars.iter().map(|scalar| (scalar.dtype(), 0)).collect())
            }
            Op::Literal(values) => literal(self.kinds(values)?),
            Op::Build(nest) => {
                require(!nest.extents.is_empty(), "a build has no extent")?;
                Ok(stacked(self.nest(nest)?, nest))
            }
            Op::Read { tensor, indices } => {
                let (dtype, rank) = self.kind(*tensor)?;
                require(rank > 0 && rank == indices.len(), "not one index for each axis")?;
                Ok(vec![(dtype, 0)])
            }
            Op::Reduce { nest, combiner } => self.fold(nest, combiner),
            Op::Scan { nest, axis, combiner } => {
                require(*axis < nest.extents.len(), "the scan has no such axis")?;
                let is_for_reduce = matches!(combiner, Combiner::Position(_) | Combiner::Each(_));
                require(!is_for_reduce, "a scan cannot fold so")?;
                Ok(stacked(self.fold(nest, combiner)?, nest))
            }
            Op::Update(update) => {
                let (dtype, rank) = self.kind(update.target)?;
                require(rank > 0, "a scalar is updated")?;
                agree(&self.nest(&update.nest)?, &[vec![INDEX; rank], vec![(dtype, 0)]].concat())?;
                scalar(dtype, update.combine.is_none_or(|op| binary_takes(op, dtype)))?;
                Ok(vec![(dtype, rank)])
            }
            Op::If { condition, then, otherwise } => {
                agree(&[self.kind(*condition)?], &[BOOL])?;
                let yielded = self.region(then, &[])?;
                agree(&self.region(otherwise, &[])?, &yielded).map(|()| yielded)
            }
            Op::Loop(repeat) => {
                let carried = self.kinds(&repeat.initial)?;
                let yielded = self.region(&repeat.region, &[&[INDEX], &carried[..]].concat())?;
                let exit = &[BOOL][..usize::from(repeat.exits)];
                agree(&yielded, &[&carried[..], exit].concat()).map(|()| carried)
            }
            Op::Check { condition, site, shown, .. } => {
                if let Condition::True(value) = condition {
                    agree(&[self.kind(*value)?], &[BOOL])?;
                }
                let fits = self.message(*site, true)?.len() == shown.len();
                require(fits, "not one value for each in the message").map(|()| Vec::new())
            }
            Op::Extern { function, arguments } => {
                require(*function < self.kernel.externs.len(), "there is no such extern")?;
                let scalars = self.kinds(arguments)?.iter().all(|&(_, rank)| rank == 0);
                require(scalars, "an extern takes a tensor")?;
                Ok(declared.map(|ty| (ty.dtype, 0)).into_iter().collect())
            }
            Op::Print { site, values } => {
                agree(&self.kinds(values)?, &self.message(*site, false)?).map(|()| Vec::new())
            }
        }
    }

    fn param(&self, number: usize) -> Verdict<&Param> {
        self.kernel
            .params
            .get(number)
            .ok_or_else(|| Malformed(format!("there is no parameter {number}")))
    }

    /// The values in the message of a site.
    fn message(&self, site: SiteId, fails: bool) -> Verdict<Vec<Kind>> {
        let found =
            self.kernel.sites.get(site.0 as usize).filter(|site| site.kind.is_some() == fails);
        let found = found
            .ok_or_else(|| Malformed(format!("site {} is missing or of another kind", site.0)))?;
        let values = found.message.iter().filter_map(|piece| match *piece {
            Piece::Value { dtype, rank } => Some((dtype, rank)),
            Piece::Text(_) => None,
        });
        Ok(values.collect())
    }

    fn nest(&mut self, nest: &Nest) -> Verdict<Vec<Kind>> {
        self.region(&nest.region, &vec![INDEX; nest.extents.len()])
    }

    fn fold(&mut self, nest: &Nest, combiner: &Combiner) -> Verdict<Vec<Kind>> {
        let terms = self.nest(nest)?;
        let plain = terms.iter().all(|&(dtype, rank)| rank == 0 && !dtype.is_half());
        require(plain && !terms.is_empty(), "terms must be scalars, and not 16-bit floats")?;
        require(!nest.extents.is_empty(), "a fold has no extent")?;
        match (combiner, terms.as_slice()) {
            (&Combiner::Operator(op), &[(dtype, _)])
                if binary_takes(op, dtype) && op.identity(dtype).is_some() =>
            {
                Ok(terms)
            }
            (Combiner::Each(ops), &[(dtype, _), ..])
                if terms == vec![terms[0]; ops.len()]
                    && ops
                        .iter()
                        .all(|&op| binary_takes(op, dtype) && op.identity(dtype).is_some()) =>
            {
                Ok(terms)
            }
            (Combiner::Position(Binary::Min | Binary::Max), &[term]) if nest.extents.len() == 1 => {
                Ok(vec![INDEX, term])
            }
            (Combiner::Custom { identity, function }, _) => {
                agree(&self.kinds(identity)?, &terms)?;
                agree(&self.region(function, &terms.repeat(2))?, &terms).map(|()| terms)
            }
            _ => Err(Malformed(format!("{combiner:?} cannot fold {terms:?}"))),
        }
    }
}

fn stacked(kinds: Vec<Kind>, nest: &Nest) -> Vec<Kind> {
    kinds.into_iter().map(|(dtype, rank)| (dtype, rank + nest.extents.len())).collect()
}
