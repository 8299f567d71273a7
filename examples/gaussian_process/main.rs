//! Gaussian process regression. The kernel's settings are fitted by the gradient of the data's
//! likelihood, which passes through `cholesky`. All of it is in `f64`.
//!
//! ```sh
//! cargo run --release --example gaussian_process -- --plot fit.svg
//! ```

mod plot;

use std::f64::consts::TAU;
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use gradix::linalg::{Triangle, cholesky, solve_triangular};
use gradix::optim::{Adam, Optimizer, Schedule};
use gradix::prelude::*;

/// How far apart points are still alike, and the standard deviations of the function and the noise.
const NAMES: [&str; 3] = ["length", "signal", "noise"];
const GUESS: [f64; 3] = [3.0, 0.5, 0.5];

/// The observations on each side of a gap, and their noise.
const POINTS: usize = 25;
const NOISE: f64 = 0.15;

/// Fits a Gaussian process to noisy values of a function.
#[derive(Parser)]
#[command(name = "gaussian_process")]
struct Options {
    /// Where to draw the fit, as SVG
    #[arg(long, value_name = "FILE", default_value = "gaussian_process.svg")]
    plot: PathBuf,
}

struct Data {
    x: Tensor<f64>,
    y: Tensor<f64>,
}

fn truth(x: &Tensor<f64>) -> Tensor<f64> {
    x.sin() + 0.5 * (2.3 * x).sin()
}

fn observe(rng: &mut Prng) -> Data {
    let x = Tensor::concat([rng.uniform([POINTS], 0.0, 4.0), rng.uniform([POINTS], 6.5, 10.0)], 0);
    Data { y: truth(&x) + NOISE * rng.normal_like(&x), x }
}

/// The covariance of the function's values at each of `a` with those at each of `b`.
fn kernel(settings: &Tensor<f64>, a: &Tensor<f64>, b: &Tensor<f64>) -> Tensor<f64> {
    let [length, signal, _] = settings.chunk(0);
    signal.square() * (-0.5 * ((a.expand_dims(1) - b) / length).square()).exp()
}

/// The Cholesky factor of the observations' covariance, and the observations divided by it.
fn whiten(settings: &Tensor<f64>, Data { x, y }: &Data) -> (Tensor<f64>, Tensor<f64>) {
    let noise = settings.slice(s![2]).square() * Tensor::<f64>::eye(x.size());
    let l = cholesky(&(kernel(settings, x, x) + noise));
    let white = solve_triangular(&l, y, Triangle::Lower);
    (l, white)
}

/// Minus the logarithm of the marginal likelihood.
fn loss(settings: &Tensor<f64>, data: &Data) -> Tensor<f64> {
    let (l, white) = whiten(settings, data);
    (0.5 * white.square() + l.diag().log() + 0.5 * TAU.ln()).sum(..)
}

/// The mean and the standard deviation of the function at `at`.
fn predict(settings: &Tensor<f64>, data: &Data, at: &Tensor<f64>) -> [Tensor<f64>; 2] {
    let (l, white) = whiten(settings, data);
    let weights = solve_triangular(&l, &kernel(settings, &data.x, at), Triangle::Lower);
    let variance = settings.slice(s![1]).square() - weights.square().sum(0);
    [white.matmul(weights), variance.maximum(0.0).sqrt()]
}

/// Fits the logarithms of the settings, which keeps them positive.
fn fit(data: &Data, steps: usize) -> Result<Tensor<f64>> {
    let mut logs = Tensor::<f64>::new(GUESS).log();
    let mut adam = Adam::new(&logs, Schedule::cosine(0.1, 0.0, steps)).betas(0.9, 0.99);
    let step = jit(|logs: &mut Tensor<f64>, adam: &mut Adam<Tensor<f64>>| {
        let (loss, grads) = value_and_grad(|logs| loss(&logs.exp(), data), logs);
        adam.step(logs, &grads);
        loss
    });
    for done in 0..steps {
        let loss = step.try_call(&mut logs, &mut adam)?;
        if done % 40 == 0 {
            println!("step {done}/{steps}: loss {:.3}", loss.item());
        }
    }
    Ok(logs.exp())
}

fn run(options: &Options) -> Result<(Data, Tensor<f64>)> {
    gradix::settings::try_init()?;
    let data = observe(&mut Prng::new(0));
    let settings = fit(&data, 200)?;
    for (name, fitted) in NAMES.iter().zip(settings.to_vec()) {
        println!("{name:>6}: {fitted:.3}");
    }
    let at = Tensor::linspace(-1.0, 11.0, 241);
    let [guess, _] = predict(&Tensor::new(GUESS), &data, &at);
    plot::save(&options.plot, &data, &at, &guess, &predict(&settings, &data, &at))?;
    println!("drew the fit in {}", options.plot.display());
    Ok((data, settings))
}

fn main() {
    if let Err(error) = run(&Options::parse()) {
        eprintln!("error: {error:#}");
        std::process::exit(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fit_finds_the_noise_and_is_unsure_only_in_the_gap() {
        let folder = tempfile::tempdir().unwrap();
        let options = Options { plot: folder.path().join("fit.svg") };
        let (data, settings) = run(&options).unwrap();
        approx::assert_relative_eq!(settings.to_vec()[2], NOISE, max_relative = 0.25);
        assert!(grad(|settings| loss(settings, &data), &settings).abs().max(..).item() < 0.05);

        let at = Tensor::<f64>::new([2.0, 5.25, 8.0]);
        let [mean, deviation] = predict(&settings, &data, &at);
        assert!((mean - truth(&at)).abs().less(3.0 * &deviation).all(..).item());
        assert_eq!(deviation.greater(NOISE).to_vec(), [false, true, false]);
        let svg = std::fs::read_to_string(options.plot).unwrap();
        assert_eq!(svg.matches("<circle").count(), 2 * POINTS + 1); // With the legend's.
    }
}
