//! Reads the text form back.

use std::str::FromStr;

use super::cursor::{Cursor, Read, Unreadable};
use crate::{
    Binary, Combiner, Compare, Condition, DType, FailureKind, Index, Inst, Kernel, Loop, Nest, Op,
    Param, Piece, Region, Site, SiteId, Type, Unary, Update, Value, verify,
};

const UNARY: [Unary; 11] = {
    use Unary::*;
    [Neg, Not, Abs, Sqrt, Floor, Ceil, Trunc, Round, RoundEven, CountOnes, LeadingZeros]
};

#[rustfmt::skip]
const BINARY: [Binary; 18] = {
    use Binary::*;
    [
        Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr, CopySign, Scale, DotBytes,
        DotHalves, ContractedAdd, ContractedSub,
    ]
};

const COMPARE: [Compare; 6] = {
    use Compare::*;
    [Eq, Ne, Lt, Le, Gt, Ge]
};

const FAILURES: [FailureKind; 6] = {
    use FailureKind::*;
    [Shape, Index, Arithmetic, Assertion, Allocation, Device]
};

/// Reads what `{}` or `{:#}` has written, and verifies it. The verifier does not prove that accesses
/// are in range, so only the interpreter can safely run a text that someone has edited.
impl FromStr for Kernel {
    type Err = Unreadable;

    fn from_str(text: &str) -> Read<Kernel> {
        let mut cursor = Cursor::new(text);
        let mut kernel = Kernel {
            name: cursor.after("kernel", |cursor| cursor.name('('))?,
            params: cursor.list("()", param)?,
            body: Region::default(),
            types: Vec::new(),
            sites: Vec::new(),
            externs: Vec::new(),
            reshapes: Vec::new(),
        };
        let mut body = Region::default();
        Reader { kernel: &mut kernel }.block(&mut cursor, &mut body)?;
        kernel.body = body;
        while cursor.eat(&format!("extern {}:", kernel.externs.len())) {
            kernel.externs.push(cursor.name(' ')?);
        }
        while !cursor.at_end() {
            kernel.sites.push(cursor.after(&format!("site {}:", kernel.sites.len()), site)?);
        }
        verify(&kernel).map_err(|malformed| Unreadable(malformed.to_string()))?;
        Ok(kernel)
    }
}

fn param(cursor: &mut Cursor) -> Read<Param> {
    let name = cursor.name(':')?;
    cursor.expect(":")?;
    let mutable = cursor.eat("&mut");
    let lists = (0..).take_while(|_| cursor.eat("[")).count();
    let (dtype, rank) = cursor.blank_type()?;
    (0..lists).try_for_each(|_| cursor.expect("]"))?;
    Ok(Param { name, dtype, rank, lists, mutable })
}

fn site(cursor: &mut Cursor) -> Read<Site> {
    let kind = cursor.choice(&FAILURES);
    if kind.is_none() && !cursor.eat("print") {
        return cursor.expected("a kind of failure, or `print`");
    }
    let message = cursor.list("()", |cursor| match cursor.sees("\"") {
        true => cursor.quoted().map(Piece::Text),
        false => cursor.blank_type().map(|(dtype, rank)| Piece::Value { dtype, rank }),
    })?;
    let place = |cursor: &mut Cursor| Ok((cursor.quoted()?, cursor.after(":", Cursor::number)?));
    let (file, line) = cursor.optional("at", place)?.unwrap_or_default();
    Ok(Site { file, line, kind, message })
}

fn operands<const N: usize>(cursor: &mut Cursor) -> Read<[Value; N]> {
    let values = cursor.separated(Cursor::value)?;
    values.try_into().or_else(|_| cursor.fail(format_args!("the operation takes {N} operands")))
}

fn operator(cursor: &mut Cursor) -> Read<Binary> {
    cursor.choice(&BINARY).map_or_else(|| cursor.expected("an operator"), Ok)
}

fn combiner(cursor: &mut Cursor) -> Read<Combiner> {
    Ok(if cursor.eat("from") {
        Combiner::Custom {
            identity: cursor.list("()", Cursor::value)?,
            function: Region::default(),
        }
    } else if cursor.eat("argmin") {
        Combiner::Position(Binary::Min)
    } else if cursor.eat("argmax") {
        Combiner::Position(Binary::Max)
    } else if cursor.eat("each") {
        Combiner::Each(cursor.separated(operator)?)
    } else {
        Combiner::Operator(operator(cursor)?)
    })
}

