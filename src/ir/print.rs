//! Ops and programs as readable text.

use std::fmt::{self, Display, Formatter};

use super::{Note, Op, Program, Var};

impl Op {
    /// The primitive's name, in the case of a Rust method.
    pub fn name(&self) -> String {
        let debug = match self {
            Op::Unary(f) => format!("{f:?}"),
            Op::Binary(f) => format!("{f:?}"),
            Op::Compare(f) => format!("{f:?}"),
            Op::Note(note) => match **note {
                Note::Label(_) => "Annotate".into(),
                Note::Print(_) => "Print".into(),
                Note::Nan(_) => "DebugNans".into(),
            },
            Op::Collective(kind, _) => format!("{kind:?}"),
            #[cfg(feature = "linalg")]
            Op::Linalg(routine) => return super::linalg::name(*routine).into(),
            Op::Call(_) => "Jit".into(),
            Op::Cond(_) => "Cond".into(),
            Op::While { .. } => "WhileLoop".into(),
            Op::Scan(_) => "Scan".into(),
            Op::Fused(_, fused) => format!("{:?}", fused.composite),
            Op::Checkpoint(_) => "Checkpoint".into(),
            Op::Custom(..) => "CustomVjp".into(),
            _ => format!("{self:?}"),
        };
        let mut name = String::new();
        for letter in debug.chars().take_while(char::is_ascii_alphanumeric) {
            if letter.is_uppercase() && !name.is_empty() {
                name.push('_');
            }
            name.push(letter.to_ascii_lowercase());
        }
        name
    }

    /// The settings that the types of the operands and results do not show.
    fn settings(&self) -> Option<String> {
        Some(match self {
            Op::Constant(value) => value.to_string(),
            Op::Unary(super::Unary::Polygamma(order)) => format!("order {order}"),
            Op::ReducePrecision { exponent_bits: e, mantissa_bits: m } => format!("e{e}m{m}"),
            Op::Note(note) => match &**note {
                Note::Label(text) | Note::Print(text) => format!("{text:?}"),
                Note::Nan(_) => return None,
            },
            Op::Transpose(axes) | Op::Reverse(axes) => format!("axes {axes:?}"),
            Op::Slice(spans) => list(spans, |s| format!("{}..{};{}", s.start, s.end(), s.step)),
            Op::Pad(pads) => list(pads, |p| format!("{}_{}_{}", p.before, p.between, p.after)),
            Op::Concat(axis)
            | Op::DynamicSlice { axis, .. }
            | Op::DynamicUpdate { axis }
            | Op::CumSum(axis)
            | Op::ArgSort(axis) => format!("axis {axis}"),
            Op::Reduce(kind, axes) => format!("{kind:?}, axes {axes:?}"),
            Op::Gather { batch, axis } => format!("batch {batch}, axis {axis}"),
            Op::Scatter { mode, batch, axis } => format!("{mode:?}, batch {batch}, axis {axis}"),
            Op::Dot(dot) => format!("batch {:?}, contract {:?}", dot.batch, dot.contract),
            Op::Conv(c) => format!(
                "{:?}, stride {:?}, dilation {:?}, padding {:?}, groups {}",
                c.role, c.stride, c.dilation, c.padding, c.groups
            ),
            #[cfg(feature = "linalg")]
            Op::Linalg(super::linalg::Routine::Solve(system)) => format!("{system:?}"),
            Op::Scan(s) => format!("carries {}, xs {}, reverse {}", s.carries, s.xs, s.reverse),
            Op::Fused(_, fused) if fused.is_gradient => "gradient".into(),
            _ => return None,
        })
    }
}

fn list<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

impl Program {
    fn print(&self, f: &mut Formatter<'_>, indent: usize) -> fmt::Result {
        let declare = |var: Var| format!("%{var}: {}", self.types[var]);
        let mention = |var: &Var| format!("%{var}");
        let margin = " ".repeat(indent);
        writeln!(f, "{margin}fn({}) {{", list(self.inputs.iter().copied(), declare))?;
        for step in &self.steps {
            let settings = step.op.settings().map(|text| format!("[{text}]")).unwrap_or_default();
            let results = list(step.results.clone(), declare);
            let operands = list(&step.operands, mention);
            writeln!(f, "{margin}  {results} = {}{settings}({operands})", step.op.name())?;
            step.op.programs().iter().try_for_each(|inner| inner.print(f, indent + 4))?;
        }
        writeln!(f, "{margin}  return {}\n{margin}}}", list(&self.outputs, mention))
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.print(f, 0)
    }
}
