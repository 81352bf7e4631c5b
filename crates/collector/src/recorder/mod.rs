//! The recorder, which writes what it reads from rings to a Parquet recording.

mod sampler;
