//! `tkc emit obj`, with the system's C and C++ compilers.

use std::process::Command;

use crate::{DATA, tkc};

#[test]
fn a_c_program_links_and_calls_the_object() {
    let folder = tempfile::tempdir().unwrap();
    tkc(&format!("emit obj for_c.tk -o {}/kernels.o", folder.path().display())).unwrap();
    for line in ["cc -std=c11", "cc -O2 -fopenmp", "c++ -std=c++17 -x c++"] {
        let (compiler, options) = line.split_once(' ').unwrap();
        let mut build = Command::new(compiler);
        build.args(options.split(' ')).arg(format!("{DATA}/caller.c")).current_dir(&folder);
        build.args(
            "-x none kernels.o -I. -lm -Wall -Wextra -Wpedantic -Werror -Wl,--fatal-warnings"
                .split(' '),
        );
        assert!(build.status().unwrap().success(), "{line}");

        let output =
            Command::new(folder.path().join("a.out")).env("OMP_NUM_THREADS", "3").output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        for expected in [
            "`cube` failed at for_c.tk:1: `out_1` has shape [2, 300], but the result has shape [300, 300]\n",
            "`pick` failed at for_c.tk:6: index -4 ",
            "100% \"done\"??/ (comparing 0 with 0)\n",
        ] {
            assert!(text.contains(expected), "{line}: {text}");
        }
    }
}

#[test]
fn what_c_cannot_call_is_refused_before_anything_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let error =
        tkc(&format!("emit obj kernels.tk -o {}/kernels.o", folder.path().display())).unwrap_err();
    assert!(error.contains("C cannot call `row`, since it prints"), "{error}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    assert!(tkc("emit obj kernels.tk").unwrap_err().contains("-o NAME.o"));
}
