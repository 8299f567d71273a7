//! Mutated `einsum` strings and files. Exports, cache entries and IDX are fuzzed beside their tests.

pub mod mutate;

use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use fastrand::Rng;
use gradix::prelude::*;
use gradix::{ErrorKind, io};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use self::mutate::{fuzz, mutate};
use crate::support::caught;

pub const JSON: &[&str] = &[
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "\"",
    "-",
    "null",
    "true",
    "false",
    "1e9",
    "\\u0000",
    "u8",
    "f64",
    "BOOL",
    "U8",
    "F4",
    "F64",
    "shape",
    "updated",
    "__metadata__",
    "gradix_format",
];

const PYTHON: &[&str] = &[
    "(", ")", "[", ",", ":", "'", "\"", "-", "L", ">", "|", "é", "True", "False", "b1", "f2", "u8",
    "O", "'shape':", "'descr':", "0,", "1,",
];

/// Mutates the header, and gives it its new length.
pub fn mutate_safetensors(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let (length, rest) = bytes.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let mut header = header.to_vec();
    mutate(rng, &mut header, JSON);
    *bytes = [&(header.len() as u64).to_le_bytes()[..], &header, data].concat();
}

/// An `.npy` file with 24 bytes of data, under a mutated header of the right length.
fn npy(rng: &mut Rng) -> Vec<u8> {
    let kinds = [("<f4", "2, 3"), (">i2", "2, 3, 2"), ("|b1", "24,"), ("<f8", ""), ("<u4", "0, 5")];
    let ((descr, shape), order) = (rng.choice(kinds).unwrap(), ["True", "False"][rng.usize(..2)]);
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    let (mut header, version) = (header.into_bytes(), rng.u8(1..=3));
    mutate(rng, &mut header, PYTHON);
    let length = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], length, &header, &[7; 24]].concat()
}

fn npz(rng: &mut Rng) -> Vec<u8> {
    let method = rng.choice([CompressionMethod::Stored, CompressionMethod::Deflated]).unwrap();
    let options = SimpleFileOptions::default().compression_method(method).large_file(rng.bool());
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("x.npy", options).unwrap();
    archive.write_all(&npy(rng)).unwrap();
    archive.finish().unwrap().into_inner()
}

fn safetensors(rng: &mut Rng) -> Vec<u8> {
    let header = br#"{"__metadata__":{"gradix_format":"1"},
        "a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},
        "b":{"dtype":"U8","shape":[0,5],"data_offsets":[24,24]}}"#;
    let mut bytes = [&(header.len() as u64).to_le_bytes()[..], header, &[7; 24]].concat();
    mutate_safetensors(rng, &mut bytes);
    bytes
}

#[test]
fn fuzz_tensor_files() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz("tensor files", |rng| {
        let mut bytes = rng.choice([npy, npy, npz, safetensors]).unwrap()(rng);
        if rng.u8(..4) == 0 {
            mutate(rng, &mut bytes, &["PK\x01\x02", "PK\x05\x06", "PK\x06\x06"]);
        }
        std::fs::write(&file, &bytes).unwrap();
        let loaded = io::load(&file);
        match &loaded {
            Err(error) => assert_eq!(error.kind(), ErrorKind::File, "{error}"),
            Ok(tensors) => tensors.values().for_each(|x| {
                assert!(x.size() <= bytes.len() && x.rank() <= 32, "{:?}", x.shape());
                assert_eq!(x.cast::<bool>().to_vec().len(), x.size());
            }),
        }
        loaded.is_ok()
    });
}

/// The labels of a term of `rank` axes. Those under `...` are digits, which end at `9`.
fn labels(term: &str, rank: usize) -> Vec<u8> {
    let spare = (rank + 3).saturating_sub(term.len()).min(10);
    term.replace("...", &"0123456789"[10 - spare..]).into()
}

/// `einsum` by its definition, for a string that fits its operands.
fn by_definition(spec: &str, operands: &[Tensor<i64>]) -> Tensor<i64> {
    let spec: String = spec.split_whitespace().collect();
    let mut sides = spec.split("->");
    let terms = sides.next().unwrap().split(',').zip(operands);
    let terms: Vec<_> = terms.map(|(term, x)| (labels(term, x.rank()), x)).collect();
    let mut lengths = BTreeMap::new();
    for (&label, &length) in terms.iter().flat_map(|(labels, x)| labels.iter().zip(x.shape())) {
        lengths
            .entry(label)
            .and_modify(|n| *n = if *n == 1 { length } else { *n })
            .or_insert(length);
    }
    let spare = lengths.keys().filter(|label| label.is_ascii_digit()).count();
    let is_kept = |l: &u8| l.is_ascii_digit() || spec.matches(char::from(*l)).count() == 1;
    let output = match sides.next() {
        Some(term) => labels(term, term.len() + spare - term.len().min(3)),
        None => lengths.keys().copied().filter(is_kept).collect(),
    };
    let shape: Vec<usize> = output.iter().map(|label| lengths[label]).collect();
    let mut sums = vec![0; shape.iter().product()];
    for mut rest in 0..lengths.values().product() {
        let mut at = BTreeMap::new();
        for (label, length) in &lengths {
            at.insert(label, rest % length);
            rest /= length;
        }
        let place = |labels: &[u8], shape: &[usize]| {
            labels.iter().zip(shape).fold(0, |place, (label, n)| place * n + at[label] % n)
        };
        let factors = terms.iter().map(|(labels, x)| x.to_vec()[place(labels, x.shape())]);
        sums[place(&output, &shape)] += factors.product::<i64>();
    }
    Tensor::from_vec(sums, shape)
}

#[test]
fn fuzz_einsum() {
    let term = |rng: &mut Rng| {
        let mut term: String = (0..rng.usize(..4)).map(|_| rng.char('i'..='l')).collect();
        term.insert_str(rng.usize(..=term.len()), if rng.u8(..4) == 0 { "..." } else { "" });
        term
    };
    let operand = |rng: &mut Rng, term: &str| {
        let rank = term.len() - if term.contains('.') { rng.usize(1..=3) } else { 0 };
        let length = |&label: &u8| match rng.u8(..20) {
            odd @ 0..3 => usize::from(odd.min(1)),
            _ => 2 + usize::from(label % 2),
        };
        let shape: Vec<usize> = labels(term, rank).iter().map(length).collect();
        Tensor::from_vec(
            (0..shape.iter().product()).map(|_: usize| rng.i64(-3..9)).collect(),
            shape,
        )
    };
    fuzz("einsum", |rng| {
        let terms: Vec<_> = (0..rng.usize(1..5)).map(|_| term(rng)).collect();
        let operands: Vec<Tensor<i64>> = terms.iter().map(|term| operand(rng, term)).collect();
        let output = if rng.bool() { format!("->{}", term(rng)) } else { String::new() };
        let mut spec = (terms.join(",") + &output).into_bytes();
        if rng.bool() {
            mutate(rng, &mut spec, &["...", ".", ",", "->", "-", " ", "i", "ij", "J", "é"]);
        }
        let spec = String::from_utf8_lossy(&spec);
        match caught(|| Tensor::einsum(&spec, &operands)) {
            Ok(result) => assert_eq!(result, by_definition(&spec, &operands), "{spec:?}"),
            Err((message, file)) => {
                assert!(
                    message.starts_with("einsum: in ") && file == file!(),
                    "{spec:?}: {message}"
                );
                return false;
            }
        }
        true
    });
}
