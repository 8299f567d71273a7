//! Saving and restoring trees.

use std::collections::BTreeMap;
use std::fs;

use gradix::io::{self, RestoreOptions};
use gradix::optim::{Accumulate, Adam, AdamW, Clip, Optimizer, RmsProp, Schedule, Sgd};
use gradix::{ErrorKind, nn, prelude::*};
use tempfile::tempdir;

use super::{Tensors, exactly, fixture, grid};
use crate::support::assert_panics;

#[derive(Clone, Tree)]
struct Run {
    model: nn::Linear,
    adam: Adam<nn::Linear>,
    rng: Prng,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Prng::new(seed);
        let model = nn::Linear::new(3, 2, &mut rng);
        Self { adam: Adam::new(&model, Schedule::cosine(0.1, 0.0, 8)), model, rng }
    }

    /// Takes a step towards doubling the first two inputs.
    fn step(&mut self) {
        let x: Tensor = self.rng.normal([4, 3]);
        let loss = |model: &nn::Linear| nn::mse(&model.forward(&x), &(2.0 * x.slice(s![.., ..2])));
        let grads = grad(loss, &self.model);
        self.adam.step(&mut self.model, &grads);
    }
}

#[test]
fn a_resumed_run_ends_with_the_same_bits() {
    let folder = tempdir().unwrap();
    let (path, step) = (folder.path().join("run.safetensors"), jit(Run::step));
    let (mut whole, mut resumed) = (Run::new(0), Run::new(1));
    (0..4).for_each(|_| step.call(&mut whole));
    io::save(&path, &whole).unwrap();
    (0..4).for_each(|_| step.call(&mut whole));

    io::restore(&path, &mut resumed).unwrap();
    assert_ne!(exactly(&resumed), exactly(&whole));
    (0..4).for_each(|_| step.call(&mut resumed));
    assert_eq!(exactly(&resumed), exactly(&whole));
}

/// The file is `Run::new(0)` after three steps, as format 1 stored it. It must never be rewritten.
#[test]
fn a_checkpoint_of_format_1_opens_and_goes_on() {
    let (mut stored, mut fresh) = (Run::new(1), Run::new(0));
    (0..3).for_each(|_| fresh.step());
    io::restore(fixture("format1.safetensors"), &mut stored).unwrap();
    assert_eq!((stored.adam.steps().item(), &stored.rng), (3, &fresh.rng));
    stored.step();
    fresh.step();
    approx::assert_abs_diff_eq!(stored.model.weight, fresh.model.weight, epsilon = 1e-6);
}

/// One of each of the library's own trees.
fn every_tree(rng: &mut Prng) -> impl Tree + use<> {
    let model = nn::Linear::new(3, 2, rng);
    let layers = (
        (nn::Conv1d::new(1, 2, 3, rng), nn::Conv2d::new(1, 2, 3, rng)),
        (nn::ConvTranspose2d::new(1, 2, 3, rng), nn::Embedding::new(3, 2, rng)),
        (nn::LayerNorm::new(2), nn::RmsNorm::new(2), nn::BatchNorm::new(2)),
        (nn::Lstm::new(1, 2, rng), nn::Gru::new(1, 2, rng)),
        (nn::MultiHeadAttention::new(2, 1, rng), nn::Dropout::new(0.5, rng)),
    );
    let sgd = Sgd::new(&model, 0.1).momentum(0.9);
    let wrapped = Accumulate::new(&model, Clip::new(sgd, 1.0), 2);
    (layers, (AdamW::new(&model, 0.1, 0.01), RmsProp::new(&model, 0.1), wrapped))
}

/// The file is `every_tree` from seed 0, as format 1 stored it. It must never be rewritten.
#[test]
fn every_layer_and_optimizer_of_format_1_opens() {
    let [fresh, mut stored] = [0, 1].map(|seed| every_tree(&mut Prng::new(seed)));
    io::restore(fixture("format1.npz"), &mut stored).unwrap();
    let [fresh, stored] = [fresh, stored].map(|tree| gradix::tree::ravel::<f64>(&tree));
    approx::assert_abs_diff_eq!(stored, fresh, epsilon = 1e-6);
}

fn named<const N: usize>(tensors: [(&str, AnyTensor); N]) -> Tensors {
    tensors.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect()
}

fn ones<T: Element>(length: usize) -> AnyTensor {
    Tensor::<T>::ones(length).into()
}

fn zeros(length: usize) -> AnyTensor {
    Tensor::<f32>::zeros(length).into()
}

