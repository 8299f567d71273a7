//! Running an op now: in a host kernel if it is little work, and otherwise as a cached XLA program.
//! Only `cpu:0` has the host's kernels. Small constants that have no place yet use them too.

use std::num::NonZero;
use std::sync::{Arc, LazyLock, Mutex};

use lru::LruCache;
use smallvec::{SmallVec, smallvec};

use super::place::{self, Place};
use super::value::{Data, Value, Values, refs};
use super::{bind, cluster, nan, replay};
use crate::config::{self, Eager};
use crate::error::Result;
use crate::host::kernels::print::print;
use crate::host::{self, Array, Block, View};
use crate::ir::{Note, Op, Program, Scan, Type};
use crate::sync::lock;
use crate::xla::{self, Buffer, Device, Input};

/// Work that the host would take more nanoseconds than this to do goes to XLA.
/// `docs/performance.md` has the measurements behind it.
const HOST_LIMIT: usize = 200_000;

/// How many eager programs are remembered. Their executables have a bound of their own.
const PROGRAMS: NonZero<usize> = NonZero::new(4096).unwrap();

/// Whether work of this `cost` on the host should go to XLA instead.
pub fn prefers_xla(place: Place, cost: impl FnOnce() -> usize) -> Result<bool> {
    if place.is_some_and(|device| device != Device::cpu()) {
        return Ok(true);
    }
    Ok(match config::eager()? {
        Eager::Auto => cost() > HOST_LIMIT && xla::is_available(),
        Eager::Host => false,
        Eager::Xla => true,
    })
}

/// The one copy of `program`, which remembers its executable and its derivatives.
pub fn intern(program: Arc<Program>) -> Arc<Program> {
    type Cache = LruCache<Arc<Program>, Arc<Program>>;
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(|| Mutex::new(Cache::new(PROGRAMS)));
    let mut cache = lock(&CACHE);
    cache.get_or_insert(program.clone(), || program).clone()
}

/// Runs `op` at `place`, where each operand is unless it has none.
#[track_caller]
pub fn run(op: &Op, place: Place, operands: &[&Value]) -> Result<Values, String> {
    let types: SmallVec<[&Type; 3]> = operands.iter().map(|operand| operand.ty()).collect();
    let results = op.infer(&types)?;
    let untracked = || operands.iter().map(|operand| operand.untracked()).collect::<Vec<_>>();
    let results = match op {
        Op::Constant(value) => Ok(smallvec![Value::scalar(*value)]),
        Op::StopGradient => Ok(untracked().into()),
        Op::Note(said) => return note(said, operands[0]).map(|()| untracked().into()),
        Op::Call(program) => match cluster::defer(op, place, operands, &types, &results) {
            Some(deferred) => Ok(smallvec![deferred]),
            None => {
                place::or_default(place).and_then(|on| launch(program, on, operands, &|_| false))
            }
        },
        Op::Checkpoint(body) | Op::Custom(body, _) | Op::Fused(body, _) => {
            Ok(replay(body, &refs(&untracked())).into())
        }
        Op::Cond(branches) => cond(branches, &untracked()),
        Op::While { test, body } => while_loop(test, body, untracked()),
        Op::Scan(settings) => scan(settings, &untracked(), &results),
        _ => primitive(op, place, operands, &types, results.into_iter().next().expect("a result")),
    };
    results.and_then(|results| settle(results, place)).map_err(|error| error.to_string())
}

/// Gives `results` their `place`. Only the constants of a replay have to be moved there.
#[inline]
fn settle(mut results: Values, place: Place) -> Result<Values> {
    for result in &mut results {
        match place {
            Some(device) if result.place != place => *result = result.clone().copy_to(device)?,
            _ => result.place = place,
        }
    }
    Ok(results)
}

#[track_caller]
pub fn primitive(
    op: &Op,
    place: Place,
    operands: &[&Value],
    types: &[&Type],
    result: Type,
) -> Result<Values> {
    let results = std::slice::from_ref(&result);
    if let Some(deferred) = cluster::defer(op, place, operands, types, results) {
        return Ok(smallvec![deferred]);
    }
    if prefers_xla(place, || host::cost(op, types, &result))? {
        let mut program = Program::default();
        let inputs: Vec<_> = types.iter().map(|&ty| program.input(ty.clone())).collect();
        program.outputs = program.push(op.clone(), &inputs).expect("inferred").collect();
        return launch(&intern(Arc::new(program)), place::or_default(place)?, operands, &|_| false);
    }
    let remote = operands.iter().filter(|operand| operand.array().is_none());
    let fetched = remote.map(|operand| operand.read()).collect::<Result<Vec<Array>>>()?;
    let mut fetched = fetched.iter();
    let views: SmallVec<[View; 3]> = (operands.iter())
        .map(|x| View { ty: x.ty(), array: x.array().or_else(|| fetched.next()).expect("fetched") })
        .collect();
    #[cfg(feature = "linalg")]
    if let Op::Linalg(routine) = op {
        let results = host::kernels::linalg::run(*routine, &views)?.into_iter();
        return settle(results.map(|(ty, array)| Value::from_array(ty, array)).collect(), place);
    }
    let array = host::run(op, &views, &result)?;
    let mut value = Value::from_array(result, array);
    value.place = place;
    Ok(smallvec![value])
}

