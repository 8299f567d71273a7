//! What must not compile, and the words of ours that say why.
//!
//! It runs `rustc` on the library that these tests link, and so builds nothing a second time.

use std::process::Command;
use std::{env, fs};

const SETUP: &str = "let (mask, x) = (Tensor::new([true]), Tensor::<f32>::ones([1])); \
                     let (mut n, bytes) = (Tensor::<i32>::ones([1]), Tensor::<u8>::ones([1]));";

/// Statements, and a part of the error that each gives.
const CASES: &[(&str, &str)] = &[
    ("&mask - &mask", "this operation needs numbers, not `bool`"),
    ("-&mask", "cannot apply unary operator `-`"),
    ("&x & &x", "need bool or integer tensors, but these operands give `f32`"),
    ("n.cast::<u64>() | &n", "but these operands give `f64`"),
    ("&x << 1", "this operation needs integers, not `f32`"),
    ("!&x", "cannot apply unary operator `!`"),
    ("&n + 1i64", "a `Tensor<i32>` cannot be combined with `i64`"),
    ("&bytes + 300", "literal out of range for `u8`"),
    ("n += &x", "type mismatch"),
    ("n /= 2", "`/=` cannot be applied"),
    ("2.0f32 * &x", "put it on the right"),
    ("&x * Tensor::scalar(0.1)", "type annotations needed"),
    ("Tensor::<f32>::new([1u8])", "a tensor of `f32` cannot be made from `[u8; 1]`"),
    ("let y: Tensor<f32> = &x + x.cast::<f64>()", "mismatched types"),
    ("grad(|n| n.sum(..), &n)", "this operation needs floats, not `i32`"),
    ("jit(|x: &Tensor, rate: f64| x * rate)", "`&Tensor::scalar(x)`, or one that"),
    ("let mut rng = Prng::new(0); vmap(|x| rng.normal_like(x), &x)", "in a `Fn` closure"),
    ("vmap(|(a, _)| a.sum(..), &(&x, &x))", "a tree holds no references"),
    ("let tape = Tape::new(); std::thread::spawn(move || drop(tape))", "cannot be sent"),
    ("#[derive(Clone, Tree)] struct S { rate: f64 }", "add `#[tree(static)]`"),
    ("#[derive(Clone, Tree)] struct S { #[tree(static)] w: Tensor }", "cannot be static"),
    ("#[derive(Clone, Tree)] struct S { #[tree(skip)] w: Tensor }", "expected `static`, `frozen`"),
];

/// What `rustc` says of `statement`, if it refuses it.
fn refusal(statement: &str) -> Option<String> {
    let dependencies = env::current_exe().unwrap().parent().unwrap().to_owned();
    let library = (fs::read_dir(&dependencies).unwrap().map(|entry| entry.unwrap().path()))
        .filter(|path| path.extension().is_some_and(|extension| extension == "rlib"))
        .filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("libgradix-"))
        .max_by_key(|path| path.metadata().unwrap().modified().unwrap());
    let folder = tempfile::tempdir().unwrap();
    let program = format!("use gradix::prelude::*; fn main() {{ {SETUP} {statement}; }}");
    fs::write(folder.path().join("case.rs"), program).unwrap();
    let output = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .arg(folder.path().join("case.rs"))
        .args(["--edition=2024", "--emit=metadata", "--allow=warnings", "--out-dir"])
        .arg(folder.path())
        .arg(format!("--extern=gradix={}", library.unwrap().display()))
        .arg(format!("-Ldependency={}", dependencies.display()))
        .output()
        .unwrap();
    (!output.status.success()).then(|| String::from_utf8(output.stderr).unwrap())
}

#[test]
fn each_mistake_is_refused_with_its_reason() {
    assert_eq!(refusal("n += &bytes * &mask"), None);
    for (statement, reason) in CASES {
        let error = refusal(statement).unwrap_or_else(|| panic!("`{statement}` compiled"));
        assert!(error.contains(reason), "`{statement}` lacks {reason:?}:\n{error}");
    }
}
