//! A PJRT plugin of its own crate, which `plugins.rs` compiles. It is the CPU's under another name.
//!
//! `STAND_IN_FOR` is the CPU plugin's path, and the other two variables say what to report.

use std::ffi::{CString, c_char, c_int};

const PLATFORM_NAME: usize = 12;
const DEVICE_ATTRIBUTES: usize = 25;

/// The words of the table before its functions.
const HEAD: usize = 5;

unsafe extern "C" {
    fn dlopen(path: *const c_char, mode: c_int) -> usize;
    fn dlsym(library: usize, name: *const c_char) -> extern "C" fn() -> *const usize;
}

/// The address and length of a variable's text.
fn text(variable: &str) -> [usize; 2] {
    let text = std::env::var(variable).unwrap().leak();
    [text.as_ptr() as usize, text.len()]
}

extern "C" fn platform_name(arguments: &mut [usize; 5]) -> usize {
    [arguments[3], arguments[4]] = text("STAND_IN_PLATFORM");
    0
}

extern "C" fn device_attributes(arguments: &mut [usize; 5]) -> usize {
    let (name, [value, length]) = ("compute_capability", text("STAND_IN_CAPABILITY"));
    let attribute = Box::new([56, 0, name.as_ptr() as usize, name.len(), 0, value, length]);
    [arguments[3], arguments[4]] = [1, Box::into_raw(attribute) as usize];
    0
}

#[unsafe(no_mangle)]
extern "C" fn GetPjrtApi() -> *const usize {
    let path = CString::new(std::env::var("STAND_IN_FOR").unwrap()).unwrap();
    // SAFETY: the path is a plugin's, and its table starts with its own size.
    let mut table = unsafe {
        let table = dlsym(dlopen(path.as_ptr(), 1), c"GetPjrtApi".as_ptr())();
        std::slice::from_raw_parts(table, *table / size_of::<usize>()).to_vec()
    };
    table[HEAD + PLATFORM_NAME] = platform_name as *const () as usize;
    table[HEAD + DEVICE_ATTRIBUTES] = device_attributes as *const () as usize;
    table.leak().as_ptr()
}
