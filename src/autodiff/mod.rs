//! Derivatives: a tape records ops, and a sweep over it applies each one's rule.
//!
//! Rules are written in ordinary ops, so an outer tape records them, and that gives every order.
//! A derivative that is zero is absent rather than filled with zeros. A case that has no rule is a
//! panic, never a zero.

mod check;
mod control;
mod derived;
mod jacobian;
#[cfg(feature = "linalg")]
mod linalg;
mod linearity;
mod loops;
mod pointwise;
mod rules;
mod slices;
mod sweep;
mod tape;
mod transforms;

pub use check::{CheckOptions, DerivativeMode, GradientMismatch};
pub use check::{check_gradients, check_gradients_with};
pub use jacobian::{hessian, jacobian};
pub use tape::Tape;
pub use transforms::{Objective, Pullback, grad, jvp, value_and_grad, value_and_grad_mut, vjp};

use crate::trace::Value;

/// A tangent or a gradient for each of some values, absent where it is zero.
type Deltas = Vec<Option<Value>>;

fn add(total: Option<Value>, delta: Option<Value>) -> Option<Value> {
    total.into_iter().chain(delta).reduce(|total, delta| total + delta)
}

fn or_zeros(delta: Option<Value>, like: &Value) -> Value {
    delta.unwrap_or_else(|| like.zeros_like())
}

/// Each delta, with zeros like its value where it is absent.
fn filled<'a>(deltas: Deltas, values: impl IntoIterator<Item = &'a Value>) -> Vec<Value> {
    deltas.into_iter().zip(values).map(|(delta, like)| or_zeros(delta, like)).collect()
}
