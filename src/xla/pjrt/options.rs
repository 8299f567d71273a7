//! The fields that we set of XLA's `compile_options.proto`.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Message)]
struct CompileOptions {
    #[prost(message, optional, tag = "3")]
    build: Option<BuildOptions>,
    /// Ordered, so that equal options have equal bytes.
    #[prost(btree_map = "string, message", tag = "7")]
    overrides: BTreeMap<String, Override>,
}

#[derive(Message)]
struct BuildOptions {
    #[prost(int64, tag = "1")]
    device_ordinal: i64,
    #[prost(int64, tag = "4")]
    replicas: i64,
    #[prost(int64, tag = "5")]
    partitions: i64,
    #[prost(message, optional, tag = "9")]
    assignment: Option<Assignment>,
}

/// Which devices run a program. Without it, the first does, whatever `device_ordinal` says.
#[derive(Message)]
struct Assignment {
    #[prost(int32, tag = "1")]
    replicas: i32,
    #[prost(int32, tag = "2")]
    partitions: i32,
    #[prost(message, repeated, tag = "3")]
    by_partition: Vec<Replicas>,
}

#[derive(Message)]
struct Replicas {
    #[prost(int64, repeated, tag = "1")]
    devices: Vec<i64>,
}

/// The value of one of XLA's flags.
#[derive(Message, PartialEq)]
struct Override {
    #[prost(bool, optional, tag = "2")]
    boolean: Option<bool>,
}

/// The options for a program that has one replica on each of the devices `ordinals`.
pub fn encode(ordinals: &[usize], is_cpu: bool) -> Vec<u8> {
    let devices: Vec<i64> = ordinals.iter().map(|&ordinal| ordinal as i64).collect();
    let (device_ordinal, replicas) = (devices[0], devices.len() as i64);
    let by_partition = vec![Replicas { devices }];
    let assignment = Some(Assignment { replicas: replicas as i32, partitions: 1, by_partition });
    let build = BuildOptions { device_ordinal, replicas, partitions: 1, assignment };
    let mut overrides = BTreeMap::new();
    if is_cpu {
        // Otherwise `maximum`, `minimum` and their reductions drop NaN.
        overrides.insert("xla_cpu_enable_fast_min_max".into(), Override { boolean: Some(false) });
    }
    CompileOptions { build: Some(build), overrides }.encode_to_vec()
}
