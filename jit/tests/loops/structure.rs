//! Memory, lanes, control flow and calls.

use tensor_kernel_jit::targets;
use tensor_kernel_plan::loops::{Binary, Compare, DType, Function, Op, Program, Pure, Type, Var};

use crate::{Writer, compile, run};

const WORD: Type = Type::Data { dtype: DType::I64, lanes: 1 };
const FOUR: Type = Type::Data { dtype: DType::I64, lanes: 4 };
const STATUS: Type = Type::Data { dtype: DType::U32, lanes: 1 };

/// `fill` takes the context and the words.
fn function(fill: impl FnOnce(&mut Writer, Var, Var)) -> Function {
    let mut code = Writer::default();
    let params = vec![code.var(Type::Address), code.var(Type::Address)];
    fill(&mut code, params[0], params[1]);
    let status = code.number(DType::U32, 0);
    code.finish(params, status)
}

fn store(code: &mut Writer, words: Var, number: usize, value: Var) {
    let address = code.word(words, number);
    code.effect(Op::Store { address, value, mask: None });
}

fn check(functions: Vec<Function>, before: &[u64], after: &[u64]) {
    let table: Vec<u8> = (100..104_u64).flat_map(u64::to_le_bytes).collect();
    let program = Program { functions, tables: vec![[].into(), table.into()], gpu: None };
    for &target in targets() {
        let mut words = before.to_vec();
        // SAFETY: these programs touch only their words, their frames and the table.
        unsafe { run(&compile(program.clone(), target), &mut words) };
        assert_eq!(words, after, "{target:?}");
    }
}

#[test]
fn masks_gathers_scatters_and_tables() {
    let entry = function(|code, _, words| {
        let mask = Some(code.numbers(DType::Bool, &[1, 0, 1, 1]));
        let value = code.push(Op::Load { address: words, mask }, FOUR);
        store(code, words, 4, value);

        let base = code.push(Op::Pure(Pure::TableAddress(1)), Type::Address);
        code.effect(Op::Prefetch(base));
        let (base, offsets) = (code.word(base, 3), code.numbers(DType::I32, &[0, 1 << 30, -3, -1]));
        let value = code.push(Op::Gather { base, offsets, mask }, FOUR);
        code.effect(Op::Store { address: words, value, mask });

        let offsets = code.numbers(DType::I64, &[8, 9, 8, 10]);
        code.effect(Op::Scatter { base: words, offsets, value, mask: None });
    });
    check(
        vec![entry],
        &[1, 2, 3, 4, 9, 9, 9, 9, 9, 9, 9],
        &[103, 2, 100, 102, 1, 0, 3, 4, 100, 0, 102],
    );
}

#[test]
fn lanes_move() {
    let entry = function(|code, _, words| {
        let vector = code.push(Op::Load { address: words, mask: None }, FOUR);
        let lane = code.push(Op::Load { address: words, mask: None }, WORD);
        let taken = code.push(Op::Pure(Pure::Extract(vector, lane)), WORD);
        let repeated = code.push(Op::Pure(Pure::Splat(taken, 4)), FOUR);
        let equal = code.pure(Pure::Compare(Compare::Eq, vector, repeated), DType::Bool, 4);
        let any = code.pure(Pure::Any(equal), DType::Bool, 1);
        let mixed = code.push(Op::Pure(Pure::Shuffle(vector, repeated, vec![3, 4, 1, 0])), FOUR);
        let chosen = code.push(Op::Pure(Pure::Select(any, mixed, vector)), FOUR);
        let result = code.push(Op::Pure(Pure::Insert(chosen, lane, lane)), FOUR);
        store(code, words, 0, result);
    });
    check(vec![entry], &[2, 5, 7, 9], &[9, 7, 2, 2]);
}

#[test]
fn loops_branches_calls_and_a_frame_of_many_pages() {
    let add = |code: &mut Writer, a, b| code.push(Op::Pure(Pure::Binary(Binary::Add, a, b)), WORD);
    // Sums 1, 4, 7.. below the first word, doubles that past 100, and returns early if it was zero.
    let callee = function(|code, _, words| {
        let [zero, start, step, limit] = [0, 1, 3, 100].map(|n| code.number(DType::I64, n));
        let end = code.push(Op::Load { address: words, mask: None }, WORD);
        let (counter, carried) = (code.var(WORD), code.var(WORD));
        let body = code.block(vec![counter, carried], |code| vec![add(code, counter, carried)]);
        let sum = code.push(Op::For { start, end, step, initial: vec![zero], body }, WORD);

        let condition = code.pure(Pure::Compare(Compare::Eq, sum, zero), DType::Bool, 1);
        let exit = code.block(Vec::new(), |code| vec![code.number(DType::U32, 0)]);
        code.effect(Op::ReturnIf { condition, exit });

        let carried = code.var(WORD);
        let body = code.block(vec![carried], |code| {
            let next = add(code, carried, carried);
            vec![next, code.pure(Pure::Compare(Compare::Le, next, limit), DType::Bool, 1)]
        });
        let doubled = code.push(Op::DoWhile { initial: vec![sum], body }, WORD);
        let condition = code.pure(Pure::Compare(Compare::Gt, sum, limit), DType::Bool, 1);
        let [then, otherwise] =
            [sum, doubled].map(|result| code.block(Vec::new(), |_| vec![result]));
        let result = code.push(Op::If { condition, then, otherwise, rare: true }, WORD);
        store(code, words, 0, result);
    });
    let entry = function(|code, context, words| {
        let frame = code.push(Op::Stack(100_000), Type::Address);
        let value = code.push(Op::Load { address: words, mask: None }, FOUR);
        store(code, frame, 0, value);
        let address = code.push(Op::Pure(Pure::FunctionAddress(1)), Type::Address);
        code.push(Op::CallAddress { address, arguments: vec![context, frame] }, STATUS);
        for number in 1..3 {
            let arguments = vec![context, code.word(frame, number)];
            code.push(Op::Call { function: 1, arguments }, STATUS);
        }
        let value = code.push(Op::Load { address: frame, mask: None }, FOUR);
        store(code, words, 0, value);
    });
    check(vec![entry, callee], &[10, 1, 30, 7], &[192, 1, 145, 7]);
}
