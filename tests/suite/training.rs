//! Optimizers, the tree functions that they are made of, and minibatches.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use approx::assert_relative_eq;
use gradix::optim::{Accumulate, Adam, AdamW, Clip, Optimizer, RmsProp, Schedule, Sgd};
use gradix::prelude::*;
use gradix::{data, nn, tree};

use crate::support::assert_panics;

#[derive(Clone, Debug, PartialEq, Tree)]
struct Mixed {
    wide: Tensor<f64>,
    narrow: Vec<Tensor<bf16>>,
    #[tree(frozen)]
    fixed: Tensor,
    count: Tensor<i32>,
}

fn mixed(x: f64) -> Mixed {
    let (narrow, count) = (vec![Tensor::full([2], x)], Tensor::scalar(x as i32));
    Mixed { wide: Tensor::scalar(x), narrow, fixed: Tensor::scalar(x), count }
}

fn paths(tree: &impl Tree) -> String {
    let described =
        tree::tensors(tree).into_iter().map(|(path, x)| format!("{path}:{}", x.dtype()));
    described.collect::<Vec<_>>().join(" ")
}

#[test]
fn generic_code_puts_a_typed_tensor_on_either_side_of_an_any_tensor() {
    fn mix<T: Float>(rate: &Tensor<T>, p: &AnyTensor) -> AnyTensor {
        p + 0.5 * rate * p - rate / p.clone() + p * rate
    }
    let p = AnyTensor::from(Tensor::<f32>::scalar(2.0));
    assert_eq!(mix(&Tensor::<bf16>::scalar(4.0), &p).downcast(), Some(Tensor::<f32>::scalar(12.0)));
    assert_eq!(mix(&Tensor::<f64>::scalar(4.0), &p).downcast(), Some(Tensor::<f64>::scalar(12.0)));
}

#[test]
fn any_tensors_promote_as_typed_ones_do() {
    let (x, n) = (AnyTensor::from(Tensor::<bf16>::scalar(4.0)), Tensor::<u8>::new([200, 100]));
    let (wide, bytes) = (Tensor::<f64>::scalar(1.0), AnyTensor::from(n.clone()));
    for (got, dtype, want) in [
        (1.0 - &x / 8.0, DType::BF16, 0.5),
        (&wide - &x, DType::F64, -3.0),
        (-&x + wide, DType::F64, -3.0),
        ((&n / &x).sum(), DType::BF16, 75.0),
        (bytes.sum(), DType::U32, 300.0),
        ((&bytes * 0.25).sum(), DType::F32, 75.0),
        (x.sqrt().pow(3.0).minimum(7.0).maximum(&x), DType::BF16, 7.0),
        ((-&x).sign() * (-x).abs(), DType::BF16, -4.0),
    ] {
        assert_eq!(got.dtype(), dtype);
        assert_eq!(got.cast::<f64>().item(), want);
    }
}

#[test]
fn tree_functions_touch_only_parameters() {
    let (one, three) = (mixed(1.0), mixed(3.0));
    let changed = Mixed { fixed: one.fixed.clone(), count: one.count.clone(), ..three.clone() };
    assert_eq!(paths(&one), "wide:f64 narrow.0:bf16 fixed:f32 count:i32");
    assert_eq!(tree::map(&one, |p| p * Tensor::<f32>::scalar(3.0)), changed);
    assert_eq!(tree::zip(&one, &three, |a, b| a * b), changed);
    assert_eq!(tree::unravel(&one, &tree::ravel::<f32>(&three)), changed);
    assert_eq!(grad(|m| tree::ravel::<f32>(m).square().sum(..), &one).wide.item(), 2.0);
    assert_eq!(tree::select(&Tensor::scalar(false), &one, &three), three);
    assert!(tree::all_finite(&(one.clone(), Tensor::<f32>::zeros([0]))).item());
    assert!(!tree::all_finite(&Mixed { fixed: Tensor::scalar(f32::NAN), ..one }).item());
}

#[test]
fn mismatched_trees_name_the_path() {
    let (a, b) = (mixed(1.0), Mixed { narrow: vec![Tensor::ones([1])], ..mixed(1.0) });
    assert_panics(&["zip", "narrow.0", "bf16[2]", "bf16[1]"], || tree::zip(&a, &b, |a, b| a + b));
    assert_panics(&["select", "narrow.0"], || tree::select(&Tensor::scalar(true), &a, &b));
    assert_panics(&["select", "bool[1]"], || tree::select(&Tensor::new([true]), &a, &a));
    assert_panics(&["unravel", "3 numbers", "f32[4]"], || {
        tree::unravel(&a, &Tensor::<f32>::ones(4))
    });

    let (mut adam, mut model) = (Clip::new(Adam::new(&a, 0.1), 1.0), a.clone());
    assert_panics(&["`narrow.0` of bf16[1]", "gradients"], || adam.step(&mut model, &b));
    assert_panics(&["`narrow.0` of bf16[1]", "model"], || adam.step(&mut b.clone(), &a));
    assert_eq!((model, adam.inner.steps().item()), (a, 0));
}

