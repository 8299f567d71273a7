//! Max pooling of images with their channels last, and its gradient.
//!
//! The settings are a [`Window`] for each of the two axes, and then the number of channels. The
//! first maximum in row-major order wins, and NaN is the largest.

use std::ops::Range;

use super::{Call, Kernel};
use crate::host::simd::{Vector, vectorized};

/// `(x)`.
pub const FORWARD: Kernel = Kernel { name: "max_pool", run: forward };

/// `(x, dy)`.
pub const GRADIENT: Kernel = Kernel { name: "max_pool_gradient", run: gradient };

#[derive(Clone, Copy)]
struct Window {
    length: usize,
    count: usize,
    size: usize,
    stride: usize,
    before: usize,
}

impl Window {
    /// The cells that it holds at its `place`, of which there is at least one.
    #[inline(always)]
    fn cells(self, place: usize) -> Range<usize> {
        let start = place * self.stride;
        start.saturating_sub(self.before)..(start + self.size - self.before).min(self.length)
    }
}

#[derive(Clone, Copy)]
struct Pool {
    rows: Window,
    columns: Window,
    channels: usize,
}

impl Pool {
    fn new(settings: &[usize]) -> Self {
        let (&[rows, columns], &[channels]) = settings.as_chunks() else { panic!("11 settings") };
        let window = |[length, count, size, stride, before]: [usize; 5]| Window {
            length,
            count,
            size,
            stride,
            before,
        };
        Self { rows: window(rows), columns: window(columns), channels }
    }

    /// The elements of an image, and of its result.
    fn sizes(self) -> [usize; 2] {
        let Self { rows, columns, channels } = self;
        [rows.length * columns.length * channels, rows.count * columns.count * channels]
    }

    /// Lists where each cell of a window starts, in row-major order.
    #[inline(always)]
    fn list(self, window: usize, cells: &mut Vec<usize>) {
        cells.clear();
        let columns = self.columns.cells(window % self.columns.count);
        let rows = self.rows.cells(window / self.columns.count);
        cells.try_reserve(rows.len() * columns.len()).expect("cannot allocate a window's list");
        for row in rows {
            for column in columns.clone() {
                cells.push((row * self.columns.length + column) * self.channels);
            }
        }
    }
}

vectorized! {
    fn pool_image<V>(pool: Pool, x: &[f32], y: &mut [f32]) {
        let mut cells = Vec::new();
        for (window, y) in y.chunks_exact_mut(pool.channels).enumerate() {
            pool.list(window, &mut cells);
            for (channel, y) in (0..).step_by(V::LANES).zip(y.chunks_mut(V::LANES)) {
                // `max` drops a NaN, so `nan` sums the cells clamped to zero, which keeps one.
                let (mut best, mut nan) = (V::splat(f32::NEG_INFINITY), V::splat(0.0));
                for &cell in &cells {
                    let x = V::load(&x[cell + channel..][..y.len()]);
                    (best, nan) = (x.max(best), nan + V::splat(0.0).max(V::splat(0.0).min(x)));
                }
                (best - nan).store(y);
            }
        }
    }
}

vectorized! {
    fn route_image<V>(pool: Pool, x: &[f32], dy: &[f32], dx: &mut [f32]) {
        let (mut cells, zero, top) = (Vec::new(), V::splat(0.0), V::splat(f32::INFINITY));
        dx.fill(0.0);
        for (window, dy) in dy.chunks_exact(pool.channels).enumerate() {
            pool.list(window, &mut cells);
            for (channel, dy) in (0..).step_by(V::LANES).zip(dy.chunks(V::LANES)) {
                let (mut best, mut unclaimed) = (V::splat(f32::NEG_INFINITY), V::load(dy));
                for &cell in &cells {
                    // `min` makes a NaN count as infinity.
                    best = V::load(&x[cell + channel..][..dy.len()]).min(top).max(best);
                }
                for &cell in &cells {
                    let x = V::load(&x[cell + channel..][..dy.len()]).min(top);
                    let dx = &mut dx[cell + channel..][..dy.len()];
                    (V::load(dx) + x.if_less(best, zero, unclaimed)).store(dx);
                    unclaimed = x.if_less(best, unclaimed, zero);
                }
            }
        }
    }
}

fn forward(mut call: Call) {
    let (pool, isa, x) = (Pool::new(call.settings), call.isa, call.operand::<f32>(0));
    let [size, pooled] = pool.sizes();
    let images = x.chunks_exact(size).zip(call.result(0).chunks_exact_mut(pooled));
    call.threads.worth(x.len() / 4).for_each(images, |(x, y)| pool_image(isa, pool, x, y));
}

fn gradient(mut call: Call) {
    let (pool, isa, x) = (Pool::new(call.settings), call.isa, call.operand::<f32>(0));
    let [size, pooled] = pool.sizes();
    let images = x.chunks_exact(size).zip(call.operand(1).chunks_exact(pooled));
    let images = images.zip(call.result(0).chunks_exact_mut(size));
    call.threads
        .worth(x.len() / 2)
        .for_each(images, |((x, dy), dx)| route_image(isa, pool, x, dy, dx));
}
