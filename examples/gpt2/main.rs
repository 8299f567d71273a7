//! Continues a prompt with a pretrained GPT-2, and streams the text.
//!
//! ```sh
//! cargo run --release --example gpt2 -- --prompt "The meaning of life is" --tokens 40
//! ```

mod hub;
mod load;
mod model;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Error, Result, ensure};
use clap::Parser;
use gradix::prelude::*;
use load::Config;
use tokenizers::Tokenizer;

/// Continues a prompt with a pretrained GPT-2.
#[derive(Parser)]
#[command(name = "gpt2", allow_negative_numbers = true)]
struct Options {
    /// A model on the Hugging Face hub, or a folder with config.json, tokenizer.json and
    /// model.safetensors
    #[arg(long, value_name = "ID_OR_FOLDER", default_value = "distilbert/distilgpt2")]
    model: String,

    /// The text to continue
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "Once upon a time",
        allow_hyphen_values = true
    )]
    prompt: String,

    /// The most tokens to add
    #[arg(long, value_name = "N", default_value_t = 50)]
    tokens: usize,

    /// How freely to sample; 0 always takes the likeliest token
    #[arg(long, value_name = "T", default_value_t = 0.8, value_parser = temperature)]
    temperature: f32,

    /// Decides what is sampled
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn temperature(text: &str) -> Result<f32> {
    let value: f32 = text.parse()?;
    ensure!(value.is_finite() && value >= 0.0, "it must be finite and not negative, such as 0.8");
    Ok(value)
}

fn sample(logits: &Tensor, temperature: f32, rng: &mut Prng) -> Tensor<i32> {
    if temperature < f32::MIN_POSITIVE {
        return logits.argmax(0);
    }
    // With the largest at 0, no temperature can overflow them.
    rng.categorical(&((logits - logits.max(0)) / temperature), 0)
}

fn encode(tokenizer: &Tokenizer, prompt: &str, config: &Config) -> Result<Vec<u32>> {
    let ids = tokenizer.encode(prompt, false).map_err(Error::from_boxed)?.get_ids().to_vec();
    let (length, context) = (ids.len(), config.context);
    ensure!(length > 0, "the tokenizer finds no token in the prompt");
    ensure!(length <= context, "the prompt has {length} tokens, but the context holds {context}");
    let known = ids.iter().all(|&id| (id as usize) < config.vocabulary);
    ensure!(known, "the tokenizer gives tokens that the model lacks");
    Ok(ids)
}

fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    ensure!(!options.prompt.is_empty(), "the prompt is empty; give --prompt some text to continue");
    gradix::settings::try_init()?;
    let file = |name| hub::file(&options.model, name);
    let config = Config::read(&file("config.json")?)?;
    let tokenizer = Tokenizer::from_file(file("tokenizer.json")?).map_err(Error::from_boxed);
    let tokenizer = tokenizer.context("cannot read tokenizer.json")?;
    let prompt = encode(&tokenizer, &options.prompt, &config)?;
    let model = load::model(&file("model.safetensors")?, &config)?;

    let count = options.tokens.min(config.context - prompt.len() + 1);
    if count < options.tokens {
        eprintln!("the context of {} tokens has room for only {count} more", config.context);
    }
    let sample = jit(|logits: &Tensor, rng: &mut Prng| sample(logits, options.temperature, rng));
    let (mut rng, mut ids, mut times) = (Prng::new(options.seed), Vec::new(), Vec::new());
    // A token can end in the middle of a character, which the stream holds back until it is whole.
    let (mut stream, mut shown) = (tokenizer.decode_stream(false), 0);
    write!(out, "{}", options.prompt).and_then(|()| out.flush())?;
    model.generate(&prompt, count, |logits| {
        let id = sample.try_call(logits, &mut rng)?.item().cast_unsigned();
        if Some(u64::from(id)) == config.end {
            return Ok(None);
        }
        if let Some(text) = stream.step(id).map_err(Error::from_boxed)? {
            write!(out, "{text}").and_then(|()| out.flush())?;
            shown += text.len();
        }
        ids.push(id);
        times.push(Instant::now());
        Ok(Some(id))
    })?;
    let text = tokenizer.decode(&ids, false).map_err(Error::from_boxed)?;
    writeln!(out, "{}", text.get(shown..).unwrap_or_default())?;

    // Each of the first two tokens waits for a compile.
    if let [_, second, .., last] = times[..] {
        let rate = (times.len() - 2) as f64 / (last - second).as_secs_f64();
        eprintln!("{} tokens, at {rate:.1} a second after the first two", times.len());
    }
    Ok(())
}

fn main() {
    if let Err(error) = run(&Options::parse(), &mut std::io::stdout()) {
        eprintln!("error: {error:#}");
        std::process::exit(1);
    }
}
