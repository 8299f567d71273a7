//! Rust kernels, one per primitive: the eager tier for small tensors.
//!
//! Kernels that only move elements see their width and nothing else. Those that compute widen
//! their operands to one of a few carrier types and narrow the result, which keeps the code small.
//! [`run`] answers for empty results itself, so no kernel meets one; operands may still be empty.

mod array;
mod carrier;
mod conv;
mod convert;
mod cost;
mod dot;
mod index;
pub mod kernels;
mod movement;
mod pointwise;
mod reduce;
pub mod simd;
#[cfg(test)]
mod tests;
mod walk;

pub use array::{Array, Block};
pub use cost::cost;

use crate::error::Result;
use crate::ir::{Op, Type};

/// An operand of a kernel.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub ty: &'a Type,
    pub array: &'a Array,
}

/// Runs a primitive that is not control flow. `result` is what `op.infer` gave for the operands.
pub fn run(op: &Op, operands: &[View], result: &Type) -> Result<Array> {
    if result.shape.contains(&0) {
        return Array::copy_of(&[]);
    }
    let x = operands;
    match op {
        Op::Constant(value) => Array::copy_of(value.bytes()),
        Op::Iota(length) => index::iota(*length),

        Op::Unary(f) => pointwise::unary(*f, x[0]),
        Op::Binary(f) => pointwise::binary(*f, x[0], x[1], result),
        Op::Compare(f) => pointwise::compare(*f, x[0], x[1], result),
        Op::Select => pointwise::select([x[0], x[1], x[2]], result),
        Op::Convert(dtype) => Ok(x[0].to(*dtype)?.into_owned()),
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            convert::reduce_precision(x[0], *exponent_bits, *mantissa_bits)
        }
        Op::Bitcast(_) | Op::StopGradient | Op::Note(_) | Op::Reshape(_) => Ok(x[0].array.clone()),

        Op::Broadcast(_) => movement::broadcast(x[0], result),
        Op::Transpose(permutation) => movement::transpose(x[0], permutation),
        Op::Slice(spans) => movement::slice(x[0], spans, result),
        Op::Reverse(axes) => movement::reverse(x[0], axes),
        Op::Pad(paddings) => movement::pad(x[0], paddings, result),
        Op::Concat(axis) => movement::concat(x, *axis, result),
        Op::DynamicSlice { axis, .. } => movement::dynamic_slice(x[0], x[1], *axis, result),
        Op::DynamicUpdate { axis } => movement::dynamic_update(x[0], x[1], x[2], *axis),

        Op::Reduce(kind, axes) => reduce::reduce(*kind, x[0], axes, result),
        Op::CumSum(axis) => reduce::cumsum(x[0], *axis),
        Op::ArgSort(axis) => index::argsort(x[0], *axis),
        Op::Gather { batch, axis } => index::gather(x[0], x[1], *batch, *axis, result),
        Op::Scatter { mode, batch, axis } => index::scatter(*mode, x[0], x[1], x[2], *batch, *axis),
        Op::Dot(settings) => dot::dot(settings, x[0], x[1], result),
        Op::Conv(settings) => conv::conv(settings, x[0], x[1], result),
        #[cfg(feature = "linalg")]
        Op::Linalg(_) => unreachable!("`kernels::linalg` takes it"),

        Op::Collective(..) => unreachable!("it is made only while replicas are traced"),
        Op::Call(_)
        | Op::Cond(_)
        | Op::While { .. }
        | Op::Scan(_)
        | Op::Checkpoint(_)
        | Op::Fused(..)
        | Op::Custom(..) => unreachable!("control flow has no host kernel"),
    }
}
