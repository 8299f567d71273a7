//! What an executable really takes and gives, read from its optimized form.
//!
//! An execution checks only sizes in bytes, so this is all that stands between a module from
//! outside and data that is read as the wrong type.

use super::optimized::{ELEMENTS, Module, ProgramShape, Shape};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::Type;
use crate::promote::DType;

/// The types of a program's inputs and outputs, all dense and row-major.
pub struct Signature {
    pub inputs: Vec<Type>,
    pub outputs: Vec<Type>,
    /// The inputs that the program overwrites, unless it is told to keep them.
    pub aliased: Vec<usize>,
}

impl Signature {
    /// Fails for a type that no tensor has, and for data that comes or goes by another way.
    pub(super) fn of(module: Module) -> Result<Self> {
        if let Some(feed) = ["infeed", "outfeed"].into_iter().find(|feed| module.has(feed)) {
            let message = format!("the program has an `{feed}`, which would wait for ever");
            return Err(Error::new(ErrorKind::Data, message));
        }
        let ProgramShape { parameters, result } = module.shapes;
        let results = if result.element_name() == "tuple" { result.parts } else { vec![result] };
        Ok(Self {
            inputs: types("input", &parameters)?,
            outputs: types("output", &results)?,
            aliased: module.aliases.entries.iter().map(|alias| alias.parameter as usize).collect(),
        })
    }
}

fn types(role: &str, shapes: &[Shape]) -> Result<Vec<Type>> {
    let describe = |(place, shape): (usize, &Shape)| {
        shape.ty().map_err(|cause| {
            Error::new(ErrorKind::Data, format!("{role} {} of the program {cause}", place + 1))
        })
    };
    shapes.iter().enumerate().map(describe).collect()
}

impl Shape {
    fn element_name(&self) -> &'static str {
        ELEMENTS.get(self.element as usize).unwrap_or(&"")
    }

    fn ty(&self) -> Result<Type, String> {
        use DType::*;
        let dtypes = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64];
        let dtype = dtypes.into_iter().find(|dtype| dtype.to_string() == self.element_name());
        let dtype = dtype.ok_or_else(|| format!("is {self}, a type that no tensor has"))?;
        let shape: Vec<_> = self.lengths.iter().map(|&length| length as usize).collect();
        let ty = Type::new(dtype, &shape);
        ty.check().map_err(|cause| format!("is too large: {cause}"))?;
        if self.is_dynamic.contains(&true) {
            return Err("has an axis of varying length; export it with fixed shapes".into());
        }
        if !self.layout.minor_to_major.is_sorted_by(|inner, outer| inner > outer) {
            return Err("is not row-major; export it with the default layout".into());
        }
        Ok(ty)
    }
}
