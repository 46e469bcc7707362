# Generated from src/api by: UPDATE_CRDS=1 cargo test --lib crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: upgradeledgers.pitstop.dev
spec:
  group: pitstop.dev
  names:
    kind: UpgradeLedger
    plural: upgradeledgers
    singular: upgradeledger
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.workload.kind
      name: Kind
      type: string
    - jsonPath: .spec.workload.name
      name: Workload
      type: string
    - jsonPath: .spec.stance
      name: Stance
      type: string
    - jsonPath: .spec.completed
      name: Completed
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Pitstop's own record of one workload's rollout, named by the workload's UID. Do
          not edit it.
        properties:
          spec:
            description: >-
              Every change to a ledger is a compare-and-swap, so a write that a former leader
              sends late spends no budget twice.
            properties:
              awaitsSet:
                description: Since when Pitstop has been trying to create a Recreate Deployment's ReplicaSet.
                nullable: true
                type: string
              balancer:
                description: >-
                  The readiness gate of a load balancer that ignores Ready, remembered for when
                  no pod shows it.
                nullable: true
                type: string
              choice:
                description: What InPlaceIfFaster has decided for the target.
                nullable: true
                properties:
                  replaces:
                    description: A pod is replaced rather than restarted.
                    type: boolean
                  why:
                    description: What the status gives as the reason.
                    type: string
                required:
                - replaces
                - why
                type: object
              completed:
                description: The last revision that every pod ran.
                nullable: true
                type: string
              condemned:
                default: []
                description: >-
                  The pods that could not reach the target in place and are to be replaced, by
                  UID.
                items:
                  type: string
                type: array
              config:
                description: What is known of the ConfigMaps that its pods have copies of.
                properties:
                  followed:
                    description: The ConfigMaps that the copies of pods with no version follow at once.
                    items:
                      type: string
                    type: array
                  hasCopies:
                    description: Some pod has a copy, so the ledger outlives the policy.
                    type: boolean
                  obstacle:
                    description: Why new pods get no copies.
                    nullable: true
                    type: string
                  refusal:
                    description: The latest copy that could not be written.
                    nullable: true
                    properties:
                      at:
                        description: When it was refused.
                        type: string
                      why:
                        description: The API server's words.
                        type: string
                    required:
                    - at
                    - why
                    type: object
                  since:
                    description: When the first of those was applied.
                    nullable: true
                    type: string
                  sources:
                    additionalProperties:
                      properties:
                        digest:
                          description: Of the last content that has been given to a version.
                          type: string
                        edited:
                          description: Since when it has had another.
                          nullable: true
                          type: string
                      required:
                      - digest
                      type: object
                    description: Its ConfigMaps as the user has them, by name.
                    type: object
                  versions:
                    description: The latest templates with their ConfigMaps, the workload's own first.
                    items:
                      properties:
                        configMaps:
                          description: In the order in which the template refers to them.
                          items:
                            properties:
                              digest:
                                description: Of its content.
                                type: string
                              isEdit:
                                description: That content came with no template, so it restarts nothing.
                                type: boolean
                              name:
                                description: The name that the template has for it.
                                type: string
                            required:
                            - digest
                            - name
                            type: object
                          type: array
                        template:
                          description: A digest of the template.
                          type: string
                      required:
                      - configMaps
                      - template
                      type: object
                    type: array
                type: object
              earlier:
                description: Those that were completed before it, newest first.
                items:
                  type: string
                type: array
              generation:
                description: The workload's generation at the last write.
                format: int64
                type: integer
              group:
                description: >-
                  Its group in that line, for while the workload is deleted without its pods and
                  created again.
                nullable: true
                properties:
                  policy:
                    description: The name of the policy that has the workloadOrder.
                    type: string
                  value:
                    description: The value of the workload's label.
                    nullable: true
                    type: string
                required:
                - policy
                type: object
              hasStandbys:
                description: Only its leader was Ready when its pods were last all on one version.
                type: boolean
              history:
                description: The latest releases, oldest first.
                items:
                  description: What became of one release.
                  properties:
                    changed:
                      description: The first ten paths at which its template differs from the one before.
                      items:
                        type: string
                      type: array
                    ended:
                      description: When it came to its outcome.
                      nullable: true
                      type: string
                    hasKeptPods:
                      description: Some pod was changed in place.
                      type: boolean
                    images:
                      additionalProperties:
                        type: string
                      default: {}
                      description: By container.
                      type: object
                    longestDownSeconds:
                      description: >-
                        The longest that a pod took from the start of its turn in place until it was
                        Ready again.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    message:
                      description: Why it was given up.
                      type: string
                    method:
                      description: InPlace, Replaced or Mixed. Absent if there was no pod to change.
                      enum:
                      - InPlace
                      - Replaced
                      - Mixed
                      type: string
                    number:
                      description: >-
                        What `kubectl rollout undo --to-revision` takes for it now. Absent once
                        Kubernetes has pruned it.
                      format: int64
                      nullable: true
                      type: integer
                    outcome:
                      default: Underway
                      description: Underway, Complete, Superseded, Aborted or RolledBack.
                      enum:
                      - Underway
                      - Complete
                      - Superseded
                      - Aborted
                      - RolledBack
                      type: string
                    replacedBecause:
                      description: Why the first pod that was replaced had to be.
                      nullable: true
                      type: string
                    revision:
                      default: ""
                      description: The rollout's name, as in the status.
                      type: string
                    started:
                      default: "1970-01-01T00:00:00Z"
                      description: When Pitstop first saw it.
                      type: string
                    steered:
                      description: Who has promoted, paused, resumed, aborted or retried it.
                      items:
                        properties:
                          at:
                            description: When.
                            type: string
                          by:
                            description: The user, as the API server has named them.
                            type: string
                          command:
                            description: Promoted, Paused, Resumed, Aborted or Retried.
                            enum:
                            - Promoted
                            - Paused
                            - Resumed
                            - Aborted
                            - Retried
                            type: string
                        required:
                        - at
                        - by
                        - command
                        type: object
                      type: array
                    target:
                      description: The ID of the workload's revision.
                      type: string
                  type: object
                type: array
              inLine:
                description: "Under a workloadOrder: the workload is in line to roll out."
                nullable: true
                properties:
                  since:
                    description: It waits some seconds from then, for the other groups' templates.
                    type: string
                  stopped:
                    description: Its release is held or has failed, so it reaches no good pod of a later group.
                    type: boolean
                  urgent:
                    description: It is a rollback, and goes ahead of the others.
                    type: boolean
                required:
                - since
                - stopped
                - urgent
                type: object
              missingSince:
                description: Since when a pod has been missing.
                nullable: true
                type: string
              notices:
                description: What the receivers are to be told.
                properties:
                  due:
                    description: Those that their receivers have yet to take, oldest first.
                    items:
                      properties:
                        at:
                          description: When.
                          type: string
                        cause:
                          description: The status's message.
                          type: string
                        event:
                          description: What has happened.
                          enum:
                          - Started
                          - AwaitingApproval
                          - Blocked
                          - RolledBack
                          - Complete
                          type: string
                        id:
                          description: The same each time that it is sent.
                          type: string
                        images:
                          additionalProperties:
                            type: string
                          description: The release's images, by container.
                          type: object
                        receiver:
                          description: Whom it is for.
                          type: string
                        revision:
                          description: The release's name.
                          type: string
                      required:
                      - at
                      - cause
                      - event
                      - id
                      - images
                      - receiver
                      - revision
                      type: object
                    type: array
                  revision:
                    description: The release that `said` is about.
                    type: string
                  said:
                    additionalProperties:
                      format: uint32
                      minimum: 0.0
                      type: integer
                    description: By event, how far the release had come at its latest notice.
                    type: object
                type: object
              nudges:
                default: []
                description: When to wake the workload's controller.
                items:
                  type: string
                type: array
              previews:
                additionalProperties:
                  description: >-
                    What dry runs showed of the pods that the API server would create from an old
                    revision and from the target.
                  properties:
                    at:
                      default: "1970-01-01T00:00:00Z"
                      description: When the dry runs were made.
                      type: string
                    configMaps:
                      default: []
                      description: Those that the target's containers read.
                      items:
                        description: What Pitstop keeps of a ConfigMap. That is none of its content.
                        properties:
                          created:
                            description: When it was created.
                            nullable: true
                            type: string
                          name:
                            description: Its name.
                            type: string
                          readOnceBy:
                            default: []
                            description: The containers that see no edit of it once they have started.
                            items:
                              type: string
                            type: array
                          state:
                            description: Missing also if it lacks a key that a pod needs to start.
                            enum:
                            - Mutable
                            - Immutable
                            - Missing
                            - Absent
                            - Unread
                            type: string
                          written:
                            description: When it was last written.
                            nullable: true
                            type: string
                        required:
                        - name
                        - state
                        type: object
                      type: array
                    differences:
                      default: []
                      description: How the two pods differ beyond what goes in place, as by an injector's doing.
                      items:
                        type: string
                      type: array
                    message:
                      default: ""
                      description: Why the target's pod was not accepted.
                      type: string
                    new:
                      default: Unknown
                      description: How the target's dry run ended.
                      enum:
                      - Accepted
                      - Refused
                      - Unavailable
                      - Unknown
                      type: string
                    old:
                      default: Unknown
                      description: How the old revision's dry run ended.
                      enum:
                      - Accepted
                      - Refused
                      - Unavailable
                      - Unknown
                      type: string
                    pastQuota:
                      default: false
                      description: >-
                        A quota refused a dry run, but both pods were compared all the same, and it
                        allows one in the other's place.
                      type: boolean
                    pullSecrets:
                      default: []
                      description: The pull secrets of the target's pod.
                      items:
                        type: string
                      type: array
                    qosClass:
                      description: The QoS class of the target's pod.
                      enum:
                      - BestEffort
                      - Burstable
                      - Guaranteed
                      type: string
                    target:
                      default: ""
                      description: The revision that was the target.
                      type: string
                  type: object
                description: >-
                  What a new pod of the target would be, by the old revision that it was compared
                  with.
                type: object
              pulls:
                additionalProperties:
                  properties:
                    digests:
                      additionalProperties:
                        type: string
                      description: By image, its digest on that node, if it has one.
                      type: object
                    failure:
                      description: The last pull, if it failed.
                      nullable: true
                      properties:
                        at:
                          description: When it failed.
                          type: string
                        message:
                          description: The registry's or the API server's error.
                          type: string
                        tried:
                          description: False if the puller could not even run.
                          type: boolean
                      required:
                      - at
                      - message
                      - tried
                      type: object
                    images:
                      description: The images that the node has pulled.
                      items:
                        type: string
                      type: array
                    puller:
                      description: The UID of the puller that reported last.
                      type: string
                  required:
                  - images
                  - puller
                  type: object
                default: {}
                description: What is known of the target's images, by namespace and node.
                type: object
              rights:
                description: Those that the driver has, for the command line to plan by.
                properties:
                  createReplicaSets:
                    default: false
                    description: The chart's value rights.createReplicaSets.
                    type: boolean
                  exec:
                    description: The chart's value rights.exec.
                    type: boolean
                  podConfigMaps:
                    default: false
                    description: The chart's value rights.podConfigMaps.
                    type: boolean
                  rerunInitContainers:
                    default: false
                    description: The chart's value rights.rerunInitContainers.
                    type: boolean
                type: object
              seenEngaged:
                description: When the driver took a Deployment's rollout up.
                nullable: true
                type: string
              servesTogether:
                description: >-
                  Two of its pods have been Ready together, so one that is not Ready is no
                  standby.
                type: boolean
              setback:
                description: Set once in place has failed for the target.
                nullable: true
                properties:
                  failure:
                    description: >-
                      How that new pod has failed. No other pod gets the target then, even once that
                      one is gone.
                    nullable: true
                    type: string
                  replacesAll:
                    default: false
                    description: >-
                      It is not the release's fault, so every old pod is replaced. Until then one new
                      pod is on trial.
                    type: boolean
                  why:
                    default: ""
                    description: What failed in place.
                    type: string
                type: object
              sidecarTurns:
                additionalProperties:
                  properties:
                    pod:
                      description: The pod's name.
                      type: string
                    serial:
                      description: Counts the pod's turns.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    upgrade:
                      description: The name of the SidecarUpgrade.
                      type: string
                  required:
                  - pod
                  - serial
                  - upgrade
                  type: object
                default: {}
                description: The turns that SidecarUpgrades hold in the same budget, by pod UID.
                type: object
              slots:
                additionalProperties:
                  type: string
                default: {}
                description: >-
                  The revision of each ordinal or node that last ran another than the completed
                  one.
                type: object
              stage:
                description: How far the target's steps have come.
                nullable: true
                properties:
                  aborted:
                    description: >-
                      Why the target is given up. The pods then go back to the last completed
                      version, and stay there.
                    nullable: true
                    type: string
                  checks:
                    description: The analysis so far.
                    items:
                      description: The latest run of a check.
                      properties:
                        about:
                          default: ""
                          description: A digest of the check and of the pods that it judged.
                          type: string
                        at:
                          default: "1970-01-01T00:00:00Z"
                          description: When it ran.
                          type: string
                        failures:
                          default: 0
                          description: How often it has failed in this release.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        inconclusiveSince:
                          description: Since when every run has been inconclusive.
                          nullable: true
                          type: string
                        message:
                          default: ""
                          description: What was found, or why nothing was.
                          type: string
                        name:
                          default: ""
                          description: The check's.
                          type: string
                        value:
                          description: The number that the query gave.
                          format: double
                          nullable: true
                          type: number
                        verdict:
                          default: Inconclusive
                          description: Passed, Failed or Inconclusive.
                          enum:
                          - Passed
                          - Failed
                          - Inconclusive
                          type: string
                      type: object
                    type: array
                  digest:
                    description: A digest of its template, without the mark of kubectl rollout restart.
                    nullable: true
                    type: string
                  failedReleases:
                    description: >-
                      The earlier releases that failed, newest first. One that is applied again stays
                      stopped until it is retried.
                    items:
                      properties:
                        aborted:
                          description: Why it was given up, if it was.
                          nullable: true
                          type: string
                        checks:
                          description: The checks that it failed.
                          items:
                            description: The latest run of a check.
                            properties:
                              about:
                                default: ""
                                description: A digest of the check and of the pods that it judged.
                                type: string
                              at:
                                default: "1970-01-01T00:00:00Z"
                                description: When it ran.
                                type: string
                              failures:
                                default: 0
                                description: How often it has failed in this release.
                                format: uint32
                                minimum: 0.0
                                type: integer
                              inconclusiveSince:
                                description: Since when every run has been inconclusive.
                                nullable: true
                                type: string
                              message:
                                default: ""
                                description: What was found, or why nothing was.
                                type: string
                              name:
                                default: ""
                                description: The check's.
                                type: string
                              value:
                                description: The number that the query gave.
                                format: double
                                nullable: true
                                type: number
                              verdict:
                                default: Inconclusive
                                description: Passed, Failed or Inconclusive.
                                enum:
                                - Passed
                                - Failed
                                - Inconclusive
                                type: string
                            type: object
                          type: array
                        digest:
                          default: ""
                          description: A digest of its template, without the mark of kubectl rollout restart.
                          type: string
                      type: object
                    type: array
                  heldSize:
                    description: >-
                      The most pods that there were while a pause, a partition or a step kept one
                      back.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  leaderDoubt:
                    description: Set while Pitstop cannot tell which pod leads.
                    nullable: true
                    properties:
                      since:
                        description: When it arose.
                        type: string
                      why:
                        description: What the pods have answered.
                        type: string
                    required:
                    - since
                    - why
                    type: object
                  leaders:
                    description: The UIDs of the pods that led when they were last asked.
                    items:
                      type: string
                    type: array
                  passed:
                    default: 0
                    description: How many steps are behind it.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  picked:
                    description: >-
                      As things stood when a hold that picks its pods, such as a selector, last kept
                      one back.
                    nullable: true
                    properties:
                      scaledAway:
                        description: Scaling has since removed the pods that it kept.
                        type: boolean
                      selector:
                        description: A digest of the selector.
                        nullable: true
                        type: string
                      size:
                        default: 0
                        description: How many pods there were.
                        format: uint32
                        minimum: 0.0
                        type: integer
                    type: object
                  revision:
                    default: ""
                    description: What pause and promote name. It is new even when an earlier template returns.
                    type: string
                  since:
                    default: "1970-01-01T00:00:00Z"
                    description: When this release began.
                    type: string
                  soak:
                    description: The current step's soak, once that has begun.
                    nullable: true
                    properties:
                      crashed:
                        description: The UID of a pod that has restarted since.
                        nullable: true
                        type: string
                      pods:
                        default: ""
                        description: A digest of the upgraded pods' UIDs.
                        type: string
                      restarts:
                        default: 0
                        description: Their restarts in all, when it began.
                        format: int64
                        type: integer
                      since:
                        default: "1970-01-01T00:00:00Z"
                        description: When it began, or last started over.
                        type: string
                    type: object
                  steps:
                    description: >-
                      The steps that it counts, so that an edit of the list loses none and passes
                      none.
                    items:
                      properties:
                        approval:
                          description: Waits for pitstop promote, after any soak.
                          type: boolean
                        soak:
                          description: How long they must then stay ready, with no restart.
                          nullable: true
                          type: string
                        upgrade:
                          description: "How many pods are upgraded by the end of this step: a count, or a percentage rounded up."
                          nullable: true
                          x-kubernetes-int-or-string: true
                      type: object
                    type: array
                  target:
                    default: ""
                    description: The version that is being released.
                    type: string
                  window:
                    description: "Whether the policy's windows keep a pod back: Held or Passed."
                    enum:
                    - Passed
                    - Held
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              stance:
                description: "Who carries out the rollout: nobody at Rest, Kubernetes when Native, Pitstop when Engaged."
                enum:
                - Rest
                - Native
                - Engaged
                type: string
              standIns:
                additionalProperties:
                  properties:
                    duty:
                      description: >-
                        A stand-in is Leaving in the ledger before it is deleted, so that no driver
                        counts on it any more.
                      enum:
                      - Covering
                      - Leaving
                      type: string
                    pod:
                      description: The pod's name.
                      type: string
                  required:
                  - duty
                  - pod
                  type: object
                description: >-
                  The pods beyond a Deployment's size that cover for those that restart or are
                  replaced, by UID.
                type: object
              standInsWanted:
                description: How many of those there should be, and since when the last one has been awaited.
                nullable: true
                properties:
                  at:
                    default: "1970-01-01T00:00:00Z"
                    description: When they were counted.
                    type: string
                  pods:
                    default: 0
                    description: How many.
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              startTimes:
                description: How long its pods have taken to become Ready, as of the last completed release.
                nullable: true
                properties:
                  firstStart:
                    description: The part of that after its last container had started.
                    type: string
                  newPod:
                    description: From a pod's creation until it was Ready.
                    type: string
                  restart:
                    description: The same part after a restart in place, once there has been one.
                    nullable: true
                    type: string
                required:
                - firstStart
                - newPod
                type: object
              target:
                description: The revision that the stance is about.
                nullable: true
                type: string
              templates:
                default: {}
                description: >-
                  The templates in use, by revision, because Kubernetes may prune them. Only as
                  many as fit.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              turns:
                additionalProperties:
                  description: One pod's share of the budget.
                  properties:
                    owner:
                      description: The pod's controller at the time of the grant.
                      type: string
                    pod:
                      description: The pod's name.
                      type: string
                    replaces:
                      description: The pod is expected to be deleted, so its successor belongs on that revision.
                      type: boolean
                    revision:
                      description: The revision that the pod goes to.
                      type: string
                    serial:
                      description: Counts the pod's turns, so that one that has ended cannot be taken up again.
                      format: uint32
                      minimum: 0.0
                      type: integer
                  required:
                  - owner
                  - pod
                  - replaces
                  - revision
                  - serial
                  type: object
                default: {}
                description: The open turns, by pod UID.
                type: object
              workload:
                description: The workload that this ledger is for.
                properties:
                  kind:
                    description: The workload's kind.
                    type: string
                  name:
                    description: The workload's name.
                    type: string
                required:
                - kind
                - name
                type: object
            required:
            - generation
            - stance
            - workload
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        title: UpgradeLedger
        type: object
    served: true
    storage: true
