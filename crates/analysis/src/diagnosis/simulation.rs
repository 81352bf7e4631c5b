//! Simulated jobs.
