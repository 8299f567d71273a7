//! Safe wrappers over PJRT, the C interface of XLA's plugins. This is the crate's only FFI.
//!
//! A plugin and its client are never unloaded, so everything else refers to them as `'static`.

mod api;
mod buffer;
mod client;
mod executable;
mod exit;
mod ffi;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod imports;
mod optimized;
mod options;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod recycle;
#[cfg(feature = "io")]
mod signature;
mod sys;
mod turns;

pub use buffer::Buffer;
pub use client::Client;
pub use executable::{Executable, MemoryStats};
pub use ffi::HANDLER;
#[cfg(feature = "io")]
pub use signature::Signature;
