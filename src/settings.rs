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

use std::cell::Cell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};
use std::thread::LocalKey;

use crate::error::{Error, ErrorKind, Result};
use crate::xla::{self, Device};

/// One variable, and the value that code gave in its place.
struct Setting {
    variable: &'static str,
    given: RwLock<Option<OsString>>,
}

static DEVICE: Setting = Setting::new("GRADIX_DEVICE");
static PLUGIN: Setting = Setting::new("GRADIX_PLUGIN");
static HOME: Setting = Setting::new("GRADIX_HOME");
static OFFLINE: Setting = Setting::new("GRADIX_OFFLINE");
static EAGER: Setting = Setting::new("GRADIX_EAGER");
static KERNELS: Setting = Setting::new("GRADIX_KERNELS");
static DEBUG_NANS: Setting = Setting::new("GRADIX_DEBUG_NANS");
static CACHE_MIB: Setting = Setting::new("GRADIX_CACHE_MIB");
static DISK_CACHE: Setting = Setting::new("GRADIX_DISK_CACHE");
static DISK_CACHE_MIB: Setting = Setting::new("GRADIX_DISK_CACHE_MIB");

impl Setting {
    const fn new(variable: &'static str) -> Self {
        Self { variable, given: RwLock::new(None) }
    }

    fn set(&self, value: impl Into<OsString>) {
        *self.given.write().unwrap_or_else(PoisonError::into_inner) = Some(value.into());
    }

    fn get(&self) -> Option<OsString> {
        let given = self.given.read().unwrap_or_else(PoisonError::into_inner).clone();
        given.or_else(|| std::env::var_os(self.variable)).filter(|value| !value.is_empty())
    }

    /// The meaning of the value among `words`, whatever its case and the space around it.
    fn choice<T: Copy>(&self, words: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.get() else { return Ok(None) };
        let value = value.to_string_lossy();
        let found = words.iter().find(|(word, _)| value.trim().eq_ignore_ascii_case(word));
        found.map(|&(_, meaning)| Some(meaning)).ok_or_else(|| {
            let words = words.iter().map(|&(word, _)| word).collect::<Vec<_>>().join(", ");
            let message = format!("{} is {value:?}; set it to one of {words}", self.variable);
            Error::new(ErrorKind::Setting, message)
        })
    }

    fn flag(&self) -> Result<Option<bool>> {
        self.choice(&[("1", true), ("0", false), ("true", true), ("false", false)])
    }

    /// The value, a number of MiB, in bytes.
    fn bytes(&self) -> Result<Option<usize>> {
        let Some(value) = self.get() else { return Ok(None) };
        let (variable, value) = (self.variable, value.to_string_lossy());
        value.trim().parse().map(|mib: usize| Some(mib.saturating_mul(1 << 20))).map_err(|_| {
            let message = format!("{variable} is {value:?}; set it to a whole number of MiB");
            Error::new(ErrorKind::Setting, message)
        })
    }
}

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
    _ = (offline()?, eager()?, kernels()?, debug_nans()?);
    _ = (cache_bytes()?, disk_cache()?, disk_cache_bytes()?);
    device().and_then(|device| device.start().map(|()| device))
}

/// The process's default device, or `u32::MAX` while the variable is unread. Every constructor asks.
static DEFAULT_DEVICE: AtomicU32 = AtomicU32::new(u32::MAX);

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
    scoped(&SCOPED_DEVICE, device, f)
}

/// The default device, on which this thread's new tensors go.
///
/// ```
/// # use gradix::prelude::*;
/// assert_eq!(gradix::settings::device()?, Tensor::new([1]).device());
/// # Ok::<(), gradix::Error>(())
/// ```
#[inline]
pub fn device() -> Result<Device> {
    match (SCOPED_DEVICE.get(), DEFAULT_DEVICE.load(Relaxed)) {
        (Some(device), _) => Ok(device),
        (None, u32::MAX) => read_device(),
        (None, bits) => Ok(Device::from_bits(bits)),
    }
}

#[cold]
fn read_device() -> Result<Device> {
    let device = match DEVICE.get() {
        None => xla::first_device()?,
        Some(name) => name.to_string_lossy().parse().map_err(|error: Error| {
            Error::new(error.kind(), format!("{} is {name:?}: {error}", DEVICE.variable))
        })?,
    };
    // Loading a plugin takes time, in which another thread may have made its choice.
    let chosen = DEFAULT_DEVICE.compare_exchange(u32::MAX, device.to_bits(), Relaxed, Relaxed);
    Ok(chosen.map_or_else(Device::from_bits, |_| device))
}

