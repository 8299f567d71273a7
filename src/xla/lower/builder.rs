//! MLIR's generic syntax, over values that know their types.
//!
//! Each value has a number of its own in the whole module, so a region may use any value of the
//! blocks around it. Nothing but numbers, our own words and escaped labels reaches the text.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Display};

use super::Target;
use crate::ir::{Shape, Type};
use crate::promote::{DType, Scalar, Wide};

/// A module that is being written.
pub struct Builder {
    pub target: Target,
    /// The operations of the current block.
    block: RefCell<String>,
    values: RefCell<Vec<Facts>>,
    /// How many values were defined before the innermost loop, or zero outside loops.
    before_loop: Cell<usize>,
    /// The location of the operations being written, as the inside of an MLIR string.
    location: RefCell<Option<String>>,
}

struct Facts {
    ty: Type,
    is_constant: bool,
    /// The number of the value that this is a transpose of, and the permutation.
    source: Option<(usize, Shape)>,
}

/// An argument or a result. It prints as its name.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub builder: &'a Builder,
    number: usize,
}

/// The text of a finished block, which an operation can hold.
pub struct Region(String);

impl Value<'_> {
    pub fn ty(self) -> Type {
        self.builder.values.borrow()[self.number].ty.clone()
    }

    /// Whether this depends on no argument, so that XLA may compute it while compiling.
    pub fn is_constant(self) -> bool {
        self.builder.values.borrow()[self.number].is_constant
    }

    /// Whether a loop is being written, and this was defined before it.
    pub fn is_loop_invariant(self) -> bool {
        self.number < self.builder.before_loop.get()
    }

    /// The value that this is a transpose of, or else itself, and which of its axes each of ours is.
    pub fn source(self) -> (Self, Shape) {
        let facts = &self.builder.values.borrow()[self.number];
        let itself = || (self.number, facts.ty.axes());
        let (number, permutation) = facts.source.clone().unwrap_or_else(itself);
        (Self { number, ..self }, permutation)
    }

    /// Notes that this is a transpose of `operand`.
    pub fn transposing(self, operand: Self, permutation: &[usize]) -> Self {
        let (source, inner) = operand.source();
        let permutation = permutation.iter().map(|&axis| inner[axis]).collect();
        self.builder.values.borrow_mut()[self.number].source = Some((source.number, permutation));
        self
    }
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.number)
    }
}

