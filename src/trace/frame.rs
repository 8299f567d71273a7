//! Staging: a thread's stack of frames, each of which collects ops into a program.
//!
//! A frame turns each value from outside it into one more input of its program.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::place;
use super::value::{Data, Value, Values};
use crate::ir::{Extent, Op, Program, Type, Var};
use crate::sync::scoped;

/// How deeply traced closures may nest. It stops runaway recursion before the stack does.
const MAX_DEPTH: usize = 64;

/// Names a frame among all those that the process has had.
pub type FrameId = u64;

/// Stands for no frame: ops run at once.
pub const NONE: FrameId = 0;

type Line = &'static Location<'static>;

/// A variable of a frame's program.
pub struct Symbol {
    frame: FrameId,
    var: Var,
    made_at: Line,
}

struct Frame {
    id: FrameId,
    program: Program,
    extent: Extent,
    captures: Vec<Value>,
    captured: FxHashMap<(usize, usize), Var>,
}

thread_local! {
    /// Never destroyed, since the destructor of a user's thread-local may still trace.
    static FRAMES: RefCell<ManuallyDrop<Vec<Frame>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    /// The id of the last of `FRAMES`, where an eager op can read it cheaply.
    static CURRENT: Cell<FrameId> = const { Cell::new(NONE) };
    /// The user's line, while a composite op that it called runs closures of its own.
    static CALLER: Cell<Option<Line>> = const { Cell::new(None) };
}

pub fn current() -> FrameId {
    CURRENT.get()
}

/// Whether this thread is inside a traced closure.
pub fn is_staging() -> bool {
    current() != NONE
}

/// Runs `f`, and says of the symbols it makes that they were made at the caller's line.
#[track_caller]
pub fn at_caller<R>(f: impl FnOnce() -> R) -> R {
    scoped(&CALLER, Some(user_line()), f)
}

#[track_caller]
pub fn user_line() -> Line {
    CALLER.get().unwrap_or(Location::caller())
}

impl Symbol {
    pub fn check_open(&self, ty: &Type) -> Result<(), String> {
        let open = |frames: &[Frame]| frames.iter().any(|frame| frame.id == self.frame);
        if self.frame == current() || FRAMES.with_borrow(|frames| open(frames)) {
            return Ok(());
        }
        Err(format!(
            "a traced {ty}, made at {}, escaped the closure or the thread that traced it; return \
             it from the closure instead",
            self.made_at
        ))
    }
}

impl Frame {
    fn symbol(&self, var: Var, made_at: Line) -> Value {
        let symbol = Symbol { frame: self.id, var, made_at };
        Value::new(self.program.types[var].clone(), Data::Symbol(symbol))
    }

    fn var(&mut self, value: &Value) -> Var {
        match value.symbol() {
            Some(symbol) if symbol.frame == self.id => symbol.var,
            _ => *self.captured.entry(value.identity()).or_insert_with(|| {
                self.captures.push(value.clone());
                self.program.input(value.ty().clone())
            }),
        }
    }
}

fn with_innermost<R>(f: impl FnOnce(&mut Frame) -> R) -> R {
    FRAMES.with_borrow_mut(|frames| f(frames.last_mut().expect("a frame is open")))
}

/// Adds a step to the innermost frame.
#[track_caller]
pub fn push(op: &Op, operands: &[&Value]) -> Result<Values, String> {
    let line = user_line();
    with_innermost(|frame| {
        frame.extent = frame.extent.with(op)?;
        let operands: SmallVec<[Var; 3]> = operands.iter().map(|value| frame.var(value)).collect();
        Ok(frame.program.push(op.clone(), &operands)?.map(|var| frame.symbol(var, line)).collect())
    })
}

/// Pops its frame when dropped, so that a panic leaves the stack as it was.
struct Open;

