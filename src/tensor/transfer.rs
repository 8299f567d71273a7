//! Moving tensors from one device to another.

use super::{AnyTensor, Tensor};
use crate::error::{OrPanic, Result};
use crate::promote::Element;
use crate::trace::{Value, is_staging};
use crate::xla::Device;

impl Value {
    /// The move that the user's call `name` asks for.
    #[track_caller]
    pub fn transfer(&self, name: &str, device: Device) -> Result<Self> {
        self.check_usable().or_panic(name);
        // A tape outside the closure would miss the move.
        let is_traced = self.is_symbolic() || is_staging() && self.is_tracked();
        assert!(
            !is_traced,
            "{name}: this {} is being traced, and a traced closure runs on one device; move its \
             arguments to {device} before the call, or its result afterwards",
            self.ty()
        );
        self.to(device)
    }
}

macro_rules! transfers {
    () => {
        /// The same tensor on `device`. Derivatives cross the move, so a gradient arrives on the
        /// device that the tensor came from.
        ///
        /// A copy waits for the data, and goes through the host. Panics on a tensor that is being
        /// traced, and where [`try_to`](Self::try_to) fails.
        ///
        /// ```
        /// # use gradix::{Device, prelude::*};
        /// let second: Device = "cpu:1".parse()?;
        /// assert_eq!((Tensor::new([1, 2]).to(&second) + 1).device(), second);
        /// # Ok::<(), gradix::Error>(())
        /// ```
        #[track_caller]
        pub fn to(&self, device: &Device) -> Self {
            Self::wrap(self.value.transfer("to", *device).or_panic("to"))
        }

        /// [`to`](Self::to), with an error for a device that is missing, full or has failed.
        ///
        /// ```
        /// # use gradix::prelude::*;
        /// let error = Tensor::new([1, 2]).try_to(&"cpu:999".parse()?).unwrap_err();
        /// assert!(error.to_string().starts_with("there is no cpu:999"));
        /// # Ok::<(), gradix::Error>(())
        /// ```
        #[track_caller]
        pub fn try_to(&self, device: &Device) -> Result<Self> {
            self.value.transfer("try_to", *device).map(Self::wrap)
        }
    };
}

impl AnyTensor {
    transfers!();
}

impl<T: Element> Tensor<T> {
    transfers!();
}
