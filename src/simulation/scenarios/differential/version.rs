//! A template together with its configuration, and what its containers do.

use serde_json::{Value, json};

use super::story::{Chapter, Config, Hindrance, Release, Setup};
use crate::{
    simulation::script::{CHECKSUM, Conduct, and},
    template::RESTARTED_AT,
    view::{Container, Pod},
};

/// The name of the ConfigMap or the Secret.
pub const CONFIG: &str = "web";

#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    pub image: String,
    pub migration: Option<String>,
    pub config: Option<String>,
    pub level: usize,
    pub args: Vec<String>,
    /// The request, in thousandths of a core.
    pub cpu: usize,
    /// The limit, in MiB.
    pub memory: usize,
    pub account: String,
    pub restarted_at: Option<usize>,
}

/// The names of images and the values of configuration are `WORD-CHAPTER`.
fn word(name: &str) -> &str {
    name.split(['-', ':', '@']).next().unwrap()
}

pub fn chapter_of(name: &str) -> usize {
    name.split_once('-').map_or(0, |(_, number)| number.parse().unwrap())
}

pub fn is_bad(name: &str) -> bool {
    ["crash", "typo", "mute"].contains(&word(name))
}

pub fn fails_only_in_place(image: &str) -> bool {
    word(image) == "fussy"
}

pub fn is_one_way(migration: &str) -> bool {
    word(migration) == "oneway"
}

pub fn conduct(_: &Pod, container: &Container) -> Conduct {
    match word(&container.image) {
        "slow" => Conduct::Takes(200),
        "mute" => Conduct::KeepsStarting,
        "fussy" if container.state.restarts > 0 => Conduct::Crashes,
        _ => Conduct::Takes(3),
    }
}

impl Version {
    pub fn first(setup: &Setup) -> Self {
        Self {
            image: "good-0".into(),
            migration: setup.has_init.then(|| "schema-0".into()),
            config: setup.config.map(|_| "good-0".into()),
            level: 0,
            args: Vec::new(),
            cpu: 100,
            memory: 512,
            account: "default".into(),
            restarted_at: None,
        }
    }

    pub fn is_bad(&self) -> bool {
        [&self.image].into_iter().chain(&self.migration).chain(&self.config).any(|it| is_bad(it))
    }

    /// It starts within seconds, in any pod.
    pub fn is_plain(&self) -> bool {
        !self.is_bad() && word(&self.image) == "good"
    }

    /// This one, with the changes of the chapter of that number.
    pub fn after(&self, chapter: &Chapter, number: usize) -> Self {
        let (mut next, named) = (self.clone(), |word: &str| format!("{word}-{number}"));
        if chapter.with_config {
            next.config = Some(named("good"));
        }
        if chapter.with_migration {
            next.migration = Some(named("schema"));
        }
        // The one that fails only in place would crash at any later restart too.
        if fails_only_in_place(&next.image) {
            next.image = named("good");
        }
        match chapter.release {
            Release::Good => next.image = named("good"),
            Release::Slow => next.image = named("slow"),
            Release::Crashing => next.image = "crash".into(),
            Release::NeverReady => next.image = named("mute"),
            Release::Misspelt => next.image = "typo".into(),
            Release::OnlyInNewPods => next.image = named("fussy"),
            Release::GoodWithArgs => (next.image, next.args) = (named("good"), vec![named("arg")]),
            Release::NewConfig => next.config = Some(named("good")),
            Release::CrashingConfig => next.config = Some(named("crash")),
            Release::NewValue => next.level = number,
            Release::LowerLimit => next.memory -= 64,
            Release::LowerRequest => next.cpu -= 10,
            Release::CrashingMigration => {
                (next.image, next.migration) = (named("good"), Some("crash".into()))
            }
            Release::OneWayMigration => {
                (next.image, next.migration) = ("crash".into(), Some(named("oneway")))
            }
            Release::Undo => unreachable!("an undo makes no version"),
        }
        match chapter.hindrance {
            Some(Hindrance::ServiceAccountIsGone) => next.account = named("account"),
            Some(Hindrance::CpuQuotaIsTight) => next.cpu -= 20,
            _ => {}
        }
        next
    }

    /// The pod template, but for its labels.
    pub fn template(&self, setup: &Setup) -> Value {
        let mut shared = json!({});
        if let Some(config) = setup.config {
            let source = if config == Config::Secret { "secretRef" } else { "configMapRef" };
            shared["envFrom"] = json!([{source: {"name": CONFIG}}]);
        }
        if setup.has_init {
            shared["volumeMounts"] = json!([{"name": "files", "mountPath": "/files"}]);
        }
        let app = json!({
            "name": "app",
            "image": self.image,
            "imagePullPolicy": if setup.pulls_always { "Always" } else { "IfNotPresent" },
            "args": self.args,
            "env": [{"name": "LEVEL", "value": self.level.to_string()}],
            "resources": {"requests": {"cpu": format!("{}m", self.cpu), "memory": "64Mi"}, "limits": self.limits()},
            "readinessProbe": {"httpGet": {"port": 8080}},
        });
        let init = self.migration.as_ref().map(|image| {
            [and(
                shared.clone(),
                json!({"name": "migrate", "image": image, "imagePullPolicy": "IfNotPresent"}),
            )]
        });
        json!({
            "metadata": {"annotations": {CHECKSUM: self.config, RESTARTED_AT: self.restarted_at.map(|it| it.to_string())}},
            "spec": {
                "serviceAccountName": self.account,
                "containers": [and(shared, app)],
                "initContainers": init,
                "volumes": setup.has_init.then(|| json!([{"name": "files", "emptyDir": {}}])),
            },
        })
    }

    pub fn limits(&self) -> Value {
        json!({"memory": format!("{}Mi", self.memory)})
    }
}
