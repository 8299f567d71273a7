//! Trains a small convolutional network to read handwritten digits.
//!
//! ```sh
//! cargo run --release --example mnist                # a sample kept in the repository
//! cargo run --release --example mnist -- --download  # all 70,000 images
//! cargo run --release --example mnist -- --device cuda
//! cargo run --release --example mnist -- --replicas 2
//! ```

mod dataset;
mod download;
mod options;
mod plot;
#[cfg(test)]
mod tests;

use std::io::Write;

use anyhow::{Result, ensure};
use clap::Parser;
use dataset::Digits;
use gradix::optim::{Adam, Optimizer, Schedule};
use gradix::{Device, cross_replica_sum, replicate};
use gradix::{data, io, nn, prelude::*, settings};
use indicatif::{ProgressBar, ProgressIterator};
use options::Options;

#[derive(Clone, Tree)]
struct Net {
    conv1: nn::Conv2d,
    conv2: nn::Conv2d,
    hidden: nn::Linear,
    out: nn::Linear,
}

impl Net {
    fn new(rng: &mut Prng) -> Self {
        Self {
            conv1: nn::Conv2d::new(1, 16, 5, rng),
            conv2: nn::Conv2d::new(16, 32, 5, rng),
            hidden: nn::Linear::new(4 * 4 * 32, 128, rng),
            out: nn::Linear::new(128, 10, rng),
        }
    }

    /// From `[batch, 28, 28, 1]` pixels to `[batch, 10]` logits.
    fn forward(&self, images: &Tensor<u8>) -> Tensor {
        let x = (images / 255.0 - 0.13) / 0.31; // MNIST's mean and standard deviation
        let x = self.conv1.forward(&x).max_pool(2).relu();
        let x = self.conv2.forward(&x).max_pool(2).relu();
        let x = self.hidden.forward(&x.reshape([-1, 4 * 4 * 32])).relu();
        self.out.forward(&x)
    }
}

/// All that a checkpoint needs.
#[derive(Clone, Tree)]
struct State {
    net: Net,
    adam: Adam<Net>,
    rng: Prng,
    epochs: Tensor<u32>,
}

type Step = Jit<'static, fn(Mut<Net>, Mut<Adam<Net>>, Ref<Digits>) -> Tensor>;

fn loss_and_grads(net: &Net, batch: &Digits) -> (Tensor, Net) {
    value_and_grad(|net| nn::cross_entropy(&net.forward(&batch.images), &batch.labels), net)
}

fn train_step(net: &mut Net, adam: &mut Adam<Net>, batch: &Digits) -> Tensor {
    let (loss, grads) = loss_and_grads(net, batch);
    adam.step(net, &grads);
    loss
}

/// The same step on `count` devices from the default one on, each with its part of the batch.
fn replicated_step(count: usize) -> Result<Step> {
    let first = settings::device()?;
    let devices = &Device::list(first.platform())?[first.index()..];
    ensure!(count <= devices.len(), "--replicas {count} is too many for {devices:?}");
    Ok(replicate(&devices[..count], move |net: &mut Net, adam: &mut Adam<Net>, batch: &Digits| {
        let (loss, grads) = cross_replica_sum(&loss_and_grads(net, batch), 1.0 / count as f64);
        adam.step(net, &grads);
        loss
    }))
}

fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let device = options.device.map_or_else(settings::device, Ok)?;
    settings::with_device(device, || train(options, out))
}

fn train(options: &Options, out: &mut impl Write) -> Result<()> {
    settings::try_init()?;
    let &Options { replicas, batch_size, .. } = options;
    ensure!(batch_size % replicas == 0, "--replicas {replicas} must divide --batch-size");
    // XLA compiles each of these once per batch shape. `net` and `adam` are updated in place.
    let step = if replicas == 1 { jit(train_step) } else { replicated_step(replicas)? };
    let predict = jit(|net: &Net, images: &Tensor<u8>| net.forward(images).argmax(-1).cast::<u8>());

    let (train, test) = dataset::open(options, out)?;
    let train = train.trimmed(replicas)?;
    let steps = train.labels.size().div_ceil(batch_size);

    let mut rng = Prng::new(options.seed);
    let net = jit(Net::new).try_call(&mut rng)?;
    let adam = Adam::new(&net, Schedule::cosine(options.lr, 0.0, options.epochs * steps));
    let mut state = State { net, adam, rng, epochs: Tensor::scalar(0) };
    options.resume.iter().try_for_each(|file| io::restore(file, &mut state))?;

    let mut losses = Vec::new();
    for epoch in state.epochs.item() as usize + 1..=options.epochs {
        let State { net, adam, rng, epochs } = &mut state;
        let bar = ProgressBar::new(steps as u64);
        for batch in data::batches(&train, batch_size, rng).progress_with(bar) {
            let loss = step.try_call(net, adam, &batch)?.item();
            ensure!(loss.is_finite(), "the loss is {loss} in epoch {epoch}; try a lower --lr");
            losses.push(loss);
        }
        *epochs += 1;
        options.save.iter().try_for_each(|file| io::save(file, &state))?;
        let mean = losses[losses.len() - steps..].iter().sum::<f32>() / steps as f32;
        writeln!(out, "epoch {epoch}/{}: loss {mean:.4}", options.epochs)?;
    }

    let batches = data::batches_in_order(&test.images, 500);
    let guesses = Tensor::concat(batches.map(|images| predict.call(&state.net, &images)), 0);
    let accuracy = guesses.equal(&test.labels).mean(..).item();
    writeln!(out, "test accuracy: {:.2}%", 100.0 * accuracy)?;

    if let Some(file) = &options.plot {
        plot::save(file, &losses, &test, &guesses)?;
    }
    Ok(())
}

fn main() {
    if let Err(error) = run(&Options::parse(), &mut std::io::stdout()) {
        eprintln!("error: {error:#}");
        std::process::exit(1);
    }
}
