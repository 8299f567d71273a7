//! Filling a tree from a file. The whole file is matched to the tree before any data is read, and
//! all data is read before the tree is changed.

use std::collections::BTreeMap;
use std::path::Path;

use super::entry::Entry;
use super::source::Source;
use super::{check_paths, failed, misfit};
use crate::error::Result;
use crate::tensor::Tree;
use crate::tensor::tree::{Leaf, leaves, rebuild};
use crate::trace::Value;

/// Gives the path in a tree for a name in a file.
type Rename<'a> = Box<dyn Fn(&str) -> String + 'a>;

/// The ways in which [`restore_with`] lets a file differ from a tree. Shapes must always agree.
#[derive(Default)]
#[must_use]
pub struct RestoreOptions<'a> {
    allow_missing: bool,
    allow_extra: bool,
    cast: bool,
    rename: Option<Rename<'a>>,
}

impl<'a> RestoreOptions<'a> {
    /// The file must fit exactly.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether tensors that the file lacks may keep their values.
    pub fn allow_missing(self, allow_missing: bool) -> Self {
        Self { allow_missing, ..self }
    }

    /// Whether tensors that the tree lacks may be left unread.
    pub fn allow_extra(self, allow_extra: bool) -> Self {
        Self { allow_extra, ..self }
    }

    /// Whether to convert tensors to the tree's element types, as by [`cast`](crate::Tensor::cast).
    pub fn cast(self, cast: bool) -> Self {
        Self { cast, ..self }
    }

    /// The tensor that the file calls `name` goes to the path `rename(name)`.
    pub fn rename(self, rename: impl Fn(&str) -> String + 'a) -> Self {
        Self { rename: Some(Box::new(rename)), ..self }
    }
}

/// What [`restore_with`] was allowed to leave out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// The paths of the tree's tensors that the file lacks.
    pub missing: Vec<String>,
    /// The names, after renaming, of the file's tensors that the tree lacks.
    pub extra: Vec<String>,
}

/// Replaces each tensor of `tree` by the one that the file has under its path, on the same device.
///
/// The file must have the same paths, shapes and element types as the tree. If it does not, the error
/// lists every difference. After any error the tree is unchanged.
///
/// ```
/// # use gradix::{io, prelude::*};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("pair.safetensors");
/// io::save(&path, &[Tensor::new([1, 2]), Tensor::new([3])])?;
/// let mut pair = [Tensor::new([0, 0]), Tensor::new([0, 0])];
/// let error = io::restore(&path, &mut pair).unwrap_err();
/// assert!(error.to_string().contains("`1` is i32[1] in the file, but i32[2] in the tree"));
/// assert_eq!(pair[0].to_vec(), [0, 0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn restore(path: impl AsRef<Path>, tree: &mut impl Tree) -> Result<()> {
    restore_with(path, tree, RestoreOptions::new()).map(drop)
}

/// [`restore`] from a file that differs from the tree in the ways that `options` allow.
///
/// ```
/// # use gradix::{io, prelude::*};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("one.safetensors");
/// io::save(&path, &[Tensor::<f64>::new([0.5])])?;
/// let mut pair = [Tensor::<f32>::zeros([1]), Tensor::zeros([1])];
/// let options = io::RestoreOptions::new().allow_missing(true).cast(true);
/// let skipped = io::restore_with(&path, &mut pair, options)?;
/// assert_eq!((pair[0].item(), skipped.missing), (0.5, vec!["1".into()]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn restore_with(
    path: impl AsRef<Path>,
    tree: &mut impl Tree,
    options: RestoreOptions,
) -> Result<Skipped> {
    let path = path.as_ref();
    let (values, skipped) = read(path, leaves(tree), &options).map_err(failed("restore", path))?;
    *tree = rebuild(tree, values);
    Ok(skipped)
}

/// A value for each leaf.
fn read(path: &Path, leaves: Vec<Leaf>, options: &RestoreOptions) -> Result<(Vec<Value>, Skipped)> {
    check_paths(&leaves)?;
    let (mut source, entries) = Source::open(path)?;
    let mut unmatched = by_path(entries, options)?;
    let pairs: Vec<_> =
        leaves.into_iter().map(|leaf| (unmatched.remove(&leaf.path), leaf)).collect();
    check_fit(&pairs, &unmatched, options)?;
    let mut skipped = Skipped { missing: Vec::new(), extra: unmatched.into_keys().collect() };
    let mut values = Vec::new();
    for (entry, leaf) in pairs {
        if let Some(entry) = entry {
            values.push(source.read(&entry, leaf.value.dtype())?.try_at(leaf.value.place())?);
        } else {
            skipped.missing.push(leaf.path);
            values.push(leaf.value);
        }
    }
    Ok((values, skipped))
}

fn by_path(entries: Vec<Entry>, options: &RestoreOptions) -> Result<BTreeMap<String, Entry>> {
    let mut paths = BTreeMap::<_, Entry>::new();
    for entry in entries {
        let path = options.rename.as_ref().map_or_else(|| entry.name.clone(), |f| f(&entry.name));
        if let Some(other) = paths.get(&path) {
            let (first, second) = (&other.name, &entry.name);
            return Err(misfit(format!("`{first}` and `{second}` are both renamed to `{path}`")));
        }
        paths.insert(path, entry);
    }
    Ok(paths)
}

/// Lists every difference that `options` do not allow.
fn check_fit(
    pairs: &[(Option<Entry>, Leaf)],
    extra: &BTreeMap<String, Entry>,
    options: &RestoreOptions,
) -> Result<()> {
    let mut faults = Vec::new();
    for (entry, Leaf { path, value, .. }) in pairs {
        let ty = value.ty();
        let differs = |found| format!("`{path}` is {found} in the file, but {ty} in the tree");
        faults.push(match entry.as_ref().map(Entry::ty) {
            None if !options.allow_missing => {
                format!("missing: `{path}` ({ty}) is not in the file")
            }
            Some(Err(error)) => format!("unreadable: {error}"),
            Some(Ok(found)) if found.shape != ty.shape => format!("shape: {}", differs(found)),
            Some(Ok(found)) if found != ty && !options.cast => format!("type: {}", differs(found)),
            None | Some(Ok(_)) => continue,
        });
    }
    if !options.allow_extra {
        faults.extend(extra.keys().map(|path| format!("extra: `{path}` is not in the tree")));
    }
    if faults.is_empty() {
        return Ok(());
    }
    Err(misfit(format!(
        "it does not fit the tree, which is unchanged:\n  {}\n`restore_with` can skip, rename and \
         cast tensors",
        faults.join("\n  ")
    )))
}
