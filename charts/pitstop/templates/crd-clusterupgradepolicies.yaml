# Generated from src/api by: UPDATE_CRDS=1 cargo test --lib crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: clusterupgradepolicies.pitstop.dev
spec:
  group: pitstop.dev
  names:
    categories:
    - pitstop
    kind: ClusterUpgradePolicy
    plural: clusterupgradepolicies
    singular: clusterupgradepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.namespaces
      name: Namespaces
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A default for many namespaces, which any UpgradePolicy overrides. Pitstop keeps
          a copy of it in each, named cluster-NAME.
        properties:
          spec:
            description: Which workloads it covers, and how their pods are upgraded.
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
              namespaceSelector:
                description: Among the enabled namespaces. All of them by default.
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
                description: >-
                  The Deployments, StatefulSets and DaemonSets with these labels, each on its own
                  budget. All of them by default.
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
            description: Where the policy is in force.
            properties:
              message:
                default: ""
                description: Why some namespace has none, if that is so.
                type: string
              namespaces:
                default: 0
                description: How many namespaces have an up-to-date copy of it.
                format: uint32
                minimum: 0.0
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the policy that this status describes.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: ClusterUpgradePolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
