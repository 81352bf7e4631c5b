//! The events that NIXL writes.

use crate::{Category, Name, name};

/// Each event's category and name, indexed by its code.
pub const EVENTS: &[(Category, Name)] = &[
    (Category::TRANSFER, name!("agent_tx_bytes")),
    (Category::TRANSFER, name!("agent_rx_bytes")),
    (Category::TRANSFER, name!("agent_tx_requests_num")),
    (Category::TRANSFER, name!("agent_rx_requests_num")),
    (Category::MEMORY, name!("agent_memory_registered")),
    (Category::MEMORY, name!("agent_memory_deregistered")),
    (Category::PERFORMANCE, name!("agent_xfer_time")),
    (Category::PERFORMANCE, name!("agent_xfer_post_time")),
    (Category::ERROR, name!("agent_err_not_posted")),
    (Category::ERROR, name!("agent_err_invalid_param")),
    (Category::ERROR, name!("agent_err_backend")),
    (Category::ERROR, name!("agent_err_not_found")),
    (Category::ERROR, name!("agent_err_mismatch")),
    (Category::ERROR, name!("agent_err_not_allowed")),
    (Category::ERROR, name!("agent_err_repost_active")),
    (Category::ERROR, name!("agent_err_unknown")),
    (Category::ERROR, name!("agent_err_not_supported")),
    (Category::ERROR, name!("agent_err_remote_disconnect")),
    (Category::ERROR, name!("agent_err_canceled")),
    (Category::ERROR, name!("agent_err_no_telemetry")),
    (Category::SYSTEM, name!("agent_telemetry_events_dropped")),
];

/// How many of [`EVENTS`] NIXL had before version 4 of its rings.
pub const EVENTS_BEFORE_V4: usize = 20;

static_assertions::const_assert_eq!(EVENTS.len(), 21);
