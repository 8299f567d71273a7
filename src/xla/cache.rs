//! The process's one cache of executables.
//!
//! The cache owns them, under a hash of their StableHLO, so equal programs share one. A program
//! holds only a weak shortcut to its own, and compiles again if that was evicted. No lock is held
//! while compiling, and the shortcut takes none but the program's.

use std::cell::Cell;
use std::io::{Write, stderr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, Once, OnceLock, Weak};

use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use super::Device;
use super::disk::Entry;
use super::lower::{Target, lower};
use super::pjrt::{Client, Executable};
use crate::config;
use crate::error::{Error, ErrorKind, Result};
use crate::host::simd::Isa;
use crate::ir::{Note, Op, Program};
use crate::sync::lock;

/// Linux allows a process 65,530 memory mappings by default, and the plugin crashes past them.
const MAX_MAPPINGS: usize = 20_000;

pub static CACHE: LazyLock<Cache> = LazyLock::new(Cache::default);

thread_local! {
    static COMPILES: Cell<u64> = const { Cell::new(0) };
}

/// How many programs this thread has had XLA compile. Neither a load from disk nor other threads'
/// work moves it.
#[cfg(test)]
pub fn compile_count() -> u64 {
    COMPILES.get()
}

/// What executables hold of the two things that can run out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub mappings: usize,
    pub bytes: usize,
}

impl Cost {
    /// The CPU plugin loads each of a program's object files into up to three mappings. It tells
    /// neither their number nor their size, but they are all in the serialized executable.
    fn of(serialized: Option<&[u8]>, code: &[u8]) -> Self {
        let (objects, size) = match serialized {
            Some(bytes) => (memchr::memmem::find_iter(bytes, b"\x7fELF").count(), bytes.len()),
            None => (code.split(|&byte| byte == b'\n').count(), code.len()),
        };
        let mappings = 3 * objects.max(1);
        Self { mappings, bytes: (64 << 10) + 4 * size + 4096 * mappings }
    }
}

/// An executable, and when it was last used.
pub struct Compiled {
    pub executable: Executable,
    pub cost: Cost,
    used: AtomicU64,
}

/// The place of one text on one list of devices. Threads that miss together wait here for the first.
type Slot = OnceLock<Result<Arc<Compiled>>>;

type Key = ([u8; 32], Vec<Device>);

/// The first device (a replicated program only ever has one list), whether kernels were asked for, and the executable.
type Shortcut = ((Device, bool), Weak<Compiled>);

/// A program's executables, kept in its memo.
#[derive(Default)]
pub struct Shortcuts(Mutex<SmallVec<[Shortcut; 1]>>);

#[derive(Default)]
pub struct Cache {
    slots: Mutex<FxHashMap<Key, Arc<Slot>>>,
    /// Ticks only at a lookup by text, since nothing is evicted between two of those.
    clock: AtomicU64,
}

impl Cache {
    /// The executable of `program` with a replica on each of `devices`.
    pub fn get(&self, program: &Program, devices: &[Device]) -> Result<Arc<Compiled>> {
        let kernels = config::kernels()?;
        self.by_shortcut(&program.memo(), (devices, kernels), || {
            program.check_bytes().map_err(|cause| Error::new(ErrorKind::Memory, cause))?;
            let target = match devices[0].client()?.has_kernels {
                true if kernels && Isa::native().is_some() => Target::Cpu,
                true => Target::Printing,
                false => Target::Portable,
            };
            if target == Target::Portable {
                warn_of_prints(program, devices[0]);
            }
            Ok(lower(program, target))
        })
    }

    /// The executable that `shortcuts` has for these devices, or else that of the StableHLO in `code`.
    pub fn by_shortcut<C: AsRef<[u8]>>(
        &self,
        shortcuts: &Shortcuts,
        (devices, kernels): (&[Device], bool),
        code: impl FnOnce() -> Result<C>,
    ) -> Result<Arc<Compiled>> {
        let place = (devices[0], kernels);
        let known = lock(&shortcuts.0).iter().find(|s| s.0 == place).and_then(|s| s.1.upgrade());
        if let Some(compiled) = known {
            compiled.used.store(self.clock.load(Relaxed), Relaxed);
            return Ok(compiled);
        }
        let limit = Cost { mappings: MAX_MAPPINGS, bytes: config::cache_bytes()? };
        let compiled = self.get_text(&code()?, devices, limit)?;
        let mut shortcuts = lock(&shortcuts.0);
        shortcuts.retain(|shortcut| shortcut.0 != place);
        shortcuts.push((place, Arc::downgrade(&compiled)));
        Ok(compiled)
    }

