//! The TensorFlow rows of `docs/phrasebook.md`, in its order.

use std::sync::atomic::{AtomicUsize, Ordering};

use gradix::prelude::*;
use gradix::{ConvOptions, Exported, OneHotOptions, PadMode};
use gradix::{cluster_barrier, metrics, without_cluster};

#[test]
fn arithmetic_casts_and_logic() {
    let n = Tensor::new([-7, 7]);
    assert_eq!((n.fmod(2).to_vec(), n.trunc_div(2).to_vec()), (vec![-1, 1], vec![-3, 3]));
    let x = Tensor::<f32>::new([257.0, 0.5]);
    assert_eq!(x.cast::<i32>().to_vec(), [257, 0]);
    assert_eq!(x.cast::<bf16>().to_vec(), [256.0, 0.5].map(bf16::from_f32));
    assert_eq!(x.reduce_precision(8, 7).to_vec(), [256.0, 0.5]);
    let (p, q) = (Tensor::new([true, false]), Tensor::new([true, true]));
    assert_eq!((&p & &q, &p | &q, !&p), (p.clone(), q.clone(), Tensor::new([false, true])));
    assert_eq!(p.select(&n, 0).to_vec(), [-7, 0]);
    assert_eq!(q.bool_mul(&x).to_vec(), [true, false]);
}

#[test]
fn shapes_slices_and_padding() {
    let (x, row) = (Tensor::new([[1, 2, 3], [4, 5, 6]]), Tensor::new([7, 8, 9]));
    assert_eq!(row.broadcast_to([2, 3]), Tensor::new([[7, 8, 9], [7, 8, 9]]));
    assert_eq!(row.broadcast_with(&x), (row.broadcast_to([2, 3]), x.clone()));
    assert_eq!(x.reshape([3, -1]), Tensor::new([[1, 2], [3, 4], [5, 6]]));
    assert_eq!(x.permute([1, 0]), Tensor::new([[1, 4], [2, 5], [3, 6]]));
    assert_eq!(x.diagonal(1, 0, 1).to_vec(), [2, 6]);
    assert_eq!(x.slice(s![.., 1]).to_vec(), [2, 5]);
    assert_eq!(x.slice(s![0..2, 0..3;2]), Tensor::new([[1, 3], [4, 6]]));
    assert_eq!(x.slice(s![NewAxis, Ellipsis, ..;-2]), Tensor::new([[[3, 1], [6, 4]]]));
    assert_eq!(x.with_slice(s![1], &row), Tensor::new([[1, 2, 3], [7, 8, 9]]));
    assert_eq!(row.pad([(1, 2)], 0).to_vec(), [0, 7, 8, 9, 0, 0]);
    assert_eq!(row.pad_with([(2, 0)], PadMode::Reflect).to_vec(), [9, 8, 7, 8, 9]);
    assert_eq!(row.pad_with([(2, 0)], PadMode::Symmetric).to_vec(), [8, 7, 7, 8, 9]);
    assert_eq!(row.pad_general([(-2, 1, 1)], 0).to_vec(), [8, 0, 9, 0]);
}

#[test]
fn indexing_and_products() {
    let (x, ids) = (Tensor::new([[1, 2], [3, 4], [5, 6]]), Tensor::new([1, 0, 1]));
    assert_eq!(x.gather_nd(&Tensor::new([[2, 0], [0, 1]]), 0).to_vec(), [5, 2]);
    assert_eq!(x.take(&ids, 0).to_vec(), [3, 4, 1, 2, 3, 4]);
    assert_eq!(x.segment_sum(&ids, 2), Tensor::new([[3, 4], [6, 8]]));
    let options = OneHotOptions::new().on(9.0).off(2.0).axis(0);
    assert_eq!(ids.one_hot_with::<i32>(2, options), Tensor::new([[2, 9, 2], [9, 2, 9]]));
    assert_eq!(x.split([1, 2], 0), [Tensor::new([[1, 2]]), Tensor::new([[3, 4], [5, 6]])]);
    assert_eq!(x.matmul(Tensor::new([[1], [10]])), Tensor::new([[21], [43], [65]]));
}

