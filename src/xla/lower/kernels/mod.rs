//! Steps as calls to our own CPU kernels, where those beat XLA's code.
//!
//! Each rule may decline, and the step then has its portable form. So do all steps that have an
//! empty operand or result.

mod composite;
mod conv;
mod dot;

use rustc_hash::FxHashMap;

use super::Target;
use super::builder::{Builder, Value, array, list};
use crate::host::kernels::Kernel;
use crate::ir::{Op, Program, Shape, Type, Var};
use crate::promote::DType;
use crate::xla::pjrt::HANDLER;

/// Writes a step as a kernel, if one suits it. `order` is from [`preferred_orders`].
pub fn apply<'a>(
    builder: &'a Builder,
    op: &Op,
    x: &[Value<'a>],
    types: &[Type],
    order: Option<&Shape>,
) -> Option<Vec<Value<'a>>> {
    let is_empty = || types.iter().any(|ty| ty.size() == 0) || x.iter().any(|x| x.ty().size() == 0);
    if builder.target != Target::Cpu || types.first()?.dtype != DType::F32 || is_empty() {
        return None;
    }
    if let Op::Dot(dot) = op {
        return Some(vec![dot::dot(dot, [x[0], x[1]], &types[0], order)?]);
    }
    if let Op::Fused(_, fused) = op {
        return composite::composite(*fused, x, types);
    }
    if let Op::Conv(conv) = op {
        return Some(vec![conv::conv(conv, [x[0], x[1]], &types[0])?]);
    }
    None
}

/// How variables are later transposed. A kernel that writes its result in that order saves a copy.
pub fn preferred_orders(program: &Program) -> FxHashMap<Var, &Shape> {
    let (mut orders, labelled) = (FxHashMap::default(), program.labelled());
    for step in &program.steps {
        if let Op::Transpose(permutation) = &step.op {
            let var = step.operands[0];
            orders.insert(labelled.get(&var).map_or(var, |&(named, _)| named), permutation);
        }
    }
    orders
}

/// Writes a call to `kernel`, whose results have these types. There is at least one operand.
pub fn call<'a>(
    kernel: &Kernel,
    settings: &[usize],
    x: &[Value<'a>],
    types: &[Type],
) -> Vec<Value<'a>> {
    custom_call(kernel.name, false, settings, x, types)
}

/// Writes a call to our handler. XLA neither drops nor merges one that `has_effect`.
pub fn custom_call<'a>(
    name: &str,
    has_effect: bool,
    settings: &[usize],
    x: &[Value<'a>],
    types: &[Type],
) -> Vec<Value<'a>> {
    let row_major = |ty: &Type| match ty.rank() {
        0 => "dense<> : tensor<0xindex>".to_owned(),
        rank => format!("dense<[{}]> : tensor<{rank}xindex>", list((0..rank).rev())),
    };
    let attributes = list([
        format!("call_target_name = \"{HANDLER}\", api_version = 4 : i32"),
        format!("has_side_effect = {has_effect}"),
        format!("backend_config = {{kernel = \"{name}\", {}}}", array("settings", settings)),
        format!("operand_layouts = [{}]", list(x.iter().map(|x| row_major(&x.ty())))),
        format!("result_layouts = [{}]", list(types.iter().map(row_major))),
    ]);
    x[0].builder.op_with("stablehlo.custom_call", x, &[], &attributes, types)
}

/// The distance between the items of each axis of a row-major tensor.
fn strides(shape: &[usize]) -> Shape {
    (1..=shape.len()).map(|inner| shape[inner..].iter().product()).collect()
}
