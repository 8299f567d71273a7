//! The primitives. What is said of each here is what every tier must compute.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{Binary, Collective, Compare, Note, Program, Shape, Unary};
use crate::promote::{DType, Scalar, Wide};

/// A primitive operation with its settings. Each takes empty tensors.
///
/// Sums of 16-bit floats (`Reduce`, `CumSum`, `Scatter::Add`, `Dot`, `Conv`) accumulate in `f32`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A scalar, from no operands.
    Constant(Scalar),
    /// The vector `0, 1, .., length - 1` of `i64`, from no operands.
    Iota(usize),

    Unary(Unary),
    /// The operands broadcast by NumPy's rule, as do those of `Compare` and `Select`.
    Binary(Binary),
    Compare(Compare),
    /// `(mask, on_true, on_false)`.
    Select,
    /// As Rust's `as`: integers wrap, floats saturate, NaN gives 0. Anything but zero is `true`.
    Convert(DType),
    /// The same bits as another type of the same width. Neither type is bool.
    Bitcast(DType),
    /// Rounds floats to the nearest even value of a narrower format, with no denormals.
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
    /// The identity, which no derivative crosses.
    StopGradient,
    /// The identity, with something to say about its operand.
    Note(Arc<Note>),
    /// Among this many replicas. It exists only in programs that run on them all.
    Collective(Collective, usize),

    Reshape(Shape),
    /// To this shape, by NumPy's rule.
    Broadcast(Shape),
    /// Axis `i` of the result is axis `permutation[i]` of the operand.
    Transpose(Shape),
    /// One span per axis.
    Slice(Vec<Span>),
    /// Reverses these axes, which are in ascending order.
    Reverse(Shape),
    /// Pads each axis with zeros.
    Pad(Vec<Padding>),
    /// Joins one or more operands along this axis.
    Concat(usize),
    /// `(x, start)`: `length` items of `axis`, from an `i64` scalar that is clamped to fit.
    DynamicSlice {
        axis: usize,
        length: usize,
    },
    /// `(x, update, start)`: `x` with `update` written along `axis`, from an `i64` scalar that is
    /// clamped to fit. The other axes have equal lengths.
    DynamicUpdate {
        axis: usize,
    },

    /// Reduces and drops these axes, which are in ascending order. An empty axis gives the
    /// identity: 0, [`Scalar::lowest`] or [`Scalar::highest`].
    Reduce(Reduce, Shape),
    /// The inclusive running sum of numbers along this axis.
    CumSum(usize),
    /// The `i64` positions that sort this axis upward, stably. NaN of either sign is last, and the
    /// two zeros are equal.
    ArgSort(usize),
    /// `(x, indices)`: reads items of `axis`. The `i64` indices have the first `batch` axes of `x`
    /// and one more, whose length replaces that of `axis`; `batch <= axis`. An index out of range,
    /// a negative one included, reads zeros.
    Gather {
        batch: usize,
        axis: usize,
    },
    /// `(x, indices, updates)`: writes where `Gather` reads, so `updates` has the shape of its
    /// result. An index out of range is dropped.
    Scatter {
        mode: Scatter,
        batch: usize,
        axis: usize,
    },
    Dot(Arc<Dot>),
    Conv(Arc<Conv>),
    /// A routine on each matrix in the last two axes, of `f32` or `f64`. Only the batch and the
    /// columns of a right-hand side may be empty, and nothing broadcasts.
    #[cfg(feature = "linalg")]
    Linalg(super::linalg::Routine),

    /// Runs a program as one XLA executable. Staging inlines it, so no program holds one.
    Call(Arc<Program>),
    /// `(predicate, operands..)`: runs the first program on the operands if the bool scalar is
    /// true, and otherwise the second.
    Cond([Arc<Program>; 2]),
    /// `(carry.., shared..)`: both programs take all of these. While `test` gives true, `body`
    /// gives the next carry. The results are the last carry.
    While {
        test: Arc<Program>,
        body: Arc<Program>,
    },
    Scan(Arc<Scan>),
    /// Runs a program, whose derivative recomputes it.
    Checkpoint(Arc<Program>),
    /// Runs a program, whose derivative is the user's.
    Custom(Arc<Program>, Custom),
    /// Runs a program of `f32`, which is the portable form of something the CPU has a kernel for.
    Fused(Arc<Program>, Fused),
}

/// What the program of an `Op::Fused` computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fused {
    pub composite: Composite,
    /// If so, it takes the composite's operands and then the gradient of its result, and gives the
    /// gradients of the first [`Composite::differentiable`] operands.
    pub is_gradient: bool,
}

impl Fused {
    /// Whether there is a kernel for the gradients of the `wanted` operands.
    pub fn covers(self, wanted: &[bool]) -> bool {
        !self.is_gradient && !wanted[self.composite.differentiable()..].contains(&true)
    }
}

/// An op that is made of primitives, but that one kernel does faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Composite {
    /// `(q, k, v)`, each `[batch, heads, time, width]`. Causal queries are the last positions.
    Attention { causal: bool },
    /// `(logits, labels)`: the loss of each row, or NaN if its `i64` label is out of range.
    CrossEntropy,
    /// `(x, eps)`, over the last axis.
    LayerNorm,
    /// Of `[batch, height, width, channels]`. Each axis has its window, stride and padding before.
    MaxPool([[u32; 3]; 2]),
    /// Over the last axis.
    Softmax,
}

impl Composite {
    /// How many of the operands, from the first, its gradient covers.
    pub fn differentiable(self) -> usize {
        if matches!(self, Self::Attention { .. }) { 3 } else { 1 }
    }
}

