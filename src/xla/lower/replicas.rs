//! Collectives, over one group that holds every replica.

use super::builder::{Builder, Value, list};
use crate::ir::{Collective, Type};
use crate::promote::DType;

pub fn collective<'a>(
    builder: &'a Builder,
    (kind, replicas): (Collective, usize),
    x: &[Value<'a>],
    ty: &Type,
) -> Value<'a> {
    let group = list(0..replicas);
    let group = format!("replica_groups = dense<[[{group}]]> : tensor<1x{replicas}xi64>");
    match kind {
        Collective::ReplicaId => builder
            .op("stablehlo.replica_id", &[], "", &Type::new(DType::U32, &[]))
            .convert(ty.dtype),
        Collective::CrossReplicaSum => {
            let add = builder.combiner(ty.dtype, |a, b| a + b);
            builder.op_with("stablehlo.all_reduce", x, &[add], &group, &[x[0].ty()])[0]
        }
        Collective::AllGather => {
            let row = x[0].reshape(&x[0].ty().stacked(1).shape);
            let attributes = format!("all_gather_dim = 0 : i64, {group}");
            builder.op("stablehlo.all_gather", &[row], &attributes, ty)
        }
    }
}
