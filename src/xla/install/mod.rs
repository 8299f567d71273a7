//! Installs the CPU plugin on first use, from the wheel that OpenXLA publishes.
//!
//! The plugin's file appears only by a rename, whole and checked, so finding it needs no lock.
//! Installing takes one, and works in a scratch folder that only the lock's holder touches.

pub mod cuda;

use std::fs::{self, File};
use std::io::{self, Cursor, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use crate::config;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;

/// A wheel that holds a plugin.
#[derive(Clone, Copy)]
pub struct Wheel<'a> {
    package: &'a str,
    version: &'a str,
    sha256: &'a str,
    /// The plugin's path inside.
    member: &'a str,
}

/// This platform's CPU plugin, if it has one.
pub const CPU: Option<Wheel> = if !cfg!(all(target_os = "linux", target_env = "gnu")) {
    None
} else if cfg!(target_arch = "x86_64") {
    Some(cpu_wheel("55837b6b7b47daa717f2d9a5a03563ea0ceaa338d06a81a1e2d3f060d960decc"))
} else if cfg!(target_arch = "aarch64") {
    Some(cpu_wheel("8f613be6e891858f40d64f9799319502fff42689661944fc18a6ffd8210b30c9"))
} else {
    None
};

const fn cpu_wheel(sha256: &str) -> Wheel<'_> {
    let member = "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so";
    Wheel { package: "xla-cpu-pjrt", version: "0.0.1", sha256, member }
}

/// How long a failed download's error is repeated before pip is run again.
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// Puts the wheel that a requirement names in a folder, or says why it cannot and what to do.
type Fetch<'a> = &'a dyn Fn(&str, &Path) -> Result<(), String>;

/// The path of the CPU plugin, which is installed first if it is not there.
pub fn cpu_plugin() -> Result<PathBuf> {
    static INSTALLER: Installer = Installer::new();
    let fetch = |requirement: &str, folder: &Path| pip_download("python3", requirement, folder);
    INSTALLER.plugin(CPU, &config::home()?, config::offline()?, &fetch)
}

/// Remembers the last failed download, so that a loop of ops does not run pip for each.
struct Installer {
    failure: Mutex<Option<(PathBuf, Instant, Error)>>,
}

impl Installer {
    const fn new() -> Self {
        Self { failure: Mutex::new(None) }
    }

    fn plugin(
        &self,
        wheel: Option<Wheel>,
        home: &Path,
        offline: bool,
        fetch: Fetch,
    ) -> Result<PathBuf> {
        let wheel = wheel.ok_or_else(unsupported)?;
        let path = wheel.path(&std::path::absolute(home).map_err(|e| unwritable(home, e))?);
        if path.is_file() {
            return Ok(path);
        }
        if offline {
            return Err(failure(format!(
                "the XLA plugin is not at {}, and GRADIX_OFFLINE forbids downloading it. Unset \
                 GRADIX_OFFLINE for one run, or point GRADIX_PLUGIN at a copy of the plugin",
                path.display()
            )));
        }
        let mut last = lock(&self.failure);
        if let Some((failed, when, error)) = &*last
            && *failed == path
            && when.elapsed() < RETRY_AFTER
        {
            return Err(error.clone());
        }
        match wheel.install(&path, fetch) {
            Ok(()) => Ok(path),
            Err(Fault::Folder(error)) => Err(unwritable(home, error)),
            Err(Fault::Download(reason)) => {
                let error = failure(format!(
                    "cannot download the XLA plugin ({}): {reason}, or point GRADIX_PLUGIN at a \
                     copy of the plugin",
                    wheel.requirement()
                ));
                *last = Some((path, Instant::now(), error.clone()));
                Err(error)
            }
        }
    }
}

enum Fault {
    Folder(io::Error),
    Download(String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Folder(error)
    }
}

