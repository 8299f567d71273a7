//! Products, with the transposes before and after them folded into strides.

use std::cmp::Reverse;

use super::{Value, call, strides};
use crate::host::kernels::product::{PRODUCT, settings};
use crate::host::simd::product::{Axis, Product, count, merged};
use crate::ir::{Dot, Shape, Type, inverse};

pub fn dot<'a>(
    dot: &Dot,
    x: [Value<'a>; 2],
    ty: &Type,
    order: Option<&Shape>,
) -> Option<Value<'a>> {
    // Vectors are written along the last axis, which must therefore be long and no batch axis.
    let suits =
        |order: &&Shape| order.last().is_some_and(|&i| i >= dot.batch[0].len() && ty.shape[i] >= 8);
    let order = order.filter(suits).cloned().unwrap_or_else(|| (0..ty.rank()).collect());
    let stored =
        Type { dtype: ty.dtype, shape: order.iter().map(|&axis| ty.shape[axis]).collect() };
    let back = inverse(&order);
    let [(a, a_order), (b, b_order)] = x.map(Value::source);
    let permuted = |shape: &[usize], order: &Shape| -> Shape {
        let strides = strides(shape);
        order.iter().map(|&axis| strides[axis]).collect()
    };
    let (a_strides, b_strides) = (permuted(&a.shape(), &a_order), permuted(&b.shape(), &b_order));

    // The result's axes are the batch, the rows and the columns, in turn.
    let mut result = ty.shape.iter().zip(permuted(&stored.shape, &back));
    let mut kept = |operands: Vec<[usize; 2]>| {
        let axis = |([a, b], (&length, c)): ([usize; 2], _)| Axis { length, strides: [a, b, c] };
        let mut axes: Vec<_> = operands.into_iter().zip(&mut result).map(axis).collect();
        axes.sort_by_key(|axis| Reverse(axis.strides[2]));
        merged(axes)
    };
    let paired = |[left, right]: &[Shape; 2]| -> Vec<_> {
        left.iter().zip(right).map(|(&i, &j)| [a_strides[i], b_strides[j]]).collect()
    };
    let batch = &kept(paired(&dot.batch));
    let rows = &kept(dot.free(0, a_order.len()).iter().map(|&i| [a_strides[i], 0]).collect());
    let columns = &kept(dot.free(1, b_order.len()).iter().map(|&j| [0, b_strides[j]]).collect());
    let lengths = dot.contract[0].iter().map(|&i| x[0].shape()[i]);
    let terms = lengths.zip(paired(&dot.contract));
    let mut terms: Vec<_> =
        terms.map(|(length, [a, b])| Axis { length, strides: [a, b, 0] }).collect();
    terms.sort_by_key(|axis| Reverse(axis.strides[0]));
    let terms = &merged(terms);

    let product = Product { batch, rows, columns, terms };
    if !beats_xla(&product, [a, b]) {
        return None;
    }
    Some(call(&PRODUCT, &settings(product), &[a, b], &[stored])[0].transpose(&back))
}

/// Whether the kernel is the faster, as measured. XLA writes inline loops for small and thin
/// products, and fuses those with their neighbours.
fn beats_xla(&Product { batch, rows, columns, terms }: &Product, operands: [Value; 2]) -> bool {
    let [matrices, m, n, k] = [batch, rows, columns, terms].map(count);
    let each = (m * n).saturating_mul(k);
    if m == 1 || n == 1 {
        // XLA is at the limit of memory along a matrix's rows, and many times slower across them.
        let matrix = usize::from(m == 1);
        let across_rows = terms.last().is_some_and(|axis| axis.strides[matrix] > 1);
        // In a loop it transposes the matrix just once, which is best while both fit in the cache.
        let smallest = if operands[matrix].is_loop_invariant() { 1 << 19 } else { 1 << 13 };
        return matrices == 1 && across_rows && k >= 8 && each >= smallest;
    }
    // XLA is at its best with no transposes and whole vectors. It then wins on large matrices,
    // and on those too small for a second thread, once they pay for its call.
    let is_plain = matches!((batch, terms), ([], [Axis { strides: [1, b, _], .. }]) if *b == n);
    let is_middling = (1 << 17..1 << 20).contains(&each) && m.min(n).min(k) >= 32;
    if is_plain && n % 16 == 0 && (is_middling || m.min(n).min(k) >= 1024) {
        return false;
    }
    let is_thin = k < 4 || (m.min(n) < 8 && k < 32);
    !is_thin && each >= 1 << 9 && each.saturating_mul(matrices) >= 1 << 11
}
