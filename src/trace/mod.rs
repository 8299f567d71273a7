//! The untyped [`Value`], and [`bind`], through which every op passes.
//!
//! The innermost staging frame of the thread takes the op, or else it runs now. Then each tape that
//! was opened in that same frame, and tracks an operand, records it. A tape opened further out sees
//! the frame's whole program as one op, whose operands include what the frame captured.

mod cluster;
mod eager;
mod frame;
mod fuse;
pub mod nan;
pub mod place;
mod record;
mod replay;
mod value;

#[cfg(test)]
pub use cluster::{Limits, cluster_within, was_compiled};
pub use cluster::{cluster, cluster_barrier, without_cluster};
#[cfg(feature = "io")]
pub use eager::launch_with;
pub use eager::{launch, launch_replicas};
pub use frame::{Staged, at_caller, is_staging, stage};
pub use fuse::{fuse, fuse_sized, with_kernel};
pub use record::{Record, Recorder, Slot};
pub use replay::{interpret, replay};
pub use value::{Value, Values, refs, types};

use crate::error::{OrPanic, Result};
use crate::ir::Op;

/// Applies a primitive that has one result.
#[track_caller]
pub fn bind(op: Op, operands: &[&Value]) -> Value {
    bind_all(op, operands).pop().expect("the op has one result")
}

/// Applies a primitive.
#[track_caller]
pub fn bind_all(op: Op, operands: &[&Value]) -> Values {
    let frame = frame::current();
    let results = match (operands.iter().try_for_each(|operand| operand.check_usable()), &op) {
        (Err(misuse), _) => Err(misuse),
        _ if frame == frame::NONE => match place::common(operands.iter().copied()) {
            Ok(place) if operands.iter().any(|x| x.place.is_some() && x.place != place) => {
                return follow(op, operands, place);
            }
            Ok(place) => eager::run(&op, place, operands),
            Err(mixed) => Err(mixed),
        },
        (_, Op::Call(program)) => return replay(program, operands).into(),
        _ => frame::push(&op, operands),
    };
    match results {
        Ok(mut results) => {
            if nan::is_watching() {
                nan::check_primitive(&op, &results, operands);
            }
            record::record(frame, op, operands, &mut results);
            results
        }
        Err(cause) => panic!("{}: {cause}", op.name()),
    }
}

/// Applies a primitive to `operands`, of which some are scalars that have to move to `place`.
#[cold]
#[track_caller]
fn follow(op: Op, operands: &[&Value], place: place::Place) -> Values {
    let moved = operands.iter().map(|&operand| operand.clone().try_at(place));
    bind_all(op.clone(), &refs(&moved.collect::<Result<Vec<_>>>().or_panic(&op.name())))
}
