//! A tensor with its element type erased. A value never points at its operands.

use std::sync::{Arc, OnceLock, Weak};

use smallvec::SmallVec;

use super::cluster::Deferred;
use super::frame::Symbol;
use super::place::{self, Place};
use super::record::Track;
use crate::error::{OrPanic, Result};
use crate::host::Array;
use crate::ir::{Op, Type};
use crate::promote::{DType, Scalar};
use crate::xla::{Buffer, Device};

/// Data or a symbol, with its device and its slot on each tape that tracks it.
#[derive(Clone)]
pub struct Value {
    node: Arc<Node>,
    pub(super) tracks: Option<Arc<[Track]>>,
    pub(super) place: Place,
}

/// The results of one op.
pub type Values = SmallVec<[Value; 1]>;

struct Node {
    ty: Type,
    data: Data,
}

pub(super) enum Data {
    /// With the buffer through which XLA reads it, once it has had to.
    Host(Array, OnceLock<Box<Buffer>>),
    Device(Arc<Buffer>),
    Symbol(Symbol),
    /// The result of an op that a `cluster` put off, which is computed when it is first needed.
    Deferred(Box<Deferred>),
}

/// Finds a value for as long as something else keeps it.
pub(super) struct WeakValue(Weak<Node>);

impl WeakValue {
    pub fn upgrade(&self) -> Option<Value> {
        Some(Value { node: self.0.upgrade()?, tracks: None, place: None })
    }
}

impl Value {
    pub(super) fn new(ty: Type, data: Data) -> Self {
        Self { node: Arc::new(Node { ty, data }), tracks: None, place: None }
    }

    pub fn from_array(ty: Type, array: Array) -> Self {
        Self::new(ty, Data::Host(array, OnceLock::new()))
    }

    /// A scalar that is data, so that a staged program takes it as an input.
    #[track_caller]
    pub fn scalar(value: Scalar) -> Self {
        let array = Array::copy_of(value.bytes()).or_panic("scalar");
        Self::from_array(Type::new(value.dtype(), &[]), array)
    }

    /// A scalar that a staged program holds as a constant.
    #[track_caller]
    pub fn constant(value: Scalar) -> Self {
        if super::is_staging() {
            super::bind(Op::Constant(value), &[])
        } else {
            Self::scalar(value)
        }
    }

    pub fn ty(&self) -> &Type {
        &self.node.ty
    }

    pub fn dtype(&self) -> DType {
        self.ty().dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.ty().shape
    }

    pub fn rank(&self) -> usize {
        self.ty().rank()
    }

    pub fn size(&self) -> usize {
        self.ty().size()
    }

    pub fn place(&self) -> Place {
        self.place
    }

    /// Its place, or else the default device.
    #[track_caller]
    pub fn device(&self) -> Device {
        place::or_default(self.place).or_panic("device")
    }

    /// The device that holds or will hold its data.
    fn holder(&self) -> Device {
        match &self.node.data {
            Data::Device(buffer) => buffer.device(),
            Data::Deferred(deferred) => deferred.device(),
            Data::Host(..) | Data::Symbol(_) => Device::cpu(),
        }
    }

    /// This untracked value with its place, and so its data, on `device`.
    #[inline]
    pub(super) fn copy_to(self, device: Device) -> Result<Self> {
        let value = if self.holder() == device { self } else { self.upload(device)? };
        Ok(Self { place: Some(device), ..value })
    }

    /// A copy of the data in a buffer of `device`, or on the host for `cpu:0`.
    fn upload(&self, device: Device) -> Result<Self> {
        let (ty, array) = (self.ty().clone(), self.read()?);
        if device == Device::cpu() {
            return Ok(Self::from_array(ty, array));
        }
        let buffer = Buffer::upload(&array, &ty, device)?;
        Ok(Self::new(ty, Data::Device(Arc::new(buffer))))
    }

    pub(super) fn symbol(&self) -> Option<&Symbol> {
        match &self.node.data {
            Data::Symbol(symbol) => Some(symbol),
            Data::Host(..) | Data::Device(_) | Data::Deferred(_) => None,
        }
    }

    pub(super) fn deferred(&self) -> Option<&Deferred> {
        match &self.node.data {
            Data::Deferred(deferred) => Some(deferred),
            Data::Host(..) | Data::Device(_) | Data::Symbol(_) => None,
        }
    }

