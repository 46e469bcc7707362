//! A template's labels and annotations.

use crate::api::marks;

/// Key prefixes that Kubernetes will not change on a pod, or that others keep their books under.
pub const RESERVED: [&str; 9] = [
    "container.apparmor.security.beta.kubernetes.io/",
    "container.seccomp.security.alpha.kubernetes.io/",
    "seccomp.security.alpha.kubernetes.io/",
    "kubernetes.io/config.",
    "controller-revision-hash",
    "pod-template-",
    "pitstop.dev/",
    "reload.pitstop.dev/",
    marks::VALUE_PREFIX,
];

#[derive(Clone, Copy, PartialEq)]
pub enum Map {
    Labels,
    Annotations,
}

impl Map {
    pub fn at(field: &str) -> Option<Self> {
        [Self::Labels, Self::Annotations].into_iter().find(|map| map.path() == field)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Labels => "labels",
            Self::Annotations => "annotations",
        }
    }

    pub fn path(self) -> String {
        format!("metadata.{}", self.name())
    }
}
