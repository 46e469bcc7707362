//! What a seed draws: a workload, a policy and what the user does.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::lab::{Kind, and, container};

/// It reports what it has found as it starts. The image `crash` and the greeting `crash` end it at once.
const APP: &str = r#"read -r image </www/index.html
case "$image $GREETING" in *crash*) exit 7;; esac
limit=`cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null`
echo "$image value=$VALUE $0 limit=$limit config=$GREETING,`cat /config/GREETING`,`cat /greeting` init=`cat /data/made 2>/dev/null`"
trap exit TERM; httpd -f -p 8080 -h /www & wait"#;
const INIT: &str = r#"echo "`cat /www/index.html`,$VALUE,$GREETING" >/data/made"#;
pub const CRASH_CODE: i32 = 7;

#[derive(Debug)]
pub struct Story {
    pub kind: Kind,
    pub replicas: usize,
    pub init: Init,
    pub policy: Value,
    /// Only pods that are created under the policy are prepared for new values.
    pub is_policy_first: bool,
    pub events: Vec<(Event, Pace)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Init {
    None,
    Plain,
    ReadsConfiguration,
}

#[derive(Clone, Debug)]
pub enum Event {
    Release(Version),
    /// A release that crashes, and the one that follows once it has.
    Crash {
        bad: Version,
        then: Version,
    },
    Evict,
    Scale(usize),
}

/// When the next event comes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    AtRest,
    /// Once a pod has the template.
    Midway,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    image: &'static str,
    init_image: &'static str,
    pub greeting: String,
    value: usize,
    argument: usize,
    memory: usize,
}

impl Version {
    pub fn first() -> Self {
        Self {
            image: "v1",
            init_image: "v1",
            greeting: "g0".into(),
            value: 0,
            argument: 0,
            memory: 64,
        }
    }

    /// A greeting never comes back, or Kubernetes alone could keep a pod that had started on another.
    fn next(&self, number: usize, init: Init, rng: &mut Rng) -> Self {
        let mut next = self.clone();
        for _ in 0..rng.usize(1..=2) {
            match rng.u8(..9) {
                0 | 1 => next.image = other_image(self.image, rng),
                2 if init != Init::None => next.init_image = other_image(self.init_image, rng),
                2..=5 => next.greeting = format!("g{number}"),
                6 => next.value = number,
                7 => next.argument = number,
                _ => next.memory = 64 + 8 * number,
            }
        }
        next
    }
}

fn other_image(than: &str, rng: &mut Rng) -> &'static str {
    rng.choice(Vec::from_iter(["v1", "v2", "v3"].into_iter().filter(|it| *it != than))).unwrap()
}

impl Story {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let kind = rng
            .choice([Kind::Deployment, Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet])
            .unwrap();
        let init =
            rng.choice([Init::None, Init::None, Init::Plain, Init::ReadsConfiguration]).unwrap();
        let (replicas, policy, is_policy_first) = (rng.usize(1..=3), policy(rng), rng.u8(..4) > 0);
        let (mut version, mut events) = (Version::first(), Vec::<(Event, Pace)>::new());
        for number in 1..=rng.usize(2..=3) {
            let event = match rng.u8(..if number == 1 { 6 } else { 8 }) {
                0..4 => {
                    version = version.next(number, init, rng);
                    Event::Release(version.clone())
                }
                4 | 5 => {
                    let mut bad = version.clone();
                    if rng.u8(..3) == 0 {
                        bad.greeting = "crash".into();
                    } else {
                        bad.image = "crash";
                    }
                    if rng.bool() {
                        version = version.next(number, init, rng);
                    }
                    // A pod that started meanwhile on the old template would meet the bad configuration.
                    events.last_mut().into_iter().for_each(|it| it.1 = Pace::AtRest);
                    Event::Crash { bad, then: version.clone() }
                }
                6 if kind != Kind::DaemonSet => Event::Scale(rng.usize(1..=4)),
                _ => Event::Evict,
            };
            let is_release = matches!(event, Event::Release(_));
            events
                .push((event, if is_release && rng.bool() { Pace::Midway } else { Pace::AtRest }));
        }
        events.last_mut().unwrap().1 = Pace::AtRest;
        Self { kind, replicas, init, policy, is_policy_first, events }
    }

    /// The images are the registry's, since a restart needs a digest.
    pub fn manifest(&self, version: &Version, replicas: usize) -> Value {
        let image = |tag| format!("localhost:5000/app:{tag}");
        let value = json!([{"name": "VALUE", "value": version.value.to_string()}]);
        let (configuration, data) = (
            json!([{"configMapRef": {"name": "web"}}]),
            json!({"name": "data", "mountPath": "/data"}),
        );
        let app = json!({
            "command": ["sh", "-c", APP],
            "args": [format!("--argument={}", version.argument)],
            "env": value,
            "envFrom": configuration,
            "resources": {"requests": {"memory": "16Mi"}, "limits": {"memory": format!("{}Mi", version.memory)}},
            "volumeMounts": [data, {"name": "config", "mountPath": "/config"}, {"name": "config", "mountPath": "/greeting", "subPath": "GREETING"}],
        });
        let init = json!({"name": "init", "image": image(version.init_image), "command": ["sh", "-c", INIT], "env": value, "volumeMounts": [data]});
        let inits = match self.init {
            Init::None => vec![],
            Init::Plain => vec![init],
            Init::ReadsConfiguration => vec![and(init, json!({"envFrom": configuration}))],
        };
        let pod = json!({
            "initContainers": inits,
            "containers": [and(container("app", &image(version.image)), app)],
            "volumes": [{"name": "data", "emptyDir": {}}, {"name": "config", "configMap": {"name": "web"}}],
            "automountServiceAccountToken": false,
        });
        self.kind.manifest(json!({
            "replicas": (self.kind != Kind::DaemonSet).then_some(replicas),
            // In order, Kubernetes alone never gets past a pod that crashes.
            "podManagementPolicy": (self.kind == Kind::StatefulSet).then_some("Parallel"),
            "template": {"metadata": {"annotations": {"checksum/config": version.greeting}}, "spec": pod},
        }))
    }
}

fn policy(rng: &mut Rng) -> Value {
    let mut policy = json!({});
    if rng.u8(..5) == 0 {
        return policy;
    }
    let values = |field| json!({"containers": ["*"], "initContainers": ["*"], "field": field, "treatAs": "Restart"});
    let mut rules = vec![
        json!({"field": "metadata.annotations", "prefixes": ["checksum/"], "treatAs": "Restart"}),
        json!({"initContainers": ["init"], "treatAs": "Rerun"}),
        values("env"),
        values("args"),
    ];
    rules.retain(|_| rng.u8(..5) > 0);
    policy["changeRules"] = rules.into();
    if rng.bool() {
        policy["updateStrategy"] = json!({"maxUnavailable": 1});
    }
    match rng.u8(..4) {
        0 => policy["steps"] = json!([{"upgrade": 1, "approval": true}]),
        1 => policy["steps"] = json!([{"upgrade": 1, "soak": "2s"}]),
        _ => {}
    }
    if rng.u8(..3) == 0 {
        policy["onFailure"] = "Rollback".into();
    }
    policy
}
