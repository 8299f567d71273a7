//! The promotion table, equal to `jax.numpy.promote_types` with 64-bit types on.

use half::{bf16, f16};

use super::element::sealed::Sealed;
use super::{DType, Element, Float};

/// The element type that an operation on `Self` and `U` gives.
///
/// `bool` yields to anything, and an integer to any float. Two integers give the narrowest type
/// that holds both, which for `u64` and a signed type is `f64`. `f16` with `bf16` gives `f32`.
/// Sealed.
#[diagnostic::on_unimplemented(
    message = "the compiler cannot tell what `{Self}` with `{U}` promotes to",
    note = "in generic code, `cast` one operand to the other's type"
)]
pub trait Promote<U: Sealed>: Sealed {
    /// The promoted type.
    type Output: Element;
}

// The blanket impls let code that is generic over `T: Float` put masks and integers on the left.
impl<T: Element> Promote<T> for bool {
    type Output = T;
}

macro_rules! table {
    (integers $integers:tt { $($integer:ident: $integer_row:tt)* }
     floats $floats:tt { $($float:ident: $float_row:tt)* }) => {
        $(
            table!(@row $integer $integers $integer_row);
            impl Promote<bool> for $integer { type Output = $integer; }
            impl<F: Float> Promote<F> for $integer { type Output = F; }
        )*
        $(
            table!(@row $float $floats $float_row);
            table!(@absorbs $float $integers);
            impl Promote<bool> for $float { type Output = $float; }
        )*

        impl DType {
            /// The run-time form of [`Promote`].
            pub(crate) fn promote(self, other: Self) -> Self {
                $(table!(@find self other $integer $integers $integer_row);)*
                $(table!(@find self other $float $floats $float_row);)*
                if self == Self::Bool || other.is_float() { other } else { self }
            }
        }
    };
    (@row $left:ident [$($right:ident)*] [$($output:ident)*]) => {
        $(impl Promote<$right> for $left { type Output = $output; })*
    };
    (@absorbs $left:ident [$($right:ident)*]) => {
        $(impl Promote<$right> for $left { type Output = $left; })*
    };
    (@find $a:ident $b:ident $left:ident [$($right:ident)*] [$($output:ident)*]) => {
        $(if ($a, $b) == ($left::DTYPE, $right::DTYPE) { return $output::DTYPE; })*
    };
}

table! {
    integers [u8  u16 u32 u64 i8  i16 i32 i64] {
        u8:  [u8  u16 u32 u64 i16 i16 i32 i64]
        u16: [u16 u16 u32 u64 i32 i32 i32 i64]
        u32: [u32 u32 u32 u64 i64 i64 i64 i64]
        u64: [u64 u64 u64 u64 f64 f64 f64 f64]
        i8:  [i16 i32 i64 f64 i8  i16 i32 i64]
        i16: [i16 i32 i64 f64 i16 i16 i32 i64]
        i32: [i32 i32 i64 f64 i32 i32 i32 i64]
        i64: [i64 i64 i64 f64 i64 i64 i64 i64]
    }
    floats    [f16 bf16 f32 f64] {
        f16:  [f16 f32  f32 f64]
        bf16: [f32 bf16 f32 f64]
        f32:  [f32 f32  f32 f64]
        f64:  [f64 f64  f64 f64]
    }
}