    /// The executable of `text` on `devices`. Others are evicted until the cache is within `limit`.
    pub fn get_text(
        &self,
        text: &(impl AsRef<[u8]> + ?Sized),
        devices: &[Device],
        limit: Cost,
    ) -> Result<Arc<Compiled>> {
        let (client, text) = (devices[0].client()?, text.as_ref());
        let key = (Sha256::digest(text).into(), devices.to_vec());
        let slot = lock(&self.slots).entry(key.clone()).or_default().clone();
        let compiled = slot.get_or_init(|| {
            let (executable, serialized) = load_or_compile(client, text, &key)?;
            let cost = Cost::of(serialized.as_deref(), text);
            Ok(Arc::new(Compiled { executable, cost, used: AtomicU64::new(u64::MAX) }))
        });
        match compiled {
            Ok(compiled) => {
                // Odd, so as to fall between the hits before this moment and those after it.
                compiled.used.store(self.clock.fetch_add(2, Relaxed) + 1, Relaxed);
                self.evict(limit, &key);
            }
            // The cause may pass, as a lack of memory does.
            Err(_) => lock(&self.slots).retain(|_, other| !Arc::ptr_eq(other, &slot)),
        }
        compiled.clone()
    }

    /// Drops the least recently used, apart from `spared`, until the rest are within `limit`.
    fn evict(&self, limit: Cost, spared: &Key) {
        let mut slots = lock(&self.slots);
        let mut total = Cost::default();
        let mut candidates = Vec::new();
        for (key, slot) in slots.iter() {
            let Some(Ok(compiled)) = slot.get() else { continue };
            total.mappings += compiled.cost.mappings;
            total.bytes += compiled.cost.bytes;
            if key != spared {
                candidates.push((compiled.used.load(Relaxed), key.clone(), compiled.cost));
            }
        }
        candidates.sort_unstable_by_key(|&(used, ..)| used);
        let mut evicted = Vec::new();
        for (_, key, cost) in candidates {
            if total.mappings <= limit.mappings && total.bytes <= limit.bytes {
                break;
            }
            total.mappings -= cost.mappings;
            total.bytes -= cost.bytes;
            evicted.push(slots.remove(&key));
        }
        drop(slots); // Before the executables, which are slow to unload.
    }
}

/// Says, once, that a device which cannot call back into this process leaves prints out.
fn warn_of_prints(program: &Program, device: Device) {
    static WARNED: Once = Once::new();
    let is_print = |op: &Op| matches!(op, Op::Note(note) if matches!(**note, Note::Print(_)));
    if program.steps.iter().any(|step| step.op.contains(&is_print)) {
        let fix = "Return the tensor and print it outside, or run on the CPU.";
        let warning = format!("`print` does nothing in a program compiled for {device}. {fix}");
        WARNED.call_once(|| _ = writeln!(stderr(), "gradix: warning: {warning}"));
    }
}

/// The executable of `text`, from the disk if it is there, and its serialized form if it has one.
fn load_or_compile(
    client: &'static Client,
    text: &[u8],
    (hash, devices): &Key,
) -> Result<(Executable, Option<Vec<u8>>)> {
    let ordinals: Vec<usize> = devices.iter().map(|device| device.index()).collect();
    let entry = Entry::of(client, &ordinals, hash)?;
    if let Some((executable, serialized)) = entry.as_ref().and_then(|entry| entry.load(client)) {
        return Ok((executable, Some(serialized)));
    }
    COMPILES.set(COMPILES.get() + 1);
    let executable = Executable::compile(client, &ordinals, text)?;
    let serialized = executable.serialize().ok();
    if let (Some(entry), Some(serialized)) = (entry, &serialized) {
        entry.store(serialized);
    }
    Ok((executable, serialized))
}
