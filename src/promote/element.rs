//! The traits that classify element types at compile time.

use std::fmt::{Debug, Display};

use half::{bf16, f16};

use super::{DType, Promote, Scalar};

pub(super) mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
    pub trait Literal<T> {
        /// The number as the user wrote it.
        fn unrounded(self) -> super::Scalar;
    }
}

/// One of the 13 types that a tensor can hold. Sealed.
#[diagnostic::on_unimplemented(
    message = "a tensor cannot hold `{Self}`",
    note = "the element types are bool, u8 to u64, i8 to i64, f16, bf16, f32 and f64"
)]
pub trait Element:
    sealed::Sealed
    + Copy
    + Default
    + Debug
    + Display
    + PartialOrd
    + Send
    + Sync
    + 'static
    + Promote<Self, Output = Self>
    + Promote<bool, Output = Self>
    + Literal<Self>
{
    /// This type as a value.
    const DTYPE: DType;
    /// The type that an op uses when it needs a float: `Self` for floats, `f64` for 64-bit
    /// integers, and otherwise `f32`.
    type Float: Float;
    /// The type of sums and products: `Self`, with bool and narrow integers widened to 32 bits.
    type Sum: Number;
}

/// An integer or float element type: any but `bool`. Sealed.
#[diagnostic::on_unimplemented(
    message = "this operation needs numbers, not `{Self}`",
    note = "for masks, `!a` negates and `a ^ b` gives the difference; or `cast` to a number first"
)]
pub trait Number: Element {}

/// An element type that has logical or bitwise operators: `bool` and the integers. Sealed.
#[diagnostic::on_unimplemented(
    message = "`&`, `|`, `^` and `!` need bool or integer tensors, but these operands give `{Self}`",
    note = "compare first to get a mask, or `bitcast` to reach a float's bits"
)]
pub trait Bits: Element {}

/// One of the eight integer element types. Sealed.
#[diagnostic::on_unimplemented(
    message = "this operation needs integers, not `{Self}`",
    note = "convert with `cast::<i32>()`"
)]
pub trait Integer: Number + Bits + num_traits::PrimInt {}

/// One of the four float element types, and the only bound that generic model code needs. Sealed.
#[diagnostic::on_unimplemented(
    message = "this operation needs floats, not `{Self}`",
    note = "convert with `cast::<f32>()`"
)]
pub trait Float:
    Number
    + Element<Float = Self, Sum = Self>
    + num_traits::Float
    + Promote<u8, Output = Self>
    + Promote<u16, Output = Self>
    + Promote<u32, Output = Self>
    + Promote<u64, Output = Self>
    + Promote<i8, Output = Self>
    + Promote<i16, Output = Self>
    + Promote<i32, Output = Self>
    + Promote<i64, Output = Self>
{
}

macro_rules! elements {
    ($($type:ident: $dtype:ident, $float:ident, $sum:ident, $($class:ident)*;)*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            type Float = $float;
            type Sum = $sum;
        }
        $(impl $class for $type {})*
    )*};
}

elements! {
    bool: Bool, f32, i32, Bits;
    u8: U8, f32, u32, Number Bits Integer;
    u16: U16, f32, u32, Number Bits Integer;
    u32: U32, f32, u32, Number Bits Integer;
    u64: U64, f64, u64, Number Bits Integer;
    i8: I8, f32, i32, Number Bits Integer;
    i16: I16, f32, i32, Number Bits Integer;
    i32: I32, f32, i32, Number Bits Integer;
    i64: I64, f64, i64, Number Bits Integer;
    f16: F16, f16, f16, Number Float;
    bf16: BF16, bf16, bf16, Number Float;
    f32: F32, f32, f32, Number Float;
    f64: F64, f64, f64, Number Float;
}

/// What a constructor takes for an element of type `T`: a `T`, or an `f64` if `T` is a float.
///
/// So a float literal never chooses `T`, and cannot widen a computation unnoticed. Sealed.
#[diagnostic::on_unimplemented(
    message = "a tensor of `{T}` cannot be made from `{Self}`",
    note = "give `{T}` values, or `f64` for any float type: `1.0` rather than `1`"
)]
pub trait Literal<T>: sealed::Literal<T> + Copy {
    #[doc(hidden)]
    fn element(self) -> T;
}

impl<T: Float> sealed::Literal<T> for f64 {
    fn unrounded(self) -> Scalar {
        self.into()
    }
}

impl<T: Float> Literal<T> for f64 {
    fn element(self) -> T {
        bytemuck::checked::pod_read_unaligned(Scalar::from(self).cast(T::DTYPE).bytes())
    }
}

macro_rules! literals {
    ($($type:ident)*) => {$(
        impl sealed::Literal<$type> for $type {
            fn unrounded(self) -> Scalar {
                self.into()
            }
        }
        impl Literal<$type> for $type {
            fn element(self) -> Self {
                self
            }
        }
    )*};
}

literals!(bool u8 u16 u32 u64 i8 i16 i32 i64 f16 bf16 f32);

impl<T: Element> From<T> for Scalar {
    fn from(element: T) -> Self {
        Self::from_bytes(T::DTYPE, bytemuck::bytes_of(&element))
    }
}
