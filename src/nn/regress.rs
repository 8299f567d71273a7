//! Losses that compare element with element, and give the mean.
//!
//! They do not broadcast, since `[n, 1]` against `[n]` would quietly compare all pairs.

use crate::ir::Unary;
use crate::promote::{Float, Scalar};
use crate::tensor::Tensor;
use crate::trace::{Value, fuse};

/// The mean cross-entropy between `targets`, from 0 to 1, and the sigmoid of `logits`.
///
/// It is smooth at 0, and does not overflow. Panics if the shapes differ.
///
/// ```
/// # use gradix::{nn, prelude::*};
/// let (logits, targets) = (Tensor::<f32>::new([200.0, -200.0]), Tensor::new([0.0, 0.0]));
/// assert_eq!(nn::binary_cross_entropy(&logits, &targets).item(), 100.0);
/// ```
#[track_caller]
pub fn binary_cross_entropy<T: Float>(logits: &Tensor<T>, targets: &Tensor<T>) -> Tensor<T> {
    Tensor::wrap(mean_loss("binary_cross_entropy", &logits.value, &targets.value, &logistic))
}

/// The mean squared error. Panics if the shapes differ.
///
/// ```
/// # use gradix::{nn, prelude::*};
/// assert_eq!(nn::mse(&Tensor::<f32>::new([1.0, 5.0]), &Tensor::new([2.0, 2.0])).item(), 5.0);
/// ```
#[track_caller]
pub fn mse<T: Float>(predictions: &Tensor<T>, targets: &Tensor<T>) -> Tensor<T> {
    Tensor::wrap(mean_loss("mse", &predictions.value, &targets.value, &squared_error))
}

/// The mean of half the squared error up to `delta`, continued in a straight line beyond it.
///
/// Panics if the shapes differ, or unless `delta` is positive and finite.
///
/// ```
/// # use gradix::{nn, prelude::*};
/// let errors = Tensor::<f32>::new([1.0, -10.0]);
/// assert_eq!(nn::huber(&errors, &errors.zeros_like(), 2.0).item(), (0.5 + 18.0) / 2.0);
/// ```
#[track_caller]
pub fn huber<T: Float>(predictions: &Tensor<T>, targets: &Tensor<T>, delta: f64) -> Tensor<T> {
    Tensor::wrap(mean_huber(&predictions.value, &targets.value, delta))
}

#[track_caller]
fn mean_huber(predictions: &Value, targets: &Value, delta: f64) -> Value {
    assert!(
        delta > 0.0 && delta.is_finite(),
        "huber: delta must be positive and finite, not {delta}"
    );
    let delta = Value::constant(Scalar::from(delta).cast(predictions.dtype().accumulator()));
    mean_loss("huber", predictions, targets, &|x, target| {
        let error = x - target;
        let is_small = error.abs().less_equal(&delta);
        let small = is_small.select(&error, 0.0);
        is_small.select(&small * &small * 0.5, (error.abs() - &delta * 0.5) * &delta)
    })
}

fn squared_error(x: &Value, target: &Value) -> Value {
    let error = x - target;
    &error * &error
}

/// `softplus(x) - x * target`, in two forms that are one function, so that nothing large cancels.
fn logistic(x: &Value, target: &Value) -> Value {
    let positive = x.greater(0.0);
    let slope = positive.cast(x.dtype()) - target;
    let is_certain = slope.equal(0.0) & x.is_inf();
    is_certain.select(0.0, x) * slope + positive.select(-x, x).exp().unary(Unary::Log1p)
}

#[track_caller]
fn mean_loss(
    name: &str,
    x: &Value,
    targets: &Value,
    loss: &dyn Fn(&Value, &Value) -> Value,
) -> Value {
    assert!(
        x.shape() == targets.shape(),
        "{name}: {} needs targets of the same shape, but got {}; reshape or broadcast them",
        x.ty(),
        targets.ty()
    );
    let wide = x.dtype().accumulator();
    fuse(name, &[x, targets], || {
        let total = loss(&x.cast(wide), &targets.cast(wide)).sum_all();
        (total / x.size().max(1) as f64).cast(x.dtype())
    })
}
