//! Control flow that compiles, and the two ways to change how a function is differentiated.
//!
//! Each function here traces its closures once and binds one op, whose operands include what they
//! captured. Under `jit` that is XLA's own control flow; outside, the op replays eagerly.

mod custom;
mod hoist;
pub mod untyped;

pub use custom::{Rule, checkpoint, custom_vjp};
pub use hoist::MOST_STACKED_BYTES;

use crate::error::OrPanic;
use crate::tensor::tree::{leading_length, leaves, rebuild, values};
use crate::tensor::{Structure, Tensor, Tree};
use crate::trace::Value;

fn predicate(mask: &Tensor<bool>) -> Result<Value, String> {
    if mask.rank() == 0 {
        return Ok(mask.value.clone());
    }
    Err(format!(
        "the condition is {}, not a scalar; reduce it with `all(..)` or `any(..)`, or choose \
         element by element with `select`",
        mask.value.ty()
    ))
}

fn next_carry(structure: &Structure, carry: &impl Tree) -> Result<Vec<Value>, String> {
    structure
        .check(carry)
        .map_err(|change| format!("the carry must keep its form, but {change}"))?;
    Ok(values(carry))
}

/// The result of `on_true` if the scalar `condition` holds, and otherwise of `on_false`.
///
/// Both closures are traced, but only the chosen one is computed and differentiated. Under [`vmap`]
/// each example makes its own choice. Panics if the two results differ in structure, shapes or
/// static fields.
///
/// ```
/// # use gradix::prelude::*;
/// let root = |x: &Tensor| cond(&x.greater(0.0), || x.sqrt(), || -x);
/// assert_eq!(grad(root, &Tensor::scalar(4.0)).item(), 0.25);
/// assert_eq!(grad(root, &Tensor::scalar(-4.0)).item(), -1.0);
/// ```
///
/// [`vmap`]: crate::vmap()
#[track_caller]
pub fn cond<R: Tree>(
    condition: &Tensor<bool>,
    on_true: impl Fn() -> R,
    on_false: impl Fn() -> R,
) -> R {
    let first = std::cell::OnceCell::new();
    let results = untyped::cond(
        &predicate(condition).or_panic("cond"),
        || Ok(values(first.get_or_init(on_true))),
        || {
            let (first, second) = (first.get().expect("traced first"), on_false());
            let agree = Structure::of(first).check(&second);
            agree.map_err(|change| format!("the branches must agree, but {change}"))?;
            Ok(values(&second))
        },
    );
    let results = results.or_panic("cond");
    rebuild(first.get().expect("traced"), results)
}

/// Applies `body` to the carry, starting from `init`, for as long as `test` gives true.
///
/// [`jvp`](crate::jvp) crosses it, but reverse mode panics: use [`scan`] for that. Under
/// [`vmap`](crate::vmap()) each example stops by itself. Panics if `body` changes the carry's
/// structure, shapes or static fields.
///
/// ```
/// # use gradix::prelude::*;
/// let power = while_loop(Tensor::scalar(1), |n| n.less(100), |n| n * 2);
/// assert_eq!(power.item(), 128i32);
/// ```
#[track_caller]
pub fn while_loop<C: Tree>(init: C, test: impl Fn(&C) -> Tensor<bool>, body: impl Fn(C) -> C) -> C {
    let structure = Structure::of(&init);
    let results = untyped::while_loop(
        &values(&init),
        |carry| predicate(&test(&rebuild(&init, carry))),
        |carry| next_carry(&structure, &body(rebuild(&init, carry))),
    );
    rebuild(&init, results.or_panic("while_loop"))
}

/// Folds `step` over the first axis of every tensor in `xs`, and stacks what each step gives.
///
/// `step(carry, &x)` returns the next carry and a `y`, which may be `()`. The result is the last
/// carry and the stacked `y`s. The loop is never unrolled, so its length costs no compile time.
/// Panics if `step` changes the carry's structure, shapes or static fields.
///
/// ```
/// # use gradix::prelude::*;
/// let xs = Tensor::<f32>::new([1.0, 2.0, 3.0]);
/// let (total, before) = scan(Tensor::<f32>::scalar(0.0), &xs, |sum, x| (&sum + x, sum));
/// assert_eq!((total.item(), before.to_vec()), (6.0, vec![0.0, 1.0, 3.0]));
/// ```
#[track_caller]
pub fn scan<C: Tree, X: Tree, Y: Tree>(init: C, xs: &X, step: impl Fn(C, &X) -> (C, Y)) -> (C, Y) {
    let length = leading_length(&leaves(xs)).or_panic("scan");
    let (structure, mut like) = (Structure::of(&init), None);
    let results = untyped::scan(&values(&init), &values(xs), length, false, |carry, x| {
        let (carry, y) = step(rebuild(&init, carry), &rebuild(xs, x));
        Ok([next_carry(&structure, &carry)?, values(like.insert(y))].concat())
    });
    let mut results = results.or_panic("scan").into_iter();
    (rebuild(&init, &mut results), rebuild(&like.expect("traced"), results))
}
