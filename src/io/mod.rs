//! Saving and loading tensors: safetensors, `.npy` and `.npz`.
//!
//! A file is a set of named tensors, and a [`Tree`] names its tensors by their paths. So a model, an
//! optimizer and a generator are all saved and restored in one way.
//!
//! A call that fails changes nothing: neither the file that it would have replaced, nor the tree
//! that it would have filled. No size in a file is believed until the file's length bears it out.
//!
//! ```
//! # use gradix::prelude::*;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("line.safetensors");
//! use gradix::io;
//!
//! #[derive(Clone, Tree)]
//! struct Line {
//!     slope: Tensor,
//!     offset: Tensor,
//! }
//! io::save(&path, &Line { slope: Tensor::scalar(2.0), offset: Tensor::scalar(-1.0) })?;
//!
//! let mut line = Line { slope: Tensor::scalar(0.0), offset: Tensor::scalar(0.0) };
//! io::restore(&path, &mut line)?;
//! assert_eq!((line.slope.item(), line.offset.item()), (2.0, -1.0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod atomic;
mod entry;
mod npy;
mod npz;
mod restore;
pub(crate) mod safetensors;
mod source;
mod version;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

pub use restore::{RestoreOptions, Skipped, restore, restore_with};

use crate::error::{Error, ErrorKind, OrPanic, Result};
use crate::promote::Element;
use crate::tensor::tree::{Leaf, leaves};
use crate::tensor::{AnyTensor, Tensor, Tree};
use source::Source;

const _: () = assert!(cfg!(target_endian = "little"), "files hold tensors' bytes as they are");

/// Writes each tensor of `tree` under its path, in the format that the file's name asks for.
///
/// | Ending | Format |
/// |---|---|
/// | `.npy` | NumPy's, for a tree of one tensor |
/// | `.npz` | NumPy's archive, not compressed |
/// | Any other | safetensors |
///
/// Missing folders are made. An old file is replaced at once or not at all, and keeps its
/// permissions. Static fields are not saved.
///
/// It is an error if two tensors have one path, or if a NumPy format is given `bf16`. Panics inside a
/// traced closure.
///
/// ```
/// # use gradix::{io, prelude::*};
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("pair.npz");
/// io::save(&path, &(Tensor::new([1, 2]), Tensor::new([true])))?;
/// assert!(io::load(&path)?.keys().eq(["0", "1"]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[track_caller]
pub fn save(path: impl AsRef<Path>, tree: &impl Tree) -> Result<()> {
    save_leaves(path.as_ref(), &leaves(tree))
}

#[track_caller]
fn save_leaves(path: &Path, leaves: &[Leaf]) -> Result<()> {
    for leaf in leaves {
        leaf.value.check_readable().or_panic("save");
    }
    let write = match path.extension().map(|ending| ending.to_ascii_lowercase()) {
        Some(ending) if ending == "npy" => npy::write,
        Some(ending) if ending == "npz" => npz::write,
        _ => |out: &mut atomic::Out, leaves: &[Leaf]| safetensors::write(out, leaves),
    };
    check_paths(leaves)
        .and_then(|()| atomic::replace(path, |out| write(out, leaves)))
        .map_err(failed("save", path))
}

/// Reads every tensor of a safetensors, `.npz` or `.npy` file, whatever the file is called. The one
/// tensor of an `.npy` file has the empty name.
///
/// ```
/// # use gradix::{io, prelude::*};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("pair.safetensors");
/// io::save(&path, &[Tensor::new([1u8, 2]), Tensor::new([3])])?;
/// let tensors = io::load(&path)?;
/// assert_eq!(tensors["1"].downcast::<u8>(), Some(Tensor::new([3])));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn load(path: impl AsRef<Path>) -> Result<BTreeMap<String, AnyTensor>> {
    load_all(path.as_ref()).map_err(failed("load", path.as_ref()))
}

fn load_all(path: &Path) -> Result<BTreeMap<String, AnyTensor>> {
    let (mut source, entries) = Source::open(path)?;
    let dtypes = entries.iter().map(|entry| Ok(entry.ty()?.dtype)).collect::<Result<Vec<_>>>()?;
    let mut tensors = BTreeMap::new();
    for (entry, dtype) in entries.into_iter().zip(dtypes) {
        let tensor = AnyTensor::wrap(source.read(&entry, dtype)?.created()?);
        tensors.insert(entry.name, tensor);
    }
    Ok(tensors)
}

/// Reads a file of one tensor, such as an `.npy` file. It is an error if its type is not `T`.
///
/// ```
/// # use gradix::{io, prelude::*};
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("x.npy");
/// io::save(&path, &Tensor::<f64>::new([0.5, 1.5]))?;
/// assert_eq!(io::load_tensor::<f64>(&path)?.to_vec(), [0.5, 1.5]);
/// assert!(io::load_tensor::<f32>(&path).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn load_tensor<T: Element>(path: impl AsRef<Path>) -> Result<Tensor<T>> {
    let read = |(mut source, entries): (Source, Vec<entry::Entry>)| {
        let [entry] = &entries[..] else {
            return Err(misfit(format!("it has {} tensors, not one; use `load`", entries.len())));
        };
        let (ty, wanted) = (entry.ty()?, T::DTYPE);
        if ty.dtype != wanted {
            let fix = format!("load it as {} and `cast` it", ty.dtype);
            return Err(misfit(format!("it holds {ty}, not {wanted}; {fix}")));
        }
        source.read(entry, wanted)?.created().map(Tensor::wrap)
    };
    Source::open(path.as_ref()).and_then(read).map_err(failed("load", path.as_ref()))
}

fn check_paths(leaves: &[Leaf]) -> Result<()> {
    let Some(path) = repeated(leaves.iter().map(|leaf| &*leaf.path)) else { return Ok(()) };
    Err(misfit(format!(
        "two tensors of the tree have the path `{path}`; change a key, or use `#[tree(rename)]`"
    )))
}

/// The first name that comes twice.
fn repeated<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut seen = HashSet::new();
    names.find(|&name| !seen.insert(name))
}

/// The file cannot be read or written, or is not what it should be.
pub(crate) fn bad_file(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::File, cause)
}

/// The tensors do not fit the format or the tree.
fn misfit(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Data, cause)
}

/// Puts the action and the file in front of an error's cause.
pub(crate) fn failed(action: &str, path: &Path) -> impl FnOnce(Error) -> Error {
    move |error| Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
}