    /// Whether it is the result of a deferred op that has yet to run.
    pub(super) fn is_pending(&self) -> bool {
        self.deferred().is_some_and(Deferred::is_pending)
    }

    pub(super) fn downgrade(&self) -> WeakValue {
        WeakValue(Arc::downgrade(&self.node))
    }

    pub fn is_symbolic(&self) -> bool {
        self.symbol().is_some()
    }

    /// Equal for clones of one value, and different for any two other live values.
    pub fn identity(&self) -> (usize, usize) {
        let tracks = self.tracks.as_ref().map_or(0, |tracks| tracks.as_ptr().addr());
        (Arc::as_ptr(&self.node).addr(), tracks)
    }

    /// Whether the two are the same data or symbol, whatever tapes track them.
    pub fn shares_data(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.node, &other.node)
    }

    /// The same data or symbol, off every tape.
    pub fn untracked(&self) -> Self {
        Self { node: self.node.clone(), tracks: None, place: self.place }
    }

    /// Whether this handle is the only way to reach a buffer that XLA may overwrite.
    pub fn is_sole_owner(&self) -> bool {
        let owns_data = match &self.node.data {
            Data::Device(buffer) => Arc::strong_count(buffer) == 1,
            Data::Deferred(deferred) => deferred.peek().is_some_and(Self::is_sole_owner),
            Data::Host(..) | Data::Symbol(_) => false,
        };
        owns_data && Arc::strong_count(&self.node) == 1
    }

    /// Says why no op may take this value here and now, if that is so.
    #[inline]
    pub fn check_usable(&self) -> Result<(), String> {
        if let Some(symbol) = self.symbol() {
            symbol.check_open(self.ty())?;
        }
        self.tracks().try_for_each(|track| track.check_thread(self.ty()))
    }

    /// Says why the host cannot read this value, if that is so.
    pub fn check_readable(&self) -> Result<(), String> {
        let Some(symbol) = self.symbol() else { return Ok(()) };
        symbol.check_open(self.ty())?;
        Err(format!(
            "this {} is being traced, so it has no data yet; return it from the closure and read \
             it outside, or decide with `select`, `cond` or `while_loop`",
            self.ty()
        ))
    }

    /// Waits for the data of a value that is not symbolic, and gives it.
    pub fn read(&self) -> Result<Array> {
        match &self.node.data {
            Data::Host(array, _) => Ok(array.clone()),
            Data::Device(buffer) => buffer.read(self.ty()),
            Data::Deferred(deferred) => deferred.force()?.read(),
            Data::Symbol(_) => unreachable!("symbols are refused before a read"),
        }
    }

    /// The data, if it is on the host already.
    pub(super) fn array(&self) -> Option<&Array> {
        match &self.node.data {
            Data::Host(array, _) => Some(array),
            Data::Deferred(deferred) => deferred.peek()?.array(),
            Data::Device(_) | Data::Symbol(_) => None,
        }
    }

    pub fn wait(&self) -> Result<()> {
        match &self.node.data {
            Data::Device(buffer) => buffer.wait(),
            Data::Deferred(deferred) => deferred.force()?.wait(),
            Data::Host(..) | Data::Symbol(_) => Ok(()),
        }
    }

    /// Its buffer, which may be on any device. Data on the host gets one on `device`, once.
    pub(super) fn buffer(&self, device: Device) -> Result<&Buffer> {
        match &self.node.data {
            Data::Device(buffer) => Ok(buffer),
            Data::Deferred(deferred) => deferred.force()?.buffer(device),
            Data::Host(array, uploaded) => match uploaded.get() {
                Some(buffer) => Ok(buffer),
                None => {
                    let buffer = Buffer::upload(array, self.ty(), device)?;
                    Ok(uploaded.get_or_init(|| Box::new(buffer)))
                }
            },
            Data::Symbol(_) => unreachable!("symbols are refused before an op runs"),
        }
    }
}

/// Borrows each value, as `bind` wants its operands.
pub fn refs<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<&'a Value> {
    values.into_iter().collect()
}

pub fn types<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<Type> {
    values.into_iter().map(|value| value.ty().clone()).collect()
}

/// Shows the type alone, since to read the data might wait or fail.
impl std::fmt::Debug for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.ty())
    }
}
