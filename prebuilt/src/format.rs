//! The bytes of a file: [`MAGIC`], the XXH3-128 of the rest, the format's version, and then what that
//! version holds. All is encoded as Borsh specifies.
//!
//! Version 1 never changes. A release that needs more adds a version, and goes on reading this one.

use tensor_kernel_abi::{self as abi, Architecture, DType, FailureKind, Piece};
use tensor_kernel_frontend::Instance;
use tensor_kernel_kir::Site;
use xxhash_rust::xxh3::xxh3_128;

use crate::{Block, Compiled, Key};

/// The zero tells Git that the file is not text.
const MAGIC: &[u8] = b"tensor-kernel\0";
const VERSION: u32 = 1;

/// The version of the calling convention, the block's key, the architecture, and each instance.
type Contents = (u32, u128, String, Vec<StoredInstance>);
/// The fields of [`Compiled`], in order.
type StoredInstance = (String, Vec<Vec<u8>>, Option<Vec<u8>>, bool, Vec<String>, Vec<StoredSite>);
/// A used file and its line, or none and the number of a token; a position in [`KINDS`]; the message.
type StoredSite = (Option<String>, u32, u8, Vec<StoredPiece>);
/// Text; or the name of a value's type, and its rank.
type StoredPiece = (String, Option<u64>);

const KINDS: [Option<FailureKind>; 7] = [
    None,
    Some(FailureKind::Shape),
    Some(FailureKind::Index),
    Some(FailureKind::Arithmetic),
    Some(FailureKind::Assertion),
    Some(FailureKind::Allocation),
    Some(FailureKind::Device),
];

/// Names an instance, and all that decides the words of a call to it.
pub(crate) fn signature(Instance { choices, kir }: &Instance) -> String {
    let choices: Vec<_> = choices.iter().map(|choice| choice.name()).collect();
    let params = kir.params.iter().map(|param| {
        let (lent, lists) = (if param.mutable { "&mut " } else { "" }, "[]".repeat(param.lists));
        format!("{lent}{lists}{}/{}", param.dtype.name(), param.rank)
    });
    let results = kir.results().iter().map(|&result| kir.ty(result));
    let results = results.map(|ty| format!("{}/{}", ty.dtype.name(), ty.rank()));
    let [params, results] =
        [params.collect::<Vec<_>>(), results.collect()].map(|all| all.join(", "));
    format!("{}<{}>({params}) -> ({results})", kir.name, choices.join(", "))
}

/// The file for the `code` of a [`Request`](crate::Request)'s block.
pub fn encode(code: Vec<Compiled>, block: &Block, key: Key, architecture: Architecture) -> Vec<u8> {
    let instances = code.into_iter().map(|code| {
        let Compiled { signature, cpu, gpu, may_use_vnni, externs, sites } = code;
        let sites = sites.into_iter().map(|site| store_site(site, block)).collect();
        (signature, cpu, gpu, may_use_vnni, externs, sites)
    });
    let contents: Contents = (abi::VERSION, key.0, architecture.name().into(), instances.collect());
    seal(VERSION, &contents)
}

fn seal(version: u32, contents: &Contents) -> Vec<u8> {
    let rest = borsh::to_vec(&(version, contents)).expect("no list has 2^32 items");
    [MAGIC, &xxh3_128(&rest).to_le_bytes(), &rest].concat()
}

fn store_site(Site { file, line, kind, message }: Site, block: &Block) -> StoredSite {
    let (file, number) =
        block.token_at(&file, line).map_or((Some(file), line), |token| (None, token));
    let kind = KINDS.iter().position(|&listed| listed == kind).expect("every kind is listed");
    let pieces = message.into_iter().map(|piece| match piece {
        Piece::Text(text) => (text, None),
        Piece::Value { dtype, rank } => (dtype.name().to_owned(), Some(rank as u64)),
    });
    (file, number, kind as u8, pieces.collect())
}

/// The code in a file, with its sites at the places where the tokens of `block` now stand.
pub(crate) fn decode(
    bytes: &[u8],
    block: &Block,
    key: Key,
    architecture: Architecture,
) -> Result<Vec<Compiled>, &'static str> {
    const DAMAGED: &str = "it is damaged";
    const TOO_NEW: &str = "a later release of tensor-kernel wrote it, so update this one";
    let (checksum, rest) =
        bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or(DAMAGED)?;
    let rest = Some(rest).filter(|rest| xxh3_128(rest) == u128::from_le_bytes(*checksum));
    let (version, contents) = rest.and_then(<[u8]>::split_first_chunk).ok_or(DAMAGED)?;
    if u32::from_le_bytes(*version) != VERSION {
        return Err(TOO_NEW);
    }
    let (convention, own_key, own_architecture, instances): Contents =
        borsh::from_slice(contents).map_err(|_| DAMAGED)?;
    if convention > abi::VERSION {
        return Err(TOO_NEW);
    }
    if (own_key, own_architecture.as_str()) != (key.0, architecture.name()) {
        return Err("it holds the code of other kernels, or for another architecture");
    }
    let instances =
        instances.into_iter().map(|(signature, cpu, gpu, may_use_vnni, externs, sites)| {
            let sites =
                sites.into_iter().map(|site| restore_site(site, block)).collect::<Option<_>>()?;
            Some(Compiled { signature, cpu, gpu, may_use_vnni, externs, sites })
        });
    instances.collect::<Option<_>>().ok_or(DAMAGED)
}

fn restore_site((file, number, kind, pieces): StoredSite, block: &Block) -> Option<Site> {
    let (file, line) = file.map_or_else(|| block.place(number), |file| Some((file, number)))?;
    let pieces = pieces.into_iter().map(|(text, rank)| {
        let Some(rank) = rank else { return Some(Piece::Text(text)) };
        let dtype = DType::ALL.into_iter().find(|dtype| dtype.name() == text)?;
        Some(Piece::Value { dtype, rank: rank.try_into().ok()? })
    });
    Some(Site {
        file,
        line,
        kind: *KINDS.get(usize::from(kind))?,
        message: pieces.collect::<Option<_>>()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_damage_and_any_later_version_is_refused() {
        let (block, key, architecture) = (Block::default(), Key(7), Architecture::X86_64);
        let message = vec![Piece::Text("at ".into()), Piece::Value { dtype: DType::BF16, rank: 2 }];
        let code = vec![Compiled {
            signature: "f<>() -> ()".into(),
            cpu: vec![vec![1], vec![2, 3], vec![]],
            gpu: Some(vec![4]),
            may_use_vnni: true,
            externs: vec!["g".into()],
            sites: vec![Site { file: "a.tk".into(), line: 3, kind: None, message }],
        }];
        let bytes = encode(code.clone(), &block, key, architecture);
        let read = |bytes: &[u8]| decode(bytes, &block, key, architecture);
        assert_eq!(read(&bytes), Ok(code));
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert_eq!(
                [read(&flipped), read(&bytes[..at])],
                [(); 2].map(|()| Err("it is damaged"))
            );
        }
        assert!(decode(&bytes, &block, Key(8), architecture).is_err());
        assert!(decode(&bytes, &block, key, Architecture::Aarch64).is_err());
        for (version, convention) in [(VERSION + 1, abi::VERSION), (VERSION, abi::VERSION + 1)] {
            let later = seal(version, &(convention, key.0, "x86_64".into(), Vec::new()));
            assert!(read(&later).unwrap_err().contains("later release"));
        }
    }
}
