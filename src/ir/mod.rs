//! The intermediate form: a closed set of primitives, their type rules, and flat programs of them.
//!
//! Primitives are strict: they never promote, and only the pointwise ones broadcast. A step whose
//! types passed [`Op::infer`] runs on every tier without a further check.

mod examples;
mod extent;
mod infer;
#[cfg(feature = "linalg")]
pub mod linalg;
mod note;
mod op;
mod operations;
mod pointwise;
mod print;
mod program;
mod reach;
mod replicas;
mod simplify;
pub mod special;
mod split;
mod types;

pub use examples::Examples;
pub use extent::Extent;
pub use note::{NanCheck, Note};
pub use op::{Composite, Fused};
pub use op::{Conv, ConvRole, Custom, Dot, Op, Padding, Reduce, Scan, Scatter, Span};
pub use pointwise::{Binary, Compare, Unary};
pub use program::{Program, Step, Var};
pub use reach::grow;
pub use replicas::Collective;
#[cfg(feature = "proptest")]
pub use types::MAX_RANK;
pub use types::{Shape, Type, Types, broadcast_shapes, inverse};
