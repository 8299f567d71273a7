//! The settings that need no device: environment variables, and what code gave in their place.
//!
//! Users reach them through [`settings`](crate::settings), and every layer reads them here.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};

use crate::error::{Error, ErrorKind, Result};
use crate::sync::scoped;

/// One variable, and the value that code gave in its place.
struct Setting {
    variable: &'static str,
    given: RwLock<Option<OsString>>,
    /// For one that every op reads, and so must cost no lock: the place of its value among its
    /// words, or `UNREAD`.
    place: AtomicU8,
}

const UNREAD: u8 = u8::MAX;

const FLAGS: [(&str, bool); 4] = [("1", true), ("0", false), ("true", true), ("false", false)];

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
        Self { variable, given: RwLock::new(None), place: AtomicU8::new(UNREAD) }
    }

    fn set(&self, value: impl Into<OsString>) {
        *self.given.write().unwrap_or_else(PoisonError::into_inner) = Some(value.into());
    }

    fn get(&self) -> Option<OsString> {
        let given = self.given.read().unwrap_or_else(PoisonError::into_inner).clone();
        given.or_else(|| std::env::var_os(self.variable)).filter(|value| !value.is_empty())
    }

    /// The meaning of the value among `words`, whatever its case and the space around it.
    #[cold]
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
        self.choice(&FLAGS)
    }

    /// The choice among `words`, for which the variable is read once.
    #[inline]
    fn kept<T: Copy + PartialEq>(&self, words: &[(&str, T)], default: T) -> Result<T> {
        if let Some(&(_, meaning)) = words.get(usize::from(self.place.load(Relaxed))) {
            return Ok(meaning);
        }
        let meaning = self.choice(words)?.unwrap_or(default);
        self.keep(words, meaning);
        Ok(meaning)
    }

    #[cold]
    fn keep<T: PartialEq>(&self, words: &[(&str, T)], meaning: T) {
        let place = words.iter().position(|word| word.1 == meaning).expect("it has a word");
        self.place.store(place as u8, Relaxed);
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

/// What `parse` makes of the name in `GRADIX_DEVICE`, if there is one.
pub(crate) fn device<T>(parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let Some(name) = DEVICE.get() else { return Ok(None) };
    parse(&name.to_string_lossy()).map(Some).map_err(|error| {
        Error::new(error.kind(), format!("{} is {name:?}: {error}", DEVICE.variable))
    })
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

thread_local! {
    static SCOPED_TIER: Cell<Option<Eager>> = const { Cell::new(None) };
    static SCOPED_DEBUG_NANS: Cell<Option<bool>> = const { Cell::new(None) };
    static SCOPED_KERNELS: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Chooses how eager ops run, for the whole process.
pub fn set_eager(tier: Eager) {
    EAGER.keep(&TIERS, tier);
}

/// Runs `f` with this thread's eager ops on `tier`.
pub fn with_eager<R>(tier: Eager, f: impl FnOnce() -> R) -> R {
    scoped(&SCOPED_TIER, Some(tier), f)
}

pub(crate) fn eager() -> Result<Eager> {
    SCOPED_TIER.get().map_or_else(|| EAGER.kept(&TIERS, Eager::Auto), Ok)
}

/// Chooses whether compiled programs and eager products use gradix's own vector kernels on the CPU,
/// for the whole process.
///
/// The kernels need AVX2 or AVX-512, and replace XLA's code where they are faster. They round
/// differently. Being Rust, they are slow unless optimized, so they are off by default in a build
/// with debug assertions.
pub fn set_kernels(enabled: bool) {
    KERNELS.keep(&FLAGS, enabled);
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
    scoped(&SCOPED_KERNELS, Some(enabled), f)
}

pub(crate) fn kernels() -> Result<bool> {
    SCOPED_KERNELS.get().map_or_else(|| KERNELS.kept(&FLAGS, !cfg!(debug_assertions)), Ok)
}

/// Chooses whether to look for the op that makes a NaN, for the whole process. It is slow.
///
/// `jit` closures then run eagerly, and the first op to make a NaN from operands that had none
/// panics with its name and the line that called it. A NaN that a derivative makes, and that reaches
/// the result, panics with the op's name and the line that asked for the derivative.
pub fn set_debug_nans(enabled: bool) {
    DEBUG_NANS.keep(&FLAGS, enabled);
}

/// Runs `f` with the search of [`set_debug_nans`] on or off for this thread.
///
/// ```should_panic
/// # use gradix::{prelude::*, settings::with_debug_nans};
/// let f = jit(|x: &Tensor| (x - 2.0).log().sum(..));
/// with_debug_nans(true, || f.call(&Tensor::ones([3]))); // `log` made a NaN ..
/// ```
pub fn with_debug_nans<R>(enabled: bool, f: impl FnOnce() -> R) -> R {
    scoped(&SCOPED_DEBUG_NANS, Some(enabled), f)
}

#[inline]
pub(crate) fn debug_nans() -> Result<bool> {
    SCOPED_DEBUG_NANS.get().map_or_else(|| DEBUG_NANS.kept(&FLAGS, false), Ok)
}