#[test]
fn bad_settings_are_refused() {
    let x = Tensor::<f32>::ones([2]);
    assert_panics(&["rate", "-0.1"], || Adam::new(&x, -0.1));
    assert_panics(&["rate", "f32[2]"], || Sgd::new(&x, &x));
    assert_panics(&["betas", "less than 1"], || Adam::new(&x, 0.1).betas(0.9, 1.0));
    assert_panics(&["weight decay", "NaN"], || AdamW::new(&x, 0.1, f64::NAN));
    assert_panics(&["cosine", "one step"], || Schedule::cosine(1.0, 0.0, 0));
    assert_panics(&["Clip", "positive"], || Clip::new(Sgd::new(&x, 0.1), 0.0));
    assert_panics(&["Accumulate", "not 0"], || Accumulate::new(&x, Sgd::new(&x, 0.1), 0));
}

/// Checkpoints hold these paths.
#[test]
fn optimizer_state_has_stable_paths() {
    let (model, common) = (mixed(1.0), "rate:f64 step:i64 master.narrow.0:f32");
    let slots = |name: &str| format!("{name}.wide:f64 {name}.narrow.0:f32");
    let adam = format!("{common} {} {}", slots("exp_avg"), slots("exp_avg_sq"));
    assert_eq!(paths(&Adam::new(&model, 0.1)), adam);
    assert_eq!(paths(&AdamW::new(&model, Schedule::cosine(0.1, 0.0, 9), 0.1)), adam);
    assert_eq!(paths(&RmsProp::new(&model, 0.1)), format!("{common} {}", slots("square_avg")));
    let sgd = Sgd::new(&model, 0.1);
    assert_eq!(paths(&sgd.clone().momentum(0.9)), format!("{common} {}", slots("momentum_buffer")));
    let wrapped = Accumulate::new(&model, Clip::new(sgd, 1.0), 2);
    assert_eq!(paths(&wrapped), format!("{common} {} pending:u64", slots("grad_sum")));
    assert_eq!(paths(&nn::Dropout::new(0.1, &mut Prng::new(0))), "rng.key:u64");
}

#[test]
fn a_changing_rate_never_recompiles() {
    let traces = AtomicUsize::new(0);
    let step = jit(|x: &mut Tensor, sgd: &mut Sgd<Tensor>| {
        traces.fetch_add(1, Relaxed);
        sgd.step(x, &x.ones_like());
    });
    let mut x = Tensor::<f32>::scalar(0.0);
    let mut sgd = Sgd::new(&x, 0.0);
    for rate in [1.0, 2.0, 4.0] {
        sgd.set_rate(rate);
        step.call(&mut x, &mut sgd);
    }
    assert_eq!((x.item(), traces.load(Relaxed)), (-7.0, 1));
    sgd.set_rate(Schedule::step(8.0, 0.5, 1));
    (0..3).for_each(|_| step.call(&mut x, &mut sgd));
    assert_eq!((x.item(), sgd.rate().item(), traces.load(Relaxed)), (-8.75, 0.125, 2));
}

#[test]
fn updates_too_small_for_16_bits_add_up() {
    let step = |model: &mut Mixed, sgd: &mut Sgd<Mixed>| sgd.step(model, &mixed(1.0));
    let compiled = jit(step);
    let compiled = |model: &mut Mixed, sgd: &mut Sgd<Mixed>| compiled.call(model, sgd);
    for step in [&step as &dyn Fn(&mut Mixed, &mut Sgd<Mixed>), &compiled] {
        let mut model = mixed(200.0);
        let mut sgd = Sgd::new(&model, 0.125);
        (0..16).for_each(|_| step(&mut model, &mut sgd));
        assert_eq!(
            model,
            Mixed { fixed: Tensor::scalar(200.0), count: Tensor::scalar(200), ..mixed(198.0) }
        );
        // Weights that the user replaces are not overwritten from the optimizer's copy.
        model = mixed(1.0);
        step(&mut model, &mut sgd);
        assert_eq!(model.narrow, mixed(0.875).narrow);
    }
    // In `f16`, both this gradient's square and `eps` would be 0.
    let mut x = Tensor::<f16>::scalar(1.0);
    Adam::new(&x, 0.5).step(&mut x, &Tensor::scalar(1e-4));
    assert_eq!(x, Tensor::scalar(0.5));
}

