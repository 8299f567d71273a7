//! Exported files that are damaged, or that lie with their checksums right.

use std::fs::{self, File};
use std::io::{Read, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::*;
use crate::fuzz::mutate::{fuzz, mutate};
use crate::fuzz::{JSON, mutate_safetensors};

/// Loads the stored file with one member edited, and packed again by `method`.
fn repacked(
    member: &str,
    method: CompressionMethod,
    mut edit: impl FnMut(&mut Vec<u8>),
) -> gradix::Result<Score> {
    let mut old = ZipArchive::new(File::open(fixture("version1.gradix")).unwrap()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut new = ZipWriter::new(file.as_file());
    for name in ["manifest.json", "program.mlir", "weights.safetensors"] {
        let mut bytes = Vec::new();
        old.by_name(name).unwrap().read_to_end(&mut bytes).unwrap();
        if name == member {
            edit(&mut bytes);
        }
        new.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        new.write_all(&bytes).unwrap();
    }
    new.finish().unwrap();
    Exported::load(file.path())
}

fn with_manifest(from: &str, to: &str) -> gradix::Result<Score> {
    repacked("manifest.json", CompressionMethod::Stored, |bytes| {
        let text = String::from_utf8_lossy(bytes).into_owned();
        assert!(text.contains(from), "{text} lacks {from}");
        *bytes = text.replacen(from, to, 1).into();
    })
}

fn with_weights(header: &str, data: usize) -> gradix::Result<Score> {
    repacked("weights.safetensors", CompressionMethod::Stored, |bytes| {
        *bytes =
            [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &vec![0; data]].concat();
    })
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let newer = with_manifest(r#"1,"arguments""#, r#"2,"a new idea""#);
    let kind = assert_fails(&["version 2 of the export format", "up to 1", "Upgrade"], newer);
    assert_eq!(kind, ErrorKind::File);
}

#[test]
fn a_signature_is_held_against_the_compiled_program() {
    let score = r#""score","dtype":"f32","shape":[2]"#;
    for (from, to, phrase) in [
        (r#""u8""#, r#""i8""#, "input 4 of the program is u8[3], not i8[3]"),
        (score, r#""score","dtype":"f64","shape":[]"#, "output 1 of the program is f32[2], not"),
        (score, r#""score","dtype":"f32","shape":[18446744073709551615,9]"#, "output 1"),
        (r#","updated":true"#, "", "has 4 outputs, not 3"),
        (r#""state":true"#, r#""state":false"#, "updates an argument that is not state"),
        (r#""u8""#, r#""u7""#, "`manifest.json` is wrong"),
    ] {
        assert_eq!(assert_fails(&[phrase], with_manifest(from, to)), ErrorKind::File);
    }
}

#[test]
fn weights_are_held_against_the_file_and_the_program() {
    let tensor = |name: &str, length: u64| {
        format!(r#"{{"{name}":{{"dtype":"U8","shape":[{length}],"data_offsets":[0,{length}]}}}}"#)
    };
    assert_fails(&["weights.safetensors", "only 8 follow"], with_weights(&tensor("0", 1 << 50), 8));
    assert_fails(&["not named 0, 1, 2"], with_weights(&tensor("99999999999", 8), 8));
    assert_fails(&["has 6 inputs, not 5"], with_weights(&tensor("0", 8), 8));
    assert_fails(&["compressed"], repacked("", CompressionMethod::Deflated, |_| ()));
}

#[test]
fn no_changed_byte_or_cut_gives_a_wrong_value() {
    let (folder, whole) = (tempdir().unwrap(), fs::read(fixture("version1.gradix")).unwrap());
    let path = folder.path().join("damaged");
    let mut refused = 0;
    for place in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[place] ^= 0x80 >> (place % 8);
        fs::write(&path, bytes).unwrap();
        match Score::load(&path) {
            Ok(score) => assert_scores(&score), // Such as a member's date.
            Err(_) => refused += 1,
        }
        if place % 16 == 0 {
            fs::write(&path, &whole[..place]).unwrap();
            assert_eq!(assert_fails(&["cannot load"], Score::load(&path)), ErrorKind::File);
        }
    }
    assert!(refused > whole.len() - 300, "{refused} of {}", whole.len());
}

#[test]
fn other_files_and_bad_places_are_errors() {
    let folder = tempdir().unwrap();
    assert_fails(&["absent", "os error"], Score::load(folder.path().join("absent")));
    assert_fails(&["not a file"], Score::load(folder.path()));
    assert_fails(&["neither an exported program"], Score::load(fixture("jax.safetensors")));
    assert_fails(&["cannot export to", "not a file"], jit(|| ()).export(folder.path()));
}

/// The program is never changed under a right checksum, since the plugin trusts it.
#[test]
fn fuzz_exports() {
    let (folder, whole) = (tempdir().unwrap(), fs::read(fixture("version1.gradix")).unwrap());
    let (path, stored) = (folder.path().join("mutant"), CompressionMethod::Stored);
    fuzz("exports", |rng| {
        let loaded = match rng.u8(..3) {
            0 => repacked("manifest.json", stored, |bytes| mutate(rng, bytes, JSON)),
            1 => repacked("weights.safetensors", stored, |bytes| mutate_safetensors(rng, bytes)),
            _ => {
                // A file that did not start as an archive would be taken for a bare program.
                let mut rest = whole[2..].to_vec();
                mutate(rng, &mut rest, &["PK\x01\x02", "PK\x03\x04", "PK\x05\x06", "PK\x06\x06"]);
                fs::write(&path, [&whole[..2], &rest].concat()).unwrap();
                Score::load(&path).inspect(assert_scores)
            }
        };
        match loaded.and_then(|score| score.try_call(&mut meter(), &input())) {
            Ok((scores, _)) => assert_eq!(scores.to_vec().len(), 2),
            Err(error) => {
                assert!(matches!(error.kind(), ErrorKind::File | ErrorKind::Data), "{error}");
                return false;
            }
        }
        true
    });
}
