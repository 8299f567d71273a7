//! Operators and the array API, one file per family.
//!
//! A public method checks its arguments, so that misuse panics at the user's line and in the user's
//! terms. It then calls the untyped forms on [`Value`](crate::trace::Value), which bind primitives.

mod activations;
mod any;
mod binary;
mod contract;
mod conv;
mod convert;
mod debug;
mod diagonal;
mod einsum;
mod index;
mod join;
#[cfg(feature = "linalg")]
mod matrix;
#[cfg(feature = "ndarray")]
mod ndarray;
mod operators;
mod order;
mod pad;
mod pool;
mod ranges;
mod reduce;
pub mod replicas;
mod running;
mod select;
mod shape;
mod slice;
mod subscript;
mod unary;
mod untyped;
mod window;

pub use any::AnyOperand;
pub use conv::ConvOptions;
pub use index::OneHotOptions;
pub use order::SearchOptions;
pub use pad::PadMode;
pub use pool::PoolOptions;
pub use running::RunningOptions;
pub use subscript::{Ellipsis, NewAxis, Subscript};
pub use window::Padding;
