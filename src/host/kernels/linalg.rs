//! `Op::Linalg` on the CPU, eagerly or from inside a compiled program. It needs no particular
//! processor. Threads share out a batch, and one thread does the whole of a matrix.

use bytemuck::{cast_slice, cast_slice_mut};
use gradix_factor::{OutOfMemory, Task};

use super::{Call, Kernel};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{Array, Block, View};
use crate::ir::linalg::{self, Factors, Routine, System};
use crate::ir::{Op, Type};

pub const LINALG: Kernel = Kernel { name: "linalg", run: batch };

/// Into how many parts a batch is cut for each thread, so that one which starts late does less.
const PARTS: usize = 4;

/// A program names a routine by its place here.
fn routines(rcond: u64) -> [Routine; 13] {
    [
        Routine::Cholesky,
        Routine::Qr { full: false },
        Routine::Qr { full: true },
        Routine::Eigh,
        Routine::Svd(Factors::None),
        Routine::Svd(Factors::Reduced),
        Routine::Svd(Factors::Full),
        Routine::Solve(System::General),
        Routine::Solve(System::Lower),
        Routine::Solve(System::Upper),
        Routine::Solve(System::LeastSquares { rcond }),
        Routine::Det,
        Routine::Slogdet,
    ]
}

/// The settings of [`LINALG`], for elements of `width` bytes.
pub fn settings(Task { routine, rows, columns, sides }: Task, width: usize) -> [usize; 6] {
    let rcond =
        if let Routine::Solve(System::LeastSquares { rcond }) = routine { rcond } else { 0 };
    let place = routines(rcond).iter().position(|&listed| listed == routine);
    [place.expect("all are listed"), rcond as usize, rows, columns, sides, width]
}

/// About how many nanoseconds one matrix takes. Small ones do far fewer operations in each.
fn nanoseconds(task: Task) -> usize {
    100 + task.operations() / (task.rows.min(task.columns) / 8).clamp(1, 32)
}

/// The time of all matrices but the first: that which XLA's threads could share.
pub fn cost(routine: Routine, operands: &[&Type]) -> usize {
    let (batch, task) = linalg::task(routine, operands).expect("inferred");
    batch.iter().product::<usize>().saturating_sub(1).saturating_mul(nanoseconds(task))
}

fn batch(call: Call) {
    let [place, rcond, rows, columns, sides, width] = call.settings.try_into().expect("six");
    let task = Task { routine: routines(rcond as u64)[place], rows, columns, sides };
    let (a, b) = (call.operands[0], call.operands.get(1).copied().unwrap_or_default());
    let count = a.len() / (rows * columns * width);
    let threads = call.threads.worth(count.saturating_mul(nanoseconds(task)));
    let share = count.div_ceil(if threads.count() > 1 { PARTS * threads.count() } else { 1 });
    let mut results = call.results;
    let mut parts: Vec<_> =
        results.iter_mut().map(|x| x.chunks_mut(x.len() / count * share)).collect();
    let mut b = b.chunks((rows * sides * width * share).max(1));
    let items = a.chunks(rows * columns * width * share).map(|a| {
        let to: Vec<_> = parts.iter_mut().filter_map(Iterator::next).collect();
        (a, b.next().unwrap_or_default(), to)
    });
    threads.for_each(items, |(a, b, to)| {
        compute(task, width, [a, b], to).unwrap_or_else(|error| panic!("{error}"));
    });
}

/// Runs the op now, on this thread.
pub fn run(routine: Routine, x: &[View]) -> Result<Vec<(Type, Array)>> {
    let operands: Vec<_> = x.iter().map(|x| x.ty).collect();
    let types = Op::Linalg(routine).infer(&operands).expect("inferred");
    let mut blocks =
        types.iter().map(|ty| Block::zeroed(ty.bytes())).collect::<Result<Vec<_>>>()?;
    if types[0].size() > 0 {
        let (_, task) = linalg::task(routine, &operands).expect("inferred");
        let bytes = [0, 1].map(|place| x.get(place).map_or(&[][..], |x| x.array.bytes()));
        let to = blocks.iter_mut().map(Block::as_mut_slice).collect();
        compute(task, types[0].dtype.size(), bytes, to)?;
    }
    Ok(types.into_iter().zip(blocks.into_iter().map(Array::from)).collect())
}

fn compute(task: Task, width: usize, operands: [&[u8]; 2], to: Vec<&mut [u8]>) -> Result<()> {
    // An absent tensor is an empty one, which must still be aligned.
    let [a, b] = operands.map(|x| if x.is_empty() { cast_slice::<f64, u8>(&[]) } else { x });
    let mut to = to.into_iter();
    let to = [(); 3].map(|()| to.next().unwrap_or_else(|| cast_slice_mut::<f64, u8>(&mut [])));
    let outcome = match width {
        4 => task.run_f32(cast_slice(a), cast_slice(b), to.map(cast_slice_mut)),
        _ => task.run_f64(cast_slice(a), cast_slice(b), to.map(cast_slice_mut)),
    };
    outcome.map_err(|OutOfMemory| {
        let Task { rows, columns, .. } = task;
        let message = format!("cannot allocate the room to factor a {rows} by {columns} matrix");
        Error::new(ErrorKind::Memory, message)
    })
}
