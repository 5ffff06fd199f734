//! Moves a block's rows between memory and its threads, when each thread has a whole short row. They pass
//! through shared memory, so that neighbouring threads touch neighbouring elements.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::Index;

use crate::emit::Emitter;
use crate::emit::buffers::Buffer;
use crate::emit::wide::Wide;
use crate::loops::gpu::{GpuOp, WARP};
use crate::loops::{Binary, DType, Scalar, Type, Var};

/// How many rows a block has, and the most elements in one for each version.
pub const ROWS: i64 = 128;
pub const LONGEST: [usize; 2] = [12, 24];

/// A block's rows of any tensor that has just those of the chain.
pub struct Shelf {
    /// Where the block's elements start.
    first: Index,
    /// These three are `u32`s, which take half the instructions.
    thread: Var,
    length: Var,
    count: Var,
    /// The shared memory for elements of each size.
    boards: FxHashMap<usize, Var>,
}

impl Emitter<'_> {
    /// For the block whose rows start at `top`, of `rows` in all.
    pub(super) fn shelf(&mut self, thread: Var, [top, rows, length]: [Var; 3]) -> Shelf {
        let left = self.code.sub(rows, top);
        let own = self.code.min(left, ROWS);
        let [first, count] = [top, own].map(|rows| self.code.mul(rows, length));
        let [thread, length, count] =
            [thread, length, count].map(|var| self.code.cast(var, DType::U32));
        Shelf { first: self.name(first), thread, length, count, boards: FxHashMap::default() }
    }

    fn copies_of_row(&self) -> usize {
        self.axes[0].firsts.len()
    }

    /// Waits for the last use of the board for `dtype`, and gives it.
    fn board(&mut self, shelf: &mut Shelf, dtype: DType) -> Buffer {
        let bytes = (ROWS + ROWS / WARP) as usize * self.copies_of_row() * dtype.bytes();
        let base = match shelf.boards.get(&dtype.bytes()) {
            Some(&base) => {
                self.barrier();
                base
            }
            None => self.gpu_op(GpuOp::Shared(bytes), &[], Type::Address),
        };
        shelf.boards.insert(dtype.bytes(), base);
        Buffer::new(base, vec![1.into()], dtype)
    }

    /// An index that stands for what `number` gives for each copy of the tile.
    fn for_copies(&mut self, number: impl Fn(&mut Self, i64) -> Var) -> [Index; 1] {
        let count = self.copies_of_row() as i64;
        let own = |copy: i64| {
            let number = number(self, copy);
            self.code.cast(number, DType::I64)
        };
        let (parts, value) = ((0..count).map(own).collect(), self.fresh_value());
        self.bind(&[value], vec![Wide { axes: 1, parts }]);
        [value.into()]
    }

    fn with_word(&mut self, op: Binary, word: Var, number: i64) -> Var {
        let number = self.code.constant(Scalar::from_int(DType::U32, number.into()));
        self.code.binary(op, word, number)
    }

    /// A gap after each warp's worth of elements spreads the starts of rows over the banks.
    fn with_gaps(&mut self, element: Var) -> Var {
        let gaps = self.with_word(Binary::Div, element, WARP);
        self.code.add(element, gaps)
    }

    /// Where the elements of this thread's row lie on a board.
    fn own_row(&mut self, shelf: &Shelf) -> [Index; 1] {
        let first = self.code.mul(shelf.thread, shelf.length);
        self.for_copies(|emitter, column| {
            let element = emitter.with_word(Binary::Add, first, column);
            emitter.with_gaps(element)
        })
    }

    /// The numbers that lie `apart` from a `u32` on.
    fn spaced(&mut self, first: Var, apart: i64) -> [Index; 1] {
        let first = self.code.cast(first, DType::I64);
        self.for_copies(|emitter, copy| emitter.code.add(first, copy * apart))
    }

    /// Where the elements that this thread moves for the block lie on a board.
    fn own_share(&mut self, shelf: &Shelf) -> [Index; 1] {
        let first = self.with_gaps(shelf.thread);
        self.spaced(first, ROWS + ROWS / WARP)
    }

    /// This thread's row of a dense tensor. The tile is the copies along it, and those past its end get
    /// other elements of the tensor.
    pub(super) fn load_short_row(&mut self, shelf: &mut Shelf, tensor: &Buffer) -> Wide {
        self.with(
            |own| &mut own.mask,
            None,
            |emitter| {
                let last = emitter.with_word(Binary::Sub, shelf.count, 1);
                let places = emitter.for_copies(|emitter, copy| {
                    let element = emitter.with_word(Binary::Add, shelf.thread, copy * ROWS);
                    emitter.code.min(element, last)
                });
                let own = emitter.elements_of_block(shelf, tensor);
                let elements = emitter.load(&own, &places);
                let (board, share) = (emitter.board(shelf, tensor.dtype), emitter.own_share(shelf));
                emitter.store(&board, &share, &elements);
                emitter.barrier();
                let row = emitter.own_row(shelf);
                emitter.load(&board, &row)
            },
        )
    }

    /// Stores those copies of `row` that the mask allows.
    pub(super) fn store_short_row(&mut self, shelf: &mut Shelf, tensor: &Buffer, row: &Wide) {
        let (board, own) = (self.board(shelf, tensor.dtype), self.own_row(shelf));
        self.store(&board, &own, row);
        self.barrier();
        let (share, places) = (self.own_share(shelf), self.spaced(shelf.thread, ROWS));
        let elements = self.with(|own| &mut own.mask, None, |emitter| emitter.load(&board, &share));
        let [first, count] =
            [shelf.thread, shelf.count].map(|word| self.code.cast(word, DType::I64));
        let (gap, own) = (self.code.int(ROWS), self.elements_of_block(shelf, tensor));
        let parts = self.copies_before([first, gap, count], self.copies_of_row()).1;
        self.masked(Wide { axes: 1, parts }, true, |emitter| {
            emitter.store(&own, &places, &elements)
        });
    }

    fn elements_of_block(&mut self, shelf: &Shelf, tensor: &Buffer) -> Buffer {
        let first = self.uniform(&(&tensor.offset + &shelf.first));
        Buffer::new(
            self.code.offset(tensor.base, first, tensor.dtype.bytes()),
            vec![1.into()],
            tensor.dtype,
        )
    }
}
