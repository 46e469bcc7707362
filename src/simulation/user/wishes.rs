//! What the random user asks for in the policy and in the SidecarUpgrade, and how that changes, a field at a time.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    api::{Promotion, Stage, Steering},
    simulation::nodes::ZONE,
};

/// A pod's own label, for selectors and priorities.
pub const TIER: &str = "tier";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Field {
    Budget,
    Surge,
    Drain,
    Paused,
    Partition,
    Selector,
    Steps,
    Priority,
    Scatter,
    Topology,
    BeforeStop,
    AfterReady,
    /// `pitstop pause` and `pitstop resume`.
    ByHand,
}

/// Each with the percentage of runs that use it. With all of them at once, hardly a pod would move.
const FIELDS: [(Field, u8); 13] = [
    (Field::Budget, 100),
    (Field::Surge, 40),
    (Field::Drain, 50),
    (Field::Paused, 15),
    (Field::Partition, 25),
    (Field::Selector, 15),
    (Field::Steps, 55),
    (Field::Priority, 30),
    (Field::Scatter, 10),
    (Field::Topology, 25),
    (Field::BeforeStop, 25),
    (Field::AfterReady, 30),
    (Field::ByHand, 15),
];

#[derive(Default)]
pub struct Wishes {
    fields: Vec<Field>,
    spec: Value,
    /// One place for each size of step, in their order.
    steps: [Option<Value>; 4],
    steering: Steering,
}

impl Wishes {
    pub fn new(rng: &mut Rng, takes_surge: bool) -> Self {
        let known = FIELDS.iter().filter(|(field, _)| takes_surge || *field != Field::Surge);
        let used = known.filter(|(_, percent)| rng.u8(..100) < *percent);
        let fields = Vec::from_iter(used.map(|(field, _)| *field));
        let spec = json!({"drain": {"seconds": 0}, "updateStrategy": {}, "hooks": {}});
        let mut wishes = Self { fields: fields.clone(), spec, ..Self::default() };
        for field in fields {
            if field == Field::Steps {
                wishes.steps[0] = Some(step(0, rng));
            }
            // A pause mostly arrives in mid-release.
            if field != Field::Paused || rng.u8(..4) == 0 {
                wishes.edit_field(field, rng, None);
            }
        }
        wishes
    }

    /// The annotations and the spec, with `more` in it.
    pub fn manifest(&self, more: Value) -> Value {
        let mut spec = json!({"steps": Vec::from_iter(self.steps.iter().flatten())});
        json_patch::merge(&mut spec, &self.spec);
        json_patch::merge(&mut spec, &more);
        let mut annotations = self.steering.annotations();
        annotations.retain(|_, value| value.is_some());
        json!({"metadata": {"annotations": annotations}, "spec": spec})
    }

    pub fn edit(&mut self, rng: &mut Rng, stage: Option<&Stage>) {
        let has_steps = self.fields.contains(&Field::Steps);
        let field = if has_steps && rng.u8(..3) == 0 {
            Field::Steps
        } else {
            *rng.choice(&self.fields).unwrap()
        };
        self.edit_field(field, rng, stage);
    }

    fn edit_field(&mut self, field: Field, rng: &mut Rng, stage: Option<&Stage>) {
        let tier = json!({"matchLabels": {TIER: rng.usize(..2).to_string()}});
        let hook = |path| json!({"httpGet": {"port": 80, "path": path}});
        let (pointer, value) = match field {
            Field::Budget => {
                ("/updateStrategy/maxUnavailable", pick(rng, json!([1, 1, 2, 3, "50%"])))
            }
            Field::Partition => {
                ("/updateStrategy/partition", pick(rng, json!([0, 1, 2, 3, "50%", "90%"])))
            }
            Field::Drain => (
                "/drain",
                json!({"enabled": rng.bool(), "seconds": ([None, Some(1)][rng.usize(0..=1)])}),
            ),
            Field::Paused => ("/updateStrategy/paused", json!(true)),
            Field::Selector => ("/updateStrategy/selector", tier),
            Field::Priority => {
                let by_weight = json!({"weightPriority": [{"weight": 50, "matchSelector": tier}]});
                let by_number = json!({"orderPriority": [{"orderedKey": TIER}]});
                ("/updateStrategy/priorityStrategy", pick(rng, json!([by_weight, by_number])))
            }
            Field::Scatter => {
                ("/updateStrategy/scatterStrategy", json!([{"key": TIER, "value": "*"}]))
            }
            Field::Topology => (
                "/topology",
                json!({"nodeLabel": ZONE, "order": pick(rng, json!([[], ["2"], ["1", "2"]]))}),
            ),
            Field::BeforeStop => ("/hooks/beforeStop", hook("/drained")),
            Field::AfterReady => ("/hooks/afterReady", hook("/caught-up")),
            Field::Surge => return self.edit_surge(rng),
            Field::Steps => return self.edit_steps(rng),
            Field::ByHand => {
                if self.steering.paused.pop_first().is_none() {
                    self.steering.paused.extend(stage.map(|it| it.name.clone()));
                }
                return;
            }
        };
        // Asking for the same again takes it out.
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        let parent = self.spec.pointer_mut(parent).unwrap().as_object_mut().unwrap();
        if parent.remove(key).as_ref() != Some(&value)
            || matches!(field, Field::Budget | Field::Drain)
        {
            parent.insert(key.into(), value);
        }
    }

    /// The two may not both be 0.
    fn edit_surge(&mut self, rng: &mut Rng) {
        let (surge, unavailable) = rng.choice([(0, 1), (1, 0), (1, 0), (1, 1), (2, 0)]).unwrap();
        self.spec["updateStrategy"]["maxSurge"] = surge.into();
        self.spec["updateStrategy"]["maxUnavailable"] = unavailable.into();
    }

    /// Adds a step, removes one, or changes what one waits for.
    fn edit_steps(&mut self, rng: &mut Rng) {
        let place = rng.usize(..self.steps.len());
        let removes = self.steps[place].is_some() && rng.u8(..4) > 0;
        self.steps[place] = if removes { None } else { Some(step(place, rng)) };
    }

    /// As `pitstop promote`. Returns whether there was a step to pass.
    pub fn promote(&mut self, rng: &mut Rng, stage: &Stage) -> bool {
        if stage.passed as usize >= self.steps.iter().flatten().count() {
            return false;
        }
        let promotion =
            if rng.u8(..8) == 0 { Promotion::Full } else { Promotion::Past(stage.passed + 1) };
        self.steering.promoted = [(stage.name.clone(), promotion)].into();
        true
    }

    /// A resource that is deleted takes its annotations along.
    pub fn forget_steering(&mut self) {
        self.steering = Steering::default();
    }

    pub fn lift_holds(&mut self) {
        self.steering.paused.clear();
        for key in ["paused", "partition", "selector"] {
            self.spec["updateStrategy"].as_object_mut().unwrap().remove(key);
        }
        self.steps = Default::default();
    }
}

fn pick(rng: &mut Rng, choices: Value) -> Value {
    rng.choice(choices.as_array().unwrap()).unwrap().clone()
}

fn step(place: usize, rng: &mut Rng) -> Value {
    let mut step = pick(rng, json!([{"approval": true}, {"approval": true}, {"soak": "3s"}]));
    step["upgrade"] = json!([1, 2, "50%", 4])[place].clone();
    step
}
