//! The Parquet tables of a recording.
