//! Conversion between element types. It goes by way of the source's carrier, and rounds once.

use std::borrow::Cow;

use bytemuck::Pod;
use half::{bf16, f16};
use num_traits::AsPrimitive;

use super::carrier::{carrier, with_carrier, with_width};
use super::{Array, View};
use crate::error::Result;
use crate::promote::{DType, round_to_odd};

impl<'a> View<'a> {
    /// The elements as `dtype`, without a copy if they are that already.
    #[inline]
    pub(super) fn to(self, dtype: DType) -> Result<Cow<'a, Array>> {
        if self.ty.dtype == dtype {
            return Ok(Cow::Borrowed(self.array));
        }
        convert(self.array.clone(), self.ty.dtype, dtype).map(Cow::Owned)
    }
}

pub fn convert(x: Array, from: DType, to: DType) -> Result<Array> {
    if from == to {
        return Ok(x);
    }
    let x = widen(x, from)?;
    if carrier(from) == to {
        return Ok(x);
    }
    with_carrier!(from, T => match to {
        DType::Bool => map(&x, |x: T| u8::from(x != T::default())),
        DType::U8 => cast::<T, u8>(&x),
        DType::U16 => cast::<T, u16>(&x),
        DType::U32 => cast::<T, u32>(&x),
        DType::U64 => cast::<T, u64>(&x),
        DType::I8 => cast::<T, i8>(&x),
        DType::I16 => cast::<T, i16>(&x),
        DType::I32 => cast::<T, i32>(&x),
        DType::I64 => cast::<T, i64>(&x),
        DType::F16 => map(&x, |x: T| f16::from_f32(round_to_odd(x.as_()))),
        DType::BF16 => map(&x, |x: T| bf16::from_f32(round_to_odd(x.as_()))),
        DType::F32 => cast::<T, f32>(&x),
        DType::F64 => cast::<T, f64>(&x),
    })
}

fn widen(x: Array, dtype: DType) -> Result<Array> {
    match dtype {
        DType::U16 => cast::<u16, u64>(&x),
        DType::U32 => cast::<u32, u64>(&x),
        DType::I8 => cast::<i8, i64>(&x),
        DType::I16 => cast::<i16, i64>(&x),
        DType::I32 => cast::<i32, i64>(&x),
        DType::F16 => map(&x, f16::to_f32),
        DType::BF16 => map(&x, bf16::to_f32),
        DType::Bool | DType::U8 | DType::U64 | DType::I64 | DType::F32 | DType::F64 => Ok(x),
    }
}

/// Applies `f` to each element.
pub fn map<A: Pod, B: Pod>(x: &Array, f: impl Fn(A) -> B) -> Result<Array> {
    let x = x.elements::<A>();
    Array::build(x.len(), |out| {
        for (out, &x) in out.iter_mut().zip(x) {
            *out = f(x);
        }
    })
}

fn cast<A: Pod + AsPrimitive<B>, B: Pod>(x: &Array) -> Result<Array> {
    map(x, A::as_)
}

pub fn reduce_precision(x: View, exponent: u32, mantissa: u32) -> Result<Array> {
    let own_mantissa = match x.ty.dtype {
        DType::F16 => 10,
        DType::BF16 => 7,
        DType::F32 => 23,
        _ => 52,
    };
    let own_exponent = 8 * x.ty.dtype.size() as u32 - 1 - own_mantissa;
    let own = Format { exponent: own_exponent, mantissa: own_mantissa };
    let target = Format { exponent, mantissa };
    with_width!(x.ty.dtype, T => map(x.array, |bits: T| -> T { own.round(bits.as_(), target).as_() }))
}

/// The widths of a float's fields.
#[derive(Clone, Copy)]
struct Format {
    exponent: u32,
    mantissa: u32,
}

impl Format {
    /// Rounds the bits of a float of this format. Only a narrower exponent flushes denormals.
    fn round(self, bits: u64, target: Self) -> u64 {
        let sign = bits & (1 << (self.exponent + self.mantissa));
        let infinity = ((1 << self.exponent) - 1) << self.mantissa;
        let mut magnitude = bits ^ sign;
        if magnitude >= infinity {
            return bits;
        }
        if target.mantissa < self.mantissa {
            let dropped = self.mantissa - target.mantissa;
            let odd = (magnitude >> dropped) & 1;
            magnitude = (magnitude + (1 << (dropped - 1)) - 1 + odd) >> dropped << dropped;
        }
        if target.exponent < self.exponent {
            let exponent = (magnitude >> self.mantissa) as i64 - self.bias();
            if exponent > target.bias() {
                magnitude = infinity;
            } else if exponent <= -target.bias() {
                magnitude = 0;
            }
        }
        sign | magnitude
    }

    fn bias(self) -> i64 {
        (1 << (self.exponent - 1)) - 1
    }
}
