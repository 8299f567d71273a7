//! Whole matrices of derivatives: one run of the function, and one sweep under `vmap`.

use super::grad;
use super::transforms::{Run, call};
use crate::control::untyped::Traced;
use crate::error::OrPanic;
use crate::ir::{Op, Type};
use crate::promote::Float;
use crate::tensor::Tensor;
use crate::trace::{Value, at_caller};
use crate::vmap::{Batch, Item};

/// The derivative of each element of `f(x)` with respect to each of `x`. The axes of the result
/// come first, then those of `x`.
///
/// It uses forward mode if `x` is the smaller, or if `f` has a `while_loop`.
///
/// ```
/// # use gradix::prelude::*;
/// let x = Tensor::<f32>::new([1.0, 2.0]);
/// assert_eq!(jacobian(|x| x * x, &x), Tensor::new([[2.0, 0.0], [0.0, 4.0]]));
/// ```
#[track_caller]
pub fn jacobian<T: Float, U: Float>(
    f: impl FnOnce(&Tensor<T>) -> Tensor<U>,
    x: &Tensor<T>,
) -> Tensor<T> {
    let (run, watched) = Run::start("jacobian", x);
    let y = call("jacobian", f, &watched);
    Tensor::wrap(matrix(&run, &x.value, &y.value).or_panic("jacobian"))
}

/// The second derivatives of the scalar `f(x)`, with the axes of `x` twice over.
///
/// ```
/// # use gradix::prelude::*;
/// let x = Tensor::<f32>::new([1.0, 2.0]);
/// assert_eq!(hessian(|x| (x * x * x).sum(..), &x), Tensor::new([[6.0, 0.0], [0.0, 12.0]]));
/// ```
#[track_caller]
pub fn hessian<T: Float, U: Float>(
    f: impl FnOnce(&Tensor<T>) -> Tensor<U>,
    x: &Tensor<T>,
) -> Tensor<T> {
    let (run, watched) = Run::start("hessian", x);
    let slope = grad(f, &watched);
    Tensor::wrap(matrix(&run, &x.value, &slope.value).or_panic("hessian"))
}

#[track_caller]
fn matrix(run: &Run, x: &Value, y: &Value) -> Traced<Value> {
    let (x, place) = (x.ty(), x.place());
    run.tape.close();
    y.check_usable()?;
    let result = Type::new(x.dtype, &[y.shape(), &x.shape].concat());
    result.check()?;
    let has = |test: fn(&Op) -> bool| run.tape.backward().any(|record| record.op.contains(&test));
    let forward = !has(|op| matches!(op, Op::Custom(..)))
        && (x.size() < y.size() || has(|op| matches!(op, Op::While { .. })));

    let from = if forward { x } else { y.ty() };
    let places = Value::iota(from.size());
    let basis = places.expand_dims(1).equal(&places).cast(from.dtype);
    let basis = Item::mapped(basis.reshape_axes(1..2, &from.shape));
    let sweep = |unit: Vec<Value>| {
        let (records, y) = (run.tape.backward(), std::slice::from_ref(y));
        let unit = unit.into_iter().map(Some).collect();
        if forward { run.push(records, y, unit) } else { run.pull(records, y, unit) }
    };
    // A traced sweep runs on one device, though the function may have crossed several.
    let rows = at_caller(|| Batch(from.size()).map_or_at(place, vec![basis], sweep))?.remove(0);
    let rows = if forward { rows.move_axis(0, y.rank()) } else { rows };
    Ok(rows.cast(x.dtype).reshape(&result.shape).at(place))
}
