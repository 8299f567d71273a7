//! Finds the CUDA plugin in the user's Python environment. It is gigabytes, so we never fetch it.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::failure;
use crate::error::Result;

/// The plugin's place in a folder of packages. It finds NVIDIA's libraries from there.
const PLUGIN: &str = "jax_plugins/xla_cuda13/xla_cuda_plugin.so";

/// Writes each folder that Python imports from after a NUL, which no path holds.
const SCRIPT: &str =
    r#"import sys; sys.stdout.buffer.write("\0".join([""] + sys.path).encode(errors="replace"))"#;

/// What to check when the plugin is there and does not start.
pub const NEEDS: &str = "CUDA needs an NVIDIA GPU, and a driver for CUDA 13; `nvidia-smi` shows \
                         both. Choose the device `cpu` to run without them";

/// The path of the plugin that `python3` would import.
pub fn plugin() -> Result<PathBuf> {
    find().map_err(|reason| {
        failure(format!(
            "cannot find XLA's CUDA plugin: {reason}. Install it, which downloads gigabytes, with \
             `python3 -m pip install \"jax[cuda13]\"`, activate an environment that has it, or \
             point GRADIX_PLUGIN at it"
        ))
    })
}

fn find() -> Result<PathBuf, String> {
    let output = Command::new("python3").args(["-c", SCRIPT]).output();
    let output = output.map_err(|error| format!("cannot run python3 ({error})"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("python3 failed ({}): {}", output.status, said.trim()));
    }
    let folders = String::from_utf8_lossy(&output.stdout);
    // The current folder is on the list too, and nobody installed what lies there.
    let folders = folders.split('\0').skip(1).map(Path::new).filter(|folder| folder.is_absolute());
    let found = folders.map(|folder| folder.join(PLUGIN)).find(|path| path.is_file());
    found.ok_or_else(|| format!("the packages of python3 have no {PLUGIN}"))
}