impl Wheel<'_> {
    fn requirement(&self) -> String {
        format!("{}=={}", self.package, self.version)
    }

    /// Names the architecture, since machines may share a home.
    fn path(&self, home: &Path) -> PathBuf {
        let folder = format!("{}-{}-{}", self.package, self.version, std::env::consts::ARCH);
        let name = self.member.rsplit('/').next().unwrap_or(self.member);
        home.join("plugins").join(folder).join(name)
    }

    fn install(&self, path: &Path, fetch: Fetch) -> Result<(), Fault> {
        let scratch = path.with_file_name("partial");
        fs::create_dir_all(path.with_file_name(""))?;
        let lock = File::create(path.with_file_name("lock"))?;
        lock.lock()?;
        if path.is_file() {
            return Ok(());
        }
        _ = fs::remove_dir_all(&scratch); // What an interrupted install left.
        fs::create_dir(&scratch)?;
        let (requirement, place) = (self.requirement(), path.display());
        _ = writeln!(io::stderr(), "gradix: fetching XLA ({requirement}) with pip, to {place}");
        let result = fetch(&requirement, &scratch)
            .map_err(Fault::Download)
            .and_then(|()| self.unpack(&scratch, path));
        _ = fs::remove_dir_all(&scratch);
        result
    }

    /// Checks the wheel in `scratch`, and moves its plugin to `path`.
    fn unpack(&self, scratch: &Path, path: &Path) -> Result<(), Fault> {
        let mut files = fs::read_dir(scratch)?.flatten().map(|entry| entry.path());
        let wheel = files.find(|file| file.extension().is_some_and(|ending| ending == "whl"));
        let wheel =
            wheel.ok_or(Fault::Download("pip saved no wheel. Check its settings".into()))?;
        let bytes = fs::read(wheel)?;
        let sha256 = sha256(&bytes);
        if sha256 != self.sha256 {
            return Err(Fault::Download(format!(
                "its SHA-256 is {sha256} and should be {}, so nothing was installed. Check pip's \
                 index and cache",
                self.sha256
            )));
        }
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(io::Error::from)?;
        let unpacked = scratch.join("plugin");
        let mut file = File::create(&unpacked)?;
        io::copy(&mut archive.by_name(self.member).map_err(io::Error::from)?, &mut file)?;
        file.sync_all()?;
        drop(file);
        Ok(fs::rename(unpacked, path)?)
    }
}

/// Downloads with pip, which knows the user's mirror, proxy and certificates.
fn pip_download(python: &str, requirement: &str, folder: &Path) -> Result<(), String> {
    let output = Command::new(python)
        .args(["-m", "pip", "download", "--no-deps", "--only-binary", ":all:", "--no-input"])
        .args(["--quiet", "--disable-pip-version-check", "--dest", ".", requirement])
        .current_dir(folder) // `-m` imports from here, so it must not be a folder with code in it.
        .output()
        .map_err(|error| format!("cannot run {python} ({error}). Install Python 3 with pip"))?;
    if output.status.success() {
        return Ok(());
    }
    Err(explain_pip(python, &String::from_utf8_lossy(&output.stderr)))
}

fn explain_pip(python: &str, stderr: &str) -> String {
    if stderr.contains("No module named pip") {
        return format!("{python} has no pip. Install pip");
    }
    let lines: Vec<_> = stderr.trim().lines().collect();
    let last = lines[lines.len().saturating_sub(3)..].join("\n    ");
    format!("pip failed:\n    {last}\nCheck the network and pip's settings")
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn failure(message: String) -> Error {
    Error::new(ErrorKind::Plugin, message)
}

fn unsupported() -> Error {
    use std::env::consts::{ARCH, OS};
    failure(format!(
        "XLA's plugin is published only for Linux with glibc on x86-64 and aarch64, and this is \
         {OS} on {ARCH}. Eager ops work without it; for `jit`, point GRADIX_PLUGIN at a PJRT \
         plugin built for this platform"
    ))
}

fn unwritable(home: &Path, error: io::Error) -> Error {
    failure(format!(
        "cannot install the XLA plugin in {}: {error}. Set GRADIX_HOME to a folder that you can \
         write, with 350 MB free",
        home.display()
    ))
}

#[cfg(test)]
mod tests;
