use std::fs;
use std::process::Command;

fn field(ranks: usize) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let status = Command::new("mpirun")
        .args(["--oversubscribe", "--allow-run-as-root", "-n", &ranks.to_string()])
        .args([env!("CARGO_BIN_EXE_fluid"), "--height=61", "--width=90", "--steps=107"])
        .args(["--reynolds=30", "--field=field"])
        .current_dir(&folder)
        .status();
    assert!(status.expect("Open MPI is installed").success());
    fs::read(folder.path().join("field")).unwrap()
}

#[test]
fn three_ranks_give_the_bits_of_one() {
    let whole = field(1);
    assert_eq!(whole.len(), 9 * 61 * 90 * 4);
    assert!(field(3) == whole);
}
