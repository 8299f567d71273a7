//! Reading a tensor's shape, type and data. Reading data waits for the device.

use super::{AnyTensor, Tensor};
use crate::error::{Error, ErrorKind, OrPanic, Result};
use crate::promote::{DType, Element};
use crate::xla::Device;

macro_rules! properties {
    () => {
        /// The length of each axis.
        ///
        /// ```
        /// # use gradix::prelude::*;
        /// assert_eq!(Tensor::<f32>::zeros([2, 3]).shape(), [2, 3]);
        /// ```
        pub fn shape(&self) -> &[usize] {
            self.value.shape()
        }

        /// The number of axes.
        ///
        /// ```
        /// # use gradix::prelude::*;
        /// assert_eq!(Tensor::<f32>::zeros([2, 3]).rank(), 2);
        /// ```
        pub fn rank(&self) -> usize {
            self.value.rank()
        }

        /// The number of elements.
        ///
        /// ```
        /// # use gradix::prelude::*;
        /// assert_eq!(Tensor::<f32>::zeros([2, 3]).size(), 6);
        /// ```
        pub fn size(&self) -> usize {
            self.value.size()
        }

        /// The element type.
        ///
        /// ```
        /// # use gradix::prelude::*;
        /// assert_eq!(Tensor::new([true]).dtype(), DType::Bool);
        /// ```
        pub fn dtype(&self) -> DType {
            self.value.dtype()
        }

        /// Where the data lives. A tensor that is being traced has none, and gives the default
        /// device, which inside `jit` is that of the call.
        ///
        /// ```
        /// # use gradix::prelude::*;
        /// let x = Tensor::new([1, 2]);
        /// assert_eq!((&x + 1).device(), x.device());
        /// ```
        #[track_caller]
        pub fn device(&self) -> Device {
            self.value.device()
        }
    };
}

impl AnyTensor {
    properties!();
}

impl<T: Element> Tensor<T> {
    properties!();

    /// The shape as an array. Panics if the rank is not `N`.
    ///
    /// ```
    /// # use gradix::prelude::*;
    /// let [rows, columns] = Tensor::<f32>::zeros([2, 3]).dims();
    /// assert_eq!((rows, columns), (2, 3));
    /// ```
    #[track_caller]
    pub fn dims<const N: usize>(&self) -> [usize; N] {
        let dims = self.shape().try_into();
        dims.map_err(|_| format!("expected {N} axes, but got {}", self.value.ty())).or_panic("dims")
    }

    /// The elements in row-major order. Panics inside a traced closure, or if the device failed.
    ///
    /// ```
    /// # use gradix::prelude::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]]).to_vec(), [1, 2, 3, 4]);
    /// ```
    #[track_caller]
    pub fn to_vec(&self) -> Vec<T> {
        self.elements("to_vec").or_panic("to_vec")
    }

    /// [`to_vec`](Self::to_vec), with a failure of the device as an error.
    ///
    /// ```
    /// # use gradix::prelude::*;
    /// assert_eq!(Tensor::new([1, 2]).try_to_vec()?, [1, 2]);
    /// # Ok::<(), gradix::Error>(())
    /// ```
    #[track_caller]
    pub fn try_to_vec(&self) -> Result<Vec<T>> {
        self.elements("try_to_vec")
    }

    /// The only element. Panics if there are more or none, and where [`to_vec`](Self::to_vec) does.
    ///
    /// ```
    /// # use gradix::prelude::*;
    /// assert_eq!(Tensor::new([[7]]).item(), 7);
    /// ```
    #[track_caller]
    pub fn item(&self) -> T {
        let ty = self.value.ty();
        assert!(ty.size() == 1, "item: {ty} is not one element; reduce it, or use `to_vec`");
        self.elements("item").or_panic("item")[0]
    }

    /// Waits until the device has computed this tensor, as a benchmark must.
    ///
    /// ```
    /// # use gradix::prelude::*;
    /// let doubled = jit(|x: &Tensor| x * 2.0).call(&Tensor::ones([2]));
    /// assert_eq!(doubled.wait().to_vec(), [2.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn wait(&self) -> &Self {
        self.value.check_readable().or_panic("wait");
        self.try_wait().or_panic("wait")
    }

    /// [`wait`](Self::wait), with a failure of the device as an error.
    ///
    /// ```
    /// # use gradix::prelude::*;
    /// assert!(Tensor::<f32>::ones([2]).try_wait().is_ok());
    /// ```
    #[track_caller]
    pub fn try_wait(&self) -> Result<&Self> {
        self.value.check_readable().or_panic("try_wait");
        self.value.wait().map(|()| self)
    }

    /// The elements, for the user's call `name`.
    #[track_caller]
    pub(crate) fn elements(&self, name: &str) -> Result<Vec<T>> {
        self.value.check_readable().or_panic(name);
        let (array, mut elements) = (self.value.read()?, Vec::new());
        if self.size() > 0 {
            elements
                .try_reserve_exact(self.size())
                .map_err(|e| Error::new(ErrorKind::Memory, e))?;
            elements.extend_from_slice(bytemuck::checked::cast_slice(array.bytes()));
        }
        Ok(elements)
    }
}
