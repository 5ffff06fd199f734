//! Damages a program in small ways.

use fastrand::Rng;

const INSERTIONS: &str = r##"
    ( ) [ ] { } , ; . .. ..= ... : :: = => -> + - * ** / % @ & && | ! < > << == # ' " r#" /* /// $ \ é
    _ as let mut var fn func pub if else for in while loop break continue return const struct extern
    &mut NewAxis std all edge axis= keepdims=true T T::MAX f32 f16 i8 u64 usize bool true
    0 1 -1 17 1. 1.e-5 1e999 0x 1u7 300u8 18446744073709551615 99999999999999999999 #[parallel] #[contract]
"##;

/// Words, and single characters of anything else.
fn pieces(text: &str) -> Vec<&str> {
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    let (mut pieces, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let word = rest.len() - rest.trim_start_matches(is_word).len();
        let (piece, after) = rest.split_at(word.max(first.len_utf8()));
        pieces.push(piece);
        rest = after;
    }
    pieces
}

pub fn mutated(text: &str, rng: &mut Rng) -> String {
    let insertions: Vec<_> = INSERTIONS.split_whitespace().collect();
    let mut pieces = pieces(text);
    let words: Vec<_> =
        pieces.iter().copied().filter(|piece| piece.starts_with(char::is_alphanumeric)).collect();
    for _ in 0..rng.usize(1..4) {
        let (at, other) = (rng.usize(..pieces.len()), rng.usize(..pieces.len()));
        let insertion = insertions[rng.usize(..insertions.len())];
        match rng.u32(..8) {
            0 => pieces[at] = "",
            1 => pieces.swap(at, other),
            2 => pieces[at] = insertion,
            3 => drop(pieces.splice(at..at, [" ", insertion, " "])),
            // One word for another mostly still parses, and so reaches the checker.
            _ => {
                let word =
                    pieces[at..].iter_mut().find(|piece| piece.starts_with(char::is_alphanumeric));
                word.into_iter().for_each(|word| *word = words[rng.usize(..words.len())]);
            }
        }
    }
    pieces.concat()
}
