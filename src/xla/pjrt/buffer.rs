//! Memory on a device, and the ways in and out of it.
//!
//! On the CPU, host and device share memory both ways. Shared memory is never written: a buffer
//! that borrows an array, or that an array views, cannot be donated.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use smallvec::SmallVec;

use super::Client;
use super::api::{Event, slice};
use super::exit::Work;
use super::sys::{self, Handle};
use crate::error::Result;
use crate::host::{Array, Block};
use crate::ir::Type;
use crate::promote::DType;

/// The CPU client copies host memory that is less aligned than this.
const ALIGNMENT: usize = 64;

/// Below this many bytes, a copy is quicker than a loan.
const BORROW_FROM: usize = 1024;

/// A tensor's data on a device.
pub struct Buffer {
    client: &'static Client,
    pub(super) handle: Handle,
    /// The array whose memory this borrows.
    lender: Option<Array>,
    /// How many host arrays view the memory.
    views: AtomicUsize,
}

impl Buffer {
    /// # Safety
    /// `handle` is a buffer of `client`'s that nothing else will destroy.
    pub(super) unsafe fn new(client: &'static Client, handle: Handle) -> Self {
        Self { client, handle, lender: None, views: AtomicUsize::new(0) }
    }

    /// Puts `array` on the device `ordinal`.
    pub fn upload(
        client: &'static Client,
        ordinal: usize,
        array: &Array,
        ty: &Type,
    ) -> Result<Self> {
        let bytes = array.bytes();
        assert_eq!(bytes.len(), ty.bytes(), "the array is not of type {ty}");
        let aligned = bytes.as_ptr().addr().is_multiple_of(ALIGNMENT);
        let borrow = client.is_cpu && aligned && bytes.len() >= BORROW_FROM;
        let dims: SmallVec<[i64; 8]> = ty.shape.iter().map(|&length| length as i64).collect();
        let upload = sys::ClientBufferFromHostBuffer {
            client: client.handle,
            data: bytes.as_ptr(),
            element_type: element_type(ty.dtype),
            dims: dims.as_ptr(),
            num_dims: dims.len(),
            semantics: if borrow {
                sys::IMMUTABLE_ZERO_COPY
            } else {
                sys::IMMUTABLE_ONLY_DURING_CALL
            },
            device: client.devices[ordinal],
            ..Default::default()
        };
        let _work = Work::begin()?;
        // SAFETY: the data has the size of its type, and if borrowed is kept until the plugin is
        // done with it. We own the buffer and the event.
        unsafe {
            let upload = client.api.call(upload)?;
            let done = Event::new(&client.api, upload.done_with_host_buffer);
            let mut buffer = Self::new(client, upload.buffer);
            if borrow {
                buffer.lender = Some(array.clone());
                done.keep(array.clone());
            }
            Ok(buffer)
        }
    }

    /// Whether a host array shares this buffer's memory.
    pub fn is_shared(&self) -> bool {
        self.lender.is_some() || self.views.load(SeqCst) > 0
    }

    /// Waits until the data is computed, or gives the error that poisoned it.
    pub fn wait(&self) -> Result<()> {
        let _work = Work::begin()?;
        let api = &self.client.api;
        let ready = sys::BufferReadyEvent { buffer: self.handle, event: Handle::NULL };
        // SAFETY: we own the buffer, and then the event.
        unsafe { Event::new(api, api.call(ready)?.event) }.wait()
    }

    /// Waits, and gives the data of `owner`'s buffer: on the CPU, as a view that keeps `owner`.
    pub fn read<O>(owner: &Arc<O>, ty: &Type) -> Result<Array>
    where
        O: AsRef<Self> + Send + Sync + 'static,
    {
        let buffer: &Self = (**owner).as_ref();
        buffer.wait()?;
        if ty.size() == 0 {
            return Array::copy_of(&[]);
        }
        // A view could be lent on in turn, and each move would add a link to a chain of owners.
        if let Some(lender) = &buffer.lender {
            return Ok(lender.clone());
        }
        if buffer.client.is_cpu {
            let view = View::new(owner.clone())?;
            assert_eq!(view.length, ty.bytes(), "the buffer is not of type {ty}");
            if view.start.addr().is_multiple_of(ty.dtype.size()) {
                return Ok(Array::new(Arc::new(view)));
            }
        }
        buffer.download(ty)
    }

    /// Copies the data to the host.
    pub fn download(&self, ty: &Type) -> Result<Array> {
        let mut block = Block::zeroed(ty.bytes())?;
        let download = sys::BufferToHostBuffer {
            buffer: self.handle,
            destination: block.as_mut_slice().as_mut_ptr(),
            destination_size: ty.bytes(),
            ..Default::default()
        };
        let _work = Work::begin()?;
        let api = &self.client.api;
        // SAFETY: the block has the size given, and outlives the copy, which we wait for.
        unsafe { Event::new(api, api.call(download)?.event) }.wait()?;
        Ok(block.into())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(_work) = Work::try_begin() {
            // SAFETY: we own the handle. The plugin keeps the memory for executions that use it.
            _ = unsafe { self.client.api.call(sys::BufferDestroy { buffer: self.handle }) };
        }
    }
}

/// The memory of a CPU buffer that is ready.
struct View<O: AsRef<Buffer>> {
    owner: Arc<O>,
    start: *const u8,
    length: usize,
}

// SAFETY: the memory is immutable, and belongs to `owner`.
unsafe impl<O: AsRef<Buffer> + Send + Sync> Send for View<O> {}
// SAFETY: as above.
unsafe impl<O: AsRef<Buffer> + Send + Sync> Sync for View<O> {}

impl<O: AsRef<Buffer>> View<O> {
    fn new(owner: Arc<O>) -> Result<Self> {
        let Buffer { client, handle: buffer, ref views, .. } = *(*owner).as_ref();
        let _work = Work::begin()?;
        // SAFETY: `owner` keeps the buffer.
        let (start, length) = unsafe {
            let start = sys::BufferOpaqueDeviceMemoryDataPointer { buffer, ..Default::default() };
            let length = sys::BufferOnDeviceSizeInBytes { buffer, size: 0 };
            (client.api.call(start)?.data, client.api.call(length)?.size)
        };
        views.fetch_add(1, SeqCst);
        Ok(Self { owner, start, length })
    }
}

impl<O: AsRef<Buffer>> AsRef<[u8]> for View<O> {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: a buffer's memory stays as it is until the buffer is dropped, which `owner`
        // prevents, or donated, which `views` prevents.
        unsafe { slice(self.start, self.length) }
    }
}

impl<O: AsRef<Buffer>> Drop for View<O> {
    fn drop(&mut self) {
        (*self.owner).as_ref().views.fetch_sub(1, SeqCst);
    }
}

/// The `PJRT_Buffer_Type`.
fn element_type(dtype: DType) -> c_int {
    match dtype {
        DType::Bool => 1,
        DType::I8 => 2,
        DType::I16 => 3,
        DType::I32 => 4,
        DType::I64 => 5,
        DType::U8 => 6,
        DType::U16 => 7,
        DType::U32 => 8,
        DType::U64 => 9,
        DType::F16 => 10,
        DType::F32 => 11,
        DType::F64 => 12,
        DType::BF16 => 13,
    }
}
