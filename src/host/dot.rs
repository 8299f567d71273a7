//! Products of tensors, as batches of matrix products whose sums go pairwise.

use super::carrier::{Carrier, carrier, with_carrier};
use super::convert::convert;
use super::movement::transpose;
use super::reduce::{LANES, RUN, merge};
use super::simd::Isa;
use super::simd::product::{self, Write};
use super::walk::extent;
use super::{Array, View};
use crate::config;
use crate::error::Result;
use crate::ir::{Dot, Shape, Type};
use crate::promote::DType;

/// How many columns of the result are summed at once. As `f32` they fit in vector registers.
const STRIP: usize = 32;

/// A batch of `[m, k]` matrices by one of `[k, n]`.
#[derive(Clone, Copy)]
struct Sizes {
    m: usize,
    k: usize,
    n: usize,
}

pub fn dot(dot: &Dot, a: View, b: View, result: &Type) -> Result<Array> {
    let (rows, columns) = (dot.free(0, a.ty.rank()), dot.free(1, b.ty.rank()));
    let (m, n) = (extent(&a.ty.shape, &rows), extent(&b.ty.shape, &columns));
    let sizes = Sizes { m, k: extent(&a.ty.shape, &dot.contract[0]), n };
    if sizes.k == 0 {
        return Array::build::<u8>(result.bytes(), |_| {});
    }
    let dtype = carrier(result.dtype);
    let arrange = |x: View, axes: [&Shape; 3]| {
        let order: Shape = axes.into_iter().flatten().copied().collect();
        convert(transpose(x, &order)?, result.dtype, dtype)
    };
    // Strips need long rows, and enough of them to pay for transposing the right operand.
    let summed_last = dot.contract[1].iter().any(|&axis| axis + 1 == b.ty.rank());
    let by_lines = n < LANES || (m < LANES && summed_last);
    let a = arrange(a, [&dot.batch[0], &rows, &dot.contract[0]])?;
    let b = match by_lines {
        true => arrange(b, [&dot.batch[1], &columns, &dot.contract[1]])?,
        false => arrange(b, [&dot.batch[1], &dot.contract[1], &columns])?,
    };
    if dtype == DType::F32
        && !by_lines
        && m * sizes.k * n >= 1 << 12
        && config::kernels()?
        && let Some(isa) = Isa::native()
    {
        let (a, b) = (a.elements(), b.elements());
        let out = Array::build(result.size(), |out| multiply_tiles(isa, out, a, b, sizes));
        return convert(out?, dtype, result.dtype);
    }
    let out = with_carrier!(dtype, T => Array::build::<T>(result.size(), |out| {
        let multiply = if by_lines { multiply_lines } else { multiply_strips };
        let a = a.elements().chunks_exact(m * sizes.k);
        let b = b.elements().chunks_exact(sizes.k * n);
        for ((out, a), b) in out.chunks_exact_mut(m * n).zip(a).zip(b) {
            multiply(out, a, b, sizes);
        }
    }));
    convert(out?, dtype, result.dtype)
}

/// The whole batch, by the routine that compiled programs use.
fn multiply_tiles(isa: Isa, out: &mut [f32], a: &[f32], b: &[f32], Sizes { m, k, n }: Sizes) {
    for ((out, a), b) in out.chunks_mut(m * n).zip(a.chunks(m * k)).zip(b.chunks(k * n)) {
        product::multiply(isa, [m, k, n], (a, [k, 1]), (b, [n, 1]), (out, [n, 1]), Write::Set);
    }
}

/// `b` comes transposed, as `[n, k]`.
fn multiply_lines<T: Carrier>(out: &mut [T], a: &[T], b: &[T], Sizes { m, k, n }: Sizes) {
    for i in 0..m {
        for j in 0..n {
            out[i * n + j] = inner_product(&a[i * k..][..k], &b[j * k..][..k]);
        }
    }
}

fn multiply_strips<T: Carrier>(out: &mut [T], a: &[T], b: &[T], Sizes { m, k, n }: Sizes) {
    for j in (0..n).step_by(STRIP) {
        let width = STRIP.min(n - j);
        for i in 0..m {
            let sums = strip(&a[i * k..][..k], &b[j..], n, width);
            out[i * n + j..][..width].copy_from_slice(&sums[..width]);
        }
    }
}

/// The vector `a` times the first `width` columns of `b`, whose rows are `stride` apart.
fn strip<T: Carrier>(a: &[T], b: &[T], stride: usize, width: usize) -> [T; STRIP] {
    if a.len() > 4 * RUN {
        let (left, right) = a.split_at(a.len() / 2);
        let mut sums = strip(left, b, stride, width);
        merge(&mut sums, &strip(right, &b[left.len() * stride..], stride, width), T::plus);
        return sums;
    }
    let mut sums = [T::ZERO; STRIP];
    // Columns past `width` cost less to compute and drop than a loop of unknown length.
    let mut done = 0;
    while let (Some(&a), Some(row)) = (a.get(done), b.get(done * stride..done * stride + STRIP)) {
        add_scaled(&mut sums, a, row);
        done += 1;
    }
    for (i, &a) in a.iter().enumerate().skip(done) {
        add_scaled(&mut sums, a, &b[i * stride..][..width]);
    }
    sums
}

/// `out += scale * x`.
#[inline]
pub fn add_scaled<T: Carrier>(out: &mut [T], scale: T, x: &[T]) {
    merge(out, x, |sum, x| sum.plus(scale.times(x)));
}

/// `out += a * b`, element by element.
#[inline]
pub fn add_products<T: Carrier>(out: &mut [T], a: &[T], b: &[T]) {
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *out = out.plus(a.times(b));
    }
}

/// The sum of the products of two lines of one length.
pub fn inner_product<T: Carrier>(a: &[T], b: &[T]) -> T {
    if a.len() > RUN * LANES {
        let half = (a.len() / 2).next_multiple_of(LANES);
        return inner_product(&a[..half], &b[..half]).plus(inner_product(&a[half..], &b[half..]));
    }
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut total = T::ZERO;
    if !a.is_empty() {
        let mut lanes = [T::ZERO; LANES];
        for (a, b) in a.iter().zip(b) {
            add_products(&mut lanes, a, b);
        }
        total = lanes.into_iter().fold(total, T::plus);
    }
    a_rest.iter().zip(b_rest).fold(total, |total, (&a, &b)| total.plus(a.times(b)))
}
