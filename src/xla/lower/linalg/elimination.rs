//! Cholesky, LU with row pivoting, determinants and square systems.

use super::super::builder::{Value, array};
use super::super::{control, layout};
use crate::ir::linalg::System;
use crate::ir::{Compare, Reduce, Type};

pub fn cholesky(a: Value) -> Value {
    let l =
        a.builder.op("stablehlo.cholesky", &[a], "lower = true", &a.ty()).triangle(System::Lower);
    l.or(l.diagonal().is(Compare::Greater, 0).reduce(Reduce::Min, &[1]), f64::NAN)
}

pub fn substitute<'a>(a: Value<'a>, b: Value<'a>, triangle: System) -> Value<'a> {
    let attributes = format!(
        "left_side = true, lower = {}, unit_diagonal = false, \
         transpose_a = #stablehlo<transpose NO_TRANSPOSE>",
        triangle == System::Lower
    );
    let x = a.builder.op("stablehlo.triangular_solve", &[a, b], &attributes, &b.ty());
    x.or(a.diagonal().is(Compare::NotEqual, 0).reduce(Reduce::Min, &[1]), f64::NAN)
}

/// Clears what is below the diagonal by operations on rows, and gives the sign of their exchanges.
fn eliminate<'a>(a: Value<'a>) -> [Value<'a>; 2] {
    let (builder, n) = (a.builder, a.length(1));
    let start = [builder.index(0), a, a.scalar(1).broadcast(&[a.length(0)])];
    let unfinished = |state: &[Value<'a>]| state[0].compare(Compare::Less, builder.index(n));
    let state = control::repeat(&start, unfinished, |state| {
        let (j, a, sign) = (state[0], state[1], state[2]);
        let (rows, column) = (builder.iota(&[n, 1], 0), layout::dynamic_slice(a, j, 2, 1));
        let sizes = rows.compare(Compare::Less, j).select(a.scalar(-1), column.abs());
        let best = sizes.compare(Compare::Equal, sizes.reduce(Reduce::Max, &[1]).row()).first();
        let (is_best, is_current) =
            (rows.compare(Compare::Equal, best.row()), rows.compare(Compare::Equal, j));
        let pivot_row = a.only(is_best).sum(1).row();
        let a = is_current.select(pivot_row, is_best.select(layout::dynamic_slice(a, j, 1, 1), a));
        let pivot = layout::dynamic_slice(pivot_row, j, 2, 1);
        let factors =
            (layout::dynamic_slice(a, j, 2, 1) / pivot).only(pivot.is(Compare::NotEqual, 0));
        let cleared = (a - factors * pivot_row).only(a.positions(2).compare(Compare::Greater, j));
        let stays = best.reshape(&sign.shape()).compare(Compare::Equal, j);
        let a = rows.compare(Compare::Greater, j).select(cleared, a);
        vec![j + builder.index(1), a, stays.select(sign, sign.negate())]
    });
    [state[1], state[2]]
}

pub fn solve<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    let ([both, _], n) = (eliminate(Value::join(&[a, b], 2)), a.length(2));
    substitute(both.part(2, 0..n), both.part(2, n..both.length(2)), System::Upper)
}

/// The product of each row.
fn product(x: Value) -> Value {
    let (builder, ty) = (x.builder, Type::new(x.dtype(), &[x.length(0)]));
    let (multiply, axes) = (builder.combiner(ty.dtype, |a, b| a * b), array("dimensions", [1]));
    builder.op_with("stablehlo.reduce", &[x, x.scalar(1)], &[multiply], &axes, &[ty])[0]
}

fn sign_and_log<'a>(pivots: Value<'a>, exchanges: Value<'a>) -> [Value<'a>; 2] {
    let sign = product(pivots.map("stablehlo.sign")) * exchanges;
    [sign, pivots.abs().map("stablehlo.log").sum(1)]
}

/// Where the product of the pivots leaves the range on its way, their logarithms stand in.
pub fn det(a: Value) -> Value {
    let [upper, exchanges] = eliminate(a);
    let pivots = upper.diagonal();
    let (direct, [sign, log]) = (product(pivots) * exchanges, sign_and_log(pivots, exchanges));
    let is_in_range = direct.is_finite() & direct.is(Compare::NotEqual, 0);
    is_in_range.select(direct, sign * log.map("stablehlo.exponential"))
}

pub fn slogdet(a: Value) -> [Value; 2] {
    let [upper, exchanges] = eliminate(a);
    sign_and_log(upper.diagonal(), exchanges)
}