#[test]
fn a_misfit_lists_every_difference_and_changes_nothing() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("x.safetensors");
    let [one, two, wide] = [ones::<f32>(1), ones::<f32>(2), ones::<f64>(1)];
    let stored = [("a", one.clone()), ("b", two), ("c", wide), ("x", one.clone()), ("y", one)];
    io::save(&path, &named(stored)).unwrap();
    let mut tree = named(["a", "b", "c", "d", "e"].map(|name| (name, zeros(1))));
    let before = exactly(&tree);

    let error = io::restore(&path, &mut tree).unwrap_err();
    let message = error.to_string();
    assert_eq!(
        message.lines().filter_map(|line| line.strip_prefix("  ")).collect::<Vec<_>>(),
        [
            "shape: `b` is f32[2] in the file, but f32[1] in the tree",
            "type: `c` is f64[1] in the file, but f32[1] in the tree",
            "missing: `d` (f32[1]) is not in the file",
            "missing: `e` (f32[1]) is not in the file",
            "extra: `x` is not in the tree",
            "extra: `y` is not in the tree",
        ]
    );
    let lenient = || RestoreOptions::new().allow_missing(true).allow_extra(true).cast(true);
    let message = io::restore_with(&path, &mut tree, lenient()).unwrap_err().to_string();
    assert!(message.contains("shape: `b`") && message.lines().count() == 3, "{message}");
    let merged = io::restore_with(&path, &mut tree, lenient().rename(|_| "a".into()));
    assert!(merged.unwrap_err().to_string().contains("both renamed to `a`"));
    assert_eq!((error.kind(), exactly(&tree)), (ErrorKind::Data, before));

    let options = lenient().rename(|name| name.replace('b', "z").replace('x', "d"));
    let skipped = io::restore_with(&path, &mut tree, options).unwrap();
    assert_eq!([skipped.missing, skipped.extra], [["b", "e"], ["y", "z"]]);
    let values = tree.values().map(|x| x.downcast::<f32>().unwrap().item());
    assert!(values.eq([1.0, 0.0, 1.0, 1.0, 0.0]));
}

#[test]
fn a_tree_that_the_format_cannot_hold_leaves_the_old_file() {
    let folder = tempdir().unwrap();
    let narrow = || ones::<bf16>(1);
    for (name, tensors, cause) in [
        ("a.npz", named([("a", zeros(1)), ("b", narrow())]), "NumPy has no type for `b` (bf16[1])"),
        ("b.npy", named([("a", zeros(1)), ("b", zeros(1))]), "one tensor, not 2"),
        ("c.npz", named([("a\0b", zeros(1))]), "cut the name"),
        ("d.safetensors", named([("__metadata__", zeros(1))]), "`__metadata__`"),
    ] {
        let path = folder.path().join(name);
        fs::write(&path, "old").unwrap();
        let message = io::save(&path, &tensors).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert_eq!(fs::read(path).unwrap(), b"old");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 4);
    assert_eq!(io::save(&folder, &grid()).unwrap_err().kind(), ErrorKind::File);
}

#[test]
fn two_tensors_with_one_path_are_an_error() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("x.safetensors");
    let mut tree =
        BTreeMap::from([("a", named([("b", zeros(1))])), ("a.b", named([("", zeros(1))]))]);
    assert!(io::save(&path, &tree).unwrap_err().to_string().contains("the path `a.b`"));
    io::save(&path, &named([("a.b", zeros(1))])).unwrap();
    assert!(io::restore(&path, &mut tree).unwrap_err().to_string().contains("the path `a.b`"));
}

#[test]
fn saving_a_traced_tensor_panics_at_the_callers_line() {
    let folder = tempdir().unwrap();
    let save = |x: &Tensor<i32>| io::save(folder.path().join("x.npy"), x).unwrap();
    assert_panics(&["save", "traced"], || vmap(save, &grid()));
}

#[test]
fn a_read_only_file_is_not_replaced() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("x.npy");
    fs::write(&path, "old").unwrap();
    let mut permissions = fs::metadata(&path).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&path, permissions).unwrap();
    assert!(io::save(&path, &grid()).unwrap_err().to_string().contains("read-only"));
    assert_eq!(fs::read(path).unwrap(), b"old");
}

#[cfg(unix)]
#[test]
fn saving_keeps_permissions_and_links() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempdir().unwrap();
    let [plain, path, link] = ["plain", "x.npy", "link.npy"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&plain, "").unwrap();
    io::save(&path, &zeros(1)).unwrap();
    assert_eq!(mode(&path), mode(&plain));

    fs::set_permissions(&path, fs::Permissions::from_mode(0o660)).unwrap();
    symlink(&path, &link).unwrap();
    io::save(&link, &grid()).unwrap();
    assert_eq!((mode(&path), link.is_symlink()), (0o660, true));
    assert_eq!(io::load_tensor(&path).unwrap(), grid());
}