impl Open {
    fn new() -> Result<Self, String> {
        static NEXT: AtomicU64 = AtomicU64::new(NONE + 1);
        FRAMES.with_borrow_mut(|frames| {
            if frames.len() == MAX_DEPTH {
                return Err(format!("traced closures nest deeper than the limit of {MAX_DEPTH}"));
            }
            let id = NEXT.fetch_add(1, Relaxed);
            let (program, extent, captures, captured) = Default::default();
            frames.push(Frame { id, program, extent, captures, captured });
            CURRENT.set(id);
            Ok(Self)
        })
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        FRAMES.with_borrow_mut(|frames| {
            frames.pop();
            frames.shrink_to_fit(); // So that a thread that ends leaks nothing.
            CURRENT.set(frames.last().map_or(NONE, |frame| frame.id));
        });
    }
}

/// A traced closure. The program takes the closure's arguments, then the captures.
#[derive(Clone)]
pub struct Staged {
    pub program: Arc<Program>,
    pub captures: Vec<Value>,
}

/// Traces `f` on symbols of these types. It fails if `f` does, or says how `f` was misused.
#[track_caller]
pub fn stage(
    inputs: Vec<Type>,
    f: impl FnOnce(Vec<Value>) -> Result<Vec<Value>, String>,
) -> Result<Staged, String> {
    let _open = Open::new()?;
    let outputs = f(symbols(inputs))?;
    outputs.iter().try_for_each(Value::check_usable)?;
    Ok(finish(&outputs))
}

#[track_caller]
fn symbols(inputs: Vec<Type>) -> Vec<Value> {
    let line = user_line();
    with_innermost(|frame| {
        let vars: Vec<Var> = inputs.into_iter().map(|ty| frame.program.input(ty)).collect();
        vars.into_iter().map(|var| frame.symbol(var, line)).collect()
    })
}

fn finish(outputs: &[Value]) -> Staged {
    let (program, captures) = with_innermost(|frame| {
        frame.program.outputs = outputs.iter().map(|value| frame.var(value)).collect();
        (std::mem::take(&mut frame.program), std::mem::take(&mut frame.captures))
    });
    Staged::pruned(program, captures)
}

impl Staged {
    /// `program`, whose last inputs are `captures`, less the steps and captures it does not need.
    pub fn pruned(mut program: Program, captures: Vec<Value>) -> Self {
        let used = program.simplify();
        let hidden = program.inputs.split_off(program.inputs.len() - captures.len());
        let hidden = hidden.into_iter().zip(captures).filter(|&(var, _)| used[var]);
        let (vars, captures): (Vec<Var>, Vec<Value>) = hidden.unzip();
        program.inputs.extend(vars);
        Self { program: Arc::new(program), captures }
    }

    /// All the program's inputs, given the closure's.
    pub fn operands<'a>(&'a self, given: impl IntoIterator<Item = &'a Value>) -> Vec<&'a Value> {
        given.into_iter().chain(&self.captures).collect()
    }

    /// With its captures moved to the place that they have in common with `given`, if there is one.
    /// A replay may broadcast a scalar, which would then no longer follow the other values.
    #[track_caller]
    pub fn beside<'a>(mut self, given: impl IntoIterator<Item = &'a Value>) -> Self {
        let given = given.into_iter().map(|value| value as &Value);
        let place = place::common(self.operands(given)).ok().flatten();
        for capture in &mut self.captures {
            *capture = capture.clone().at(place);
        }
        self
    }

    /// Whether it holds a symbol of an outer frame, and so dies with that frame.
    pub fn captures_symbol(&self) -> bool {
        self.captures.iter().any(Value::is_symbolic)
    }

    /// Makes two programs take the same captures: all that either has.
    pub fn share(pair: [Self; 2]) -> ([Arc<Program>; 2], Vec<Value>) {
        let mut seen = rustc_hash::FxHashSet::default();
        let all = pair.iter().flat_map(|staged| &staged.captures);
        let all: Vec<Value> = all.filter(|value| seen.insert(value.identity())).cloned().collect();
        let programs = pair.map(|Self { program, captures }| {
            let mut program = Arc::unwrap_or_clone(program);
            let vars = program.inputs.split_off(program.inputs.len() - captures.len());
            let own: FxHashMap<_, _> = captures.iter().map(Value::identity).zip(vars).collect();
            for value in &all {
                match own.get(&value.identity()) {
                    Some(&var) => program.inputs.push(var),
                    None => _ = program.input(value.ty().clone()),
                }
            }
            Arc::new(program)
        });
        (programs, all)
    }
}
