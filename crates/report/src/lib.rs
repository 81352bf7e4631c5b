//! The HTML page behind `ringtap report`.
