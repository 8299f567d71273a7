//! Every primitive is staged by some row.
//!
//! The primitives are read from the source of their enums, so there is no second list to forget.

use std::collections::HashSet;

use super::derivatives::differentiable;
use super::table::table;
use super::{Case, row};
use crate::DType;
use crate::ir::{Op, Unary};

const SOURCE: &str = concat!(include_str!("../ir/op.rs"), include_str!("../ir/pointwise.rs"));

/// The variants of the enum `name`, as `name::Variant`.
fn variants(name: &str) -> Vec<String> {
    let lines = SOURCE.lines().skip_while(|line| *line != format!("pub enum {name} {{"));
    let members = lines.take_while(|line| *line != "}").filter_map(|l| l.strip_prefix("    "));
    let members = members.filter(|line| line.starts_with(char::is_uppercase));
    let variants: Vec<_> = members.map(|line| path(name, line)).collect();
    assert!(variants.len() > 1, "found no enum {name}");
    variants
}

/// `name::Variant`, where `text` starts with the variant.
fn path(name: &str, text: &str) -> String {
    format!("{name}::{}", text.split(|c: char| !c.is_alphanumeric()).next().unwrap_or(text))
}

/// The op's variant, and that of the enum which says what it computes.
pub fn paths(op: &Op) -> impl Iterator<Item = String> {
    let kind = match op {
        Op::Unary(f) => Some(format!("Unary {f:?}")),
        Op::Binary(f) => Some(format!("Binary {f:?}")),
        Op::Compare(f) => Some(format!("Compare {f:?}")),
        Op::Reduce(kind, _) => Some(format!("Reduce {kind:?}")),
        Op::Scatter { mode, .. } => Some(format!("Scatter {mode:?}")),
        Op::Conv(conv) => Some(format!("ConvRole {:?}", conv.role)),
        _ => None,
    };
    let kind = kind.and_then(|kind| kind.split_once(' ').map(|(name, text)| path(name, text)));
    [path("Op", &format!("{op:?}"))].into_iter().chain(kind)
}

#[test]
fn every_primitive_has_a_row() {
    assert!(row::filter().is_none(), "this needs the whole table; unset GRADIX_LAWS_ROW");
    let gradients = differentiable(DType::F32, 0..1).iter().map(Case::reverse).collect::<Vec<_>>();
    let mut staged = HashSet::from(["Op::Call".to_string()]); // Staging inlines it.
    staged.insert("Op::Collective".into()); // It has no eager form; see `tests/suite/replicas.rs`.
    for case in table().iter().map(|row| row.case(0)).chain(gradients) {
        staged.extend(case.program().steps.iter().flat_map(|step| paths(&step.op)));
    }
    let enums = ["Op", "Binary", "Compare", "Reduce", "Scatter", "ConvRole"];
    let unary = Unary::NAMES.iter().map(|name| path("Unary", name));
    let all = enums.into_iter().flat_map(variants).chain(unary);
    let missing: Vec<_> = all.filter(|primitive| !staged.contains(primitive)).collect();
    assert!(missing.is_empty(), "no row of src/laws/table.rs stages {missing:?}");
}
