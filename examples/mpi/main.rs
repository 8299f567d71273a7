//! Fits one model in several processes, each of which has a share of the data. It needs Open MPI
//! and libclang.
//!
//! ```sh
//! cargo build --release --features mpi --example mpi
//! mpirun -n 2 --bind-to none target/release/examples/mpi
//! ```

#[cfg(test)]
mod tests;

use gradix::mpi::World;
use gradix::optim::{Optimizer, Sgd};
use gradix::{Result, nn, prelude::*};

const EXAMPLES: usize = 240;

/// The same inputs and targets in every process.
fn dataset() -> (Tensor, Tensor) {
    let x = Prng::new(1).normal::<f32>([EXAMPLES, 3]);
    let y = x.matmul(&Tensor::<f32>::new([[1.0], [-2.0], [3.0]])) + 0.5;
    (x, y)
}

/// This process's part of the mean squared error over all examples, and of its gradient.
fn loss_and_grads(model: &nn::Linear, x: &Tensor, y: &Tensor) -> (Tensor, nn::Linear) {
    value_and_grad(|m| (m.forward(x) - y).square().sum(..) / EXAMPLES as f64, model)
}

fn train(world: &World, steps: usize) -> Result<(nn::Linear, f32)> {
    let [start, end] = [world.rank(), world.rank() + 1].map(|rank| rank * EXAMPLES / world.size());
    let (x, y) = dataset();
    let (x, y) = (x.slice(s![start..end]), y.slice(s![start..end]));

    // All start from rank 0's weights, and apply the same gradients, so they stay equal.
    let model = nn::Linear::new(3, 1, &mut Prng::new(world.rank() as u64));
    let mut model = world.broadcast(&model, 0)?;
    let mut sgd = Sgd::new(&model, 0.1);

    // MPI runs between the two compiled halves of a step.
    let local = jit(loss_and_grads);
    let update = jit(|model: &mut nn::Linear, sgd: &mut Sgd<nn::Linear>, grads: &nn::Linear| {
        sgd.step(model, grads);
    });
    let mut last = f32::NAN;
    for _ in 0..steps {
        let (loss, grads) = world.sum(&local.try_call(&model, &x, &y)?, 1.0)?;
        update.try_call(&mut model, &mut sgd, &grads)?;
        last = loss.item();
    }
    Ok((model, last))
}

fn main() -> Result<()> {
    let world = World::join()?;
    let (model, loss) = train(&world, 100)?;
    if world.rank() == 0 {
        println!("{} processes: loss {loss:.1e}, weights {}", world.size(), model.weight);
    }
    Ok(())
}
