//! Composite ops, which run as one XLA program when they are large and eager.

use smallvec::SmallVec;

use super::{Value, bind, eager, frame, nan, place, refs, replay, stage, types};
use crate::error::OrPanic;
use crate::host;
use crate::ir::{Composite, Fused, Op, Program};
use crate::promote::DType;

/// Below this many elements no composite is work enough for XLA, so none is staged to find out.
const STAGE_FROM: usize = 4096;

/// A composite of more operands than this would take longer to compile than to run op by op.
const MOST_OPERANDS: usize = 64;

/// Computes the composite op `name` by `body`, which captures `operands` and must not fail.
///
/// Constants that `body` makes become part of a compiled program. So make a user's scalars into
/// values outside it, and check shapes and axes there too, where a panic has the user's line.
#[track_caller]
pub fn fuse(name: &str, operands: &[&Value], body: impl FnOnce() -> Value) -> Value {
    let size = operands.iter().map(|operand| operand.size()).max().unwrap_or(0);
    fuse_sized(name, operands, size, body)
}

/// [`fuse`] for an op that works on about `size` elements, whatever its operands hold.
#[track_caller]
pub fn fuse_sized(
    name: &str,
    operands: &[&Value],
    size: usize,
    body: impl FnOnce() -> Value,
) -> Value {
    let mut body = Some(body);
    run(name, operands, size, &mut || body.take().expect("a body runs once")())
}

#[track_caller]
fn run(name: &str, operands: &[&Value], size: usize, body: &mut dyn FnMut() -> Value) -> Value {
    operands.iter().try_for_each(|operand| operand.check_usable()).or_panic(name);
    if nan::is_watching() {
        return checked(name, body);
    }
    if frame::is_staging() {
        return frame::at_caller(body);
    }
    let place = place::common(operands.iter().copied()).or_panic(name);
    let bound = || if size < STAGE_FROM { 0 } else { usize::MAX };
    if operands.len() > MOST_OPERANDS || !eager::prefers_xla(place, bound).or_panic(name) {
        if operands.iter().any(|operand| operand.place.is_some() && operand.place != place) {
            let staged = stage(Vec::new(), |_| Ok(vec![body()])).or_panic(name).beside([]);
            return replay(&staged.program, &staged.operands([])).remove(0).at(place);
        }
        return body().at(place); // The result may be a constant.
    }
    let staged = stage(Vec::new(), |_| Ok(vec![body()])).or_panic(name);
    let (program, operands) = (&staged.program, staged.operands([]));
    let place = place::common(operands.iter().copied()).or_panic(name).or(place);
    if !program.steps.is_empty() && eager::prefers_xla(place, || cost(program)).or_panic(name) {
        return bind(Op::Call(eager::intern(program.clone())), &operands).at(place);
    }
    let staged = staged.beside([]);
    replay(&staged.program, &staged.operands([])).remove(0).at(place)
}

/// `body` of `operands`, marked in a staged program as `composite` if it is of `f32`.
///
/// `body` captures no value, and is what the composite means: its derivatives, its batching rule and
/// its form on other devices all come from it.
pub fn with_kernel(
    composite: Composite,
    operands: &[&Value],
    body: impl FnOnce(&[&Value]) -> Value,
) -> Value {
    if !frame::is_staging() || operands[0].dtype() != DType::F32 {
        return body(operands);
    }
    let inputs = types(operands.iter().copied());
    let staged = stage(inputs, |symbols| Ok(vec![body(&refs(&symbols))])).or_panic("a composite");
    bind(Op::Fused(staged.program, Fused { composite, is_gradient: false }), operands)
}

/// Checks a composite for NaN as one op. Staging it shows all that it takes, scalars included.
#[track_caller]
fn checked(name: &str, body: &mut dyn FnMut() -> Value) -> Value {
    let _muted = nan::mute();
    let staged = stage(Vec::new(), |_| Ok(vec![body()])).or_panic(name).beside([]);
    let mut results = replay(&staged.program, &staged.operands([]));
    nan::check(name, &results, &staged.operands([]));
    results.remove(0)
}

/// What a program takes on the host, or `usize::MAX` if it has control flow.
pub(super) fn cost(program: &Program) -> usize {
    program.steps.iter().fold(0, |total: usize, step| {
        if let Op::Fused(body, _) = &step.op {
            return total.saturating_add(cost(body));
        }
        let operands: SmallVec<[_; 3]> = step.operands.iter().map(|&v| &program.types[v]).collect();
        let result = &program.types[step.results.start];
        total.saturating_add(host::cost(&step.op, &operands, result))
    })
}
