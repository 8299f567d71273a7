//! The right-hand column of each table in `docs/phrasebook.md`.

mod numpy;
mod pytorch;
mod tensorflow;