#[test]
fn clipping_takes_zero_and_huge_gradients() {
    for (gradient, want) in [(0.0, 0.0), (0.5, -0.5), (1e30, -2.0)] {
        let mut x = Tensor::<f32>::scalar(0.0);
        Clip::new(Sgd::new(&x, 1.0), 2.0).step(&mut x, &Tensor::scalar(gradient));
        assert_relative_eq!(x.item(), want);
    }
}

#[test]
fn a_step_can_be_differentiated_by_its_rate() {
    let loss_after = |rate: &Tensor| {
        let mut x = Tensor::<f32>::scalar(3.0);
        Sgd::new(&x, rate).step(&mut x, &Tensor::scalar(2.0));
        x.square()
    };
    assert_eq!(grad(loss_after, &Tensor::scalar(0.5)).item(), -8.0);
}

/// Adagrad, as a user would write it.
#[derive(Clone, Tree)]
struct Adagrad<M> {
    squares: M,
    rate: Tensor,
}

impl<M: Tree> Optimizer<M> for Adagrad<M> {
    fn step(&mut self, model: &mut M, grads: &M) {
        self.squares = tree::zip(&self.squares, grads, |sum, grad| sum + grad.square());
        let change = tree::zip(grads, &self.squares, |grad, sum| grad / (sum.sqrt() + 1e-10));
        *model = tree::zip(model, &change, |weight, change| weight - &self.rate * change);
    }
}

#[test]
fn a_users_optimizer_compiles_and_composes() {
    let mut model = mixed(10.0);
    let adagrad =
        Adagrad { squares: tree::map(&model, AnyTensor::zeros_like), rate: Tensor::scalar(5.0) };
    let mut optimizer = Accumulate::new(&model, adagrad, 2);
    let step =
        jit(|model: &mut Mixed, optimizer: &mut Accumulate<Adagrad<Mixed>>, grads: &Mixed| {
            optimizer.step(model, grads);
        });
    // The means are 3 and 4, so the steps are 5 · 3/3 and 5 · 4/5.
    for (gradient, want) in [(2.0, 10.0), (4.0, 5.0), (8.0, 5.0), (0.0, 1.0)] {
        step.call(&mut model, &mut optimizer, &mixed(gradient));
        assert_relative_eq!(tree::ravel::<f32>(&model), Tensor::full([3], want), epsilon = 0.02);
    }
    assert_eq!((model.fixed.item(), model.count.item()), (10.0, 10));
}

#[test]
fn an_epoch_shows_each_example_once() {
    let labels = Tensor::<i32>::iota(10);
    let examples = (labels.cast::<f32>().expand_dims(1).tile([1, 2]), labels);
    let mut rng = Prng::new(0);
    let mut epoch = || {
        let batches: Vec<_> = data::batches(&examples, 4, &mut rng).collect();
        assert_eq!(Vec::from_iter(batches.iter().map(|(x, _)| x.dims())), [[4, 2], [4, 2], [2, 2]]);
        assert!(batches.iter().all(|(x, labels)| x.mean(1) == labels.cast()));
        Vec::from_iter(batches.iter().flat_map(|(_, labels)| labels.to_vec()))
    };
    let (mut first, second) = (epoch(), epoch());
    assert_ne!(first, second);
    first.sort_unstable();
    assert_eq!(first, Vec::from_iter(0..10));

    let mut ordered = data::batches_in_order(&examples.1, 4);
    assert_eq!(
        (ordered.len(), ordered.nth(2).unwrap().to_vec(), ordered.len()),
        (3, vec![8, 9], 0)
    );
    assert_eq!(data::batches(&examples, usize::MAX, &mut rng).count(), 1);
    assert_eq!(data::batches(&Tensor::<f32>::zeros([0, 2]), 4, &mut rng).count(), 0);
}

#[test]
fn batches_need_one_row_per_example() {
    let (rng, x) = (&mut Prng::new(0), Tensor::<f32>::zeros([3, 2]));
    let ragged = (x.clone(), Tensor::<u8>::zeros([2]));
    assert_panics(&["batches", "`0` (f32[3, 2])", "`1` (u8[2])"], || {
        data::batches(&ragged, 1, rng)
    });
    assert_panics(&["batches", "not 0"], || data::batches(&x, 0, rng));
    assert_panics(&["batches_in_order", "f32[]"], || data::batches_in_order(&x.sum(..), 1));
    assert_panics(&["no tensor"], || data::batches_in_order(&(), 1));
}
