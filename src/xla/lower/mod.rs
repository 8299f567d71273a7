//! Writes a [`Program`] as StableHLO text.
//!
//! Any program whose steps passed [`Op::infer`] gives text that XLA accepts. Where StableHLO leaves
//! a case open, or means something else than the primitive does, the difference is made up here.
//! Steps that give or reduce no elements are settled in this file.

mod builder;
mod control;
mod kernels;
mod layout;
#[cfg(feature = "linalg")]
mod linalg;
mod notes;
mod pointwise;
mod product;
mod reduce;
mod replicas;
#[cfg(test)]
mod tests;
mod value;

use builder::{Builder, Value};

use crate::ir::{Op, Program, Type};
use crate::promote::DType;

/// What a module may rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// StableHLO alone.
    Portable,
    /// Also prints and linear algebra, which call back into this process.
    Printing,
    /// Also our own kernels, which only this process's CPU client has.
    Cpu,
}

/// A module whose `main` function computes `program`.
pub fn lower(program: &Program, target: Target) -> String {
    let builder = Builder::new(target);
    let inputs: Vec<_> = program.input_types().map(|ty| builder.argument(ty)).collect();
    let outputs = inline(&builder, program, &inputs);
    builder.module(&inputs, &outputs, &program.aliases)
}

/// Writes the steps of `program` into the current block, and gives its outputs.
fn inline<'a>(builder: &'a Builder, program: &Program, inputs: &[Value<'a>]) -> Vec<Value<'a>> {
    let mut values = vec![None; program.types.len()];
    let read = |values: &[Option<Value<'a>>], vars: &[usize]| -> Vec<_> {
        vars.iter().map(|&var| values[var].expect("a variable is defined before use")).collect()
    };
    for (&var, &input) in program.inputs.iter().zip(inputs) {
        values[var] = Some(input);
    }
    let orders = kernels::preferred_orders(program);
    let (locations, mut last_print) = (notes::locations(program), None);
    for step in &program.steps {
        let (operands, types) =
            (read(&values, &step.operands), &program.types[step.results.clone()]);
        let order = orders.get(&step.results.start).copied();
        if let Op::Note(note) = &step.op {
            notes::note(note, operands[0], &mut last_print);
            values[step.results.start] = Some(operands[0]);
            continue;
        }
        let results = builder.located(step.results.clone().find_map(|v| locations.get(&v)), || {
            kernels::apply(builder, &step.op, &operands, types, order)
                .unwrap_or_else(|| apply(builder, &step.op, &operands, types))
        });
        for (var, result) in step.results.clone().zip(results) {
            values[var] = Some(result);
        }
    }
    read(&values, &program.outputs)
}

/// The result of a step that an empty operand decides.
fn from_empty<'a>(builder: &'a Builder, op: &Op, x: &[Value<'a>], ty: &Type) -> Option<Value<'a>> {
    let empty = |i: usize| x[i].ty().size() == 0;
    match op {
        Op::Pad(_) | Op::Gather { .. } if empty(0) => Some(builder.zeros(ty)),
        Op::Dot(_) | Op::Conv(_) if empty(0) || empty(1) => Some(builder.zeros(ty)),
        Op::DynamicUpdate { .. } | Op::Scatter { .. } if empty(1) => Some(x[0]),
        Op::Reduce(kind, _) if empty(0) => {
            Some(builder.constant(kind.identity(ty.dtype)).broadcast(&ty.shape))
        }
        _ => None,
    }
}

/// Writes one step, whose results have these types.
fn apply<'a>(builder: &'a Builder, op: &Op, x: &[Value<'a>], types: &[Type]) -> Vec<Value<'a>> {
    if types.iter().all(|ty| ty.size() == 0) && !op.has_effect() {
        return types.iter().map(|ty| builder.zeros(ty)).collect();
    }
    let none = Type::new(DType::Bool, &[0]); // Control flow with effects may have no results.
    let ty = types.first().unwrap_or(&none);
    if let Some(result) = from_empty(builder, op, x, ty) {
        return vec![result];
    }
    let result = match op {
        Op::Constant(value) => builder.constant(*value),
        Op::Iota(_) => builder.iota(&ty.shape, 0),
        Op::Unary(f) => pointwise::unary(*f, x[0]),
        Op::Binary(f) => pointwise::binary(*f, x[0], x[1]),
        Op::Compare(how) => x[0].compare(*how, x[1]),
        Op::Select => x[0].select(x[1], x[2]),
        Op::Convert(dtype) => x[0].convert(*dtype),
        Op::Bitcast(_) => builder.op("stablehlo.bitcast_convert", x, "", ty),
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            pointwise::reduce_precision(x[0], *exponent_bits, *mantissa_bits)
        }
        Op::StopGradient | Op::Note(_) => x[0],
        Op::Collective(kind, count) => replicas::collective(builder, (*kind, *count), x, ty),

        Op::Reshape(shape) => x[0].reshape(shape),
        Op::Broadcast(shape) => x[0].broadcast(shape),
        Op::Transpose(permutation) => x[0].transpose(permutation),
        Op::Slice(spans) => layout::slice(x[0], spans, ty),
        Op::Reverse(axes) => x[0].reverse(axes),
        Op::Pad(paddings) => layout::pad(x[0], paddings, ty),
        Op::Concat(axis) => layout::concat(x, *axis, ty),
        Op::DynamicSlice { axis, length } => layout::dynamic_slice(x[0], x[1], *axis, *length),
        Op::DynamicUpdate { axis } => layout::dynamic_update(x[0], x[1], x[2], *axis),
        Op::Gather { batch, axis } => layout::gather(x[0], x[1], *batch, *axis, ty),
        Op::Scatter { mode, batch, axis } => {
            layout::scatter(*mode, x[0], x[1], x[2], *batch, *axis)
        }

        Op::Reduce(kind, axes) => reduce::reduce(*kind, x[0], axes),
        Op::CumSum(axis) => reduce::cumsum(x[0], *axis),
        Op::ArgSort(axis) => reduce::argsort(x[0], *axis),
        Op::Dot(dot) => product::dot(dot, x[0], x[1], ty),
        Op::Conv(conv) => product::conv(conv, x[0], x[1], ty),
        #[cfg(feature = "linalg")]
        Op::Linalg(routine) => return linalg::apply(*routine, x, types),

        Op::Call(body) | Op::Checkpoint(body) | Op::Custom(body, _) | Op::Fused(body, _) => {
            return inline(builder, body, x);
        }
        Op::Cond(branches) => return control::cond(branches, x[0], &x[1..], types),
        Op::While { test, body } => return control::while_loop(builder, test, body, x),
        Op::Scan(scan) => return control::scan(builder, scan, x, types),
    };
    vec![result]
}
