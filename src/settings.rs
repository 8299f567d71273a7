//! Settings. Each is an environment variable, which a call here overrides for the process.
//!
//! | Variable | In code | Meaning |
//! |---|---|---|
//! | `GRADIX_DEVICE` | [`set_device`], [`with_device`] | Where new tensors go: `cpu`, `cuda`, `cuda:1` and so on; by default `cpu`, or the first device of `GRADIX_PLUGIN` |
//! | `GRADIX_PLUGIN` | [`set_plugin`] | A PJRT plugin to use instead of the installed one |
//! | `GRADIX_HOME` | [`set_home`] | The folder for plugins and compiled programs; by default `gradix` in the user's cache folder |
//! | `GRADIX_OFFLINE` | [`set_offline`] | `1` never downloads |
//! | `GRADIX_EAGER` | [`set_eager`], [`with_eager`] | `host` or `xla` runs every eager op on `cpu:0` that way |
//! | `GRADIX_KERNELS` | [`set_kernels`], [`with_kernels`] | `0` keeps gradix's own CPU kernels out of compiled programs, and `1` lets them in; by default `1` unless debug assertions are on |
//! | `GRADIX_DEBUG_NANS` | [`set_debug_nans`], [`with_debug_nans`] | `1` runs `jit` closures eagerly, and panics at the first op that makes a NaN |
//! | `GRADIX_CACHE_MIB` | [`set_cache_mib`] | The memory that compiled programs may hold, in MiB; by default 1024 |
//! | `GRADIX_DISK_CACHE` | [`set_disk_cache`] | `0` keeps no compiled programs on disk, and loads none |
//! | `GRADIX_DISK_CACHE_MIB` | [`set_disk_cache_mib`] | The disk space that compiled programs may take, in MiB; by default 1024 |
//!
//! An empty variable counts as unset. A plugin is loaded once, and no setting changes it after
//! that. [`try_init`] checks them all at the start of a program.

pub use crate::config::{Eager, home, offline, with_debug_nans, with_eager, with_kernels};
pub use crate::config::{set_cache_mib, set_disk_cache, set_home, set_offline, set_plugin};
pub use crate::config::{set_debug_nans, set_disk_cache_mib, set_eager, set_kernels};
pub use crate::xla::{default_device as device, set_device, with_device};

use crate::config;
use crate::error::Result;
use crate::xla::Device;

/// Checks every setting, and starts XLA on the default device, which it gives.
///
/// No program has to call it. One that does gets an error, in place of a later panic, for a
/// `GRADIX_` variable that means nothing and for a plugin, a driver or a device that is missing.
/// It installs the CPU's plugin if that is the one needed.
///
/// ```
/// # use gradix::prelude::*;
/// let device = gradix::settings::try_init()?;
/// assert_eq!(Tensor::<f32>::ones([2]).device(), device);
/// # Ok::<(), gradix::Error>(())
/// ```
pub fn try_init() -> Result<Device> {
    _ = (config::offline()?, config::eager()?, config::kernels()?, config::debug_nans()?);
    _ = (config::cache_bytes()?, config::disk_cache()?, config::disk_cache_bytes()?);
    device().and_then(|device| device.start().map(|()| device))
}
