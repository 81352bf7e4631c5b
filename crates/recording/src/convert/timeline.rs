//! Threads' activities, executions on devices, and groups.

use std::sync::Arc;

use ringtap_model::collectives::{Collective, Group, Parties};
use ringtap_model::devices::{DeviceExecution, Direction, LaunchState, Operation};
use ringtap_model::timeline::{Activity, ActivityKind, Thread};

use crate::{GroupRow, Text, TimelineRow};

/// The `kind` of a [`TimelineRow`] that is an execution on a device.
pub const DEVICE_EXECUTION: &str = "device_execution";

impl TimelineRow {
    /// Fills in the row from a thread's activity.
    pub fn with_activity(self, activity: &Activity) -> Self {
        let collective = activity.collective.as_deref();
        let parties = |collective: &Collective| match collective.parties {
            Parties::All => "all",
            Parties::SendTo(_) => "send",
            _ => "receive",
        };
        Self {
            kind: activity.kind.name().into(),
            name: activity.name.clone(),
            thread_id: activity.thread.id,
            thread_name: activity.thread.name.clone(),
            start_unix_ns: Some(activity.start_unix_ns),
            duration_ns: activity.duration_ns,
            status: activity.status().into(),
            value: activity.value,
            bytes: collective.map(|it| it.bytes),
            group_name: collective.map(|it| it.group.name.as_str().into()),
            group_generation: collective.map(|it| it.group.generation),
            sequence: collective.map(|it| it.sequence),
            parties: collective.map(|it| parties(it).into()),
            peer: collective.and_then(|it| it.parties.peer()),
            ..self
        }
    }

    /// Returns the thread's activity, or `None` if the row is of another kind. For a collective, `group`
    /// returns the group that has a name and a generation.
    pub fn activity(&self, group: impl FnOnce(&str, u32) -> Arc<Group>) -> Option<Activity> {
        use ActivityKind::{Execution, Mark, Span, Value};
        let kinds = [Execution, ActivityKind::Collective, Value, Mark, Span];
        let mut activity = Activity::default();
        activity.kind = kinds.into_iter().find(|kind| kind.name() == &*self.kind)?;
        activity.name = self.name.clone();
        activity.thread = self.thread();
        activity.start_unix_ns = self.start_unix_ns?;
        activity.duration_ns = self.duration_ns;
        activity.is_open = &*self.status == "open";
        activity.failed = &*self.status == "failed";
        activity.value = self.value;
        if activity.kind == ActivityKind::Collective {
            let mut collective = Collective::default();
            collective.group = group(self.group_name.as_deref()?, self.group_generation?);
            collective.sequence = self.sequence?;
            collective.parties = match (self.parties.as_deref()?, self.peer) {
                ("send", Some(peer)) => Parties::SendTo(peer),
                ("receive", Some(peer)) => Parties::ReceiveFrom(peer),
                ("receive", None) => Parties::ReceiveFromAny,
                _ => Parties::All,
            };
            collective.bytes = self.bytes.unwrap_or(0);
            collective.is_unobserved = &*self.status == "unobserved";
            activity.collective = Some(Box::new(collective));
        }
        Some(activity)
    }

    /// Fills in the row from an execution on a device.
    pub fn with_device_execution(self, device: Text, execution: &DeviceExecution) -> Self {
        let operation = execution.operation;
        Self {
            kind: DEVICE_EXECUTION.into(),
            name: execution.name.clone(),
            thread_id: execution.thread.id,
            thread_name: execution.thread.name.clone(),
            start_unix_ns: execution.start_unix_ns,
            duration_ns: execution.duration_ns,
            status: execution.state.name().into(),
            bytes: (operation != Operation::Kernel).then_some(execution.bytes),
            device: Some(device),
            stream: Some(execution.stream),
            operation: Some(operation.name().into()),
            direction: operation.direction().map(|direction| direction.name().into()),
            launched_unix_ns: Some(execution.launched_unix_ns),
            ..self
        }
    }

    /// Returns the execution on the row's device, or `None` if the row is of another kind.
    pub fn device_execution(&self) -> Option<DeviceExecution> {
        use LaunchState::{Failed, Launched, Running, Succeeded, Unobserved};
        if &*self.kind != DEVICE_EXECUTION {
            return None;
        }
        let states = [Succeeded, Launched, Running, Failed, Unobserved];
        let is_direction = |it: &&Direction| Some(it.name()) == self.direction.as_deref();
        let mut execution = DeviceExecution::default();
        execution.name = self.name.clone();
        execution.operation = match Direction::ALL.iter().find(is_direction) {
            Some(&direction) => Operation::Copy(direction),
            None if self.operation.as_deref() == Some(Operation::Fill.name()) => Operation::Fill,
            None => Operation::Kernel,
        };
        execution.bytes = self.bytes.unwrap_or(0);
        execution.stream = self.stream?;
        execution.state = states.into_iter().find(|state| state.name() == &*self.status)?;
        execution.thread = self.thread();
        execution.launched_unix_ns = self.launched_unix_ns?;
        execution.start_unix_ns = self.start_unix_ns;
        execution.duration_ns = self.duration_ns;
        Some(execution)
    }

    fn thread(&self) -> Thread {
        Thread::new(self.thread_id, self.thread_name.clone())
    }
}

impl GroupRow {
    /// Fills in the columns that describe the group.
    pub fn with_group(self, group: &Group) -> Self {
        Self {
            group_name: group.name.as_str().into(),
            group_generation: group.generation,
            rank_in_group: group.rank,
            size: group.size,
            members: group.members.clone(),
            last_sequence: group.last_sequence,
            ..self
        }
    }

    /// Returns the group as it was at the interval's end.
    pub fn group(&self) -> Group {
        let mut group = Group::default();
        group.name = self.group_name.to_string();
        group.generation = self.group_generation;
        group.rank = self.rank_in_group;
        group.size = self.size;
        group.members = self.members.clone();
        group.last_sequence = self.last_sequence;
        group
    }
}
