//! How large a program is once the programs that it runs are written out in it.
//!
//! Programs share their parts, so one that took a moment to trace can be too long to lower, or too
//! deep for the passes that recurse. Each part is measured once, whatever the number of its uses.

use std::sync::OnceLock;

use super::{Op, Program};

/// The most steps in a program. XLA takes many minutes over a tenth of this.
const MAX_STEPS: usize = 1_000_000;

/// How deeply programs may hold programs. A derivative can have two levels for one of the user's.
const MAX_DEPTH: usize = 128;

/// The most bytes in all the values of a compiled program. XLA aborts if their sum overflows, and
/// it adds values of its own.
const MAX_BYTES: u64 = 1 << 56;

#[derive(Clone, Copy, Default)]
pub struct Extent {
    steps: usize,
    depth: usize,
    bytes: u64,
}

impl Extent {
    /// Counts one more step, and all that it runs.
    fn add(&mut self, op: &Op) {
        self.steps = self.steps.saturating_add(1);
        for program in op.programs() {
            let inner = *program.memo::<OnceLock<Self>>().get_or_init(|| program.extent());
            self.steps = self.steps.saturating_add(inner.steps);
            self.depth = self.depth.max(inner.depth + 1);
            self.bytes = self.bytes.saturating_add(inner.bytes);
        }
    }

    /// This with one more step, if that is within the limits.
    pub fn with(mut self, op: &Op) -> Result<Self, String> {
        self.add(op);
        if self.steps > MAX_STEPS {
            return Err(format!(
                "the traced program is longer than the limit of {MAX_STEPS} ops; a Rust loop is \
                 unrolled, so use `scan` or `while_loop`"
            ));
        }
        if self.depth > MAX_DEPTH {
            return Err(format!("control flow nests deeper than the limit of {MAX_DEPTH}"));
        }
        Ok(self)
    }
}

impl Program {
    fn extent(&self) -> Extent {
        let mut extent = Extent::default();
        for step in &self.steps {
            extent.add(&step.op);
            let results = self.types[step.results.clone()].iter().map(|ty| ty.bytes() as u64);
            extent.bytes = results.fold(extent.bytes, u64::saturating_add);
        }
        extent
    }

    /// Refuses a program whose values XLA could not lay out.
    pub fn check_bytes(&self) -> Result<(), String> {
        if self.extent().bytes <= MAX_BYTES {
            return Ok(());
        }
        Err(format!(
            "the program's values take more memory than the limit of {MAX_BYTES} bytes; check its \
             shapes"
        ))
    }
}
