//! Which device a value is on, and so which one runs an op.
//!
//! The tensors that users make have a place, and so has all that is computed from one. A symbol has
//! none, nor has a constant that an op or a traced closure makes: it goes wherever it is used.

use smallvec::smallvec;

use super::value::{Value, Values};
use super::{frame, is_staging, record};
use crate::error::{OrPanic, Result};
use crate::ir::Op;
use crate::xla::{self, Device};

/// A device, or none for a value that follows those it meets.
pub type Place = Option<Device>;

/// The place of an op on `values`, or why they have none in common.
#[inline]
pub fn common<'a>(values: impl IntoIterator<Item = &'a Value> + Clone) -> Result<Place, String> {
    let mut places = values.clone().into_iter().filter_map(|value| value.place);
    let first = places.next();
    if places.all(|other| Some(other) == first) { Ok(first) } else { among_several(values) }
}

/// Scalars follow the other values. Where all are scalars, the CPU's follow an accelerator's.
#[cold]
fn among_several<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<Place, String> {
    let placed: Vec<_> = values.into_iter().filter_map(|it| Some((it.ty(), it.place?))).collect();
    let mut arrays = placed.iter().filter(|(ty, _)| ty.rank() > 0);
    let Some(&(a, here)) = arrays.next() else {
        return Ok(placed.iter().map(|&(_, device)| device).max_by_key(|it| it.to_bits()));
    };
    arrays.find(|&&(_, there)| there != here).map_or(Ok(Some(here)), |(b, there)| {
        Err(format!("{a} is on {here}, but {b} is on {there}; move one of them with `to`"))
    })
}

/// The device that runs work of this `place`.
#[inline]
pub fn or_default(place: Place) -> Result<Device> {
    place.map_or_else(xla::default_device, Ok)
}

impl Value {
    /// The same value on `device`, and on the same tapes. It is not symbolic.
    ///
    /// A tape sees the identity. Its sweeps put each derivative where its value is.
    pub fn to(&self, device: Device) -> Result<Self> {
        if self.place == Some(device) {
            return Ok(self.clone());
        }
        let mut moved: Values = smallvec![self.untracked().copy_to(device)?];
        record::record(frame::current(), Op::Reshape(self.shape().into()), &[self], &mut moved);
        Ok(moved.remove(0))
    }

    /// The same value at `place`, if that is a device. Inside a traced closure nothing moves.
    #[inline]
    pub fn try_at(self, place: Place) -> Result<Self> {
        match place {
            Some(_) if self.place == place || is_staging() => Ok(self),
            Some(device) if self.tracks.is_none() => self.copy_to(device),
            Some(device) => self.to(device),
            None => Ok(self),
        }
    }

    #[inline]
    #[track_caller]
    pub fn at(self, place: Place) -> Self {
        self.try_at(place).or_panic("to")
    }

    /// A value that the user has just made, on the default device.
    #[inline]
    pub fn created(self) -> Result<Self> {
        self.try_at(Some(xla::default_device()?))
    }

    /// The constant that `make` gives, at `place`. A large one is computed there.
    #[track_caller]
    pub fn made_at(place: Place, make: impl FnOnce() -> Self) -> Self {
        match place {
            Some(device) => frame::at_caller(|| xla::with_device(device, make)).at(place),
            None => frame::at_caller(make),
        }
    }
}
