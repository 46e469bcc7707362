# Generated from src/api by: UPDATE_CRDS=1 cargo test --lib crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: upgradepolicies.pitstop.dev
spec:
  group: pitstop.dev
  names:
    categories:
    - pitstop
    kind: UpgradePolicy
    plural: upgradepolicies
    singular: upgradepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetRef.kind
      name: Kind
      type: string
    - jsonPath: .spec.targetRef.name
      name: Target
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.pods
      name: Pods
      type: integer
    - jsonPath: .status.updated
      name: Updated
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Has the pods of a workload upgraded in place, in order and within a budget.
        properties:
          spec:
            description: How the pods of a workload are upgraded.
            properties:
              analysis:
                description: Checks that judge the upgraded pods at each step.
                properties:
                  checks:
                    description: A step ends only once each of these has passed.
                    items:
                      properties:
                        max:
                          description: The highest number that passes.
                          format: double
                          nullable: true
                          type: number
                        min:
                          description: The lowest number that passes.
                          format: double
                          nullable: true
                          type: number
                        name:
                          description: What the status calls it.
                          type: string
                        provider:
                          description: One of the chart's analysis.providers.
                          type: string
                        query:
                          description: "For a Prometheus provider: a query for one number. It can use $namespace, $workload, $upgraded, $baseline and $window."
                          nullable: true
                          type: string
                      type: object
                    type: array
                  failureLimit:
                    description: How often one check may fail in a release. 0 by default.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  inconclusiveAfter:
                    description: >-
                      How long a check may stay inconclusive before the rollout is Blocked. It goes
                      on asking. 15m by default.
                    nullable: true
                    type: string
                  interval:
                    description: >-
                      How often each check runs, and how long after a step's pods are upgraded it
                      first does. 30s by default.
                    nullable: true
                    type: string
                type: object
              changeRules:
                description: >-
                  Moves template differences between classes. The first rule that covers a
                  difference decides.
                items:
                  description: Says how to treat the differences in one part of the pod template.
                  properties:
                    containers:
                      description: The containers that the rule covers; * is all of them.
                      items:
                        type: string
                      type: array
                    field:
                      description: |-
                        A dotted path: in each of those containers (env), or with none named in the template (metadata.labels).
                        A Rerun rule has none.
                      type: string
                    initContainers:
                      description: The init containers and native sidecars that the rule covers; * is all of them.
                      items:
                        type: string
                      type: array
                    names:
                      description: Narrows a list or a map to the entries with these names.
                      items:
                        type: string
                      type: array
                    only:
                      description: Narrows the rule to one kind of difference.
                      enum:
                      - Reordered
                      - Removed
                      - EmptyOrAbsent
                      type: string
                    prefixes:
                      description: Narrows a list or a map to the entries whose names start like this.
                      items:
                        type: string
                      type: array
                    reload:
                      description: How the new value reaches a running pod. Required with treatAs Reload.
                      nullable: true
                      properties:
                        http:
                          description: Also sends the value to the pod, as the body of a request.
                          nullable: true
                          properties:
                            method:
                              description: POST by default.
                              enum:
                              - POST
                              - PUT
                              type: string
                            path:
                              description: Starts with a slash.
                              type: string
                            port:
                              description: The name or number of a port that the container declares.
                              nullable: true
                              x-kubernetes-int-or-string: true
                          type: object
                        name:
                          description: The value goes to the pod annotation reload.pitstop.dev/NAME.
                          type: string
                      type: object
                    restart:
                      description: With treatAs Restart for annotations, which containers restart.
                      nullable: true
                      properties:
                        containers:
                          description: Containers and native sidecars, by name. By default every regular container.
                          items:
                            type: string
                          type: array
                      type: object
                    treatAs:
                      description: |-
                        Required. Silent (only new pods get it), Recreate, InPlace (labels and annotations), Restart (annotations, env, command
                        and args), Rerun (named init containers) or Reload (command, args or env).
                      enum:
                      - Silent
                      - InPlace
                      - Reload
                      - Restart
                      - Rerun
                      - Recreate
                      type: string
                    when:
                      description: Applies the rule only where this holds both before and after the change.
                      nullable: true
                      properties:
                        equals:
                          description: The value that it must have, both before and after.
                          type: string
                        field:
                          description: >-
                            A dotted path from the same place as the rule's own. A number picks an entry of
                            a list.
                          type: string
                      type: object
                  type: object
                type: array
              config:
                description: >-
                  Has the workload's ConfigMaps released, held and taken back together with its
                  template.
                properties:
                  reload:
                    description: >-
                      Takes the place of a restart where only mounted files differ. If it fails, the
                      containers restart.
                    nullable: true
                    properties:
                      exec:
                        description: "Instead: a command, which must exit with 0. It needs the chart's value rights.exec."
                        nullable: true
                        properties:
                          command:
                            description: The program and its arguments. No shell reads them.
                            items:
                              type: string
                            type: array
                          container:
                            description: The first regular container by default.
                            nullable: true
                            type: string
                        type: object
                      http:
                        description: A request with no body, which must be answered with a 2xx.
                        nullable: true
                        properties:
                          method:
                            description: POST by default.
                            enum:
                            - POST
                            - PUT
                            type: string
                          path:
                            description: Starts with a slash.
                            type: string
                          port:
                            description: The name or number of a port that the container declares.
                            nullable: true
                            x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  versioned:
                    description: >-
                      Gives each pod its own copy of its ConfigMaps, which a release changes only in
                      that pod's turn.
                    type: boolean
                type: object
              drain:
                description: Takes a pod out of its Services before a container stops.
                properties:
                  enabled:
                    description: True by default.
                    nullable: true
                    type: boolean
                  seconds:
                    description: >-
                      How long to wait once the pod shows as not Ready. By default that is 5 less its
                      preStop sleep, and nothing if no Service selects it.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
              fallback:
                description: What becomes of a pod that an in-place change cannot fix.
                properties:
                  action:
                    description: Replace by default. InPlaceOnly implies Block.
                    enum:
                    - Replace
                    - Block
                    type: string
                  after:
                    description: >-
                      How long an in-place change may take, if the pod's own spec allows no more. 5m
                      by default.
                    nullable: true
                    type: string
                type: object
              hooks:
                description: What each pod's turn waits for, besides Ready.
                properties:
                  afterReady:
                    description: Waited for once the pod is Ready again, before its turn ends.
                    nullable: true
                    properties:
                      condition:
                        description: Waits for this pod condition to turn True, in place of exec or httpGet.
                        nullable: true
                        type: string
                      exec:
                        description: Waits for a command to exit with 0. It needs the chart's value rights.exec.
                        nullable: true
                        properties:
                          command:
                            description: The program and its arguments. No shell reads them.
                            items:
                              type: string
                            type: array
                          container:
                            description: The first regular container by default.
                            nullable: true
                            type: string
                        type: object
                      httpGet:
                        description: Waits for a 2xx from the pod.
                        nullable: true
                        properties:
                          bodyContains:
                            description: The first MiB of the answer must also have this text.
                            nullable: true
                            type: string
                          httpHeaders:
                            description: Sent with the request.
                            items:
                              properties:
                                name:
                                  default: ""
                                  description: The header's name.
                                  type: string
                                value:
                                  default: ""
                                  description: Its value.
                                  type: string
                              type: object
                            type: array
                          path:
                            description: Starts with a slash.
                            type: string
                          port:
                            description: The name or number of a port that one of the pod's containers declares.
                            nullable: true
                            x-kubernetes-int-or-string: true
                          scheme:
                            description: HTTP by default. As for a probe, HTTPS accepts any certificate.
                            enum:
                            - HTTP
                            - HTTPS
                            type: string
                        type: object
                      timeout:
                        description: >-
                          After this the rollout is Blocked, and a pod that has not stopped goes back in
                          service. 10m by default.
                        nullable: true
                        type: string
                    type: object
                  beforeDrain:
                    description: >-
                      An action that runs while the pod still serves. It cannot be a condition. With
                      leader, it runs only on the leader, which must then step down.
                    nullable: true
                    properties:
                      condition:
                        description: Waits for this pod condition to turn True, in place of exec or httpGet.
                        nullable: true
                        type: string
                      exec:
                        description: Waits for a command to exit with 0. It needs the chart's value rights.exec.
                        nullable: true
                        properties:
                          command:
                            description: The program and its arguments. No shell reads them.
                            items:
                              type: string
                            type: array
                          container:
                            description: The first regular container by default.
                            nullable: true
                            type: string
                        type: object
                      httpGet:
                        description: Waits for a 2xx from the pod.
                        nullable: true
                        properties:
                          bodyContains:
                            description: The first MiB of the answer must also have this text.
                            nullable: true
                            type: string
                          httpHeaders:
                            description: Sent with the request.
                            items:
                              properties:
                                name:
                                  default: ""
                                  description: The header's name.
                                  type: string
                                value:
                                  default: ""
                                  description: Its value.
                                  type: string
                              type: object
                            type: array
                          path:
                            description: Starts with a slash.
                            type: string
                          port:
                            description: The name or number of a port that one of the pod's containers declares.
                            nullable: true
                            x-kubernetes-int-or-string: true
                          scheme:
                            description: HTTP by default. As for a probe, HTTPS accepts any certificate.
                            enum:
                            - HTTP
                            - HTTPS
                            type: string
                        type: object
                      timeout:
                        description: >-
                          After this the rollout is Blocked, and a pod that has not stopped goes back in
                          service. 10m by default.
                        nullable: true
                        type: string
                    type: object
                  beforeStop:
                    description: Waited for after the drain, before any container stops.
                    nullable: true
                    properties:
                      condition:
                        description: Waits for this pod condition to turn True, in place of exec or httpGet.
                        nullable: true
                        type: string
                      exec:
                        description: Waits for a command to exit with 0. It needs the chart's value rights.exec.
                        nullable: true
                        properties:
                          command:
                            description: The program and its arguments. No shell reads them.
                            items:
                              type: string
                            type: array
                          container:
                            description: The first regular container by default.
                            nullable: true
                            type: string
                        type: object
                      httpGet:
                        description: Waits for a 2xx from the pod.
                        nullable: true
                        properties:
                          bodyContains:
                            description: The first MiB of the answer must also have this text.
                            nullable: true
                            type: string
                          httpHeaders:
                            description: Sent with the request.
                            items:
                              properties:
                                name:
                                  default: ""
                                  description: The header's name.
                                  type: string
                                value:
                                  default: ""
                                  description: Its value.
                                  type: string
                              type: object
                            type: array
                          path:
                            description: Starts with a slash.
                            type: string
                          port:
                            description: The name or number of a port that one of the pod's containers declares.
                            nullable: true
                            x-kubernetes-int-or-string: true
                          scheme:
                            description: HTTP by default. As for a probe, HTTPS accepts any certificate.
                            enum:
                            - HTTP
                            - HTTPS
                            type: string
                        type: object
                      timeout:
                        description: >-
                          After this the rollout is Blocked, and a pod that has not stopped goes back in
                          service. 10m by default.
                        nullable: true
                        type: string
                    type: object
                type: object
              leader:
                description: >-
                  A command or a request that succeeds on the leader. It is asked before each
                  turn, and the leader goes last.
                nullable: true
                properties:
                  exec:
                    description: Succeeds by exit code 0. It needs the chart's value rights.exec.
                    nullable: true
                    properties:
                      command:
                        description: The program and its arguments. No shell reads them.
                        items:
                          type: string
                        type: array
                      container:
                        description: The first regular container by default.
                        nullable: true
                        type: string
                    type: object
                  httpGet:
                    description: Succeeds by a 2xx from the pod.
                    nullable: true
                    properties:
                      bodyContains:
                        description: The first MiB of the answer must also have this text.
                        nullable: true
                        type: string
                      httpHeaders:
                        description: Sent with the request.
                        items:
                          properties:
                            name:
                              default: ""
                              description: The header's name.
                              type: string
                            value:
                              default: ""
                              description: Its value.
                              type: string
                          type: object
                        type: array
                      path:
                        description: Starts with a slash.
                        type: string
                      port:
                        description: The name or number of a port that one of the pod's containers declares.
                        nullable: true
                        x-kubernetes-int-or-string: true
                      scheme:
                        description: HTTP by default. As for a probe, HTTPS accepts any certificate.
                        enum:
                        - HTTP
                        - HTTPS
                        type: string
                    type: object
                type: object
              mode:
                description: >-
                  InPlaceIfPossible, the default, replaces pods for other changes. InPlaceOnly
                  refuses them. InPlaceIfFaster also replaces pods that are quicker to replace.
                enum:
                - InPlaceIfPossible
                - InPlaceOnly
                - InPlaceIfFaster
                type: string
              notify:
                description: >-
                  Who is told when a release waits for approval, is blocked or has been rolled
                  back.
                items:
                  properties:
                    events:
                      description: >-
                        AwaitingApproval, Blocked and RolledBack by default. There are also Started and
                        Complete.
                      items:
                        type: string
                      type: array
                    receiver:
                      description: One of the chart's notifications.receivers.
                      type: string
                  type: object
                type: array
              onFailure:
                description: >-
                  Block, the default, stops a failed release where it is. Rollback takes its pods
                  back to the last completed version.
                enum:
                - Block
                - Rollback
                type: string
              prePull:
                description: Has a pod's node pull the images before the pod is touched.
                properties:
                  enabled:
                    description: True by default.
                    nullable: true
                    type: boolean
                  required:
                    description: Blocks where the pull cannot even be tried, as at a pod quota. False by default.
                    nullable: true
                    type: boolean
                type: object
              rollbackWindow:
                description: >-
                  Going back to one of these earlier versions is a rollback too, and passes the
                  holds and the analysis.
                properties:
                  revisions:
                    description: How many of the versions before the last completed one, up to 10. 0 by default.
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              steps:
                description: >-
                  Canary steps, which start afresh with each revision. The pods beyond the last
                  one follow it.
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
              targetRef:
                description: The workload, in the policy's namespace. It need not exist yet.
                properties:
                  apiVersion:
                    description: apps/v1, or that of a custom kind.
                    type: string
                  kind:
                    description: >-
                      Deployment, StatefulSet, DaemonSet, one of OpenKruise's, or a kind that the
                      chart lists.
                    type: string
                  name:
                    description: The workload's name, in the policy's namespace. It need not exist yet.
                    type: string
                type: object
              topology:
                description: Finishes one domain, such as a zone, before the next.
                nullable: true
                properties:
                  nodeLabel:
                    description: >-
                      The node label whose values are the domains, such as
                      topology.kubernetes.io/zone.
                    type: string
                  order:
                    description: These domains go first. The others follow alphabetically.
                    items:
                      type: string
                    type: array
                type: object
              trigger:
                description: >-
                  Who changes a pod in its turn. The default is Automatic, and Manual for an
                  OnDelete workload.
                enum:
                - Automatic
                - Manual
                type: string
              updateStrategy:
                description: Which pods go, in what order and how many at once.
                properties:
                  maxSurge:
                    description: "How many stand-in pods cover for a Deployment's pods while they restart: a count, or a percentage rounded up. A SidecarUpgrade has none."
                    nullable: true
                    x-kubernetes-int-or-string: true
                  maxUnavailable:
                    description: "How many pods may be unavailable: a count, or a percentage rounded up. The default is the workload's own, or 1 for a SidecarUpgrade."
                    nullable: true
                    x-kubernetes-int-or-string: true
                  partition:
                    description: "How many pods to leave on the old version: a count or a percentage."
                    nullable: true
                    x-kubernetes-int-or-string: true
                  paused:
                    description: Starts no further pod.
                    type: boolean
                  priorityStrategy:
                    description: "Which pods go first: by weight or by order, not both."
                    properties:
                      orderPriority:
                        description: >-
                          Pods go by the first of these labels that they carry, then by the number that
                          ends its value, highest first.
                        items:
                          properties:
                            orderedKey:
                              description: A label. Pods go by the number that ends its value, highest first.
                              type: string
                          type: object
                        type: array
                      weightPriority:
                        description: The pods with the highest sum of matching weights go first.
                        items:
                          properties:
                            matchSelector:
                              description: A Kubernetes label selector.
                              properties:
                                matchExpressions:
                                  description: Requirements that must all be met.
                                  items:
                                    properties:
                                      key:
                                        description: The label's name.
                                        type: string
                                      operator:
                                        description: In, NotIn, Exists or DoesNotExist.
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        description: For In and NotIn.
                                        items:
                                          type: string
                                        type: array
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: Labels that must all have these values.
                                  type: object
                              type: object
                            weight:
                              description: From 0 to 100.
                              format: int32
                              type: integer
                          type: object
                        type: array
                    type: object
                  scatterStrategy:
                    description: Spreads the pods with these labels evenly over the order.
                    items:
                      properties:
                        key:
                          description: The label's name.
                          type: string
                        value:
                          description: A label value, or * for each value in turn.
                          type: string
                      type: object
                    type: array
                  selector:
                    description: Upgrades only the pods that match.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Requirements that must all be met.
                        items:
                          properties:
                            key:
                              description: The label's name.
                              type: string
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: For In and NotIn.
                              items:
                                type: string
                              type: array
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all have these values.
                        type: object
                    type: object
                type: object
              windows:
                description: Turns start only inside one of these. A rollback does not wait for one.
                items:
                  properties:
                    days:
                      description: The days on which it opens, from Mon to Sun. Every day by default.
                      items:
                        type: string
                      type: array
                    end:
                      description: When it closes. That is on the next day unless it is after start.
                      nullable: true
                      type: string
                    start:
                      description: When it opens, such as "22:00".
                      nullable: true
                      type: string
                    timeZone:
                      description: Such as Europe/Berlin. UTC by default.
                      nullable: true
                      type: string
                  type: object
                type: array
              workloadOrder:
                description: "With workloadSelector: has groups of workloads roll out one after another."
                nullable: true
                properties:
                  label:
                    default: ""
                    description: >-
                      The workloads' own label whose values are the groups. They go alphabetically,
                      and workloads without it go last.
                    type: string
                type: object
              workloadSelector:
                description: "Instead: every Deployment, StatefulSet and DaemonSet of the namespace with these labels, each on its own budget."
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all be met.
                    items:
                      properties:
                        key:
                          description: The label's name.
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn.
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all have these values.
                    type: object
                type: object
            type: object
          status:
            description: How far the rollouts have come.
            nullable: true
            properties:
              awaits:
                description: "What ends the hold, if it is Held: Approval, Data for its analysis, the end of a Soak, or a Window."
                enum:
                - Approval
                - Data
                - Soak
                - Window
                type: string
              canAbort:
                description: A release is under way that `pitstop abort` would stop.
                type: boolean
              checks:
                description: The latest result of each check of the analysis.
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
              conditions:
                default: []
                description: Complete and Blocked.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              message:
                default: ""
                description: What the rollout is doing or waiting for.
                type: string
              notUpgradable:
                default: 0
                description: The old pods that Pitstop will not upgrade.
                format: uint32
                minimum: 0.0
                type: integer
              observedGeneration:
                description: The generation of the policy that this status describes.
                format: int64
                nullable: true
                type: integer
              phase:
                description: |-
                  Complete, Upgrading (in place), Recreating (pods are replaced), Held (as you asked) or Blocked (something is wrong).
                  Absent while the workload does not exist.
                enum:
                - Complete
                - Upgrading
                - Held
                - Blocked
                - Recreating
                type: string
              pods:
                default: 0
                description: How many pods there are, stand-ins aside.
                format: uint32
                minimum: 0.0
                type: integer
              ready:
                default: 0
                description: How many of them are Ready.
                format: uint32
                minimum: 0.0
                type: integer
              reason:
                description: "Why it is Blocked, if the release has failed for good: AnalysisFailed, RollingBack, RolledBack or Aborted."
                enum:
                - AnalysisFailed
                - RollingBack
                - RolledBack
                - Aborted
                type: string
              revision:
                description: Names this rollout, for the annotations that pause and promote it.
                nullable: true
                type: string
              step:
                description: The step that it is in, from 1.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              unlisted:
                description: How many more it covers. `pitstop status` shows them all.
                format: uint32
                minimum: 0.0
                type: integer
              updated:
                default: 0
                description: The pods that run the workload's template.
                format: uint32
                minimum: 0.0
                type: integer
              workloads:
                default: []
                description: >-
                  An entry for each workload that the policy covers, up to 500. Beyond that,
                  those that most need attention.
                items:
                  properties:
                    awaits:
                      description: "What ends the hold, if it is Held: Approval, Data for its analysis, the end of a Soak, or a Window."
                      enum:
                      - Approval
                      - Data
                      - Soak
                      - Window
                      type: string
                    canAbort:
                      description: A release is under way that `pitstop abort` would stop.
                      type: boolean
                    checks:
                      description: The latest result of each check of the analysis.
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
                    kind:
                      description: The workload's kind.
                      type: string
                    maxUnavailable:
                      description: The budget, resolved to a number of pods.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    message:
                      default: ""
                      description: What the rollout is doing or waiting for.
                      type: string
                    name:
                      description: The workload's name.
                      type: string
                    next:
                      default: []
                      description: The first of the pods whose turn it is.
                      items:
                        type: string
                      type: array
                    notUpgradable:
                      default: 0
                      description: The old pods that Pitstop will not upgrade.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    observedGeneration:
                      description: The generation of the workload that this entry describes.
                      format: int64
                      type: integer
                    overlap:
                      description: Another policy that covers the workload, and which of the two governs it.
                      nullable: true
                      type: string
                    phase:
                      description: |-
                        Complete, Upgrading (in place), Recreating (pods are replaced), Held (as you asked) or Blocked (something is wrong).
                        Absent while the workload does not exist.
                      enum:
                      - Complete
                      - Upgrading
                      - Held
                      - Blocked
                      - Recreating
                      type: string
                    pods:
                      default: 0
                      description: How many pods there are, stand-ins aside.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    ready:
                      default: 0
                      description: How many of them are Ready.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    reason:
                      description: "Why it is Blocked, if the release has failed for good: AnalysisFailed, RollingBack, RolledBack or Aborted."
                      enum:
                      - AnalysisFailed
                      - RollingBack
                      - RolledBack
                      - Aborted
                      type: string
                    revision:
                      description: Names this rollout, for the annotations that pause and promote it.
                      nullable: true
                      type: string
                    standIns:
                      default: 0
                      description: How many stand-ins cover for its pods just now.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    step:
                      description: The step that it is in, from 1.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    updated:
                      default: 0
                      description: The pods that run the workload's template.
                      format: uint32
                      minimum: 0.0
                      type: integer
                  required:
                  - kind
                  - maxUnavailable
                  - name
                  - observedGeneration
                  type: object
                type: array
            type: object
        required:
        - spec
        title: UpgradePolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
