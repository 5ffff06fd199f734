//! Calls back into the runtime.

use std::mem::offset_of;

use tensor_kernel_abi::{Context, Host, Slot};
use tensor_kernel_kir::{SiteId, Value};

use super::Emitter;
use super::tiles::COUNTER;
use crate::loops::{Compare, DType, Op, Pure, Scalar, Type, Var};

pub const STATUS: Type = Type::scalar(DType::U32);

impl Emitter<'_> {
    pub fn success(&mut self) -> Var {
        self.code.constant(Scalar::from_int(DType::U32, 0))
    }

    pub fn field(&mut self, record: Var, offset: usize, ty: Type) -> Var {
        let address = self.code.offset(record, offset as i64, 1);
        self.code.load(address, ty)
    }

    /// Calls the service at this offset in `Host`, with the context before `arguments`.
    pub fn call_host(&mut self, service: usize, arguments: &[Var], result: Type) -> Var {
        let host = self.field(self.context, offset_of!(Context, host), Type::Address);
        let address = self.field(host, service, Type::Address);
        let arguments = [&[self.context], arguments].concat();
        self.code.push(Op::CallAddress { address, arguments }, &[result])[0]
    }

    /// Calls a service, and returns from the function if it fails.
    pub fn try_host(&mut self, service: usize, arguments: &[Var]) {
        let status = self.call_host(service, arguments, STATUS);
        self.propagate(status);
    }

    pub fn propagate(&mut self, status: Var) {
        let success = self.success();
        let failed = self.code.compare(Compare::Ne, status, success);
        self.return_if(failed, |_| status);
    }

    pub fn return_if(&mut self, condition: Var, status: impl FnOnce(&mut Self) -> Var) {
        if self.code.as_int(condition) != Some(0) {
            self.code.open(&[]);
            let status = status(self);
            let exit = self.code.close(vec![status]);
            self.code.push(Op::ReturnIf { condition, exit }, &[]);
        }
    }

    /// Runs `then`, out of the way of the other code, if `condition` holds.
    pub fn rarely(&mut self, condition: Var, then: impl FnOnce(&mut Self)) {
        self.code.open(&[]);
        then(self);
        let (then, otherwise) = (self.code.close(Vec::new()), Default::default());
        self.code.push(Op::If { condition, then, otherwise, rare: true }, &[]);
    }

    pub fn report_failure(&mut self, site: SiteId, values: &[Var]) -> Var {
        if self.is_on_gpu() {
            return self.record_failure(site, values);
        }
        let arguments = [self.code.int(site.0.into()), self.code.stack_words(values)];
        self.call_host(offset_of!(Host, fail), &arguments, STATUS)
    }

    pub fn thread_count(&mut self, work: Var) -> Var {
        let work = self.code.cast(work, DType::I64);
        self.call_host(offset_of!(Host, threads), &[work], COUNTER)
    }

    /// The memory of a scratch slot, grown to `bytes`, a `u64`, if need be.
    pub fn scratch(&mut self, slot: usize, bytes: Var) -> Var {
        let field = |emitter: &mut Self, offset: usize, ty: Type| {
            let slots = emitter.field(emitter.context, offset_of!(Context, slots), Type::Address);
            emitter.field(slots, slot * size_of::<Slot>() + offset, ty)
        };
        let count = self.field(self.context, offset_of!(Context, slot_count), COUNTER);
        let exists = self.code.compare(Compare::Gt, count, slot as i64);
        let yes = self.code.constant(true.into());
        let must_grow = self.unless_skipped(exists, &[yes.into()], |emitter| {
            let capacity = field(emitter, offset_of!(Slot, capacity), Type::scalar(DType::U64));
            vec![emitter.code.compare(Compare::Lt, capacity, bytes).into()]
        });
        self.when(must_grow[0].only(), |emitter| {
            let arguments = [emitter.code.int(slot as i64), bytes, emitter.code.int(0)];
            emitter.try_host(offset_of!(Host, scratch), &arguments);
        });
        field(self, offset_of!(Slot, data), Type::Address)
    }

    /// A scalar as a word of the ABI.
    pub fn encode_word(&mut self, scalar: Var) -> Var {
        let bits = match self.code.dtype(scalar) {
            DType::Bool => scalar,
            dtype if dtype == dtype.unsigned() => scalar,
            dtype => self.code.pure(Pure::Bitcast(Type::scalar(dtype.unsigned()), scalar)),
        };
        self.code.cast(bits, DType::U64)
    }

    /// The scalar in word number `word` after `base`.
    pub fn decode_word(&mut self, base: Var, word: usize, dtype: DType) -> Var {
        let word = self.code.load_word(base, word, COUNTER);
        self.scalar_of_word(word, dtype)
    }

    /// The scalar whose bits an `i64` holds.
    pub fn scalar_of_word(&mut self, word: Var, dtype: DType) -> Var {
        if dtype == DType::Bool {
            return self.code.compare(Compare::Ne, word, 0);
        }
        if !dtype.is_float() {
            return self.code.cast(word, dtype);
        }
        let bits = self.code.cast(word, dtype.unsigned());
        self.code.pure(Pure::Bitcast(Type::scalar(dtype), bits))
    }

    /// The address of some values, laid out as arguments are.
    fn words_of(&mut self, values: &[Value]) -> Var {
        let mut words = Vec::new();
        for value in values {
            let ty = self.kernel.ty(*value);
            if ty.is_scalar() {
                words.push(self.encode_word(self.scalars[value].only()));
                continue;
            }
            let buffer = self.buffers[value].clone();
            let offset = self.uniform(&buffer.offset);
            words.push(self.code.offset(buffer.base, offset, ty.dtype.bytes()));
            words.extend(ty.shape.iter().chain(&buffer.strides).map(|index| self.uniform(index)));
        }
        self.code.stack_words(&words)
    }

    pub fn print(&mut self, site: SiteId, values: &[Value]) {
        let arguments = [self.code.int(site.0.into()), self.words_of(values)];
        self.try_host(offset_of!(Host, print), &arguments);
    }

    pub fn call_extern(&mut self, function: usize, arguments: &[Value], results: &[Value]) {
        let (function, words) = (self.code.int(function as i64), self.words_of(arguments));
        self.try_host(offset_of!(Host, call_extern), &[function, words]);
        for &result in results {
            let scalar = self.decode_word(words, 0, self.kernel.ty(result).dtype);
            self.scalars.insert(result, scalar.into());
        }
    }
}
