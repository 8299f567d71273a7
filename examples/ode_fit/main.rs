//! Recovers the rates of the Lotka-Volterra equations from noisy counts of prey and predators, by
//! taking gradients through a Runge-Kutta solver. All of it is in `f64`.
//!
//! ```sh
//! cargo run --release --example ode_fit -- --plot fit.svg
//! ```

mod plot;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use gradix::optim::{Adam, Optimizer, Schedule};
use gradix::{nn, prelude::*};

/// The prey's birth rate, the rate at which they are eaten, the predators' death rate and the rate
/// at which they grow by eating; and then the two populations at time 0.
const NAMES: [&str; 6] = ["birth", "predation", "death", "growth", "prey", "predators"];
const TRUTH: [f64; 6] = [1.5, 1.0, 3.0, 1.0, 1.0, 1.0];
const GUESS: [f64; 6] = [1.2, 0.8, 2.5, 1.2, 1.4, 1.4];

/// The solver's steps and their length, and how many of them lie between two counts.
const STEPS: usize = 400;
const DT: f64 = 0.025;
const STRIDE: usize = 10;

/// Fits the Lotka-Volterra equations to noisy counts.
#[derive(Parser)]
#[command(name = "ode_fit")]
struct Options {
    /// Where to draw the fit, as SVG
    #[arg(long, value_name = "FILE", default_value = "ode_fit.svg")]
    plot: PathBuf,
}

/// The two populations at the start of each step, as `[STEPS, 2]`. `scan` compiles the step once.
fn solve(parameters: &Tensor<f64>) -> Tensor<f64> {
    let [birth, predation, death, growth] = parameters.slice(s![..4]).chunk(0);
    let slope = |y: &Tensor<f64>| {
        let [prey, predators] = y.chunk(0);
        y * Tensor::concat([&birth - &predation * predators, &growth * prey - &death], 0)
    };
    let (_, path) = scan(parameters.slice(s![4..]), &Tensor::<i32>::iota(STEPS), |y, _| {
        let k1 = slope(&y);
        let k2 = slope(&(&y + DT / 2.0 * &k1));
        let k3 = slope(&(&y + DT / 2.0 * &k2));
        let k4 = slope(&(&y + DT * &k3));
        (&y + DT / 6.0 * (k1 + 2.0 * (k2 + k3) + k4), y)
    });
    path
}

fn observe(parameters: &Tensor<f64>) -> Tensor<f64> {
    solve(parameters).slice(s![..;STRIDE])
}

/// Fits the logarithms of the parameters, which keeps them positive, to those of the counts.
fn fit(counts: &Tensor<f64>, steps: usize) -> Result<Tensor<f64>> {
    let mut logs = Tensor::<f64>::new(GUESS).log();
    let mut adam = Adam::new(&logs, Schedule::cosine(0.05, 0.0, steps)).betas(0.9, 0.99);
    let step = jit(|logs: &mut Tensor<f64>, adam: &mut Adam<Tensor<f64>>| {
        let loss = |logs: &Tensor<f64>| nn::mse(&observe(&logs.exp()).log(), &counts.log());
        let (loss, grads) = value_and_grad(loss, logs);
        adam.step(logs, &grads);
        loss
    });
    for done in 0..steps {
        let loss = step.try_call(&mut logs, &mut adam)?;
        if done % 100 == 0 {
            println!("step {done}/{steps}: loss {:.5}", loss.item());
        }
    }
    Ok(logs.exp())
}

fn run(options: &Options) -> Result<Vec<f64>> {
    gradix::settings::try_init()?;
    let exact = observe(&Tensor::new(TRUTH));
    let counts = &exact * (0.1 * Prng::new(0).normal_like(&exact)).exp(); // About 10% off.
    let fitted = fit(&counts, 800)?;
    for ((name, truth), fitted) in NAMES.iter().zip(TRUTH).zip(fitted.to_vec()) {
        println!("{name:>9}: {fitted:.3} (truly {truth:.3})");
    }
    plot::save(&options.plot, &counts, &solve(&Tensor::new(GUESS)), &solve(&fitted))?;
    println!("drew the fit in {}", options.plot.display());
    Ok(fitted.to_vec())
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
    fn the_solver_keeps_what_the_equations_conserve() {
        let [birth, predation, death, growth, ..] = TRUTH;
        let [prey, predators] = solve(&Tensor::new(TRUTH)).chunk(1);
        let conserved =
            growth * &prey - death * prey.log() + predation * &predators - birth * predators.log();
        assert!(prey.max(..).item() > 6.0);
        assert!((conserved.max(..) - conserved.min(..)).item() < 1e-5);
    }

    #[test]
    fn the_fit_finds_the_parameters_and_draws_every_count() {
        let folder = tempfile::tempdir().unwrap();
        let options = Options { plot: folder.path().join("fit.svg") };
        let fitted = run(&options).unwrap();
        approx::assert_relative_eq!(fitted[..], TRUTH[..], max_relative = 0.05);
        let svg = std::fs::read_to_string(options.plot).unwrap();
        assert_eq!(svg.matches("<circle").count(), 2 * (STEPS / STRIDE + 1)); // With the legend's.
    }
}
