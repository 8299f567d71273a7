//! Convolutions as products, in which a pixel and a tap are two axes that both move in the input.
//!
//! No window is ever copied. XLA pads the input and rearranges the kernel, which it can fuse with
//! whatever makes or uses them.

use super::{Value, call, strides};
use crate::host::kernels::product::{OVERLAPPING_PRODUCT, PRODUCT, settings};
use crate::host::simd::product::{Axis, Product, merged};
use crate::ir::{Conv, ConvRole, Padding, Shape, Span, Type, inverse};
use crate::xla::lower::{layout, product};

/// The most that padding may multiply the input's size by, since it is held in memory.
const MOST_PADDING: usize = 32;

pub fn conv<'a>(conv: &Conv, [a, b]: [Value<'a>; 2], ty: &Type) -> Option<Value<'a>> {
    let (input, kernel) = match conv.role {
        ConvRole::Input => (ty.shape.clone(), a.shape()),
        ConvRole::Kernel => (a.shape(), ty.shape.clone()),
        ConvRole::Output => (a.shape(), b.shape()),
    };
    if let Some(forward) = as_forward(conv, kernel[1]) {
        let spatial: Shape = (2..kernel.len()).collect();
        let kernel = product::swap_within_groups(a, conv.groups, 0, 1).reverse(&spatial);
        return self::conv(&forward, [b, kernel], ty);
    }
    let mut pads = vec![Padding::default(); input.len()];
    for (pad, &(before, after)) in pads[1..].iter_mut().zip(&conv.padding) {
        *pad = Padding { before, after, between: 0 };
    }
    let padded: Shape =
        input.iter().zip(&pads).map(|(n, pad)| pad.before + n + pad.after).collect();
    let size = |shape: &Shape| shape.iter().copied().fold(1, usize::saturating_mul);
    // One channel leaves vectors empty, and one image leaves an overlapping product one thread.
    let is_slow = match conv.role {
        ConvRole::Input => input[0] == 1 && kernel[1] >= 32,
        ConvRole::Kernel => kernel[..2] == [1, 1],
        ConvRole::Output => false,
    };
    if is_slow || size(&padded) / MOST_PADDING > size(&input) {
        return None;
    }
    let order = &arrangement(conv, input[0], &kernel);
    let held = Type { dtype: ty.dtype, shape: order.iter().map(|&axis| kernel[axis]).collect() };
    let settings = &describe(conv, &padded, &held.shape, &inverse(order));
    let padded = Type { dtype: ty.dtype, shape: padded };
    Some(match conv.role {
        ConvRole::Output => {
            let operands = [layout::pad(a, &pads, &padded), b.transpose(order)];
            call(&PRODUCT, settings, &operands, std::slice::from_ref(ty))[0]
        }
        ConvRole::Kernel => {
            let operands = [layout::pad(a, &pads, &padded), b];
            call(&PRODUCT, settings, &operands, &[held])[0].transpose(&inverse(order))
        }
        ConvRole::Input => {
            let sums = call(&OVERLAPPING_PRODUCT, settings, &[b, a.transpose(order)], &[padded]);
            let spans = pads.iter().zip(&input).map(|(pad, &length)| Span::new(pad.before, length));
            layout::slice(sums[0], &spans.collect::<Vec<_>>(), ty)
        }
    })
}

/// The order in which the product wants the kernel's axes: with the result's channels last, since
/// vectors run along those, unless the kernel is so large that rearranging it would cost more.
fn arrangement(conv: &Conv, batch: usize, kernel: &[usize]) -> Shape {
    let taps = 2..kernel.len();
    let pixels = batch * conv.output().iter().product::<usize>();
    match conv.role {
        ConvRole::Input => [0].into_iter().chain(taps).chain([1]).collect(),
        ConvRole::Kernel if kernel[0] / conv.groups >= 128 => (0..kernel.len()).collect(),
        ConvRole::Output if pixels <= 100 => (0..kernel.len()).collect(),
        ConvRole::Kernel | ConvRole::Output => taps.chain([1, 0]).collect(),
    }
}

/// The convolution of the output with the reversed kernel that gives the input's gradient, where
/// that fills vectors and spends little on padding.
fn as_forward(conv: &Conv, channels: usize) -> Option<Conv> {
    let pixels = |shape: &Shape| shape.iter().product::<usize>();
    let is_dense = conv.stride.iter().all(|&stride| stride == 1);
    let is_cheap = || pixels(&conv.input) <= pixels(&conv.output()).saturating_mul(5) / 4;
    if conv.role != ConvRole::Input || channels < 8 || !is_dense || !is_cheap() {
        return None;
    }
    let padding = (0..conv.input.len()).map(|axis| {
        let (before, after) = product::padding(conv, axis);
        usize::try_from(before).ok().zip(usize::try_from(after).ok())
    });
    let padding = padding.collect::<Option<_>>()?;
    Some(Conv { role: ConvRole::Output, input: conv.output(), padding, ..conv.clone() })
}

/// The product's settings. Axis `i` of the kernel is axis `places[i]` of the shape `held`.
fn describe(conv: &Conv, padded: &[usize], held: &[usize], places: &[usize]) -> Vec<usize> {
    let (dims, lengths) = (conv.input.len(), conv.output());
    let (outputs, inputs) = (held[places[0]] / conv.groups, held[places[1]]);
    let x = strides(padded);
    let w: Shape = places.iter().map(|&place| strides(held)[place]).collect();
    let y = strides(&[&padded[..1], &lengths, &[held[places[0]]]].concat());
    let axis = |length, [x, w, y]: [usize; 3]| {
        let strides = match conv.role {
            ConvRole::Input => [y, w, x],
            ConvRole::Kernel => [x, y, w],
            ConvRole::Output => [x, w, y],
        };
        Axis { length, strides }
    };
    // A step that is never taken may be of any size.
    let pixel =
        |i: usize| axis(lengths[i], [conv.stride[i].min(padded[i + 1]) * x[i + 1], 0, y[i + 1]]);
    let tap = |i: usize| {
        axis(conv.kernel[i], [conv.dilation[i].min(padded[i + 1]) * x[i + 1], w[i + 2], 0])
    };
    let pixels = &[vec![axis(padded[0], [x[0], 0, y[0]])], merged((0..dims).map(pixel))].concat();
    let mut window: Vec<_> = (0..dims).map(tap).collect();
    window.insert(if places[1] < places[2] { 0 } else { dims }, axis(inputs, [1, w[1], 0]));
    let window = &merged(window);
    let channels = &merged([axis(outputs, [0, w[0], 1])]);
    let batch = &merged([axis(conv.groups, [inputs, outputs * w[0], outputs])]);
    settings(match conv.role {
        ConvRole::Input => Product { batch, rows: pixels, columns: window, terms: channels },
        ConvRole::Kernel => Product { batch, rows: window, columns: channels, terms: pixels },
        ConvRole::Output => Product { batch, rows: pixels, columns: channels, terms: window },
    })
}
