//! Reductions and running sums. Reductions go pairwise, so a sum's error grows with the logarithm
//! of its length.

use super::carrier::{Carrier, carrier, running, with_carrier};
use super::convert::convert;
use super::movement::transpose;
use super::walk::{extent, item_size};
use super::{Array, Block, View};
use crate::error::Result;
use crate::ir::{Reduce, Shape, Type};

/// The most terms that one accumulator takes in turn.
pub const RUN: usize = 32;

/// How many accumulators work side by side on a contiguous line.
pub const LANES: usize = 8;

pub fn reduce(kind: Reduce, x: View, axes: &[usize], result: &Type) -> Result<Array> {
    let (shape, dtype) = (&x.ty.shape[..], carrier(result.dtype));
    let length = extent(shape, axes);
    let identity = kind.identity(result.dtype);
    if length == 0 {
        return Array::build(result.bytes(), |out: &mut [u8]| {
            for element in out.chunks_exact_mut(result.dtype.size()) {
                element.copy_from_slice(identity.bytes());
            }
        });
    }
    if length == 1 {
        return Ok(x.array.clone());
    }
    // Bring the reduced axes together, where the last of them is. Most often nothing moves.
    let last = axes[axes.len() - 1];
    let before = (0..last).filter(|axis| !axes.contains(axis));
    let order: Shape = before.chain(axes.iter().copied()).chain(last + 1..shape.len()).collect();
    let x = convert(transpose(x, &order)?, result.dtype, dtype)?;
    let inner = item_size(shape, last);
    let out = with_carrier!(dtype, T => {
        let identity: T = bytemuck::pod_read_unaligned(identity.cast(dtype).bytes());
        match kind {
            Reduce::Sum => fold(x.elements(), length, inner, identity, T::plus),
            Reduce::Max => fold(x.elements(), length, inner, identity, T::greater),
            Reduce::Min => fold(x.elements(), length, inner, identity, T::lesser),
        }
    });
    convert(out?, dtype, result.dtype)
}

/// Reduces the middle axis of `[_, length, inner]`.
fn fold<T: Carrier>(
    x: &[T],
    length: usize,
    inner: usize,
    identity: T,
    f: impl Fn(T, T) -> T + Copy,
) -> Result<Array> {
    let depth = length.div_ceil(RUN).next_power_of_two().ilog2() as usize;
    let mut scratch = Block::of::<T>(depth * inner)?;
    let scratch = scratch.as_mut_slice();
    Array::build(x.len() / length, |out| {
        for (out, x) in out.chunks_exact_mut(inner).zip(x.chunks_exact(length * inner)) {
            match out {
                [out] => *out = fold_line(x, identity, f),
                _ => fold_rows(out, x, scratch, identity, f),
            }
        }
    })
}

fn fold_line<T: Carrier>(x: &[T], identity: T, f: impl Fn(T, T) -> T + Copy) -> T {
    if x.len() > RUN * LANES {
        let (left, right) = x.split_at((x.len() / 2).next_multiple_of(LANES));
        return f(fold_line(left, identity, f), fold_line(right, identity, f));
    }
    let (chunks, rest) = x.as_chunks::<LANES>();
    let mut lanes = [identity; LANES];
    for chunk in chunks {
        merge(&mut lanes, chunk, f);
    }
    let mut total = identity;
    for part in [if chunks.is_empty() { &[] } else { &lanes[..] }, rest] {
        for &x in part {
            total = f(total, x);
        }
    }
    total
}

/// Reduces rows as long as `out`. `scratch` holds one more for each halving.
fn fold_rows<T: Carrier>(
    out: &mut [T],
    x: &[T],
    scratch: &mut [T],
    identity: T,
    f: impl Fn(T, T) -> T + Copy,
) {
    let rows = x.len() / out.len();
    if rows > RUN {
        let (left, right) = x.split_at(rows / 2 * out.len());
        let (partial, scratch) = scratch.split_at_mut(out.len());
        fold_rows(out, left, scratch, identity, f);
        fold_rows(partial, right, scratch, identity, f);
        return merge(out, partial, f);
    }
    out.fill(identity);
    for row in x.chunks_exact(out.len()) {
        merge(out, row, f);
    }
}

/// Combines each element of `out` with its partner in `x`.
#[inline]
pub fn merge<T: Copy>(out: &mut [T], x: &[T], f: impl Fn(T, T) -> T) {
    for (out, &x) in out.iter_mut().zip(x) {
        *out = f(*out, x);
    }
}

pub fn cumsum(x: View, axis: usize) -> Result<Array> {
    let dtype = running(x.ty.dtype);
    let (wide, length, inner) = (x.to(dtype)?, x.ty.shape[axis], item_size(&x.ty.shape, axis));
    let out = with_carrier!(dtype, T => running_sum::<T>(wide.elements(), length, inner));
    convert(out?, dtype, x.ty.dtype)
}

fn running_sum<T: Carrier>(x: &[T], length: usize, inner: usize) -> Result<Array> {
    Array::build(x.len(), |out| {
        out.copy_from_slice(x);
        for slab in out.chunks_exact_mut(length * inner) {
            for i in inner..slab.len() {
                slab[i] = slab[i - inner].plus(slab[i]);
            }
        }
    })
}
