//! The two eager tiers side by side, which is how the limit between them was chosen; and what new
//! shapes cost.

use std::time::Instant;

use gradix::prelude::*;
use gradix::settings::{self, Eager, with_eager};

type Op = fn(&Tensor) -> Tensor;

const OPS: [(&str, Op); 6] = [
    ("add", |x| x + x),
    ("tanh", Tensor::tanh),
    ("sum", |x| x.sum(-1)),
    ("t", Tensor::t),
    ("softmax", |x| x.softmax(-1)),
    ("matmul", |x| x.matmul(x)),
];

fn microseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e6
}

fn main() {
    settings::set_device(gradix::Device::cpu()); // No other has two tiers.
    settings::set_disk_cache(false);
    let gradient = |length| grad(|x| (x.tanh() * x).sum(..), &Tensor::<f32>::ones([length]));
    let cold = microseconds(|| (1..=200).for_each(|n| _ = gradient(n * 10).wait()));
    println!("gradients for 200 new lengths, 10 to 2000: {:.1} ms\n", cold / 1e3);

    println!("| Side | {} |", OPS.map(|(name, _)| name).join(" | "));
    for side in [32, 64, 128, 256, 512, 1024] {
        let x: Tensor = Prng::new(0).normal([side, side]);
        let cells = OPS.map(|(_, op)| {
            let once = |tier| with_eager(tier, || microseconds(|| _ = op(&x).wait()));
            let turns = [(); 11].map(|()| [Eager::Host, Eager::Xla].map(once));
            let [host, xla] = [0, 1].map(|tier| {
                let mut times = turns.map(|turn| turn[tier]);
                times.sort_by(f64::total_cmp);
                times[times.len() / 2]
            });
            format!("{host:.0} / {xla:.0}")
        });
        println!("| {side} | {} |", cells.join(" | "));
    }
    println!("\nMedian microseconds on the host / in XLA, for a square `f32` matrix.");
}
