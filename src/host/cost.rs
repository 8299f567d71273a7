//! How long the kernels take. The rates are rough, reasoned for an optimized build on one core.

use super::carrier::carrier;
use super::walk::extent;
use crate::ir::{Binary, Op, Scatter, Type, Unary};

/// The nanoseconds that allocating a result takes.
const ALLOCATION: usize = 40;

/// About how many nanoseconds [`run`](super::run) takes. Control flow gives `usize::MAX`.
pub fn cost(op: &Op, operands: &[&Type], result: &Type) -> usize {
    let size = result.size();
    let each = |nanoseconds: usize| size.saturating_mul(nanoseconds);
    let work = match op {
        Op::Bitcast(_) | Op::StopGradient | Op::Note(_) | Op::Reshape(_) => return 0,
        Op::Constant(_) | Op::Iota(_) | Op::Broadcast(_) | Op::Slice(_) => copy(result),
        Op::Pad(_) | Op::Concat(_) => copy(result),
        Op::DynamicSlice { .. } | Op::DynamicUpdate { .. } => copy(result),
        Op::Select | Op::Reverse(_) | Op::Convert(_) => size,
        Op::Transpose(_) => each(2),
        Op::ReducePrecision { .. } => each(3),
        Op::Unary(f) => each(unary(*f)).saturating_add(pass(result, size)),
        Op::Binary(f) => each(binary(*f, result)).saturating_add(pass(result, size)),
        Op::Compare(_) => pass(operands[0], size),
        Op::Reduce(..) => pass(operands[0], operands[0].size()).saturating_add(each(2)),
        Op::CumSum(_) => each(4),
        Op::ArgSort(axis) => each(5 + 3 * result.shape[*axis].max(1).ilog2() as usize),
        Op::Gather { .. } => copy(result).saturating_add(operands[1].size().saturating_mul(2)),
        Op::Scatter { mode: Scatter::Set, .. } => copy(result).saturating_add(operands[2].size()),
        Op::Scatter { .. } => size.saturating_add(operands[2].size()).saturating_mul(2),
        Op::Dot(dot) => {
            let products = each(extent(&operands[0].shape, &dot.contract[0]));
            let per_nanosecond =
                if result.dtype.is_float() { 32 / result.dtype.size().max(4) } else { 1 };
            (products / per_nanosecond).saturating_add(arranging(operands, size) / 2)
        }
        Op::Conv(conv) => {
            let (kernel, output) = conv.role.kernel_and_output([operands[0], operands[1]], result);
            let products = output.size().saturating_mul(kernel.shape[1..].iter().product());
            // Each run along the output channels also costs a few nanoseconds to start.
            let runs = products / kernel.shape[0].max(1);
            (products / 2)
                .saturating_add(runs.saturating_mul(4))
                .saturating_add(arranging(operands, size))
        }
        Op::Collective(..) => return usize::MAX,
        #[cfg(feature = "linalg")]
        Op::Linalg(routine) => super::kernels::linalg::cost(*routine, operands),
        Op::Call(_)
        | Op::Cond(_)
        | Op::While { .. }
        | Op::Scan(_)
        | Op::Checkpoint(_)
        | Op::Fused(..)
        | Op::Custom(..) => usize::MAX,
    };
    work.saturating_add(ALLOCATION)
}

fn copy(ty: &Type) -> usize {
    ty.bytes() / 16
}

/// Cheap arithmetic on `size` elements, with the widening and narrowing that their type needs.
fn pass(like: &Type, size: usize) -> usize {
    if carrier(like.dtype) == like.dtype {
        size.saturating_mul(like.dtype.size()) / 12
    } else {
        size.saturating_mul(3)
    }
}

fn arranging(operands: &[&Type], size: usize) -> usize {
    size.saturating_add(operands[0].size()).saturating_add(operands[1].size())
}

/// Nanoseconds per element, beyond those of a [`pass`].
fn unary(f: Unary) -> usize {
    match f {
        Unary::Neg | Unary::Abs | Unary::Sqrt => 0,
        Unary::Sign | Unary::Floor | Unary::Round | Unary::Rsqrt => 3,
        Unary::Exp | Unary::Log => 4,
        Unary::Lgamma => 40,
        Unary::ErfInv => 120,
        Unary::Polygamma(_) => 200,
        _ => 25,
    }
}

/// Nanoseconds per element, beyond those of a [`pass`].
fn binary(f: Binary, result: &Type) -> usize {
    match f {
        Binary::Add | Binary::Sub | Binary::Mul | Binary::Max | Binary::Min => 0,
        Binary::And | Binary::Or | Binary::Xor => 0,
        Binary::Div if result.dtype.is_float() => 0,
        Binary::Shl | Binary::Shr => 1,
        Binary::Div => 4,
        Binary::Threefry => 8,
        Binary::Rem | Binary::Pow | Binary::Atan2 => 15,
    }
}