fn check(cursor: &mut Cursor) -> Read<Op> {
    let condition = if cursor.eat("size") {
        Condition::Size(cursor.index()?)
    } else if cursor.eat("exact") {
        Condition::Exact(cursor.index()?)
    } else if cursor.eat("0 <=") {
        Condition::InRange { index: cursor.index()?, length: cursor.after("<", Cursor::index)? }
    } else {
        let left = cursor.index()?;
        match left.as_value().filter(|_| !cursor.sees("==")) {
            Some(value) => Condition::True(value),
            None => Condition::Equal(left, cursor.after("==", Cursor::index)?),
        }
    };
    let unless_empty =
        cursor.optional("unless empty", |cursor| cursor.list("[]", Cursor::index))?;
    Ok(Op::Check {
        condition,
        unless_empty: unless_empty.unwrap_or_default(),
        site: SiteId(cursor.after("else site", Cursor::number)?),
        shown: cursor.list("()", Cursor::index)?,
    })
}

/// Fills in a kernel's tables as its instructions are read.
struct Reader<'a> {
    kernel: &'a mut Kernel,
}

impl Reader<'_> {
    fn define(&mut self, value: Value, ty: Type) -> Value {
        let (types, number) = (&mut self.kernel.types, value.0 as usize);
        // The numbers of values that were dropped are left unused.
        types.resize(types.len().max(number + 1), Type::scalar(DType::I64));
        types[number] = ty;
        value
    }

    fn typed(&mut self, cursor: &mut Cursor) -> Read<Value> {
        let value = cursor.value()?;
        Ok(self.define(value, cursor.after(":", Cursor::ty)?))
    }

    /// `%1 in 0..`
    fn counter(&mut self, cursor: &mut Cursor) -> Read<Value> {
        let value = cursor.value()?;
        cursor.expect("in 0..")?;
        Ok(self.define(value, Type::scalar(DType::I64)))
    }

    fn block(&mut self, cursor: &mut Cursor, region: &mut Region) -> Read<()> {
        cursor.expect("{")?;
        cursor.enter()?;
        while !cursor.sees("}") && !cursor.sees("yield") {
            let mut inst = self.head(cursor)?;
            let is_if = matches!(inst.op, Op::If { .. });
            for (number, inner) in inst.op.regions_mut().into_iter().enumerate() {
                if number > 0 && is_if {
                    cursor.expect("else")?;
                } else if number > 0 {
                    cursor.expect("by")?;
                    inner.params = cursor.list("()", |cursor| self.typed(cursor))?;
                }
                self.block(cursor, inner)?;
            }
            inst.line = cursor.optional("// line", Cursor::number)?.unwrap_or(0);
            region.body.push(inst);
        }
        let results = cursor.optional("yield", |cursor| cursor.separated(Cursor::value))?;
        region.results = results.unwrap_or_default();
        cursor.leave();
        cursor.expect("}")
    }

    /// An instruction whose regions have only their parameters.
    fn head(&mut self, cursor: &mut Cursor) -> Read<Inst> {
        let mut results = Vec::new();
        if cursor.sees("%") {
            results = cursor.separated(|cursor| self.typed(cursor))?;
            cursor.expect("=")?;
        }
        if cursor.eat("reshaping") {
            self.kernel.reshapes.extend(results.first());
        }
        let op = match (self.structured(cursor)?, results.first()) {
            (Some(op), _) => op,
            (None, Some(&first)) => self.simple(cursor, self.kernel.ty(first).dtype)?,
            (None, None) => return cursor.expected("an instruction"),
        };
        Ok(Inst { results, op, line: 0 })
    }

    /// An operation that has regions or effects, if one comes next.
    fn structured(&mut self, cursor: &mut Cursor) -> Read<Option<Op>> {
        Ok(Some(if cursor.eat("build") {
            Op::Build(self.nest(cursor)?)
        } else if cursor.eat("reduce") {
            Op::Reduce { combiner: combiner(cursor)?, nest: self.nest(cursor)? }
        } else if cursor.eat("scan") {
            let (combiner, axis) = (combiner(cursor)?, cursor.after("along", Cursor::number)?);
            Op::Scan { combiner, axis, nest: self.nest(cursor)? }
        } else if cursor.eat("update") {
            let (target, combine) = (cursor.value()?, cursor.optional("by", operator)?);
            let distinct = cursor.eat("distinct");
            Op::Update(Update { target, combine, distinct, nest: self.nest(cursor)? })
        } else if let Some(condition) = cursor.optional("if", Cursor::value)? {
            Op::If { condition, then: Region::default(), otherwise: Region::default() }
        } else if cursor.sees("parallel") || cursor.sees("loop") {
            Op::Loop(self.repeat(cursor)?)
        } else if cursor.eat("check") {
            check(cursor)?
        } else if let Some(function) = cursor.optional("extern", Cursor::number)? {
            Op::Extern { function, arguments: cursor.list("()", Cursor::value)? }
        } else if let Some(site) = cursor.optional("print site", Cursor::number)? {
            Op::Print { site: SiteId(site), values: cursor.list("()", Cursor::value)? }
        } else {
            return Ok(None);
        }))
    }

    /// Any other operation. Its result has elements of `dtype`.
    fn simple(&self, cursor: &mut Cursor, dtype: DType) -> Read<Op> {
        Ok(if cursor.sees("%") {
            Op::Read { tensor: cursor.value()?, indices: cursor.list("[]", Cursor::index)? }
        } else if cursor.sees("[") {
            Op::Literal(cursor.list("[]", Cursor::value)?)
        } else if cursor.eat("index") {
            Op::Index(cursor.index()?)
        } else if cursor.eat("fma") {
            operands(cursor).map(|[a, b, c]| Op::Fma(a, b, c))?
        } else if cursor.eat("select") {
            operands(cursor).map(|[condition, a, b]| Op::Select(condition, a, b))?
        } else if cursor.eat("cast") {
            Op::Cast(dtype, cursor.value()?)
        } else if cursor.eat("bitcast") {
            Op::Bitcast(dtype, cursor.value()?)
        } else if cursor.eat("size of argument") {
            let (param, items) = self.argument(cursor)?;
            Op::ArgumentSize { param, items, axis: cursor.after(", axis", Cursor::number)? }
        } else if cursor.eat("argument") {
            self.argument(cursor).map(|(param, items)| Op::Argument { param, items })?
        } else if cursor.eat("table") {
            Op::Table(cursor.list("[]", |cursor| cursor.scalar(dtype))?.into())
        } else if let Some(op) = cursor.choice(&BINARY) {
            operands(cursor).map(|[a, b]| Op::Binary(op, a, b))?
        } else if let Some(op) = cursor.choice(&COMPARE) {
            operands(cursor).map(|[a, b]| Op::Compare(op, a, b))?
        } else if let Some(op) = cursor.choice(&UNARY) {
            Op::Unary(op, cursor.value()?)
        } else {
            Op::Const(cursor.scalar(dtype)?)
        })
    }

    fn argument(&self, cursor: &mut Cursor) -> Read<(usize, Vec<Index>)> {
        let number: usize = cursor.number()?;
        let Some(param) = self.kernel.params.get(number) else {
            return cursor.fail(format_args!("there is no parameter {number}"));
        };
        cursor.expect(&param.name)?;
        let mut items = Vec::new();
        while let Some(item) = cursor.optional("[", Cursor::index)? {
            items.push(item);
            cursor.expect("]")?;
        }
        Ok((number, items))
    }

    fn nest(&mut self, cursor: &mut Cursor) -> Read<Nest> {
        let ranges = cursor.list("[]", |cursor| Ok((self.counter(cursor)?, cursor.index()?)))?;
        let (params, extents) = ranges.into_iter().unzip();
        Ok(Nest { extents, region: Region { params, ..Region::default() } })
    }

    fn repeat(&mut self, cursor: &mut Cursor) -> Read<Loop> {
        let parallel = cursor.eat("parallel");
        let mut params = vec![cursor.after("loop", |cursor| self.counter(cursor))?];
        let extent = (!cursor.sees("carrying")).then(|| cursor.index()).transpose()?;
        cursor.expect("carrying")?;
        let initial = cursor.list("()", |cursor| {
            params.push(self.typed(cursor)?);
            cursor.after("=", Cursor::value)
        })?;
        let (region, exits) = (Region { params, ..Region::default() }, cursor.eat("with exit"));
        Ok(Loop { extent, initial, region, exits, parallel })
    }
}