/// Uses the PJRT plugin at `path` instead of the installed one.
pub fn set_plugin(path: impl Into<PathBuf>) {
    PLUGIN.set(path.into());
}

pub(crate) fn plugin() -> Option<PathBuf> {
    PLUGIN.get().map(PathBuf::from)
}

/// Keeps plugins and compiled programs in `folder`.
pub fn set_home(folder: impl Into<PathBuf>) {
    HOME.set(folder.into());
}

/// The folder for plugins and other downloads, which may not exist yet.
///
/// ```
/// gradix::settings::set_home("downloads");
/// assert!(gradix::settings::home()?.ends_with("downloads"));
/// # Ok::<(), gradix::Error>(())
/// ```
pub fn home() -> Result<PathBuf> {
    let folder = HOME.get().map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("gradix")));
    folder.ok_or_else(|| {
        Error::new(ErrorKind::Setting, "this user has no cache folder; set GRADIX_HOME to a folder")
    })
}

/// Forbids or allows downloads.
pub fn set_offline(offline: bool) {
    OFFLINE.set(offline.to_string());
}

/// Whether downloads are forbidden, for programs that make their own.
///
/// ```
/// gradix::settings::set_offline(true);
/// assert!(gradix::settings::offline()?);
/// # Ok::<(), gradix::Error>(())
/// ```
pub fn offline() -> Result<bool> {
    Ok(OFFLINE.flag()?.unwrap_or(false))
}

/// Bounds the memory that compiled programs hold, in MiB, from the next compile on.
///
/// Past the bound, the least recently used are dropped, and compile again if they are needed.
/// Sizes are estimates, and the newest program is kept even at 0.
pub fn set_cache_mib(mib: usize) {
    CACHE_MIB.set(mib.to_string());
}

pub(crate) fn cache_bytes() -> Result<usize> {
    Ok(CACHE_MIB.bytes()?.unwrap_or(1024 << 20))
}

/// Chooses whether compiled programs are kept on disk and loaded from there, as they are by default.
pub fn set_disk_cache(enabled: bool) {
    DISK_CACHE.set(enabled.to_string());
}

pub(crate) fn disk_cache() -> Result<bool> {
    // Our unit tests count compiles, which must not depend on what an earlier run left.
    Ok(DISK_CACHE.flag()?.unwrap_or(!cfg!(test)))
}

/// Bounds the disk space that compiled programs take, in MiB, from the next that is stored on.
///
/// Past the bound, the least recently used are deleted until a quarter of it is free.
pub fn set_disk_cache_mib(mib: usize) {
    DISK_CACHE_MIB.set(mib.to_string());
}

pub(crate) fn disk_cache_bytes() -> Result<usize> {
    Ok(DISK_CACHE_MIB.bytes()?.unwrap_or(1024 << 20))
}

/// How eager ops on `cpu:0` run. `jit`, and every other device, is XLA whatever this says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Eager {
    /// Small ops in Rust kernels, and large ones as cached XLA programs. This is the default.
    Auto,
    /// All in Rust kernels.
    Host,
    /// All as XLA programs.
    Xla,
}

const TIERS: [(&str, Eager); 3] =
    [("auto", Eager::Auto), ("host", Eager::Host), ("xla", Eager::Xla)];

/// The process's place in `TIERS`, or a place past its end while the variable is unread. Every
/// eager op asks, so it must not cost a lock.
static TIER: AtomicU8 = AtomicU8::new(u8::MAX);

