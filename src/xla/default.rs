//! The default device: the thread's if it has one, and otherwise the process's.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Device;
use super::platform::first_device;
use crate::config;
use crate::error::Result;
use crate::sync::scoped;

/// The process's default device, or `u32::MAX` while the variable is unread. Every constructor asks.
static DEFAULT_DEVICE: AtomicU32 = AtomicU32::new(u32::MAX);

thread_local! {
    static SCOPED_DEVICE: Cell<Option<Device>> = const { Cell::new(None) };
}

/// Puts new tensors on `device`, for the whole process. Those that exist stay where they are.
pub fn set_device(device: Device) {
    DEFAULT_DEVICE.store(device.to_bits(), Relaxed);
}

/// Runs `f` with the tensors that this thread makes or loads on `device`.
///
/// ```
/// # use gradix::{Device, prelude::*, settings::with_device};
/// let second: Device = "cpu:1".parse()?;
/// assert_eq!(with_device(second, || Tensor::<f32>::ones([2])).device(), second);
/// # Ok::<(), gradix::Error>(())
/// ```
pub fn with_device<R>(device: Device, f: impl FnOnce() -> R) -> R {
    scoped(&SCOPED_DEVICE, Some(device), f)
}

/// The default device, on which this thread's new tensors go.
///
/// ```
/// # use gradix::prelude::*;
/// assert_eq!(gradix::settings::device()?, Tensor::new([1]).device());
/// # Ok::<(), gradix::Error>(())
/// ```
#[inline]
pub fn default_device() -> Result<Device> {
    match (SCOPED_DEVICE.get(), DEFAULT_DEVICE.load(Relaxed)) {
        (Some(device), _) => Ok(device),
        (None, u32::MAX) => read_device(),
        (None, bits) => Ok(Device::from_bits(bits)),
    }
}

#[cold]
fn read_device() -> Result<Device> {
    let device = config::device(str::parse)?.map_or_else(first_device, Ok)?;
    // Loading a plugin takes time, in which another thread may have made its choice.
    let chosen = DEFAULT_DEVICE.compare_exchange(u32::MAX, device.to_bits(), Relaxed, Relaxed);
    Ok(chosen.map_or_else(Device::from_bits, |_| device))
}
