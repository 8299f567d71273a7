//! Printing a value, eagerly or from inside a compiled program. It needs no particular processor.

use std::io::{self, Write, stderr};
use std::sync::{Mutex, OnceLock};

use crate::host::Array;
use crate::ir::Type;
use crate::promote::DType::{self, *};
use crate::sync::lock;

/// The name by which a program asks for [`run`].
pub const NAME: &str = "print";

/// Lays a tensor out as text. A later layer knows how, and sets this before it binds a print.
pub static FORMAT: OnceLock<fn(&Type, Array) -> String> = OnceLock::new();

const DTYPES: [DType; 13] = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64];

/// Writes to the standard error stream in one piece. A stream that is closed is no failure.
pub fn print(label: &str, ty: &Type, array: Array) {
    let format = FORMAT.get().expect("whatever made the print gave a format");
    let line = format!("{label}: {}\n", format(ty, array));
    static WRITING: Mutex<()> = Mutex::new(());
    let _alone = lock(&WRITING);
    _ = unlocked_stderr().and_then(|mut stream| stream.write_all(line.as_bytes()));
}

/// The stream without Rust's lock, which `eprintln!("{y}")` holds while it waits for `y`.
fn unlocked_stderr() -> io::Result<std::fs::File> {
    #[cfg(not(windows))]
    let copy = std::os::fd::AsFd::as_fd(&stderr()).try_clone_to_owned();
    #[cfg(windows)]
    let copy = std::os::windows::io::AsHandle::as_handle(&stderr()).try_clone_to_owned();
    Ok(copy?.into())
}

/// The element type, the rank, the lengths and then the label's bytes.
pub fn settings(label: &str, ty: &Type) -> Vec<usize> {
    let dtype = DTYPES.iter().position(|&dtype| dtype == ty.dtype).expect("all are listed");
    let head = [dtype, ty.rank()].into_iter().chain(ty.shape.iter().copied());
    head.chain(label.bytes().map(usize::from)).collect()
}

/// Prints the `bytes` of a tensor, as `settings` describe it.
pub fn run(settings: &[usize], bytes: &[u8]) {
    let (shape, label) = settings[2..].split_at(settings[1]);
    let label: Vec<u8> = label.iter().map(|&byte| byte as u8).collect();
    let array = Array::copy_of(bytes).unwrap_or_else(|error| panic!("{error}"));
    print(&String::from_utf8_lossy(&label), &Type::new(DTYPES[settings[0]], shape), array);
}