/// Starts `program` on `device`, unseen by tapes. `donate` picks the inputs that it may overwrite.
pub fn launch(
    program: &Program,
    device: Device,
    inputs: &[&Value],
    donate: &dyn Fn(usize) -> bool,
) -> Result<Values> {
    let run = |buffers: &[&Buffer]| xla::run(program, device, buffers, donate);
    launch_with(run, device, inputs, program.output_types())
}

/// Has `run` turn buffers of `inputs` on `device` into buffers of these `types`.
pub fn launch_with<'t>(
    run: impl FnOnce(&[&Buffer]) -> Result<Vec<Buffer>>,
    device: Device,
    inputs: &[&Value],
    types: impl IntoIterator<Item = &'t Type>,
) -> Result<Values> {
    let mut copies = Vec::new();
    let mut buffers = SmallVec::<[&Buffer; 16]>::with_capacity(inputs.len());
    for input in inputs {
        let buffer = input.buffer(device)?;
        if buffer.device() != device {
            copies.push((buffers.len(), Buffer::upload(&input.read()?, input.ty(), device)?));
        }
        buffers.push(buffer);
    }
    copies.iter().for_each(|(input, copy)| buffers[*input] = copy);
    Ok(types.into_iter().zip(run(&buffers)?).map(output).collect())
}

/// As [`launch`], on each of `devices`, among which the inputs that `is_split` picks are divided.
/// It waits, and the outputs are on the first device.
pub fn launch_replicas(
    program: &Program,
    devices: &[Device],
    inputs: &[&Value],
    is_split: &dyn Fn(usize) -> bool,
    donate: &dyn Fn(usize) -> bool,
) -> Result<Values> {
    let input = |place: usize| match is_split(place) {
        true => inputs[place].read().map(Input::Split),
        false => inputs[place].buffer(devices[0]).map(Input::Whole),
    };
    let inputs = (0..inputs.len()).map(input).collect::<Result<Vec<_>>>()?;
    let outputs = xla::run_replicas(program, devices, &inputs, donate)?;
    Ok(program.output_types().zip(outputs).map(output).collect())
}

fn output((ty, buffer): (&Type, Buffer)) -> Value {
    let place = Some(buffer.device());
    let mut value = Value::new(ty.clone(), Data::Device(Arc::new(buffer)));
    value.place = place;
    value
}

fn note(note: &Note, x: &Value) -> Result<(), String> {
    let read = || x.read().map_err(|error| error.to_string());
    match note {
        Note::Label(_) => Ok(()),
        Note::Print(label) => read().map(|array| print(label, x.ty(), array)),
        Note::Nan(check) => nan::run(check, read()?.bytes()),
    }
}

fn holds(predicate: &Value) -> Result<bool> {
    Ok(predicate.read()?.bytes()[0] != 0)
}

fn cond([on_true, on_false]: &[Arc<Program>; 2], operands: &[Value]) -> Result<Values> {
    let branch = if holds(&operands[0])? { on_true } else { on_false };
    Ok(replay(branch, &refs(&operands[1..])).into())
}

fn while_loop(test: &Program, body: &Program, mut state: Vec<Value>) -> Result<Values> {
    let carries = body.outputs.len();
    while holds(&replay(test, &refs(&state))[0])? {
        let carry = replay(body, &refs(&state));
        state.splice(..carries, carry);
    }
    Ok(state.drain(..carries).collect())
}

fn scan(scan: &Scan, operands: &[Value], results: &[Type]) -> Result<Values> {
    let (carry, rest) = operands.split_at(scan.carries);
    let (xs, shared) = rest.split_at(scan.xs);
    let stacked = &results[scan.carries..];
    let mut ys = stacked.iter().map(|ty| Block::zeroed(ty.bytes())).collect::<Result<Vec<_>>>()?;
    let mut carry = carry.to_vec();
    for count in 0..scan.length {
        let place = if scan.reverse { scan.length - 1 - count } else { count };
        let start = Value::scalar((place as i64).into());
        let item = |x: &Value| {
            let row = bind(Op::DynamicSlice { axis: 0, length: 1 }, &[x, &start]);
            bind(Op::Reshape(x.shape()[1..].into()), &[&row])
        };
        let items: Vec<Value> = xs.iter().map(item).collect();
        carry = replay(&scan.body, &refs(carry.iter().chain(&items).chain(shared)));
        for (block, y) in ys.iter_mut().zip(carry.split_off(scan.carries)) {
            let bytes = y.ty().bytes();
            block.as_mut_slice()[place * bytes..][..bytes].copy_from_slice(y.read()?.bytes());
        }
    }
    let ys = stacked.iter().zip(ys).map(|(ty, block)| Value::from_array(ty.clone(), block.into()));
    Ok(carry.into_iter().chain(ys).collect())
}
