//! XLA, through a PJRT plugin: programs go in as StableHLO, and run on buffers.
//!
//! Nothing is installed or loaded until the first buffer is made or program run.

mod cache;
mod default;
mod device;
mod disk;
mod install;
mod lower;
#[cfg(feature = "io")]
mod module;
mod pjrt;
mod platform;
mod replicas;

use std::sync::Arc;

use cache::CACHE;
#[cfg(test)]
pub use cache::compile_count;
pub use default::{default_device, set_device, with_device};
pub use device::Device;
#[cfg(feature = "io")]
pub use module::Module;
pub use pjrt::MemoryStats;
pub use replicas::{Input, run_replicas};

use crate::config;
use crate::error::Result;
use crate::host::Array;
use crate::ir::{Program, Type};
use crate::metrics::{self, Live};

/// Whether there is a plugin to use: this platform has one, or the user named one. Loads nothing.
pub fn is_available() -> bool {
    install::CPU.is_some() || config::plugin().is_some()
}

/// A tensor's data on a device. It may still be being computed.
pub struct Buffer {
    raw: pjrt::Buffer,
    device: Device,
    copies: replicas::Copies,
    _live: Live,
}

impl Buffer {
    /// Puts `array` on `device`; on the CPU without a copy, where its alignment allows.
    pub fn upload(array: &Array, ty: &Type, device: Device) -> Result<Self> {
        let raw = pjrt::Buffer::upload(device.client()?, device.index(), array, ty)?;
        metrics::TRANSFERS_TO_DEVICE.add(1);
        let _live = Live::new(if raw.is_shared() { 0 } else { ty.bytes() });
        Ok(Self { raw, device, copies: Default::default(), _live })
    }

    /// An output of a program.
    fn computed(raw: pjrt::Buffer, ty: &Type, device: Device) -> Self {
        Self { raw, device, copies: Default::default(), _live: Live::new(ty.bytes()) }
    }

    /// Waits, and gives the data. On the CPU the array is a view that keeps a clone of `self`, so
    /// a buffer whose `Arc` has one owner has no view.
    pub fn read(self: &Arc<Self>, ty: &Type) -> Result<Array> {
        metrics::TRANSFERS_TO_HOST.add(1);
        pjrt::Buffer::read(self, ty)
    }

    /// Waits until the data is computed, or gives the error that poisoned it.
    pub fn wait(&self) -> Result<()> {
        self.raw.wait()
    }

    pub fn device(&self) -> Device {
        self.device
    }
}

impl AsRef<pjrt::Buffer> for Buffer {
    fn as_ref(&self) -> &pjrt::Buffer {
        &self.raw
    }
}

/// Starts `program` on `device`, compiling it if the cache does not hold it, and does not wait.
///
/// `donate(i)` says that nothing else can reach argument `i`. If the program aliases it, it may
/// then be overwritten, and reading it afterwards is an error. A failure here donates nothing.
/// An aliased argument that is not donated is copied, and the call waits until it is computed.
pub fn run(
    program: &Program,
    device: Device,
    arguments: &[&Buffer],
    donate: &dyn Fn(usize) -> bool,
) -> Result<Vec<Buffer>> {
    let compiled = CACHE.get(program, &[device])?;
    let arguments = arguments.iter().map(|buffer| &buffer.raw);
    let aliased = program.aliases.iter().map(|&(input, _)| (input, donate(input)));
    let outputs = compiled.executable.execute(arguments, aliased)?;
    let buffer = |(raw, ty): (_, &Type)| Buffer::computed(raw, ty, device);
    Ok(outputs.zip(program.output_types()).map(buffer).collect())
}

/// Compiles `program` for `devices`, as `run` would.
pub fn compile(program: &Program, devices: &[Device]) -> Result<()> {
    CACHE.get(program, devices).map(drop)
}

/// `program` as StableHLO that any plugin can compile.
pub fn portable_text(program: &Program) -> String {
    lower::lower(program, lower::Target::Portable)
}

/// What XLA makes of `program` on `devices`. Compiles it, as `run` would.
pub fn optimized_text(program: &Program, devices: &[Device]) -> Result<String> {
    CACHE.get(program, devices)?.executable.optimized_text()
}

/// The memory that one run of `program` on each of `devices` needs. Compiles it, as `run` would.
pub fn memory_stats(program: &Program, devices: &[Device]) -> Result<MemoryStats> {
    CACHE.get(program, devices)?.executable.memory_stats()
}

#[cfg(test)]
pub mod tests;