impl Builder {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            block: RefCell::default(),
            values: RefCell::default(),
            before_loop: Cell::new(0),
            location: RefCell::default(),
        }
    }

    /// Gives the operations that `write` writes this location, if there is one.
    pub fn located<R>(&self, location: Option<&String>, write: impl FnOnce() -> R) -> R {
        let Some(location) = location else { return write() };
        let outer = self.location.replace(Some(location.clone()));
        let written = write();
        self.location.replace(outer);
        written
    }

    /// Writes a comment, which must have no control characters.
    pub fn comment(&self, text: impl Display) {
        self.block.borrow_mut().push_str(&format!("// {text}\n"));
    }

    fn define(&self, ty: &Type, is_constant: bool) -> Value<'_> {
        let mut values = self.values.borrow_mut();
        values.push(Facts { ty: ty.clone(), is_constant, source: None });
        Value { builder: self, number: values.len() - 1 }
    }

    /// A new argument of the function or of a region.
    pub fn argument(&self, ty: &Type) -> Value<'_> {
        self.define(ty, false)
    }

    /// Writes an operation that has one result and no regions.
    pub fn op(&self, name: &str, operands: &[Value], attributes: &str, ty: &Type) -> Value<'_> {
        self.op_with(name, operands, &[], attributes, std::slice::from_ref(ty))[0]
    }

    /// Writes any operation.
    pub fn op_with(
        &self,
        name: &str,
        operands: &[Value],
        regions: &[Region],
        attributes: &str,
        types: &[Type],
    ) -> Vec<Value<'_>> {
        let is_constant = operands.iter().all(|operand| operand.is_constant());
        let results: Vec<_> = types.iter().map(|ty| self.define(ty, is_constant)).collect();
        let mut line = String::new();
        if !results.is_empty() {
            line += &format!("{} = ", list(&results));
        }
        line += &format!("\"{name}\"({})", list(operands));
        if !regions.is_empty() {
            line += &format!(" ({})", list(regions.iter().map(|region| &region.0)));
        }
        if !attributes.is_empty() {
            line += &format!(" {{{attributes}}}");
        }
        line += &format!(" : ({}) -> ({})", types_of(operands), types_of(&results));
        if let Some(location) = &*self.location.borrow() {
            line += &format!(" loc(\"{location}\")");
        }
        line.push('\n');
        self.block.borrow_mut().push_str(&line);
        results
    }

    /// A region that takes arguments of these types, and gives what `body` makes of them.
    pub fn region<'a>(
        &'a self,
        types: &[Type],
        body: impl FnOnce(&[Value<'a>]) -> Vec<Value<'a>>,
    ) -> Region {
        let outer = self.block.take();
        let arguments: Vec<_> = types.iter().map(|ty| self.argument(ty)).collect();
        self.op_with("stablehlo.return", &body(&arguments), &[], "", &[]);
        let arguments = list(arguments.into_iter().map(declare));
        Region(format!("{{\n^bb0({arguments}):\n{}}}", self.block.replace(outer)))
    }

    /// Runs `write`, which writes the regions of a loop.
    pub fn in_loop<R>(&self, write: impl FnOnce() -> R) -> R {
        let outer = self.before_loop.replace(self.values.borrow().len());
        let regions = write();
        self.before_loop.set(outer);
        regions
    }

    /// A region that combines two scalars into one.
    pub fn combiner<'a>(
        &'a self,
        dtype: DType,
        combine: impl FnOnce(Value<'a>, Value<'a>) -> Value<'a>,
    ) -> Region {
        let scalar = Type::new(dtype, &[]);
        self.region(&[scalar.clone(), scalar], |pair| vec![combine(pair[0], pair[1])])
    }

    /// Ends the current block, and makes it the `main` function of a module.
    pub fn module(
        &self,
        inputs: &[Value],
        outputs: &[Value],
        aliases: &[(usize, usize)],
    ) -> String {
        self.op_with("func.return", outputs, &[], "", &[]);
        let mut marks = vec![String::new(); inputs.len()];
        for &(input, output) in aliases {
            marks[input] = format!(" {{tf.aliasing_output = {output} : i32}}");
        }
        let inputs = list(inputs.iter().zip(marks).map(|(&input, mark)| declare(input) + &mark));
        let (outputs, block) = (types_of(outputs), self.block.take());
        format!("module @gradix {{\nfunc.func @main({inputs}) -> ({outputs}) {{\n{block}}}\n}}\n")
    }

    /// A scalar. Floats are written as their bits, which is exact.
    pub fn constant(&self, value: Scalar) -> Value<'_> {
        let literal = match value.dtype() {
            dtype if dtype.is_float() => format!("0x{:01$X}", value.bits(), 2 * dtype.size()),
            _ => value.to_string(),
        };
        let ty = Type::new(value.dtype(), &[]);
        self.op(
            "stablehlo.constant",
            &[],
            &format!("value = dense<{literal}> : {}", tensor(&ty)),
            &ty,
        )
    }

    /// A position or a length, as an `i64` scalar.
    pub fn index(&self, index: usize) -> Value<'_> {
        self.constant(Scalar::new(DType::I64, Wide::Int(index as i128)))
    }

    pub fn zeros(&self, ty: &Type) -> Value<'_> {
        self.constant(Scalar::new(ty.dtype, Wide::Int(0))).broadcast(&ty.shape)
    }

    /// The `i64` position of each element along `axis`.
    pub fn iota(&self, shape: &[usize], axis: usize) -> Value<'_> {
        let attributes = format!("iota_dimension = {axis} : i64");
        self.op("stablehlo.iota", &[], &attributes, &Type::new(DType::I64, shape))
    }
}

fn declare(value: Value) -> String {
    format!("{value}: {}", tensor(&value.ty()))
}

fn types_of(values: &[Value]) -> String {
    list(values.iter().map(|value| tensor(&value.ty())))
}

fn tensor(ty: &Type) -> String {
    let lengths: String = ty.shape.iter().map(|length| format!("{length}x")).collect();
    match ty.dtype {
        DType::Bool => format!("tensor<{lengths}i1>"),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => {
            format!("tensor<{lengths}ui{}>", ty.dtype.size() * 8)
        }
        dtype => format!("tensor<{lengths}{dtype}>"),
    }
}

/// The items, with commas between them.
pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// An attribute that holds a list of integers.
pub fn array(name: &str, items: impl IntoIterator<Item: Display>) -> String {
    match list(items).as_str() {
        "" => format!("{name} = array<i64>"),
        items => format!("{name} = array<i64: {items}>"),
    }
}

/// The attribute that pads a window's operand: before and after each of one or more axes.
pub fn window_padding(pairs: &[(i64, i64)]) -> String {
    let rows = list(pairs.iter().map(|(before, after)| format!("[{before}, {after}]")));
    format!("padding = dense<[{rows}]> : tensor<{}x2xi64>", pairs.len())
}