thread_local! {
    static SCOPED_DEVICE: Cell<Option<Device>> = const { Cell::new(None) };
    static SCOPED_TIER: Cell<Option<Eager>> = const { Cell::new(None) };
    static SCOPED_DEBUG_NANS: Cell<Option<bool>> = const { Cell::new(None) };
    static SCOPED_KERNELS: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Chooses how eager ops run, for the whole process.
pub fn set_eager(tier: Eager) {
    TIER.store(tier as u8, Relaxed);
}

/// Runs `f` with this thread's eager ops on `tier`.
pub fn with_eager<R>(tier: Eager, f: impl FnOnce() -> R) -> R {
    scoped(&SCOPED_TIER, tier, f)
}

/// Runs `f` with `value` in this thread's `slot`.
fn scoped<T: Copy, R>(
    slot: &'static LocalKey<Cell<Option<T>>>,
    value: T,
    f: impl FnOnce() -> R,
) -> R {
    struct Restore<T: Copy + 'static>(&'static LocalKey<Cell<Option<T>>>, Option<T>);
    impl<T: Copy> Drop for Restore<T> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _restore = Restore(slot, slot.replace(Some(value)));
    f()
}

pub(crate) fn eager() -> Result<Eager> {
    let known = || TIERS.get(usize::from(TIER.load(Relaxed))).map(|&(_, tier)| tier);
    if let Some(tier) = SCOPED_TIER.get().or_else(known) {
        return Ok(tier);
    }
    let tier = EAGER.choice(&TIERS)?.unwrap_or(Eager::Auto);
    set_eager(tier);
    Ok(tier)
}

/// The process's choice as 0 or 1, or more while the variable is unread. Every run asks.
static USE_KERNELS: AtomicU8 = AtomicU8::new(u8::MAX);

/// Chooses whether compiled programs and eager products use gradix's own vector kernels on the CPU,
/// for the whole process.
///
/// The kernels need AVX2 or AVX-512, and replace XLA's code where they are faster. They round
/// differently. Being Rust, they are slow unless optimized, so they are off by default in a build
/// with debug assertions.
pub fn set_kernels(enabled: bool) {
    USE_KERNELS.store(enabled.into(), Relaxed);
}

/// Runs `f` with gradix's own CPU kernels on or off, in the programs that this thread starts.
///
/// ```
/// # use gradix::{prelude::*, settings::with_kernels};
/// let square = jit(|x: &Tensor| x.matmul(x));
/// let x = Tensor::<f32>::ones([64, 64]);
/// assert_eq!(with_kernels(true, || square.call(&x)), with_kernels(false, || square.call(&x)));
/// ```
pub fn with_kernels<R>(enabled: bool, f: impl FnOnce() -> R) -> R {
    scoped(&SCOPED_KERNELS, enabled, f)
}

pub(crate) fn kernels() -> Result<bool> {
    let known = || [false, true].get(usize::from(USE_KERNELS.load(Relaxed))).copied();
    if let Some(enabled) = SCOPED_KERNELS.get().or_else(known) {
        return Ok(enabled);
    }
    let enabled = KERNELS.flag()?.unwrap_or(!cfg!(debug_assertions));
    set_kernels(enabled);
    Ok(enabled)
}

/// The process's choice as 0 or 1, or more while the variable is unread. Every op asks.
static SEEK_NANS: AtomicU8 = AtomicU8::new(u8::MAX);

/// Chooses whether to look for the op that makes a NaN, for the whole process. It is slow.
///
/// `jit` closures then run eagerly, and the first op to make a NaN from operands that had none
/// panics with its name and the line that called it. A NaN that a derivative makes, and that reaches
/// the result, panics with the op's name and the line that asked for the derivative.
pub fn set_debug_nans(enabled: bool) {
    SEEK_NANS.store(enabled.into(), Relaxed);
}

/// Runs `f` with the search of [`set_debug_nans`] on or off for this thread.
///
/// ```should_panic
/// # use gradix::{prelude::*, settings::with_debug_nans};
/// let f = jit(|x: &Tensor| (x - 2.0).log().sum(..));
/// with_debug_nans(true, || f.call(&Tensor::ones([3]))); // `log` made a NaN ..
/// ```
pub fn with_debug_nans<R>(enabled: bool, f: impl FnOnce() -> R) -> R {
    scoped(&SCOPED_DEBUG_NANS, enabled, f)
}

#[inline]
pub(crate) fn debug_nans() -> Result<bool> {
    match (SCOPED_DEBUG_NANS.get(), SEEK_NANS.load(Relaxed)) {
        (Some(enabled), _) => Ok(enabled),
        (None, known @ (0 | 1)) => Ok(known == 1),
        (None, _) => Ok(DEBUG_NANS.flag()?.unwrap_or(false)).inspect(|&on| set_debug_nans(on)),
    }
}
