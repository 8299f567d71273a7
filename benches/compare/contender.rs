//! gradix's side of the comparison. `run.py` starts it, and describes what it must say.

mod matrices;
#[path = "../workloads/mod.rs"]
#[allow(dead_code, reason = "the driver has its own list of workloads")]
mod workloads;

use std::hint::black_box;
use std::io::stdin;
use std::time::Instant;

use gradix::prelude::*;
use gradix::settings::{Eager, with_eager};
use matrices::Matrices;
use workloads::Workload;

fn main() -> anyhow::Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["save", name, file] => match matrices::parse(name) {
            Some((op, size)) => Ok(gradix::io::save(file, &Matrices::new(op, size))?),
            None => Ok(gradix::io::save(file, &workload(name))?),
        },
        [name, file] => serve(name, file),
        _ => {
            println!("To compare with other libraries: python3 benches/compare/run.py");
            Ok(())
        }
    }
}

fn workload(name: &str) -> Workload {
    Workload::new(match name {
        "call" | "eager" => "small",
        "per_example" => "mlp",
        _ => name,
    })
}

fn serve(name: &str, file: &str) -> anyhow::Result<()> {
    let ones = Tensor::<f32>::ones([4, 4]);
    let add = jit(|a: &Tensor, b: &Tensor| a + b);
    add.call(&ones, &ones).wait();
    let mut orders = stdin().lines();
    println!("ready");
    orders.next();

    let mut step: Box<dyn FnMut() -> Tensor> = if let Some((op, size)) = matrices::parse(name) {
        let mut matrices = with_eager(Eager::Host, || Matrices::new(op, size));
        gradix::io::restore(file, &mut matrices)?;
        Box::new(matrices.step(op))
    } else {
        // The peers only read the file, so the weights that it replaces are drawn without compiling.
        let mut workload = with_eager(Eager::Host, || workload(name));
        gradix::io::restore(file, &mut workload)?;
        match name {
            "call" => Box::new(|| add.call(&ones, &ones)),
            "eager" => Box::new(|| black_box(&ones) + &ones),
            "per_example" => Box::new(per_example(workload)),
            _ => Box::new(workload.trainer()),
        }
    };
    println!("loaded");
    for order in orders {
        let (count, start) = (order?.parse::<usize>()?, Instant::now());
        (1..count).for_each(|_| _ = step().wait());
        let last = step();
        last.wait();
        let seconds = start.elapsed().as_secs_f64();
        println!("{seconds} {}", last.abs().mean(..).item());
    }
    Ok(())
}

/// Computes each example's gradient, and gives the last tensor of them.
fn per_example(workload: Workload) -> impl FnMut() -> Tensor {
    let gradients = jit(|Workload { model, x, labels, .. }: &Workload| {
        vmap(|(x, label)| grad(|model| model.loss(x, label), model), &(x.clone(), labels.clone()))
    });
    move || match gradients.call(&workload) {
        workloads::Model::Dense { mut layers } => layers.remove(1).bias.expect("it has one"),
        _ => unreachable!("the workload is `mlp`"),
    }
}