#[test]
fn backward_ops_and_the_tape() {
    let x = Tensor::<f32>::new([[[1.0], [2.0], [3.0], [4.0]]]);
    let (kernel, dy) = (Tensor::<f32>::new([[[5.0, 7.0]]]), Tensor::<f32>::new([[[1.0], [10.0]]]));
    let options = ConvOptions::new().stride(2);
    assert_eq!(dy.conv_transpose_with(&kernel, &options).to_vec(), [5.0, 7.0, 50.0, 70.0]);
    assert_eq!(vjp(|k| x.conv_with(k, &options), &kernel).1.apply(&dy).to_vec(), [31.0, 42.0]);
    assert_eq!(vjp(|x| x.max_pool(2), &x).1.apply(&dy).to_vec(), [0.0, 1.0, 0.0, 10.0]);
    let tape = Tape::new();
    let watched = tape.watch(&kernel);
    assert_eq!(tape.gradient(&watched.square().sum(..), &watched).to_vec(), [10.0, 14.0]);
}

#[test]
fn a_seed_fixes_every_draw() {
    let draw = |seed| -> [Tensor; 3] {
        let mut rng = Prng::new(seed);
        [rng.normal([200]), rng.uniform([200], 0.0, 1.0), rng.truncated_normal([200], -2.0, 2.0)]
    };
    assert_eq!(draw(1), draw(1));
    assert_ne!(draw(1), draw(2));
    let [normal, uniform, truncated] = draw(1);
    assert!((normal.std(.., 0).item() - 1.0).abs() < 0.2);
    assert_eq!(uniform.floor(), uniform.zeros_like());
    assert!(truncated.abs().max(..).item() <= 2.0);
}

#[test]
fn constants_arguments_and_resources() {
    let traces = AtomicUsize::new(0);
    let add = jit(|power: Static<i32>, x: &Tensor, total: &mut Tensor| {
        traces.fetch_add(1, Ordering::Relaxed);
        *total += x.pow(power.0);
    });
    let mut total = Tensor::scalar(0.0);
    for (power, x) in [(2, 3.0), (2, 4.0), (1, 5.0)] {
        add.call(Static(power), &Tensor::scalar(x), &mut total);
    }
    assert_eq!((total.item(), traces.load(Ordering::Relaxed)), (30.0, 2));
}

#[test]
fn lazy_tensors_and_their_barrier() {
    let mut x = Tensor::<f32>::zeros([100_000]);
    let largest = cluster(|| {
        while x.min(..).item() < 5.0 {
            x = (&x + 1.0) * 2.0 - &x;
            cluster_barrier();
        }
        without_cluster(|| x.max(..))
    });
    assert_eq!(largest.item(), 6.0);
}

#[test]
fn text_annotations_and_metrics() {
    let before = metrics();
    let lowered = jit(|x: &Tensor| x.tanh().annotate("hidden").sum(..)).lower(&Tensor::ones([3]));
    assert!(lowered.ir().contains("tanh") && lowered.stablehlo().contains("stablehlo.tanh"));
    assert_eq!(lowered.annotations()[0].to_string(), "hidden: f32[3]");
    let after = metrics();
    assert!(after.traces > before.traces);
    assert!(after.to_string().contains(&after.traces.to_string()));
}

#[test]
fn a_saved_function() {
    let folder = tempfile::tempdir().unwrap();
    let (path, weights) = (folder.path().join("f.gradix"), Tensor::<f32>::new([1.0, 10.0]));
    jit(|x: &Tensor| x * &weights).export(&path, &Tensor::zeros([2])).unwrap();
    let loaded: Exported<fn(Ref<Tensor>) -> Tensor> = Exported::load(&path).unwrap();
    assert_eq!(loaded.call(&Tensor::new([2.0, 3.0])).to_vec(), [2.0, 30.0]);
}
