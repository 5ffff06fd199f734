//! The C function around each kernel's code.

use std::collections::BTreeSet;
use std::mem::offset_of;

use tensor_kernel_abi::parameter_words;
use tensor_kernel_abi::{
    Arithmetic, Context, DType, Host, MAX_SIZE, Piece, SCRATCH_ALIGNMENT, VERSION,
};
use tensor_kernel_compiler::TARGETS;
use tensor_kernel_kir::Site;

use super::Function;

/// A parameter of the C function.
struct Param {
    name: String,
    dtype: DType,
    rank: usize,
    is_written: bool,
    /// Its first word in the call.
    word: usize,
}

pub fn header(functions: &[Function]) -> String {
    let types: BTreeSet<_> = functions
        .iter()
        .flat_map(params)
        .filter(|p| p.rank > 0)
        .map(|p| (p.dtype, p.rank))
        .collect();
    let types = types.into_iter().map(|(dtype, rank)| {
        let (name, element) = (c_type(dtype, rank), c_type(dtype, 0));
        format!(
            "#ifndef TK_HAS_{name}\n#define TK_HAS_{name}\n\
             typedef struct {{ {element} *data; int64_t shape[{rank}], strides[{rank}]; }} {name};\n#endif\n"
        )
    });
    let mut parts = vec![
        "// Written by `tkc emit obj`, to go with the object file of this name.\n#pragma once\n"
            .to_owned(),
        runtime(),
    ];
    parts.extend(types.chain(functions.iter().map(definition)));
    parts.join("\n")
}

/// The services of the host, which all headers of one version share.
fn runtime() -> String {
    macro_rules! positions {
        ($($service:ident)*) => { [$((stringify!($service), offset_of!(Host, $service) / 8)),*] };
    }
    use Arithmetic::{F16FromF32, F16ToF32, MulAddF32, MulAddF64, RemF32, RemF64};
    let services = positions!(scratch result fail threads parallel arithmetic);
    let services = services.map(|(name, position)| (format!("{name}_position"), position));
    let operations = [RemF32, RemF64, MulAddF32, MulAddF64, F16ToF32, F16FromF32];
    let operations = operations.map(|operation| (format!("{operation:?}"), operation as usize));
    let sizes = [
        ("service_count", size_of::<Host>() / 8),
        ("context_words", size_of::<Context>() / 8),
        ("alignment", SCRATCH_ALIGNMENT),
        ("size_bits", MAX_SIZE.ilog2() as usize),
    ];
    let constants =
        services.into_iter().chain(operations).chain(sizes.map(|(name, n)| (name.to_owned(), n)));
    let constants: String = constants.map(|(name, n)| format!("    tki_{name} = {n},\n")).collect();
    let services = include_str!("runtime.h");
    format!(
        "#ifndef TK_RUNTIME_{VERSION}\n#define TK_RUNTIME_{VERSION}\n\nenum {{\n{constants}}};\n\n{services}\n#endif\n"
    )
}

fn c_type(dtype: DType, rank: usize) -> String {
    match dtype {
        _ if rank > 0 => format!("Tk{dtype:?}x{rank}"),
        DType::Bool => "bool".to_owned(),
        DType::F32 => "float".to_owned(),
        DType::F64 => "double".to_owned(),
        _ => format!("{}int{}_t", if dtype.is_signed() { "" } else { "u" }, dtype.bits()),
    }
}

/// The kernel's parameters, then its results. Numbers keep the names apart, and off C's keywords.
fn params(Function { kir, .. }: &Function) -> Vec<Param> {
    let given =
        kir.params.iter().map(|param| (&*param.name, param.dtype, param.rank, param.mutable));
    let results =
        kir.results().iter().map(|&value| ("out", kir.ty(value).dtype, kir.ty(value).rank(), true));
    let mut end = 0;
    let params =
        given.chain(results).enumerate().map(|(number, (name, dtype, rank, is_written))| {
            let (name, word) = (name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"), end);
            end += parameter_words(rank, 0);
            Param { name: format!("{name}_{number}"), dtype, rank, is_written, word }
        });
    params.collect()
}

fn string(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// A site's message, with each value as `%`, a letter for its kind and a digit for its bytes.
fn message(kernel: &str, Site { file, line, message, .. }: &Site, with_text: bool) -> String {
    let place = Piece::Text(format!("kernel `{kernel}` failed at {file}:{line}: "));
    let pieces = [&place].into_iter().chain(message.iter().filter(|_| with_text));
    let pieces = pieces.map(|piece| match piece {
        Piece::Text(text) => text.replace('%', "%%"),
        Piece::Value { dtype, .. } => format!("%{}{}", &dtype.name()[..1], dtype.bytes()),
    });
    string(&pieces.collect::<String>())
}

fn definition(function: &Function) -> String {
    let Function { name, signature, kir } = function;
    let (params, first_result) = (params(function), kir.params.len());
    let (mut declared, mut before, mut after, mut table) =
        (String::new(), String::new(), String::new(), String::new());
    for (number, Param { name, dtype, rank, is_written, word }) in params.iter().enumerate() {
        let is_result = number >= first_result;
        let by_address = is_result || (*is_written && *rank == 0);
        let (star, address) =
            if by_address { ("*", name.clone()) } else { ("", format!("&{name}")) };
        declared += &format!("{} {star}{name}, ", c_type(*dtype, *rank));
        if *rank > 0 || !is_result {
            before += &format!("    memcpy(&words[{word}], {address}, sizeof {star}{name});\n");
        }
        if by_address {
            after += &format!("    memcpy({name}, &words[{word}], sizeof *{name});\n");
        }
        table += &format!("{{{}, {word}, {rank}, {}}}, ", string(name), dtype.bytes());
    }
    let may_use_vnni = kir.may_sum_narrow_products();
    let words = params.last().map_or(1, |last| last.word + parameter_words(last.rank, 0));
    let symbols: Vec<_> = (0..TARGETS.len()).map(|variant| function.symbol(variant)).collect();
    let sites =
        kir.sites.iter().enumerate().map(|(number, site)| message(&kir.name, site, number > 0));
    let (symbols, sites) = (symbols.join(", "), sites.collect::<Vec<_>>().join(",\n        "));
    let (signature, count) =
        (signature.split_whitespace().collect::<Vec<_>>().join(" "), params.len());
    format!(
        "TK_EXTERN TkiEntry {symbols};

// The kernel `{signature}`.
static inline bool {name}({declared}TkError *error) {{
    static const char *const sites[] = {{
        {sites}}};
    static const TkiParam params[] = {{{table}{{0, 0, 0, 0}}}};
    static const TkiKernel kernel = {{{{{symbols}}}, sites, params, {first_result}, {count}, {may_use_vnni}}};
    uint64_t words[{words}] = {{0}};
{before}    if (!tki_call(&kernel, words, error)) return false;
{after}    return true;
}}
"
    )
}
