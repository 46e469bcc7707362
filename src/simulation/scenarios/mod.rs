//! Pitstop's own decisions and timers, each scripted in a few lines.

/// Makes a test of each function for a Deployment, a StatefulSet and a DaemonSet.
macro_rules! for_every_kind {
    ($($name:ident),* $(,)?) => {
        $(for_subjects!($name => deployment: Deployment, stateful_set: StatefulSet, daemon_set: DaemonSet);)*
    };
}

/// Makes a test of each function for every kind of workload, and for a SidecarUpgrade.
macro_rules! for_every_subject {
    ($($name:ident),* $(,)?) => {
        $(for_subjects!($name => deployment: Deployment, stateful_set: StatefulSet, daemon_set: DaemonSet, sidecar: Sidecar);)*
    };
}

macro_rules! for_subjects {
    ($name:ident => $($test:ident: $subject:ident),*) => {
        mod $name {
            $(#[test]
            fn $test() {
                super::$name(crate::simulation::script::Subject::$subject);
            })*
        }
    };
}

mod aborts;
mod admission;
mod analysis;
mod balancers;
mod budgets;
mod changes;
mod configuration;
mod daemon_sets;
mod dead_nodes;
mod deployments;
mod differential;
mod doubts;
mod every_kind;
mod evictions;
mod fallback;
mod history;
mod holds;
mod hooks;
mod if_faster;
mod injection;
mod leaders;
mod manual;
mod new_pods;
mod newer_kubernetes;
mod notices;
mod one_path;
mod overload;
mod phases;
mod recreate;
mod releases;
mod reruns;
mod restarts;
mod rollback_window;
mod selectors;
mod sidecars;
mod stand_ins;
mod stateful_sets;
mod stops;
mod surroundings;
mod turns;
mod unready_pods;
mod values;
mod versions;
mod waits;
mod way_out;
mod windows;
mod workload_order;
