//! The kernels that compiled programs call on the CPU.
//!
//! A kernel is a safe function of a [`Call`], with a row in [`ALL`]. It must write every element of
//! its results, which arrive holding anything. If it panics, the run fails with that message.

pub mod attention;
#[cfg(feature = "linalg")]
pub mod linalg;
pub mod pool;
pub mod print;
pub mod product;
mod row;
pub mod rows;
#[cfg(test)]
mod tests;

use bytemuck::Pod;

use super::simd::{Isa, Threads};

/// A function, and the name by which a program asks for it.
pub struct Kernel {
    pub name: &'static str,
    pub run: fn(Call),
}

pub const ALL: &[Kernel] = &[
    attention::FORWARD,
    attention::GRADIENT,
    #[cfg(feature = "linalg")]
    linalg::LINALG,
    pool::FORWARD,
    pool::GRADIENT,
    rows::CROSS_ENTROPY,
    rows::CROSS_ENTROPY_GRADIENT,
    rows::LAYER_NORM,
    rows::LAYER_NORM_GRADIENT,
    rows::SOFTMAX,
    rows::SOFTMAX_GRADIENT,
    product::PRODUCT,
    product::OVERLAPPING_PRODUCT,
];

/// Zeros to work in. If memory cannot hold them the run fails, where `vec!` would abort.
fn scratch(length: usize) -> Vec<f32> {
    bytemuck::try_zeroed_vec(length)
        .unwrap_or_else(|()| panic!("cannot allocate {} bytes", length * size_of::<f32>()))
}

/// What a kernel is given. Tensors are row-major, and their shapes are for the settings to tell.
pub struct Call<'a> {
    pub isa: Isa,
    pub threads: Threads<'a>,
    pub settings: &'a [usize],
    pub operands: Vec<&'a [u8]>,
    pub results: Vec<&'a mut [u8]>,
}

impl<'a> Call<'a> {
    pub fn operand<T: Pod>(&self, index: usize) -> &'a [T] {
        bytemuck::cast_slice(self.operands[index])
    }

    /// Takes a result, which can be done once.
    pub fn result<T: Pod>(&mut self, index: usize) -> &'a mut [T] {
        bytemuck::cast_slice_mut(std::mem::take(&mut self.results[index]))
    }
}
