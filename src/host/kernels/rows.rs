//! Softmax, cross-entropy and layer norm, and their gradients. The one setting is the row's length.
//!
//! A gradient takes the same operands and then that of the result, and recomputes what it needs
//! while the row is in the cache.

use super::{Call, Kernel, row};
use crate::host::simd::{Isa, vectorized};

pub const SOFTMAX: Kernel = Kernel { name: "softmax", run: |call| by_rows(call, softmax) };
pub const SOFTMAX_GRADIENT: Kernel =
    Kernel { name: "softmax_gradient", run: |call| by_rows(call, softmax_gradient) };
pub const CROSS_ENTROPY: Kernel =
    Kernel { name: "cross_entropy", run: |call| by_rows(call, cross_entropy) };
pub const CROSS_ENTROPY_GRADIENT: Kernel =
    Kernel { name: "cross_entropy_gradient", run: |call| by_rows(call, cross_entropy_gradient) };
pub const LAYER_NORM: Kernel = Kernel { name: "layer_norm", run: |call| by_rows(call, layer_norm) };
pub const LAYER_NORM_GRADIENT: Kernel =
    Kernel { name: "layer_norm_gradient", run: |call| by_rows(call, layer_norm_gradient) };

/// About how many elements one task takes.
const TASK: usize = 1 << 14;

/// The operands, from the first row of a task on.
#[derive(Clone, Copy)]
struct Rows<'a> {
    operands: &'a [&'a [u8]],
    width: usize,
    first: usize,
}

impl<'a> Rows<'a> {
    /// The rows of an operand.
    fn rows(self, operand: usize) -> std::slice::ChunksExact<'a, f32> {
        let all: &[f32] = bytemuck::cast_slice(self.operands[operand]);
        all[self.first * self.width..].chunks_exact(self.width)
    }

    /// An operand that has one item for each row.
    fn items<T: bytemuck::Pod>(self, operand: usize) -> &'a [T] {
        &bytemuck::cast_slice(self.operands[operand])[self.first..]
    }

    fn eps(self) -> f32 {
        bytemuck::cast_slice(self.operands[1])[0]
    }
}

/// Has `task` fill the result, a few rows at a time.
fn by_rows(mut call: Call, task: fn(Isa, Rows, &mut [f32])) {
    let (width, size, result) = (call.settings[0], call.operand::<f32>(0).len(), call.result(0));
    let (count, isa, operands) = (TASK.div_ceil(width), call.isa, &call.operands[..]);
    let per_task = count * (result.len() / (size / width));
    call.threads.worth(size / 2).for_each(
        result.chunks_mut(per_task).enumerate(),
        |(i, result)| {
            task(isa, Rows { operands, width, first: i * count }, result);
        },
    );
}

vectorized! {
    fn softmax<V>(given: Rows, result: &mut [f32]) {
        for (y, x) in result.chunks_exact_mut(given.width).zip(given.rows(0)) {
            y.copy_from_slice(x);
            row::softmax::<V>(y, 1.0);
        }
    }
}

vectorized! {
    fn softmax_gradient<V>(given: Rows, result: &mut [f32]) {
        for ((dx, x), dy) in result.chunks_exact_mut(given.width).zip(given.rows(0)).zip(given.rows(1)) {
            dx.copy_from_slice(x);
            row::softmax::<V>(dx, 1.0);
            let expected = row::sum_of(dx, dy, |y, dy| y * dy);
            for (y, dy) in dx.iter_mut().zip(dy) {
                *y *= dy - expected;
            }
        }
    }
}

fn class(label: i64, classes: usize) -> Option<usize> {
    usize::try_from(label).ok().filter(|&class| class < classes)
}

vectorized! {
    fn cross_entropy<V>(given: Rows, result: &mut [f32]) {
        let mut weights = super::scratch(given.width);
        for ((loss, x), &label) in result.iter_mut().zip(given.rows(0)).zip(given.items(1)) {
            weights.copy_from_slice(x);
            let (peak, total) = row::exponentiate::<V>(&mut weights, 1.0);
            *loss = class(label, x.len()).map_or(f32::NAN, |class| total.ln() - (x[class] - peak));
        }
    }
}

vectorized! {
    fn cross_entropy_gradient<V>(given: Rows, result: &mut [f32]) {
        let rows = result.chunks_exact_mut(given.width).zip(given.rows(0));
        for (((dx, x), &label), &dy) in rows.zip(given.items(1)).zip(given.items::<f32>(2)) {
            dx.copy_from_slice(x);
            let (_, total) = row::exponentiate::<V>(dx, 1.0);
            row::scale(dx, dy / total);
            match class(label, x.len()) {
                Some(class) => dx[class] -= dy,
                None => dx.fill(f32::NAN),
            }
        }
    }
}

/// Writes the standardized row, and gives the factor that scaled it.
#[inline(always)]
fn standardize(y: &mut [f32], x: &[f32], eps: f32) -> f32 {
    let mean = row::sum(x) / x.len() as f32;
    let variance = row::sum_of(x, x, |x, _| (x - mean) * (x - mean)) / x.len() as f32;
    let factor = (variance + eps).sqrt().recip();
    for (y, x) in y.iter_mut().zip(x) {
        *y = (x - mean) * factor;
    }
    factor
}

vectorized! {
    fn layer_norm(given: Rows, result: &mut [f32]) {
        for (y, x) in result.chunks_exact_mut(given.width).zip(given.rows(0)) {
            standardize(y, x, given.eps());
        }
    }
}

vectorized! {
    fn layer_norm_gradient(given: Rows, result: &mut [f32]) {
        for ((dx, x), dy) in result.chunks_exact_mut(given.width).zip(given.rows(0)).zip(given.rows(2)) {
            let (factor, count) = (standardize(dx, x, given.eps()), x.len() as f32);
            let (mean, along) = (row::sum(dy) / count, row::sum_of(dx, dy, |y, dy| y * dy) / count);
            for (y, dy) in dx.iter_mut().zip(dy) {
                *y = (dy - mean - *y * along) * factor;
            }
        }
    }
}
