//! A traced program, for users to look at.

use std::fmt;
use std::sync::Arc;

use crate::error::Result;
use crate::ir::{Program, Type};
use crate::promote::DType;
use crate::xla::{self, Device};

/// The program that a [`Jit`](super::Jit) runs for one signature, from its `lower`.
///
/// The methods that return a [`Result`] compile it, once, and the rest need no plugin. The texts
/// are for people to read, and may change in any release.
///
/// ```
/// # use gradix::prelude::*;
/// let square = jit(|x: &Tensor| x.matmul(x));
/// let lowered = square.lower(&Tensor::ones([8, 8]));
/// assert!(lowered.ir().contains("f32[8, 8] = dot"));
/// assert!(lowered.stablehlo().contains("stablehlo.dot_general"));
/// assert!(lowered.optimized()?.contains("entry fn"));
/// assert_eq!(lowered.operations(), 2 * 8 * 8 * 8);
/// assert_eq!(lowered.memory()?.outputs, 8 * 8 * 4);
/// # Ok::<(), gradix::Error>(())
/// ```
#[derive(Clone)]
pub struct Lowered {
    pub(super) program: Arc<Program>,
    pub(super) devices: Arc<[Device]>,
}

impl Lowered {
    /// The primitives that were traced, one a line. The inputs are the tensors of the arguments and
    /// then those captured; the outputs are those of the result and then the state that changed.
    pub fn ir(&self) -> String {
        self.program.to_string()
    }

    /// The program as portable StableHLO, so without calls to gradix's own CPU kernels.
    pub fn stablehlo(&self) -> String {
        xla::portable_text(&self.program)
    }

    /// What XLA made of the program: its fusions, copies and calls to kernels.
    pub fn optimized(&self) -> Result<String> {
        xla::optimized_text(&self.program, &self.devices)
    }

    /// The values that [`annotate`](crate::Tensor::annotate) labelled, in the order they are
    /// computed. One that a gradient recomputes is listed again.
    pub fn annotations(&self) -> Vec<Annotation> {
        let annotation = |(label, ty): (&str, &Type)| Annotation {
            label: label.into(),
            dtype: ty.dtype,
            shape: ty.shape.to_vec(),
        };
        self.program.labels().into_iter().map(annotation).collect()
    }

    /// An estimate of the arithmetic in one call, before XLA's rewrites.
    ///
    /// A pointwise op or a reduction counts one per element, and a product or convolution two per
    /// term. A `scan` counts all its steps, a `while_loop` one, and a `cond` its larger branch.
    pub fn operations(&self) -> u64 {
        self.program.operations()
    }

    /// The memory that XLA plans for one call.
    pub fn memory(&self) -> Result<xla::MemoryStats> {
        xla::memory_stats(&self.program, &self.devices)
    }

    /// Compiles the program without running it, so that the first call need not.
    pub fn compile(&self) -> Result<()> {
        xla::compile(&self.program, &self.devices)
    }
}

/// Prints [`ir`](Self::ir).
impl fmt::Debug for Lowered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.program, f)
    }
}

/// A labelled value of a [`Lowered`] program. It prints as `label: f32[2, 3]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Annotation {
    /// The text that was given, unchanged.
    pub label: String,
    /// The value's element type.
    pub dtype: DType,
    /// The value's shape, with the examples first under `vmap`.
    pub shape: Vec<usize>,
}

impl fmt::Display for Annotation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.label, Type::new(self.dtype, &self.shape))
    }
}