/// `length` positions of an axis, `step` apart, from `start`. The step is at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: usize,
    pub length: usize,
    pub step: usize,
}

impl Span {
    pub fn new(start: usize, length: usize) -> Self {
        Self { start, length, step: 1 }
    }

    /// One past the last position, or `start` if there is none.
    pub fn end(&self) -> usize {
        self.start + self.length.checked_sub(1).map_or(0, |last| last * self.step + 1)
    }
}

/// How many zeros go before an axis, after it, and between each two of its items.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Padding {
    pub before: usize,
    pub after: usize,
    pub between: usize,
}

/// How `Op::Reduce` combines. NaN wins `Max` and `Min`. `Sum` does not take bool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduce {
    Sum,
    Max,
    Min,
}

impl Reduce {
    /// What it gives for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Self::Sum => Scalar::new(dtype, Wide::Int(0)),
            Self::Max => Scalar::lowest(dtype),
            Self::Min => Scalar::highest(dtype),
        }
    }
}

/// How `Op::Scatter` combines an update with what is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scatter {
    /// Replaces it. The indices that are in range do not repeat.
    Set,
    /// As `Binary::Add`.
    Add,
    /// For integers only.
    Max,
}

/// A product of two tensors of numbers, summed over pairs of axes.
///
/// Index 0 of each field is for the left operand. The result has the batch axes in the order
/// listed, then the left's other axes, then the right's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dot {
    pub batch: [Shape; 2],
    pub contract: [Shape; 2],
}

impl Dot {
    /// The axes of operand `side` that are neither batch nor contracted, in ascending order.
    pub fn free(&self, side: usize, rank: usize) -> Shape {
        let paired = |a: &usize| self.batch[side].contains(a) || self.contract[side].contains(a);
        (0..rank).filter(|axis| !paired(axis)).collect()
    }

    /// The same product, where operand `side` has gained a first axis.
    pub fn shifted(mut self, side: usize) -> Self {
        self.batch[side].iter_mut().chain(&mut self.contract[side]).for_each(|axis| *axis += 1);
        self
    }
}

/// A convolution (a cross-correlation) of numbers in 1 to 3 dimensions, or one of its transposes.
///
/// Three tensors take part: the input `[batch, spatial.., in]`, the kernel
/// `[out, in / groups, spatial..]` and the output `[batch, spatial.., out]`. The op computes one of
/// them from the other two, so the family is closed under differentiation. The lists have one
/// entry per spatial axis, and always describe the forward convolution.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    pub role: ConvRole,
    pub input: Shape,
    pub kernel: Shape,
    pub stride: Shape,
    pub dilation: Shape,
    /// Zeros before and after the input.
    pub padding: Vec<(usize, usize)>,
    pub groups: usize,
}

/// Which tensor a [`Conv`] computes. Its operands are the other two, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvRole {
    /// From `(kernel, output)`: the gradient for the input, or a transposed convolution.
    Input,
    /// From `(input, output)`: the gradient for the kernel.
    Kernel,
    /// From `(input, kernel)`: the convolution.
    Output,
}

impl ConvRole {
    /// The roles of the two operands.
    pub fn operands(self) -> [Self; 2] {
        match self {
            Self::Input => [Self::Kernel, Self::Output],
            Self::Kernel => [Self::Input, Self::Output],
            Self::Output => [Self::Input, Self::Kernel],
        }
    }

    /// The kernel and the output, from among an op's operands and its result.
    pub fn kernel_and_output<T>(self, [a, b]: [T; 2], result: T) -> (T, T) {
        match self {
            Self::Input => (a, b),
            Self::Kernel => (result, b),
            Self::Output => (b, result),
        }
    }
}

impl Conv {
    /// The output's spatial lengths.
    pub fn output(&self) -> Shape {
        let length = |i: usize| {
            let padded = self.input[i] + self.padding[i].0 + self.padding[i].1;
            let reach = (self.kernel[i] - 1) * self.dilation[i] + 1;
            padded.checked_sub(reach).map_or(0, |slack| slack / self.stride[i] + 1)
        };
        (0..self.input.len()).map(length).collect()
    }
}

/// A loop over the first axis. The operands are `(carry.., xs.., shared..)`, and the results
/// `(carry.., ys..)`. The body takes and gives the same, with one item of each of `xs` and `ys`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    pub body: Arc<Program>,
    pub carries: usize,
    pub xs: usize,
    pub length: usize,
    /// Whether to go from the last item to the first. `ys` stay in the order of `xs`.
    pub reverse: bool,
    /// A scan that on the same operands gives this one's first results, and so need not also run.
    pub extends: Option<Arc<Scan>>,
}

/// A derivative rule that only later layers can read. Two are equal if they are one.
#[derive(Clone)]
pub struct Custom(pub Arc<dyn Any + Send + Sync>);

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Custom")
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Custom {}

impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).cast::<()>().hash(state);
    }
}

impl Op {
    /// The programs that this op runs. Only control flow has any.
    pub fn programs(&self) -> Vec<&Arc<Program>> {
        match self {
            Self::Call(body) | Self::Checkpoint(body) | Self::Custom(body, _) => vec![body],
            Self::Fused(body, _) => vec![body],
            Self::Cond([on_true, on_false]) => vec![on_true, on_false],
            Self::While { test, body } => vec![test, body],
            Self::Scan(scan) => vec![&scan.body],
            _ => Vec::new(),
        }
    }

    /// Whether `test` holds for this op, or for any op that it runs.
    pub fn contains(&self, test: &impl Fn(&Self) -> bool) -> bool {
        let mut inner = self.programs().into_iter().flat_map(|program| &program.steps);
        test(self) || inner.any(|step| step.op.contains(test))
    }
}
