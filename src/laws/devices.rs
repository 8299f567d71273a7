//! An op and its derivatives stay on the device of their operands, whatever the default is.

use super::derivatives::differentiable;
use super::tiers::in_turn;
use super::{Case, check_all};
use crate::settings::{Eager, with_device, with_eager};
use crate::{DType, Device, tree};

/// The operands are on the host, which compiles nothing, and the default device does not exist.
fn stays(case: &Case) -> Result<(), String> {
    let (inputs, absent) = (tree::to(case.inputs(), &Device::cpu()), "cpu:999".parse().unwrap());
    let results = with_eager(Eager::Host, || with_device(absent, || (case.f)(&inputs)));
    let stray = results.iter().position(|result| result.value.place() != Some(Device::cpu()));
    stray.map_or(Ok(()), |stray| Err(format!("result {stray} is elsewhere")))
}

#[test]
fn results_are_on_the_device_of_the_operands() {
    let cases = |draw| in_turn(draw).into_iter().map(move |row| row.case(draw));
    let cases = (0..=3).flat_map(cases).filter(|case| !case.inputs().is_empty());
    check_all(&cases.collect::<Vec<_>>(), stays);
}

#[test]
fn derivatives_are_on_the_device_of_the_operands() {
    let cases = differentiable(DType::F32, 0..1);
    let derived = cases.iter().flat_map(|case| [case.reverse(), case.forward()]);
    check_all(&derived.collect::<Vec<_>>(), stays);
}
