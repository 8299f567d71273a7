//! The version of what our files mean: the paths in the library's own trees, and their contents.
//!
//! Files of every earlier version must go on opening.

use super::bad_file;
use crate::error::Result;

pub const KEY: &str = "gradix_format";
pub const CURRENT: u32 = 1;

/// Refuses a newer version. Files from other programs have none.
pub fn check(version: Option<&str>) -> Result<()> {
    match version {
        Some(version) if !version.parse().is_ok_and(|version: u32| version <= CURRENT) => {
            Err(bad_file(format!(
                "it has {KEY} {version:.40}, and gradix {} reads only up to {CURRENT}. Upgrade gradix",
                env!("CARGO_PKG_VERSION")
            )))
        }
        _ => Ok(()),
    }
}
