//! Attention and its gradient, a head and a block of queries at a time, so that the scores never
//! leave the cache. The gradient recomputes them.
//!
//! The settings are the numbers of queries and keys, the widths of keys and values, and whether it
//! is causal. A causal block skips the keys that none of its queries sees.

use super::{Call, Kernel, row};
use crate::host::simd::product::{Write, multiply};
use crate::host::simd::{Isa, vectorized};

/// `(q, k, v)`.
pub const FORWARD: Kernel = Kernel { name: "attention", run: forward };

/// `(q, k, v, dy)`, giving `(dq, dk, dv)`.
pub const GRADIENT: Kernel = Kernel { name: "attention_gradient", run: gradient };

/// The queries in a block.
const BLOCK: usize = 36;

#[derive(Clone, Copy)]
struct Sizes {
    queries: usize,
    keys: usize,
    width: usize,
    value_width: usize,
    causal: bool,
}

/// Some queries, and the keys that the last of them sees.
#[derive(Clone, Copy)]
struct Block {
    first: usize,
    queries: usize,
    keys: usize,
}

impl Sizes {
    fn new(settings: &[usize]) -> Self {
        let &[queries, keys, width, value_width, causal] = settings else {
            panic!("five settings")
        };
        Self { queries, keys, width, value_width, causal: causal != 0 }
    }

    /// The elements that one head has of `q`, `k`, `v` and the result.
    fn per_head(self) -> [usize; 4] {
        let Self { queries, keys, width, value_width, .. } = self;
        [queries * width, keys * width, keys * value_width, queries * value_width]
    }

    fn head<'a>(self, operands: &[&'a [u8]], operand: usize, head: usize) -> &'a [f32] {
        let size = self.per_head()[operand];
        &bytemuck::cast_slice(operands[operand])[head * size..][..size]
    }

    fn nanoseconds(self, heads: usize) -> usize {
        heads * self.queries.max(8) * self.keys * (1 + (self.width + self.value_width) / 32)
    }

    fn gain(self) -> f32 {
        (self.width as f32).sqrt().recip()
    }

    /// How many keys a query sees.
    fn visible(self, query: usize) -> usize {
        if self.causal { self.keys - self.queries + query + 1 } else { self.keys }
    }

    /// From the last to the first, so that the first of them sees every key.
    fn blocks(self) -> impl Iterator<Item = Block> {
        (0..self.queries).step_by(BLOCK).rev().map(move |first| {
            let queries = BLOCK.min(self.queries - first);
            Block { first, queries, keys: self.visible(first + queries - 1) }
        })
    }

    /// Fills `weights` with the share of each key in each query of the block.
    fn weights(self, isa: Isa, block: Block, [q, k]: [&[f32]; 2], weights: &mut [f32]) {
        let (Block { first, queries, keys }, width) = (block, self.width);
        let (q, scores) = ((&q[first * width..], [width, 1]), (&mut *weights, [keys, 1]));
        multiply(isa, [queries, width, keys], q, (k, [1, width]), scores, Write::Set);
        softmax(isa, self, block, &mut weights[..queries * keys]);
    }
}

vectorized! {
    fn softmax<V>(sizes: Sizes, block: Block, scores: &mut [f32]) {
        for (query, row) in (block.first..).zip(scores.chunks_exact_mut(block.keys)) {
            // A few hidden keys are taken along, to keep the loops in whole vectors.
            let visible = sizes.visible(query);
            let (seen, hidden) = row.split_at_mut(visible.next_multiple_of(16).min(block.keys));
            seen[visible..].fill(f32::NEG_INFINITY);
            row::softmax::<V>(seen, sizes.gain());
            hidden.fill(0.0);
        }
    }
}

vectorized! {
    /// Turns the gradients of the weights into those of the products `q · k`.
    fn through_softmax(gain: f32, keys: usize, weights: &[f32], gradients: &mut [f32]) {
        for (gradients, weights) in gradients.chunks_exact_mut(keys).zip(weights.chunks_exact(keys)) {
            let expected = row::sum_of(weights, gradients, |weight, gradient| weight * gradient);
            for (gradient, weight) in gradients.iter_mut().zip(weights) {
                *gradient = (*gradient - expected) * weight * gain;
            }
        }
    }
}

fn forward(mut call: Call) {
    let (sizes, result) = (Sizes::new(call.settings), call.result::<f32>(0));
    let (isa, operands, width) = (call.isa, &call.operands, sizes.value_width);
    let heads = result.chunks_exact_mut(sizes.per_head()[3]).enumerate();
    call.threads.worth(sizes.nanoseconds(heads.len())).for_each(heads, |(head, y)| {
        let [q, k, v] = [0, 1, 2].map(|operand| sizes.head(operands, operand, head));
        let mut weights = super::scratch(BLOCK.min(sizes.queries) * sizes.keys);
        for block @ Block { first, queries, keys } in sizes.blocks() {
            sizes.weights(isa, block, [q, k], &mut weights);
            let (weights, y) = ((&weights[..], [keys, 1]), (&mut y[first * width..], [width, 1]));
            multiply(isa, [queries, keys, width], weights, (v, [width, 1]), y, Write::Set);
        }
    });
}

fn gradient(mut call: Call) {
    let sizes = Sizes::new(call.settings);
    let [dq, dk, dv] =
        [0, 1, 2].map(|i| call.result::<f32>(i).chunks_exact_mut(sizes.per_head()[i]));
    let (isa, operands, heads) = (call.isa, &call.operands, dq.zip(dk).zip(dv).enumerate());
    call.threads.worth(3 * sizes.nanoseconds(heads.len())).for_each(
        heads,
        |(head, ((dq, dk), dv))| {
            let operands = [0, 1, 2, 3].map(|operand| sizes.head(operands, operand, head));
            head_gradient(isa, sizes, operands, [dq, dk, dv]);
        },
    );
}

fn head_gradient(
    isa: Isa,
    sizes: Sizes,
    [q, k, v, dy]: [&[f32]; 4],
    [dq, dk, dv]: [&mut [f32]; 3],
) {
    let Sizes { width, value_width, .. } = sizes;
    let (narrow, wide) = ([width, 1], [value_width, 1]);
    let mut scratch = super::scratch(2 * BLOCK.min(sizes.queries) * sizes.keys);
    for (count, block @ Block { first, queries, keys }) in sizes.blocks().enumerate() {
        let (p, ds) = scratch[..2 * queries * keys].split_at_mut(queries * keys);
        let (dy, total) =
            (&dy[first * value_width..], if count == 0 { Write::Set } else { Write::Add });
        sizes.weights(isa, block, [q, k], p);
        multiply(isa, [keys, queries, value_width], (p, [1, keys]), (dy, wide), (dv, wide), total);
        let values = (v, [1, value_width]);
        multiply(
            isa,
            [queries, value_width, keys],
            (dy, wide),
            values,
            (ds, [keys, 1]),
            Write::Set,
        );
        through_softmax(isa, sizes.gain(), keys, p, ds);
        let (q, dq) = (&q[first * width..], &mut dq[first * width..]);
        multiply(
            isa,
            [queries, keys, width],
            (ds, [keys, 1]),
            (k, narrow),
            (dq, narrow),
            Write::Set,
        );
        multiply(isa, [keys, queries, width], (ds, [1, keys]), (q, narrow), (dk, narrow), total);
    }
}
