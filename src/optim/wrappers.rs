//! Optimizers that prepare the gradients for another. The inner one's tensors keep their paths.

use super::Optimizer;
use super::state::{Layout, Slots, counter, place_of};
use crate::Tree;
use crate::promote::DType;
use crate::tensor::args::{self, Int};
use crate::tensor::{AnyTensor, Tensor};
use crate::trace::{Value, fuse};
use crate::tree::{self, parameters, with_parameters};

/// The Euclidean norm of all the tree's parameters together. Its gradient at 0 is 0.
///
/// ```
/// # use gradix::{optim::global_norm, prelude::*};
/// let grads = (Tensor::<f32>::new([3.0]), Tensor::<f64>::scalar(4.0));
/// assert_eq!(global_norm(&grads).item(), 5.0);
/// ```
#[track_caller]
pub fn global_norm(tree: &impl Tree) -> Tensor<f64> {
    let mut total = Value::constant(0f64.into());
    for (_, parameter) in parameters(tree) {
        // The gradients that most need clipping have squares that overflow `f32`.
        let squares = || {
            let wide = parameter.value.cast(DType::F64);
            (&wide * &wide).sum_all()
        };
        total = total + fuse("global_norm", &[&parameter.value], squares);
    }
    Tensor::wrap(total.root())
}

/// Scales the gradients down until their [`global_norm`] is at most a limit, then steps.
///
/// The factor is `max_norm / (norm + 1e-6)`, as in PyTorch. A gradient that is not finite still
/// spoils the step: skip those with [`tree::all_finite`] and [`tree::select`].
///
/// ```
/// # use gradix::{optim::{Clip, Optimizer, Sgd}, prelude::*};
/// let mut x = Tensor::<f32>::zeros([2]);
/// Clip::new(Sgd::new(&x, 1.0), 5.0).step(&mut x, &Tensor::new([300.0, -400.0]));
/// approx::assert_relative_eq!(x, Tensor::new([-3.0, 4.0]));
/// ```
#[derive(Clone, Debug, Tree)]
#[must_use]
pub struct Clip<O> {
    /// The optimizer that takes the step.
    #[tree(rename = "")]
    pub inner: O,
    #[tree(static)]
    max_norm: f64,
}

impl<O> Clip<O> {
    /// Wraps `inner`. Panics unless `max_norm` is positive.
    #[track_caller]
    pub fn new(inner: O, max_norm: f64) -> Self {
        assert!(max_norm > 0.0, "Clip: the largest norm must be positive, not {max_norm}");
        Self { inner, max_norm }
    }
}

impl<M: Tree, O: Optimizer<M>> Optimizer<M> for Clip<O> {
    fn step(&mut self, model: &mut M, grads: &M) {
        let norm = global_norm(grads).value;
        let factor = (norm.number(self.max_norm) / (norm + 1e-6)).minimum(1.0);
        let factor = AnyTensor::wrap(factor);
        let grads = tree::map(grads, |grad| grad * factor.cast_to(grad.dtype().accumulator()));
        self.inner.step(model, &grads);
    }
}

/// Collects the gradients of several calls, and steps on the last with their mean.
///
/// The inner optimizer counts only those steps, and so does its schedule. To clip the mean, put
/// [`Clip`] inside. The sum so far is at `grad_sum.PATH`, and the number of its terms at `pending`.
///
/// ```
/// # use gradix::{optim::{Accumulate, Optimizer, Sgd}, prelude::*};
/// let mut x = Tensor::<f32>::scalar(10.0);
/// let mut optimizer = Accumulate::new(&x, Sgd::new(&x, 1.0), 2);
/// optimizer.step(&mut x, &Tensor::scalar(1.0));
/// assert_eq!(x.item(), 10.0);
/// optimizer.step(&mut x, &Tensor::scalar(3.0));
/// assert_eq!(x.item(), 8.0);
/// ```
#[derive(Clone, Debug, Tree)]
#[must_use]
pub struct Accumulate<O> {
    /// The optimizer that takes the step.
    #[tree(rename = "")]
    pub inner: O,
    grad_sum: Slots,
    pending: Tensor<u64>,
    #[tree(static)]
    every: u64,
}

impl<O> Accumulate<O> {
    /// Wraps `inner`, which is for `model`, so that it steps once in `every` calls. Panics if
    /// that is 0.
    #[track_caller]
    pub fn new<M: Tree>(model: &M, inner: O, every: impl Int) -> Self
    where
        O: Optimizer<M>,
    {
        let every = args::length("Accumulate", every) as u64;
        assert!(every > 0, "Accumulate: a step needs at least one gradient, not 0");
        let place = place_of(model);
        Self { inner, grad_sum: Layout::of(model).zeros(place), pending: counter(place), every }
    }
}

impl<M: Tree, O: Optimizer<M>> Optimizer<M> for Accumulate<O> {
    fn step(&mut self, model: &mut M, grads: &M) {
        let terms = self.grad_sum.layout.parameters("gradients", grads);
        let sums: Vec<_> = self.grad_sum.values.iter().zip(terms).map(|(sum, x)| sum + x).collect();
        let means = sums.iter().map(|sum| sum / self.every as f64).collect();

        // Every call computes the step and most drop it, so that the host need not read the count.
        let waiting = (model.clone(), self.inner.clone());
        let mut stepped = waiting.clone();
        stepped.1.step(&mut stepped.0, &with_parameters(grads, means));
        let pending = (&self.pending + 1).value;
        let is_due = pending.greater_equal(Value::constant(self.every.into()));
        self.pending = Tensor::wrap(is_due.select(0, pending));
        self.grad_sum.values = sums.iter().map(|sum| is_due.select(0.0, sum)).collect();
        (*model, self.inner) = tree::select(&Tensor::wrap(is_due), &stepped, &waiting);
    }
}
