//! The kinds of workload: Kubernetes' own, OpenKruise's, and those that the operator of Pitstop lists.

use std::{fmt, str::FromStr, sync::OnceLock};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Deployment,
    StatefulSet,
    DaemonSet,
    /// Its own controller changes the pods. Pitstop only validates it and holds it.
    Custom(&'static CustomKind),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CustomKind {
    /// Such as `CloneSet.apps.kruise.io`.
    qualified: &'static str,
    plural: &'static str,
    /// The preferred one first.
    api_versions: &'static [&'static str],
    shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Shape {
    CloneSet,
    AdvancedStatefulSet,
    AdvancedDaemonSet,
    SidecarSet,
    /// Any other kind that is shaped like a StatefulSet.
    Listed,
}

const fn kruise(qualified: &'static str, plural: &'static str, shape: Shape) -> CustomKind {
    let api_versions = &["apps.kruise.io/v1beta1", "apps.kruise.io/v1alpha1"];
    CustomKind { qualified, plural, api_versions, shape }
}

static KRUISE: [CustomKind; 4] = [
    kruise("CloneSet.apps.kruise.io", "clonesets", Shape::CloneSet),
    kruise("StatefulSet.apps.kruise.io", "statefulsets", Shape::AdvancedStatefulSet),
    kruise("DaemonSet.apps.kruise.io", "daemonsets", Shape::AdvancedDaemonSet),
    kruise("SidecarSet.apps.kruise.io", "sidecarsets", Shape::SidecarSet),
];

static LISTED: OnceLock<Vec<CustomKind>> = OnceLock::new();

impl CustomKind {
    /// Takes effect once, before any object is read.
    pub fn list(kinds: Vec<Self>) {
        LISTED.get_or_init(|| kinds);
    }
}

/// `GROUP/VERSION/KIND/RESOURCE`. It comes from the command line, and lasts as long as the process.
impl FromStr for CustomKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_word = |part: &str| {
            !part.is_empty()
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
        };
        match text.split('/').collect::<Vec<_>>()[..] {
            ["apps.kruise.io", ..] => Err("OpenKruise's kinds are built in".into()),
            [group, version, kind, plural]
                if group.contains('.')
                    && !kind.contains('.')
                    && [group, version, kind, plural].into_iter().all(is_word) =>
            {
                Ok(Self {
                    qualified: format!("{kind}.{group}").leak(),
                    plural: plural.to_owned().leak(),
                    api_versions: vec![&*format!("{group}/{version}").leak()].leak(),
                    shape: Shape::Listed,
                })
            }
            _ => {
                Err("expected GROUP/VERSION/KIND/RESOURCE, as in example.com/v1/Database/databases"
                    .into())
            }
        }
    }
}

impl Kind {
    pub const NATIVE: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet];

    pub fn custom() -> impl Iterator<Item = Self> {
        KRUISE.iter().chain(LISTED.get().into_iter().flatten()).map(Self::Custom)
    }

    fn all() -> impl Iterator<Item = Self> {
        Self::NATIVE.into_iter().chain(Self::custom())
    }

    /// A custom kind's has its API group, since that may have a StatefulSet too.
    pub fn name(self) -> &'static str {
        match self {
            Self::Deployment => "Deployment",
            Self::StatefulSet => "StatefulSet",
            Self::DaemonSet => "DaemonSet",
            Self::Custom(kind) => kind.qualified,
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name() == name)
    }

    /// As in a manifest's `kind`.
    pub fn short_name(self) -> &'static str {
        self.name().split('.').next().unwrap_or_default()
    }

    pub fn of(api_version: &str, short_name: &str) -> Option<Self> {
        Self::all()
            .find(|it| it.short_name() == short_name && it.api_versions().contains(&api_version))
    }

    pub fn api_versions(self) -> &'static [&'static str] {
        if let Self::Custom(kind) = self { kind.api_versions } else { &["apps/v1"] }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Deployment => "deployments",
            Self::StatefulSet => "statefulsets",
            Self::DaemonSet => "daemonsets",
            Self::Custom(kind) => kind.plural,
        }
    }

    pub fn shape(self) -> Option<Shape> {
        if let Self::Custom(kind) = self { Some(kind.shape) } else { None }
    }

    pub fn is_native(self) -> bool {
        self.shape().is_none()
    }

    /// A SidecarSet is cluster-scoped and owns no pod, so no policy can name it.
    pub fn owns_pods(self) -> bool {
        self.shape() != Some(Shape::SidecarSet)
    }

    pub fn runs_per_node(self) -> bool {
        self == Self::DaemonSet || self.shape() == Some(Shape::AdvancedDaemonSet)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadKey {
    pub namespace: String,
    pub kind: Kind,
    pub name: String,
}

impl WorkloadKey {
    pub fn new(namespace: &str, kind: &str, name: &str) -> Option<Self> {
        Some(Self { namespace: namespace.into(), kind: Kind::named(kind)?, name: name.into() })
    }
}

impl fmt::Display for WorkloadKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind.short_name(), self.name)
    }
}
