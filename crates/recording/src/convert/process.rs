//! A ring's identity.

use ringtap_model::Role;
use ringtap_model::identity::Identity;
use serde_json::{Map, Value};

use crate::{ProcessRow, Text};

impl ProcessRow {
    /// Fills in the columns that never change for a ring.
    pub fn with_identity(self, identity: &Identity) -> Self {
        let known = |text: &str| (!text.is_empty()).then(|| Text::from(text));
        let role = &identity.role;
        Self {
            started_unix_ns: Some(identity.started_unix_ns),
            ring_name: known(&identity.name),
            program: known(&identity.program),
            pid: Some(identity.pid),
            process_host: known(&identity.host),
            labels: Some(Value::from_iter(identity.labels.iter().cloned()).to_string().into()),
            job: known(&role.job),
            run: known(&role.run),
            attempt: role.known_attempt(),
            world_size: role.world_size,
            local_rank: role.local_rank,
            child_of_rank: role.child_of_rank,
            parent_pid: role.parent_pid,
            start_ticks: role.start_ticks,
            pid_namespace: role.pid_namespace,
            launchers: known(&role.launchers),
            ..self
        }
    }

    /// Returns the process's place in its job.
    pub fn role(&self) -> Role {
        let mut role = Role::default();
        role.rank = self.rank;
        role.child_of_rank = self.child_of_rank;
        role.local_rank = self.local_rank;
        role.world_size = self.world_size;
        role.job = text(&self.job);
        role.run = text(&self.run);
        role.attempt = self.attempt.unwrap_or(0);
        role.parent_pid = self.parent_pid;
        role.start_ticks = self.start_ticks;
        role.pid_namespace = self.pid_namespace;
        role.launchers = text(&self.launchers);
        role
    }

    /// Returns the ring's writer, or `None` for one of NIXL's rings. How the writer writes is not recorded.
    pub fn identity(&self) -> Option<Identity> {
        if self.is_nixl {
            return None;
        }
        let labels: Map<String, Value> =
            serde_json::from_str(&text(&self.labels)).unwrap_or_default();
        let label = |(key, value): (String, Value)| Some((key, value.as_str()?.to_owned()));
        let mut identity = Identity::default();
        identity.ring_id = u64::from_str_radix(&self.ring_id, 16).unwrap_or(0);
        identity.started_unix_ns = self.started_unix_ns.unwrap_or(0);
        identity.pid = self.pid.unwrap_or(0);
        identity.name = text(&self.ring_name);
        identity.program = text(&self.program);
        identity.host = text(&self.process_host);
        identity.labels = labels.into_iter().filter_map(label).collect();
        identity.role = self.role();
        Some(identity)
    }
}

fn text(column: &Option<Text>) -> String {
    column.as_deref().unwrap_or_default().into()
}
