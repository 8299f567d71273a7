//! Tensors as text, laid out as NumPy's `print` lays them out. Only what is shown gets formatted.

use std::fmt::{self, Debug, Display, Formatter};

use super::{AnyTensor, Tensor, digits};
use crate::error::Result;
use crate::host;
use crate::ir::Type;
use crate::promote::{DType, Element, Scalar};
use crate::trace::{Value, is_staging};

/// A tensor with more elements than this shows only the ends of its long axes.
const ELIDE_ABOVE: usize = 1000;
/// How many items show at each end of such an axis.
const EDGE: usize = 3;
/// The ends of many axes add up. Past this many elements, the first axes show only their first item.
const MOST_SHOWN: usize = 50_000;
const LINE_WIDTH: usize = 75;

/// For each axis, the positions that are shown, with `None` for the gap.
fn shown(ty: &Type) -> Vec<Vec<Option<usize>>> {
    let positions = |&length: &usize| {
        if ty.size() > ELIDE_ABOVE && length > 2 * EDGE {
            (0..EDGE).map(Some).chain([None]).chain((length - EDGE..length).map(Some)).collect()
        } else {
            (0..length).map(Some).collect()
        }
    };
    let mut shown: Vec<Vec<_>> = ty.shape.iter().map(positions).collect();
    let mut count = 1;
    for positions in shown.iter_mut().rev().filter(|positions| positions.len() > 1) {
        count *= positions.iter().flatten().count();
        if count > MOST_SHOWN {
            *positions = vec![Some(0), None];
        }
    }
    shown
}

/// The elements that are shown, in row-major order.
fn read(x: &Value, shown: &[Vec<Option<usize>>]) -> Result<Vec<Scalar>> {
    let mut offsets = vec![0];
    for (positions, length) in shown.iter().zip(x.shape()) {
        let within = |outer: usize| positions.iter().flatten().map(move |p| outer * length + p);
        offsets = offsets.into_iter().flat_map(within).collect();
    }
    let mut x = x.untracked();
    // The host reads the CPU's memory in place. Another device sends only what is shown.
    if offsets.len() < x.size()
        && x.place().is_some_and(|device| device.platform() != "cpu")
        && !is_staging()
    {
        x.wait()?;
        let indices: Vec<_> = offsets.iter().map(|&offset| offset as i64).collect();
        let array = host::Array::copy_of(bytemuck::cast_slice(&indices))?;
        let indices = Value::from_array(Type::new(DType::I64, &[indices.len()]), array);
        x = x.reshape(&[x.size()]).gather(&indices, 0, 0);
        offsets = (0..x.size()).collect();
    }
    let (array, dtype) = (x.read()?, x.dtype());
    let element = |offset| Scalar::from_bytes(dtype, &array.bytes()[offset * dtype.size()..]);
    Ok(offsets.into_iter().map(element).collect())
}

/// Nests formatted elements in brackets.
struct Layout {
    shown: Vec<Vec<Option<usize>>>,
    words: std::vec::IntoIter<String>,
    text: String,
}

impl Layout {
    fn block(&mut self, axis: usize) {
        let inner_axes = self.shown.len() - axis - 1;
        self.text.push('[');
        for place in 0..self.shown[axis].len() {
            let is_gap = self.shown[axis][place].is_none();
            if inner_axes == 0 {
                let word =
                    if is_gap { "...".into() } else { self.words.next().unwrap_or_default() };
                self.word(&word, place == 0);
                continue;
            }
            if place > 0 {
                self.new_line(inner_axes, axis + 1);
            }
            if is_gap { self.text.push_str("...") } else { self.block(axis + 1) }
        }
        self.text.push(']');
    }

    /// Adds to a row, which wraps so as to leave room for every closing bracket.
    fn word(&mut self, word: &str, is_first: bool) {
        if !is_first {
            self.text.push(' ');
            let column = self.text.len() - self.text.rfind('\n').map_or(0, |end| end + 1);
            if column + word.len() + self.shown.len() > LINE_WIDTH {
                self.new_line(1, self.shown.len());
            }
        }
        self.text.push_str(word);
    }

    fn new_line(&mut self, breaks: usize, indent: usize) {
        self.text.truncate(self.text.trim_end().len());
        self.text += &"\n".repeat(breaks);
        self.text += &" ".repeat(indent);
    }
}

/// The elements of a value that is not symbolic, or the failure that took their place.
fn text(x: &Value, precision: Option<usize>) -> String {
    if x.size() == 0 {
        return "[]".into();
    }
    let shown = shown(x.ty());
    match read(x, &shown) {
        Err(error) => format!("<{error}>"),
        Ok(elements) if x.rank() == 0 => digits::alone(elements[0], precision),
        Ok(elements) => {
            let words = digits::aligned(&elements, precision).into_iter();
            let mut layout = Layout { shown, words, text: String::new() };
            layout.block(0);
            layout.text
        }
    }
}

fn display(x: &Value, f: &mut Formatter<'_>) -> fmt::Result {
    if x.is_symbolic() {
        return write!(f, "{} <traced>", x.ty());
    }
    let text = text(x, f.precision());
    if x.rank() > 0 {
        return f.write_str(&text);
    }
    // A scalar takes a width, a sign and an alignment as a number does.
    let magnitude = text.strip_prefix('-');
    f.pad_integral(magnitude.is_none(), "", magnitude.unwrap_or(&text))
}

fn debug(x: &Value, f: &mut Formatter<'_>) -> fmt::Result {
    if x.is_symbolic() {
        return display(x, f);
    }
    let text = text(x, f.precision());
    write!(f, "{}{}{text}", x.ty(), if text.contains('\n') { '\n' } else { ' ' })
}

/// Prints as NumPy does, and waits for the device. Above 1000 elements, long axes show only their
/// ends. A precision fixes the digits after the point. A traced tensor shows its type.
///
/// ```
/// # use gradix::prelude::*;
/// let x = Tensor::<f32>::new([[1.0, -2.5], [30.0, 0.25]]);
/// assert_eq!(format!("{x}"), "[[ 1.   -2.5 ]\n [30.    0.25]]");
/// assert_eq!(format!("{:.3}", x.sum(0)), "[31.000 -2.250]");
/// assert_eq!(format!("{:?}", x.sum(..)), "f32[] 28.75");
/// ```
impl<T: Element> Display for Tensor<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        display(&self.value, f)
    }
}

/// As `Display`, with the type in front.
impl<T: Element> Debug for Tensor<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        debug(&self.value, f)
    }
}

/// As for [`Tensor`].
impl Display for AnyTensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        display(&self.value, f)
    }
}

/// As `Display`, with the type in front.
impl Debug for AnyTensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        debug(&self.value, f)
    }
}
